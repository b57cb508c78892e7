//! Gets a kernel its compiled code: from the cache, at once, or in the background when interpreting it has cost enough.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Once, OnceLock};

use parking_lot::Mutex;
use understudy_client::Compiler;
use understudy_ir::{Request, Shape, Target};
use understudy_options::message::say_once;
use understudy_options::{Engine, Options};

use super::code::Code;
use super::executable::Prepared;

/// The interpreted steps, a few milliseconds' worth, after which a kernel is compiled. Test suites launch thousands of
/// tiny kernels once each, and those should never start a compiler.
pub const HOT_STEPS: u64 = 300_000;

/// A kernel's code for one shape of block, whether or not it has been compiled yet.
pub struct Variant {
    prepared: Arc<Prepared>,
    pub shape: Option<Shape>,
    code: OnceLock<Result<Code, String>>,
    looked_up: Once,
    spent: AtomicU64,
}

impl Variant {
    pub(super) fn new(prepared: &Arc<Prepared>, shape: Option<Shape>) -> Variant {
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

    fn request(&self) -> Result<Vec<u8>, String> {
        let target = Target::host().ok_or("compiled code needs a CPU with AVX2")?;
        Ok(Request { target, shape: self.shape, kernel: self.prepared.kernel.clone() }.to_bytes())
    }
}

/// How all kernels are run, and the compiler that serves them.
pub struct Engines {
    pub(super) choice: Engine,
    compiler: Compiler,
    most_compilers: usize,
    backlog: Mutex<Backlog>,
}

#[derive(Default)]
struct Backlog {
    waiting: VecDeque<Arc<Variant>>,
    threads: usize,
}

impl Engines {
    pub fn new(options: &Options) -> Arc<Engines> {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        Arc::new(Engines {
            choice: options.engine,
            compiler: Compiler::new(options),
            most_compilers: options.threads.map_or_else(cores, |threads| threads.get() as usize),
            backlog: Mutex::default(),
        })
    }

    /// Gives the variant its code if the cache has it. The cache is asked once.
    pub(super) fn look_up(&self, variant: &Variant) {
        variant.looked_up.call_once(|| {
            let cached = variant.request().ok().and_then(|request| self.compiler.cached(&request));
            if let Some(code) = cached.and_then(|object| Code::load(&object).ok()) {
                variant.code.get_or_init(|| Ok(code));
            }
        });
    }

    /// Waits for the variant's code.
    pub(super) fn compile<'v>(&self, variant: &'v Variant) -> Result<&'v Code, &'v String> {
        let compile = || {
            let object = self.compiler.compile(&variant.request()?, &variant.prepared.kernel.name);
            Code::load(&object.map_err(|error| error.to_string())?)
        };
        variant.code.get_or_init(compile).as_ref()
    }

    /// Notes work that the variant's code would have done faster, and starts compiling it if that makes it hot.
    pub(super) fn charge(self: &Arc<Self>, variant: &Arc<Variant>, steps: u64) {
        if self.choice != Engine::Auto || variant.spent.load(Ordering::Relaxed) >= HOT_STEPS {
            return;
        }
        let before = variant.spent.fetch_add(steps, Ordering::Relaxed);
        if before >= HOT_STEPS || before + steps < HOT_STEPS {
            return;
        }
        let mut backlog = self.backlog.lock();
        backlog.waiting.push_back(Arc::clone(variant));
        if backlog.threads < self.most_compilers {
            let engines = Arc::clone(self);
            // Without a thread the kernel stays interpreted, which is slow but right.
            let thread = std::thread::Builder::new().name("understudy-jit".into()).spawn(move || engines.work_off());
            backlog.threads += usize::from(thread.is_ok());
        }
    }

    fn work_off(&self) {
        loop {
            let mut backlog = self.backlog.lock();
            let Some(variant) = backlog.waiting.pop_front() else { return backlog.threads -= 1 };
            drop(backlog);
            if let Err(why) = self.compile(&variant) {
                say_once(format_args!("running slowly in the interpreter, because {why}"));
            }
        }
    }
}
