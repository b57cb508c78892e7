//! Reads one row of the table, after its macros have been expanded. A malformed row panics, and a test reads them all.

use super::form::{Form, FormSet, ModifierMask, Row, Slot};
use super::operand_rule::{AllowedValues, Flag, OperandKind, OperandRule, Quantity, TypeRule};
use crate::isa::Requirement;
use crate::types::Type;

/// `text` is what follows the row's name.
pub(super) fn add_row(set: &mut FormSet, text: &str) {
    let (modifiers, operands) = match text.strip_suffix("...") {
        Some(modifiers) => (modifiers, None),
        None => {
            let (modifiers, operands) = text.split_once(" :").expect("a row has ` :` or `...`");
            let operands = operands.split(',').filter(|operand| !operand.trim().is_empty());
            (modifiers, Some(operands.map(|operand| operand_rule(set, operand)).collect()))
        }
    };
    let spaced = modifiers.replace('{', " { ").replace('}', " } ").replace(';', " ; ");
    let forms = alternatives(set, &mut spaced.split_whitespace());
    set.rows.push(Row { forms, operands });
}

/// Reads `a b; c d` up to a closing brace or the end, and gives a form for each way of choosing.
fn alternatives<'t>(set: &mut FormSet, words: &mut impl Iterator<Item = &'t str>) -> Vec<Form> {
    let mut finished = Vec::new();
    let mut current = vec![Form::default()];
    while let Some(word) = words.next() {
        match word {
            "}" => break,
            ";" => finished.append(&mut std::mem::replace(&mut current, vec![Form::default()])),
            "{" => {
                let endings = alternatives(set, words);
                let starts = std::mem::take(&mut current);
                for start in &starts {
                    current.extend(endings.iter().map(|ending| joined(start, ending)));
                }
            }
            _ => {
                let ending = one_word(set, word);
                for form in &mut current {
                    *form = joined(form, &ending);
                }
            }
        }
    }
    finished.append(&mut current);
    finished
}

fn joined(start: &Form, ending: &Form) -> Form {
    Form {
        slots: [&start.slots[..], &ending.slots].concat(),
        allowed: start.allowed | ending.allowed,
        requirements: [&start.requirements[..], &ending.requirements].concat(),
        removals: [&start.removals[..], &ending.removals].concat(),
        variables: [&start.variables[..], &ending.variables].concat(),
    }
}

/// The part of a form that one word stands for.
fn one_word(set: &mut FormSet, word: &str) -> Form {
    let mut form = Form::default();
    if let Some(requirement) = word.strip_prefix("until@") {
        form.removals.push(Requirement::new(requirement));
    } else if let Some((variable, value)) = word.split_once('=') {
        form.variables.push((variable.parse().expect("a variable is one letter"), quantity(value)));
    } else if let Some((names, requirement)) = word.split_once('@')
        && (names.is_empty() || names.contains('&'))
    {
        form.requirements.push((mask(set, names.split_terminator('&')), Requirement::new(requirement)));
    } else {
        for choice in word.trim_end_matches('?').split('|') {
            let (name, requirement) = choice.split_once('@').unwrap_or((choice, ""));
            let bit = set.bit(name);
            form.allowed |= bit;
            if !requirement.is_empty() {
                form.requirements.push((bit, Requirement::new(requirement)));
            }
        }
        form.slots.push(Slot { choices: form.allowed, is_optional: word.ends_with('?') });
    }
    form
}

fn mask<'t>(set: &mut FormSet, names: impl Iterator<Item = &'t str>) -> ModifierMask {
    names.fold(0, |mask, name| mask | set.bit(name))
}

fn quantity(text: &str) -> Quantity {
    if let Some(divisor) = text.strip_prefix("n/") {
        return Quantity::Columns(divisor.parse().expect("a divisor"));
    }
    match (text.parse(), Type::from_name(text)) {
        (Ok(number), _) => Quantity::Number(number),
        (_, Some(ty)) => Quantity::Type(ty),
        _ => Quantity::Variable(text.parse().expect("a variable is one letter")),
    }
}

/// `kind:type*length`, and then further words.
fn operand_rule(set: &mut FormSet, text: &str) -> OperandRule {
    let mut words = text.split_whitespace();
    let head = words.next().expect("an operand has a kind");
    let (head, length) = head.split_once('*').map_or((head, None), |(head, length)| (head, Some(quantity(length))));
    let (kind, ty) = head.split_once(':').unwrap_or((head, "1"));
    let ty = match ty {
        "wide" => TypeRule::Wide,
        "address" => TypeRule::Address,
        _ => TypeRule::Given(quantity(ty)),
    };
    let kind = operand_kind(kind);
    let mut rule = OperandRule { kind, ty, length, flags: 0, values: None, condition: None, requirement: None };
    while let Some(word) = words.next() {
        if word == "if" {
            rule.condition = Some(mask(set, words.next().expect("modifiers follow `if`").split('|')));
        } else if let Some(requirement) = word.strip_prefix('@') {
            rule.requirement = Some(Requirement::new(requirement));
        } else if word.starts_with(|first: char| first.is_ascii_digit() || first == '-') {
            rule.values = Some(allowed_values(word));
        } else {
            rule.flags |= 1 << flag(word) as u32;
        }
    }
    rule
}

fn operand_kind(name: &str) -> OperandKind {
    match name {
        "d" => OperandKind::Destination,
        "a" => OperandKind::Source,
        "r" => OperandKind::Register,
        "i" => OperandKind::Immediate,
        "_" => OperandKind::Sink,
        "[1]" => OperandKind::Address(1),
        "[2]" => OperandKind::Address(2),
        "label" => OperandKind::Label,
        "targets" => OperandKind::BranchTargets,
        "call" => OperandKind::Call,
        "texture" => OperandKind::Image(Type::TexRef),
        "sampler" => OperandKind::Image(Type::SamplerRef),
        "surface" => OperandKind::Image(Type::SurfRef),
        "tensor" => OperandKind::TensorMap,
        _ => panic!("`{name}` is no kind of operand"),
    }
}

fn flag(name: &str) -> Flag {
    match name {
        "optional" => Flag::Optional,
        "wider" => Flag::Wider,
        "sink" => Flag::Sink,
        "symbol" => Flag::Symbol,
        "special" => Flag::Special,
        "packed" => Flag::Packed,
        "coordinates" => Flag::Coordinates,
        "longer" => Flag::Longer,
        "pred_too" => Flag::Predicate,
        "or_scalar" => Flag::Scalar,
        "power_of_two" => Flag::PowerOfTwo,
        "braces" => Flag::Braces,
        "or_predicate" => Flag::OrPredicate,
        "with_predicate" => Flag::WithPredicate,
        "minus" => Flag::Minus,
        "part" => Flag::Part,
        "halves" => Flag::Halves,
        "bytes" => Flag::Bytes,
        _ => panic!("`{name}` is no property of an operand"),
    }
}

/// `4|8|16`, `0..15`, or `0../32` for the multiples of 32.
fn allowed_values(text: &str) -> AllowedValues {
    let number = |text: &str| if text.is_empty() { i64::MAX } else { text.parse().expect("a number") };
    let range = |text: &str| {
        let (start, end) = text.split_once("..").unwrap_or((text, text));
        number(start)..=number(end)
    };
    let (ranges, multiple_of) = text.split_once('/').unwrap_or((text, "1"));
    AllowedValues { ranges: ranges.split('|').map(range).collect(), multiple_of: number(multiple_of) }
}
