//! Mutates the sweeps' forms, to check that a wrong instruction is refused and never breaks the compiler.

use std::fs;

use understudy_ir::lower::Program;
use understudy_ptx::image::Source;

use super::forms::{self, Form, Role};
use super::kernels::Batch;

const WORDS: &[&str] = &[
    "pred", "b8", "u16", "s32", "b64", "b128", "f16", "bf16x2", "f32", "f64", "s16x2", "tf32", "sat", "ftz", "rz",
    "wide",
];

/// Variations of one instruction: a modifier dropped, replaced or added, and an operand dropped, added or replaced.
fn mutants(code: &str, seed: usize) -> Vec<String> {
    let (name, operands) = code.split_once(' ').unwrap();
    let parts: Vec<&str> = name.split('.').collect();
    let at = 1 + seed % (parts.len() - 1);
    let word = WORDS[seed / 3 % WORDS.len()];
    let with_modifiers =
        |new: &[&str]| format!("{} {operands}", [&parts[..at], new, &parts[at + 1..]].concat().join("."));
    let shorter = code.rsplit_once(',').unwrap().0;
    let odd = ["%a.b9", "-%a", "!%a", "{%a, %a}", "1.5", "_", "%a|%a"][seed % 7];
    let mut mutants = vec![with_modifiers(&[]), with_modifiers(&[word]), with_modifiers(&[word, parts[at]])];
    mutants.extend([name.to_owned(), shorter.to_owned(), format!("{code}, %a"), format!("{shorter}, {odd}")]);
    mutants
}

#[test]
fn mutated_instructions_are_refused_or_lowered_soundly() {
    let mut refused = 0;
    let mut lowered = 0;
    for name in ["integer", "bits", "compare", "float", "half", "convert", "video", "approximate"] {
        let forms = forms::parse(&fs::read_to_string(super::path(name, "forms")).unwrap());
        for (seed, mut form) in forms.into_iter().filter(|form| !form.is_sequence()).step_by(5).enumerate() {
            for mutant in mutants(&form.code, seed) {
                form.code = mutant;
                if is_accepted(&form) {
                    lowered += 1;
                } else {
                    refused += 1;
                }
            }
        }
    }
    assert!(refused > 4 * lowered && lowered > 0, "{refused} refused, {lowered} lowered");
}

fn is_accepted(form: &Form) -> bool {
    let text = Batch { inputs: form.kinds(Role::Input), forms: vec![form] }.ptx();
    let Ok(program) = Program::link(vec![Source { text, allows_contraction: true }]) else { return false };
    let Ok(mut kernel) = program.lower(0) else { return false };
    understudy_ir::prepare(&mut kernel, &understudy_ir::PipelineOptions::new(understudy_client::host_target()))
        .unwrap_or_else(|bug| panic!("`{}`: {bug}", form.code));
    true
}
