//! Times every kernel on Understudy and on its peers, and prints the ratios and how they stand against their targets.

use crate::cases::{Bottleneck, Case};
use crate::summary::{KernelRatio, OUTLIER, Summary};
use crate::worker::Runtime::{Intel, Interpreter, Jit, Plain, Pocl};
use crate::worker::{CpuFeatures, Runtime, Worker, best_times};
use crate::{cub, report};

/// Best times in seconds, of runtimes that had the same cores and instructions.
#[derive(Clone, Copy)]
struct PeerTimes {
    ours: f64,
    pocl: f64,
    intel: f64,
}

impl PeerTimes {
    /// The runtimes, in the order of the fields.
    const RUNTIMES: [Runtime; 3] = [Jit, Pocl, Intel];

    fn new(times: &[Option<f64>]) -> PeerTimes {
        let &[Some(ours), Some(pocl), Some(intel)] = times else { unreachable!("these three run every kernel") };
        PeerTimes { ours, pocl, intel }
    }

    /// Our speed over that of the better peer.
    fn speedup(self) -> f64 {
        self.pocl.min(self.intel) / self.ours
    }
}

/// All that was measured of one kernel. Everything but `all_cores` ran on one core.
pub struct KernelTimes {
    case: &'static Case,
    one_core: PeerTimes,
    all_cores: PeerTimes,
    avx2: PeerTimes,
    interpreted: f64,
    /// The C loop's time, for a streaming kernel.
    plain: Option<f64>,
}

pub type Ratio = fn(&KernelTimes) -> f64;

pub const ONE_CORE: Ratio = |times| times.one_core.speedup();
const ALL_CORES: Ratio = |times| times.all_cores.speedup();
const AVX2: Ratio = |times| times.avx2.speedup();
const INTERPRETER: Ratio = |times| times.one_core.pocl / times.interpreted;

const TIME_COLUMNS: [&str; 3] = ["Understudy", "PoCL", "Intel"];
const RATIO_COLUMNS: [(&str, Ratio); 7] = [
    ("x PoCL, one core", |times| times.one_core.pocl / times.one_core.ours),
    ("x better peer, one core", ONE_CORE),
    ("x PoCL, all cores", |times| times.all_cores.pocl / times.all_cores.ours),
    ("x better peer, all cores", ALL_CORES),
    ("x better peer, AVX2", AVX2),
    ("All cores x one", |times| times.one_core.ours / times.all_cores.ours),
    ("Interpreter x PoCL", INTERPRETER),
];

/// One ratio of each kernel that counts in a summary, which is all but the empty one.
pub fn ratios<'a>(results: impl IntoIterator<Item = &'a KernelTimes>, ratio: Ratio) -> Vec<KernelRatio> {
    let kernels = results.into_iter().filter(|times| times.case.bottleneck != Bottleneck::Launch);
    kernels.map(|times| (times.case.name, ratio(times))).collect()
}

/// The CPU's name, as the system gives it.
pub fn processor() -> String {
    let facts = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let name = facts.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let vectors = if has_avx512() { "AVX-512" } else { "AVX2" };
    format!("{} with {vectors}", name.map_or("An unknown CPU", |(_, name)| name))
}

fn has_avx512() -> bool {
    understudy_client::host_target() == Some(understudy_ir::Target::Avx512)
}

/// Measures the kernels, and prints their table as it goes.
pub fn run(cases: &[&'static Case], rounds: usize) -> Vec<KernelTimes> {
    if cases.is_empty() {
        return Vec::new();
    }
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    println!("\n{}, {cores} cores. Times are on one core. Ratios are of speeds, so above 1 is faster.", processor());
    let mut configurations = vec![(1, CpuFeatures::All), (cores, CpuFeatures::All)];
    if has_avx512() {
        configurations.push((1, CpuFeatures::Avx2));
    } else {
        println!("This CPU has no AVX-512, so the column for AVX2 is the same run as that for one core.");
    }
    let mut workers = Vec::from([Interpreter, Plain].map(|runtime| Worker::start(runtime, 1, CpuFeatures::All)));
    for (cores, features) in configurations {
        workers.extend(PeerTimes::RUNTIMES.map(|runtime| Worker::start(runtime, cores, features)));
    }

    report::table(&[&["Kernel"][..], &TIME_COLUMNS, &RATIO_COLUMNS.map(|(title, _)| title)].concat());
    let mut results = Vec::new();
    for &case in cases {
        let times = measure(&mut workers, case, rounds);
        print_kernel(&times);
        results.push(times);
    }
    print_summaries(&results);
    results
}

/// `workers` are the interpreter, the C loop, and then [`PeerTimes::RUNTIMES`] for each configuration.
fn measure(workers: &mut [Worker], case: &'static Case, rounds: usize) -> KernelTimes {
    let best = best_times(workers, case, rounds);
    let &[Some(interpreted), plain, ref peers @ ..] = &best[..] else {
        unreachable!("the interpreter runs every kernel");
    };
    let mut configurations = peers.chunks(PeerTimes::RUNTIMES.len()).map(PeerTimes::new);
    let one_core = configurations.next().expect("one core is always timed");
    let all_cores = configurations.next().expect("all cores are always timed");
    let avx2 = configurations.next().unwrap_or(one_core);
    KernelTimes { case, one_core, all_cores, avx2, interpreted, plain }
}

fn print_kernel(times: &KernelTimes) {
    let PeerTimes { ours, pocl, intel } = times.one_core;
    let mut cells = Vec::from([ours, pocl, intel].map(report::time));
    cells.extend(RATIO_COLUMNS.map(|(_, ratio)| format!("{:.2}", ratio(times))));
    let mark = if times.case.bottleneck == Bottleneck::Arithmetic { " *" } else { "" };
    report::row(&format!("{}{mark}", times.case.name), cells);
}

fn print_summaries(results: &[KernelTimes]) {
    let print = |title: &str, values: [f64; RATIO_COLUMNS.len()]| {
        let no_times = TIME_COLUMNS.map(|_| String::new());
        report::row(title, no_times.into_iter().chain(values.map(|value| format!("{value:.2}"))));
    };
    if !ratios(results, ONE_CORE).is_empty() {
        let columns = RATIO_COLUMNS.map(|(_, ratio)| Summary::of(&ratios(results, ratio)).values());
        for (index, title) in Summary::titles().iter().enumerate() {
            print(title, columns.map(|statistics| statistics[index]));
        }
    }
    let compute_bound = || results.iter().filter(|times| times.case.bottleneck == Bottleneck::Arithmetic);
    if compute_bound().next().is_some() {
        let means = RATIO_COLUMNS.map(|(_, ratio)| Summary::of(&ratios(compute_bound(), ratio)).geometric_mean);
        print("Compute-bound (*), geometric mean", means);
    }
}

pub fn verdict(is_met: bool) -> String {
    if is_met { "yes" } else { "NO" }.to_owned()
}

/// `algorithms` are CUB's, each with its time as a multiple of a plain loop's.
pub fn print_targets(results: &[KernelTimes], algorithms: &[(&str, f64)]) {
    let cell = |ratio: f64| format!("{ratio:.2}x");
    let print = |measure: &str, found: f64, target: f64| {
        report::row(measure, [cell(found), String::new(), cell(target), verdict(found >= target)]);
    };
    // A mean meets its target only if it does so without the outlier too.
    let print_mean = |measure: &str, ratio: Ratio, target: f64| {
        let Summary { geometric_mean, mean_without_outlier, .. } = Summary::of(&ratios(results, ratio));
        let is_met = geometric_mean >= target && mean_without_outlier >= target;
        report::row(measure, [cell(geometric_mean), cell(mean_without_outlier), cell(target), verdict(is_met)]);
    };

    report::table(&["Our speed", "Measured", &format!("Without {OUTLIER}"), "Target", "Met"]);
    print_mean("Against the better peer, one core, geometric mean", ONE_CORE, 1.3);
    let worst = ratios(results, ONE_CORE).into_iter().min_by(|(_, a), (_, b)| a.total_cmp(b));
    let (worst_name, worst_ratio) = worst.expect("some kernel ran");
    print(&format!("Against the better peer, one core, the worst kernel ({worst_name})"), worst_ratio, 0.7);
    print_mean("Against the better peer, all cores, geometric mean", ALL_CORES, 1.3);
    print_mean("Against the better peer, one core, all kept to AVX2, geometric mean", AVX2, 1.0);
    print_mean("The interpreter against PoCL, geometric mean", INTERPRETER, 0.1);
    for KernelTimes { case, one_core, all_cores, plain, .. } in results {
        if let Some(plain) = plain {
            print(&format!("{} against a vectorised C loop", case.name), plain / one_core.ours, 0.9);
        } else if case.bottleneck == Bottleneck::Launch {
            print("An empty launch and wait against the faster peer, all cores", all_cores.speedup(), 1.0);
        }
    }
    if let Some((_, slowdown)) = algorithms.iter().find(|(name, _)| *name == cub::SCAN) {
        print("CUB's device-wide scan against a C loop", 1.0 / slowdown, 1.0 / 3.0);
    }
}
