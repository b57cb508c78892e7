//! All the variants of one kernel.

use std::sync::Arc;

use parking_lot::Mutex;
use understudy_ir::BlockShape;

use super::tiering::Tiering;
use super::variant::Variant;
use crate::prepared::PreparedKernel;

/// Code is specialised on the first shapes seen. A program that keeps changing them gets generic variants.
const MOST_EXACT_SHAPES: usize = 4;

pub struct VariantSet {
    prepared: Arc<PreparedKernel>,
    pub(super) tiering: Arc<Tiering>,
    variants: Mutex<Vec<Arc<Variant>>>,
}

impl VariantSet {
    pub fn new(prepared: PreparedKernel, tiering: Arc<Tiering>) -> VariantSet {
        VariantSet { prepared: Arc::new(prepared), tiering, variants: Mutex::default() }
    }

    #[inline]
    pub fn prepared(&self) -> &PreparedKernel {
        &self.prepared
    }

    /// The best variant that a launch with this block should have.
    pub(super) fn preferred(&self, block: [u32; 3]) -> Arc<Variant> {
        let exact = BlockShape::Exact(block);
        let has_room_for_exact = || {
            let variants = self.variants.lock();
            let exact_variants = variants.iter().filter(|variant| matches!(variant.shape, Some(BlockShape::Exact(_))));
            variants.iter().any(|variant| variant.shape == Some(exact)) || exact_variants.count() < MOST_EXACT_SHAPES
        };
        if !self.prepared.specialises {
            self.fallback()
        } else if has_room_for_exact() {
            self.with_shape(Some(exact))
        } else {
            self.generic(block)
        }
    }

    /// The vectorised variant that serves this block among many.
    pub(super) fn generic(&self, block: [u32; 3]) -> Arc<Variant> {
        self.with_shape(Some(BlockShape::loose(block)))
    }

    /// The SIMT fallback.
    pub(super) fn fallback(&self) -> Arc<Variant> {
        self.with_shape(None)
    }

    fn with_shape(&self, shape: Option<BlockShape>) -> Arc<Variant> {
        let mut variants = self.variants.lock();
        if let Some(variant) = variants.iter().find(|variant| variant.shape == shape) {
            return Arc::clone(variant);
        }
        let variant = Arc::new(Variant::new(Arc::clone(&self.prepared), shape));
        variants.push(Arc::clone(&variant));
        variant
    }
}
