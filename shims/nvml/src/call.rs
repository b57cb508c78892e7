//! What surrounds every call from C: status codes, the count of initialisations, handles and strings.

use std::ffi::{CStr, c_char};
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use understudy_ffi::{ApiError, HandleTable, Out};
use understudy_options::message::say_once;

use crate::Device;

/// `nvmlReturn_t`
pub type Status = u32;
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

pub fn describe(code: Status) -> &'static CStr {
    TEXTS.get(code as usize).unwrap_or(&c"Unknown Error")
}

impl ApiError for Error {
    type Status = Status;
    const SUCCESS: Status = 0;

    fn status(&self) -> Status {
        *self as Status
    }

    fn null_pointer() -> Self {
        Self::InvalidArgument
    }

    fn out_of_handles() -> Self {
        Self::Unknown
    }

    fn panicked(_: &'static str) -> Self {
        Self::Unknown
    }
}

/// Runs the body of an entry point. NVML keeps no log, so an error is only returned.
pub fn guard(entry_point: &'static str, body: impl FnOnce() -> Result) -> Status {
    understudy_ffi::guard(entry_point, body, |_| ())
}

/// `nvmlDevice_t`
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Handle(usize);

/// A device with its handle.
#[derive(Clone, Copy)]
pub struct Registered {
    pub handle: Handle,
    pub device: &'static Device,
}

/// Above the tags of the driver's handles, so that neither library takes the other's for its own.
const HANDLE_TAG: u8 = 31;

static HANDLES: HandleTable<Registered> = HandleTable::new(HANDLE_TAG);
/// Made once and kept, so that a handle means the same device after a shutdown and a new start.
static DEVICES: OnceLock<Vec<Registered>> = OnceLock::new();
static INITIALISATIONS: AtomicU32 = AtomicU32::new(0);

impl Handle {
    pub fn device(self) -> Result<&'static Device> {
        devices()?;
        HANDLES.get(self.0).map(|found| found.device).ok_or(Error::InvalidArgument)
    }
}

fn register(devices: Vec<Device>) -> Result<Vec<Registered>> {
    let register = |device| HANDLES.register(|handle| Registered { handle: Handle(handle), device });
    devices.leak().iter().map(register).collect()
}

pub fn initialise() -> Result {
    if DEVICES.get().is_none() {
        let devices = Device::all().inspect_err(|error| say_once(error)).or(Err(Error::Unknown))?;
        let registered = register(devices)?;
        DEVICES.get_or_init(|| registered);
    }
    INITIALISATIONS.fetch_add(1, SeqCst);
    Ok(())
}

pub fn shut_down() -> Result {
    INITIALISATIONS.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1)).map(drop).or(Err(Error::Uninitialized))
}

/// The devices, while the library is initialised.
pub fn devices() -> Result<&'static [Registered]> {
    match DEVICES.get() {
        Some(devices) if INITIALISATIONS.load(SeqCst) > 0 => Ok(devices),
        _ => Err(Error::Uninitialized),
    }
}

/// Reads the `unsigned int` at the start of a parameter that is an input as well as an output.
///
/// # Safety
/// The caller has set those four bytes, unless the pointer is null.
pub unsafe fn read_leading_word<T>(parameter: &Option<Out<T>>) -> Result<u32> {
    let parameter = parameter.as_ref().ok_or(Error::InvalidArgument)?;
    // SAFETY: the pointer is not null, so its first four bytes are initialised.
    Ok(unsafe { parameter.as_ptr().cast::<u32>().read_unaligned() })
}

/// Writes `text` and a NUL.
///
/// # Safety
/// `buffer` is null or has `room` bytes.
pub unsafe fn write_text(buffer: *mut c_char, room: u32, text: &str) -> Result {
    if buffer.is_null() {
        return Err(Error::InvalidArgument);
    }
    if text.len() >= room as usize {
        return Err(Error::InsufficientSize);
    }
    // SAFETY: the text and its NUL take at most `room` bytes, as just checked.
    unsafe {
        buffer.copy_from(text.as_ptr().cast(), text.len());
        buffer.add(text.len()).write(0);
    }
    Ok(())
}

/// A C string from the caller. Only C can make one.
#[repr(transparent)]
pub struct InputText(Option<NonNull<c_char>>);

impl InputText {
    pub fn read(&self) -> Result<&str> {
        let pointer = self.0.ok_or(Error::InvalidArgument)?;
        // SAFETY: NVML's contract is that the text ends with a NUL.
        unsafe { CStr::from_ptr(pointer.as_ptr()) }.to_str().or(Err(Error::InvalidArgument))
    }
}
