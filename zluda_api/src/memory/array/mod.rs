//! Arrays and mipmapped arrays.
//!
//! An array is plain device memory, row after row with no padding, so a copy treats it as it does pitched memory. It is
//! not in the table of addresses, since the program never learns where it is.

mod format;
mod shape;

use cuda_types::*;
use understudy_backend::{Address, Extent, Placement};

use super::block::Block;
use crate::context::Api;
use crate::handle::{Kind, object};
use crate::{Context, Error, Live, LiveCheck, Result};
pub use format::Element;
use shape::Levels;
pub use shape::{Geometry, Shape};

pub struct Array {
    context: &'static Context,
    shape: Shape,
    block: Block,
    levels: Levels,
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
        Self::new(context, Shape::check(context.device(), descriptor, Levels::One)?, Levels::One)
    }

    fn new(context: &'static Context, shape: Shape, levels: Levels) -> Result<Live<Self>> {
        let block = context.driver().memory.block(Placement::Device(context.device_id()), shape.extent().bytes())?;
        let array = LiveCheck::register(Self { context, shape, block, levels })?;
        context.adopt(&array);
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
        self.block.address()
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
        for level in 0..levels.clamp(1, shape.most_levels()) {
            whole.levels.push(Array::new(context, shape.level(level), Levels::Mipmapped)?);
        }
        let whole = LiveCheck::register(whole)?;
        context.adopt(&whole);
        Ok(whole)
    }

    pub fn destroy(whole: &LiveCheck<Self>) -> Result {
        whole.context.driver().synchronize()?;
        whole.retire()
    }

    fn retired(whole: &LiveCheck<Self>) {
        whole.context.disown(whole);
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
