//! Commands that run as kernels of our own: fills with a pitch, and waits for values and writes of them.
//!
//! HIP fills rows only with bytes. Its waits compare without sign, where CUDA's let a counter wrap.

use std::sync::{Arc, OnceLock};

use understudy_backend::{Address, Comparison, Error, Launch, Memory, Memset, Pattern, Result, Word};
use understudy_ir::lower::Program;
use understudy_ptx::image;

use crate::kernel::HipKernel;
use crate::queue::Line;

const SOURCE: &str = include_str!("builtin.ptx");
const FILL_THREADS: u32 = 256;
const MOST_FILL_BLOCKS: u64 = 4096;

/// In the order of the source.
#[derive(Clone, Copy)]
enum Builtin {
    Wait,
    Write,
    Memset,
}

/// For each device.
pub struct Builtins(Vec<OnceLock<Result<Vec<Arc<HipKernel>>>>>);

impl Builtins {
    pub fn new(devices: usize) -> Self {
        Self((0..devices).map(|_| OnceLock::new()).collect())
    }
}

fn own_fault(error: impl std::fmt::Display) -> Error {
    Error::System(format!("internal error in a built-in kernel: {error}"))
}

/// A word's value and its size.
fn parts(word: Word) -> [u64; 2] {
    match word {
        Word::U32(value) => [value.into(), 4],
        Word::U64(value) => [value, 8],
    }
}

impl Line {
    /// Every parameter has 64 bits, and the first is an address.
    unsafe fn run_builtin(
        &self,
        which: Builtin,
        [blocks, threads]: [u32; 2],
        address: Address,
        rest: &[u64],
    ) -> Result<()> {
        let machine = self.machine;
        let load = || {
            let sources = image::extract(SOURCE.as_bytes(), u32::MAX).map_err(own_fault)?;
            let program = Program::link(sources).map_err(own_fault)?;
            let kernel = |index| HipKernel::new(machine, self.device, program.lower(index).map_err(own_fault)?);
            (0..program.kernels().len()).map(kernel).collect()
        };
        let kernels = machine.builtins.0[self.device.index()].get_or_init(load).as_ref().map_err(Error::clone)?;
        let (kernel, address) = (&kernels[which as usize], machine.memory.device_address(address));
        let launch = Launch {
            kernel: kernel.clone(),
            grid: [blocks, 1, 1],
            block: [threads, 1, 1],
            dynamic_shared: 0,
            params: [address].iter().chain(rest).flat_map(|value| value.to_le_bytes()).collect(),
            globals: Arc::default(),
            stack_bytes: 0,
            heap_bytes: 0,
            heap: Arc::default(),
            cooperative: false,
            hooks: None,
        };
        // SAFETY: the caller's promise.
        unsafe { kernel.launch(self, &launch) }
    }

    /// # Safety
    /// As for [`Queue::submit`](understudy_backend::Queue::submit), like the two below.
    pub unsafe fn wait_for_value(&self, address: Address, value: Word, comparison: Comparison) -> Result<()> {
        let [value, bytes] = parts(value);
        // SAFETY: the caller's promise.
        unsafe { self.run_builtin(Builtin::Wait, [1, 1], address, &[value, bytes, comparison as u64]) }
    }

    pub unsafe fn write_value(&self, address: Address, value: Word) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.run_builtin(Builtin::Write, [1, 1], address, &parts(value)) }
    }

    pub unsafe fn fill_rows(&self, Memset { to, extent, pattern }: Memset) -> Result<()> {
        let value = match pattern {
            Pattern::U8(value) => value.into(),
            Pattern::U16(value) => value.into(),
            Pattern::U32(value) => value.into(),
        };
        let shape = [extent.height.min(MOST_FILL_BLOCKS) as u32, FILL_THREADS];
        let rest = [value, pattern.bytes(), to.row_pitch, extent.width, extent.height];
        // SAFETY: the caller's promise.
        (0..extent.depth).try_for_each(|z| unsafe { self.run_builtin(Builtin::Memset, shape, to.row(0, z), &rest) })
    }
}
