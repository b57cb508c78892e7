//! Reads the files in `tests/kernels` and makes a module of each case. `tests/kernels/README.md` has the format.

use std::fmt::Write;
use std::fs;
use std::path::PathBuf;

use understudy_ir::simt::vectorised::LARGE_KERNEL;
use understudy_testkit::repository;

/// The words in each part of the input.
const PART_WORDS: u32 = 4096;

/// A part of the input, which holds random numbers of one type.
struct InputPart {
    /// The prefix of the registers that are loaded from it.
    prefix: &'static str,
    /// The bits of a random word that are kept, and those that are set, to make floats of moderate size.
    keep: u32,
    set: u32,
}

const INPUT_PARTS: [InputPart; 6] = [
    InputPart { prefix: "%x", keep: u32::MAX, set: 0 },
    InputPart { prefix: "%hx", keep: 0x9fff_9fff, set: 0x2000_2000 },
    InputPart { prefix: "%bx", keep: 0x83ff_83ff, set: 0x3c00_3c00 },
    InputPart { prefix: "%fx", keep: 0x83ff_ffff, set: 0x3c00_0000 },
    InputPart { prefix: "%ex", keep: 0xbfbf_bfbf, set: 0 },
    InputPart { prefix: "%dx", keep: 0x807f_ffff, set: 0x3f80_0000 },
];

#[derive(Clone, Default)]
pub struct Case {
    pub name: String,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: u32,
    /// How many registers, from `%r0`, each thread gives as its result.
    pub words: u32,
    /// How many words of `%mem` belong to the result.
    pub memory: u32,
    pub cooperative: bool,
    /// It poisons its process, and so needs its own.
    pub faults: bool,
    /// The outcome, for a case in which we differ from NVIDIA's driver by design.
    pub expect: Option<String>,
    /// What our standard error must hold.
    pub says: Vec<String>,
    /// Its kernel is padded until the compiler takes it for a large one.
    pub is_large: bool,
    target: String,
    variants: Vec<String>,
    text: String,
}

pub fn folder() -> PathBuf {
    repository().join("tests/kernels")
}

pub fn random(index: u32) -> u32 {
    let mixed = (u64::from(index) + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ (mixed >> 31)).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32) as u32
}

pub fn input() -> Vec<u32> {
    let word = |index: u32| {
        let InputPart { keep, set, .. } = INPUT_PARTS[(index / PART_WORDS) as usize];
        random(index) & keep | set
    };
    (0..PART_WORDS * INPUT_PARTS.len() as u32).map(word).collect()
}

pub fn read(file: &str) -> Vec<Case> {
    let text = fs::read_to_string(folder().join(file).with_extension("ptx")).expect("the file of cases is readable");
    let mut cases: Vec<Case> = Vec::new();
    for line in text.lines() {
        let directive = line.strip_prefix("// ").and_then(|line| line.split_once(": "));
        match (directive, cases.last_mut()) {
            (Some(("case", heading)), _) => cases.push(Case::new(heading)),
            (Some(("with", values)), Some(case)) => case.variants.push(values.into()),
            (Some(("says", text)), Some(case)) => case.says.push(text.into()),
            (Some(("expect", outcome)), Some(case)) => case.expect = Some(outcome.into()),
            (_, Some(case)) => writeln!(case.text, "{line}").unwrap(),
            (_, None) => {}
        }
    }
    cases.into_iter().flat_map(Case::instances).collect()
}

impl Case {
    fn new(heading: &str) -> Case {
        let mut words = heading.split_whitespace();
        let name = words.next().expect("a case has a name").into();
        let mut case =
            Case { name, grid: [1; 3], block: [32, 1, 1], words: 1, target: "sm_86".into(), ..Case::default() };
        for option in words {
            let (key, value) = option.split_once('=').unwrap_or((option, ""));
            let number = |text: &str| text.parse().unwrap_or_else(|_| panic!("bad option `{option}`"));
            let shape = || std::array::from_fn(|axis| value.split(',').nth(axis).map_or(1, number));
            match key {
                "grid" => case.grid = shape(),
                "block" => case.block = shape(),
                "shared" => case.dynamic_shared = number(value),
                "words" => case.words = number(value),
                "memory" => case.memory = number(value),
                "target" => case.target = value.into(),
                "cooperative" => case.cooperative = true,
                "faults" => case.faults = true,
                _ => panic!("unknown option `{option}`"),
            }
        }
        case
    }

    /// One case for each `// with:` line, or this one if there is none.
    fn instances(self) -> Vec<Case> {
        let instance = |variant: &String| {
            let values: Vec<&str> = variant.split(" | ").collect();
            let fill = |text: &String| {
                values.iter().zip(1..).fold(text.clone(), |text, (value, n)| text.replace(&format!("${n}"), value))
            };
            let name = format!("{} {}", self.name, values[0]);
            let says = self.says.iter().map(fill).collect();
            Case { name, says, text: fill(&self.text), ..self.clone() }
        };
        if self.variants.is_empty() { vec![self.clone()] } else { self.variants.iter().map(instance).collect() }
    }

    pub fn threads(&self) -> u32 {
        self.grid.iter().chain(&self.block).product()
    }

    /// The PTX of the case: several modules if they are to be linked.
    pub fn modules(&self) -> Vec<String> {
        let header = format!(".version 8.8\n.target {}\n.address_size 64\n", self.target);
        let text = expand_ranges(&self.text);
        let text = match text.split_once("// body\n") {
            Some((declarations, body)) => declarations.to_owned() + &self.kernel(body),
            None if text.contains(".entry") => text,
            None => self.kernel(&text),
        };
        let complete = |text: &str| if text.contains(".version") { text.into() } else { header.clone() + text };
        text.split("// module\n").map(complete).collect()
    }

    /// Wraps a body in the kernel `test`, which loads its inputs and stores its results.
    fn kernel(&self, body: &str) -> String {
        let mut text = include_str!("prologue.ptx").replace("WORDS", &self.words.to_string());
        for (InputPart { prefix, .. }, part) in INPUT_PARTS.iter().zip(0..) {
            let (ty, bytes) = if *prefix == "%dx" { ("b64", 8) } else { ("b32", 4) };
            writeln!(text, ".reg .{ty} {prefix}<16>;").unwrap();
            for n in (0..16).filter(|n| body.contains(&format!("{prefix}{n}"))) {
                writeln!(text, "ld.global.{ty} {prefix}{n}, [%row+{}];", part * PART_WORDS * 4 + n * bytes).unwrap();
            }
        }
        text.extend((0..self.words).map(|n| format!("mov.b32 %r{n}, 0;\n")));
        writeln!(text, "{body}END:").unwrap();
        text.extend((0..self.words).map(|n| format!("st.global.b32 [%out+{}], %r{n};\n", n * 4)));
        if self.is_large {
            text += "setp.ne.u64 %p0, %in, 0; @%p0 ret; cvt.u32.u64 %n0, %mem;\n";
            text += &"mad.lo.u32 %n0, %n0, %n0, 1;\n".repeat(LARGE_KERNEL);
            text += "st.global.b32 [%out], %n0;\n";
        }
        text + "}\n"
    }
}

/// Writes `%r0..2` out as `%r0, %r1, %r2`.
fn expand_ranges(text: &str) -> String {
    let digit = |letter: char| letter.is_ascii_digit();
    let mut pieces = text.split("..");
    let mut out = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let register = out[out.rfind('%').unwrap_or(0)..].to_owned();
        let rest = piece.trim_start_matches(digit);
        let prefix = register.trim_end_matches(digit);
        match (register[prefix.len()..].parse::<u32>(), piece[..piece.len() - rest.len()].parse::<u32>()) {
            (Ok(first), Ok(last)) => out.extend((first + 1..=last).map(|n| format!(", {prefix}{n}"))),
            _ => panic!("`..` must stand between a register and a number, not before `{piece}`"),
        }
        out += rest;
    }
    out
}
