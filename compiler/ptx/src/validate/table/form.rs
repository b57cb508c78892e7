//! The forms of one instruction, and how its modifiers are matched against them.
//!
//! `ptxas` takes modifiers in any order, except that types, state spaces and layouts each keep their order among
//! themselves. So a form is a list of slots, each a set of modifiers, and a modifier goes to the first free slot that
//! has it. Sets are bit masks, so that most forms are ruled out by one test.

use rustc_hash::FxHashMap;

use super::operand_rule::{OperandRule, Quantity};
use crate::isa::{Isa, Requirement};
use crate::types::{Space, Type};

/// A set of the modifiers of one [`FormSet`].
pub(in crate::validate) type ModifierMask = u128;

/// The modifiers that `ptxas` lets an instruction repeat.
const REPEATABLE: &[&str] = &["sat", "satfinite", "uni", "cc", "sync", "approx", "relu", "NaN", "shiftamt"];

/// The modifiers that `ptxas` ignores in an instruction that has no use for them.
const IGNORED: &[&str] =
    &["finite", "infinite", "number", "notanumber", "normal", "subnormal", "b8x16", "b6x16_p32", "b4x16_p64"];

/// The types that only instructions name, which [`Type`] lacks.
const NARROW_TYPES: &[&str] = &[
    "b1",
    "s2",
    "u2",
    "s4",
    "u4",
    "e4m3",
    "e5m2",
    "e2m1",
    "e2m3",
    "e3m2",
    "e2m1x2",
    "e2m3x2",
    "e3m2x2",
    "ue8m0x2",
    "e2m1x4",
    "e2m3x4",
    "e3m2x4",
    "e4m3x4",
    "e5m2x4",
    "b8x16",
    "b6x16_p32",
    "b4x16_p64",
    "ue8m0",
    "ue4m3",
];

/// All the forms of one name.
#[derive(Default)]
pub(in crate::validate) struct FormSet {
    modifiers: FxHashMap<String, Modifier>,
    pub rows: Vec<Row>,
}

#[derive(Clone, Copy)]
struct Modifier {
    bit: ModifierMask,
    role: ModifierRole,
}

#[derive(Clone, Copy)]
enum ModifierRole {
    Type(Option<Type>),
    Space(Space),
    Layout,
    Repeatable,
    Other,
}

/// Forms that take the same operands.
pub(in crate::validate) struct Row {
    pub forms: Vec<Form>,
    /// `None` for a row that ends in `...`, which takes any operands and any further modifiers.
    pub operands: Option<Vec<OperandRule>>,
}

#[derive(Default)]
pub(in crate::validate) struct Form {
    pub(super) slots: Vec<Slot>,
    /// The union of the slots.
    pub(super) allowed: ModifierMask,
    /// Each applies if all of its modifiers are there.
    pub(super) requirements: Vec<(ModifierMask, Requirement)>,
    /// A module that meets one of these may no longer use the form.
    pub(super) removals: Vec<Requirement>,
    pub(super) variables: Vec<(char, Quantity)>,
}

#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub choices: ModifierMask,
    pub is_optional: bool,
}

/// The modifiers of one instruction in a module.
#[derive(Default)]
pub(in crate::validate) struct WrittenModifiers {
    in_order: Vec<Modifier>,
    mask: ModifierMask,
    /// Whether there is one that no form has.
    has_unknown: bool,
    /// The number that stands for the `*` in a shape such as `m64n*k16`.
    pub columns: u32,
}

/// Turns `m64n128k16` into `m64n*k16` and 128, if the number is one that a warp group's product may have.
fn shape_pattern(name: &str) -> Option<(String, u32)> {
    let (columns, depth) = name.strip_prefix("m64n")?.split_once('k')?;
    let columns: u32 = columns.parse().ok()?;
    ((8..=256).contains(&columns) && columns.is_multiple_of(8)).then(|| (format!("m64n*k{depth}"), columns))
}

impl ModifierRole {
    fn of(name: &str) -> ModifierRole {
        if let Some(space) = Space::from_name(name.split("::").next().unwrap_or(name)) {
            ModifierRole::Space(space)
        } else if Type::from_name(name).is_some() || NARROW_TYPES.contains(&name) {
            ModifierRole::Type(Type::from_name(name))
        } else if ["row", "col"].contains(&name) {
            ModifierRole::Layout
        } else if REPEATABLE.contains(&name) {
            ModifierRole::Repeatable
        } else {
            ModifierRole::Other
        }
    }
}

impl FormSet {
    /// The modifier's bit, which is allotted when it is first asked for.
    pub(super) fn bit(&mut self, name: &str) -> ModifierMask {
        if let Some(modifier) = self.modifiers.get(name) {
            return modifier.bit;
        }
        let bit = ModifierMask::checked_shl(1, self.modifiers.len() as u32).expect("the mask has room");
        self.modifiers.insert(name.to_owned(), Modifier { bit, role: ModifierRole::of(name) });
        bit
    }

    /// Overwrites `written`, so that one allocation serves all the instructions of a function.
    pub fn read(&self, names: &[&str], written: &mut WrittenModifiers) {
        written.in_order.clear();
        written.mask = 0;
        written.has_unknown = false;
        for &name in names {
            let modifier = self.modifiers.get(name).or_else(|| {
                let (pattern, columns) = shape_pattern(name)?;
                written.columns = columns;
                self.modifiers.get(&pattern)
            });
            match modifier {
                Some(&Modifier { bit, role: ModifierRole::Repeatable }) if written.has_any(bit) => {}
                Some(&modifier) => {
                    written.in_order.push(modifier);
                    written.mask |= modifier.bit;
                }
                None if self.ignores(name) => {}
                None => written.has_unknown = true,
            }
        }
    }

    fn ignores(&self, name: &str) -> bool {
        // In the instructions that take `.bf16`, it also overlooks the types that have no size.
        let is_unsized = ["pred", "texref", "samplerref", "surfref"].contains(&name);
        IGNORED.contains(&name) || (is_unsized && self.modifiers.contains_key("bf16"))
    }

    /// The modifiers of a set, with their dots.
    fn spell(&self, mask: ModifierMask) -> Vec<String> {
        let mut members: Vec<_> = self.modifiers.iter().filter(|(_, modifier)| modifier.bit & mask != 0).collect();
        members.sort_by_key(|(_, modifier)| modifier.bit);
        members.into_iter().map(|(name, _)| format!(".{name}")).collect()
    }

    /// Says why no form has the modifiers `names`.
    pub fn explain_mismatch(&self, names: &[&str]) -> String {
        let mut written = WrittenModifiers::default();
        for name in names {
            self.read(&[name], &mut written);
            if written.has_unknown {
                return format!("`.{name}` is not allowed");
            }
        }
        let forms = || self.rows.iter().flat_map(|row| &row.forms);
        self.read(names, &mut written);
        let missing = forms().filter_map(|form| form.empty_slots(&written)).min_by_key(|slots| slots.count_ones());
        if let Some(form) = forms().find(|form| missing.is_some() && form.empty_slots(&written) == missing) {
            let slot = form.slots[missing.unwrap_or_default().trailing_zeros() as usize];
            return format!("it needs one of {}", self.spell(slot.choices).join(" "));
        }
        for (index, name) in names.iter().enumerate() {
            self.read(&[&names[..index], &names[index + 1..]].concat(), &mut written);
            if forms().any(|form| form.empty_slots(&written) == Some(0)) {
                return format!("`.{name}` does not go with the other modifiers");
            }
        }
        "these modifiers do not go together".to_owned()
    }

    /// Checks that the module's version and target allow a form with the modifiers that were written.
    pub fn check_availability(&self, form: &Form, written: &WrittenModifiers, isa: Isa) -> Result<(), String> {
        for (modifiers, requirement) in &form.requirements {
            if written.mask & modifiers == *modifiers && !requirement.is_met_by(isa) {
                let names = format!("`{}`", self.spell(*modifiers).concat());
                return requirement.check(isa, if *modifiers == 0 { "this form" } else { &names });
            }
        }
        if form.removals.iter().any(|removal| removal.is_met_by(isa)) {
            return Err(format!("this form no longer exists in PTX {} for {}", isa.version, isa.target));
        }
        Ok(())
    }
}

impl Row {
    /// The forms that have exactly these modifiers.
    pub fn matching_forms(&self, written: &WrittenModifiers) -> impl Iterator<Item = &Form> {
        self.forms.iter().filter(|form| match self.operands {
            Some(_) => form.empty_slots(written) == Some(0),
            None => form.slots.iter().all(|slot| slot.is_optional || written.has_any(slot.choices)),
        })
    }
}

impl Form {
    /// Puts each modifier in a slot, and gives a bit for each required slot left empty. `None` if one has no slot.
    fn empty_slots(&self, written: &WrittenModifiers) -> Option<u32> {
        if written.has_unknown || written.mask & !self.allowed != 0 {
            return None;
        }
        let mut filled = 0u32;
        let mut after_type = 0;
        let mut after_space = 0;
        let mut after_layout = 0;
        for modifier in &written.in_order {
            let first = match modifier.role {
                ModifierRole::Type(_) => &mut after_type,
                ModifierRole::Space(_) => &mut after_space,
                ModifierRole::Layout => &mut after_layout,
                ModifierRole::Repeatable | ModifierRole::Other => &mut 0,
            };
            let fits = |&index: &usize| filled & (1 << index) == 0 && self.slots[index].choices & modifier.bit != 0;
            let index = (*first..self.slots.len()).find(fits)?;
            filled |= 1 << index;
            *first = index + 1;
        }
        let required = self.slots.iter().enumerate().map(|(index, slot)| u32::from(!slot.is_optional) << index);
        Some(required.sum::<u32>() & !filled)
    }

    /// Replaces a variable by its value in this form.
    pub fn resolve(&self, quantity: Quantity) -> Quantity {
        let Quantity::Variable(name) = quantity else { return quantity };
        self.variables.iter().find(|(variable, _)| *variable == name).expect("the form sets the variable").1
    }
}

impl WrittenModifiers {
    pub fn has_any(&self, mask: ModifierMask) -> bool {
        self.mask & mask != 0
    }

    /// The type with this number, from 1.
    pub fn ty(&self, number: u32) -> Option<Type> {
        let mut types = self.in_order.iter().filter_map(|modifier| match modifier.role {
            ModifierRole::Type(ty) => Some(ty),
            _ => None,
        });
        types.nth(number as usize - 1)?
    }

    /// The state space with this number, from 1. `None` means generic addressing.
    pub fn space(&self, number: u32) -> Option<Space> {
        let mut spaces = self.in_order.iter().filter_map(|modifier| match modifier.role {
            ModifierRole::Space(space) => Some(space),
            _ => None,
        });
        spaces.nth(number as usize - 1)
    }
}
