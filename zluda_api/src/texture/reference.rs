//! Texture and surface references: variables of a module that the program binds and sets up call by call.
//!
//! The variable is the descriptor, and each change rewrites it. Kernels that were launched before must not see the
//! change, so it waits for them.

use cuda_types::*;
use parking_lot::Mutex;
use understudy_backend::Address;
use understudy_ir::texture::Descriptor;

use super::describe::{self, Format, Resource};
use crate::handle::{Kind, object};
use crate::{Context, Result, Stream, require};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    Texture,
    Surface,
}

#[derive(Clone)]
pub struct Binding {
    pub resource: Option<Resource>,
    /// That of linear memory.
    pub format: Format,
    pub how: CUDA_TEXTURE_DESC,
}

pub struct Reference {
    context: &'static Context,
    usage: Usage,
    /// `None` for a reference that belongs to no module, which no kernel can see.
    variable: Option<Address>,
    binding: Mutex<Binding>,
}

object!(Reference, usize, Kind::ImageReference, CUDA_ERROR_INVALID_HANDLE);

impl Reference {
    pub fn new(context: &'static Context, usage: Usage, variable: Option<Address>) -> Self {
        let how = CUDA_TEXTURE_DESC { addressMode: [CU_TR_ADDRESS_MODE_CLAMP; 3], ..Default::default() };
        let binding = Binding { resource: None, format: Format { format: CU_AD_FORMAT_FLOAT, channels: 1 }, how };
        Self { context, usage, variable, binding: Mutex::new(binding) }
    }

    pub fn usage(&self) -> Usage {
        self.usage
    }

    pub fn is_in_module(&self) -> bool {
        self.variable.is_some()
    }

    pub fn binding(&self) -> Binding {
        self.binding.lock().clone()
    }

    /// Binds the reference, which takes on the resource's format.
    pub fn bind(&self, resource: Resource) -> Result {
        crate::memory::needs(self.context.capabilities().features.textures, "textures or surfaces")?;
        describe::texture(self.context, &resource, &CUDA_TEXTURE_DESC::default(), None)?;
        self.change(|binding| (binding.format, binding.resource) = (resource.format(), Some(resource)))
    }

    /// NVIDIA's driver checks only the format and the flags. While the rest is not valid, the reference is unbound.
    pub fn change(&self, edit: impl FnOnce(&mut Binding)) -> Result {
        self.context.drain()?;
        let mut current = self.binding.lock();
        let mut new = current.clone();
        edit(&mut new);
        new.format.texel_bytes()?;

        require(new.how.flags & !describe::TEXTURE_FLAGS == 0, "unknown texture flags")?;
        if let Some(Resource::Linear { format, .. } | Resource::Pitched { format, .. }) = &mut new.resource {
            *format = new.format;
        }
        let descriptor = new.resource.as_ref().and_then(|resource| match self.usage {
            Usage::Texture => describe::texture(self.context, resource, &new.how, None).ok(),
            Usage::Surface => describe::surface(self.context, resource).ok(),
        });
        if let Some(variable) = self.variable {
            let bytes = descriptor.map_or_else(|| vec![0; Descriptor::BYTES], |descriptor| descriptor.encode());
            // SAFETY: a reference's variable has a descriptor's size, and the reference dies with its module.
            unsafe { Stream::private(self.context)?.write(variable, &bytes) }?;
        }
        *current = new;
        Ok(())
    }
}
