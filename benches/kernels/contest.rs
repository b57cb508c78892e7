//! The whole contest: who takes part, the ratios between them, and the targets that those must reach.

use crate::cases::{Case, Kind};
use crate::worker::Contestant::{Intel, Interpreter, Jit, Plain, Pocl};
use crate::worker::{Features, Worker, race};
use crate::{cub, report};

/// Best times in seconds, from contestants that had the same cores and instructions.
#[derive(Clone, Copy)]
pub struct Heat {
    pub ours: f64,
    pub pocl: f64,
    pub intel: f64,
}

impl Heat {
    /// Our speed over that of the better peer.
    pub fn lead(self) -> f64 {
        self.pocl.min(self.intel) / self.ours
    }
}

pub struct Times {
    pub case: &'static Case,
    pub one_core: Heat,
    all_cores: Heat,
    /// On one core, as are the rest.
    avx2: Heat,
    interpreted: f64,
    plain: Option<f64>,
}

type Ratio = fn(&Times) -> f64;

const INTERPRETER: Ratio = |t| t.one_core.pocl / t.interpreted;
const RATIOS: [(&str, Ratio); 7] = [
    ("x PoCL, one core", |t| t.one_core.pocl / t.one_core.ours),
    ("x better peer, one core", |t| t.one_core.lead()),
    ("x PoCL, all cores", |t| t.all_cores.pocl / t.all_cores.ours),
    ("x better peer, all cores", |t| t.all_cores.lead()),
    ("x better peer, AVX2", |t| t.avx2.lead()),
    ("All cores x one", |t| t.one_core.ours / t.all_cores.ours),
    ("Interpreter x PoCL", INTERPRETER),
];

/// The results that count in a mean.
pub fn kernels(results: &[Times]) -> impl Iterator<Item = &Times> + Clone {
    results.iter().filter(|times| times.case.kind != Kind::Launch)
}

pub fn geometric_mean(values: impl Iterator<Item = f64> + Clone) -> f64 {
    (values.clone().map(f64::ln).sum::<f64>() / values.count() as f64).exp()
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

pub fn run(cases: &[&'static Case], rounds: usize) -> Vec<Times> {
    if cases.is_empty() {
        return Vec::new();
    }
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut heats = vec![(1, Features::All), (cores, Features::All)];
    println!("\n{}, {cores} cores. Times are on one core. Ratios are of speeds, so above 1 is faster.", processor());
    if has_avx512() {
        heats.push((1, Features::Avx2));
    } else {
        println!("This CPU has no AVX-512, so the column for AVX2 is the same run as that for one core.");
    }
    let mut workers: Vec<Worker> = [Interpreter, Plain].map(|who| Worker::start(who, 1, Features::All)).into();
    for (cores, features) in heats {
        workers.extend([Jit, Pocl, Intel].map(|who| Worker::start(who, cores, features)));
    }

    report::table(&[&["Kernel", "Understudy", "PoCL", "Intel"][..], &RATIOS.map(|(title, _)| title)].concat());
    let mut results = Vec::new();
    for &case in cases {
        let best = race(&mut workers, case, rounds);
        let heat = |index: usize| {
            let &[ours, pocl, intel] = best.get(2 + 3 * index..)?.first_chunk()?;
            Some(Heat { ours: ours?, pocl: pocl?, intel: intel? })
        };
        let [one_core, all_cores] = [0, 1].map(|index| heat(index).expect("they run every kernel"));
        let (avx2, interpreted) = (heat(2).unwrap_or(one_core), best[0].expect("it runs every kernel"));
        let times = Times { case, one_core, all_cores, avx2, interpreted, plain: best[1] };
        let cells = [one_core.ours, one_core.pocl, one_core.intel].map(report::time).into_iter();
        let name = format!("{}{}", case.name, if case.kind == Kind::Arithmetic { " *" } else { "" });
        report::row(&name, cells.chain(RATIOS.map(|(_, ratio)| format!("{:.2}", ratio(&times)))));
        results.push(times);
    }
    for (title, only) in [("Geometric mean, without `empty`", None), ("Compute-bound (*)", Some(Kind::Arithmetic))] {
        let chosen = kernels(&results).filter(|times| only.is_none_or(|kind| times.case.kind == kind));
        if chosen.clone().next().is_some() {
            let means = RATIOS.map(|(_, ratio)| format!("{:.2}", geometric_mean(chosen.clone().map(ratio))));
            report::row(title, [const { String::new() }; 3].into_iter().chain(means));
        }
    }
    results
}

/// `algorithms` are CUB's, each with its time as a multiple of a plain loop's.
pub fn print_targets(results: &[Times], algorithms: &[(&str, f64)]) {
    let mean = |ratio: Ratio| geometric_mean(kernels(results).map(ratio));
    let print = |measure: &str, found: f64, least: f64| {
        let verdict = if found >= least { "yes" } else { "NO" };
        report::row(measure, [format!("{found:.2}x"), format!("{least:.2}x"), verdict.into()]);
    };
    report::table(&["Our speed", "Measured", "Target", "Met"]);
    print("Against the better peer, one core, geometric mean", mean(|t| t.one_core.lead()), 1.3);
    let worst = kernels(results).min_by(|a, b| a.one_core.lead().total_cmp(&b.one_core.lead())).expect("some ran");
    print(&format!("The same of the worst kernel, {}", worst.case.name), worst.one_core.lead(), 0.7);
    print("Against the better peer, all cores, geometric mean", mean(|t| t.all_cores.lead()), 1.3);
    print("Against the better peer, one core, all kept to AVX2, geometric mean", mean(|t| t.avx2.lead()), 1.0);
    print("The interpreter against PoCL, geometric mean", mean(INTERPRETER), 0.1);
    for Times { case, one_core, all_cores, plain, .. } in results {
        if let Some(plain) = plain {
            print(&format!("{} against a vectorised C loop", case.name), plain / one_core.ours, 0.9);
        } else if case.kind == Kind::Launch {
            print("An empty launch and wait against the faster peer, all cores", all_cores.lead(), 1.0);
        }
    }
    for (_, slowdown) in algorithms.iter().filter(|(name, _)| *name == cub::SCAN) {
        print("CUB's device-wide scan against a C loop", 1.0 / slowdown, 1.0 / 3.0);
    }
}
