//! Texture and surface objects, and the references that came before them.
//!
//! Kernels reach either through a descriptor in device memory, whose address is the object's handle.

mod describe;
mod reference;
mod resource;

use cuda_types::*;
use understudy_backend::Address;
use understudy_ir::texture::Descriptor;

use crate::error::require_feature;
use crate::handle::{HandleKind, Object, object};
use crate::memory::DriverBuffer;
use crate::{Context, Driver, Error, Live, LiveCheck, Result, Stream};
pub use reference::{Binding, ImageKind, ImageReference};
pub use resource::{Format, Resource};

/// How a texture object reads its resource.
#[derive(Clone, Copy)]
pub struct Sampling {
    pub description: CUDA_TEXTURE_DESC,
    pub view: Option<CUDA_RESOURCE_VIEW_DESC>,
}

/// A texture object or, without `sampling`, a surface object.
pub struct ImageObject {
    context: &'static Context,
    descriptor: DriverBuffer,
    pub resource: Resource,
    pub sampling: Option<Sampling>,
}

// The table's handle stays inside the driver, where it ties the object to its context.
object!(ImageObject, usize, HandleKind::ImageObject, CUDA_ERROR_INVALID_VALUE, retired = ImageObject::retired);

impl ImageObject {
    pub fn create(context: &'static Context, resource: Resource, sampling: Option<Sampling>) -> Result<Address> {
        require_feature(context.capabilities().features.textures, "textures or surfaces")?;
        let context = context.resource_owner();
        let driver = context.driver();
        let contents = match &sampling {
            Some(Sampling { description, view }) => describe::texture(context, &resource, description, view.as_ref())?,
            None => describe::surface(context, &resource)?,
        };
        let descriptor = driver.memory.allocate_driver_buffer(
            Some(context),
            Descriptor::BYTES as u64,
            Descriptor::ALIGNMENT,
            false,
        )?;
        let address = descriptor.address();
        // SAFETY: the buffer was allocated with a descriptor's size.
        unsafe { Stream::private(context)?.write(address, &contents.encode()) }?;
        let object = LiveCheck::register(Self { context, descriptor, resource, sampling })?;
        context.adopt(&object);
        object.report_created_as(&driver.hooks, address);
        driver.image_objects.lock().insert(address, object.handle());
        Ok(address)
    }

    pub fn find(driver: &Driver, handle: Address, kind: ImageKind) -> Result<Live<Self>> {
        let table_handle = driver.image_objects.lock().get(&handle).copied();
        let found = table_handle.and_then(|table_handle| Self::table().get(table_handle));
        let found = found.filter(|object| object.sampling.is_some() == (kind == ImageKind::Texture));
        found.ok_or_else(|| Error::invalid_value(format!("{handle:#x} is not the handle of a live {kind:?}")))
    }

    /// Destroying no object is allowed.
    pub fn destroy(driver: &Driver, handle: Address, kind: ImageKind) -> Result {
        if handle == 0 {
            return Ok(());
        }
        let object = Self::find(driver, handle, kind)?;
        object.context.drain()?;
        object.retire()
    }

    fn retired(object: &LiveCheck<Self>) {
        object.context.disown(object);
        object.context.driver().image_objects.lock().remove(&object.descriptor.address());
    }
}
