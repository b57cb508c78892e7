//! Texture and surface references: variables of a module that the program binds and sets up call by call.
//!
//! The variable is the descriptor, and each change rewrites it. Kernels that were launched before must not see the
//! change, so it waits for them.

use cuda_types::*;
use parking_lot::Mutex;
use understudy_backend::Address;
use understudy_ir::texture::Descriptor;

use super::describe;
use super::resource::{Format, Resource};
use crate::error::require_feature;
use crate::handle::{HandleKind, object};
use crate::{Context, Result, Stream, require};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImageKind {
    Texture,
    Surface,
}

#[derive(Clone)]
pub struct Binding {
    pub resource: Option<Resource>,
    /// That of linear memory.
    pub format: Format,
    pub description: CUDA_TEXTURE_DESC,
}

pub struct ImageReference {
    context: &'static Context,
    kind: ImageKind,
    /// `None` for a reference that belongs to no module, which no kernel can see.
    variable: Option<Address>,
    binding: Mutex<Binding>,
}

object!(ImageReference, usize, HandleKind::ImageReference, CUDA_ERROR_INVALID_HANDLE);

impl ImageReference {
    /// `cuTexRefCreate`.
    pub fn standalone(context: &'static Context) -> Self {
        Self::new(context, ImageKind::Texture, None)
    }

    /// # Safety
    /// There is room for a descriptor at `variable`, for as long as the reference is used.
    pub(crate) unsafe fn in_module(context: &'static Context, kind: ImageKind, variable: Address) -> Self {
        Self::new(context, kind, Some(variable))
    }

    fn new(context: &'static Context, kind: ImageKind, variable: Option<Address>) -> Self {
        let description = CUDA_TEXTURE_DESC { addressMode: [CU_TR_ADDRESS_MODE_CLAMP; 3], ..Default::default() };
        let binding =
            Binding { resource: None, format: Format { format: CU_AD_FORMAT_FLOAT, channels: 1 }, description };
        Self { context, kind, variable, binding: Mutex::new(binding) }
    }

    pub fn kind(&self) -> ImageKind {
        self.kind
    }

    pub fn is_in_module(&self) -> bool {
        self.variable.is_some()
    }

    pub fn binding(&self) -> Binding {
        self.binding.lock().clone()
    }

    /// Binds the reference, which takes on the resource's format.
    pub fn bind(&self, resource: Resource) -> Result {
        require_feature(self.context.capabilities().features.textures, "textures or surfaces")?;
        describe::texture(self.context, &resource, &CUDA_TEXTURE_DESC::default(), None)?;
        self.change(|binding| {
            binding.format = resource.format();
            binding.resource = Some(resource);
        })
    }

    /// NVIDIA's driver checks only the format and the flags. While the rest is not valid, the reference is unbound.
    pub fn change(&self, edit: impl FnOnce(&mut Binding)) -> Result {
        self.context.drain()?;
        let mut current = self.binding.lock();
        let mut new = current.clone();
        edit(&mut new);
        new.format.texel_bytes()?;
        require(new.description.flags & !describe::TEXTURE_FLAGS == 0, "unknown texture flags")?;
        if let Some(Resource::Linear { format, .. } | Resource::Pitched { format, .. }) = &mut new.resource {
            *format = new.format;
        }
        let descriptor = new.resource.as_ref().and_then(|resource| match self.kind {
            ImageKind::Texture => describe::texture(self.context, resource, &new.description, None).ok(),
            ImageKind::Surface => describe::surface(self.context, resource).ok(),
        });
        if let Some(variable) = self.variable {
            let bytes = descriptor.map_or_else(|| vec![0; Descriptor::BYTES], |descriptor| descriptor.encode());
            // SAFETY: only `in_module` sets a variable, and that has room for a descriptor.
            unsafe { Stream::private(self.context)?.write(variable, &bytes) }?;
        }
        *current = new;
        Ok(())
    }
}
