//! Texture and surface objects.

mod reference;

use cuda_types::*;
use zluda_api::texture::{ImageObject, Resource, Sampling, Usage};
use zluda_api::{Error, Result};

use crate::{Call, Out};

impl Call {
    unsafe fn create_object(
        self,
        object: Out<u64>,
        resource: &CUDA_RESOURCE_DESC,
        sampling: Option<Sampling>,
    ) -> Result {
        // SAFETY: the caller passes the API's contract on.
        object.put(ImageObject::create(self.context()?, unsafe { Resource::read(resource) }?, sampling)?)
    }

    fn sampling(self, object: CUtexObject) -> Result<Sampling> {
        let sampling = ImageObject::find(self.driver()?, object, Usage::Texture)?.sampling;
        sampling.ok_or_else(|| Error::invalid_value("the object is not a texture"))
    }

    pub unsafe fn cuTexObjectCreate(
        self,
        object: Out<CUtexObject>,
        resource: &CUDA_RESOURCE_DESC,
        how: &CUDA_TEXTURE_DESC,
        view: Option<&CUDA_RESOURCE_VIEW_DESC>,
    ) -> Result {
        // SAFETY: the API's contract.
        unsafe { self.create_object(object, resource, Some(Sampling { how: *how, view: view.copied() })) }
    }

    pub fn cuTexObjectDestroy(self, object: CUtexObject) -> Result {
        ImageObject::destroy(self.context()?.driver(), object, Usage::Texture)
    }

    pub fn cuTexObjectGetResourceDesc(self, resource: Out<CUDA_RESOURCE_DESC>, object: CUtexObject) -> Result {
        resource.put(ImageObject::find(self.driver()?, object, Usage::Texture)?.resource.record())
    }

    pub fn cuTexObjectGetTextureDesc(self, how: Out<CUDA_TEXTURE_DESC>, object: CUtexObject) -> Result {
        how.put(self.sampling(object)?.how)
    }

    pub fn cuTexObjectGetResourceViewDesc(self, view: Out<CUDA_RESOURCE_VIEW_DESC>, object: CUtexObject) -> Result {
        view.put(self.sampling(object)?.view.unwrap_or_default())
    }

    pub unsafe fn cuSurfObjectCreate(self, object: Out<CUsurfObject>, resource: &CUDA_RESOURCE_DESC) -> Result {
        // SAFETY: the API's contract.
        unsafe { self.create_object(object, resource, None) }
    }

    pub fn cuSurfObjectDestroy(self, object: CUsurfObject) -> Result {
        ImageObject::destroy(self.context()?.driver(), object, Usage::Surface)
    }

    pub fn cuSurfObjectGetResourceDesc(self, resource: Out<CUDA_RESOURCE_DESC>, object: CUsurfObject) -> Result {
        resource.put(ImageObject::find(self.driver()?, object, Usage::Surface)?.resource.record())
    }
}
