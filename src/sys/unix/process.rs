//! Starts a program so that it cannot tell that we came first: by becoming it, or as a parent that passes everything on.

use std::ffi::OsString;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitCode, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{io, mem, ptr};

/// Rust's runtime ignores SIGPIPE before `main`, so only a constructor can see what our parent had chosen.
static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static REMEMBER_SIGPIPE: extern "C" fn() = {
    extern "C" fn remember() {
        // SAFETY: all zeros is a valid `sigaction`, and a null new action only reads the old one.
        let action = unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(libc::SIGPIPE, ptr::null(), &mut action);
            action
        };
        SIGPIPE_WAS_IGNORED.store(action.sa_sigaction == libc::SIG_IGN, Ordering::Relaxed);
    }
    remember
};

/// The program that `words` name, with its arguments. Variables will lead it to the libraries.
pub fn command(words: &[OsString], _libraries: &Path) -> anyhow::Result<Command> {
    let mut program = Command::new(&words[0]);
    program.args(&words[1..]);
    Ok(program)
}

fn with_first_sigpipe(program: &mut Command) -> &mut Command {
    if SIGPIPE_WAS_IGNORED.load(Ordering::Relaxed) {
        // SAFETY: the hook only sets a disposition, which is safe at any point.
        unsafe {
            program.pre_exec(|| {
                libc::signal(libc::SIGPIPE, libc::SIG_IGN);
                Ok(())
            })
        };
    }
    program
}

/// Becomes `program`, with the signal dispositions that we were started with. Returns only on failure.
pub fn replace_process(program: &mut Command) -> io::Error {
    with_first_sigpipe(program).exec()
}

/// Runs `program` to its end and passes it the signals that we get. If we are killed, so is it. This must be the
/// process's only thread, and its standard input and output are closed afterwards.
pub fn supervise(program: &mut Command) -> io::Result<ExitStatus> {
    // SAFETY: all zeros is a valid set, every pointer is to a live local, and the hook makes only calls that are
    // allowed between `fork` and `exec`.
    let awaited = unsafe {
        let mut awaited = mem::zeroed();
        let mut first_mask = mem::zeroed();
        libc::sigfillset(&mut awaited);
        // A terminal sends these to the whole group, and the shell must see us stop.
        for signal in [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU] {
            libc::sigdelset(&mut awaited, signal);
        }
        libc::sigprocmask(libc::SIG_BLOCK, &awaited, &mut first_mask);
        // While this signal is ignored, a child leaves no status.
        let first_sigchld = libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        let parent = libc::getpid();
        with_first_sigpipe(program).pre_exec(move || {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            if libc::getppid() != parent {
                libc::raise(libc::SIGKILL);
            }
            libc::signal(libc::SIGCHLD, first_sigchld);
            libc::sigprocmask(libc::SIG_SETMASK, &first_mask, ptr::null_mut());
            Ok(())
        });
        awaited
    };
    let mut child = program.spawn()?;
    // The other end of a pipe must see the program close it.
    for stream in [libc::STDIN_FILENO, libc::STDOUT_FILENO] {
        // SAFETY: nothing here uses these streams again.
        unsafe { libc::close(stream) };
    }
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        pass_on_a_signal(&awaited, child.id() as libc::pid_t);
    }
}

/// Waits for a signal, and sends it to `child` unless that has had it too.
fn pass_on_a_signal(awaited: &libc::sigset_t, child: libc::pid_t) {
    // SAFETY: all zeros is a valid `siginfo_t`, its sender is read only for a signal that has one, and `child` has not
    // been reaped, so its id is still its own.
    unsafe {
        let mut info: libc::siginfo_t = mem::zeroed();
        let signal = libc::sigwaitinfo(awaited, &mut info);
        let is_only_ours = match (signal, info.si_code) {
            (-1 | libc::SIGCHLD, _) => false,
            (libc::SIGINT | libc::SIGQUIT | libc::SIGWINCH, libc::SI_KERNEL) => false,
            // A lost terminal signals the leader of its session alone.
            (libc::SIGHUP, libc::SI_KERNEL) => libc::getsid(0) == libc::getpid(),
            (_, libc::SI_USER) => info.si_pid() != child,
            _ => true,
        };
        if is_only_ours {
            libc::kill(child, signal);
        }
    }
}

/// Ends as a supervised program did: by the same signal, or with the status that is returned.
pub fn end_like(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else { return (status.code().unwrap_or(1) as u8).into() };
    // SAFETY: all zeros is a valid set, and the rest takes only numbers.
    unsafe {
        // The program's core dump must not be replaced by ours.
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::signal(signal, libc::SIG_DFL);
        let mut only = mem::zeroed();
        libc::sigaddset(&mut only, signal);
        libc::sigprocmask(libc::SIG_UNBLOCK, &only, ptr::null_mut());
        libc::raise(signal);
    }
    // The first process of a container cannot signal itself.
    (128 + signal as u8).into()
}
