//! A kernel launch, checked and ready to be given to a stream or kept in a graph.

mod attributes;

use std::sync::Arc;

use cuda_types::*;
use understudy_backend::{Command, Launch};

use crate::device::limits;
use crate::graph::Operation;
use crate::module::Function;
use crate::{Error, Event, Live, LiveCheck, Result, Stream, require};
pub use attributes::{Attributes, Holder};

/// The most that a kernel's parameters can take.
const MAX_PARAMETER_BYTES: usize = 32_764;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: u32,
}

#[derive(Clone, PartialEq)]
pub struct KernelLaunch {
    function: Live<Function>,
    shape: Shape,
    /// Packed to the kernel's own layout.
    parameters: Arc<[u8]>,
    attributes: Attributes,
}

fn within(sides: [u32; 3], most: [u32; 3]) -> bool {
    sides.into_iter().zip(most).all(|(side, most)| (1..=most).contains(&side))
}

fn check_block(block: [u32; 3]) -> Result {
    require(within(block, limits::BLOCK), "a side of the block is zero or too long")
}

impl KernelLaunch {
    pub fn new(function: Live<Function>, shape: Shape, parameters: Arc<[u8]>, attributes: Attributes) -> Result<Self> {
        let view = function.view();

        require(within(shape.grid, limits::GRID), "a side of the grid is zero or too long")?;
        check_block(shape.block)?;
        let threads = shape.block.iter().product();
        require(threads <= view.max_threads(), "the block has more threads than the kernel allows")?;
        let required = view.info().tuning.required_threads;
        require(required.is_none_or(|sides| sides == shape.block), "the kernel requires another shape of block")?;
        require(
            shape.dynamic_shared <= view.max_dynamic_shared()?,
            "the kernel is not allowed that much shared memory",
        )?;
        require(parameters.len() == view.info().parameter_bytes as usize, "the parameters do not fit the kernel")?;
        if attributes.is_cooperative() {
            let device = function.context().capabilities();
            if !device.features.cooperative_launch {
                return Err(Error::unsupported("a cooperative launch on this device"));
            }
            let room = view.resident_blocks(threads, shape.dynamic_shared as usize)? * device.multiprocessors;
            if shape.grid.into_iter().fold(1, u32::saturating_mul) > room {
                let reason = format!("only {room} such blocks can be resident together");
                return Err(Error::new(CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE, reason));
            }
        }
        Ok(Self { function, shape, parameters, attributes })
    }

    pub fn function(&self) -> &Live<Function> {
        &self.function
    }

    pub fn shape(&self) -> Shape {
        self.shape
    }

    pub fn parameters(&self) -> &Arc<[u8]> {
        &self.parameters
    }

    pub fn attributes(&self) -> &Attributes {
        &self.attributes
    }

    pub fn with_attributes(&self, attributes: Attributes) -> Result<Self> {
        Self::new(self.function.clone(), self.shape, self.parameters.clone(), attributes)
    }

    pub fn submit(self, stream: &Stream) -> Result {
        if stream.context().home() != self.function.context().home() {
            return Err(Error::new(
                CUDA_ERROR_INVALID_HANDLE,
                "the kernel and the stream belong to different contexts",
            ));
        }
        let events: Vec<Live<Event>> = self.attributes.events().map(LiveCheck::find).collect::<Result<_>>()?;
        stream.submit(Operation::Kernel(self))?;
        events.iter().try_for_each(|event| event.record(stream))?;
        stream.launched()
    }

    pub(crate) fn command(&self) -> Result<Command> {
        let settings = self.function.context().settings();
        Ok(Command::Launch(Launch {
            kernel: self.function.loaded()?.kernel.clone(),
            grid: self.shape.grid,
            block: self.shape.block,
            dynamic_shared: self.shape.dynamic_shared,
            params: self.parameters.clone(),
            globals: self.function.variable_addresses().clone(),
            stack_bytes: settings.stack_bytes as u32,
            heap_bytes: settings.heap_bytes as u64,
            heap: settings.heap,
            cooperative: self.attributes.is_cooperative(),
            hooks: None,
        }))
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

/// A launch in the style of CUDA 3, which is built up in the function, call by call.
#[derive(Clone)]
pub struct Staged {
    block: [u32; 3],
    pub dynamic_shared: u32,
    bytes: Vec<u8>,
    size: usize,
}

impl Default for Staged {
    fn default() -> Self {
        Self { block: [1; 3], dynamic_shared: 0, bytes: Vec::new(), size: 0 }
    }
}

impl Staged {
    pub fn set_block(&mut self, block: [u32; 3]) -> Result {
        check_block(block).map(|()| self.block = block)
    }

    pub fn write(&mut self, offset: i32, value: &[u8]) -> Result {
        let offset = usize::try_from(offset).map_err(|_| Error::invalid_value("the offset is negative"))?;
        self.make_room(offset + value.len())?;
        self.bytes[offset..][..value.len()].copy_from_slice(value);
        Ok(())
    }

    pub fn set_size(&mut self, size: usize) -> Result {
        self.make_room(size).map(|()| self.size = size)
    }

    fn make_room(&mut self, size: usize) -> Result {
        require(size <= MAX_PARAMETER_BYTES, "the parameters are too large")?;
        self.bytes.resize(size.max(self.bytes.len()), 0);
        Ok(())
    }

    pub fn launch(function: Live<Function>, grid: [u32; 3]) -> Result<KernelLaunch> {
        let Self { block, dynamic_shared, bytes, size } = function.staged.lock().clone();
        let parameters = packed_parameters(&function, &bytes[..size])?;
        KernelLaunch::new(function, Shape { grid, block, dynamic_shared }, parameters, Attributes::default())
    }
}
