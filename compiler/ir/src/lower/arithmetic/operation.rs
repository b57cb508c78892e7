//! One instruction being lowered, whose operands are terms: the first is its result and the rest are its sources.

use crate::Builder;
use crate::expand::terms::{Bits, Emit};
use crate::lower::operand::pair;
use crate::lower::{Context, Result, Ty, invalid};
use std::cell::RefCell;
use understudy_ptx::Operand;

pub(super) const WORDS: &[Ty] = &[Ty::U32, Ty::S32];
pub(super) const INTEGERS: &[Ty] = &[Ty::U16, Ty::S16, Ty::U32, Ty::S32, Ty::U64, Ty::S64];
pub(super) const BITS: &[Ty] = &[Ty::B16, Ty::B32, Ty::B64];

pub(super) struct Operation<'c, 'a, 'k> {
    context: RefCell<&'c mut Context<'a, 'k>>,
    opcode: &'static str,
    operands: &'a [Operand<'a>],
}

impl Emit for Operation<'_, '_, '_> {
    fn build(&self, build: &mut dyn FnMut(&mut Builder)) {
        build(&mut self.context.borrow_mut());
    }
}

impl<'c, 'a, 'k> Operation<'c, 'a, 'k> {
    pub fn new(context: &'c mut Context<'a, 'k>, opcode: &'static str) -> Self {
        Operation { operands: context.operands, context: RefCell::new(context), opcode }
    }

    pub fn opcode(&self) -> &'static str {
        self.opcode
    }

    pub fn flag(&self, name: &str) -> bool {
        self.context.borrow_mut().flag(name)
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Option<T> {
        self.context.borrow_mut().choice(choices)
    }

    pub fn required<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        self.context.borrow_mut().required(choices)
    }

    /// Takes the next type among the modifiers.
    pub fn ty(&self, allowed: &[Ty]) -> Result<Ty> {
        self.context.borrow_mut().next_type(allowed)
    }

    pub fn ty_among(&self, allowed: &[&[Ty]]) -> Result<Ty> {
        self.ty(&allowed.concat())
    }

    pub fn is_float(&self) -> bool {
        self.context.borrow().peek_type().is_some_and(Ty::is_float)
    }

    pub fn may_fuse(&self) -> bool {
        self.context.borrow().may_fuse()
    }

    pub fn carry(&self) -> Bits<'_> {
        Bits::new(self, self.context.borrow_mut().carry())
    }

    pub fn set_carry(&self, carry: Bits) {
        self.context.borrow_mut().set_carry(carry.value);
    }

    pub fn operand_count(&self) -> usize {
        self.operands.len()
    }

    /// Must come before any operand is used by its index.
    pub fn expect_operands(&self, count: usize) -> Result<()> {
        let found = self.operands.len();
        if found == count { Ok(()) } else { Err(invalid(format!("it takes {count} operands, not {found}"))) }
    }

    /// Only `cvt` may use registers wider than its types.
    fn allows_wider(&self) -> bool {
        self.opcode == "cvt"
    }

    pub fn read(&self, index: usize, ty: Ty) -> Result<Bits<'_>> {
        let (mut context, operand) = (self.context.borrow_mut(), &self.operands[index]);
        let value = if self.allows_wider() { context.read_wide(operand, ty) } else { context.read(operand, ty) };
        Ok(Bits::new(self, value?))
    }

    /// All the sources, which have these types.
    pub fn sources<const N: usize>(&self, types: [Ty; N]) -> Result<[Bits<'_>; N]> {
        self.expect_operands(N + 1)?;
        let sources: Vec<Bits> = (1..).zip(types).map(|(index, ty)| self.read(index, ty)).collect::<Result<_>>()?;
        Ok(std::array::from_fn(|index| sources[index]))
    }

    /// All the sources, which have one type.
    pub fn all_sources(&self, count: usize, ty: Ty) -> Result<Vec<Bits<'_>>> {
        self.expect_operands(count + 1)?;
        (1..=count).map(|index| self.read(index, ty)).collect()
    }

    pub fn write(&self, ty: Ty, result: Bits) -> Result<()> {
        let (mut context, operand) = (self.context.borrow_mut(), &self.operands[0]);
        if self.allows_wider() {
            context.write_wide(operand, ty, result.value)
        } else {
            context.write(operand, result.value)
        }
    }

    /// Writes `p` or `p|q`.
    pub fn write_pair<'t>(&self, first: Bits, second: impl FnOnce() -> Bits<'t>) -> Result<()> {
        let (p, q) = pair(&self.operands[0]);
        let second = q.map(|q| (q, second()));
        let mut context = self.context.borrow_mut();
        context.write(p, first.value)?;
        second.map_or(Ok(()), |(q, second)| context.write(q, second.value))
    }

    /// A video instruction's operand, without the minus that `vmad` allows.
    fn unsigned(&self, index: usize) -> &'a Operand<'a> {
        match &self.operands[index] {
            Operand::Minus(inner) if self.opcode == "vmad" && index > 0 => inner,
            operand => operand,
        }
    }

    pub fn is_negated(&self, index: usize) -> bool {
        matches!(self.operands[index], Operand::Minus(_))
    }

    /// The `b0` of a video instruction's `a.b0`.
    pub fn selector(&self, index: usize) -> Option<&'a str> {
        if let Some(Operand::Select(_, selector)) = (index < self.operands.len()).then(|| self.unsigned(index)) {
            Some(selector)
        } else {
            None
        }
    }

    /// A video instruction's source, whatever its sign and selector.
    pub fn read_whole(&self, index: usize) -> Result<Bits<'_>> {
        let mut context = self.context.borrow_mut();
        let value = match self.unsigned(index) {
            Operand::Select(name, _) => context.read_register(name, Ty::B32),
            operand => context.read(operand, Ty::B32),
        };
        Ok(Bits::new(self, value?))
    }

    /// Writes a video instruction's result, whatever its selector.
    pub fn write_whole(&self, result: Bits) -> Result<()> {
        match &self.operands[0] {
            Operand::Select(name, _) => self.context.borrow_mut().write_register(name, result.value),
            _ => self.write(Ty::B32, result),
        }
    }
}
