//! Builds one record of a trace, as text or as JSON. `core::fmt` alone would use up the time that a call may take.

use std::cell::Cell;

use super::escape::write_escaped;

#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    Text,
    Json,
}

pub struct TraceLine {
    bytes: Vec<u8>,
    syntax: Syntax,
}

thread_local! {
    /// The buffer of the thread's last line, kept so that a line needs no allocation.
    static SPARE_BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

impl TraceLine {
    #[inline]
    pub fn new(syntax: Syntax) -> Self {
        // Calls go on during exit, after the thread's own data is gone.
        Self { bytes: SPARE_BUFFER.try_with(Cell::take).unwrap_or_default(), syntax }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Adds text that needs no escaping.
    #[inline(always)]
    pub fn put(&mut self, text: &str) -> &mut Self {
        self.bytes.extend_from_slice(text.as_bytes());
        self
    }

    /// Adds whichever of the two is in the line's syntax.
    #[inline(always)]
    pub fn either(&mut self, text: &str, json: &str) -> &mut Self {
        if self.syntax == Syntax::Json { self.put(json) } else { self.put(text) }
    }

    /// Starts or ends what is a string in JSON and a bare word in text.
    #[inline]
    pub fn quote(&mut self) -> &mut Self {
        self.either("", "\"")
    }

    /// Adds the program's text, in quotes.
    pub fn string(&mut self, text: &str) -> &mut Self {
        self.put("\"");
        write_escaped(&mut self.bytes, text);
        self.put("\"")
    }

    #[inline(always)]
    pub fn key(&mut self, name: &str) -> &mut Self {
        self.quote().put(name).either("=", "\":")
    }

    #[inline]
    pub fn comma(&mut self) -> &mut Self {
        self.either(", ", ",")
    }

    pub fn number(&mut self, value: u64) -> &mut Self {
        // Most arguments have one digit, and a push is much cheaper than a copy of unknown length.
        if value < 10 {
            self.bytes.push(b'0' + value as u8);
            return self;
        }
        self.put(itoa::Buffer::new().format(value))
    }

    /// Adds `value` with a decimal point before its last `DECIMALS` digits.
    #[inline]
    pub fn fixed_point<const DECIMALS: u32>(&mut self, value: u64) -> &mut Self {
        let unit = 10u64.pow(DECIMALS);
        // Adding `unit` gives the fraction its leading zeros, after a 1 that is dropped.
        let mut buffer = itoa::Buffer::new();
        let fraction = &buffer.format(unit + value % unit).as_bytes()[1..][..DECIMALS as usize];
        self.number(value / unit).put(".");
        self.bytes.extend_from_slice(fraction);
        self
    }

    #[inline]
    pub fn microseconds(&mut self, nanoseconds: u64) -> &mut Self {
        self.fixed_point::<3>(nanoseconds)
    }

    pub fn hex(&mut self, value: u64) -> &mut Self {
        let digits = (value | 1).ilog2() / 4 + 1;
        self.put("0x");
        if digits > 8 {
            self.hex_digits((value >> 32) as u32, digits - 8);
        }
        self.hex_digits(value as u32, digits.min(8))
    }

    pub fn hex_byte(&mut self, byte: u8) -> &mut Self {
        self.hex_digits(byte.into(), 2)
    }

    /// Adds the last `count` of the value's eight digits.
    #[inline(always)]
    fn hex_digits(&mut self, value: u32, count: u32) -> &mut Self {
        let length = self.bytes.len() + count as usize;
        // Copying all eight and dropping the surplus needs no call of `memcpy`.
        self.bytes.extend_from_slice(&hex_characters(value << (32 - 4 * count)));
        self.bytes.truncate(length);
        self
    }
}

impl Drop for TraceLine {
    #[inline]
    fn drop(&mut self) {
        self.bytes.clear();
        _ = SPARE_BUFFER.try_with(|spare| spare.set(std::mem::take(&mut self.bytes)));
    }
}

/// Converts all eight digits at once, each in a byte of one integer (SWAR).
#[inline]
fn hex_characters(value: u32) -> [u8; 8] {
    const EACH_BYTE: u64 = 0x0101_0101_0101_0101;
    // 0x1234_abcd becomes 0x0000_1234_0000_abcd, 0x0012_0034_00ab_00cd and 0x0102_0304_0a0b_0c0d.
    let mut digits = u64::from(value);
    digits = (digits | digits << 16) & 0x0000_ffff_0000_ffff;
    digits = (digits | digits << 8) & 0x00ff_00ff_00ff_00ff;
    digits = (digits | digits << 4) & 0x0f0f_0f0f_0f0f_0f0f;
    // Adding 6 carries into the upper half of a byte just where the digit is a letter.
    let is_letter = (digits + 6 * EACH_BYTE) >> 4 & EACH_BYTE;
    (digits + u64::from(b'0') * EACH_BYTE + is_letter * u64::from(b'a' - b'0' - 10)).to_be_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_come_out_as_the_standard_library_writes_them() {
        let edges = (0..20).flat_map(|power| [10u64.pow(power) - 1, 10u64.pow(power)]).chain([u64::MAX]);
        let scattered = (0..20_000u64).map(|index| index.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (index % 64));
        for value in edges.chain(scattered).chain(0..10_000) {
            let mut line = TraceLine::new(Syntax::Text);
            line.number(value).comma().hex(value).comma().hex_byte(value as u8).comma().microseconds(value);
            let expected = format!("{value}, {value:#x}, {:02x}, {}.{:03}", value as u8, value / 1000, value % 1000);
            assert_eq!(line.bytes(), expected.as_bytes());
        }
    }
}
