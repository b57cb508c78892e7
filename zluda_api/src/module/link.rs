//! `cuLink*`: gathers PTX modules into one image that can be loaded later, in this process or from a file.
//!
//! The result must pass for a cubin. It is an ELF file that holds each module in the section where NVIDIA's own tools
//! keep PTX for debuggers, which is one of the places in which we look for PTX anyway. Loading it links the modules.

use cuda_types::*;
use parking_lot::Mutex;
use understudy_ir::lower::{LoadError, Program};
use understudy_ptx::image::{self, Source};

use super::Image;
use crate::handle::{Kind, object};
use crate::{Driver, Error, Live, LiveCheck, Result, require};

/// Hears how each step went, to fill in the program's log buffers.
type Listener = Box<dyn Fn(Option<&Error>) + Send + Sync>;

pub struct Linker {
    driver: &'static Driver,
    sources: Mutex<Vec<Source>>,
    /// Every image made so far: each stays valid until the linker is destroyed.
    images: Mutex<Vec<Box<[u8]>>>,
    listener: Listener,
}

object!(Linker, CUlinkState, Kind::Linker, CUDA_ERROR_INVALID_HANDLE);

impl Linker {
    pub fn create(driver: &'static Driver, listener: Listener) -> Result<Live<Self>> {
        LiveCheck::register(Self { driver, sources: Mutex::default(), images: Mutex::default(), listener })
    }

    pub fn add(&self, kind: CUjitInputType, bytes: &[u8]) -> Result {
        require(kind.0 < CU_JIT_NUM_INPUT_TYPES.0, "unknown kind of input")?;
        self.step(|| {
            let image = match kind {
                CU_JIT_INPUT_NVVM => return Err(Error::unsupported("linking NVVM IR")),
                CU_JIT_INPUT_PTX => Image::Single(bytes),
                _ => Image::Objects(image::in_file(bytes)?.concat()),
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
        self.step(|| {
            let sources = self.sources.lock().clone();
            let image = cubin(&sources);
            let unresolved =
                |error: &dyn std::error::Error| Error::new(CUDA_ERROR_INVALID_SOURCE, error.to_string()).loud();
            Program::link(sources)
                .map_err(|error| unresolved(&error))?
                .validate()
                .map_err(|error| unresolved(&error))?;
            let mut images = self.images.lock();
            Ok(&raw const **images.push_mut(image.into()))
        })
    }

    fn step<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        let result = body();
        (self.listener)(result.as_ref().err());
        result
    }
}

fn cubin(sources: &[Source]) -> Vec<u8> {
    const HEADER_BYTES: u64 = 64;
    const PROGRAM_BITS: u32 = 1;
    const STRING_TABLE: u32 = 3;
    const EXECUTABLE: u16 = 2;
    const MACHINE_CUDA: u16 = 190;

    let mut file = vec![0; HEADER_BYTES as usize];
    let mut sections = vec![0; HEADER_BYTES as usize];
    let mut add_section = |name: usize, kind: u32, contents: &[u8]| {
        sections.extend([name as u32, kind].map(u32::to_le_bytes).as_flattened());
        sections.extend([0, 0, file.len() as u64, contents.len() as u64, 0, 1, 0].map(u64::to_le_bytes).as_flattened());
        file.extend(contents);
    };
    let mut names = String::from("\0.shstrtab\0");
    let empty = [Source { text: ".version 6.0\n.target sm_50\n.address_size 64\n".into(), fuse: true }];
    let sources = if sources.is_empty() { &empty } else { sources };
    for (index, source) in sources.iter().enumerate() {
        add_section(names.len(), PROGRAM_BITS, source.text.replace('\n', "\0").as_bytes());
        names += &format!(".nv_debug_ptx_txt.{index}\0");
    }
    if sources.iter().any(|source| !source.fuse) {
        add_section(names.len(), PROGRAM_BITS, b"-fmad false");
        names += ".note.nv.tkinfo\0";
    }
    add_section(1, STRING_TABLE, names.as_bytes());
    file.resize(file.len().next_multiple_of(8), 0);

    let count = (sections.len() / HEADER_BYTES as usize) as u16;
    let header = [
        b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0",
        [EXECUTABLE, MACHINE_CUDA, 1, 0].map(u16::to_le_bytes).as_flattened(),
        [0, 0, file.len() as u64].map(u64::to_le_bytes).as_flattened(),
        [0, 0, HEADER_BYTES as u16, 0, 0, HEADER_BYTES as u16, count, count - 1].map(u16::to_le_bytes).as_flattened(),
    ]
    .concat();
    file[..header.len()].copy_from_slice(&header);
    [file, sections].concat()
}
