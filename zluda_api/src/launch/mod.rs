//! A kernel launch, validated against its kernel and device.

mod attributes;
mod geometry;
mod staged;

use std::sync::Arc;

use cuda_types::*;
use understudy_backend::Launch;

use crate::module::Function;
use crate::{Error, Live, Result, require};
pub use attributes::{AttributeHolder, Attributes};
pub use geometry::LaunchGeometry;
use geometry::{check_block, check_grid};
pub use staged::StagedLaunch;

#[derive(Clone, PartialEq)]
pub struct KernelLaunch {
    function: Live<Function>,
    geometry: LaunchGeometry,
    /// Packed to the kernel's own layout.
    parameters: Arc<[u8]>,
    attributes: Attributes,
}

impl KernelLaunch {
    pub fn new(
        function: Live<Function>,
        geometry: LaunchGeometry,
        parameters: Arc<[u8]>,
        attributes: Attributes,
    ) -> Result<Self> {
        let view = function.view();
        check_grid(geometry.grid)?;
        check_block(geometry.block)?;
        let threads = geometry.block.iter().product();
        require(threads <= view.thread_bound(), "the block has more threads than the kernel allows")?;
        let required = view.info().tuning.required_threads;
        require(required.is_none_or(|sides| sides == geometry.block), "the kernel requires another shape of block")?;
        require(
            geometry.dynamic_shared <= view.max_dynamic_shared()?,
            "the kernel is not allowed that much shared memory",
        )?;
        require(parameters.len() == view.info().parameter_bytes as usize, "the parameters do not fit the kernel")?;
        view.check_registers(threads)?;
        if attributes.is_cooperative() {
            let device = function.context().capabilities();
            if !device.features.cooperative_launch {
                return Err(Error::unsupported("a cooperative launch on this device"));
            }
            let room = view.resident_blocks(threads, geometry.dynamic_shared as usize)? * device.multiprocessors;
            if geometry.grid.into_iter().fold(1, u32::saturating_mul) > room {
                let reason = format!("only {room} such blocks can be resident together");
                return Err(Error::new(CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE, reason));
            }
        }
        Ok(Self { function, geometry, parameters, attributes })
    }

    /// The launch that has been staged in `function`.
    pub fn from_staged(function: Live<Function>, grid: [u32; 3]) -> Result<Self> {
        let staged = function.staged.lock().clone();
        let parameters = packed_parameters(&function, staged.parameters())?;
        let geometry = LaunchGeometry { grid, block: staged.block, dynamic_shared: staged.dynamic_shared };
        Self::new(function, geometry, parameters, Attributes::default())
    }

    pub fn function(&self) -> &Live<Function> {
        &self.function
    }

    pub fn geometry(&self) -> LaunchGeometry {
        self.geometry
    }

    pub fn parameters(&self) -> &Arc<[u8]> {
        &self.parameters
    }

    pub fn attributes(&self) -> &Attributes {
        &self.attributes
    }

    pub fn with_attributes(&self, attributes: Attributes) -> Result<Self> {
        Self::new(self.function.clone(), self.geometry, self.parameters.clone(), attributes)
    }

    pub(crate) fn command(&self) -> Result<Launch> {
        let settings = self.function.context().settings();
        Ok(Launch {
            kernel: self.function.loaded()?.kernel.clone(),
            grid: self.geometry.grid,
            block: self.geometry.block,
            dynamic_shared: self.geometry.dynamic_shared,
            params: self.parameters.clone(),
            globals: self.function.variable_addresses().clone(),
            stack_bytes: settings.stack_bytes as u32,
            heap_bytes: settings.heap_bytes as u64,
            heap: settings.heap,
            cooperative: self.attributes.is_cooperative(),
            peers: self.function.context().reachable_devices(),
            multiprocessors: self.function.context().capabilities().multiprocessors,
            hooks: None,
        })
    }
}

/// Parameters that the program has packed itself. NVIDIA's driver refuses too many, even padding, but not too few.
pub fn packed_parameters(function: &Function, bytes: &[u8]) -> Result<Arc<[u8]>> {
    let needed = function.info().parameter_bytes as usize;
    let reason = || format!("the kernel takes {needed} bytes of parameters, not {}", bytes.len());
    let missing =
        needed.checked_sub(bytes.len()).ok_or_else(|| Error::new(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, reason()))?;
    Ok(bytes.iter().copied().chain(std::iter::repeat_n(0, missing)).collect())
}
