//! What the launch gives a warp: parameters, special registers, and its windows of shared and local memory.

use understudy_ir::{Axis, LANES, Op, Space, Special, Type, abi};

use super::access::Window;
use super::emitter::WarpEmitter;
use super::repr::{AffineValue, ValueRepr};
use crate::builder::{Val, WORD_BYTES};
use crate::runtime::field;

impl<'c> WarpEmitter<'_, 'c> {
    /// The result of a pure operation that has no arguments.
    pub(super) fn launch_value(&self, op: Op, ty: Type) -> ValueRepr<'c> {
        let for_warp = self.launch_value_for_warp(op, ty);
        let Some(lane) = self.only_lane else { return for_warp };
        let scalar = match for_warp {
            ValueRepr::Affine(affine) => affine.in_lane(self.llvm, ty, lane),
            ValueRepr::InMemory(address) => self.runtime.load_lane(ty, address, lane),
            ValueRepr::Vector(_) => unreachable!("no launch value is computed as a vector"),
        };
        ValueRepr::uniform(self.llvm, scalar)
    }

    fn launch_value_for_warp(&self, op: Op, ty: Type) -> ValueRepr<'c> {
        let llvm = self.llvm;
        let runtime = self.runtime;
        let along = |field: u32, axis: Axis| runtime.field(field + WORD_BYTES * axis as u32, ty);
        let scalar = match op {
            Op::Special(Special::Lane) => return self.linear_in_lane(llvm.u32(0), llvm.u32(1)),
            Op::Special(Special::LocalBase) => {
                let first_lane = self.local_window();
                return self.linear_in_lane(first_lane.start, first_lane.bytes);
            }
            Op::Special(Special::ThreadIndex(axis)) => return ValueRepr::InMemory(self.thread_indices(axis)),

            Op::Parameter(offset) => runtime.through_field(field!(parameters), offset, ty),
            Op::GlobalAddress(index) => runtime.through_field(field!(globals), Type::B64.bytes() * index, ty),
            Op::Special(Special::Warp) => self.position.number,
            Op::Special(Special::BlockIndex(Axis::X)) => self.position.block_x,
            Op::Special(Special::BlockIndex(axis)) => along(field!(block_index), axis),
            Op::Special(Special::BlockSize(axis)) => along(field!(block_size), axis),
            Op::Special(Special::GridSize(axis)) => along(field!(grid_size), axis),
            Op::Special(Special::DynamicSharedBytes) => runtime.field(field!(dynamic_shared_bytes), ty),
            Op::Special(Special::LocalBytes) => runtime.field(field!(local_bytes), ty),
            Op::Special(Special::SharedBase) => runtime.field(field!(shared), ty),
            Op::Special(Special::ParameterBase) => runtime.field(field!(parameters), ty),
            Op::Special(Special::BoundsCaches) => runtime.field(field!(bounds_caches), ty),
            _ => unreachable!("`{op}` is not left in a prepared kernel"),
        };
        ValueRepr::uniform(llvm, scalar)
    }

    /// `base + step * lane`
    fn linear_in_lane(&self, base: Val<'c>, step: Val<'c>) -> ValueRepr<'c> {
        let strides = std::array::from_fn(|bit| self.llvm.shl(step, self.llvm.int_like(step, bit as i64)));
        ValueRepr::Affine(AffineValue::new(base, strides))
    }

    /// The address of the lane vector of this warp's thread indices along an axis.
    fn thread_indices(&self, axis: Axis) -> Val<'c> {
        let llvm = self.llvm;
        let index = llvm.add_imm(llvm.mul(self.position.number, llvm.u32(Axis::ALL.len() as u32)), axis as i64);
        let offset = llvm.zero_extend(llvm.mul(index, llvm.u32(abi::lane_vector_bytes(Type::B32))), Type::B64);
        llvm.add(self.runtime.field(field!(thread_indices), Type::B64), offset)
    }

    /// The window of a space, if all lanes have the same.
    pub(super) fn window(&self, space: Space) -> Option<Window<'c>> {
        let llvm = self.llvm;
        match space {
            Space::Shared => Some(Window {
                start: self.runtime.field(field!(shared), Type::B64),
                bytes: llvm.zero_extend(self.runtime.field(field!(shared_bytes), Type::B32), Type::B64),
            }),
            Space::WarpLocal => {
                // It is laid out for 32 lanes, however many run together.
                let start = self.local_memory_of(llvm.and_imm(self.first_thread(), !(LANES as i64 - 1)));
                Some(Window { start, bytes: llvm.mul(self.local_bytes(), llvm.i64(LANES as i64)) })
            }
            _ => None,
        }
    }

    /// The local memory of lane 0. That of each further lane follows it.
    pub(super) fn local_window(&self) -> Window<'c> {
        Window { start: self.local_memory_of(self.first_thread()), bytes: self.local_bytes() }
    }

    /// The size of one thread's local memory, as 64 bits.
    fn local_bytes(&self) -> Val<'c> {
        self.llvm.zero_extend(self.runtime.field(field!(local_bytes), Type::B32), Type::B64)
    }

    fn first_thread(&self) -> Val<'c> {
        self.llvm.mul(self.position.number, self.llvm.u32(self.llvm.lanes))
    }

    fn local_memory_of(&self, thread: Val<'c>) -> Val<'c> {
        let offset = self.llvm.mul(self.llvm.zero_extend(thread, Type::B64), self.local_bytes());
        self.llvm.add(self.runtime.field(field!(local), Type::B64), offset)
    }
}
