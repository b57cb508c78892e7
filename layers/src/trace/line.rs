//! Builds one record of a trace, as text or as JSON. `core::fmt` alone would use up the time that a call may take.

use std::cell::Cell;

pub struct Line {
    bytes: Vec<u8>,
    pub is_json: bool,
}

thread_local!(static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });

impl Line {
    #[inline]
    pub fn new(is_json: bool) -> Self {
        // Calls go on during exit, after the thread's own data is gone.
        Self { bytes: SPARE.try_with(Cell::take).unwrap_or_default(), is_json }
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

    #[inline(always)]
    pub fn either(&mut self, text: &str, json: &str) -> &mut Self {
        if self.is_json { self.put(json) } else { self.put(text) }
    }

    /// Starts or ends what is a string in JSON and a bare word in text.
    #[inline]
    pub fn quote(&mut self) -> &mut Self {
        self.either("", "\"")
    }

    /// Adds the program's text, in quotes.
    pub fn string(&mut self, text: &str) -> &mut Self {
        self.put("\"").put(&escaped(text)).put("\"")
    }

    #[inline(always)]
    pub fn key(&mut self, name: &str) -> &mut Self {
        self.quote().put(name).either("=", "\":")
    }

    #[inline]
    pub fn comma(&mut self) -> &mut Self {
        self.either(", ", ",")
    }

    /// Adds the last `count` of eight characters, the first of which is the lowest byte.
    #[inline(always)]
    fn last_of(&mut self, characters: u64, count: u32) -> &mut Self {
        // A copy of fixed length needs no call.
        let length = self.bytes.len() + count as usize;
        self.bytes.extend_from_slice(&(characters >> (64 - 8 * count)).to_le_bytes());
        self.bytes.truncate(length);
        self
    }

    /// The last `width` digits, of at most eight.
    #[inline]
    pub fn padded(&mut self, value: u64, width: u32) -> &mut Self {
        self.last_of(decimal_digits(value % EIGHT_DIGITS) + ZEROS, width)
    }

    pub fn number(&mut self, value: u64) -> &mut Self {
        match value {
            0..10 => self.last_of((value + u64::from(b'0')) << 56, 1),
            10..EIGHT_DIGITS => {
                let digits = decimal_digits(value);
                self.last_of(digits + ZEROS, 8 - digits.trailing_zeros() / 8)
            }
            _ => self.number(value / EIGHT_DIGITS).padded(value, 8),
        }
    }

    pub fn hex(&mut self, value: u64) -> &mut Self {
        let count = (value | 1).ilog2() / 4 + 1;
        self.put("0x");
        if count > 8 {
            self.last_of(hex_characters((value >> 32) as u32), count - 8);
        }
        self.last_of(hex_characters(value as u32), count.min(8))
    }

    pub fn hex_byte(&mut self, byte: u8) -> &mut Self {
        self.last_of(hex_characters(byte.into()), 2)
    }

    #[inline]
    pub fn microseconds(&mut self, nanoseconds: u64) -> &mut Self {
        self.number(nanoseconds / 1000).put(".").padded(nanoseconds % 1000, 3)
    }
}

const EIGHT_DIGITS: u64 = 100_000_000;
const ONES: u64 = u64::MAX / 255;
const ZEROS: u64 = b'0' as u64 * ONES;

/// One digit in each byte, found by halving all groups of digits at once. The products divide by 100 and by 10.
#[inline]
fn decimal_digits(value: u64) -> u64 {
    let fours = (value / 10_000) | (value % 10_000) << 32;
    let hundreds = (fours * 10_486) >> 20 & 0x7f_0000_007f;
    let twos = hundreds | (fours - hundreds * 100) << 16;
    let tens = (twos * 103) >> 10 & 0x000f_000f_000f_000f;
    tens | (twos - tens * 10) << 8
}

#[inline]
fn hex_characters(value: u32) -> u64 {
    let spread = |value: u64, by: u32, mask: u64| (value | value << by) & mask;
    let bytes = spread(spread(value.into(), 16, 0xffff_0000_ffff), 8, 0x00ff_00ff_00ff_00ff);
    let digits = spread(bytes, 4, 15 * ONES).swap_bytes();
    let letters = (digits + 6 * ONES) >> 4 & ONES;
    digits + ZEROS + letters * u64::from(b'a' - b'0' - 10)
}

impl Drop for Line {
    #[inline]
    fn drop(&mut self) {
        self.bytes.clear();
        _ = SPARE.try_with(|spare| spare.set(std::mem::take(&mut self.bytes)));
    }
}

/// The inside of a JSON string, in which nothing can steer a terminal or break a line either.
pub fn escaped(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '"' | '\\' => escaped.extend(['\\', c]),
            '\n' => escaped += "\\n",
            '\0'..='\x1f' | '\x7f'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                escaped += &format!("\\u{:04x}", u32::from(c));
            }
            _ => escaped.push(c),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_come_out_as_the_standard_library_writes_them() {
        let edges = (0..20).flat_map(|power| [10u64.pow(power) - 1, 10u64.pow(power)]).chain([u64::MAX]);
        let scattered = (0..20_000u64).map(|index| index.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (index % 64));
        for value in edges.chain(scattered).chain(0..10_000) {
            let mut line = Line::new(false);
            line.number(value).comma().hex(value).comma().hex_byte(value as u8).comma().microseconds(value);
            let expected = format!("{value}, {value:#x}, {:02x}, {}.{:03}", value as u8, value / 1000, value % 1000);
            assert_eq!(line.bytes(), expected.as_bytes());
        }
    }
}
