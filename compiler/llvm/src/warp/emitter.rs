//! The emitter's state, and the conversions between the representations of a value.
//!
//! Widening keeps a value affine only if no lane had wrapped, and in ordinary code some do: `a[i - 1]` in inactive
//! lane 0. So a widened value carries a flag. Where the flag is false, on a cold path, the value is computed again from
//! its operands, lane by lane or as vectors.

use std::cell::OnceCell;
use std::collections::HashMap;

use cranelift_entity::{EntitySet, SecondaryMap};
use inkwell::IntPredicate;
use understudy_ir::simt::vectorised::{Affine, Uniformity};
use understudy_ir::{Binary, Function, Instruction, Op, Type, Value};

use super::access::{AccessGroup, CheckKey, CombinedRole, LoadOrStore};
use super::anchor::IncomingValues;
use super::repr::{AffineValue, ValueRepr};
use crate::builder::{LlvmBuilder, Val, constant_bits, vector_length};
use crate::runtime::{Runtime, field};

/// A larger constant stays part of an address, so that sums of offsets and sizes cannot overflow 32 bits.
pub(super) const MAX_CONSTANT_OFFSET: u64 = 1 << 30;

/// Where a warp is in the grid, as far as that changes while compiled code runs.
#[derive(Clone, Copy)]
pub struct WarpPosition<'c> {
    /// The warp's number in its block.
    pub number: Val<'c>,
    pub block_x: Val<'c>,
}

impl<'c> WarpPosition<'c> {
    /// That of the warp for which the scheduler has called.
    pub fn from_context(runtime: &Runtime<'_, 'c>) -> WarpPosition<'c> {
        WarpPosition {
            number: runtime.field(field!(warp), Type::B32),
            block_x: runtime.field(field!(block_index), Type::B32),
        }
    }
}

pub struct WarpEmitter<'a, 'c> {
    pub runtime: &'a Runtime<'a, 'c>,
    pub(super) llvm: &'a LlvmBuilder<'c>,
    pub function: &'a Function,
    pub uniformity: SecondaryMap<Value, Uniformity>,
    pub(super) position: WarpPosition<'c>,
    /// The active lanes, as a 32-bit scalar.
    pub mask: Val<'c>,
    /// In a scalarised loop, the one lane that runs.
    pub(super) only_lane: Option<Val<'c>>,
    /// Whether the current basic block is in a loop of its region, and so is unlikely to stream through memory.
    pub is_in_loop: bool,

    pub(super) values: SecondaryMap<Value, Option<ValueRepr<'c>>>,
    /// The values that came through [`WarpEmitter::define`].
    inputs: EntitySet<Value>,
    pub(super) incoming_values: OnceCell<IncomingValues>,
    /// By its first result, what a load of several values read, still in the order of memory.
    pub(super) interleaved_loads: HashMap<Value, Val<'c>>,
    /// The current basic block's access groups that have yet to be checked.
    pub(super) unchecked_groups: HashMap<CheckKey, AccessGroup<'a>>,
    /// The host's address for the root of each that has been.
    pub(super) checked_groups: HashMap<CheckKey, Val<'c>>,
    /// By their call sites, its accesses that are combined with others.
    pub(super) combined: HashMap<u32, CombinedRole<'a, 'c>>,
}

impl<'a, 'c> WarpEmitter<'a, 'c> {
    pub fn new(
        runtime: &'a Runtime<'a, 'c>,
        function: &'a Function,
        uniformity: SecondaryMap<Value, Uniformity>,
        position: WarpPosition<'c>,
        mask: Val<'c>,
    ) -> WarpEmitter<'a, 'c> {
        WarpEmitter {
            runtime,
            llvm: runtime.llvm,
            function,
            uniformity,
            position,
            mask,
            only_lane: None,
            is_in_loop: false,
            values: SecondaryMap::new(),
            inputs: EntitySet::new(),
            incoming_values: OnceCell::new(),
            interleaved_loads: HashMap::new(),
            unchecked_groups: HashMap::new(),
            checked_groups: HashMap::new(),
            combined: HashMap::new(),
        }
    }

    /// One lane as a warp by itself, in which no value is defined yet and all are uniform.
    pub fn single_lane(&self, lane: Val<'c>) -> WarpEmitter<'a, 'c> {
        let uniformity = SecondaryMap::with_default(Uniformity::Affine(Affine::PER_WARP));
        let mask = self.llvm.shl(self.llvm.u32(1), lane);
        let emitter = WarpEmitter::new(self.runtime, self.function, uniformity, self.position, mask);
        WarpEmitter { only_lane: Some(lane), ..emitter }
    }

    /// Gives the warp a value that it did not compute.
    pub fn define(&mut self, value: Value, repr: ValueRepr<'c>) {
        self.inputs.insert(value);
        self.values[value] = Some(repr);
    }

    /// The instruction that gives `value`, if this warp computed it and so has its arguments.
    pub(super) fn producer(&self, value: Value) -> Option<&'a Instruction> {
        self.function.producer(value).filter(|_| !self.inputs.contains(value))
    }

    pub(super) fn is_uniform(&self, value: Value) -> bool {
        self.uniformity[value].is_uniform()
    }

    /// Describes the instruction, if it is a load or a store.
    pub(super) fn load_or_store(&self, inst: &'a Instruction) -> Option<LoadOrStore<'a>> {
        let (access, values) = match inst.op {
            Op::Load(access) => (access, &inst.results[..]),
            Op::Store(access) => (access, &inst.args[1..]),
            _ => return None,
        };
        let (root, offset) = self.split_constant_offset(inst.args[0]);
        Some(LoadOrStore { inst, access, root, offset, ty: self.function.ty(values[0]), values: values.len() as u32 })
    }

    fn split_constant_offset(&self, address: Value) -> (Value, i64) {
        if let Some(sum) = self.producer(address)
            && sum.op == Op::Binary(Binary::Add)
            && let Some(bits) = self.function.as_constant(sum.args[1])
        {
            let offset = self.function.ty(address).signed(bits);
            if offset.unsigned_abs() < MAX_CONSTANT_OFFSET {
                return (sum.args[0], offset);
            }
        }
        (address, 0)
    }
}

/// The mask.
impl<'c> WarpEmitter<'_, 'c> {
    pub(super) fn is_full(&self) -> Val<'c> {
        self.llvm.compare(IntPredicate::EQ, self.mask, self.llvm.full_mask())
    }

    pub(super) fn is_always_full(&self) -> bool {
        constant_bits(self.is_full()) == Some(1)
    }

    pub fn first_active_lane(&self) -> Val<'c> {
        self.llvm.first_lane(self.mask)
    }

    /// The active lanes in which a predicate holds.
    pub fn lanes_where(&self, predicate: Value) -> Val<'c> {
        self.llvm.and(self.lane_vector(predicate), self.mask)
    }
}

/// Values, in each representation.
impl<'c> WarpEmitter<'_, 'c> {
    fn repr(&self, value: Value) -> ValueRepr<'c> {
        match self.function.as_constant(value) {
            Some(bits) => ValueRepr::uniform(self.llvm, self.llvm.int(self.function.ty(value), bits)),
            None => self.values[value].expect("a definition comes before its uses"),
        }
    }

    /// An affine value's base and strides.
    pub fn affine(&self, value: Value) -> AffineValue<'c> {
        let ValueRepr::Affine(affine) = self.repr(value) else { unreachable!("{value} is not affine") };
        affine
    }

    /// A uniform value, or the base of an affine one.
    pub fn scalar(&self, value: Value) -> Val<'c> {
        self.affine(value).base
    }

    /// Any value, as a vector.
    pub(super) fn vector(&self, value: Value) -> Val<'c> {
        self.vector_for(value, Type::B32)
    }

    /// The same, with predicates computed to suit selecting among elements of type `ty`.
    pub(super) fn vector_for(&self, value: Value, ty: Type) -> Val<'c> {
        let lanes = self.vector_or_mask(value);
        if vector_length(lanes).is_some() { lanes } else { self.llvm.mask_to_predicates(lanes, ty, 0..self.llvm.lanes) }
    }

    /// Any value as it is stored: a vector or, for a predicate, a mask.
    pub fn lane_vector(&self, value: Value) -> Val<'c> {
        let lanes = self.vector_or_mask(value);
        let is_predicate_vector = self.function.ty(value) == Type::B1 && vector_length(lanes).is_some();
        if is_predicate_vector { self.llvm.predicates_to_mask(lanes) } else { lanes }
    }

    /// Any value as a vector or, if it is a predicate that is cheaper so, as a mask.
    pub(super) fn vector_or_mask(&self, value: Value) -> Val<'c> {
        let ty = self.function.ty(value);
        match self.repr(value) {
            ValueRepr::Vector(lanes) => lanes,
            ValueRepr::InMemory(address) => self.runtime.load_lane_vector(ty, address),
            ValueRepr::Affine(affine) if ty == Type::B1 => self.llvm.sign_extend(affine.base, Type::B32),
            ValueRepr::Affine(affine) if affine.is_exact.is_none() => affine.to_vector(self.llvm, ty),
            ValueRepr::Affine(_) => self.recompute_as_vector(value, &mut HashMap::new()),
        }
    }

    pub fn in_first_active_lane(&self, value: Value) -> Val<'c> {
        if self.is_uniform(value) {
            self.scalar(value)
        } else {
            self.llvm.extract(self.vector(value), self.first_active_lane())
        }
    }

    /// Applies the pure instruction's operation to these arguments.
    pub(super) fn operate(&self, inst: &Instruction, args: &[Val<'c>]) -> Val<'c> {
        self.llvm.operation(inst.op, self.function.ty(inst.args[0]), self.function.ty(inst.results[0]), args)
    }

    /// The same on what `vector` gives for each argument. A selection's uniform condition stays a scalar.
    pub(super) fn operate_on_vectors(&self, inst: &Instruction, mut vector: impl FnMut(Value) -> Val<'c>) -> Val<'c> {
        let mut args = Vec::new();
        for (index, &arg) in inst.args.iter().enumerate() {
            let is_uniform_condition = inst.op == Op::Select && index == 0 && self.is_uniform(arg);
            args.push(if is_uniform_condition { self.scalar(arg) } else { vector(arg) });
        }
        self.operate(inst, &args)
    }
}

/// Affine values that may have wrapped. In each method, `done` has the operands that were computed before.
impl<'c> WarpEmitter<'_, 'c> {
    /// The true lanes of a value, by doing its operations again on vectors.
    fn recompute_as_vector(&self, value: Value, done: &mut HashMap<Value, Val<'c>>) -> Val<'c> {
        let llvm = self.llvm;
        let ty = self.function.ty(value);
        let ValueRepr::Affine(affine @ AffineValue { is_exact: Some(is_exact), .. }) = self.repr(value) else {
            return self.vector(value);
        };
        if let Some(&vector) = done.get(&value) {
            return vector;
        }
        let origin = self.without_uniform_steps(value);
        let vector = if let Some(address) = affine.wrapped_lanes {
            llvm.select(is_exact, affine.to_vector(llvm, ty), self.runtime.load_lane_vector(ty, address))
        } else if origin != value {
            let distance = llvm.sub(affine.base, self.scalar(origin));
            llvm.add(self.recompute_as_vector(origin, done), llvm.broadcast(distance))
        } else {
            let inst = self.function.producer(value).expect("a reloaded value has its wrapped lanes");
            self.operate_on_vectors(inst, |arg| self.recompute_as_vector(arg, done))
        };
        done.insert(value, vector);
        vector
    }

    /// The true value in one lane, by doing its operations again on scalars.
    pub(super) fn recompute_in_lane(&self, value: Value, lane: Val<'c>, done: &mut HashMap<Value, Val<'c>>) -> Val<'c> {
        let llvm = self.llvm;
        let ty = self.function.ty(value);
        let affine = self.affine(value);
        if let Some(&scalar) = done.get(&value) {
            return scalar;
        }
        let origin = self.without_uniform_steps(value);
        let scalar = match (affine.is_exact, affine.wrapped_lanes) {
            (None, _) => affine.in_lane(llvm, ty, lane),
            (Some(is_exact), Some(address)) => {
                llvm.select(is_exact, affine.in_lane(llvm, ty, lane), self.runtime.load_lane(ty, address, lane))
            }
            (Some(_), None) if origin != value => {
                llvm.add(self.recompute_in_lane(origin, lane, done), llvm.sub(affine.base, self.scalar(origin)))
            }
            (Some(_), None) => {
                let inst = self.function.producer(value).expect("a reloaded value has its wrapped lanes");
                let args: Vec<Val> = inst.args.iter().map(|&arg| self.recompute_in_lane(arg, lane, done)).collect();
                self.operate(inst, &args)
            }
        };
        done.insert(value, scalar);
        scalar
    }

    /// The value from which this one was reached by uniform steps. However many there were, one addition redoes them.
    fn without_uniform_steps(&self, mut value: Value) -> Value {
        while self.affine(value).is_exact.is_some()
            && let Some(before) = self.before_uniform_step(value)
        {
            value = before;
        }
        value
    }

    /// If `value` is another that may wrap, plus or minus something uniform, that other.
    fn before_uniform_step(&self, value: Value) -> Option<Value> {
        let inst = self.function.producer(value)?;
        let step = inst.args.iter().position(|&arg| self.is_uniform(arg))?;
        let is_step = inst.op == Op::Binary(Binary::Add) || (inst.op == Op::Binary(Binary::Sub) && step == 1);
        if !is_step {
            return None;
        }
        let other = inst.args[1 - step];
        self.affine(other).is_exact.is_some().then_some(other)
    }
}
