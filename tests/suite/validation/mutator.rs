//! Makes one or two random changes to a valid module. It knows how PTX is spelt, and nothing of what is valid.

use std::collections::BTreeSet;

use super::seeds::{Seed, digest};
use crate::differential::generate::Random;

const TYPES: &str = "pred b8 b16 b32 b64 b128 u8 u16 u32 u64 s8 s16 s32 s64 f16 f16x2 bf16 bf16x2 tf32 f32 f64 u16x2 \
    s16x2 f32x2 e4m3x2";
const SPACES: &str = "reg param local shared global const shared::cta shared::cluster param::entry param::func";
const VECTORS: &str = "v2 v3 v4 v8";
const COMMON_MODIFIERS: &str = "rn rz rm rp rni rzi ftz sat approx full lo hi wide cc relu NaN uni sync aligned \
    volatile weak relaxed acquire release cta gpu sys cluster nc ca cg noftz satfinite";
const VERSIONS: &str = "3.2 4.0 4.3 5.0 6.0 6.2 6.3 6.4 6.5 6.6 7.0 7.1 7.2 7.3 7.4 7.5 7.6 7.7 7.8 8.0 8.1 8.2 8.3 \
    8.4 8.5 8.6 8.7 8.8 8.9 9.0";
const TARGETS: &str = "sm_30 sm_35 sm_50 sm_52 sm_53 sm_60 sm_61 sm_70 sm_72 sm_75 sm_77 sm_80 sm_86 sm_86a sm_87 \
    sm_89 sm_90 sm_90a sm_100 sm_100a sm_100f sm_103a sm_110a sm_120 sm_120a sm_120f sm_121 compute_80 sm_80,debug \
    sm_80,texmode_independent";
const CONSTANTS: &str = "0 1 -1 2 3 7 16 32 33 255 256 70000 0x100000000 1.5 0f3f800000 0d3ff0000000000000 WARP_SZ 1U";
const ODD_OPERANDS: &str = "_ %tid.x %ntid.y %tid %laneid %clock %clock64 %lanemask_lt %smid %cluster_ctarank nowhere";
/// `#` stands for the operand.
const OPERAND_WRAPPERS: &str = "[#] {#} {#,#} {#,#,#,#} !# -# #+4 [#+4] #.x #.b0 #.h1 #|# (#) #[1]";
const PUNCTUATION: &str = ", ; : { } [ ] ( ) < > + - | ! @ = . % \" é";
const DIRECTIVES: &str = ".visible .extern .weak .common .entry .func .align .ptr .noreturn .maxntid .reqntid .maxnreg \
    .minnctapersm .pragma .address_size .file .loc";
const TUNING: &[&str] = &[
    ".maxntid 128",
    ".maxntid 0",
    ".reqntid 32, 2",
    ".reqntid 32 .maxntid 32",
    ".maxnreg 64",
    ".minnctapersm 2",
    ".noreturn",
    ".explicitcluster",
    ".reqnctapercluster 2",
    ".maxclusterrank 4",
];
const STATEMENTS: &[&str] = &[
    ".const .b8 added[40000];",
    ".const .b8 added[70000];",
    ".shared .b8 added[50000];",
    ".global .u32 added[2] = {1, 2};",
    ".global .f32 added = 1;",
    ".local .u32 added;",
    ".reg .b32 added<2>;",
    ".param .b32 added;",
    ".extern .shared .b8 added[];",
    ".extern .func added();",
    ".func added() { ret; }",
    ".entry added(.param .b8 large[5000]) { ret; }",
    ".pragma \"nounroll\";",
    ".file 9 \"added.cu\"",
    ".address_size 64",
    "added:",
    "// caf\u{e9}",
];

pub struct Mutator {
    families: Vec<Vec<Seed>>,
    /// All that the seeds use.
    opcodes: Vec<String>,
    modifiers: Vec<String>,
}

/// A line that holds an instruction.
struct InstructionText {
    guard: String,
    opcode: String,
    modifiers: Vec<String>,
    operands: Vec<String>,
}

impl InstructionText {
    fn parse(line: &str) -> Option<InstructionText> {
        let line = line.strip_suffix(';')?;
        let (guard, rest) = if line.starts_with('@') { line.split_once(' ')? } else { ("", line) };
        let (mnemonic, operand_text) = rest.trim().split_once(' ').unwrap_or((rest.trim(), ""));
        if !mnemonic.starts_with(|letter: char| letter.is_ascii_lowercase()) || mnemonic.ends_with(':') {
            return None;
        }
        let mut depth = 0;
        let is_separator = |letter| {
            depth += i32::from("[{(".contains(letter)) - i32::from("]})".contains(letter));
            letter == ',' && depth == 0
        };
        let operands = operand_text.split(is_separator).map(str::trim).filter(|operand| !operand.is_empty());
        let mut words = mnemonic.split('.').map(str::to_owned);
        let opcode = words.next()?;
        let operands = operands.map(str::to_owned).collect();
        Some(InstructionText { guard: guard.to_owned(), opcode, modifiers: words.collect(), operands })
    }

    fn line(&self) -> String {
        let modifiers: String = self.modifiers.iter().map(|modifier| format!(".{modifier}")).collect();
        format!("{} {}{modifiers} {};", self.guard, self.opcode, self.operands.join(", ")).trim_start().to_owned()
    }
}

impl Mutator {
    pub fn new(families: Vec<Vec<Seed>>) -> Mutator {
        let mut opcodes = BTreeSet::new();
        let mut modifiers = BTreeSet::new();
        let lines = families.iter().flatten().flat_map(|seed| seed.own_lines.iter().map(|&index| &seed.lines[index]));
        for instruction in lines.filter_map(|line| InstructionText::parse(line)) {
            opcodes.insert(instruction.opcode);
            modifiers.extend(instruction.modifiers);
        }
        Mutator { families, opcodes: Vec::from_iter(opcodes), modifiers: Vec::from_iter(modifiers) }
    }

    /// The same number always gives the same module.
    pub fn mutant(&self, number: u64) -> String {
        let mut random = Random(number.wrapping_mul(0xd134_2543_de82_ef95));
        let family = choose(&mut random, &self.families);
        let seed = choose_stably(&mut random, family, |seed| seed.digest);
        let mut mutation = Mutation { mutator: self, seed, lines: seed.lines.clone(), random };
        let changes = if mutation.random.below(8) == 0 { 2 } else { 1 };
        for _ in 0..changes {
            let before = mutation.lines.clone();
            while mutation.lines == before {
                mutation.change();
            }
        }
        mutation.lines.join("\n") + "\n"
    }
}

fn choose<'a, T>(random: &mut Random, choices: &'a [T]) -> &'a T {
    &choices[random.below(choices.len() as u32) as usize]
}

/// Rendezvous hashing: a new test among the seeds changes few of the mutants that CI runs.
fn choose_stably<'a, T>(random: &mut Random, choices: &'a [T], key: impl Fn(&T) -> u64) -> &'a T {
    let salt = random.next();
    choices.iter().max_by_key(|choice| Random(key(choice) ^ salt).next()).expect("there is a choice")
}

/// Splits a line into names, numbers, words that begin with a dot, and single other characters, spaces among them.
fn tokens(line: &str) -> Vec<String> {
    let is_word = |letter: char| letter.is_ascii_alphanumeric() || "_$".contains(letter);
    let mut tokens: Vec<String> = Vec::new();
    for letter in line.chars() {
        match tokens.last_mut() {
            Some(last) if is_word(letter) && last.ends_with(|end| is_word(end) || ".%".contains(end)) => {
                last.push(letter);
            }
            _ => tokens.push(letter.into()),
        }
    }
    tokens
}

/// A mutant in the making. Its lines keep their indices: an added statement shares a line.
struct Mutation<'a> {
    mutator: &'a Mutator,
    seed: &'a Seed,
    lines: Vec<String>,
    random: Random,
}

impl Mutation<'_> {
    /// May leave the module as it was.
    fn change(&mut self) {
        match self.random.below(20) {
            0..=5 => self.change_instruction(Self::change_modifiers),
            6..=10 => self.change_instruction(Self::change_operands),
            11 => self.change_instruction(Self::change_opcode_or_guard),
            12..=14 => self.change_header(),
            15 | 16 => self.change_declaration(),
            17 => self.change_statements(),
            _ => self.change_token(),
        }
    }

    fn index(&mut self, length: usize) -> usize {
        self.random.below(length.max(1) as u32) as usize
    }

    fn word(&mut self, words: &str) -> String {
        self.random.pick(&Vec::from_iter(words.split_whitespace())).to_owned()
    }

    /// Mostly one of the seed's own lines.
    fn line_where(&mut self, fits: impl Fn(&str) -> bool) -> Option<usize> {
        let mut candidates = self.seed.own_lines.clone();
        if self.random.below(8) == 0 || !candidates.iter().any(|&index| fits(&self.lines[index])) {
            candidates = (0..self.lines.len()).collect();
        }
        candidates.retain(|&index| fits(&self.lines[index]));
        let at = self.index(candidates.len());
        candidates.get(at).copied()
    }

    /// Any name that the module has: of a register, variable, label or function.
    fn name(&mut self) -> String {
        let mut names = BTreeSet::new();
        for line in &self.lines {
            let operands = InstructionText::parse(line).map_or(line.clone(), |parsed| parsed.operands.join(","));
            let starts_name = |letter: char| letter.is_ascii_alphabetic() || "%$_".contains(letter);
            names.extend(tokens(&operands).into_iter().filter(|token| token.starts_with(starts_name)));
        }
        choose(&mut self.random, &Vec::from_iter(names)).clone()
    }

    fn change_instruction(&mut self, change: fn(&mut Self, &mut InstructionText)) {
        let Some(index) = self.line_where(|line| InstructionText::parse(line).is_some()) else { return };
        let mut instruction = InstructionText::parse(&self.lines[index]).expect("the line was chosen for this");
        let before = instruction.line();
        change(self, &mut instruction);
        if instruction.line() != before {
            self.lines[index] = instruction.line();
        }
    }

    fn modifier(&mut self) -> String {
        match self.random.below(8) {
            0..=2 => self.word(COMMON_MODIFIERS),
            3 => self.word(TYPES),
            4 => self.word(SPACES),
            5 => self.word(VECTORS),
            _ => choose_stably(&mut self.random, &self.mutator.modifiers, |word| digest(word)).clone(),
        }
    }

    /// Another type for a type, another state space for a state space, and so on.
    fn similar_modifier(&mut self, modifier: &str) -> String {
        let class = [TYPES, SPACES, VECTORS].into_iter().find(|class| class.split(' ').any(|word| word == modifier));
        match class {
            Some(class) => self.word(class),
            None => self.modifier(),
        }
    }

    /// Drops, doubles or swaps elements.
    fn rearrange(&mut self, list: &mut Vec<String>) {
        if list.is_empty() {
            return;
        }
        let at = self.index(list.len());
        let other = self.index(list.len());
        match self.random.below(3) {
            0 => drop(list.remove(at)),
            1 => list.insert(other, list[at].clone()),
            _ => list.swap(at, other),
        }
    }

    fn change_modifiers(&mut self, instruction: &mut InstructionText) {
        let modifiers = &mut instruction.modifiers;
        let at = self.index(modifiers.len());
        match self.random.below(3) {
            0 => self.rearrange(modifiers),
            1 if !modifiers.is_empty() => modifiers[at] = self.similar_modifier(&modifiers[at]),
            _ => modifiers.insert(self.index(modifiers.len() + 1), self.modifier()),
        }
    }

    fn operand(&mut self) -> String {
        match self.random.below(4) {
            0 => self.word(CONSTANTS),
            1 => self.word(ODD_OPERANDS),
            _ => self.name(),
        }
    }

    fn change_operands(&mut self, instruction: &mut InstructionText) {
        let operands = &mut instruction.operands;
        if operands.is_empty() {
            return operands.push(self.operand());
        }
        let at = self.index(operands.len());
        match self.random.below(8) {
            0 => self.rearrange(operands),
            1 => operands.insert(self.index(operands.len() + 1), self.operand()),
            2 => operands[at] = self.word(OPERAND_WRAPPERS).replace('#', &operands[at]),
            3..=5 if operands[at].starts_with(['{', '[', '(']) && operands[at].is_ascii() && operands[at].len() > 2 => {
                let (open, rest) = operands[at].split_at(1);
                let (inside, close) = rest.split_at(rest.len() - 1);
                let mut elements: Vec<String> = inside.split(',').map(str::to_owned).collect();
                if self.random.below(3) == 0 {
                    self.rearrange(&mut elements);
                } else {
                    let element = self.index(elements.len());
                    elements[element] = self.operand();
                }
                operands[at] = format!("{open}{}{close}", elements.join(","));
            }
            _ => operands[at] = self.operand(),
        }
    }

    fn change_opcode_or_guard(&mut self, instruction: &mut InstructionText) {
        match self.random.below(4) {
            0 => instruction.guard = format!("{}{}", self.word("@ @!"), self.name()),
            _ => {
                instruction.opcode = choose_stably(&mut self.random, &self.mutator.opcodes, |word| digest(word)).clone()
            }
        }
    }

    fn change_header(&mut self) {
        let (directive, values) = self.random.pick(&[(".version", VERSIONS), (".target", TARGETS)]);
        if let Some(index) = self.line_where(|line| line.starts_with(directive)) {
            self.lines[index] = format!("{directive} {}", self.word(values));
        }
    }

    fn change_declaration(&mut self) {
        let is_header = |line: &str| line.starts_with(".version") || line.starts_with(".target");
        let Some(index) = self.line_where(|line| line.starts_with('.') && !is_header(line)) else { return };
        let mut tokens = tokens(&self.lines[index]);
        let words: Vec<usize> = (0..tokens.len()).filter(|&at| tokens[at].len() > 1 || tokens[at] == "1").collect();
        let at = words.get(self.index(words.len())).copied().unwrap_or(0);
        tokens[at] = match (self.random.below(6), tokens[at].strip_prefix('.')) {
            (0, _) => format!("{} {}", self.word(DIRECTIVES), tokens[at]),
            (1, _) => format!("{} {}", self.random.pick(&[".v2", ".v4", ".align 4", ".align 3"]), tokens[at]),
            (2, Some(_)) => String::new(),
            (_, Some(word)) => format!(".{}", self.similar_modifier(word)),
            (_, None) if tokens[at].starts_with(|letter: char| letter.is_ascii_digit()) => self.word(CONSTANTS),
            (2, None) => format!("{}{}", tokens[at], self.word("[2] [] <2> =1")),
            (_, None) => self.name(),
        };
        self.lines[index] = tokens.concat();
    }

    fn change_statements(&mut self) {
        let at = self.index(self.lines.len());
        let other = self.index(self.lines.len());
        match self.random.below(6) {
            0 => self.lines[at].clear(),
            1 => self.lines[at] = format!("{0}\n{0}", self.lines[at]),
            2 => self.lines.swap(at, other),
            3 => {
                let is_body_start = |line: &str| line == "{" || line.ends_with(") {");
                if let Some(index) = self.line_where(is_body_start) {
                    self.lines[index].pop();
                    self.lines[index] += &format!("{} {{", self.random.pick(TUNING));
                }
            }
            choice => {
                let after_header = self.lines.iter().position(|line| line.starts_with(".address_size"));
                let at = after_header.filter(|_| choice == 4).unwrap_or(at);
                self.lines[at] += &format!("\n{}", self.random.pick(STATEMENTS));
            }
        }
    }

    fn change_token(&mut self) {
        let Some(index) = self.line_where(|line| !line.is_empty()) else { return };
        let mut tokens = tokens(&self.lines[index]);
        let at = self.index(tokens.len());
        match self.random.below(6) {
            0 | 1 => self.rearrange(&mut tokens),
            2 => tokens.insert(at, self.word(PUNCTUATION)),
            3 => tokens[at] = self.word(PUNCTUATION),
            4 => tokens[at] = self.operand(),
            _ => drop(tokens[at].pop()),
        }
        self.lines[index] = tokens.concat();
    }
}
