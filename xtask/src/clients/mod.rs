//! Runs the test suites of the tools that people use, unchanged, and compares them with our lists of expected failures.
//!
//! A client installs itself and appends a line for each test to the file of [`Session::outcomes`]. All else is shared:
//! the cold caches, going on from an earlier run, and the verdict.

mod outcomes;
mod python;
mod rust;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use understudy_testkit::{repository, with_test_settings};

use outcomes::{Expected, Outcomes};
pub use python::{install_wheels, lint};

#[derive(Clone, Copy, ValueEnum)]
pub enum Client {
    Pycuda,
    NumbaCuda,
    Cupy,
    Triton,
    Torch,
    TorchNewest,
    CudaPython,
    Cudarc,
    Nncombinator,
    SingeNpp,
}

/// How much of a suite runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    Whole,
    /// This percentage, chosen by a digest of each test's name.
    Sample(f64),
    /// What CI has time for.
    Slice,
}

#[derive(Clone, Copy)]
pub struct Plan<'a> {
    /// The `libcuda.so.1` to run on.
    pub library: &'a Path,
    pub extent: Extent,
    /// Keep the last run's caches, and run only what it did not settle.
    pub resume: bool,
    /// Run under `--check`. Findings fail no test, since suites have bugs of their own.
    pub check: bool,
    /// How many tests run at once.
    pub jobs: usize,
}

/// One run of one client.
struct Session<'a> {
    plan: Plan<'a>,
    /// `tests/clients/NAME`
    sources: PathBuf,
    /// Holds all that the run writes.
    dir: PathBuf,
}

impl Session<'_> {
    /// Lines of `OUTCOME<TAB>TEST<TAB>DETAIL`.
    fn outcomes(&self) -> PathBuf {
        self.dir.join("outcomes.txt")
    }

    /// The tests that need not run again, one to a line.
    fn settled(&self) -> PathBuf {
        self.dir.join("settled.txt")
    }

    fn log(&self) -> PathBuf {
        self.dir.join("log.txt")
    }

    /// `program` on the driver, writing to the log: through `understudy run`, if that lies beside the library.
    fn command(&self, program: impl AsRef<OsStr>) -> Result<Command> {
        let understudy = self.plan.library.with_file_name("understudy");
        let mut command = Command::new(if understudy.exists() { understudy.as_os_str() } else { program.as_ref() });
        with_test_settings(&mut command).env("UNDERSTUDY_CACHE_DIR", self.dir.join("cache"));
        if self.plan.check {
            command.env("UNDERSTUDY_REPORT", self.dir.join("findings.sarif"));
        }
        if understudy.exists() {
            command.args(["run", "--"]).arg(program);
        } else {
            command.env("LD_PRELOAD", self.plan.library);
        }
        let log = fs::File::create(self.log())?;
        command.current_dir(&self.dir).stdout(log.try_clone()?).stderr(log);
        Ok(command)
    }
}

impl Client {
    pub fn name(self) -> String {
        self.to_possible_value().expect("no client is hidden").get_name().to_owned()
    }

    pub fn run(self, plan: Plan) -> Result<()> {
        let (name, start) = (self.name(), Instant::now());
        let dir = understudy_testkit::command().with_file_name("clients").join(&name);
        let session = Session { plan, sources: repository().join("tests/clients").join(&name), dir };
        if !plan.resume && session.dir.exists() {
            fs::remove_dir_all(&session.dir)?;
        }
        fs::create_dir_all(&session.dir)?;
        let read = || Outcomes::parse(&fs::read_to_string(session.outcomes()).unwrap_or_default());
        let expected = Expected::parse(&fs::read_to_string(session.sources.join("expected.txt"))?)?;
        fs::write(session.settled(), read()?.settled())?;

        eprintln!("Running the tests of {name}; their output goes to {}", session.log().display());
        match self {
            Self::Pycuda => python::PYCUDA.run(&session),
            Self::NumbaCuda => python::NUMBA_CUDA.run(&session),
            Self::Cupy => python::CUPY.run(&session),
            Self::Triton => python::TRITON.run(&session),
            Self::Torch => python::TORCH.run(&session),
            Self::TorchNewest => python::TORCH_NEWEST.run(&session),
            Self::CudaPython => python::CUDA_PYTHON.run(&session),
            Self::Cudarc => rust::CUDARC.run(&session),
            Self::Nncombinator => rust::NNCOMBINATOR.run(&session),
            Self::SingeNpp => rust::SINGE_NPP.run(&session),
        }
        .with_context(|| format!("the tests of {name} did not run to their end"))?;

        let verdict = read()?.judge(&expected, plan.extent == Extent::Whole);
        println!("== {name}, in {} s: {verdict}", start.elapsed().as_secs());
        ensure!(verdict.is_as_expected(), "{name} differs from tests/clients/{name}/expected.txt");
        Ok(())
    }
}

pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// Runs a slice of every client, one to a core: installing and collecting take as long as testing, on one core each.
pub fn slices(library: &Path) -> Result<()> {
    let plan = Plan { library, extent: Extent::Slice, resume: false, check: false, jobs: 1 };
    // singe-npp takes minutes to build. The sample `image_workspace` makes the same calls.
    // PyTorch is gigabytes to install.
    let is_left_out = |client: &Client| matches!(client, Client::SingeNpp | Client::Torch | Client::TorchNewest);
    let sliced = Client::value_variants().iter().filter(|client| !is_left_out(client));
    let waiting = std::sync::Mutex::new(sliced);
    let next = || waiting.lock().expect("no holder panics").next();
    let work = || std::iter::from_fn(next).map(|client| client.run(plan)).collect::<Vec<_>>();
    thread::scope(|scope| {
        let workers: Vec<_> = (0..cores()).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("a worker does not panic")).collect()
    })
}
