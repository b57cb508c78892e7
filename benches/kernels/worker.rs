//! Runs one runtime on a number of cores. Each has a process of its own, since it reads its settings only once.
//!
//! The parent sends a kernel's name for each round. The worker answers with its best time, having checked the results.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use understudy_testkit::{Tool, with_test_settings};

use crate::cases::{Bottleneck, CASES, Case, Problem};
use crate::cuda::Cuda;
use crate::opencl::OpenCl;
use crate::plain::Plain;

/// The argument, followed by a runtime and a number of cores, that makes this program a worker.
pub const FLAG: &str = "--worker";
/// How long one round goes on launching.
const ROUND: Duration = Duration::from_millis(40);
/// How many empty launches are timed together, since one takes little longer than reading the clock.
const SHORT_LAUNCHES: u32 = 200;

/// The index of the output among a kernel's buffers, after the two inputs.
pub const OUTPUT: usize = 2;

/// Launches a kernel and waits for it.
pub type Launcher = Box<dyn Fn()>;

pub trait Device {
    /// Replaces the buffers by the problem's, and gives a launcher for each version of its kernel.
    fn prepare(&mut self, name: &str, problem: &Problem) -> Vec<Launcher>;
    /// Reads the output, and zeroes it.
    fn take_output(&self, output: &mut [u8]);
}

/// What runs the kernels: one of our engines, or a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runtime {
    Jit,
    Interpreter,
    Pocl,
    Intel,
    /// The loops of `plain.c`.
    Plain,
}

impl Runtime {
    pub fn named(name: &str) -> Runtime {
        let all = [Self::Jit, Self::Interpreter, Self::Pocl, Self::Intel, Self::Plain];
        let found = all.into_iter().find(|runtime| format!("{runtime:?}").eq_ignore_ascii_case(name));
        found.unwrap_or_else(|| panic!("`{name}` is none of {all:?}"))
    }
}

/// The instructions that a runtime may use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CpuFeatures {
    All,
    Avx2,
}

/// How each runtime is kept to AVX2.
const AVX2_ONLY: [(&str, &str); 4] = [
    ("UNDERSTUDY_CPU_FEATURES", "avx2"),
    ("POCL_LLVM_CPU_NAME", "haswell"),
    ("POCL_KERNELLIB_NAME", "avx2"),
    ("CL_CONFIG_CPU_TARGET_ARCH", "core-avx2"),
];

pub struct Worker {
    runtime: Runtime,
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Worker {
    pub fn start(runtime: Runtime, cores: usize, features: CpuFeatures) -> Worker {
        Worker::spawn(runtime, cores, features, "off")
    }

    /// The JIT with these kinds of `--check`.
    pub fn with_checks(kinds: &str, cores: usize) -> Worker {
        Worker::spawn(Runtime::Jit, cores, CpuFeatures::All, kinds)
    }

    fn spawn(runtime: Runtime, cores: usize, features: CpuFeatures, checks: &str) -> Worker {
        let mut command = Command::new(std::env::current_exe().expect("the running program has a path"));
        let count = cores.to_string();
        let name = format!("{runtime:?}");
        with_test_settings(&mut command).args([FLAG, &name, &count]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let vendors = |folder: PathBuf| [("OCL_ICD_VENDORS", folder)];
        match runtime {
            Runtime::Pocl => command
                .envs(vendors(Tool::Pocl.prefix().join("etc/OpenCL/vendors")))
                .env("POCL_CPU_MAX_CU_COUNT", count),
            Runtime::Intel => command.envs(vendors(Tool::IntelOpenCl.prefix().join("vendors"))),
            _ => command.env("UNDERSTUDY_ENGINE", name).env("UNDERSTUDY_THREADS", count),
        };
        if checks != "off" {
            command.env("UNDERSTUDY_CHECK", checks);
        }
        if features == CpuFeatures::Avx2 {
            command.envs(AVX2_ONLY);
        }
        // The one setting of the developer's that gets through, for profiling.
        command.envs(std::env::vars_os().filter(|(name, _)| name == "UNDERSTUDY_PERF_MAP"));
        let mut child = command.spawn().expect("the benchmark can start itself");
        Worker { runtime, answers: BufReader::new(child.stdout.take().expect("it is piped")), child }
    }

    /// The worker's resident anonymous memory, which leaves out mapped files.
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

/// Times a kernel on each worker, in alternating rounds. Gives each one's best time in seconds, or `None` if it lacks
/// the kernel.
pub fn best_times(workers: &mut [Worker], case: &Case, rounds: usize) -> Vec<Option<f64>> {
    let has_kernel = |worker: &Worker| worker.runtime != Runtime::Plain || case.bottleneck == Bottleneck::Streaming;
    let mut times: Vec<_> = workers.iter().map(|worker| has_kernel(worker).then_some(f64::INFINITY)).collect();
    for _ in 0..rounds {
        for (time, worker) in times.iter_mut().zip(&mut *workers) {
            if let Some(best) = time {
                *best = best.min(worker.time(case.name));
            }
        }
    }
    times
}

/// Answers the parent until it closes our input.
pub fn serve(runtime: Runtime, cores: usize) {
    pin_to_cores(cores);
    let mut device: Box<dyn Device> = match runtime {
        Runtime::Jit | Runtime::Interpreter => Box::new(Cuda::new()),
        Runtime::Pocl | Runtime::Intel => Box::new(OpenCl::new()),
        Runtime::Plain => Box::new(Plain::new()),
    };
    let mut current = String::new();
    let mut launchers = Vec::new();
    for name in std::io::stdin().lines().map_while(Result::ok) {
        let case = CASES.iter().find(|case| case.name == name).expect("the parent has the same cases");
        if name != current {
            let problem = (case.make)();
            let mut output = vec![0; problem.output_bytes()];
            launchers = device.prepare(&name, &problem);
            for launch in &launchers {
                launch();
                device.take_output(&mut output);
                problem.check(&format!("{runtime:?}'s {name}"), &output);
            }
            current = name;
        }
        let batch = if case.bottleneck == Bottleneck::Launch { SHORT_LAUNCHES } else { 1 };
        let best = launchers.iter().map(|launch| best_batch(launch, batch, cores)).min();
        println!("{}", best.expect("there is a launcher").as_secs_f64() / f64::from(batch));
    }
}

/// The best time of `batch` launches in one round. On one core it is the process's CPU time, which other programs
/// disturb less. On several it is wall time.
fn best_batch(launch: &Launcher, batch: u32, cores: usize) -> Duration {
    let now = || {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        let clock = if cores == 1 { libc::CLOCK_PROCESS_CPUTIME_ID } else { libc::CLOCK_MONOTONIC };
        // SAFETY: the pointer is to a live local.
        assert_eq!(unsafe { libc::clock_gettime(clock, &mut time) }, 0);
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    };
    let round = Instant::now();
    let mut best = Duration::MAX;
    while best == Duration::MAX || round.elapsed() < ROUND {
        let start = now();
        for _ in 0..batch {
            launch();
        }
        best = best.min(now() - start);
    }
    best
}

/// Pins this process to the first `cores` of those that it may use.
fn pin_to_cores(cores: usize) {
    // SAFETY: zeros are an empty set, and the size given is the set's.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        assert_eq!(libc::sched_getaffinity(0, size_of_val(&set), &mut set), 0);
        let allowed: Vec<usize> = (0..libc::CPU_SETSIZE as usize).filter(|&cpu| libc::CPU_ISSET(cpu, &set)).collect();
        for &cpu in allowed.iter().skip(cores) {
            libc::CPU_CLR(cpu, &mut set);
        }
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&set), &set), 0);
    }
}
