//! Texture and surface objects.

mod reference;

use cuda_types::*;
use understudy_ffi::Out;
use zluda_api::texture::{ImageKind, ImageObject, Resource, Sampling};
use zluda_api::{Error, Result};

use crate::ApiCall;
pub use reference::bound_address;

impl ApiCall {
    /// # Safety
    /// The member that the resource's type names is initialised.
    unsafe fn create_object(
        self,
        object: Out<u64>,
        resource: &CUDA_RESOURCE_DESC,
        sampling: Option<Sampling>,
    ) -> Result {
        // SAFETY: the member that the resource's type names is initialised.
        object.put(ImageObject::create(self.context()?, unsafe { Resource::read(resource) }?, sampling)?)
    }

    fn sampling(self, object: CUtexObject) -> Result<Sampling> {
        let sampling = ImageObject::find(self.context()?, object, ImageKind::Texture)?.sampling;
        sampling.ok_or_else(|| Error::invalid_value("the object is not a texture"))
    }

    pub unsafe fn cuTexObjectCreate(
        self,
        object: Out<CUtexObject>,
        resource: &CUDA_RESOURCE_DESC,
        description: &CUDA_TEXTURE_DESC,
        view: Option<&CUDA_RESOURCE_VIEW_DESC>,
    ) -> Result {
        // SAFETY: the program has set the member that the resource's type names.
        unsafe {
            self.create_object(object, resource, Some(Sampling { description: *description, view: view.copied() }))
        }
    }

    pub fn cuTexObjectDestroy(self, object: CUtexObject) -> Result {
        ImageObject::destroy(self.context()?, object, ImageKind::Texture)
    }

    pub fn cuTexObjectGetResourceDesc(self, resource: Out<CUDA_RESOURCE_DESC>, object: CUtexObject) -> Result {
        resource.put(ImageObject::find(self.context()?, object, ImageKind::Texture)?.resource())
    }

    pub fn cuTexObjectGetTextureDesc(self, description: Out<CUDA_TEXTURE_DESC>, object: CUtexObject) -> Result {
        description.put(self.sampling(object)?.description)
    }

    pub fn cuTexObjectGetResourceViewDesc(self, view: Out<CUDA_RESOURCE_VIEW_DESC>, object: CUtexObject) -> Result {
        view.put(self.sampling(object)?.view.unwrap_or_default())
    }

    pub unsafe fn cuSurfObjectCreate(self, object: Out<CUsurfObject>, resource: &CUDA_RESOURCE_DESC) -> Result {
        // SAFETY: the program has set the member that the resource's type names.
        unsafe { self.create_object(object, resource, None) }
    }

    pub fn cuSurfObjectDestroy(self, object: CUsurfObject) -> Result {
        ImageObject::destroy(self.context()?, object, ImageKind::Surface)
    }

    pub fn cuSurfObjectGetResourceDesc(self, resource: Out<CUDA_RESOURCE_DESC>, object: CUsurfObject) -> Result {
        resource.put(ImageObject::find(self.context()?, object, ImageKind::Surface)?.resource())
    }
}
