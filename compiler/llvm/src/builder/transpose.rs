//! AoS-SoA transposition of structures of four words, such as `float4`, in the shuffles that are cheap with AVX2.
//!
//! ```text
//! array of structures:    x0 y0 z0 w0  x1 y1 z1 w1  ...  x7 y7 z7 w7
//! structure of arrays:    x0 x1 ... x7,   y0 y1 ... y7,   z0 z1 ... z7,   w0 w1 ... w7
//! ```
//!
//! Those shuffles stay within the 128-bit halves of a register. So structures `i` and `i + 4` are paired in a register,
//! and four such registers are two 4 by 4 transpositions side by side.

use understudy_ir::Type;

use super::{LlvmBuilder, Val, WORD_BYTES, vector_length};

/// The words in a structure.
pub const FIELDS: u32 = 4;
/// The structures that are transposed at a time, and the words in a register.
pub const BATCH: u32 = 8;

// The indices of x86's shuffles, which count through two registers.
const UNPACK_LOW_WORDS: [u64; 8] = [0, 8, 1, 9, 4, 12, 5, 13];
const UNPACK_HIGH_WORDS: [u64; 8] = [2, 10, 3, 11, 6, 14, 7, 15];
const UNPACK_LOW_PAIRS: [u64; 8] = [0, 1, 8, 9, 4, 5, 12, 13];
const UNPACK_HIGH_PAIRS: [u64; 8] = [2, 3, 10, 11, 6, 7, 14, 15];
const LOW_HALVES: [u64; 8] = [0, 1, 2, 3, 8, 9, 10, 11];
const HIGH_HALVES: [u64; 8] = [4, 5, 6, 7, 12, 13, 14, 15];

impl<'c> LlvmBuilder<'c> {
    /// A vector for each field, from the words of a multiple of [`BATCH`] structures.
    pub fn aos_to_soa(&self, words: Val<'c>) -> Vec<Val<'c>> {
        let mut fields = vec![Vec::new(); FIELDS as usize];
        for batch in (0..vector_length(words).expect("it is a vector")).step_by((BATCH * FIELDS) as usize) {
            let structure = |index: u32| batch + index * FIELDS..batch + (index + 1) * FIELDS;
            let pairs =
                [0, 1, 2, 3].map(|index| self.shuffle(words, structure(index).chain(structure(index + BATCH / 2))));
            for (field, register) in fields.iter_mut().zip(self.transpose_halves(pairs)) {
                field.push(register);
            }
        }
        fields.iter().map(|registers| self.concat(registers)).collect()
    }

    /// The same from a structure at each of the addresses.
    pub fn load_structures(&self, addresses: impl Iterator<Item = Val<'c>>) -> Vec<Val<'c>> {
        let structure = self.vector_type(Type::B32, FIELDS);
        let structures: Vec<Val> = addresses.map(|address| self.load(structure, address, WORD_BYTES)).collect();
        self.aos_to_soa(self.concat(&structures))
    }

    /// The words of the structures, from a vector for each field.
    pub fn soa_to_aos(&self, fields: [Val<'c>; 4]) -> Val<'c> {
        let mut registers = Vec::new();
        for start in (0..vector_length(fields[0]).expect("it is a vector")).step_by(BATCH as usize) {
            let [a, b, c, d] = self.transpose_halves(fields.map(|field| self.shuffle(field, start..start + BATCH)));
            for halves in [LOW_HALVES, HIGH_HALVES] {
                registers.push(self.shuffle_registers(a, b, halves));
                registers.push(self.shuffle_registers(c, d, halves));
            }
        }
        self.concat(&registers)
    }

    /// Transposes the words in the low halves of four registers, and those in the high halves.
    fn transpose_halves(&self, [a, b, c, d]: [Val<'c>; 4]) -> [Val<'c>; 4] {
        let ab_low = self.shuffle_registers(a, b, UNPACK_LOW_WORDS);
        let ab_high = self.shuffle_registers(a, b, UNPACK_HIGH_WORDS);
        let cd_low = self.shuffle_registers(c, d, UNPACK_LOW_WORDS);
        let cd_high = self.shuffle_registers(c, d, UNPACK_HIGH_WORDS);
        [
            self.shuffle_registers(ab_low, cd_low, UNPACK_LOW_PAIRS),
            self.shuffle_registers(ab_low, cd_low, UNPACK_HIGH_PAIRS),
            self.shuffle_registers(ab_high, cd_high, UNPACK_LOW_PAIRS),
            self.shuffle_registers(ab_high, cd_high, UNPACK_HIGH_PAIRS),
        ]
    }

    fn shuffle_registers(&self, a: Val<'c>, b: Val<'c>, indices: [u64; 8]) -> Val<'c> {
        self.shuffle_two(a, b, self.int_vector(Type::B32, indices))
    }
}
