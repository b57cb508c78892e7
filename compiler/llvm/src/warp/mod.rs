//! Emits a block's instructions for one warp, keeping each value in the cheapest form that its class allows.
//!
//! Invariant: at least one lane of `mask` is active, so what is uniform may be loaded or divided as a scalar. Idle lanes
//! compute rubbish, which never reaches memory.

mod address;
mod affine;
mod by_lanes;
mod collective;
mod fields;
mod memory;
mod partial;
mod runs;
mod strips;

use std::collections::HashMap;

use cranelift_entity::{EntitySet, SecondaryMap};
use inkwell::{AtomicOrdering, IntPredicate};
use understudy_ir::simt::vectorised::{Affine, Class};
use understudy_ir::{Axis, BasicBlock, Function, Instruction, Op, Scope, Special, Type, Value, abi};

use crate::code::{Code, Val, constant_bits, length};
use crate::runtime::{Heat, Runtime, field};
pub use affine::Linear;

/// How a value is held.
#[derive(Clone, Copy)]
pub enum Held<'c> {
    Linear(Linear<'c>),
    /// A vector, or for predicates either that or a mask: whichever they were made as.
    Vector(Val<'c>),
    /// In the row at this address, to be loaded where it is used.
    Row(Val<'c>),
}

pub struct Warp<'a, 'c> {
    pub runtime: &'a Runtime<'a, 'c>,
    code: &'a Code<'c>,
    pub function: &'a Function,
    pub classes: SecondaryMap<Value, Class>,
    values: SecondaryMap<Value, Option<Held<'c>>>,
    /// The values that came through [`Warp::define`].
    given: EntitySet<Value>,
    /// The active lanes, as a 32-bit scalar.
    pub mask: Val<'c>,
    /// Whether the current block is in a loop of its region, and so is unlikely to stream through memory.
    pub is_in_loop: bool,
    /// The warp's number in its block.
    number: Val<'c>,
    block_x: Val<'c>,
    /// For a warp of one lane, which lane that is.
    lane: Option<Val<'c>>,
    /// By its first result, what a load of several values read before they were parted.
    loaded: HashMap<Value, Val<'c>>,
    /// The current block's accesses that have yet to be checked.
    groups: HashMap<memory::GroupKey, memory::Group<'a>>,
    /// By their sites, its accesses that are done four at a time.
    strips: HashMap<u32, strips::Strip<'a, 'c>>,
}

impl<'a, 'c> Warp<'a, 'c> {
    pub fn new(
        runtime: &'a Runtime<'a, 'c>,
        function: &'a Function,
        classes: SecondaryMap<Value, Class>,
        [number, block_x, mask]: [Val<'c>; 3],
    ) -> Warp<'a, 'c> {
        let (values, loaded, groups) = (SecondaryMap::new(), HashMap::new(), HashMap::new());
        Warp {
            runtime,
            code: runtime.code,
            function,
            classes,
            values,
            given: EntitySet::new(),
            mask,
            is_in_loop: false,
            number,
            block_x,
            lane: None,
            loaded,
            groups,
            strips: HashMap::new(),
        }
    }

    /// One lane as a warp by itself, in which no value is defined yet and all are uniform.
    pub fn alone(&self, lane: Val<'c>) -> Warp<'a, 'c> {
        let classes = SecondaryMap::with_default(Class::Affine(Affine::PER_WARP));
        let place = [self.number, self.block_x, self.code.shl(self.code.u32(1), lane)];
        Warp { lane: Some(lane), ..Warp::new(self.runtime, self.function, classes, place) }
    }

    /// The instruction that gives `value`, if this warp computed it and so has its arguments.
    fn producer(&self, value: Value) -> Option<&'a Instruction> {
        self.function.producer(value).filter(|_| !self.given.contains(value))
    }

    /// Gives the warp a value that it did not compute.
    pub fn define(&mut self, value: Value, held: Held<'c>) {
        self.given.insert(value);
        self.values[value] = Some(held);
    }

    fn held(&self, value: Value) -> Held<'c> {
        match self.function.as_constant(value) {
            Some(bits) => Held::Linear(Linear::uniform(self.code, self.code.int(self.function.ty(value), bits))),
            None => self.values[value].expect("a definition comes before its uses"),
        }
    }

    /// An affine value's base and strides.
    pub fn linear(&self, value: Value) -> Linear<'c> {
        let Held::Linear(linear) = self.held(value) else { unreachable!("{value} is not affine") };
        linear
    }

    /// A uniform value.
    pub fn scalar(&self, value: Value) -> Val<'c> {
        self.linear(value).base
    }

    /// Any value, lane by lane.
    pub fn vector(&self, value: Value) -> Val<'c> {
        self.vector_for(value, Type::B32)
    }

    /// Predicates are made to suit choosing among elements of type `ty`.
    fn vector_for(&self, value: Value, ty: Type) -> Val<'c> {
        let lanes = self.as_made(value);
        if length(lanes).is_some() { lanes } else { self.code.unpack(lanes, ty, 0..self.code.lanes) }
    }

    /// Any value as a row has it: a vector, or a mask of predicates.
    pub fn row(&self, value: Value) -> Val<'c> {
        let lanes = self.as_made(value);
        if self.function.ty(value) == Type::B1 && length(lanes).is_some() { self.code.pack(lanes) } else { lanes }
    }

    fn as_made(&self, value: Value) -> Val<'c> {
        let ty = self.function.ty(value);
        match self.held(value) {
            Held::Vector(lanes) => lanes,
            Held::Row(address) => self.runtime.load_row(ty, address),
            Held::Linear(linear) if ty == Type::B1 => self.code.sign_extend(linear.base, Type::B32),
            Held::Linear(linear) if linear.exact.is_none() => self.spread(value, &linear),
            Held::Linear(_) => self.wrapped_vector(value, &mut HashMap::new()),
        }
    }

    /// The active lanes in which a predicate holds.
    pub fn lanes_where(&self, predicate: Value) -> Val<'c> {
        self.code.and(self.row(predicate), self.mask)
    }

    fn is_always_full(&self) -> bool {
        constant_bits(self.is_full()) == Some(1)
    }

    fn is_full(&self) -> Val<'c> {
        self.code.compare(IntPredicate::EQ, self.mask, self.code.all_lanes())
    }

    /// Emits the block's instructions, and calls `defined` after each with its results.
    pub fn block(&mut self, block: BasicBlock, mut defined: impl FnMut(&Self, Value)) {
        self.group_accesses(block);
        self.find_strips(block);
        for inst in self.function.instructions(block) {
            self.code.set_line(Some((block, inst.line)));
            self.instruction(inst);
            inst.results.iter().for_each(|&result| defined(self, result));
        }
    }

    fn instruction(&mut self, inst: &'a Instruction) {
        let results = match inst.op {
            Op::Load(_) | Op::Store(_) => self.access(inst),
            Op::Atomic(..) if self.can_update(inst) => self.by_lanes(inst),
            Op::Atomic(..) | Op::Intrinsic(_) => self.by_runtime(inst, Heat::Hot),
            Op::Warp(op) => self.collective(op, inst),
            Op::ActiveMask => vec![self.mask],
            Op::Fence(scope) => return self.code.fence(AtomicOrdering::SequentiallyConsistent, scope == Scope::Block),
            _ => return self.values[inst.results[0]] = Some(self.pure(inst)),
        };
        for (&result, value) in inst.results.iter().zip(results) {
            let held = match (self.classes[result].is_uniform(), length(value)) {
                (true, None) => Held::Linear(Linear::uniform(self.code, value)),
                (true, Some(_)) => {
                    Held::Linear(Linear::uniform(self.code, self.code.extract(value, self.first_lane())))
                }
                (false, None) if self.function.ty(result) != Type::B1 => {
                    Held::Vector(self.code.splat(value, self.code.lanes))
                }
                (false, _) => Held::Vector(value),
            };
            self.values[result] = Some(held);
        }
    }

    pub fn first_lane(&self) -> Val<'c> {
        self.code.apply("llvm.cttz", &[self.mask, self.code.int(Type::B1, 1)])
    }

    pub fn in_first_lane(&self, value: Value) -> Val<'c> {
        match self.classes[value].is_uniform() {
            true => self.scalar(value),
            false => self.code.extract(self.vector(value), self.first_lane()),
        }
    }

    /// Has the runtime execute the instruction, and gives its results.
    fn by_runtime(&self, inst: &Instruction, heat: Heat) -> Vec<Val<'c>> {
        let is_thrifty = heat == Heat::Cold && inst.op.access().is_some();
        if is_thrifty {
            self.pass_addresses(inst.args[0], 0);
        }
        self.pass_arguments(inst, is_thrifty.into());
        self.runtime.execute(inst.site, self.mask, heat);
        self.take_results(inst)
    }

    /// Puts the arguments from `first` on in their rows.
    fn pass_arguments(&self, inst: &Instruction, first: usize) {
        for (index, &arg) in inst.args.iter().enumerate().skip(first) {
            self.runtime.store_row(self.function.ty(arg), self.row(arg), self.runtime.row(index), None);
        }
    }

    fn take_results(&self, inst: &Instruction) -> Vec<Val<'c>> {
        let rows = (inst.args.len()..).zip(&inst.results);
        rows.map(|(index, &result)| self.runtime.load_row(self.function.ty(result), self.runtime.row(index))).collect()
    }

    fn pure(&self, inst: &Instruction) -> Held<'c> {
        let result = inst.results[0];
        if inst.args.is_empty() {
            let (ty, held) = (self.function.ty(result), self.source(inst.op, self.function.ty(result)));
            return match (self.lane, held) {
                (Some(lane), Held::Row(row)) => {
                    Held::Linear(Linear::uniform(self.code, self.runtime.load_lane(ty, row, lane)))
                }
                (Some(lane), Held::Linear(all)) => {
                    Held::Linear(Linear::uniform(self.code, self.stepped(&all, ty, lane)))
                }
                _ => held,
            };
        }
        if let Some(class) = self.classes[result].affine() {
            return Held::Linear(self.affine_result(inst, class));
        }
        let ty = self.function.ty(result);
        let on_masks = || {
            let is_logic = ty == Type::B1 && matches!(inst.op, Op::Binary(_));
            let has_mask = is_logic && inst.args.iter().any(|&arg| length(self.as_made(arg)).is_none());
            has_mask.then(|| self.operate(inst, &[self.row(inst.args[0]), self.row(inst.args[1])]))
        };
        let scalar = self.compare_lanes(inst).or_else(on_masks);
        Held::Vector(scalar.unwrap_or_else(|| self.on_vectors(inst, |arg| self.vector_for(arg, ty))))
    }

    fn on_vectors(&self, inst: &Instruction, mut vector: impl FnMut(Value) -> Val<'c>) -> Val<'c> {
        let is_scalar = |index: usize| inst.op == Op::Select && index == 0 && self.classes[inst.args[0]].is_uniform();
        let arg = |(index, &arg): (usize, &Value)| if is_scalar(index) { self.scalar(arg) } else { vector(arg) };
        self.operate(inst, &inst.args.iter().enumerate().map(arg).collect::<Vec<_>>())
    }

    fn operate(&self, inst: &Instruction, args: &[Val<'c>]) -> Val<'c> {
        self.code.operation(inst.op, self.function.ty(inst.args[0]), self.function.ty(inst.results[0]), args)
    }

    /// The result of an operation that has no arguments.
    fn source(&self, op: Op, ty: Type) -> Held<'c> {
        let (code, runtime) = (self.code, self.runtime);
        let along = |field: u32, axis: Axis| runtime.field(field + 4 * axis as u32, ty);
        let by_lane = |base: Val<'c>, step: Val<'c>| {
            let strides = std::array::from_fn(|bit| code.shl(step, code.like(step, bit as i64)));
            Held::Linear(Linear { strides, ..Linear::uniform(code, base) })
        };
        let scalar = match op {
            Op::Parameter(offset) => runtime.read(Some(field!(parameters)), offset, ty),
            Op::GlobalAddress(index) => runtime.read(Some(field!(globals)), 8 * index, ty),
            Op::Special(Special::Lane) => return by_lane(code.u32(0), code.u32(1)),
            Op::Special(Special::LocalBase) => return by_lane(self.local_base(), self.local_bytes()),
            Op::Special(Special::ThreadIndex(axis)) => {
                let row = code.add_imm(code.mul(self.number, code.u32(3)), axis as i64);
                let offset = code.zero_extend(code.mul(row, code.u32(abi::lane_vector_bytes(ty))), Type::B64);
                return Held::Row(code.add(runtime.field(field!(thread_indices), Type::B64), offset));
            }
            Op::Special(Special::Warp) => self.number,
            Op::Special(Special::BlockIndex(Axis::X)) => self.block_x,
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
        Held::Linear(Linear::uniform(code, scalar))
    }

    /// The size of one thread's local memory, as 64 bits.
    fn local_bytes(&self) -> Val<'c> {
        self.code.zero_extend(self.runtime.field(field!(local_bytes), Type::B32), Type::B64)
    }

    fn first_thread(&self) -> Val<'c> {
        self.code.mul(self.number, self.code.u32(self.code.lanes))
    }

    /// The address of the local memory of lane 0.
    fn local_base(&self) -> Val<'c> {
        self.local_base_of(self.first_thread())
    }

    fn local_base_of(&self, thread: Val<'c>) -> Val<'c> {
        let offset = self.code.mul(self.code.zero_extend(thread, Type::B64), self.local_bytes());
        self.code.add(self.runtime.field(field!(local), Type::B64), offset)
    }
}
