//! Arrays and mipmapped arrays.
//!
//! An array is plain device memory, row after row with no padding, so a copy treats it as it does pitched memory. It is
//! not in the table of addresses, since the program never learns where it is.

mod deferred;
mod format;
mod shape;

use std::sync::Arc;

use cuda_types::*;
use understudy_backend::{Address, Extent, Placement};
use understudy_sanitizer::region::RegionKind;

use super::block::{Block, UNIT};
use crate::context::Api;
use crate::handle::{Kind, object};
use crate::{Context, Error, Live, LiveCheck, Result, check, require};
use deferred::Deferred;
pub use deferred::map_arrays;
pub use format::Element;
use shape::Levels;
pub use shape::{Geometry, Shape};

pub struct Array {
    context: &'static Context,
    shape: Shape,
    storage: Storage,
    levels: Levels,
}

enum Storage {
    Own(Block),
    /// From an offset, which is not zero for the later levels of a mipmapped array.
    Deferred(Arc<Deferred>, u64),
}

impl Storage {
    /// The storage of each of the levels that make up one array.
    fn of(context: &'static Context, levels: &[Shape]) -> Result<Vec<Self>> {
        check::allocation()?;
        let sizes = levels.iter().map(|level| level.extent().bytes().next_multiple_of(UNIT));
        if levels[0].descriptor.Flags & CUDA_ARRAY3D_DEFERRED_MAPPING == 0 {
            let placement = Placement::Device(context.device_id());
            return sizes.map(|bytes| context.driver().memory.block(placement, bytes).map(Self::Own)).collect();
        }
        let deferred = Arc::new(Deferred::new(context.driver(), sizes.clone().sum())?);
        let offsets = sizes.scan(0, |next, bytes| Some(std::mem::replace(next, *next + bytes)));
        Ok(offsets.map(|offset| Self::Deferred(Arc::clone(&deferred), offset)).collect())
    }

    fn deferred(&self) -> Result<Arc<Deferred>> {
        match self {
            Self::Deferred(deferred, _) => Ok(Arc::clone(deferred)),
            Self::Own(_) => Err(Error::invalid_value("the array has memory of its own")),
        }
    }
}

object!(
    Array,
    CUarray,
    Kind::Array,
    CUDA_ERROR_INVALID_HANDLE,
    retired = |array: &LiveCheck<Array>| array.context.disown(array)
);

impl Array {
    pub fn create(context: &'static Context, descriptor: CUDA_ARRAY3D_DESCRIPTOR) -> Result<Live<Self>> {
        let shape = Shape::check(context.device(), descriptor, Levels::One)?;
        Self::new(context, shape, Storage::of(context, &[shape])?.remove(0), Levels::One)
            .inspect(|array| check::created(array))
    }

    fn new(context: &'static Context, shape: Shape, storage: Storage, levels: Levels) -> Result<Live<Self>> {
        let array = LiveCheck::register(Self { context, shape, storage, levels })?;
        context.adopt(&array);
        if let Some(sanitizer) = check::checking() {
            sanitizer.allocated(array.address()..array.address() + array.extent().bytes(), RegionKind::Array);
        }
        Ok(array)
    }

    /// A level of a mipmapped array stays until the whole is destroyed.
    pub fn destroy(array: &LiveCheck<Self>) -> Result {
        array.context.driver().synchronize()?;
        if array.levels == Levels::One { array.retire() } else { Ok(()) }
    }

    /// The descriptor, for a query of the given generation.
    pub fn descriptor(&self, api: Api) -> Result<CUDA_ARRAY3D_DESCRIPTOR> {
        self.context.serving(api).map(|_| self.shape.descriptor)
    }

    pub fn shape(&self) -> &Shape {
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
            Storage::Own(block) => block.address(),
            Storage::Deferred(deferred, offset) => deferred.address + offset,
        }
    }

    pub(super) fn has_memory(&self) -> bool {
        !matches!(&self.storage, Storage::Deferred(deferred, _) if !deferred.is_mapped())
    }

    pub fn deferred(&self) -> Result<Arc<Deferred>> {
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
    Kind::MipmappedArray,
    CUDA_ERROR_INVALID_HANDLE,
    retired = MipmappedArray::retired
);

impl MipmappedArray {
    /// The number of levels is moved into the range that the shape allows.
    pub fn create(context: &'static Context, descriptor: CUDA_ARRAY3D_DESCRIPTOR, levels: u32) -> Result<Live<Self>> {
        let shape = Shape::check(context.device(), descriptor, Levels::Mipmapped)?;
        let mut whole = Self { context, levels: Vec::new() };
        let shapes: Vec<_> = (0..levels.clamp(1, shape.most_levels())).map(|level| shape.level(level)).collect();
        for (&shape, storage) in shapes.iter().zip(Storage::of(context, &shapes)?) {
            whole.levels.push(Array::new(context, shape, storage, Levels::Mipmapped)?);
        }
        let whole = LiveCheck::register(whole)?;
        context.adopt(&whole);
        check::created(&whole);
        Ok(whole)
    }

    pub fn destroy(whole: &LiveCheck<Self>) -> Result {
        whole.context.driver().synchronize()?;
        whole.retire()
    }

    fn retired(whole: &LiveCheck<Self>) {
        whole.context.disown(whole);
    }

    pub fn deferred(&self) -> Result<Arc<Deferred>> {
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
        self.levels.iter().for_each(|level| level.abandon());
    }
}
