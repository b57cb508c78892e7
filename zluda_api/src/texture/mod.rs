//! Texture and surface objects, and the references that came before them.
//!
//! Kernels reach either through a descriptor in device memory, whose address is the object's handle. The
//! descriptor outlives its object: see [`table`].

mod describe;
mod reference;
mod resource;
mod table;

use cuda_types::*;
use understudy_backend::Address;
use understudy_ir::texture::Descriptor;

use crate::error::require_feature;
use crate::handle::{HandleKind, Object, object};
use crate::memory::array::Array;
use crate::{Context, Error, Live, LiveCheck, Result, Stream};
pub use reference::{Binding, ImageKind, ImageReference};
pub use resource::{Format, Resource};
pub(crate) use table::DescriptorTable;

/// On NVIDIA's devices a destroyed array up to this size shares its pages with others, and so can still be read. An
/// object keeps the memory of such arrays, and no other.
const MAX_SMALL_ARRAY_BYTES: u64 = 1 << 20;

/// How a texture object reads its resource.
#[derive(Clone, Copy)]
pub struct Sampling {
    pub description: CUDA_TEXTURE_DESC,
    pub view: Option<CUDA_RESOURCE_VIEW_DESC>,
}

/// A texture object or, without `sampling`, a surface object.
pub struct ImageObject {
    context: &'static Context,
    resource: CUDA_RESOURCE_DESC,
    /// The first array of the resource, if it has any.
    array: Option<CUarray>,
    _small_arrays: Vec<Live<Array>>,
    pub sampling: Option<Sampling>,
}

// The table's handle stays inside the driver, where it ties the object to its context.
object!(
    ImageObject,
    usize,
    HandleKind::ImageObject,
    CUDA_ERROR_INVALID_VALUE,
    retired = |object: &LiveCheck<ImageObject>| object.context.disown(object)
);

impl ImageObject {
    pub fn create(context: &'static Context, resource: Resource, sampling: Option<Sampling>) -> Result<Address> {
        require_feature(context.capabilities().features.textures, "textures or surfaces")?;
        let context = context.resource_owner();
        let driver = context.driver();
        let contents = match &sampling {
            Some(Sampling { description, view }) => describe::texture(context, &resource, description, view.as_ref())?,
            None => describe::surface(context, &resource)?,
        };
        // Descriptors stay with the context. They are managed memory, which no device is charged for, so that
        // destroying an object leaves as much memory free as there was before it.
        let allocate = || {
            driver.memory.allocate_driver_buffer(Some(context), Descriptor::BYTES as u64, Descriptor::ALIGNMENT, true)
        };
        let reservation = context.descriptors.reserve(allocate)?;
        let address = reservation.address;
        // SAFETY: the buffer was allocated with a descriptor's size, and lives as long as the context.
        unsafe { Stream::private(context)?.write(address, &contents.encode()) }?;
        let array = resource.arrays().first().map(|array| array.handle());
        let mut small_arrays = resource.arrays().to_vec();
        small_arrays.retain(|array| array.extent().bytes() <= MAX_SMALL_ARRAY_BYTES);
        let object = Self { context, resource: resource.record(), array, _small_arrays: small_arrays, sampling };
        let object = LiveCheck::register(object)?;
        context.adopt(&object);
        object.report_created_as(&driver.hooks, address);
        context.descriptors.occupy(reservation, object.handle());
        Ok(address)
    }

    /// A handle has a meaning only in the context that issued it.
    pub fn find(context: &Context, handle: Address, kind: ImageKind) -> Result<Live<Self>> {
        let latest = context.resource_owner().descriptors.object_at(handle);
        let found = latest.and_then(|latest| LiveCheck::<Self>::find(latest).ok());
        let found = found.filter(|object| object.sampling.is_some() == (kind == ImageKind::Texture));
        found.ok_or_else(|| Error::invalid_value(format!("{handle:#x} is not the handle of a live {kind:?}")))
    }

    /// Does not wait for kernels that use the object. As in NVIDIA's driver, a handle that names no object is ignored.
    pub fn destroy(context: &Context, handle: Address, kind: ImageKind) -> Result {
        let Ok(object) = Self::find(context, handle, kind) else { return Ok(()) };
        let earlier_work = object.context.pending_work()?;
        if object.retire().is_ok() {
            object.context.descriptors.vacate(handle, earlier_work);
        }
        Ok(())
    }

    /// Once its array is destroyed, the record names none.
    pub fn resource(&self) -> CUDA_RESOURCE_DESC {
        let mut record = self.resource;
        if self.array.is_some_and(|array| Array::table().get(array.into()).is_none()) {
            record.res = Default::default();
        }
        record
    }
}
