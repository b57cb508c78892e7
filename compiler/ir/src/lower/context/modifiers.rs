//! Reading an instruction's modifiers, which are spelt here without their dots.
//!
//! Reading a modifier takes it out of the instruction's list. Any that is left at the end makes the instruction
//! unsupported, so none is silently ignored. Modifiers of one kind are taken in the order in which they are written.

use super::LoweringContext;
use crate::lower::error::{Result, unexpected};
use crate::lower::types::PtxType;

impl<'a> LoweringContext<'a, '_> {
    /// Takes the first modifier that `parse` understands.
    pub fn take_modifier<T>(&mut self, mut parse: impl FnMut(&'a str) -> Option<T>) -> Option<T> {
        let (at, value) = self.modifiers.iter().enumerate().find_map(|(at, &name)| Some((at, parse(name)?)))?;
        self.modifiers.remove(at);
        Some(value)
    }

    /// Takes the first modifier that is one of `choices`, and gives the value beside it.
    pub fn take_choice<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        self.take_modifier(|modifier| choices.iter().find(|(name, _)| *name == modifier).map(|&(_, value)| value))
    }

    /// Like [`LoweringContext::take_choice`], where the instruction must have one.
    pub fn require_choice<T: Copy>(&mut self, choices: &[(&str, T)]) -> Result<T> {
        let names = choices.iter().map(|&(name, _)| name);
        self.take_choice(choices).ok_or_else(|| unexpected(format!("it needs one of {}", with_dots(names))))
    }

    /// Takes the modifier `name`, and says whether it was there.
    pub fn take_flag(&mut self, name: &str) -> bool {
        self.take_choice(&[(name, ())]).is_some()
    }

    /// Takes the modifier `name`, which the instruction must have.
    pub fn require_flag(&mut self, name: &str) -> Result<()> {
        self.require_choice(&[(name, ())])
    }

    /// Takes every modifier that is among `hints`, which must have no effect on results.
    pub fn ignore(&mut self, hints: &[&str]) {
        self.modifiers.retain(|name| !hints.contains(name));
    }

    /// Takes the next type, which must be one of `allowed`.
    pub fn take_type(&mut self, allowed: &[PtxType]) -> Result<PtxType> {
        let found = self.take_modifier(PtxType::from_name).filter(|ty| allowed.contains(ty));
        let names = allowed.iter().map(|ty| ty.name());
        found.ok_or_else(|| unexpected(format!("its type must be one of {}", with_dots(names))))
    }

    /// The next type, without taking it.
    pub fn peek_type(&self) -> Option<PtxType> {
        self.modifiers.iter().copied().find_map(PtxType::from_name)
    }
}

fn with_dots<'n>(names: impl Iterator<Item = &'n str>) -> String {
    names.map(|name| format!(".{name}")).collect::<Vec<_>>().join(" ")
}
