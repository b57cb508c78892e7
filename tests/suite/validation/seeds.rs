//! The valid modules that the mutator starts from. They are small, so that `ptxas` is quick.

use std::fs;

use understudy_testkit::{Nvcc, Product, files_in, repository};

use crate::{kernels, sweeps};

const MAX_SEED_BYTES: usize = 6000;

/// Samples, each with options for nvcc.
const SAMPLES: &[(&str, &[&str])] = &[
    ("atomics", &["-arch=sm_75"]),
    ("local_arrays", &["-arch=sm_80"]),
    ("printf", &["-arch=sm_86"]),
    ("recursion", &["-arch=sm_89", "-lineinfo"]),
    ("reduction", &["-arch=sm_90"]),
    ("symbols", &["-arch=sm_100"]),
];

/// A module with one statement on each line.
pub struct Seed {
    pub lines: Vec<String>,
    /// The indices of the lines that not all seeds of its family have.
    pub own_lines: Vec<usize>,
    pub digest: u64,
}

/// FNV-1a.
pub fn digest(text: &str) -> u64 {
    text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

impl Seed {
    pub fn text(&self) -> String {
        self.lines.join("\n") + "\n"
    }
}

/// The seeds, grouped by where they come from.
pub fn families() -> Vec<Vec<Seed>> {
    [sweep_forms(), kernel_cases(), listed_instructions(), compiled_samples()].into_iter().map(family).collect()
}

fn family(mut modules: Vec<String>) -> Vec<Seed> {
    modules.retain(|text| text.len() <= MAX_SEED_BYTES);
    let modules: Vec<Vec<String>> = modules.iter().map(|text| statements(text)).collect();
    let mut common = modules[0].clone();
    common.retain(|line| modules.iter().all(|lines| lines.contains(line)));
    let seed = |lines: Vec<String>| {
        let own_lines = (0..lines.len()).filter(|&index| !common.contains(&lines[index])).collect();
        Seed { digest: digest(&lines.concat()), lines, own_lines }
    };
    modules.into_iter().map(seed).collect()
}

fn statements(text: &str) -> Vec<String> {
    let code = text.lines().map(|line| line.split_once("//").map_or(line, |(code, _)| code));
    let statements = code.flat_map(|line| line.split_inclusive(';')).map(str::trim);
    statements.filter(|statement| !statement.is_empty()).map(|statement| statement.replace('\t', " ")).collect()
}

fn sweep_forms() -> Vec<String> {
    let mut modules = Vec::new();
    for file in files_in("tests/sweeps", "forms") {
        modules.extend(sweeps::one_module_per_form(&fs::read_to_string(file).unwrap()));
    }
    modules
}

/// Leaves out the cases that must be linked, with each other or with the device runtime.
fn kernel_cases() -> Vec<String> {
    let mut modules = Vec::new();
    for file in kernels::FILES.iter().filter(|&&file| file != "errors") {
        for case in kernels::case::read(file) {
            if let [module] = &case.modules()[..]
                && !module.contains("cuda")
            {
                modules.push(module.clone());
            }
        }
    }
    modules
}

/// Each line of the list is a version, a target and an instruction.
fn listed_instructions() -> Vec<String> {
    let folder = repository().join("tests/validation");
    let frame = fs::read_to_string(folder.join("frame.ptx")).unwrap();
    let list = fs::read_to_string(folder.join("instructions.txt")).unwrap();
    let module = |line: &str| {
        let (version, rest) = line.split_once(' ').expect("a version");
        let (target, instruction) = rest.split_once(' ').expect("a target");
        frame.replace("VERSION", version).replace("TARGET", target).replace("INSTRUCTION", instruction)
    };
    list.lines().map(module).collect()
}

/// A module for each kernel, with all of its program's variables and device functions.
fn compiled_samples() -> Vec<String> {
    let mut modules = Vec::new();
    for (name, flags) in SAMPLES {
        let file = Nvcc::new(format!("tests/samples/{name}.cu")).flags(flags.iter().copied()).build(Product::Ptx);
        let text = fs::read_to_string(file).unwrap();
        let parts: Vec<&str> = text.split_inclusive("\n}\n").collect();
        let kernel_start = |part: &str| part.find(".visible .entry").or_else(|| part.find(".entry"));
        for kept in (0..parts.len()).filter(|&index| kernel_start(parts[index]).is_some()) {
            let mut module = String::new();
            for (index, part) in parts.iter().enumerate() {
                module += &part[..kernel_start(part).filter(|_| index != kept).unwrap_or(part.len())];
            }
            modules.push(module);
        }
    }
    modules
}
