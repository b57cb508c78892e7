//! Arrays and mipmapped arrays.
//!
//! An array is plain device memory, row after row with no padding, so a copy treats it as it does pitched memory. It is
//! not in the address map, since the program never learns where it is.

mod deferred;
mod format;
mod shape;

use std::sync::Arc;

use cuda_types::*;
use understudy_backend::{Address, Extent, Placement};

use super::buffer::{ALLOCATION_UNIT, Buffer};
use crate::context::ApiVersion;
use crate::handle::{HandleKind, object};
use crate::hooks::RegionKind;
use crate::{Context, Error, Live, LiveCheck, Result, require};
use deferred::DeferredMapping;
pub use deferred::map_arrays;
pub use format::Element;
use shape::Levels;
pub use shape::{ArrayShape, Geometry};

pub struct Array {
    context: &'static Context,
    shape: ArrayShape,
    storage: ArrayStorage,
    levels: Levels,
}

enum ArrayStorage {
    Own(Buffer),
    /// From an offset, which is not zero for the later levels of a mipmapped array.
    Deferred(Arc<DeferredMapping>, u64),
}

impl ArrayStorage {
    /// The storage of each of the levels that make up one array.
    fn of(context: &'static Context, levels: &[ArrayShape]) -> Result<Vec<Self>> {
        context.driver().hooks.before_allocation()?;
        let sizes = levels.iter().map(|level| level.extent().bytes().next_multiple_of(ALLOCATION_UNIT));
        if levels[0].descriptor.Flags & CUDA_ARRAY3D_DEFERRED_MAPPING == 0 {
            let placement = Placement::DriverData(context.device_id());
            return sizes
                .map(|bytes| context.driver().memory.allocate_buffer(placement, bytes).map(Self::Own))
                .collect();
        }
        let deferred = Arc::new(DeferredMapping::new(context.driver(), sizes.clone().sum())?);
        let mut storage = Vec::new();
        let mut offset = 0;
        for bytes in sizes {
            storage.push(Self::Deferred(Arc::clone(&deferred), offset));
            offset += bytes;
        }
        Ok(storage)
    }

    fn deferred(&self) -> Result<Arc<DeferredMapping>> {
        match self {
            Self::Deferred(deferred, _) => Ok(Arc::clone(deferred)),
            Self::Own(_) => Err(Error::invalid_value("the array has memory of its own")),
        }
    }
}

object!(
    Array,
    CUarray,
    HandleKind::Array,
    CUDA_ERROR_INVALID_HANDLE,
    retired = |array: &LiveCheck<Array>| array.context.disown(array)
);

impl Array {
    pub fn create(context: &'static Context, descriptor: CUDA_ARRAY3D_DESCRIPTOR) -> Result<Live<Self>> {
        let shape = ArrayShape::check(context.device(), descriptor, Levels::One)?;
        let storage = ArrayStorage::of(context, &[shape])?.remove(0);
        let array = Self::new(context, shape, storage, Levels::One)?;
        array.report_created(&context.driver().hooks);
        Ok(array)
    }

    fn new(context: &'static Context, shape: ArrayShape, storage: ArrayStorage, levels: Levels) -> Result<Live<Self>> {
        let array = LiveCheck::register(Self { context, shape, storage, levels })?;
        context.adopt(&array);
        context.driver().hooks.allocated(array.address(), array.extent().bytes(), || RegionKind::Array);
        Ok(array)
    }

    /// A level of a mipmapped array stays until the whole is destroyed.
    pub fn destroy(array: &LiveCheck<Self>) -> Result {
        array.context.driver().synchronize()?;
        if array.levels == Levels::One { array.retire() } else { Ok(()) }
    }

    /// The descriptor, for a query of the given generation.
    pub fn descriptor(&self, api: ApiVersion) -> Result<CUDA_ARRAY3D_DESCRIPTOR> {
        self.context.require_api(api)?;
        Ok(self.shape.descriptor)
    }

    pub fn shape(&self) -> &ArrayShape {
        &self.shape
    }

    pub fn element(&self) -> Element {
        self.shape.element
    }

    pub fn extent(&self) -> Extent {
        self.shape.extent()
    }

    pub fn address(&self) -> Address {
        match &self.storage {
            ArrayStorage::Own(buffer) => buffer.address(),
            ArrayStorage::Deferred(deferred, offset) => deferred.address + offset,
        }
    }

    pub(crate) fn has_memory(&self) -> bool {
        match &self.storage {
            ArrayStorage::Own(_) => true,
            ArrayStorage::Deferred(deferred, _) => deferred.is_mapped(),
        }
    }

    pub fn deferred(&self) -> Result<Arc<DeferredMapping>> {
        require(self.levels == Levels::One, "a level is mapped with the rest of its array")?;
        self.storage.deferred()
    }
}

pub struct MipmappedArray {
    context: &'static Context,
    levels: Vec<Live<Array>>,
}

object!(
    MipmappedArray,
    CUmipmappedArray,
    HandleKind::MipmappedArray,
    CUDA_ERROR_INVALID_HANDLE,
    retired = MipmappedArray::retired
);

impl MipmappedArray {
    /// The number of levels is moved into the range that the shape allows.
    pub fn create(context: &'static Context, descriptor: CUDA_ARRAY3D_DESCRIPTOR, levels: u32) -> Result<Live<Self>> {
        let shape = ArrayShape::check(context.device(), descriptor, Levels::Mipmapped)?;
        let mut whole = Self { context, levels: Vec::new() };
        let shapes: Vec<_> = (0..levels.clamp(1, shape.most_levels())).map(|level| shape.level(level)).collect();
        for (&shape, storage) in shapes.iter().zip(ArrayStorage::of(context, &shapes)?) {
            whole.levels.push(Array::new(context, shape, storage, Levels::Mipmapped)?);
        }
        let whole = LiveCheck::register(whole)?;
        context.adopt(&whole);
        whole.report_created(&context.driver().hooks);
        Ok(whole)
    }

    pub fn destroy(whole: &LiveCheck<Self>) -> Result {
        whole.context.driver().synchronize()?;
        whole.retire()
    }

    fn retired(whole: &LiveCheck<Self>) {
        whole.context.disown(whole);
    }

    pub fn deferred(&self) -> Result<Arc<DeferredMapping>> {
        self.levels[0].storage.deferred()
    }

    pub fn levels(&self) -> &[Live<Array>] {
        &self.levels
    }

    pub fn level(&self, level: u32) -> Result<&Live<Array>> {
        self.levels.get(level as usize).ok_or_else(|| Error::invalid_value("the array has no such level"))
    }
}

impl Drop for MipmappedArray {
    fn drop(&mut self) {
        for level in &self.levels {
            level.abandon();
        }
    }
}
