//! Seeded operands for the tests that compare a builtin's SIMD form with its reference.

/// An xorshift generator.
pub struct Random(pub u64);

impl Random {
    pub fn word(&mut self) -> u32 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 >> 32) as u32
    }

    pub fn below(&mut self, limit: u32) -> u32 {
        self.word() % limit
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u32) as usize]
    }

    /// A float with these numbers of bits. It is zero, or has a biased exponent of at most `spread` above `least`.
    pub fn float(&mut self, [exponent, fraction]: [u32; 2], least: u32, spread: u32) -> u32 {
        let power = (least + self.below(spread + 1)).min((1 << exponent) - 1);
        let size = power << fraction | (self.word() << (self.below(2) * self.below(fraction))) & ((1 << fraction) - 1);
        self.below(2) << (exponent + fraction) | if self.below(8) == 0 { 0 } else { size }
    }
}
