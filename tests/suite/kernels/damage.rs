//! Damages the cases, a word at a time. Whatever PTX comes in, lowering must refuse it or give well-formed IR.

use understudy_ir::lower::Program;
use understudy_ptx::image::Source;

use super::{FILES, case};

const ROUNDS: usize = 12;

/// Words that no case has, to go with those that they do have.
const ODD_WORDS: &str = " _ 0 -1 4294967296 9223372036854775807 1.5 .b128 .pred .v8 .param .const .b8 {} () test %tid";

/// Cuts before every dot and round all punctuation, so that modifiers and operands are words of their own.
fn words(text: &str) -> Vec<&str> {
    let in_word = |byte: u8| byte.is_ascii_alphanumeric() || b"_%$".contains(&byte) || !byte.is_ascii();
    let chunks = text.as_bytes().chunk_by(|&a, &b| (in_word(a) || a == b'.') && in_word(b));
    chunks.map(|chunk| str::from_utf8(chunk).unwrap_or("")).collect()
}

#[test]
fn damaged_ptx_is_refused_or_lowered_soundly() {
    let rounds = std::env::var("ROUNDS").map_or(ROUNDS, |rounds| rounds.parse().expect("ROUNDS is a number"));
    let texts: Vec<String> = FILES.iter().flat_map(|file| case::read(file)).flat_map(|case| case.modules()).collect();
    let mut spare: Vec<&str> = texts.iter().flat_map(|text| words(text)).collect();
    spare.sort_unstable();
    spare.dedup();
    let odd: Vec<&str> = ODD_WORDS.split(' ').collect();
    let mut random = (0..).map(|index| case::random(index) as usize);
    let mut pick = |count: usize| random.next().unwrap_or(0) % count;
    let (mut refused, mut lowered) = (0, 0);
    for text in &texts {
        let original = words(text);
        // The prologue is the same everywhere.
        let (start, end) = (text.find(".visible .entry").unwrap_or(0), text.find("%dx<16>").unwrap_or(0));
        let prologue = words(&text[..start]).len()..words(&text[..end]).len();
        let places: Vec<usize> =
            (0..original.len()).filter(|at| !prologue.contains(at) && original[*at].len() > 1).collect();
        for _ in 0..rounds {
            let (mut damaged, at) = (original.clone(), places[pick(places.len())]);
            let pool = [&spare, &odd, &original][pick(3)];
            let alike: Vec<&str> = pool.iter().copied().filter(|word| word.get(..1) == original[at].get(..1)).collect();
            let pool = if alike.is_empty() || pick(4) == 0 { pool } else { &alike };
            damaged[at] = pool[pick(pool.len())];
            let text = damaged.concat();
            let Ok(program) = Program::link(vec![Source { text: text.clone(), fuse: true }]) else { continue };
            for kernel in 0..program.kernels().len() {
                match program.lower(kernel) {
                    Ok(kernel) => {
                        understudy_ir::verify(&kernel).unwrap_or_else(|error| panic!("{error}\n{text}"));
                        lowered += 1;
                    }
                    Err(_) => refused += 1,
                }
            }
        }
    }
    assert!(refused > 100 && lowered > 100, "{refused} refused, {lowered} lowered");
}
