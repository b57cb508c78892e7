//! Finds and loads HIP and comgr, and turns HIP's errors into the driver's.

use std::env;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use hip_runtime_sys::comgr::Comgr;
use hip_runtime_sys::*;
use libloading::Library;
use understudy_backend::{DeviceId, Error, Fault, FaultKind, Result};
use understudy_options::Options;
use understudy_options::message::{Escaped, say_once};

use crate::sys;

const SUPPORTED_MAJOR_VERSIONS: RangeInclusive<i32> = 6..=7;
// `hipRuntimeGetVersion` gives `major * MAJOR_FACTOR + minor * MINOR_FACTOR + patch`.
const MAJOR_FACTOR: i32 = 10_000_000;
const MINOR_FACTOR: i32 = 100_000;

/// The loaded libraries.
pub struct Runtime {
    pub hip: Hip,
    pub comgr: Comgr,
    /// The file that HIP was loaded from.
    pub file: PathBuf,
    pub major_version: i32,
    pub minor_version: i32,
}

/// Calls a function of HIP, and gives a [`Result`].
macro_rules! call {
    ($runtime:expr, $function:ident($($argument:expr),* $(,)?)) => {
        $runtime.check(stringify!($function), ($runtime.hip.$function)($($argument),*))
    };
}

/// The same for a function whose first parameter is an out-parameter, whose value it gives.
macro_rules! call_out {
    ($runtime:expr, $function:ident($($argument:expr),* $(,)?)) => {{
        let mut out = Default::default();
        $crate::runtime::call!($runtime, $function(&mut out, $($argument),*)).map(|()| out)
    }};
}

pub(crate) use {call, call_out};

/// For a call that cannot fail in CUDA, and whose failure leaves nothing worse than a leak.
pub fn warn_on_error(result: Result<()>) {
    if let Err(error) = result {
        say_once(error);
    }
}

pub fn no_device(why: impl Display) -> Error {
    Error::NoDevice(format!("the HIP back end cannot start: {why}"))
}

/// The first of `files` that loads. Failing that, why one that exists did not, or else `if_missing`.
fn load_first(files: impl IntoIterator<Item = PathBuf>, if_missing: impl Display) -> Result<Library> {
    let mut first_error = None;
    for file in files {
        // SAFETY: the user has named it, or it has the name of AMD's library. It is never unloaded once it is used.
        match unsafe { Library::new(&file) } {
            Ok(library) => return Ok(library),
            Err(error) => first_error = first_error.or(sys::load_error(&file, &error)),
        }
    }
    Err(match first_error {
        Some(error) => no_device(Escaped(error)),
        None => no_device(if_missing),
    })
}

/// Where HIP may be, best first. The empty folder stands for the loader's own search.
fn candidate_files() -> impl Iterator<Item = PathBuf> {
    let roots = ["ROCM_PATH", "HIP_PATH"].into_iter().filter_map(env::var_os);
    let named = roots.map(|root| Path::new(&root).join(sys::LIBRARIES));
    let folders = named.chain([PathBuf::new()]).chain(sys::USUAL_FOLDERS.iter().map(PathBuf::from));
    folders.flat_map(|folder| Hip::FILES.map(|file| folder.join(file)))
}

fn load_hip(chosen: Option<&Path>) -> Result<Hip> {
    let library = match chosen {
        Some(file) => load_first([file.into()], format_args!("there is no {}", Escaped(file.display())))?,
        None => load_first(candidate_files(), sys::NO_HIP)?,
    };
    // SAFETY: the library was chosen as HIP, whose functions have the signatures that `Hip` declares.
    unsafe { Hip::of(library) }.map_err(|error| no_device(format_args!("this is not HIP 6 or 7 ({})", Escaped(error))))
}

impl Runtime {
    /// A process has one, so the first options decide.
    pub fn open(options: &Options) -> Result<&'static Self> {
        static RUNTIME: OnceLock<Result<Runtime>> = OnceLock::new();
        RUNTIME.get_or_init(|| Self::load(options.hip_library.as_deref())).as_ref().map_err(Error::clone)
    }

    fn load(chosen: Option<&Path>) -> Result<Self> {
        let hip = load_hip(chosen)?;
        let file = sys::file_at(hip.hipInit as *const _).unwrap_or_default();
        let mut version = 0;
        // SAFETY: it writes one integer, and needs no `hipInit`.
        unsafe { (hip.hipRuntimeGetVersion)(&mut version) };
        let major_version = version / MAJOR_FACTOR;
        let minor_version = version % MAJOR_FACTOR / MINOR_FACTOR;
        if !SUPPORTED_MAJOR_VERSIONS.contains(&major_version) {
            return Err(no_device(format_args!("{} is HIP {major_version}, not 6 or 7", Escaped(file.display()))));
        }
        let names = sys::comgr_files(major_version, minor_version);
        let beside_hip = names.iter().map(|name| file.with_file_name(name));
        let comgr = load_first(beside_hip.chain(names.clone()), sys::NO_COMGR)?;
        // SAFETY: the library has comgr's name, and so the functions that `Comgr` declares.
        let comgr = unsafe { Comgr::of(comgr) }.map_err(|error| no_device(Escaped(error)))?;
        Ok(Self { hip, comgr, file, major_version, minor_version })
    }

    #[inline]
    pub fn check(&self, function: &'static str, code: hipError_t) -> Result<()> {
        if code == hipSuccess { Ok(()) } else { Err(self.error(function, code)) }
    }

    /// For the functions that ask whether work has finished.
    #[inline]
    pub fn is_ready(&self, function: &'static str, code: hipError_t) -> Result<bool> {
        if code == hipErrorNotReady { Ok(false) } else { self.check(function, code).map(|()| true) }
    }

    /// The driver has checked the arguments, so a code that is not listed here is no fault of the program's.
    #[cold]
    #[allow(non_upper_case_globals)]
    fn error(&self, function: &'static str, code: hipError_t) -> Error {
        let message = format!("{function} failed with {}", self.hip.error_name(code));
        let fault = |kind, message| Error::from(Fault::new(kind, message));
        match code {
            hipErrorOutOfMemory => Error::OutOfMemory,
            hipErrorNotSupported => Error::Unsupported(function),
            hipErrorLaunchOutOfResources | hipErrorInvalidConfiguration => Error::LaunchTooLarge(message),
            hipErrorCooperativeLaunchTooLarge => Error::NotResident(message),
            hipErrorIllegalAddress => fault(FaultKind::IllegalAddress, message),
            hipErrorAssert => fault(FaultKind::Assert, message),
            hipErrorLaunchFailure => fault(FaultKind::LaunchFailed, message),
            _ => Error::System(message),
        }
    }

    /// Makes the device current for the calling thread. What HIP then makes belongs to it.
    #[inline]
    pub fn select(&self, device: DeviceId) -> Result<()> {
        // SAFETY: it takes only a number.
        unsafe { call!(self, hipSetDevice(device.0 as i32)) }
    }
}
