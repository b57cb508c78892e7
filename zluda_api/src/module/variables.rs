//! The memory behind a program's `.global` and `.const` variables.
//!
//! Each variable is an allocation of its own, so that copies to it are checked against its size. Each context has its
//! own set, except that all contexts share the managed variables of a library.

use std::sync::Arc;

use understudy_backend::{Address, Command, DeviceId, Extent, Memset, Pattern, Pitched};
use understudy_ir::lower::Global;
use understudy_ir::texture::Descriptor;
use understudy_ptx::{Space, Type};

use super::code::LinkedCode;
use crate::hooks::RegionKind;
use crate::memory::DriverBuffer;
use crate::texture::ImageKind;
use crate::{Context, Result, Stream};

pub(super) struct Variables {
    /// By the variable's index. Zero for one that this set does not hold.
    pub addresses: Arc<[Address]>,
    buffers: Vec<Option<Arc<DriverBuffer>>>,
}

impl Variables {
    /// Only the managed variables, which need no context.
    pub fn managed(code: &LinkedCode) -> Result<Self> {
        Self::new(code, None, None)
    }

    /// Every variable, with the managed ones taken from `shared` if that is given.
    pub fn all(code: &LinkedCode, context: &'static Context, shared: Option<&Self>) -> Result<Self> {
        Self::new(code, Some(context), shared)
    }

    fn new(code: &LinkedCode, context: Option<&'static Context>, shared: Option<&Self>) -> Result<Self> {
        let mut buffers = Vec::new();
        for (index, global) in code.program.globals().iter().enumerate() {
            buffers.push(match shared.and_then(|shared| shared.buffers[index].clone()) {
                None if global.managed || context.is_some() => Some(Arc::new(allocate(code, context, global)?)),
                inherited => inherited,
            });
        }
        let addresses = buffers.iter().map(|buffer| buffer.as_ref().map_or(0, |buffer| buffer.address())).collect();
        let variables = Self { addresses, buffers };
        if variables.buffers.iter().any(Option::is_some) {
            // Loading is lazy, so it may happen at any time: it must neither wait for the program's work nor be
            // captured.
            let stream = Stream::private(context.unwrap_or(code.driver.primary_context(DeviceId(0))))?;
            variables.initialise(&stream, code.program.globals(), shared)?;
        }
        Ok(variables)
    }

    /// `globals` are those that this set was allocated for.
    fn initialise(&self, stream: &Stream, globals: &[Global], shared: Option<&Self>) -> Result {
        for (global, buffer) in globals.iter().zip(&self.buffers) {
            let Some(buffer) = buffer else { continue };
            let bytes = global.initial_bytes(&self.addresses);
            // A shared variable keeps its value, unless it starts as a pointer that only now has a target.
            if global.managed && shared.is_some_and(|shared| global.initial_bytes(&shared.addresses) == bytes) {
                continue;
            }
            // SAFETY: the buffer has the variable's size, which its initialiser does not exceed.
            unsafe { write_zero_padded(stream, buffer.address(), size(global), &bytes) }?;
        }
        Ok(())
    }
}

fn allocate(code: &LinkedCode, context: Option<&Context>, global: &Global) -> Result<DriverBuffer> {
    let buffer = code.driver.memory.allocate_driver_buffer(context, size(global), alignment(global), global.managed)?;
    if reference_kind(global).is_none() {
        code.driver.hooks.allocated(buffer.address(), global.size.max(1), || RegionKind::Variable {
            name: global.name.clone(),
            is_constant: global.space == Space::Const,
            is_managed: global.managed,
        });
    }
    Ok(buffer)
}

/// What kind of reference a variable is, if it is one. Such a variable holds a whole descriptor.
pub(super) fn reference_kind(global: &Global) -> Option<ImageKind> {
    match global.ty {
        Type::TexRef => Some(ImageKind::Texture),
        Type::SurfRef => Some(ImageKind::Surface),
        _ => None,
    }
}

fn size(global: &Global) -> u64 {
    reference_kind(global).map_or(global.size, |_| Descriptor::BYTES as u64)
}

fn alignment(global: &Global) -> u64 {
    reference_kind(global).map_or(global.align.into(), |_| Descriptor::ALIGNMENT)
}

/// Writes `first`, and zeros from there up to `size` bytes.
///
/// # Safety
/// There are `size` bytes at `address`, and `first` is no longer than that.
unsafe fn write_zero_padded(stream: &Stream, address: Address, size: u64, first: &[u8]) -> Result {
    // SAFETY: `first` fits in the `size` bytes at `address`.
    unsafe { stream.write(address, first) }?;
    let rest = size - first.len() as u64;
    if rest == 0 {
        return Ok(());
    }
    let to = Pitched::linear(address + first.len() as u64);
    // SAFETY: this is the remainder of the `size` bytes.
    unsafe { stream.run(Command::Memset(Memset { to, extent: Extent::linear(rest), pattern: Pattern::U8(0) })) }
}
