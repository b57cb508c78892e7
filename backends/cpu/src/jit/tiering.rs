//! Tiering: gets a variant its compiled code from the cache, at once, or in the background when it has become hot.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use understudy_client::Compiler;
use understudy_ir::{Request, Target};
use understudy_options::message::say_once;
use understudy_options::{CpuFeatures, Engine, Options};

use super::code::CompiledCode;
use super::variant::Variant;
use crate::sys::threads;

/// Each compiler can take hundreds of megabytes.
const MOST_COMPILERS: usize = 8;

/// The compiler that serves all kernels, and its queue.
pub struct Tiering {
    pub(super) engine: Engine,
    target: Option<Target>,
    writes_perf_map: bool,
    compiler: Compiler,
    most_compilers: usize,
    queue: Mutex<CompileQueue>,
}

#[derive(Default)]
struct CompileQueue {
    /// The newest goes first, since the program is likeliest to be running it still. One that is unloaded is forgotten.
    waiting: Vec<Weak<Variant>>,
    /// Those that are draining it.
    threads: usize,
}

/// The host's target, with no more than `--cpu-features` allows.
pub fn capped_target(host: Option<Target>, cap: Option<CpuFeatures>) -> Option<Target> {
    match cap {
        None | Some(CpuFeatures::Avx512) => host,
        Some(CpuFeatures::Avx2) => host.map(|host| if host == Target::Avx512 { Target::Avx2 } else { host }),
        Some(CpuFeatures::Baseline) => None,
    }
}

impl Tiering {
    /// `threads` run kernels.
    pub fn new(options: &Options, target: Option<Target>, threads: u32) -> Tiering {
        Tiering {
            engine: options.engine,
            target,
            writes_perf_map: options.perf_map,
            compiler: Compiler::new(options),
            most_compilers: MOST_COMPILERS.min(threads as usize),
            queue: Mutex::default(),
        }
    }

    /// Gives the variant its code if the cache has it. The cache is asked once.
    pub(super) fn load_from_cache(&self, variant: &Variant) {
        variant.cache_lookup.call_once(|| {
            if let Ok(request) = self.request(variant)
                && let Some(object) = self.compiler.cached(&request)
                // SAFETY: the cache is keyed by the compiler's build, as well as by the request.
                && let Ok(code) = unsafe { self.load(variant, &object) }
            {
                variant.code.get_or_init(|| Ok(code));
            }
        });
    }

    /// Waits until the variant has its code, or says why it never will.
    pub(super) fn compile<'v>(&self, variant: &'v Variant) -> Result<(), &'v str> {
        let compile = || {
            let object = self.compiler.compile(&self.request(variant)?, variant.prepared.name());
            // SAFETY: the client accepts an object only from a compiler of this build.
            unsafe { self.load(variant, &object.map_err(|error| error.to_string())?) }
        };
        variant.code.get_or_init(compile).as_ref().map(drop).map_err(String::as_str)
    }

    /// Records work that the variant's code would have done faster, and starts compiling it if that makes it hot.
    pub(super) fn add_hotness(self: &Arc<Self>, variant: &Arc<Variant>, steps: u64) {
        if self.engine != Engine::Auto || !variant.add_hotness(steps) {
            return;
        }
        let mut queue = self.queue.lock();
        queue.waiting.push(Arc::downgrade(variant));
        if queue.threads < self.most_compilers {
            let tiering = Arc::clone(self);
            // Without a thread the kernel stays interpreted, which is slow but right.
            if threads::spawn("understudy-jit", move || tiering.drain_queue()).is_ok() {
                queue.threads += 1;
            }
        }
    }

    fn drain_queue(&self) {
        loop {
            let mut queue = self.queue.lock();
            let Some(variant) = queue.waiting.pop() else {
                queue.threads -= 1;
                return;
            };
            drop(queue);
            if let Some(variant) = variant.upgrade()
                && let Err(why) = self.compile(&variant)
            {
                say_once(format_args!("running slowly in the interpreter, because {why}"));
            }
        }
    }

    fn request(&self, variant: &Variant) -> Result<Vec<u8>, String> {
        let why_no_target = || match understudy_client::host_target() {
            Some(_) => "--cpu-features (UNDERSTUDY_CPU_FEATURES) rules out compiled code",
            None => "compiled code needs a CPU with AVX2",
        };
        let target = self.target.ok_or_else(why_no_target)?;
        Ok(Request { target, shape: variant.shape, kernel: variant.prepared.kernel.clone() }.to_bytes())
    }

    /// # Safety
    /// As for [`CompiledCode::load`].
    unsafe fn load(&self, variant: &Variant, object: &[u8]) -> Result<CompiledCode, String> {
        // SAFETY: the object is from this build's compiler.
        let mut code = unsafe { CompiledCode::load(object) }?;
        if self.writes_perf_map {
            code.object.name_for_perf(variant.prepared.name());
        }
        if variant.prepared.kernel.line_table.is_some() {
            code.object.show_to_debugger(object).map_err(|error| error.to_string())?;
        }
        Ok(code)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cap_only_takes_features_away() {
        let hosts = [None, Some(Target::Avx2), Some(Target::Avx512)];
        let under = |cap| hosts.map(|host| capped_target(host, cap));
        assert_eq!([under(None), under(Some(CpuFeatures::Avx512))], [hosts; 2]);
        assert_eq!(under(Some(CpuFeatures::Avx2)), [None, Some(Target::Avx2), Some(Target::Avx2)]);
        assert_eq!(capped_target(Some(Target::Neon), Some(CpuFeatures::Avx2)), Some(Target::Neon));
        assert_eq!(under(Some(CpuFeatures::Baseline)), [None; 3]);
    }
}
