//! Gets a kernel its compiled code: from the cache, at once, or in the background when interpreting it has cost enough.
//!
//! Costs are counted in the interpreter's steps, so the same program starts the same compiles on any machine. Test
//! suites launch thousands of tiny kernels once each, and those should never start a compiler.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Once, OnceLock, Weak};

use parking_lot::Mutex;
use understudy_backend::Launch;
use understudy_client::Compiler;
use understudy_ir::{BlockShape, LANES, Request, Target};
use understudy_options::message::say_once;
use understudy_options::{CpuFeatures, Engine, Options};

use super::code::Code;
use super::executable::Prepared;
use crate::sys::threads;

/// How many steps a block is interpreted for before it reports them and looks for compiled code.
pub const SLICE_STEPS: u64 = 300_000;
/// About as many steps as can be interpreted while the cache is asked for a small kernel.
const LOOK_UP_STEPS: u64 = 50_000;
/// The same while a compiler starts, and while it works on each instruction.
const COMPILER_STEPS: u64 = 4_000_000;
const INSTRUCTION_STEPS: u64 = 80_000;
/// A kernel is hot once it has cost this fraction of its compile. Waiting for the whole would suit a program that stops
/// for the compiler; ours goes on meanwhile, and the result serves later runs too.
const EAGERNESS: u64 = 8;
/// Each compiler can take hundreds of megabytes.
const MOST_COMPILERS: usize = 8;

/// A kernel's code for one shape of block, whether or not it has been compiled yet.
pub struct Variant {
    prepared: Arc<Prepared>,
    pub shape: Option<BlockShape>,
    code: OnceLock<Result<Code, String>>,
    looked_up: Once,
    spent: AtomicU64,
}

impl Variant {
    pub(super) fn new(prepared: &Arc<Prepared>, shape: Option<BlockShape>) -> Variant {
        Variant {
            prepared: Arc::clone(prepared),
            shape,
            code: OnceLock::new(),
            looked_up: Once::new(),
            spent: 0.into(),
        }
    }

    pub fn code(&self) -> Option<&Code> {
        self.code.get()?.as_ref().ok()
    }

    /// About as many steps as can be interpreted in the time that compiling it takes.
    pub fn compile_steps(&self) -> u64 {
        COMPILER_STEPS + INSTRUCTION_STEPS * self.prepared.instructions
    }

    /// Whether this launch is sure to leave its whole cost below that of asking the cache.
    pub(super) fn stays_trifling(&self, launch: &Launch) -> bool {
        let warps = launch.block.iter().product::<u32>().div_ceil(LANES as u32);
        let warps = launch.grid.into_iter().map(u64::from).fold(warps.into(), u64::saturating_mul);
        let room = LOOK_UP_STEPS.saturating_sub(self.spent.load(Ordering::Relaxed));
        !self.prepared.has_loops && warps.saturating_mul(self.prepared.instructions + 1) < room
    }
}

/// How all kernels are run, and the compiler that serves them.
pub struct Engines {
    pub(super) choice: Engine,
    /// The instructions that both engines use.
    pub(super) target: Option<Target>,
    names_code: bool,
    /// The seed of `--schedule`.
    pub(super) schedule: Option<u64>,
    /// Whether kernels are compiled with DWARF, and shown to gdb.
    pub debugs_kernels: bool,
    compiler: Compiler,
    most_compilers: usize,
    backlog: Mutex<Backlog>,
}

#[derive(Default)]
struct Backlog {
    /// The newest goes first, since the program is likeliest to be running it still. One that is unloaded is forgotten.
    waiting: Vec<Weak<Variant>>,
    threads: usize,
}

fn capped(host: Option<Target>, cap: Option<CpuFeatures>) -> Option<Target> {
    match cap {
        None | Some(CpuFeatures::Avx512) => host,
        Some(CpuFeatures::Avx2) => host.map(|host| if host == Target::Avx512 { Target::Avx2 } else { host }),
        Some(CpuFeatures::Baseline) => None,
    }
}

impl Engines {
    /// `threads` run kernels.
    pub fn new(options: &Options, threads: u32) -> Arc<Engines> {
        Arc::new(Engines {
            choice: options.engine,
            target: capped(understudy_client::host_target(), options.cpu_features),
            names_code: options.perf_map,
            schedule: options.checks.schedule,
            debugs_kernels: options.checks.debug_kernels.unwrap_or_else(crate::sys::debugger::is_under_gdb),
            compiler: Compiler::new(options),
            most_compilers: MOST_COMPILERS.min(threads as usize),
            backlog: Mutex::default(),
        })
    }

    fn request(&self, variant: &Variant) -> Result<Vec<u8>, String> {
        let why = || match understudy_client::host_target() {
            Some(_) => "--cpu-features (UNDERSTUDY_CPU_FEATURES) rules out compiled code",
            None => "compiled code needs a CPU with AVX2",
        };
        let target = self.target.ok_or_else(why)?;
        Ok(Request { target, shape: variant.shape, kernel: variant.prepared.kernel.clone() }.to_bytes())
    }

    fn load(&self, variant: &Variant, object: &[u8]) -> Result<Code, String> {
        let mut code = Code::load(object)?;
        if self.names_code {
            code.object.name_for_perf(&variant.prepared.kernel.name);
        }
        if variant.prepared.kernel.line_table.is_some() {
            code.object.show_to_debugger(object).map_err(|error| error.to_string())?;
        }
        Ok(code)
    }

    /// Gives the variant its code if the cache has it. The cache is asked once.
    pub(super) fn look_up(&self, variant: &Variant) {
        variant.looked_up.call_once(|| {
            let cached = self.request(variant).ok().and_then(|request| self.compiler.cached(&request));
            if let Some(code) = cached.and_then(|object| self.load(variant, &object).ok()) {
                variant.code.get_or_init(|| Ok(code));
            }
        });
    }

    /// Waits for the variant's code.
    pub(super) fn compile<'v>(&self, variant: &'v Variant) -> Result<&'v Code, &'v String> {
        let compile = || {
            let object = self.compiler.compile(&self.request(variant)?, &variant.prepared.kernel.name);
            self.load(variant, &object.map_err(|error| error.to_string())?)
        };
        variant.code.get_or_init(compile).as_ref()
    }

    /// Records work that the variant's code would have done faster, and starts compiling it if that makes it hot.
    pub(super) fn charge(self: &Arc<Self>, variant: &Arc<Variant>, steps: u64) {
        let hot = variant.compile_steps() / EAGERNESS;
        if self.choice != Engine::Auto || steps == 0 || variant.spent.load(Ordering::Relaxed) >= hot {
            return;
        }
        let before = variant.spent.fetch_add(steps, Ordering::Relaxed);
        if before >= hot || before + steps < hot {
            return;
        }
        let mut backlog = self.backlog.lock();
        backlog.waiting.push(Arc::downgrade(variant));
        if backlog.threads < self.most_compilers {
            let engines = Arc::clone(self);
            // Without a thread the kernel stays interpreted, which is slow but right.
            backlog.threads += usize::from(threads::spawn("understudy-jit", move || engines.work_off()).is_ok());
        }
    }

    fn work_off(&self) {
        loop {
            let mut backlog = self.backlog.lock();
            let Some(variant) = backlog.waiting.pop() else { return backlog.threads -= 1 };
            drop(backlog);
            if let Some(why) = variant.upgrade().and_then(|variant| self.compile(&variant).err().cloned()) {
                say_once(format_args!("running slowly in the interpreter, because {why}"));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cap_only_takes_features_away() {
        let hosts = [None, Some(Target::Avx2), Some(Target::Avx512)];
        let under = |cap| hosts.map(|host| capped(host, cap));
        assert_eq!([under(None), under(Some(CpuFeatures::Avx512))], [hosts; 2]);
        assert_eq!(under(Some(CpuFeatures::Avx2)), [None, Some(Target::Avx2), Some(Target::Avx2)]);
        assert_eq!(capped(Some(Target::Neon), Some(CpuFeatures::Avx2)), Some(Target::Neon));
        assert_eq!(under(Some(CpuFeatures::Baseline)), [None; 3]);
    }
}
