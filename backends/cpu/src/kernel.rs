//! A kernel as the CPU device holds it. Loading one is cheap, because the passes run at its first launch.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use understudy_backend::Fault;
use understudy_ir::Kernel;

use crate::jit::{Tiering, VariantSet};
use crate::prepared::{PrepareOptions, PreparedKernel, cannot_run};

pub struct CpuKernel {
    name: String,
    options: PrepareOptions,
    tiering: Arc<Tiering>,
    /// Taken by the first launch.
    lowered: Mutex<Option<Kernel>>,
    variants: OnceLock<Result<Arc<VariantSet>, Fault>>,
}

impl understudy_backend::Kernel for CpuKernel {}

impl CpuKernel {
    pub fn new(kernel: Kernel, options: PrepareOptions, tiering: Arc<Tiering>) -> CpuKernel {
        let name = kernel.name.clone();
        CpuKernel { name, options, tiering, lowered: Mutex::new(Some(kernel)), variants: OnceLock::new() }
    }

    /// The prepared kernel, with its code. The first call runs the passes.
    pub fn variants(&self) -> Result<&Arc<VariantSet>, Fault> {
        let prepare = || {
            let kernel =
                self.lowered.lock().take().ok_or_else(|| cannot_run(&self.name, "preparing it failed before"))?;
            let prepared = PreparedKernel::new(kernel, self.options)?;
            Ok(Arc::new(VariantSet::new(prepared, Arc::clone(&self.tiering))))
        };
        self.variants.get_or_init(prepare).as_ref().map_err(Clone::clone)
    }
}
