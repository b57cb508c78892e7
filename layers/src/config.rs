//! Which layers are on, and what they were given to work with.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;

use understudy_options::layers::Trace;
use understudy_sanitizer::Sanitizer;

/// The layers to install. The default is none.
#[derive(Default)]
pub struct LayerConfig {
    pub trace: Option<Trace>,
    pub summary: bool,
    /// The bytes that each device seems to have.
    pub budget: Option<u64>,
    /// Whether freed allocations are reused.
    pub cache: bool,
    /// Each of these counts the launches.
    pub launch_counters: Vec<&'static AtomicU64>,
    /// The sanitizer to tell of everything that could leak, where the driver below does not.
    pub sanitizer: Option<&'static Sanitizer>,
}

impl LayerConfig {
    /// Whether calls, kernels and copies are timed.
    #[inline]
    pub(crate) fn times_calls(&self) -> bool {
        self.trace.is_some() || self.summary
    }
}

static CONFIG: OnceLock<LayerConfig> = OnceLock::new();

/// Only the first call has an effect.
pub fn set(config: LayerConfig) -> &'static LayerConfig {
    CONFIG.get_or_init(|| config)
}

#[inline]
pub fn config() -> &'static LayerConfig {
    CONFIG.get().expect("a layer is installed before it is called")
}
