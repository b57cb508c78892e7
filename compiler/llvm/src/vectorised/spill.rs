//! Spill slots, for the values that are live across a suspend point and for the parameters of basic blocks.
//!
//! A slot holds only what uniformity analysis does not know: a lane vector for a varying value, but for an affine one
//! just the base and any strides that are known only at run time. Its parts lie in the warp's frame, which is PoCL's
//! context array, or in variables that LLVM promotes to registers.

use understudy_ir::simt::vectorised::{Affine, LANE_BITS, SpillSlotData, Uniformity};
use understudy_ir::{Type, Value};

use super::frame::FrameLayout;
use crate::builder::{LlvmBuilder, Val};
use crate::runtime::{Runtime, lane_vector_type};
use crate::warp::{AffineValue, ValueRepr, WarpEmitter};

/// Where one part of a slot lies.
#[derive(Clone, Copy)]
enum Storage<'c> {
    Variable(Val<'c>),
    /// At this offset in the warp's frame.
    Frame(u32),
}

impl<'c> Storage<'c> {
    fn address(self, llvm: &LlvmBuilder<'c>, frame: Option<Val<'c>>) -> Val<'c> {
        match self {
            Storage::Variable(variable) => variable,
            Storage::Frame(offset) => llvm.add_imm(frame.expect("only a warp uses its frame"), offset.into()),
        }
    }
}

#[derive(Clone)]
pub struct Slot<'c> {
    ty: Type,
    parts: SlotParts<'c>,
}

#[derive(Clone)]
enum SlotParts<'c> {
    Varying(Storage<'c>),
    Affine(Box<AffineParts<'c>>),
}

#[derive(Clone)]
struct AffineParts<'c> {
    known: Affine,
    base: Storage<'c>,
    /// Those that are not known.
    strides: [Option<Storage<'c>>; LANE_BITS],
    /// If the value may wrap, the flag [`AffineValue::is_exact`].
    is_exact: Option<Storage<'c>>,
    /// If the value may wrap, its lane vector, which is written only when it has.
    wrapped_lanes: Option<Storage<'c>>,
}

/// A value that is about to be written to a slot.
pub struct SlotWrite<'a, 'c> {
    pub slot: &'a Slot<'c>,
    pub value: Value,
    /// The lanes to write, if the slot's other lanes must stay as they are.
    pub mask: Option<Val<'c>>,
}

impl<'c> Slot<'c> {
    /// For a parameter of a basic block, which stays within one warp's run through a region.
    pub fn in_variables(llvm: &LlvmBuilder<'c>, layout: &FrameLayout, ty: Type, uniformity: Uniformity) -> Slot<'c> {
        let scalar = |ty| Storage::Variable(llvm.variable(llvm.int_type(ty)));
        let parts = match uniformity.affine() {
            Some(known) => SlotParts::Affine(Box::new(AffineParts::new(layout, ty, known, scalar))),
            None => SlotParts::Varying(Storage::Variable(llvm.variable(lane_vector_type(llvm, ty)))),
        };
        Slot { ty, parts }
    }

    pub fn in_frame(layout: &FrameLayout, SpillSlotData { ty, uniformity }: SpillSlotData) -> Slot<'c> {
        let scalar = |ty: Type| Storage::Frame(layout.reserve(ty.bytes()));
        let parts = match uniformity.affine() {
            Some(known) => SlotParts::Affine(Box::new(AffineParts::new(layout, ty, known, scalar))),
            None => SlotParts::Varying(Storage::Frame(layout.reserve_lane_vector(ty))),
        };
        Slot { ty, parts }
    }

    /// In warp loops, a value that is the same for all warps needs only one copy.
    pub fn for_warp_loops(llvm: &LlvmBuilder<'c>, layout: &FrameLayout, data: SpillSlotData) -> Slot<'c> {
        if data.uniformity.affine().is_some_and(|affine| !affine.per_warp && !affine.may_wrap) {
            Slot::in_variables(llvm, layout, data.ty, data.uniformity)
        } else {
            Slot::in_frame(layout, data)
        }
    }

    pub fn is_in_frame(&self) -> bool {
        let main_part = match &self.parts {
            SlotParts::Varying(lanes) => lanes,
            SlotParts::Affine(parts) => &parts.base,
        };
        matches!(main_part, Storage::Frame(_))
    }

    /// `frame` is the address of the warp's frame. It may be `None` if no part of the slot is there.
    pub fn reload(&self, runtime: &Runtime<'_, 'c>, frame: Option<Val<'c>>) -> ValueRepr<'c> {
        let llvm = runtime.llvm;
        match &self.parts {
            SlotParts::Varying(Storage::Variable(variable)) => {
                ValueRepr::Vector(runtime.load_lane_vector(self.ty, *variable))
            }
            SlotParts::Varying(lanes) => ValueRepr::InMemory(lanes.address(llvm, frame)),
            SlotParts::Affine(parts) => {
                let load = |ty: Type, storage: Storage<'c>| llvm.load_scalar(ty, storage.address(llvm, frame));
                let wrapped_lanes = parts.wrapped_lanes.map(|storage| storage.address(llvm, frame));
                ValueRepr::Affine(AffineValue {
                    base: load(self.ty, parts.base),
                    strides: std::array::from_fn(|bit| match parts.strides[bit] {
                        Some(storage) => load(self.ty, storage),
                        None => llvm.int(self.ty, parts.known.strides[bit].expect("it has no storage") as u64),
                    }),
                    is_exact: parts.is_exact.map(|storage| load(Type::B1, storage)),
                    wrapped_lanes,
                })
            }
        }
    }

    /// Copies the lanes of `mask` from the lane vector at `source` to the slot of a varying parameter.
    pub fn copy_lanes_from(&self, runtime: &Runtime<'_, 'c>, source: Val<'c>, mask: Val<'c>) {
        let SlotParts::Varying(Storage::Variable(variable)) = self.parts else {
            unreachable!("the parameter is not varying")
        };
        runtime.store_lane_vector_masked(self.ty, runtime.load_lane_vector(self.ty, source), variable, mask);
    }

    /// Zeroes a varying parameter. Otherwise LLVM would keep its old value live, for the lanes that the next masked
    /// write leaves alone.
    pub fn end_live_range(&self, runtime: &Runtime<'_, 'c>) {
        if let SlotParts::Varying(Storage::Variable(variable)) = self.parts {
            runtime.store_lane_vector(self.ty, lane_vector_type(runtime.llvm, self.ty).const_zero(), variable);
        }
    }
}

impl<'c> AffineParts<'c> {
    fn new(layout: &FrameLayout, ty: Type, known: Affine, scalar: impl Fn(Type) -> Storage<'c>) -> AffineParts<'c> {
        AffineParts {
            known,
            base: scalar(ty),
            strides: known.strides.map(|stride| stride.is_none().then(|| scalar(ty))),
            is_exact: known.may_wrap.then(|| scalar(Type::B1)),
            wrapped_lanes: known.may_wrap.then(|| Storage::Frame(layout.reserve_lane_vector(ty))),
        }
    }

    /// Stores the scalar parts, and gives whether they describe the value exactly.
    fn store(&self, llvm: &LlvmBuilder<'c>, frame: Val<'c>, value: &AffineValue<'c>) -> Val<'c> {
        let store = |part: Val<'c>, storage: Storage<'c>| llvm.store_scalar(part, storage.address(llvm, Some(frame)));
        for (stride, storage) in value.strides.into_iter().zip(self.strides) {
            if let Some(storage) = storage {
                store(stride, storage);
            }
        }
        store(value.base, self.base);
        let is_exact = value.is_exact.unwrap_or(llvm.bool(true));
        if let Some(storage) = self.is_exact {
            store(is_exact, storage);
        }
        is_exact
    }
}

/// Does the writes as a parallel copy: all lane vectors are read before any is written, since a value may still lie in
/// another's slot.
pub fn write_all<'c>(warp: &WarpEmitter<'_, 'c>, frame: Val<'c>, writes: &[SlotWrite<'_, 'c>]) {
    let runtime = warp.runtime;
    let llvm = runtime.llvm;
    let store_lanes = |write: &SlotWrite<'_, 'c>, storage: Storage<'c>, lanes: Val<'c>| {
        let address = storage.address(llvm, Some(frame));
        match write.mask {
            Some(mask) => runtime.store_lane_vector_masked(write.slot.ty, lanes, address, mask),
            None => runtime.store_lane_vector(write.slot.ty, lanes, address),
        }
    };

    let mut varying = Vec::new();
    for write in writes {
        if let SlotParts::Varying(storage) = write.slot.parts {
            varying.push((write, storage, warp.lane_vector(write.value)));
        }
    }

    let mut exact_flags = Vec::new();
    for write in writes {
        if let SlotParts::Affine(parts) = &write.slot.parts {
            exact_flags.push(parts.store(llvm, frame, &warp.affine(write.value)));
        }
    }
    let store_wrapped_lanes = || {
        let mut wrapped = Vec::new();
        for write in writes {
            if let SlotParts::Affine(parts) = &write.slot.parts
                && let Some(storage) = parts.wrapped_lanes
            {
                wrapped.push((write, storage, warp.lane_vector(write.value)));
            }
        }
        for (write, storage, lanes) in wrapped {
            store_lanes(write, storage, lanes);
        }
    };
    llvm.if_likely(llvm.all(exact_flags), || {}, store_wrapped_lanes);

    for (write, storage, lanes) in varying {
        store_lanes(write, storage, lanes);
    }
}
