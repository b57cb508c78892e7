//! What surrounds every call from C: the count of initialisations, handles, checked results and the panic guard.

use std::ffi::{CStr, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use understudy_options::message::say_once;

use crate::Device;

/// `nvmlReturn_t`
pub type Code = u32;
pub type Result<T = ()> = std::result::Result<T, Error>;

#[derive(Clone, Copy)]
pub enum Error {
    Uninitialized = 1,
    InvalidArgument = 2,
    NotSupported = 3,
    NotFound = 6,
    InsufficientSize = 7,
    FunctionNotFound = 13,
    Unknown = 999,
}

/// NVIDIA's words for each code, in order. Programs match them.
#[rustfmt::skip]
const TEXTS: [&CStr; 30] = [
    c"Success", c"Uninitialized", c"Invalid Argument", c"Not Supported", c"Insufficient Permissions",
    c"Already Initialized", c"Not Found", c"Insufficient Size", c"Insufficient External Power", c"Driver Not Loaded",
    c"Timeout", c"Interrupt Request Issue", c"NVML Shared Library Not Found", c"Function Not Found",
    c"Corrupted infoROM", c"GPU is lost", c"GPU requires reset", c"GPU access blocked by the operating system",
    c"Driver/library version mismatch", c"In use by another client", c"Insufficient Memory", c"No data",
    c"vGPU ECC not supported", c"Insufficient Resources", c"Invalid Frequency", c"Argument version mismatch",
    c"Requested functionality has been deprecated", c"System is not in ready state", c"No supported GPUs were found",
    c"Resource not in correct state to perform requested operation",
];

pub fn describe(code: Code) -> &'static CStr {
    TEXTS.get(code as usize).unwrap_or(&c"Unknown Error")
}

/// No panic gets past this.
pub fn guard(body: impl FnOnce() -> Result) -> Code {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or(Err(Error::Unknown)).map_or_else(|error| error as Code, |()| 0)
}

/// Made once and kept, so that a handle means the same device after a shutdown and a new start.
static DEVICES: OnceLock<Vec<Device>> = OnceLock::new();
static INITIALISATIONS: AtomicU32 = AtomicU32::new(0);

pub fn initialise() -> Result {
    if DEVICES.get().is_none() {
        let devices = Device::all().inspect_err(|error| say_once(error)).or(Err(Error::Unknown))?;
        DEVICES.get_or_init(|| devices);
    }
    INITIALISATIONS.fetch_add(1, SeqCst);
    Ok(())
}

pub fn shut_down() -> Result {
    INITIALISATIONS.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1)).map(drop).or(Err(Error::Uninitialized))
}

/// The devices, while the library is initialised.
pub fn devices() -> Result<&'static [Device]> {
    DEVICES.get().filter(|_| INITIALISATIONS.load(SeqCst) > 0).map(Vec::as_slice).ok_or(Error::Uninitialized)
}

/// `nvmlDevice_t`. It is looked up, never followed.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Handle(*const Device);

impl Handle {
    pub fn of(device: &'static Device) -> Self {
        Self(device)
    }

    pub fn device(self) -> Result<&'static Device> {
        devices()?.iter().find(|device| std::ptr::eq(*device, self.0)).ok_or(Error::InvalidArgument)
    }
}

/// A pointer from the caller to room for results. Only C can make one, and NVML's contract says how much room there is.
#[repr(transparent)]
pub struct Out<T>(Option<NonNull<T>>);

impl<T: Copy> Out<T> {
    fn pointer(&self) -> Result<NonNull<T>> {
        self.0.ok_or(Error::InvalidArgument)
    }

    pub fn put(&self, value: T) -> Result {
        // SAFETY: the caller has room for one value.
        self.pointer().map(|pointer| unsafe { pointer.write_unaligned(value) })
    }

    /// The same place, as the start of a structure or as an older form of it.
    ///
    /// # Safety
    /// The caller's room must hold a `U`.
    pub unsafe fn cast<U>(&self) -> Out<U> {
        Out(self.0.map(NonNull::cast))
    }

    /// What the caller left there.
    ///
    /// # Safety
    /// The API must oblige the caller to have set it.
    pub unsafe fn get(&self) -> Result<T> {
        // SAFETY: this function's own contract.
        self.pointer().map(|pointer| unsafe { pointer.read_unaligned() })
    }
}

impl Out<c_char> {
    /// Writes `text` and a NUL.
    ///
    /// # Safety
    /// The caller's buffer must have `room` bytes.
    pub unsafe fn put_text(&self, text: &str, room: u32) -> Result {
        let buffer = self.pointer()?.cast::<u8>();
        if text.len() >= room as usize {
            return Err(Error::InsufficientSize);
        }
        // SAFETY: the text and its NUL fit, as just checked.
        unsafe {
            buffer.as_ptr().copy_from(text.as_ptr(), text.len());
            buffer.add(text.len()).write(0);
        }
        Ok(())
    }
}

/// A C string from the caller. Only C can make one.
#[repr(transparent)]
pub struct Text(Option<NonNull<c_char>>);

impl Text {
    pub fn read(&self) -> Result<&str> {
        let pointer = self.0.ok_or(Error::InvalidArgument)?;
        // SAFETY: NVML's contract is that the text ends with a NUL.
        unsafe { CStr::from_ptr(pointer.as_ptr()) }.to_str().or(Err(Error::InvalidArgument))
    }
}
