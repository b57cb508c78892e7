//! The memory behind a program's `.global` and `.const` variables.
//!
//! Each variable is an allocation of its own, so that copies to it are checked against its size. Each context has its
//! own set, except that all contexts share the managed variables of a library.

use std::sync::Arc;

use understudy_backend::{Address, Command, Extent, Memset, Pattern, Pitched};
use understudy_ir::lower::Global;
use understudy_ir::texture::Descriptor;
use understudy_ptx::{Space, Type};
use understudy_sanitizer::region::RegionKind;

use super::code::Code;
use crate::memory::GlobalBlock;
use crate::texture::Usage;
use crate::{Context, Result, Stream, check};

pub(super) struct Variables {
    /// By the variable's index. Zero for one that this set does not hold.
    pub addresses: Arc<[Address]>,
    blocks: Vec<Option<Arc<GlobalBlock>>>,
}

impl Variables {
    /// Only the managed variables, which need no context.
    pub fn managed(code: &Code) -> Result<Self> {
        Self::new(code, None, None)
    }

    /// Every variable, with the managed ones taken from `shared` if that is given.
    pub fn all(code: &Code, context: &'static Context, shared: Option<&Self>) -> Result<Self> {
        Self::new(code, Some(context), shared)
    }

    fn new(code: &Code, context: Option<&'static Context>, shared: Option<&Self>) -> Result<Self> {
        let globals = code.program.globals();
        let inherited = |index: usize| shared.and_then(|shared| shared.blocks[index].clone());
        let place = |(index, global): (usize, &Global)| match inherited(index) {
            None if global.managed || context.is_some() => {
                let block =
                    code.driver.memory.allocate_global(context, size(global), alignment(global), global.managed)?;
                if let (Some(sanitizer), None) = (check::checking(), reference_usage(global)) {
                    let (name, is_constant) = (global.name.clone(), global.space == Space::Const);
                    let sort = RegionKind::Variable { name, is_constant, is_managed: global.managed };
                    sanitizer.allocated(block.address()..block.address() + global.size.max(1), sort);
                }
                Ok(Some(Arc::new(block)))
            }
            block => Ok(block),
        };
        let blocks: Vec<_> = globals.iter().enumerate().map(place).collect::<Result<_>>()?;
        let addresses: Arc<[_]> =
            blocks.iter().map(|block| block.as_ref().map_or(0, |block| block.address())).collect();

        if blocks.iter().any(Option::is_some) {
            // Loading is lazy, so it may happen at any time: it must neither wait for the program's work nor be captured.
            let stream = Stream::private(context.unwrap_or(code.driver.devices()[0].primary.context()))?;
            for (index, global) in globals.iter().enumerate().filter(|(index, _)| blocks[*index].is_some()) {
                let bytes = global.initial_bytes(&addresses);
                // A shared variable keeps its value, unless it starts as a pointer that only now has a target.
                let earlier = shared.filter(|_| global.managed).map(|shared| global.initial_bytes(&shared.addresses));
                if earlier.as_ref() != Some(&bytes) {
                    initialise(&stream, addresses[index], size(global), &bytes)?;
                }
            }
        }
        Ok(Self { addresses, blocks })
    }
}

/// What kind of reference a variable is, if it is one. Such a variable holds a whole descriptor.
pub(super) fn reference_usage(global: &Global) -> Option<Usage> {
    match global.ty {
        Type::TexRef => Some(Usage::Texture),
        Type::SurfRef => Some(Usage::Surface),
        _ => None,
    }
}

fn size(global: &Global) -> u64 {
    reference_usage(global).map_or(global.size, |_| Descriptor::BYTES as u64)
}

fn alignment(global: &Global) -> u64 {
    reference_usage(global).map_or(global.align.into(), |_| Descriptor::ALIGNMENT)
}

fn initialise(stream: &Stream, address: Address, size: u64, first: &[u8]) -> Result {
    let (to, rest) = (Pitched::linear(address + first.len() as u64), size - first.len() as u64);
    // SAFETY: both ranges lie in the variable's own allocation.
    unsafe {
        stream.write(address, first)?;
        if rest > 0 {
            stream.run(Command::Memset(Memset { to, extent: Extent::linear(rest), pattern: Pattern::U8(0) }))
        } else {
            Ok(())
        }
    }
}
