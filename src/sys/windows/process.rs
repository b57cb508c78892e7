//! Starts a program with our DLLs inside, as a parent that passes everything on.

use std::ffi::OsString;
use std::os::windows::ffi::OsStringExt;
use std::os::windows::io::AsRawHandle;
use std::os::windows::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::ptr::null;
use std::{env, io};

use anyhow::{Context, Result, ensure};
use understudy_options::message::Escaped;
use understudy_windows::Module;
use windows_sys::Win32::System::Console::SetConsoleCtrlHandler;
use windows_sys::Win32::System::Environment::GetCommandLineW;
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE,
    JOB_OBJECT_LIMIT_SILENT_BREAKAWAY_OK, JOBOBJECT_EXTENDED_LIMIT_INFORMATION, JobObjectExtendedLimitInformation,
    SetInformationJobObject,
};

use super::files::HOOK;

/// The program that `words` name, which are the last of our own arguments. From now on, whatever this process starts
/// gets the driver in `libraries`.
pub fn command(words: &[OsString], libraries: &Path) -> Result<Command> {
    let hook = libraries.join(HOOK.name);
    ensure!(hook.exists(), "{} is missing: run `understudy install` again", Escaped(hook.display()));
    // SAFETY: the DLL is ours, and this process has one thread.
    unsafe { Module::load(&hook) }.with_context(|| format!("cannot load {}", Escaped(hook.display())))?.keep();

    let mut program = Command::new(find(words[0].as_ref()).unwrap_or_else(|| words[0].clone().into()));
    if words.len() > 1 {
        // Each program splits its command line by rules of its own, so it must get the very text.
        let line = own_command_line();
        program.raw_arg(OsString::from_wide(after_words(&line, env::args_os().count() - words.len() + 1)));
    }
    Ok(program)
}

/// Looks where `cmd` would: in the working folder, and then on the search path.
fn find(name: &Path) -> Option<PathBuf> {
    let path = env::var_os("PATH").filter(|_| name.components().count() == 1);
    let folders = [PathBuf::new()].into_iter().chain(path.iter().flat_map(env::split_paths));
    let extensions = name.extension().map(|_| "").into_iter().chain(["com", "exe", "bat", "cmd"]);
    let files = |folder: PathBuf| extensions.clone().map(move |it| folder.join(name).with_added_extension(it));
    std::path::absolute(folders.flat_map(files).find(|file| file.is_file())?).ok()
}

fn own_command_line() -> Vec<u16> {
    // SAFETY: the text ends with a NUL, and lasts as long as the process.
    (0..).map(|index| unsafe { *GetCommandLineW().add(index) }).take_while(|&unit| unit != 0).collect()
}

/// What follows the first `count` words of a command line, as C's library and Rust's split it.
fn after_words(mut line: &[u16], count: usize) -> &[u16] {
    let is_blank = |unit: &u16| [b' ', b'\t'].map(u16::from).contains(unit);
    for word in 0..count {
        let mut is_quoted = false;
        let mut is_escaped = false;
        while let Some(&unit) = line.first().filter(|unit| is_quoted || !is_blank(unit)) {
            is_quoted ^= unit == u16::from(b'"') && !is_escaped;
            // The first word is a path, in which nothing is escaped.
            is_escaped = unit == u16::from(b'\\') && !is_escaped && word > 0;
            line = &line[1..];
        }
        line = &line[line.iter().take_while(|unit| is_blank(unit)).count()..];
    }
    line
}

/// Ends as `program` does. Returns only on failure.
pub fn replace_process(program: &mut Command) -> io::Error {
    supervise(program).map_or_else(|error| error, |status| exit_like(status))
}

/// Runs `program` to its end. If we are killed, so is it.
pub fn supervise(program: &mut Command) -> io::Result<ExitStatus> {
    /// The console tells the program of Ctrl-C too, which then decides for both of us.
    extern "system" fn ignore(_event: u32) -> i32 {
        1
    }
    // SAFETY: the function has the signature of a handler.
    unsafe { SetConsoleCtrlHandler(Some(ignore), 1) };
    let mut child = program.spawn()?;
    tie_to_us(&child);
    child.wait()
}

/// The child's own children stay free. Where jobs are forbidden, so does the child.
fn tie_to_us(child: &Child) {
    let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
    limits.BasicLimitInformation.LimitFlags = JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_SILENT_BREAKAWAY_OK;
    // SAFETY: the limits have that size. The job's handle stays open until this process ends.
    unsafe {
        let job = CreateJobObjectW(null(), null());
        let bytes = size_of_val(&limits) as u32;
        if SetInformationJobObject(job, JobObjectExtendedLimitInformation, (&raw const limits).cast(), bytes) != 0 {
            AssignProcessToJobObject(job, child.as_raw_handle());
        }
    }
}

/// Ends as a supervised program did, and so never returns: an [`ExitCode`] could not hold all 32 bits.
pub fn end_like(status: ExitStatus) -> ExitCode {
    exit_like(status)
}

fn exit_like(status: ExitStatus) -> ! {
    std::process::exit(status.code().unwrap_or(1))
}
