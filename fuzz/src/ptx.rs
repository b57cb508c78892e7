//! PTX text, through the index, the parser, lowering and the passes. It must be refused or give well-formed IR.
//!
//! The seeds are the cases of `tests/kernels` and the forms of `tests/sweeps`.

#[allow(dead_code, reason = "only the text of the cases is needed")]
#[path = "../../tests/suite/kernels/case.rs"]
mod case;
#[allow(dead_code, reason = "only the text of the kernels is needed")]
#[path = "../../tests/suite/sweeps"]
mod sweeps {
    pub mod forms;
    pub mod kernels;
    pub mod operands;
}

use std::sync::LazyLock;

use understudy_ir::instrument::Instrumentation;
use understudy_ir::lower::{LowerOptions, Program};
use understudy_ir::simt::{fallback, vectorised};
use understudy_ir::{BlockShape, PipelineOptions, prepare};
use understudy_ptx::image::Source;
use understudy_testkit::files_in;

use crate::{FuzzTarget, Random, words};
use sweeps::forms::{self, Form, Role};
use sweeps::kernels::Batch;

pub const TARGET: FuzzTarget = FuzzTarget { seeds: || SEEDS.clone(), mutate, run };

/// Starts a further module, to be linked with those before it.
const NEXT_MODULE: &str = "\n// module\n";

/// Words that no seed has, to go with those that they do have.
const ODD_WORDS: &str = " _ 0 -1 32768 4294967295 4294967296 9223372036854775807 1.5 .b128 .pred .v8 .param .const .b8 \
                         {} () [] <9> test %tid \u{feff} \r /* \"";

static SEEDS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let cases = files_in("tests/kernels", "ptx").into_iter();
    let cases = cases.flat_map(|path| case::read(path.file_stem().unwrap().to_str().unwrap()));
    let files = files_in("tests/sweeps", "forms").into_iter();
    let mut forms: Vec<Form> = files.flat_map(|path| forms::parse(&std::fs::read_to_string(path).unwrap())).collect();
    // One for each instruction and number of operands: the changes will try the other modifiers.
    forms.dedup_by_key(|form| (form.code.split(['.', ' ']).next().map(str::to_owned), form.registers.len()));
    let alone = |form| Batch { inputs: Form::kinds(form, Role::Input), forms: vec![form] }.ptx();
    cases.map(|case| case.modules().join(NEXT_MODULE)).chain(forms.iter().map(alone)).map(String::into_bytes).collect()
});

/// Replaces or adds a word, or moves a statement: its own, or another seed's.
fn mutate(input: &mut Vec<u8>, random: &mut Random) {
    let other = random.among(&SEEDS);
    let by_words = random.below(3) != 0;
    let split = |text| if by_words { words(text) } else { text.split_inclusive(|byte| b";:".contains(byte)).collect() };
    let mut pieces = split(input);
    let pool = match random.below(5) {
        0 if by_words => ODD_WORDS.split(' ').map(str::as_bytes).collect(),
        0..3 if !pieces.is_empty() => pieces.clone(),
        _ => split(other),
    };
    // Most seeds start alike, so later places are preferred.
    let at = (0..3).map(|_| random.below(pieces.len())).max().unwrap_or(0);
    let at = (at..pieces.len()).find(|&at| pieces[at].len() > 1).unwrap_or(at);
    let start = pieces.get(at).map(|piece| piece[0]);
    // A replacement that starts with the same character is usually of the same kind: a modifier, a register.
    let alike: Vec<&[u8]> = pool.iter().copied().filter(|piece| piece.first().copied() == start).collect();
    let pool = if alike.is_empty() || random.below(4) == 0 { pool } else { alike };
    let new = *random.among(&pool);
    let inserts = random.below(if by_words { 8 } else { 2 }) == 0;
    let end = if inserts { at } else { pieces.len().min(at + 1) };
    pieces.splice(at..end, [new]);
    *input = pieces.concat();
}

fn run(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let sources = text.split(NEXT_MODULE).map(|text| Source { text: text.to_owned(), allows_contraction: true });
    let Ok(program) = Program::link(sources.collect()) else { return false };
    let addresses = vec![1 << 40; program.globals().len()];
    for global in program.globals() {
        assert!(global.initial_bytes(&addresses).len() as u64 <= global.size, "`{}` overflows", global.name);
    }
    let compiles = |index| {
        let all = Instrumentation { bounds: true, events: true, definedness: true, coverage: true };
        let is_checked = input.len().is_multiple_of(4);
        let lowered = if is_checked {
            program.lower_with(index, &LowerOptions { debug_info: Some(|_| false), instrumentation: Some(all) })
        } else {
            program.lower(index)
        };
        let Ok(mut kernel) = lowered.map_err(|error| error.to_string()) else { return false };
        prepare(&mut kernel, &PipelineOptions::new(Some(understudy_ir::Target::Avx2)))
            .unwrap_or_else(|error| panic!("{error}\n{text}"));
        fallback::FallbackPlan::new(kernel.entry());
        _ = vectorised::VectorisedPlan::new(kernel.entry(), BlockShape::Linear);
        true
    };
    // Every kernel is tried, so this must not stop at the first that compiles.
    (0..program.kernels().len()).filter(|&index| compiles(index)).count() > 0
}
