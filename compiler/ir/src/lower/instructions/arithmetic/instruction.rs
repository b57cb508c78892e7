//! An arithmetic instruction while it is lowered, with its operands as [expressions](crate::legalise::expr).
//!
//! Operand 0 is the destination, and the rest are the sources.

use std::cell::RefCell;

use understudy_ptx::Operand;

use crate::Builder;
use crate::legalise::expr::{IntExpr, SharedBuilder};
use crate::lower::context::LoweringContext;
use crate::lower::context::operand::split_pair;
use crate::lower::error::{Result, unexpected};
use crate::lower::types::PtxType;

pub(super) const WORD_TYPES: &[PtxType] = &[PtxType::U32, PtxType::S32];
pub(super) const INTEGER_TYPES: &[PtxType] =
    &[PtxType::U16, PtxType::S16, PtxType::U32, PtxType::S32, PtxType::U64, PtxType::S64];
pub(super) const BIT_TYPES: &[PtxType] = &[PtxType::B16, PtxType::B32, PtxType::B64];

/// Expressions share the builder, so this holds the context in a cell and its methods take `&self`. Those that read
/// modifiers are the [`LoweringContext`]'s of the same names.
pub(super) struct ArithmeticInst<'c, 'a, 'k> {
    context: RefCell<&'c mut LoweringContext<'a, 'k>>,
    pub opcode: &'static str,
    operands: &'a [Operand<'a>],
}

impl SharedBuilder for ArithmeticInst<'_, '_, '_> {
    fn lend(&self, action: &mut dyn FnMut(&mut Builder)) {
        action(&mut self.context.borrow_mut());
    }
}

impl<'c, 'a, 'k> ArithmeticInst<'c, 'a, 'k> {
    pub fn new(context: &'c mut LoweringContext<'a, 'k>, opcode: &'static str) -> Self {
        ArithmeticInst { operands: context.operands, context: RefCell::new(context), opcode }
    }

    pub fn take_flag(&self, name: &str) -> bool {
        self.context.borrow_mut().take_flag(name)
    }

    pub fn require_flag(&self, name: &str) -> Result<()> {
        self.context.borrow_mut().require_flag(name)
    }

    pub fn take_choice<T: Copy>(&self, choices: &[(&str, T)]) -> Option<T> {
        self.context.borrow_mut().take_choice(choices)
    }

    pub fn require_choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        self.context.borrow_mut().require_choice(choices)
    }

    pub fn take_type(&self, allowed: &[PtxType]) -> Result<PtxType> {
        self.context.borrow_mut().take_type(allowed)
    }

    /// Takes the next type, which must be in one of the lists.
    pub fn take_type_among(&self, allowed: &[&[PtxType]]) -> Result<PtxType> {
        self.take_type(&allowed.concat())
    }

    /// Whether the next type among the modifiers is a floating-point one.
    pub fn is_float(&self) -> bool {
        self.context.borrow().peek_type().is_some_and(PtxType::is_float)
    }

    /// Whether the module allows FMA contraction.
    pub fn allows_contraction(&self) -> bool {
        self.context.borrow().module.allows_contraction
    }

    pub fn carry(&self) -> IntExpr<'_> {
        IntExpr::new(self, self.context.borrow_mut().carry())
    }

    pub fn set_carry(&self, carry: IntExpr) {
        self.context.borrow_mut().set_carry(carry.value);
    }

    pub fn source_count(&self) -> usize {
        self.operands.len().saturating_sub(1)
    }

    /// Checks that there are a destination and `count` sources. It must come before any operand is used by its index.
    pub fn expect_sources(&self, count: usize) -> Result<()> {
        let expected = count + 1;
        if self.operands.len() != expected {
            return Err(unexpected(format!("it takes {expected} operands, not {}", self.operands.len())));
        }
        Ok(())
    }

    /// Only `cvt` may use registers wider than its types.
    fn allows_wider_registers(&self) -> bool {
        self.opcode == "cvt"
    }

    pub fn read(&self, index: usize, ty: PtxType) -> Result<IntExpr<'_>> {
        let operand = &self.operands[index];
        let mut cx = self.context.borrow_mut();
        let value = if self.allows_wider_registers() { cx.read_relaxed(operand, ty)? } else { cx.read(operand, ty)? };
        Ok(IntExpr::new(self, value))
    }

    /// All the sources, which have these types.
    pub fn sources<const N: usize>(&self, types: [PtxType; N]) -> Result<[IntExpr<'_>; N]> {
        self.expect_sources(N)?;
        let sources: Vec<IntExpr> = (1..).zip(types).map(|(index, ty)| self.read(index, ty)).collect::<Result<_>>()?;
        Ok(std::array::from_fn(|index| sources[index]))
    }

    /// All the sources, which are `count` of one type.
    pub fn source_list(&self, count: usize, ty: PtxType) -> Result<Vec<IntExpr<'_>>> {
        self.expect_sources(count)?;
        (1..=count).map(|index| self.read(index, ty)).collect()
    }

    pub fn write(&self, ty: PtxType, result: IntExpr) -> Result<()> {
        let d = &self.operands[0];
        let mut cx = self.context.borrow_mut();
        if self.allows_wider_registers() { cx.write_relaxed(d, ty, result.value) } else { cx.write(d, result.value) }
    }

    /// Writes `p` or `p|q`. `second` is computed only if there is a `q`.
    pub fn write_pair<'t>(&self, first: IntExpr, second: impl FnOnce() -> IntExpr<'t>) -> Result<()> {
        let (p, q) = split_pair(&self.operands[0]);
        let second = q.map(|q| (q, second()));
        let mut cx = self.context.borrow_mut();
        cx.write(p, first.value)?;
        if let Some((q, second)) = second {
            cx.write(q, second.value)?;
        }
        Ok(())
    }
}

/// The operands of the video instructions, which may have a selector (`a.b0`) and in `vmad` a minus.
impl<'a> ArithmeticInst<'_, 'a, '_> {
    pub fn is_negated(&self, index: usize) -> bool {
        matches!(self.operands[index], Operand::Minus(_))
    }

    fn without_minus(&self, index: usize) -> Option<&'a Operand<'a>> {
        match self.operands.get(index)? {
            Operand::Minus(inner) if self.opcode == "vmad" && index > 0 => Some(inner),
            operand => Some(operand),
        }
    }

    /// The `b0` of `a.b0`. The operand need not exist.
    pub fn selector(&self, index: usize) -> Option<&'a str> {
        match self.without_minus(index)? {
            Operand::Select(_, selector) => Some(selector),
            _ => None,
        }
    }

    /// Reads a source's whole word, whatever its minus and selector.
    pub fn read_whole(&self, index: usize) -> Result<IntExpr<'_>> {
        let mut cx = self.context.borrow_mut();
        let value = match self.without_minus(index).expect("the operands have been counted") {
            Operand::Select(name, _) => cx.read_register(name, PtxType::B32)?,
            operand => cx.read(operand, PtxType::B32)?,
        };
        Ok(IntExpr::new(self, value))
    }

    /// Writes the destination's whole word, whatever its selector.
    pub fn write_whole(&self, result: IntExpr) -> Result<()> {
        match &self.operands[0] {
            Operand::Select(name, _) => self.context.borrow_mut().write_register(name, result.value),
            _ => self.write(PtxType::B32, result),
        }
    }
}
