//! Finds and loads HIP and comgr, and turns HIP's errors into the driver's.

use std::env;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use hip_runtime_sys::comgr::Comgr;
use hip_runtime_sys::*;
use libloading::Library;
use understudy_backend::{DeviceId, Error, Fault, FaultKind, Result};
use understudy_options::Options;
use understudy_options::message::Escaped;

use crate::sys;

const VERSIONS: RangeInclusive<i32> = 6..=7;
/// `hipRuntimeGetVersion` gives the major version times this, plus the rest.
const MAJOR: i32 = 10_000_000;

pub struct Runtime {
    pub hip: Hip,
    pub comgr: Comgr,
    pub file: PathBuf,
    pub version: (i32, i32),
}

/// Calls a function of HIP, and gives a [`Result`].
macro_rules! call {
    ($runtime:expr, $function:ident($($argument:expr),* $(,)?)) => {
        $runtime.check(stringify!($function), ($runtime.hip.$function)($($argument),*))
    };
}

/// The same for a function whose first parameter is where its result goes.
macro_rules! ask {
    ($runtime:expr, $function:ident($($argument:expr),* $(,)?)) => {{
        let mut answer = Default::default();
        $crate::runtime::call!($runtime, $function(&mut answer, $($argument),*)).map(|()| answer)
    }};
}

pub(crate) use {ask, call};

pub fn no_device(why: impl std::fmt::Display) -> Error {
    Error::NoDevice(format!("the HIP back end cannot start: {why}"))
}

/// The first of `files` that loads. Failing that, why one that exists did not.
fn load_first(files: impl Iterator<Item = PathBuf>) -> std::result::Result<Library, Option<String>> {
    let mut trouble = None;
    for file in files {
        // SAFETY: the user has named it, or it has the name of AMD's library. It is never unloaded once it is used.
        match unsafe { Library::new(&file) } {
            Ok(library) => return Ok(library),
            Err(error) => trouble = trouble.or(sys::load_trouble(&file, &error).map(|text| Escaped(text).to_string())),
        }
    }
    Err(trouble)
}

fn load_hip(chosen: Option<&Path>) -> Result<Hip> {
    let library = if let Some(file) = chosen {
        let missing = || format!("there is no {}", Escaped(file.display()));
        load_first([file.into()].into_iter()).map_err(|trouble| no_device(trouble.unwrap_or_else(missing)))?
    } else {
        let lib = |root: PathBuf| root.join(sys::LIBRARIES);
        let named = ["ROCM_PATH", "HIP_PATH"].into_iter().filter_map(env::var_os).map(PathBuf::from).map(lib);
        let folders = named.chain([PathBuf::new()]).chain(sys::USUAL_FOLDERS.iter().map(PathBuf::from));
        load_first(folders.flat_map(|folder| Hip::FILES.map(|file| folder.join(file))))
            .map_err(|trouble| no_device(trouble.unwrap_or_else(|| sys::NO_HIP.into())))?
    };
    // SAFETY: as in `load_first`.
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
        let version = (version / MAJOR, version % MAJOR / 100_000);
        if !VERSIONS.contains(&version.0) {
            return Err(no_device(format_args!("{} is HIP {}, not 6 or 7", Escaped(file.display()), version.0)));
        }
        let names = sys::comgr_files(version);
        let comgr = load_first(names.iter().map(|name| file.with_file_name(name)).chain(names.clone()))
            .map_err(|trouble| no_device(trouble.unwrap_or(sys::NO_COMGR.into())))?;
        // SAFETY: as in `load_first`.
        let comgr = unsafe { Comgr::of(comgr) }.map_err(|error| no_device(Escaped(error)))?;
        Ok(Self { hip, comgr, file, version })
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

    /// What HIP makes belongs to the calling thread's current device.
    #[inline]
    pub fn select(&self, device: DeviceId) -> Result<()> {
        // SAFETY: it takes only a number.
        unsafe { call!(self, hipSetDevice(device.0 as i32)) }
    }
}
