//! `cuLink*`: gathers PTX modules into one image that can be loaded later, in this process or from a file.

use cuda_types::*;
use parking_lot::Mutex;
use understudy_ir::lower::{LoadError, Program};
use understudy_ptx::image::{self, Source};

use super::Image;
use super::cubin::wrap_in_cubin;
use crate::handle::{HandleKind, object};
use crate::{Driver, Error, Live, LiveCheck, Result, require};

/// Is told how each call went, to fill in the program's log buffers.
type Listener = Box<dyn Fn(Option<&Error>) + Send + Sync>;

pub struct Linker {
    driver: &'static Driver,
    sources: Mutex<Vec<Source>>,
    /// Every image made so far: each stays valid until the linker is destroyed.
    images: Mutex<Vec<Box<[u8]>>>,
    listener: Listener,
}

object!(Linker, CUlinkState, HandleKind::Linker, CUDA_ERROR_INVALID_HANDLE);

impl Linker {
    pub fn create(driver: &'static Driver, listener: Listener) -> Result<Live<Self>> {
        LiveCheck::register(Self { driver, sources: Mutex::default(), images: Mutex::default(), listener })
    }

    pub fn add(&self, kind: CUjitInputType, bytes: &[u8]) -> Result {
        require(kind.0 < CU_JIT_NUM_INPUT_TYPES.0, "unknown kind of input")?;
        self.reporting(|| {
            let image = match kind {
                CU_JIT_INPUT_NVVM => return Err(Error::unsupported("linking NVVM IR")),
                CU_JIT_INPUT_PTX => Image::Single(bytes),
                _ => Image::Objects { objects: image::in_file(bytes)?.concat(), linked: None },
            };
            let sources = image.sources(self.driver)?;
            // A syntax error belongs to the call that brought it, but another input may define what this one lacks.
            match Program::link(sources.clone()) {
                Ok(_) | Err(LoadError::Undefined { .. }) => self.sources.lock().extend(sources),
                Err(error) => return Err(error.into()),
            }
            Ok(())
        })
    }

    /// The linked image, which lives as long as the linker.
    pub fn complete(&self) -> Result<*const [u8]> {
        self.reporting(|| {
            let sources = self.sources.lock().clone();
            let image = wrap_in_cubin(&sources);
            let unresolved =
                |error: &dyn std::error::Error| Error::new(CUDA_ERROR_INVALID_SOURCE, error.to_string()).user_visible();
            let program = Program::link(sources).map_err(|error| unresolved(&error))?;
            program.validate().map_err(|error| unresolved(&error))?;
            let mut images = self.images.lock();
            Ok(&raw const **images.push_mut(image.into()))
        })
    }

    fn reporting<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        let result = body();
        (self.listener)(result.as_ref().err());
        result
    }
}
