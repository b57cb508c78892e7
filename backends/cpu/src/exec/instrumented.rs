//! What the runtime keeps of a kernel's instrumentation, once the sanitizer has taken over its metadata.

use std::sync::Arc;

use understudy_backend::hooks::{self, InstrumentedKernel, KernelHooks};
use understudy_ir::instrument::InstrumentationPoint;
use understudy_ir::{Intrinsic, Kernel, Op};

/// A kernel has one if it was lowered with instrumentation points.
pub struct Instrumented {
    pub hooks: Arc<dyn KernelHooks>,
    /// For each instrumentation point, whether it only counts threads.
    is_counter: Box<[bool]>,
}

impl Instrumented {
    /// Hands a prepared kernel's metadata and debug information to the process's hooks, if there are all three.
    pub fn take_from(kernel: &mut Kernel) -> Option<Instrumented> {
        let process = hooks::installed()?;
        let metadata = *kernel.metadata.take()?;
        let debug_info = *kernel.debug_info.take()?;
        let mut point_lines = vec![0; metadata.points.len()];
        for inst in kernel.entry().all_instructions() {
            if let Op::Intrinsic(Intrinsic::Instrument(point)) = inst.op {
                point_lines[point as usize] = inst.line;
            }
        }
        Some(Instrumented {
            is_counter: metadata.points.iter().map(|point| matches!(point, InstrumentationPoint::Count)).collect(),
            hooks: process.add_kernel(InstrumentedKernel {
                symbol: kernel.name.clone(),
                debug_info,
                metadata,
                point_lines,
                static_shared_bytes: kernel.shared_bytes,
            }),
        })
    }

    #[inline]
    pub fn is_counter(&self, point: u32) -> bool {
        self.is_counter[point as usize]
    }
}
