//! Commands that run as kernels of our own: memsets with a pitch, and waits for values and writes of them.
//!
//! HIP sets rows only to bytes. Its waits compare without sign, where CUDA's let a counter wrap.

use std::sync::{Arc, OnceLock};

use understudy_backend::{Address, Comparison, DeviceId, Error, Launch, Memory, Memset, Pattern, Result, Word};
use understudy_ir::lower::Program;
use understudy_ptx::image;

use crate::kernel::HipKernel;
use crate::shared::SharedState;
use crate::stream::Stream;

const SOURCE: &str = include_str!("internal_kernels.ptx");
const MEMSET_THREADS: u32 = 256;
const MAX_MEMSET_BLOCKS: u64 = 4096;

/// In the order of the source.
#[derive(Clone, Copy)]
enum InternalKernel {
    Wait,
    Write,
    Memset,
}

/// A one-dimensional launch of one of them.
struct InternalLaunch<'a> {
    kernel: InternalKernel,
    blocks: u32,
    threads: u32,
    /// The first parameter.
    address: Address,
    /// The others, which all have 64 bits.
    params: &'a [u64],
}

pub struct InternalKernels {
    shared: &'static SharedState,
    /// They are loaded when a device first needs one.
    by_device: Vec<OnceLock<Result<Vec<Arc<HipKernel>>>>>,
}

fn internal_error(error: impl std::fmt::Display) -> Error {
    Error::System(format!("internal error in a built-in kernel: {error}"))
}

fn value_and_bytes(word: Word) -> (u64, u64) {
    match word {
        Word::U32(value) => (value.into(), size_of::<u32>() as u64),
        Word::U64(value) => (value, size_of::<u64>() as u64),
    }
}

impl InternalKernels {
    pub fn new(shared: &'static SharedState) -> Self {
        Self { shared, by_device: shared.devices.iter().map(|_| OnceLock::new()).collect() }
    }

    fn load(&self, device: DeviceId) -> Result<Vec<Arc<HipKernel>>> {
        let sources = image::extract(SOURCE.as_bytes(), u32::MAX).map_err(internal_error)?;
        let program = Program::link(sources).map_err(internal_error)?;
        let kernel = |index| HipKernel::new(self.shared, device, program.lower(index).map_err(internal_error)?);
        (0..program.kernels().len()).map(kernel).collect()
    }

    /// # Safety
    /// The memory that the kernel reaches from `address` stays valid until it has finished.
    unsafe fn launch(&self, stream: &Stream, internal: InternalLaunch) -> Result<()> {
        let kernels = self.by_device[stream.device.index()].get_or_init(|| self.load(stream.device));
        let kernel = &kernels.as_ref().map_err(Error::clone)?[internal.kernel as usize];
        let address = self.shared.memory.device_address(internal.address);
        let launch = Launch {
            kernel: kernel.clone(),
            grid: [internal.blocks, 1, 1],
            block: [internal.threads, 1, 1],
            dynamic_shared: 0,
            params: [address].iter().chain(internal.params).flat_map(|value| value.to_le_bytes()).collect(),
            globals: Arc::default(),
            stack_bytes: 0,
            heap_bytes: 0,
            heap: Arc::default(),
            cooperative: false,
            peers: 0,
            // These kernels read no `%smid`.
            multiprocessors: 1,
            hooks: None,
        };
        // SAFETY: these kernels access no memory but that at `address`, which this function requires to be valid.
        unsafe { kernel.launch(stream, &launch) }
    }

    /// # Safety
    /// The word at `address` stays readable until the wait has finished.
    pub unsafe fn wait_for_value(
        &self,
        stream: &Stream,
        address: Address,
        value: Word,
        comparison: Comparison,
    ) -> Result<()> {
        let (value, bytes) = value_and_bytes(value);
        let params = &[value, bytes, comparison as u64];
        let launch = InternalLaunch { kernel: InternalKernel::Wait, blocks: 1, threads: 1, address, params };
        // SAFETY: the kernel only reads that word.
        unsafe { self.launch(stream, launch) }
    }

    /// # Safety
    /// The word at `address` stays writable until the write has finished.
    pub unsafe fn write_value(&self, stream: &Stream, address: Address, value: Word) -> Result<()> {
        let (value, bytes) = value_and_bytes(value);
        let params = &[value, bytes];
        let launch = InternalLaunch { kernel: InternalKernel::Write, blocks: 1, threads: 1, address, params };
        // SAFETY: the kernel only writes that word.
        unsafe { self.launch(stream, launch) }
    }

    /// # Safety
    /// The rows stay writable until the memset has finished.
    pub unsafe fn memset_rows(&self, stream: &Stream, Memset { to, extent, pattern }: Memset) -> Result<()> {
        let value = match pattern {
            Pattern::U8(value) => value.into(),
            Pattern::U16(value) => value.into(),
            Pattern::U32(value) => value.into(),
        };
        for z in 0..extent.depth {
            let launch = InternalLaunch {
                kernel: InternalKernel::Memset,
                blocks: extent.height.min(MAX_MEMSET_BLOCKS) as u32,
                threads: MEMSET_THREADS,
                address: to.row(0, z),
                params: &[value, pattern.bytes(), to.row_pitch, extent.width, extent.height],
            };
            // SAFETY: the kernel only writes the rows of this slice.
            unsafe { self.launch(stream, launch) }?;
        }
        Ok(())
    }
}
