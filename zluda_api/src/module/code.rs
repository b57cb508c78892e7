//! Linked PTX, and its kernels as the back end has loaded them. It belongs to no context.
//!
//! A kernel is lowered when it is first needed. One that we cannot run fails then, by itself, and keeps failing with
//! the same error.

use std::ffi::{CStr, CString};
use std::sync::{Arc, OnceLock};

use cuda_types::*;
use understudy_backend::{self as backend, DeviceId};
use understudy_ir::debug_info::SourceLookup;
use understudy_ir::lower::{KernelInfo, LoadError, LowerError, LowerOptions, Problem, Program};
use understudy_options::sources::is_library_file;
use understudy_ptx::image::{self, ImageError, RegisterCounts, Source};
use understudy_ptx::{ParseErrorKind, Space};

use crate::{Driver, Error, Result};

/// What a program asks to have loaded.
pub enum Image<'a> {
    /// A fatbin, a cubin or PTX text.
    Single(&'a [u8]),
    /// The relocatable fatbins of a program built with `-rdc=true`, and the fatbin that nvcc linked from them.
    Objects { objects: Vec<&'a [u8]>, linked: Option<&'a [u8]> },
}

impl Image<'_> {
    /// The PTX that suits the driver's devices best.
    pub(super) fn sources(&self, driver: &Driver) -> Result<Vec<Source>> {
        let architecture = architecture(driver);
        driver.launch_counter.count_refusal(match self {
            Self::Single(bytes) => image::extract(bytes, architecture).map_err(|error| match error {
                ImageError::NoPtx { .. } if !image::is_fatbin(bytes) => bare_cubin(&error),
                _ => error.into(),
            }),
            Self::Objects { objects, .. } => image::extract_objects(objects, architecture).map_err(Error::from),
        })
    }

    /// An object's own counts leave out the functions that its kernels call in other objects, so they are not used.
    fn register_counts(&self, driver: &Driver, program: &Program) -> RegisterCounts {
        let machine_code = match *self {
            Self::Single(bytes) => Some(bytes),
            Self::Objects { linked, .. } => linked,
        };
        match (machine_code, program.kernels().first()) {
            (Some(image), Some(kernel)) => RegisterCounts::new(image, architecture(driver), kernel.architecture),
            _ => RegisterCounts::default(),
        }
    }

    /// Text may have been written by hand, whereas a container comes from a compiler that has checked it.
    fn is_text(&self) -> bool {
        const MAGIC_BYTES: usize = 4;
        let Self::Single(bytes) = self else { return false };
        image::measure(&bytes[..bytes.len().min(MAGIC_BYTES)]) == Ok(image::Length::UntilNul)
    }
}

/// That of every device: 86 for compute capability 8.6.
fn architecture(driver: &Driver) -> u32 {
    driver.devices()[0].capabilities().compute_capability.sm()
}

/// A cubin outside a fatbin was most likely compiled while the program ran, or an earlier time that it did.
fn bare_cubin(error: &ImageError) -> Error {
    let advice = "A cubin that is compiled at run time keeps its PTX under `understudy run`, or with `-lineinfo`; \
                  if it came from a cache that was filled for a GPU, clear that cache";
    Error::new(CUDA_ERROR_NO_BINARY_FOR_GPU, format!("{error}. {advice}")).user_visible()
}

pub(super) struct LinkedCode {
    pub driver: &'static Driver,
    pub program: Arc<Program>,
    register_counts: RegisterCounts,
    kernels: Box<[OnceLock<KernelSlot>]>,
}

/// What is kept of a kernel from its first use on.
struct KernelSlot {
    name: CString,
    stated_registers: OnceLock<Option<u32>>,
    by_device: Box<[OnceLock<Result<LoadedKernel>>]>,
}

/// A kernel on one device, and what lowering found out about it.
pub(crate) struct LoadedKernel {
    pub kernel: Arc<dyn backend::Kernel>,
    pub shared_bytes: u32,
    pub local_bytes: u32,
}

impl LinkedCode {
    pub fn new(driver: &'static Driver, image: &Image) -> Result<Arc<Self>> {
        let program = driver.launch_counter.count_refusal(Program::link(image.sources(driver)?))?;
        if image.is_text() {
            driver.launch_counter.count_refusal(program.validate())?;
        }
        driver.hooks.program_loaded(&program);
        let kernels = program.kernels().iter().map(|_| OnceLock::new()).collect();
        let register_counts = image.register_counts(driver, &program);
        Ok(Arc::new(Self { driver, program: Arc::new(program), register_counts, kernels }))
    }

    pub fn kernel_count(&self) -> usize {
        self.kernels.len()
    }

    pub fn find_kernel(&self, name: &CStr) -> Result<usize> {
        let found = name.to_str().ok().and_then(|name| self.program.find_kernel(name));
        found.ok_or_else(|| Error::new(CUDA_ERROR_NOT_FOUND, format!("the module has no kernel {name:?}")))
    }

    pub fn find_global(&self, name: &CStr) -> Result<usize> {
        let found = name.to_str().ok().and_then(|name| self.program.find_global(name));
        found.ok_or_else(|| match self.find_kernel(name) {
            Ok(_) => Error::invalid_value(format!("{name:?} is a kernel, not a variable")),
            Err(_) => Error::new(CUDA_ERROR_NOT_FOUND, format!("the module has no variable {name:?}")),
        })
    }

    pub fn info(&self, kernel: usize) -> &KernelInfo {
        &self.program.kernels()[kernel]
    }

    pub fn name(&self, kernel: usize) -> &CStr {
        &self.slot(kernel).name
    }

    /// The registers of each thread, if a cubin in the image states their number. The first call may have to unpack it.
    pub fn stated_registers(&self, kernel: usize) -> Option<u32> {
        *self.slot(kernel).stated_registers.get_or_init(|| self.register_counts.get(&self.info(kernel).name))
    }

    pub fn constant_bytes(&self) -> u64 {
        self.program.globals().iter().filter(|global| global.space == Space::Const).map(|global| global.size).sum()
    }

    pub fn is_loaded(&self, kernel: usize, device: DeviceId) -> bool {
        matches!(self.slot(kernel).by_device[device.index()].get(), Some(Ok(_)))
    }

    pub fn load(&self, kernel: usize, device: DeviceId) -> Result<&LoadedKernel> {
        let load = || {
            let instrumentation = self.driver.hooks.instrumentation();
            let needs_lines = instrumentation.is_some() || self.driver.backend().debugs_kernels();
            let options = LowerOptions { debug_info: needs_lines.then_some(is_library_file), instrumentation };
            let mut lowered = self.driver.launch_counter.count_refusal(self.program.lower_with(kernel, &options))?;
            let program = Arc::clone(&self.program);
            lowered.source_lookup =
                Some(SourceLookup(Arc::new(move |line| program.source_of(kernel, line, is_library_file))));
            let shared_bytes = lowered.shared_bytes;
            let local_bytes =
                lowered.functions.values().fold(0, |sum, function| function.frame_bytes.saturating_add(sum));
            let kernel =
                self.driver.launch_counter.count_refusal(self.driver.backend().load_kernel(device, lowered))?;
            Ok(LoadedKernel { kernel, shared_bytes, local_bytes })
        };
        self.slot(kernel).by_device[device.index()].get_or_init(load).as_ref().map_err(Error::clone)
    }

    fn slot(&self, kernel: usize) -> &KernelSlot {
        self.kernels[kernel].get_or_init(|| KernelSlot {
            name: CString::new(self.info(kernel).name.as_str()).unwrap_or_default(),
            stated_registers: OnceLock::new(),
            by_device: self.driver.devices().iter().map(|_| OnceLock::new()).collect(),
        })
    }
}

impl From<ImageError> for Error {
    fn from(error: ImageError) -> Self {
        match error {
            ImageError::NoPtx { .. } => Self::new(CUDA_ERROR_NO_BINARY_FOR_GPU, error.to_string()).user_visible(),
            ImageError::OutOfMemory(_) => Self::new(CUDA_ERROR_OUT_OF_MEMORY, error.to_string()).user_visible(),
            _ => Self::new(CUDA_ERROR_INVALID_IMAGE, error.to_string()).user_visible(),
        }
    }
}

impl From<LoadError> for Error {
    fn from(error: LoadError) -> Self {
        let code = match &error {
            LoadError::Parse(parse) if parse.kind == ParseErrorKind::NotPtx => CUDA_ERROR_INVALID_IMAGE,
            LoadError::Parse(parse) if parse.kind == ParseErrorKind::Version => CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
            _ => CUDA_ERROR_INVALID_PTX,
        };
        Self::new(code, error.to_string()).user_visible()
    }
}

impl From<LowerError> for Error {
    fn from(error: LowerError) -> Self {
        let code = match error.problem {
            Problem::Invalid(_) => CUDA_ERROR_INVALID_PTX,
            Problem::Unsupported(_) => CUDA_ERROR_NOT_SUPPORTED,
        };
        Self::new(code, error.to_string()).user_visible()
    }
}
