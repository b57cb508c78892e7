//! Turns groups of four words, such as `float4`s, into a vector for each field and back, in AVX2's cheap shuffles.

use understudy_ir::Type;

use super::{Code, Val, length};

impl<'c> Code<'c> {
    /// From the words of a multiple of eight groups.
    pub fn split_quads(&self, words: Val<'c>) -> Vec<Val<'c>> {
        let eights = (0..length(words).unwrap_or(0)).step_by(32).map(|start| {
            let pair = |group: u32| {
                [0, 16].into_iter().flat_map(move |half| (0..4).map(move |at| start + 4 * group + half + at))
            };
            self.transpose_halves([0, 1, 2, 3].map(|group| self.shuffle(words, pair(group))))
        });
        let eights: Vec<[Val; 4]> = eights.collect();
        (0..4).map(|field| self.concat(&eights.iter().map(|fields| fields[field]).collect::<Vec<_>>())).collect()
    }

    /// The same from a group at each of the addresses.
    pub fn load_quads(&self, addresses: impl Iterator<Item = Val<'c>>) -> Vec<Val<'c>> {
        let groups: Vec<Val> = addresses.map(|at| self.load(self.vector_type(Type::B32, 4), at, 4, false)).collect();
        self.split_quads(self.concat(&groups))
    }

    pub fn join_quads(&self, fields: [Val<'c>; 4]) -> Val<'c> {
        let mut registers = Vec::new();
        for start in (0..length(fields[0]).unwrap_or(0)).step_by(8) {
            let [a, b, c, d] = self.transpose_halves(fields.map(|field| self.shuffle(field, start..start + 8)));
            let (low, high) = ([0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]);
            registers.extend([
                self.pick(a, b, low),
                self.pick(c, d, low),
                self.pick(a, b, high),
                self.pick(c, d, high),
            ]);
        }
        self.concat(&registers)
    }

    /// Transposes the four words in the low halves of four registers, and those in the high halves.
    fn transpose_halves(&self, [a, b, c, d]: [Val<'c>; 4]) -> [Val<'c>; 4] {
        let [ab, cd] = [(a, b), (c, d)].map(|(x, y)| {
            [[0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]].map(|words| self.pick(x, y, words))
        });
        let halves = [[0, 1, 8, 9, 4, 5, 12, 13], [2, 3, 10, 11, 6, 7, 14, 15]];
        std::array::from_fn(|index| self.pick(ab[index / 2], cd[index / 2], halves[index % 2]))
    }

    fn pick(&self, a: Val<'c>, b: Val<'c>, words: [u64; 8]) -> Val<'c> {
        self.shuffle_by(a, b, self.ints(Type::B32, words))
    }
}
