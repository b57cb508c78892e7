//! Stands in for `nvidia-smi`. The command is this program when it is called by that name.
//!
//! Scripts parse its output, so the layouts, the errors and the statuses are NVIDIA's, and errors go to standard output
//! as theirs do. The values are our devices' own, and `N/A` where they have none.

mod arguments;
mod csv;
mod failure;
mod report;
mod summary;
mod sys;
mod value;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::process::ExitCode;

use understudy_nvml::{DRIVER_RELEASE, Device, cuda_release};
use understudy_options::message::Escaped;

use arguments::{Request, Task};
use failure::Failure;

const HELP: &str = "\
NVIDIA-SMI, as Understudy stands in for it: describes the devices that CUDA programs see.

nvidia-smi [-i ID,...] [-f FILE] [-l SECONDS | -lms MILLISECONDS] [one of the following]

    (nothing)                        A table of the devices
    -L, --list-gpus                  One line for each device
    -B, --list-excluded-gpus         The devices that are excluded
    -q, --query [-x] [-u] [-d PART]  All that is known; -x as XML, -u of units, -d only some parts, such as MEMORY
    --query-gpu=FIELD,...            The chosen fields of each device
    --query-compute-apps=FIELD,...   The chosen fields of each process
        [--format=csv[,noheader][,nounits]]
    --help-query-gpu                 The fields of a device
    --help-query-compute-apps        The fields of a process
    --version                        The versions
    -h, --help                       This text

An ID is an index, a UUID or a PCI bus id.
";

/// Runs the program on the arguments that follow its name.
pub fn main(arguments: impl Iterator<Item = OsString>) -> ExitCode {
    let Err(Failure { status, text }) = Request::parse(arguments).and_then(|request| serve(&request)) else {
        return ExitCode::SUCCESS;
    };
    // If the output itself is what failed, the status still says so.
    let _ = writeln!(io::stdout(), "{text}");
    status.into()
}

fn serve(request: &Request) -> Result<(), Failure> {
    let all = Device::all().map_err(|error| Failure::other(format!("Failed to initialize NVML: {error}")))?;
    let chosen = choose(&all, request.ids.as_deref())?;
    let mut out: Box<dyn Write> = match &request.file {
        None => Box::new(io::stdout()),
        Some(name) => Box::new(
            File::create(name)
                .map_err(|error| Failure::other(format!("Failed to create {}: {error}", Escaped(name.display()))))?,
        ),
    };
    if let Task::Csv(query) = &request.task {
        out.write_all(query.header().as_bytes())?;
    }
    loop {
        out.write_all(answer(&request.task, &chosen, all.len()).as_bytes())?;
        let Some(interval) = request.interval else { return Ok(out.flush()?) };
        std::thread::sleep(interval);
    }
}

/// The devices that a list names. Names that match none are passed over, unless all do.
fn choose<'a>(all: &'a [Device], ids: Option<&str>) -> Result<Vec<&'a Device>, Failure> {
    let is_chosen = |device: &&Device| {
        let is_named = |id: &str| id.parse() == Ok(device.slot.0) || device.has_uuid(id) || device.has_bus_id(id);
        ids.is_none_or(|ids| ids.split(',').map(str::trim).any(is_named))
    };
    let chosen: Vec<_> = all.iter().filter(is_chosen).collect();
    if chosen.is_empty() { Err(Failure::not_found("No devices were found")) } else { Ok(chosen) }
}

/// `count` is the number of all devices, chosen or not.
fn answer(task: &Task, devices: &[&Device], count: usize) -> String {
    match task {
        Task::Help => HELP.to_owned(),
        Task::Fields(subject) => subject.help(),
        Task::Version => format!(
            "NVIDIA-SMI version  : {DRIVER_RELEASE}\nNVML version        : {}\nDRIVER version      : {DRIVER_RELEASE}\n\
             CUDA Version        : {}\n",
            DRIVER_RELEASE.rsplit_once('.').map_or(DRIVER_RELEASE, |(start, _)| start),
            cuda_release()
        ),
        Task::List => summary::list(devices),
        Task::ListExcluded => "No excluded devices found.\n".to_owned(),
        Task::Table => summary::table(devices),
        Task::Report(report) => report.print(devices, count),
        Task::Csv(query) => query.rows(devices, count),
    }
}
