//! Lays out a warp's frame: the memory that it has to itself, mostly for spill slots.

use std::cell::Cell;

use inkwell::values::GlobalValue;
use understudy_ir::{LANES, Type, abi};

use crate::builder::{LlvmBuilder, Val};
use crate::runtime::{Runtime, field};

/// It grows while code is emitted.
pub struct FrameLayout<'c> {
    bytes: Cell<u32>,
    /// How many narrow warps make up a warp of 32 lanes. Each has a frame of its own.
    frames_per_warp: u32,
    /// The constant [`abi::FRAME_BYTES_SYMBOL`]. The code reads it too, since the size is known only at the end.
    size: GlobalValue<'c>,
}

impl<'c> FrameLayout<'c> {
    pub fn new(llvm: &LlvmBuilder<'c>) -> FrameLayout<'c> {
        let size = llvm.module.add_global(llvm.int_type(Type::B64), None, abi::FRAME_BYTES_SYMBOL);
        FrameLayout { bytes: Cell::new(0), frames_per_warp: LANES as u32 / llvm.lanes, size }
    }

    /// Gives the offset of that many new bytes, naturally aligned.
    pub fn reserve(&self, bytes: u32) -> u32 {
        let offset = self.bytes.get().next_multiple_of(bytes.min(abi::FRAME_ALIGNMENT));
        self.bytes.set(offset + bytes);
        offset
    }

    pub fn reserve_lane_vector(&self, ty: Type) -> u32 {
        let full_width = abi::lane_vector_bytes(ty);
        // A mask is a whole word at any width.
        self.reserve(if ty == Type::B1 { full_width } else { full_width / self.frames_per_warp })
    }

    /// The address of the frame of the warp with this number, where the context has those of the whole block.
    pub fn frame_of(&self, runtime: &Runtime<'_, 'c>, warp: Val<'c>) -> Val<'c> {
        let llvm = runtime.llvm;
        let full_width = llvm.load(llvm.int_type(Type::B64), self.size.as_pointer_value().into(), Type::B64.bytes());
        let size = llvm.shr(full_width, llvm.i64(self.frames_per_warp.ilog2().into()));
        llvm.add(runtime.field(field!(frame), Type::B64), llvm.mul(llvm.zero_extend(warp, Type::B64), size))
    }

    pub fn finish(self, llvm: &LlvmBuilder<'c>) {
        let bytes = self.bytes.get().next_multiple_of(abi::FRAME_ALIGNMENT) * self.frames_per_warp;
        self.size.set_initializer(&llvm.i64(bytes.into()));
        self.size.set_constant(true);
    }
}
