//! A kernel on one GPU: compiled at its first launch with each shape of block, and launched with one packed argument.

use std::any::Any;
use std::borrow::Cow;
use std::ffi::{CString, c_void};
use std::fmt::Display;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use hip_runtime_sys::Opaque;
use parking_lot::Mutex;
use smallvec::{SmallVec, smallvec};
use understudy_backend::{DeviceId, Error, Kernel, Launch, Memory, Placement, Result};
use understudy_ir::BlockShape;
use understudy_ir::amd::{self, BARRIER_STATE_BYTES, Extra, Lowered};
use understudy_options::message::Escaped;

use crate::Machine;
use crate::memory::report;
use crate::queue::Line;
use crate::runtime::{Runtime, ask, call};

/// Code is specialised on the first shapes seen. A program that keeps changing them gets code that suits many.
const EXACT_SHAPES: usize = 4;
/// NVIDIA's compiler widens loads into the slack that its GPUs leave after shared memory.
const SHARED_GRANULE: u32 = 128;

pub struct HipKernel {
    machine: &'static Machine,
    device: DeviceId,
    lowered: understudy_ir::Kernel,
    /// Whether the size of the stack may change its code.
    may_need_stack: bool,
    number: OnceLock<u32>,
    variants: Mutex<Vec<Arc<Variant>>>,
    /// The first of them, which most launches want, and can have without the lock.
    first: OnceLock<Arc<Variant>>,
}

impl Kernel for HipKernel {}

struct Variant {
    shape: BlockShape,
    stack_bytes: u32,
    code: OnceLock<Result<Code>>,
}

struct Code {
    _module: Module,
    function: Opaque,
    extras: Vec<Extra>,
    extras_start: usize,
}

struct Module {
    runtime: &'static Runtime,
    handle: Opaque,
    /// HIP goes on pointing into it.
    _image: Vec<u8>,
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: this is the handle's one owner. A pending launch keeps what it needs.
        report(unsafe { call!(self.runtime, hipModuleUnload(self.handle)) });
    }
}

impl HipKernel {
    pub fn new(machine: &'static Machine, device: DeviceId, lowered: understudy_ir::Kernel) -> Result<Arc<Self>> {
        let moves_stack = lowered.entry().all_instructions().any(|inst| inst.op == understudy_ir::Op::SetStackTop);
        let may_need_stack = moves_stack || lowered.functions.len() > 1;
        let kernel = Self {
            machine,
            device,
            lowered,
            may_need_stack,
            number: OnceLock::new(),
            variants: Mutex::default(),
            first: OnceLock::new(),
        };
        amd::check(&kernel.lowered).map_err(|why| kernel.cannot_run(why))?;
        Ok(Arc::new(kernel))
    }

    pub fn of(kernel: &dyn Kernel) -> &Self {
        (kernel as &dyn Any).downcast_ref().expect("a kernel comes back to its own back end")
    }

    fn cannot_run(&self, why: impl Display) -> Error {
        Error::CannotRun(format!("kernel `{}` cannot run: {why}", Escaped(&self.lowered.name)))
    }

    /// A cooperative launch gets code for the largest block, whose registers leave room for the promised residents.
    fn variant(&self, launch: &Launch) -> Cow<'_, Arc<Variant>> {
        let (exact, stack_bytes) =
            (BlockShape::Exact(launch.block), if self.may_need_stack { launch.stack_bytes } else { 0 });
        let suits =
            |first: &&Arc<Variant>| !launch.cooperative && (first.shape, first.stack_bytes) == (exact, stack_bytes);
        if let Some(first) = self.first.get().filter(suits) {
            return Cow::Borrowed(first);
        }
        let mut variants = self.variants.lock();
        let is_welcome = || {
            let others = variants.iter().filter(|variant| matches!(variant.shape, BlockShape::Exact(_)));
            variants.iter().any(|variant| variant.shape == exact) || others.count() < EXACT_SHAPES
        };
        let shape = if !launch.cooperative && is_welcome() { exact } else { BlockShape::loose(launch.block) };
        let known = variants.iter().find(|variant| (variant.shape, variant.stack_bytes) == (shape, stack_bytes));
        Cow::Owned(known.cloned().unwrap_or_else(|| {
            let variant = Arc::new(Variant { shape, stack_bytes, code: OnceLock::new() });
            variants.push(variant.clone());
            self.first.get_or_init(|| variant.clone());
            variant
        }))
    }

    /// Prefers the cache's code for a looser shape, which `understudy compile` leaves, to waiting for the compiler.
    fn compile(&self, variant: &Variant, block: [u32; 3]) -> Result<Code> {
        let (compiler, gpu) = (&self.machine.compiler, self.machine.devices[self.device.index()].gpu);
        let lower = |shape| amd::lower(self.lowered.clone(), gpu, shape, variant.stack_bytes);
        let cached = |lowered: &Lowered| compiler.cached(&lowered.request.to_bytes());
        let best = lower(variant.shape).map_err(|why| self.cannot_run(why))?;
        let (object, lowered) = match cached(&best) {
            Some(object) => (object, best),
            None => match lower(BlockShape::loose(block)).ok().and_then(|loose| Some((cached(&loose)?, loose))) {
                Some(found) => found,
                None => {
                    let object = compiler.compile(&best.request.to_bytes(), &self.lowered.name);
                    (object.map_err(|why| self.cannot_run(why))?, best)
                }
            },
        };

        let runtime = self.machine.runtime;
        let c_string = |text: String| CString::new(text).expect("neither a target nor a symbol holds a NUL");
        let (isa, symbol) = (c_string(format!("amdgcn-amd-amdhsa--{gpu}")), c_string(lowered.request.kernel.name));
        let image = runtime.comgr.link(&object, &isa).map_err(|why| self.cannot_run(why))?;
        runtime.select(self.device)?;
        // SAFETY: the image is a whole code object, and each call writes one handle.
        unsafe {
            let module = ask!(runtime, hipModuleLoadData(image.as_ptr().cast())).map_err(|why| self.cannot_run(why))?;
            let module = Module { runtime, handle: module, _image: image };
            let function = ask!(runtime, hipModuleGetFunction(module.handle, symbol.as_ptr()))?;
            Ok(Code { _module: module, function, extras: lowered.extras, extras_start: lowered.extras_start as usize })
        }
    }

    /// # Safety
    /// As for [`Queue::submit`](understudy_backend::Queue::submit).
    pub unsafe fn launch(&self, line: &Line, launch: &Launch) -> Result<()> {
        let (machine @ Machine { runtime, reports, .. }, variant) = (self.machine, self.variant(launch));
        let code = variant.code.get_or_init(|| self.compile(&variant, launch.block)).as_ref().map_err(Error::clone)?;
        let ([gx, gy, gz], [bx, by, bz]) = (launch.grid, launch.block);
        if gx.checked_mul(bx).is_none() {
            return Err(Error::LaunchTooLarge("HIP takes no grid with 2^32 threads or more along x".into()));
        }

        let mut shared = (self.lowered.shared_bytes + launch.dynamic_shared).next_multiple_of(SHARED_GRANULE);
        let mut workspace = None;
        let mut argument: SmallVec<[u8; 256]> = smallvec![0; (code.extras_start + 8 * code.extras.len()).max(8)];
        argument[..launch.params.len()].copy_from_slice(&launch.params);
        for (bytes, extra) in argument[code.extras_start..].chunks_exact_mut(8).zip(&code.extras) {
            let value: u64 = match *extra {
                Extra::BlockSize(axis) => launch.block[axis as usize].into(),
                Extra::GridSize(axis) => launch.grid[axis as usize].into(),
                Extra::DynamicSharedBytes => launch.dynamic_shared.into(),
                Extra::BarrierState => {
                    shared += BARRIER_STATE_BYTES;
                    (shared - BARRIER_STATE_BYTES).into()
                }
                Extra::KernelNumber => (*self.number.get_or_init(|| reports.number_kernel(&self.lowered.name))).into(),
                Extra::Global(index) => launch.globals[index as usize],
                Extra::Mailbox => line.mailbox.get_or_init(|| reports.new_mailbox(machine)).clone()?.page.0,
                Extra::Alarm => reports.alarm(machine)?.0,
                Extra::Workspace => {
                    let place = workspace.insert(line.workspace.lock());
                    let address =
                        place.map_or_else(|| machine.memory.allocate(Placement::Device(line.device), 8), Ok)?;
                    // SAFETY: only this stream's launches use those bytes, one after another.
                    unsafe { call!(runtime, hipMemsetD32Async(*place.insert(address), 0, 2, line.stream)) }?;
                    address
                }
                Extra::LaunchNumber => machine.launches.fetch_add(1, Ordering::Relaxed) + 1,
                Extra::TickLength => machine.devices[self.device.index()].tick_length,
            };
            bytes.copy_from_slice(&value.to_le_bytes());
        }

        let (function, stream, list) = (code.function, line.stream, &mut argument.as_mut_ptr().cast::<c_void>());
        // SAFETY: the caller's promise. The kernel has one parameter of this size, which HIP copies before it returns.
        unsafe {
            if launch.cooperative {
                call!(runtime, hipModuleLaunchCooperativeKernel(function, gx, gy, gz, bx, by, bz, shared, stream, list))
            } else {
                let none = std::ptr::null_mut();
                call!(runtime, hipModuleLaunchKernel(function, gx, gy, gz, bx, by, bz, shared, stream, list, none))
            }
        }
    }
}
