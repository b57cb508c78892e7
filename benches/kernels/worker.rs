//! One contestant on a number of cores, in a process of its own, since each reads its settings once.
//!
//! The parent sends a kernel's name for each round. The worker answers with its best time, having checked the results.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use understudy_testkit::{Tool, with_test_settings};

use crate::cases::{CASES, Case, Kind, Problem};
use crate::cuda::Cuda;
use crate::opencl::OpenCl;
use crate::plain::Plain;

/// The argument, followed by a contestant and a number of cores, that makes this program a worker.
pub const FLAG: &str = "--worker";
/// How long one round goes on launching.
const ROUND: Duration = Duration::from_millis(40);
/// How many empty launches are timed together, since one takes little longer than reading the clock.
const SHORT_LAUNCHES: u32 = 200;

/// Launches a kernel and waits for it.
pub type Launcher = Box<dyn Fn()>;

pub trait Device {
    /// Replaces the buffers by the problem's, and gives a launcher for each version of its kernel.
    fn prepare(&mut self, name: &str, problem: &Problem) -> Vec<Launcher>;
    /// Reads the output, and zeroes it.
    fn take_output(&self, output: &mut [u8]);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contestant {
    Jit,
    Interpreter,
    Pocl,
    Intel,
    /// The loops of `plain.c`.
    Plain,
}

impl Contestant {
    pub fn named(name: &str) -> Contestant {
        let all = [Self::Jit, Self::Interpreter, Self::Pocl, Self::Intel, Self::Plain];
        let found = all.into_iter().find(|contestant| format!("{contestant:?}").eq_ignore_ascii_case(name));
        found.unwrap_or_else(|| panic!("`{name}` is none of {all:?}"))
    }
}

/// The instructions that a contestant may use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Features {
    All,
    Avx2,
}

/// How each contestant is kept to AVX2.
const AVX2_ONLY: [(&str, &str); 4] = [
    ("UNDERSTUDY_CPU_FEATURES", "avx2"),
    ("POCL_LLVM_CPU_NAME", "haswell"),
    ("POCL_KERNELLIB_NAME", "avx2"),
    ("CL_CONFIG_CPU_TARGET_ARCH", "core-avx2"),
];

pub struct Worker {
    contestant: Contestant,
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Worker {
    pub fn start(contestant: Contestant, cores: usize, features: Features) -> Worker {
        Worker::spawn(contestant, cores, features, "off")
    }

    /// The JIT with these kinds of `--check`.
    pub fn checking(kinds: &str, cores: usize) -> Worker {
        Worker::spawn(Contestant::Jit, cores, Features::All, kinds)
    }

    fn spawn(contestant: Contestant, cores: usize, features: Features, checks: &str) -> Worker {
        let mut command = Command::new(std::env::current_exe().expect("the running program has a path"));
        let (count, name) = (cores.to_string(), format!("{contestant:?}"));
        with_test_settings(&mut command).args([FLAG, &name, &count]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let vendors = |folder: PathBuf| [("OCL_ICD_VENDORS", folder)];
        match contestant {
            Contestant::Pocl => command
                .envs(vendors(Tool::Pocl.prefix().join("etc/OpenCL/vendors")))
                .env("POCL_CPU_MAX_CU_COUNT", count),
            Contestant::Intel => command.envs(vendors(Tool::IntelOpenCl.prefix().join("vendors"))),
            _ => command.env("UNDERSTUDY_ENGINE", name).env("UNDERSTUDY_THREADS", count),
        };
        if checks != "off" {
            command.env("UNDERSTUDY_CHECK", checks);
        }
        if features == Features::Avx2 {
            command.envs(AVX2_ONLY);
        }
        // The one setting of the developer's that gets through, for profiling.
        command.envs(std::env::vars_os().filter(|(name, _)| name == "UNDERSTUDY_PERF_MAP"));
        let mut child = command.spawn().expect("the benchmark can start itself");
        Worker { contestant, answers: BufReader::new(child.stdout.take().expect("it is piped")), child }
    }

    /// The memory that it has in use, without files.
    pub fn private_bytes(&self) -> f64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).expect("the worker is alive");
        let field =
            status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB")?.trim().parse().ok());
        field.map(|kilobytes: f64| kilobytes * 1024.0).expect("Linux gives this field")
    }

    /// The best time of one round, in seconds.
    fn time(&mut self, kernel: &str) -> f64 {
        let mut answer = String::new();
        let asked = writeln!(self.child.stdin.as_mut().expect("it is piped"), "{kernel}");
        asked.and_then(|()| self.answers.read_line(&mut answer)).expect("the worker is alive");
        answer.trim().parse().unwrap_or_else(|_| panic!("a worker failed on {kernel}"))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.child.wait();
    }
}

/// Lets the workers take turns at a kernel. Gives the best time of each that has it, in seconds.
pub fn race(workers: &mut [Worker], case: &Case, rounds: usize) -> Vec<Option<f64>> {
    let takes_part = |worker: &Worker| worker.contestant != Contestant::Plain || case.kind == Kind::Streaming;
    let mut best: Vec<_> = workers.iter().map(|worker| takes_part(worker).then_some(f64::INFINITY)).collect();
    for _ in 0..rounds {
        for (best, worker) in best.iter_mut().zip(&mut *workers) {
            *best = best.map(|best| best.min(worker.time(case.name)));
        }
    }
    best
}

/// Answers the parent until it closes our input.
pub fn serve(contestant: Contestant, cores: usize) {
    keep_to_cores(cores);
    let mut device: Box<dyn Device> = match contestant {
        Contestant::Jit | Contestant::Interpreter => Box::new(Cuda::new()),
        Contestant::Pocl | Contestant::Intel => Box::new(OpenCl::new()),
        Contestant::Plain => Box::new(Plain::new()),
    };
    let (mut current, mut launchers) = (String::new(), Vec::new());
    for name in std::io::stdin().lines().map_while(Result::ok) {
        let case = CASES.iter().find(|case| case.name == name).expect("the parent has the same cases");
        if name != current {
            let problem = (case.make)();
            let mut output = vec![0; problem.output_bytes()];
            launchers = device.prepare(&name, &problem);
            for launch in &launchers {
                launch();
                device.take_output(&mut output);
                problem.check(&format!("{contestant:?}'s {name}"), &output);
            }
            current = name;
        }
        let batch = if case.kind == Kind::Launch { SHORT_LAUNCHES } else { 1 };
        let best = launchers.iter().map(|launch| best_time(|| (0..batch).for_each(|_| launch()), cores)).min();
        println!("{}", best.expect("there is a launcher").as_secs_f64() / f64::from(batch));
    }
}

/// On one core this counts the process's CPU time, which other programs disturb less, and otherwise the wall's.
fn best_time(launch: impl Fn(), cores: usize) -> Duration {
    let now = || {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        let clock = if cores == 1 { libc::CLOCK_PROCESS_CPUTIME_ID } else { libc::CLOCK_MONOTONIC };
        // SAFETY: the pointer is to a live local.
        assert_eq!(unsafe { libc::clock_gettime(clock, &mut time) }, 0);
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    };
    let (round, mut best) = (Instant::now(), Duration::MAX);
    while best == Duration::MAX || round.elapsed() < ROUND {
        let start = now();
        launch();
        best = best.min(now() - start);
    }
    best
}

fn keep_to_cores(cores: usize) {
    // SAFETY: zeros are an empty set, and the size given is the set's.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        assert_eq!(libc::sched_getaffinity(0, size_of_val(&set), &mut set), 0);
        let allowed: Vec<usize> = (0..libc::CPU_SETSIZE as usize).filter(|&cpu| libc::CPU_ISSET(cpu, &set)).collect();
        allowed.iter().skip(cores).for_each(|&cpu| libc::CPU_CLR(cpu, &mut set));
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&set), &set), 0);
    }
}
