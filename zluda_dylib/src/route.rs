//! Where the exports lead: to our own driver or to NVIDIA's, through the layers that were asked for.
//!
//! The first call decides, since the runtime fetches its functions before `cuInit`. After that an export is one
//! indirect jump, and a layer that is off is not on the way at all.

use std::sync::OnceLock;

use understudy_layers::{Api, LayerConfig};
use understudy_options::{Backend, Options};

use crate::{exports, forward, process};

static ROUTE: OnceLock<Api> = OnceLock::new();

#[inline]
pub fn api() -> &'static Api {
    ROUTE.get().unwrap_or_else(first_call)
}

#[cold]
#[inline(never)]
fn first_call() -> &'static Api {
    ROUTE.get_or_init(|| {
        let mut api = exports::OWN;
        // `cuInit` is the call that reports a bad setting.
        if let Ok(options) = Options::from_env() {
            choose(&mut api, options);
        }
        api
    })
}

fn choose(api: &mut Api, options: Options) {
    let Options { backend, memory, layers, .. } = options.clone();
    let mut wanted = LayerConfig { trace: layers.trace, summary: layers.summary, ..LayerConfig::default() };
    if backend == Backend::Nvidia {
        let named = layers.nvidia_driver.as_deref();
        if named.is_some_and(forward::stands_in_as) {
            return;
        }
        let Ok(sanitizer) = understudy_sanitizer::start(&options) else { return };
        forward::install(api, named);
        // Our own driver does these by itself.
        wanted.sanitizer = sanitizer.inspect(|sanitizer| sanitizer.finish_at_exit(|| true));
        wanted.budget = memory.map(|bytes| bytes.0);
        wanted.cache = layers.cache_allocations;
        wanted.launch_counters = process::open_counter_files().iter().map(|file| file.launches).collect();
    }
    understudy_layers::install(api, wanted);
}
