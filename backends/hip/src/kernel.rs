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
use understudy_backend::{DeviceId, Error, Kernel, Launch, Result};
use understudy_ir::amd::{self, BARRIER_STATE_BYTES, ImplicitArg, Lowered};
use understudy_ir::{BlockShape, Op};
use understudy_options::message::Escaped;

use crate::runtime::{Runtime, call, call_out, warn_on_error};
use crate::shared::SharedState;
use crate::stream::Stream;

/// Code is specialised on the first block shapes seen. A program that keeps changing them gets code that suits many.
const MAX_EXACT_SHAPES: usize = 4;
/// NVIDIA's compiler widens loads into the slack that its GPUs leave after shared memory.
const SHARED_GRANULE: u32 = 128;
const IMPLICIT_ARG_BYTES: usize = ImplicitArg::BYTES as usize;
/// HIP takes no argument without a size.
const MIN_ARGUMENT_BYTES: usize = 8;

pub struct HipKernel {
    shared: &'static SharedState,
    device: DeviceId,
    /// As lowering from PTX left it.
    ir: understudy_ir::Kernel,
    /// Whether the size of the stack may change its code.
    may_need_stack: bool,
    /// The number by which a fault names it.
    number: OnceLock<u32>,
    variants: Mutex<Vec<Arc<Variant>>>,
    /// The first of them, which most launches want, and can have without the lock.
    first_variant: OnceLock<Arc<Variant>>,
}

impl Kernel for HipKernel {}

/// What a variant is specialised on.
#[derive(Clone, Copy, PartialEq, Eq)]
struct VariantKey {
    shape: BlockShape,
    stack_bytes: u32,
}

struct Variant {
    key: VariantKey,
    loaded: OnceLock<Result<LoadedFunction>>,
}

struct LoadedFunction {
    _module: LoadedModule,
    handle: Opaque,
    implicit_args: Vec<ImplicitArg>,
    implicit_args_start: usize,
}

struct LoadedModule {
    runtime: &'static Runtime,
    handle: Opaque,
    /// HIP goes on pointing into it.
    _image: Vec<u8>,
}

impl Drop for LoadedModule {
    fn drop(&mut self) {
        // SAFETY: this is the handle's one owner. A pending launch keeps what it needs.
        warn_on_error(unsafe { call!(self.runtime, hipModuleUnload(self.handle)) });
    }
}

impl HipKernel {
    pub fn new(shared: &'static SharedState, device: DeviceId, ir: understudy_ir::Kernel) -> Result<Arc<Self>> {
        let moves_stack = ir.entry().all_instructions().any(|inst| inst.op == Op::SetStackTop);
        let kernel = Self {
            shared,
            device,
            may_need_stack: moves_stack || ir.functions.len() > 1,
            ir,
            number: OnceLock::new(),
            variants: Mutex::default(),
            first_variant: OnceLock::new(),
        };
        amd::check(&kernel.ir).map_err(|why| kernel.cannot_run(why))?;
        Ok(Arc::new(kernel))
    }

    pub fn of(kernel: &dyn Kernel) -> &Self {
        (kernel as &dyn Any).downcast_ref().expect("a kernel comes back to its own back end")
    }

    fn cannot_run(&self, why: impl Display) -> Error {
        Error::CannotRun(format!("kernel `{}` cannot run: {why}", Escaped(&self.ir.name)))
    }

    /// A cooperative launch gets code for the largest block, whose registers leave room for the promised occupancy.
    fn variant(&self, launch: &Launch) -> Cow<'_, Arc<Variant>> {
        let stack_bytes = if self.may_need_stack { launch.stack_bytes } else { 0 };
        let mut key = VariantKey { shape: BlockShape::Exact(launch.block), stack_bytes };
        if let Some(first) = self.first_variant.get()
            && first.key == key
            && !launch.cooperative
        {
            return Cow::Borrowed(first);
        }

        let mut variants = self.variants.lock();
        let exact_shapes = variants.iter().filter(|variant| matches!(variant.key.shape, BlockShape::Exact(_))).count();
        let is_known_shape = variants.iter().any(|variant| variant.key.shape == key.shape);
        if launch.cooperative || (!is_known_shape && exact_shapes >= MAX_EXACT_SHAPES) {
            key.shape = BlockShape::loose(launch.block);
        }
        if let Some(known) = variants.iter().find(|variant| variant.key == key) {
            return Cow::Owned(known.clone());
        }
        let variant = Arc::new(Variant { key, loaded: OnceLock::new() });
        variants.push(variant.clone());
        self.first_variant.get_or_init(|| variant.clone());
        Cow::Owned(variant)
    }

    /// Gives an object file, and what it was made from. The cache's code for a looser shape, which `understudy compile`
    /// leaves, is preferred to waiting for the compiler.
    fn compile(&self, key: VariantKey, block: [u32; 3]) -> Result<(Vec<u8>, Lowered)> {
        let compiler = &self.shared.compiler;
        let gpu = self.shared.devices[self.device.index()].gpu;
        let lower = |shape| amd::lower(self.ir.clone(), gpu, shape, key.stack_bytes);
        let best = lower(key.shape).map_err(|why| self.cannot_run(why))?;
        let request = best.request.to_bytes();
        if let Some(object) = compiler.cached(&request) {
            return Ok((object, best));
        }
        if let Ok(loose) = lower(BlockShape::loose(block))
            && let Some(object) = compiler.cached(&loose.request.to_bytes())
        {
            return Ok((object, loose));
        }
        let object = compiler.compile(&request, &self.ir.name).map_err(|why| self.cannot_run(why))?;
        Ok((object, best))
    }

    fn compile_and_load(&self, key: VariantKey, block: [u32; 3]) -> Result<LoadedFunction> {
        let (object, lowered) = self.compile(key, block)?;
        let runtime = self.shared.runtime;
        let c_string = |text: String| CString::new(text).expect("neither a target nor a symbol holds a NUL");
        let isa = c_string(format!("amdgcn-amd-amdhsa--{}", self.shared.devices[self.device.index()].gpu));
        let symbol = c_string(lowered.request.kernel.name);
        let image = runtime.comgr.link(&object, &isa).map_err(|why| self.cannot_run(why))?;

        runtime.select(self.device)?;
        // SAFETY: the image is a whole code object, which the module keeps, and the call writes one handle.
        let handle = unsafe { call_out!(runtime, hipModuleLoadData(image.as_ptr().cast())) };
        let module = LoadedModule { runtime, handle: handle.map_err(|why| self.cannot_run(why))?, _image: image };
        // SAFETY: the module was just loaded, the symbol is a C string, and the call writes one handle.
        let handle = unsafe { call_out!(runtime, hipModuleGetFunction(module.handle, symbol.as_ptr())) }?;
        Ok(LoadedFunction {
            _module: module,
            handle,
            implicit_args: lowered.implicit_args,
            implicit_args_start: lowered.implicit_args_start as usize,
        })
    }

    /// # Safety
    /// The memory that the kernel accesses stays valid until it has finished.
    pub unsafe fn launch(&self, stream: &Stream, launch: &Launch) -> Result<()> {
        let SharedState { runtime, memory, reports, launch_counter, devices, .. } = self.shared;
        let variant = self.variant(launch);
        let function = variant.loaded.get_or_init(|| self.compile_and_load(variant.key, launch.block));
        let function = function.as_ref().map_err(Error::clone)?;
        if launch.grid[0].checked_mul(launch.block[0]).is_none() {
            return Err(Error::LaunchTooLarge("HIP takes no grid with 2^32 threads or more along x".into()));
        }

        let program_shared_bytes = (self.ir.shared_bytes + launch.dynamic_shared).next_multiple_of(SHARED_GRANULE);
        let mut shared_bytes = program_shared_bytes;
        // It stays locked until the launch has been submitted.
        let mut workspace = None;
        let size = function.implicit_args_start + IMPLICIT_ARG_BYTES * function.implicit_args.len();
        let mut argument: SmallVec<[u8; 256]> = smallvec![0; size.max(MIN_ARGUMENT_BYTES)];
        argument[..launch.params.len()].copy_from_slice(&launch.params);
        let slots = argument[function.implicit_args_start..].chunks_exact_mut(IMPLICIT_ARG_BYTES);
        for (slot, implicit_arg) in slots.zip(&function.implicit_args) {
            let value: u64 = match *implicit_arg {
                ImplicitArg::BlockSize(axis) => launch.block[axis as usize].into(),
                ImplicitArg::GridSize(axis) => launch.grid[axis as usize].into(),
                ImplicitArg::DynamicSharedBytes => launch.dynamic_shared.into(),
                ImplicitArg::BarrierState => {
                    shared_bytes += BARRIER_STATE_BYTES;
                    program_shared_bytes.into()
                }
                ImplicitArg::KernelNumber => {
                    (*self.number.get_or_init(|| reports.register_kernel(&self.ir.name))).into()
                }
                ImplicitArg::Global(index) => launch.globals[index as usize],
                ImplicitArg::Mailbox => stream.mailbox_address()?,
                ImplicitArg::FaultRecord => reports.fault_record_address(memory)?,
                ImplicitArg::Workspace => workspace.insert(stream.zeroed_workspace()?).address,
                ImplicitArg::Multiprocessors => launch.multiprocessors.into(),
                ImplicitArg::LaunchNumber => launch_counter.fetch_add(1, Ordering::Relaxed) + 1,
                ImplicitArg::TickLength => devices[self.device.index()].tick_length,
            };
            slot.copy_from_slice(&value.to_le_bytes());
        }

        let [gx, gy, gz] = launch.grid;
        let [bx, by, bz] = launch.block;
        let kernel = function.handle;
        let stream = stream.handle();
        let params = &mut argument.as_mut_ptr().cast::<c_void>();
        // SAFETY: `variant` keeps the kernel loaded. It has one parameter of the size of `argument`, which HIP copies
        // before it returns, and this function requires that the memory it accesses is valid.
        unsafe {
            if launch.cooperative {
                call!(
                    runtime,
                    hipModuleLaunchCooperativeKernel(kernel, gx, gy, gz, bx, by, bz, shared_bytes, stream, params)
                )
            } else {
                let extra = std::ptr::null_mut();
                call!(
                    runtime,
                    hipModuleLaunchKernel(kernel, gx, gy, gz, bx, by, bz, shared_bytes, stream, params, extra)
                )
            }
        }
    }
}
