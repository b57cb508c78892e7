//! Texture and surface objects, and the references that came before them.
//!
//! Kernels reach either through a descriptor in device memory, whose address is the object's handle.

// Bindings of C fields keep their names.
#![allow(non_snake_case)]

mod describe;
mod reference;

use cuda_types::*;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use understudy_backend::Address;
use understudy_ir::texture::Descriptor;

use crate::handle::{Kind, object};
use crate::memory::{GlobalBlock, needs};
use crate::{Context, Driver, Error, Live, LiveCheck, Result, Stream, check};
pub use describe::{Format, Resource};
pub use reference::{Binding, Reference, Usage};

/// How a texture object reads its resource.
#[derive(Clone, Copy)]
pub struct Sampling {
    pub how: CUDA_TEXTURE_DESC,
    pub view: Option<CUDA_RESOURCE_VIEW_DESC>,
}

/// A texture object or, without `sampling`, a surface object.
pub struct ImageObject {
    context: &'static Context,
    descriptor: GlobalBlock,
    pub resource: Resource,
    pub sampling: Option<Sampling>,
}

// The table's handle stays inside the driver, where it ties the object to its context.
object!(ImageObject, usize, Kind::ImageObject, CUDA_ERROR_INVALID_VALUE, retired = ImageObject::retired);

/// A driver's objects, by the handles that programs know.
#[derive(Default)]
pub(crate) struct ImageObjects(Mutex<FxHashMap<Address, Live<ImageObject>>>);

impl ImageObject {
    pub fn create(context: &'static Context, resource: Resource, sampling: Option<Sampling>) -> Result<Address> {
        needs(context.capabilities().features.textures, "textures or surfaces")?;
        let (context, driver) = (context.home(), context.driver());
        let contents = match &sampling {
            Some(Sampling { how, view }) => describe::texture(context, &resource, how, view.as_ref())?,
            None => describe::surface(context, &resource)?,
        };
        let descriptor =
            driver.memory.allocate_global(Some(context), Descriptor::BYTES as u64, Descriptor::ALIGNMENT, false)?;
        let address = descriptor.address();
        // SAFETY: it was allocated to that size.
        unsafe { Stream::private(context)?.write(address, &contents.encode()) }?;
        let object = LiveCheck::register(Self { context, descriptor, resource, sampling })?;
        context.adopt(&object);
        check::created_as(&object, address);
        driver.image_objects.0.lock().insert(address, object);
        Ok(address)
    }

    pub fn find(driver: &Driver, handle: Address, usage: Usage) -> Result<Live<Self>> {
        let found = driver.image_objects.0.lock().get(&handle).cloned();
        let found = found.filter(|object| object.sampling.is_some() == (usage == Usage::Texture));
        found.ok_or_else(|| Error::invalid_value(format!("{handle:#x} is not the handle of a live {usage:?}")))
    }

    /// Destroying no object is allowed.
    pub fn destroy(driver: &Driver, handle: Address, usage: Usage) -> Result {
        if handle == 0 {
            return Ok(());
        }
        let object = Self::find(driver, handle, usage)?;
        object.context.drain().and_then(|()| object.retire())
    }

    fn retired(object: &LiveCheck<Self>) {
        object.context.disown(object);
        object.context.driver().image_objects.0.lock().remove(&object.descriptor.address());
    }
}
