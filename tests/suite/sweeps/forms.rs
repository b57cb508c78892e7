//! Reads a `.forms` file: expands each line's families and finds each form's operands.
//!
//! `tests/sweeps/README.md` describes the notation.

use super::operands::OperandKind;

/// What a form does with one of its registers, told by the register's letter.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Input,
    Output,
    Temporary,
}

pub struct Register {
    /// A letter, and an index if it is part of a vector.
    pub name: String,
    pub role: Role,
    pub kind: OperandKind,
}

/// How far an approximate form may be from the hardware: either bound will do.
#[derive(Clone, Copy)]
pub struct Tolerance {
    pub ulps: u64,
    pub absolute: f64,
}

/// One typed instruction, or a short sequence of them.
pub struct Form {
    /// The form as written, after expansion: its name in messages and in the recorded answers.
    pub name: String,
    /// PTX in which `%a` stands for register `a`.
    pub code: String,
    /// In the order of their names.
    pub registers: Vec<Register>,
    pub tolerance: Option<Tolerance>,
    /// What is recorded in its place, since the recording GPU lacks the instruction.
    pub stand_in: Option<Box<Form>>,
}

impl Form {
    pub fn with_role(&self, role: Role) -> impl Iterator<Item = &Register> {
        self.registers.iter().filter(move |register| register.role == role)
    }

    pub fn kinds(&self, role: Role) -> Vec<OperandKind> {
        self.with_role(role).map(|register| register.kind).collect()
    }

    pub fn is_sequence(&self) -> bool {
        self.code.contains(';')
    }

    fn parse(line: &str) -> Form {
        if let Some((form, stand_in)) = line.split_once(" as ") {
            let stand_in = Form { name: line.to_owned(), ..Form::parse(stand_in) };
            return Form { name: line.to_owned(), stand_in: Some(Box::new(stand_in)), ..Form::parse(form) };
        }
        let (name, tolerance) = line.split_once(" ~ ").map_or((line, None), |(name, bound)| (name, Some(bound)));
        let mut code = String::new();
        let mut registers = Vec::new();
        let mut rest = name;
        while !rest.is_empty() {
            let (word, after) = rest.split_at(word_length(rest).max(1));
            rest = after;
            let is_modifier = code.ends_with('.');
            let role = if is_modifier { None } else { role_of(word) };
            let Some(role) = role else {
                code += word;
                continue;
            };
            let mut names = vec![word.to_owned()];
            let kind = take_word_after(':', &mut rest).map(OperandKind::named);
            if let Some(count) = take_word_after('*', &mut rest) {
                names =
                    (0..count.parse().expect("a vector's length")).map(|index: u8| format!("{word}{index}")).collect();
                code += &format!("{{%{}}}", names.join(", %"));
            } else {
                code += &format!("%{word}");
            }
            // Only the mention that has the kind declares the register.
            if let Some(kind) = kind {
                registers.extend(names.into_iter().map(|name| Register { name, role, kind }));
            }
        }
        registers.sort_by(|a, b| a.name.cmp(&b.name));
        let code = code.replace('<', "[").replace('>', "]");
        Form { name: name.to_owned(), code, registers, tolerance: tolerance.map(parse_tolerance), stand_in: None }
    }
}

fn word_length(text: &str) -> usize {
    text.find(|c: char| !c.is_ascii_alphanumeric()).unwrap_or(text.len())
}

fn take_word_after<'a>(mark: char, text: &mut &'a str) -> Option<&'a str> {
    let marked = text.strip_prefix(mark)?;
    let (word, rest) = marked.split_at(word_length(marked));
    *text = rest;
    Some(word)
}

fn role_of(word: &str) -> Option<Role> {
    match word {
        "a" | "b" | "c" | "e" => Some(Role::Input),
        "d" | "p" | "q" => Some(Role::Output),
        "t" | "u" | "v" => Some(Role::Temporary),
        _ => None,
    }
}

fn parse_tolerance(text: &str) -> Tolerance {
    let (ulps, absolute) = text.split_once(" ulp").expect("a bound starts with a count of ulps");
    let power = absolute.strip_prefix(" or 2^").map(|power| power.parse().expect("a power of two"));
    Tolerance { ulps: ulps.parse().expect("a count of ulps"), absolute: power.map_or(0.0, |power| 2f64.powi(power)) }
}

/// Every form of a file, in order.
pub fn parse(text: &str) -> Vec<Form> {
    let mut sets: Vec<(String, String)> = Vec::new();
    let mut forms = Vec::new();
    for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let line = sets.iter().fold(line.to_owned(), |line, (name, members)| line.replace(name, members));
        match line.split_once(" = ") {
            Some((name, members)) => sets.push((format!("${name}"), members.to_owned())),
            None => expand(&line, &mut forms),
        }
    }
    forms
}

/// Adds a form for each way of choosing from the line's families: `add.[s|u]32` gives `add.s32` and `add.u32`.
fn expand(line: &str, forms: &mut Vec<Form>) {
    let Some((before, rest)) = line.split_once('[') else {
        return forms.push(Form::parse(line));
    };
    let (family, after) = rest.split_once(']').unwrap_or_else(|| panic!("unclosed family in `{line}`"));
    let (variable, members) = family.split_once('=').map_or((None, family), |(name, members)| (Some(name), members));
    for member in members.split('|') {
        let after = variable.map_or(after.to_owned(), |name| after.replace(&format!("${name}"), member));
        expand(&format!("{before}{member}{after}"), forms);
    }
}
