//! The undocumented tables that NVIDIA's runtime fetches with `cuGetExportTable`, and cannot start without.
//!
//! A table is an array of pointer-sized slots at a fixed address; in most, the first slot holds the size in bytes. The
//! names are ours. A slot that no runtime from 11.8 to 13.5 calls answers `CUDA_ERROR_NOT_SUPPORTED` and says so.

mod handshake;

use std::sync::atomic::{AtomicU32, Ordering};

use cuda_types::*;
use understudy_ffi::{ApiError, Out};
use zluda_api::context::Destructor;
use zluda_api::module::Module;
use zluda_api::{Context, DRIVER_VERSION, Error, Result};

use crate::call::guard;
use crate::module::image_at;
use crate::{closed, process, sys};
use handshake::Challenge;

#[repr(transparent)]
#[derive(Clone, Copy)]
struct Slot(*const ());

// SAFETY: a slot is a number or a function's address.
unsafe impl Sync for Slot {}

/// NVIDIA's libraries call slots without looking at a table's size, so every table has more than it declares.
const SLOTS: usize = 128;
type ExportTable = [Slot; SLOTS];

/// `table![LENGTH; INDEX => function, ...]`. Slot 0 is the size unless it is named.
macro_rules! table {
    ($length:literal; $($index:literal => $function:ident),*) => {{
        let mut slots = [Slot(unknown_slot as *const ()); SLOTS];
        slots[0] = Slot(std::ptr::without_provenance(size_of::<[Slot; $length]>()));
        $(slots[$index] = Slot($function as *const ());)*
        slots
    }};
}

static RUNTIME: ExportTable =
    table![13; 1 => load_module, 2 => primary_context, 6 => load_module, 7 => nothing_to_do, 12 => nothing_to_do];
static HOOKS: ExportTable = table![7; 2 => call_hooks, 6 => event_hooks];
static THREAD_LOCAL: ExportTable = table![4;];
static TOOLS: ExportTable = table![1;];
static STORAGE: ExportTable = table![4; 0 => store, 1 => forget, 2 => fetch];
static CONTEXT_INFO: ExportTable = table![4; 2 => context_kind, 3 => nothing_to_do];
static HANDSHAKE: ExportTable = table![3; 1 => answer_challenge];

/// The address of the table with this identifier.
pub fn find_table(id: u128) -> Result<*const c_void> {
    let table: &[Slot] = match id {
        0x6bd5fb6c_5bf4_e74a_8987_d93912fd9df9 => {
            process::HAS_RUNTIME.store(true, Ordering::Relaxed);
            &RUNTIME
        }
        0xa094798c_2e74_2e74_93f2_0800200c0a66 => &HOOKS,
        0x42d85a81_23f6_cb47_8298_f6e78a3aecdc => &THREAD_LOCAL,
        0x21318c60_9714_3248_8ca6_41ff7324c8f2 => &TOOLS,
        0xc693336e_1121_df11_a8c3_68f355d89593 => &STORAGE,
        0x263e8860_7cd2_6143_92f6_bbd5006dfa7e => &CONTEXT_INFO,
        0xd4082055_bde6_704b_8d34_ba123c66e1f2 => &HANDSHAKE,
        // Quietly: the runtime does without the first, and NVRTC and nvJitLink without the second.
        id @ (0xf8cff951_2146_8b4e_b9e2_fb469e7c0dd9 | 0xda9151d3_3ae6_cc41_a5c0_4f26d533e328) => {
            return Err(Error::invalid_value(format!("there is no export table {id:032x}")));
        }
        0xdd9e98a4_f410_4844_99b0_e2aeb7b432b5 => {
            let why = "on Windows the CUDA 13 runtime is part of NVIDIA's driver: build with CUDA 12 or 11";
            return Err(Error::new(CUDA_ERROR_NOT_SUPPORTED, why).user_visible());
        }
        _ => return Err(closed::undocumented(CUDA_ERROR_INVALID_VALUE)),
    };
    Ok(table.as_ptr().cast())
}

const NAME: &str = "an export table's function";

/// Runs `body` and writes what it gives to `out`.
///
/// # Safety
/// `out` is null or writable.
#[inline]
unsafe fn answer<T>(out: *mut T, body: impl FnOnce() -> Result<T>) -> CUresult {
    // SAFETY: `out` is null or writable, and is used only during this call.
    guard(NAME, || unsafe { Out::new(out) }.ok_or_else(Error::null_pointer)?.put(body()?))
}

extern "system" fn unknown_slot() -> CUresult {
    guard(NAME, || Err(closed::undocumented(CUDA_ERROR_NOT_SUPPORTED)))
}

/// Notices that need no action, and questions whose answer is zero.
extern "system" fn nothing_to_do() -> CUresult {
    CUDA_SUCCESS
}

fn primary_handle(ordinal: CUdevice) -> Result<CUcontext> {
    let driver = process::driver()?;
    Ok(driver.primary_context(driver.device(ordinal)?.id()).handle())
}

/// The handle that retaining would give, without retaining.
unsafe extern "system" fn primary_context(out: *mut CUcontext, device: CUdevice) -> CUresult {
    // SAFETY: the runtime passes a place for the result.
    unsafe { answer(out, || primary_handle(device)) }
}

/// Runtimes before 12.0 load their images through this. They pass further arguments, which are always zero.
unsafe extern "system" fn load_module(out: *mut CUmodule, wrapper: *const c_void) -> CUresult {
    // SAFETY: the runtime passes a place for the result, and the address of a fatbin's wrapper.
    unsafe { answer(out, || Ok(Module::load(Context::current(process::driver()?)?, &image_at(wrapper)?)?.handle())) }
}

/// Switches by which a profiler would have the runtime call it. They stay off.
///
/// # Safety
/// Both pointers are null or writable.
unsafe fn hooks(switches: &'static [AtomicU32], buffer: *mut *const AtomicU32, count: *mut usize) {
    // SAFETY: the runtime passes places for both results.
    unsafe {
        answer(buffer, || Ok(switches.as_ptr()));
        answer(count, || Ok(switches.len()));
    }
}

unsafe extern "system" fn call_hooks(buffer: *mut *const AtomicU32, count: *mut usize) {
    static SWITCHES: [AtomicU32; 4096] = [const { AtomicU32::new(0) }; _];
    // SAFETY: the runtime passes places for both results.
    unsafe { hooks(&SWITCHES, buffer, count) }
}

unsafe extern "system" fn event_hooks(buffer: *mut *const AtomicU32, count: *mut usize) {
    static SWITCHES: [AtomicU32; 64] = [const { AtomicU32::new(0) }; _];
    // SAFETY: the runtime passes places for both results.
    unsafe { hooks(&SWITCHES, buffer, count) }
}

/// The context whose storage is meant. Storage stays readable during exit, when the runtime empties it.
#[inline]
fn storage_context(context: CUcontext) -> Result<&'static Context> {
    process::check_not_forked()?;
    Context::find_or_top(context)
}

type StorageDestructor = unsafe extern "system" fn(CUcontext, usize, usize);

unsafe extern "system" fn store(
    context: CUcontext,
    key: usize,
    value: usize,
    destructor: Option<StorageDestructor>,
) -> CUresult {
    guard(NAME, || {
        let context = storage_context(context)?.active()?;
        let bind = |destroy: StorageDestructor| {
            // SAFETY: the runtime stored this destructor to be called with these values.
            Box::new(move || unsafe { destroy(context.handle(), key, value) }) as Destructor
        };
        context.storage.put(key, value, destructor.map(bind));
        Ok(())
    })
}

extern "system" fn forget(context: CUcontext, key: usize) -> CUresult {
    guard(NAME, || storage_context(context).map(|context| context.storage.remove(key)))
}

/// The runtime calls this on nearly every call of its own. A miss is routine, so it is not reported.
unsafe extern "system" fn fetch(value: *mut usize, context: CUcontext, key: usize) -> CUresult {
    match storage_context(context).map(|context| context.storage.get(key)) {
        // SAFETY: the runtime passes a place for the result.
        Ok(Some(found)) => unsafe { answer(value, || Ok(found)) },
        Ok(None) => CUDA_ERROR_INVALID_HANDLE,
        Err(error) => error.code(),
    }
}

/// Zero means an ordinary context.
unsafe extern "system" fn context_kind(_: CUcontext, kind: *mut u32, _: *mut c_void) -> CUresult {
    // SAFETY: the runtime passes a place for the result.
    unsafe { answer(kind, || Ok(0)) }
}

unsafe extern "system" fn answer_challenge(version: u32, seconds: u64, out: *mut [u8; 16]) -> CUresult {
    let work_out = || {
        let devices = process::driver()?.devices().iter().map(|device| (device.uuid(), device.pci_address())).collect();
        let challenge = Challenge {
            driver_version: DRIVER_VERSION as u32,
            version,
            process: std::process::id(),
            thread: sys::thread_id(),
            runtime_table: RUNTIME.as_ptr() as u64,
            handshake_table: HANDSHAKE.as_ptr() as u64,
            // Read from the table, since Rust may give one function several addresses.
            function: std::hint::black_box(&HANDSHAKE)[1].0 as u64,
            seconds,
            devices,
        };
        Ok(challenge.answer())
    };
    // SAFETY: the runtime passes a place for the result.
    unsafe { answer(out, work_out) }
}
