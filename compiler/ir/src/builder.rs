//! Appends instructions to a function, and rewrites the instructions of a finished one.

use std::cmp::Ordering;

use cranelift_entity::SecondaryMap;

use crate::{
    Access, BasicBlock, Binary, Compare, Convert, Edge, Float, FloatCompare, FloatMode, Function, Instruction, Op,
    Special, Terminator, Trap, Type, Unary, Value, Values, Variable, eval,
};

/// A position at the end of a block. It checks nothing: the verifier does.
pub struct Builder<'f> {
    pub function: &'f mut Function,
    /// Where instructions go.
    pub block: BasicBlock,
    /// The PTX line that new instructions are marked with.
    pub line: u32,
}

/// Declares a method for each integer operation on two values, and one that takes a constant on the right.
macro_rules! binary_methods {
    ($($name:ident $immediate:ident $op:ident;)*) => {$(
        pub fn $name(&mut self, a: Value, b: Value) -> Value {
            self.binary(Binary::$op, a, b)
        }

        pub fn $immediate(&mut self, a: Value, b: u64) -> Value {
            self.binary_imm(Binary::$op, a, b)
        }
    )*};
}

impl<'f> Builder<'f> {
    pub fn new(function: &'f mut Function, block: BasicBlock) -> Builder<'f> {
        Builder { function, block, line: 0 }
    }

    pub fn ty(&self, value: Value) -> Type {
        self.function.ty(value)
    }

    pub fn constant(&mut self, ty: Type, bits: u64) -> Value {
        self.function.constant(ty, bits)
    }

    /// A constant of the same type as `other`.
    pub fn constant_like(&mut self, other: Value, bits: u64) -> Value {
        self.constant(self.ty(other), bits)
    }

    pub fn as_constant(&self, value: Value) -> Option<u64> {
        self.function.as_constant(value)
    }

    /// Appends any instruction and gives its results.
    pub fn emit(&mut self, op: Op, args: &[Value], results: &[Type]) -> Values {
        let inst = self.function.new_inst(op, args, results, self.line);
        self.function[self.block].insts.push(inst);
        self.function[inst].results.clone()
    }

    /// Appends an instruction with one result. Integer operations on constants are folded instead.
    pub fn value(&mut self, op: Op, args: &[Value], ty: Type) -> Value {
        match eval::fold(self.function, op, args, ty) {
            Some(bits) => self.constant(ty, bits),
            None => self.emit(op, args, &[ty])[0],
        }
    }

    pub fn unary(&mut self, op: Unary, a: Value) -> Value {
        self.value(Op::Unary(op), &[a], self.ty(a))
    }

    pub fn binary(&mut self, op: Binary, a: Value, b: Value) -> Value {
        self.value(Op::Binary(op), &[a, b], self.ty(a))
    }

    pub fn binary_imm(&mut self, op: Binary, a: Value, b: u64) -> Value {
        let b = self.constant_like(a, b);
        self.binary(op, a, b)
    }

    binary_methods! {
        add add_imm Add;
        sub sub_imm Sub;
        mul mul_imm Mul;
        and and_imm And;
        or or_imm Or;
        xor xor_imm Xor;
        shl shl_imm Shl;
        shr_s shr_s_imm ShrS;
        shr_u shr_u_imm ShrU;
    }

    pub fn not(&mut self, a: Value) -> Value {
        self.xor_imm(a, u64::MAX)
    }

    pub fn neg(&mut self, a: Value) -> Value {
        let zero = self.constant_like(a, 0);
        self.sub(zero, a)
    }

    pub fn compare(&mut self, op: Compare, a: Value, b: Value) -> Value {
        self.value(Op::Compare(op), &[a, b], Type::B1)
    }

    pub fn compare_imm(&mut self, op: Compare, a: Value, b: u64) -> Value {
        let b = self.constant_like(a, b);
        self.compare(op, a, b)
    }

    /// A floating-point operation in [`FloatMode::PLAIN`].
    pub fn float(&mut self, op: Float, args: &[Value]) -> Value {
        self.float_in(op, FloatMode::PLAIN, args)
    }

    pub fn float_in(&mut self, op: Float, mode: FloatMode, args: &[Value]) -> Value {
        self.value(Op::Float(op, mode), args, self.ty(args[0]))
    }

    pub fn float_compare(&mut self, op: FloatCompare, a: Value, b: Value) -> Value {
        self.value(Op::FloatCompare(op), &[a, b], Type::B1)
    }

    pub fn select(&mut self, condition: Value, if_true: Value, if_false: Value) -> Value {
        self.value(Op::Select, &[condition, if_true, if_false], self.ty(if_true))
    }

    pub fn convert(&mut self, op: Convert, a: Value, to: Type) -> Value {
        self.value(Op::Convert(op), &[a], to)
    }

    /// Zero-extends, truncates or keeps `a`, whichever gives `to`.
    pub fn resize(&mut self, a: Value, to: Type) -> Value {
        self.resize_by(Convert::ZeroExtend, a, to)
    }

    /// Sign-extends, truncates or keeps `a`, whichever gives `to`.
    pub fn resize_signed(&mut self, a: Value, to: Type) -> Value {
        self.resize_by(Convert::SignExtend, a, to)
    }

    fn resize_by(&mut self, extend: Convert, a: Value, to: Type) -> Value {
        match self.ty(a).cmp(&to) {
            Ordering::Less => self.convert(extend, a, to),
            Ordering::Equal => a,
            Ordering::Greater if to == Type::B1 => {
                let bit = self.and_imm(a, 1);
                self.compare_imm(Compare::Ne, bit, 0)
            }
            Ordering::Greater => self.convert(Convert::Truncate, a, to),
        }
    }

    /// Joins `parts`, lowest first, into one value of type `to`.
    pub fn pack(&mut self, parts: &[Value], to: Type) -> Value {
        let mut packed = self.resize(parts[0], to);
        let mut shift = self.ty(parts[0]).bits();
        for &part in &parts[1..] {
            let wide = self.resize(part, to);
            let moved = self.shl_imm(wide, shift.into());
            packed = self.or(packed, moved);
            shift += self.ty(part).bits();
        }
        packed
    }

    /// Cuts `whole` into values of type `part`, lowest first.
    pub fn unpack(&mut self, whole: Value, part: Type) -> Values {
        let shifts = (0..self.ty(whole).bits()).step_by(part.bits() as usize);
        let cut = |shift: u32| {
            let moved = if shift == 0 { whole } else { self.shr_u_imm(whole, shift.into()) };
            self.resize(moved, part)
        };
        shifts.map(cut).collect()
    }

    pub fn special(&mut self, special: Special) -> Value {
        self.value(Op::Special(special), &[], special.ty())
    }

    pub fn load(&mut self, access: Access, address: Value, ty: Type) -> Value {
        self.value(Op::Load(access), &[address], ty)
    }

    pub fn store(&mut self, access: Access, address: Value, values: &[Value]) {
        let args: Values = std::iter::once(address).chain(values.iter().copied()).collect();
        self.emit(Op::Store(access), &args, &[]);
    }

    pub fn new_variable(&mut self, ty: Type) -> Variable {
        self.function.variables.push(ty)
    }

    pub fn get(&mut self, variable: Variable) -> Value {
        self.value(Op::Get(variable), &[], self.function.variables[variable])
    }

    pub fn set(&mut self, variable: Variable, value: Value) {
        self.emit(Op::Set(variable), &[value], &[]);
    }

    pub fn new_block(&mut self) -> BasicBlock {
        self.function.new_block()
    }

    /// Ends the current block.
    pub fn terminate(&mut self, terminator: Terminator) {
        self.function[self.block].terminator = terminator;
    }

    pub fn jump(&mut self, to: impl Into<Edge>) {
        self.terminate(Terminator::Jump(to.into()));
    }

    pub fn branch(&mut self, condition: Value, if_true: impl Into<Edge>, if_false: impl Into<Edge>) {
        self.terminate(Terminator::Branch(condition, [if_true.into(), if_false.into()]));
    }

    /// Ends the current block with a jump to the case whose key equals `key`, as a binary search.
    pub fn switch(&mut self, key: Value, cases: &[(u64, BasicBlock)], default: BasicBlock) {
        let mut cases = cases.to_vec();
        cases.sort_unstable();
        let mut worklist = vec![(self.block, cases.as_slice())];
        while let Some((block, cases)) = worklist.pop() {
            self.block = block;
            match *cases {
                [] => self.jump(default),
                [(case, target)] => {
                    let equal = self.compare_imm(Compare::Eq, key, case);
                    self.branch(equal, target, default);
                }
                _ => {
                    let (low, high) = cases.split_at(cases.len() / 2);
                    let below = self.new_block();
                    let above = self.new_block();
                    let is_below = self.compare_imm(Compare::LtU, key, high[0].0);
                    self.branch(is_below, below, above);
                    worklist.extend([(above, high), (below, low)]);
                }
            }
        }
    }

    /// Has `body` run only if `condition` holds, and goes on in a new block.
    pub fn when(&mut self, condition: Value, body: impl FnOnce(&mut Self)) {
        let inside = self.new_block();
        let after = self.new_block();
        self.branch(condition, inside, after);
        self.block = inside;
        body(self);
        self.jump(after);
        self.block = after;
    }

    /// Traps if `condition` holds, and otherwise goes on in a new block.
    pub fn trap_if(&mut self, condition: Value, trap: Trap) {
        let bad = self.new_block();
        let good = self.new_block();
        self.branch(condition, bad, good);
        self.function[bad].terminator = Terminator::Trap(trap);
        self.block = good;
    }
}

impl Function {
    /// Offers each reachable instruction to `rewrite`, definitions first, with a builder placed just before it.
    ///
    /// `None` keeps the instruction. `Some(values)` drops it, and its results become those values in all that follows.
    /// The callback may start new blocks: the rest of the old block goes wherever it leaves the builder.
    pub fn rewrite(&mut self, mut rewrite: impl FnMut(&mut Builder, &Instruction) -> Option<Values>) {
        let mut replaced: SecondaryMap<Value, Option<Value>> = SecondaryMap::new();
        for block in self.order() {
            let insts = std::mem::take(&mut self[block].insts);
            let mut terminator = std::mem::take(&mut self[block].terminator);
            let mut builder = Builder::new(self, block);
            for inst in insts {
                builder.function[inst].map_args(|arg| replaced[arg].unwrap_or(arg));
                let old = builder.function[inst].clone();
                builder.line = old.line;
                match rewrite(&mut builder, &old) {
                    Some(replacements) => {
                        for (&result, replacement) in old.results.iter().zip(replacements) {
                            replaced[result] = Some(replacement);
                        }
                    }
                    None => builder.function[builder.block].insts.push(inst),
                }
            }
            terminator.map_uses(|value| replaced[value].unwrap_or(value));
            builder.terminate(terminator);
        }
    }
}
