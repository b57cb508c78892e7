//! The operands that a form is swept over: edge values first, then seeded random ones.
//!
//! They depend on nothing but the kinds of the form's inputs, and the recorded answers depend on them: any change
//! here needs a new recording.

/// Cases per form.
pub const CASES: usize = 2048;

/// A binary floating-point format.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FloatFormat {
    exponent: u32,
    fraction: u32,
}

const E4M3: FloatFormat = FloatFormat { exponent: 4, fraction: 3 };
const E5M2: FloatFormat = FloatFormat { exponent: 5, fraction: 2 };
const F16: FloatFormat = FloatFormat { exponent: 5, fraction: 10 };
const BF16: FloatFormat = FloatFormat { exponent: 8, fraction: 7 };
const F32: FloatFormat = FloatFormat { exponent: 8, fraction: 23 };
pub const F64: FloatFormat = FloatFormat { exponent: 11, fraction: 52 };

fn ones(count: u32) -> u64 {
    u64::MAX.checked_shr(64 - count).unwrap_or(0)
}

impl FloatFormat {
    pub fn bits(self) -> u32 {
        1 + self.exponent + self.fraction
    }

    pub fn sign(self) -> u64 {
        1 << (self.bits() - 1)
    }

    fn bias(self) -> i64 {
        ones(self.exponent - 1) as i64
    }

    fn infinity(self) -> u64 {
        ones(self.exponent) << self.fraction
    }

    /// The bits of `2^power`, held within the format's range.
    fn power(self, power: i64) -> u64 {
        ((power + self.bias()).clamp(0, 2 * self.bias()) as u64) << self.fraction
    }

    /// The position of a number's magnitude among those of its format, or among those that are not subnormal.
    pub fn rank(self, bits: u64, flushed: bool) -> u64 {
        (bits & (self.sign() - 1)).saturating_sub(if flushed { ones(self.fraction) } else { 0 })
    }

    pub fn value(self, bits: u64) -> f64 {
        let magnitude = bits & (self.sign() - 1);
        let exponent = (magnitude >> self.fraction) as i64;
        let fraction = (bits & ones(self.fraction)) as f64 / (1u64 << self.fraction) as f64;
        let scale = |exponent: i64| f64::from_bits(F64.power(exponent - self.bias()));
        let value = match exponent {
            _ if magnitude > self.infinity() => f64::NAN,
            _ if magnitude == self.infinity() => f64::INFINITY,
            0 => fraction * scale(1),
            _ => (1.0 + fraction) * scale(exponent),
        };
        if bits & self.sign() == 0 { value } else { -value }
    }

    /// A number of this format close to `value`.
    fn near(self, value: f64) -> u64 {
        let bits = if value.is_finite() { value.to_bits() } else { 0 };
        let power = (bits >> 52 & 0x7ff) as i64 - F64.bias();
        ((bits >> 63) * self.sign()) | self.power(power) | (bits & ones(52)) >> (52 - self.fraction)
    }

    /// Zero, the ends of the subnormal and normal ranges, the neighbours of 1, infinity and NaNs, with both signs.
    fn edges(self) -> Vec<u64> {
        let normal = 1 << self.fraction;
        let one = self.power(0);
        let half = 1 << (self.fraction - 1);
        let tiny = self.power(-i64::from(self.fraction) - 1);
        let large = self.power(self.bias());
        let finite = [0, 1, normal - 1, normal, tiny, one - normal, one - 1, one, one + 1, one + half, large];
        let infinity = self.infinity();
        let rest = [infinity - 1, infinity, infinity + half, infinity + 5, infinity + half + half / 2 + 3];
        finite.into_iter().chain(rest).flat_map(|bits| [bits, bits | self.sign()]).collect()
    }

    fn named(name: &str) -> Option<FloatFormat> {
        let formats = [("e4m3", E4M3), ("e5m2", E5M2), ("f16", F16), ("bf16", BF16), ("f32", F32), ("f64", F64)];
        formats.into_iter().find(|&(known, _)| known == name).map(|(_, format)| format)
    }

    /// A factor or an addend of a long sum of products. One infinity would hide all the other terms, so each warp
    /// keeps to one style, in which products and addends are of a size.
    fn term(self, random: &mut SplitMix64, warp: usize, is_factor: bool) -> u64 {
        let extreme = if is_factor { self.bias() / 2 } else { self.bias() };
        let sign = random.below(2) * self.sign();
        // The styles: a wide range, underflow, overflow, subnormal factors, mostly zeros, some edge values, or near 1.
        let power = match warp % 8 {
            1 => random.between(-14, 7),
            2 => random.between(-2 - i64::from(self.fraction.min(10)), 1) - extreme,
            3 => random.between(-3, 0) + extreme,
            4 if is_factor && random.below(2) == 0 => random.between(0, 1) - self.bias(),
            4 if !is_factor => return sign,
            5 | 6 if random.below(4) > 0 => {
                return if warp % 16 == 5 { self.sign() * u64::from(!is_factor) } else { sign };
            }
            7 if random.below(12) == 0 => return random.pick(&self.edges()) & ones(self.bits()),
            _ => random.between(-2, 2),
        };
        sign | self.power(power) | random.next() & ones(self.fraction)
    }

    /// A random number of this format. `earlier` holds the case's operands so far, where they are of this format.
    fn random(self, random: &mut SplitMix64, earlier: &[u64]) -> u64 {
        let fraction = match random.below(5) {
            // Short fractions and their neighbours lie on and beside the ties of narrower formats.
            0 | 1 => random.next() << random.below(self.fraction.into()) << random.below(2),
            2 => u64::MAX << random.below(self.fraction.into()),
            _ => random.next(),
        } & ones(self.fraction);
        // The powers of two at which some format or integer type changes its behaviour.
        let limits = [-149, -133, -126, -24, -16, -14, -9, -6, 7, 8, 15, 16, 23, 31, 32, 52, 63, 64, 127];
        let power = match random.below(10) {
            0 => random.between(-self.bias(), self.bias()),
            1 => random.between(0, 2) - self.bias(),
            2 | 3 => random.pick(&limits) + random.between(-1, 0),
            4 => random.between(-30, 66),
            _ => random.between(-4, 7),
        };
        let sign = random.below(2) * self.sign();
        let value = |bits: &u64| self.value(*bits);
        // Some operands are chosen to cancel the earlier ones, or to bring a result to the edge of the subnormals.
        let bits = match (random.below(8), earlier) {
            (0, [a]) => a ^ sign,
            (1, [a]) => self.near(self.value(1 << self.fraction) / value(a)),
            (2, [a]) => self.near(value(a) / self.value(1 << self.fraction)),
            (0..3, [a, b]) => self.near(-value(a) * value(b)),
            (3, [_, _]) => sign | random.below(3),
            _ => sign | self.power(power) | fraction,
        };
        bits.wrapping_add_signed(random.pick(&[0, 0, 0, 0, 1, -1])) & ones(self.bits())
    }
}

/// What a register holds, and so which values are worth trying.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum OperandKind {
    Predicate,
    Integer(u32),
    Float(FloatFormat),
    Pair(FloatFormat),
    /// Bytes and half words side by side in 32 bits.
    Packed,
    /// A shift count, or a bit field's position or length.
    Count,
    /// 0 to 31.
    Lane,
    /// -32 to 32.
    Offset,
    /// A register full of a matrix product's factors or addends.
    Terms {
        format: FloatFormat,
        are_factors: bool,
    },
}

impl OperandKind {
    pub fn named(name: &str) -> OperandKind {
        let format = |suffix: &str| name.strip_suffix(suffix).and_then(FloatFormat::named);
        if let Some(terms) = format("factor").or(format("sum")) {
            return OperandKind::Terms { format: terms, are_factors: name.ends_with("factor") };
        }
        match name {
            "pred" => OperandKind::Predicate,
            "u8" | "s8" | "b16" | "u16" | "s16" => OperandKind::Integer(16),
            "b32" | "u32" | "s32" => OperandKind::Integer(32),
            "b64" | "u64" | "s64" => OperandKind::Integer(64),
            "packed" => OperandKind::Packed,
            "count" => OperandKind::Count,
            "lane" => OperandKind::Lane,
            "offset" => OperandKind::Offset,
            _ => (format("").map(OperandKind::Float).or(format("x2").map(OperandKind::Pair)))
                .unwrap_or_else(|| panic!("`{name}` is no kind of operand")),
        }
    }

    /// The width in memory, where a predicate is a 16-bit 0 or 1.
    pub fn bits(self) -> u32 {
        match self {
            OperandKind::Predicate => 16,
            OperandKind::Integer(bits) => bits,
            OperandKind::Float(format) => format.bits(),
            OperandKind::Terms { format, .. } => format.bits().max(32),
            OperandKind::Pair(_)
            | OperandKind::Packed
            | OperandKind::Count
            | OperandKind::Lane
            | OperandKind::Offset => 32,
        }
    }

    /// Lays a column out as the kernel reads it.
    pub fn encode(self, column: &[u64], memory: &mut [u8]) {
        let size = self.bits() as usize / 8;
        for (to, value) in memory.chunks_mut(size).zip(column) {
            to.copy_from_slice(&value.to_le_bytes()[..size]);
        }
    }

    pub fn decode(self, memory: &[u8]) -> Vec<u64> {
        let value = |bytes: &[u8]| match *bytes {
            [low, high] => u16::from_le_bytes([low, high]).into(),
            [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
            _ => u64::from_le_bytes(bytes.try_into().unwrap()),
        };
        memory.chunks(self.bits() as usize / 8).take(CASES).map(value).collect()
    }

    fn edges(self) -> Vec<u64> {
        match self {
            OperandKind::Predicate => vec![0, 1],
            OperandKind::Integer(bits) => {
                let powers = [1, 7, 8, 15, 16, 23, 24, 31, 32, 63].into_iter().filter(|power| *power < bits);
                let values = powers.flat_map(|power| [1 << power, ones(power), u64::MAX << power]);
                [0, u64::MAX].into_iter().chain(values).map(|value| value & ones(bits)).collect()
            }
            OperandKind::Float(format) => format.edges(),
            OperandKind::Pair(format) => {
                let edges = format.edges();
                edges.iter().zip(edges.iter().rev()).map(|(low, high)| high << 16 | low).collect()
            }
            OperandKind::Packed => OperandKind::Integer(32).edges(),
            OperandKind::Count => {
                vec![0, 1, 7, 8, 15, 16, 17, 31, 32, 33, 63, 64, 65, 255, 256, 261, 1 << 31, ones(32)]
            }
            OperandKind::Lane => vec![0, 1, 16, 31],
            OperandKind::Offset => vec![0, 1, 2, 32, ones(32), ones(32) - 31],
            OperandKind::Terms { .. } => Vec::new(),
        }
    }

    fn random(self, random: &mut SplitMix64, case: usize, earlier: &[u64]) -> u64 {
        let bits = match self {
            OperandKind::Predicate => random.below(2),
            OperandKind::Integer(bits) => {
                let value = match (random.below(6), earlier) {
                    (0, [.., last]) => *last,
                    (1, _) => (random.next() | 1 << 63) >> random.below(64) << random.below(bits.into()),
                    (2 | 3, _) => random.next() >> (64 - bits) >> random.below(bits.into()),
                    _ => random.next(),
                };
                let value = value.wrapping_add_signed(random.between(-1, 1));
                if random.below(3) == 0 { value.wrapping_neg() } else { value }
            }
            OperandKind::Float(format) => format.random(random, earlier),
            OperandKind::Pair(format) => [0, 16].into_iter().fold(0, |pair, shift| {
                let halves: Vec<u64> = earlier.iter().map(|pair| pair >> shift & 0xffff).collect();
                pair | format.random(random, &halves) << shift
            }),
            OperandKind::Packed => (0..4).fold(0, |word, _| {
                let any = random.below(256);
                word << 8 | random.pick(&[0, 1, 0x7f, 0x80, 0xff, any, any, any, any])
            }),
            OperandKind::Count => random.below(36) + random.pick(&[0, 0, 0, 0, 32]),
            OperandKind::Lane => random.below(32),
            OperandKind::Offset => (random.between(-32, 32) >> random.below(3)) as u64,
            OperandKind::Terms { format, are_factors } => (0..self.bits())
                .step_by(format.bits() as usize)
                .fold(0, |word, shift| word | format.term(random, case / 32, are_factors) << shift),
        };
        bits & ones(self.bits())
    }
}

/// The seeded generator of the random operands.
struct SplitMix64(u64);

impl SplitMix64 {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    fn below(&mut self, limit: u64) -> u64 {
        self.next() % limit
    }

    fn between(&mut self, low: i64, high: i64) -> i64 {
        low + self.below((high - low + 1) as u64) as i64
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }
}

/// One column of `CASES` values for each input.
///
/// The first cases are every combination of edge values, or a sample of them where those would fill more than half.
pub fn columns(kinds: &[OperandKind]) -> Vec<Vec<u64>> {
    let edges: Vec<Vec<u64>> = kinds.iter().map(|kind| kind.edges()).collect();
    let combinations: usize = edges.iter().map(Vec::len).product();
    let mut random = SplitMix64(1);
    let mut columns = vec![Vec::with_capacity(CASES); kinds.len()];
    for case in 0..CASES {
        let mut digits = if combinations <= CASES / 2 { case } else { random.below(combinations as u64) as usize };
        for (position, (kind, edges)) in kinds.iter().zip(&edges).enumerate() {
            let value = if case < combinations.min(CASES / 2) {
                edges[digits % edges.len()]
            } else {
                let same_kind = (0..position).filter(|earlier| kinds[*earlier] == *kind);
                kind.random(&mut random, case, &same_kind.map(|earlier| columns[earlier][case]).collect::<Vec<_>>())
            };
            digits /= edges.len().max(1);
            columns[position].push(value);
        }
    }
    columns
}
