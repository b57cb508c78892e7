//! Gives random input to Understudy's readers, and random calls to its driver.
//!
//! Each [`FuzzTarget`] is run in two ways: by libFuzzer, for as long as one likes, and in CI from a fixed seed. Seeds
//! are made at the start of a run, so none is kept in the repository.

#[cfg(feature = "driver")]
pub mod api;
pub mod cache_entry;
pub mod image;
pub mod ptx;
pub mod suppressions;

use std::path::PathBuf;
use std::{env, fs};

/// One thing to fuzz.
pub struct FuzzTarget {
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Makes a small change that suits this kind of input.
    pub mutate: fn(&mut Vec<u8>, &mut Random),
    /// Panics at a finding. Gives whether the input was accepted.
    pub run: fn(&[u8]) -> bool,
}

impl FuzzTarget {
    /// Writes the seeds to the folder in `FUZZ_SEEDS`, and the words of those that are text beside it, as a dictionary.
    pub fn write_seeds(&self) {
        let Some(dir) = env::var_os("FUZZ_SEEDS").map(PathBuf::from) else { return };
        let seeds = (self.seeds)();
        fs::create_dir_all(&dir).unwrap();
        for (number, seed) in seeds.iter().enumerate() {
            fs::write(dir.join(format!("seed-{number}")), seed).unwrap();
        }
        let mut words: Vec<&[u8]> =
            seeds.iter().filter(|seed| !seed.contains(&0)).flat_map(|seed| words(seed)).collect();
        words.retain(|word| (3..64).contains(&word.len()));
        // A byte-order mark.
        words.push(b"\xef\xbb\xbf");
        words.sort_unstable();
        words.dedup();
        let entries: String = words.iter().map(|word| format!("\"{}\"\n", word.escape_ascii())).collect();
        fs::write(dir.with_extension("dict"), entries).unwrap();
    }
}

/// Defines what libFuzzer calls. Half of the mutations are libFuzzer's own, and half the target's.
#[macro_export]
macro_rules! for_libfuzzer {
    ($target:expr) => {
        libfuzzer_sys::fuzz_target!(init: $target.write_seeds(), |input: &[u8]| {
            ($target.run)(input);
        });

        libfuzzer_sys::fuzz_mutator!(|buffer: &mut [u8], size: usize, max_size: usize, seed: u32| {
            let mut random = $crate::Random(seed.into());
            if random.below(2) == 0 {
                return libfuzzer_sys::fuzzer_mutate(buffer, size, max_size);
            }
            let mut input = buffer[..size].to_vec();
            ($target.mutate)(&mut input, &mut random);
            input.truncate(max_size);
            buffer[..input.len()].copy_from_slice(&input);
            input.len()
        });
    };
}

/// A seeded generator of random numbers.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        (((self.0 ^ (self.0 >> 31)).wrapping_mul(0xbf58_476d_1ce4_e5b9)) >> 32) as usize % limit.max(1)
    }

    pub fn among<'a, T>(&mut self, choices: &'a [T]) -> &'a T {
        &choices[self.below(choices.len())]
    }

    pub fn bytes(&mut self, count: usize) -> Vec<u8> {
        (0..count).map(|_| self.below(256) as u8).collect()
    }
}

/// Cuts the input short, or gives one of its fields a value at an edge.
fn mutate_bytes(input: &mut Vec<u8>, random: &mut Random) {
    let at = random.below(input.len());
    let width = *random.among(&[0, 1, 1, 1, 2, 4, 4, 8]);
    if width == 0 {
        return input.truncate(at);
    }
    let values = [0, 1, u64::MAX, 1 << random.below(8 * width), input.len() as u64, random.below(256) as u64];
    let field = input.iter_mut().skip(at / width * width).take(width);
    for (byte, new) in field.zip(random.among(&values).to_le_bytes()) {
        *byte = new;
    }
}

/// Cuts before every dot and round all punctuation, so that PTX's modifiers and operands are words of their own.
fn words(text: &[u8]) -> Vec<&[u8]> {
    let in_word = |byte: u8| byte.is_ascii_alphanumeric() || b"_%$".contains(&byte) || !byte.is_ascii();
    text.chunk_by(|&a, &b| (in_word(a) || a == b'.') && in_word(b)).collect()
}
