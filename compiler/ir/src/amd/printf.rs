//! The builtin for `printf`, which copies the format and its arguments into a [record](super::records).
//!
//! The host does the formatting. Device code parses the format only far enough to know the size of each argument, and
//! which are strings.

use super::implicit_args::ImplicitArgs;
use super::mailbox;
use super::records::{self, MAX_STRING_BYTES, RecordWriter};
use crate::Type::{B1, B32, B64};
use crate::{Access, Binary, Builder, Compare, Function, Space, Terminator, Value, Values, Variable};

/// CUDA's limit.
const MAX_ARGUMENTS: u64 = 32;

/// Gives the number of arguments that it took, or -1 for a null format.
pub fn builtin(implicit_args: &mut ImplicitArgs) -> Function {
    let mut function = Function::new("printf", &[B64, B64], &[B32]);
    let &[format, arguments] = function.params() else { unreachable!("it has two parameters") };
    let mut b = Builder::new(&mut function, Function::ENTRY);
    let count = records::append(&mut b, implicit_args, mailbox::PRINT, |b, writer| {
        let limit = b.constant(B64, MAX_STRING_BYTES);
        writer.string(b, format, limit);
        let parser = FormatParser::new(b, arguments);
        records::for_each_character(b, format, limit, |b, character| parser.consume(b, writer, character));
        b.get(parser.count)
    });
    let is_null = b.equals(format, 0);
    let failure = b.word(u32::MAX);
    let result = b.select(is_null, failure, count);
    b.terminate(Terminator::Return(Values::from_slice(&[result])));
    function
}

/// The variables of a state machine that takes a character at a time.
struct FormatParser {
    /// The address after the last argument taken.
    next_argument: Variable,
    /// How many were taken.
    count: Variable,
    is_in_conversion: Variable,
    /// Whether the last character was the `%` that began a conversion.
    just_began: Variable,
    /// Whether the conversion has a length modifier for 64 bits.
    is_long: Variable,
    has_precision: Variable,
    precision: Variable,
}

/// Whether the `B64` character is in the set, by a table of 128 bits.
fn is_among(b: &mut Builder, character: Value, set: &[u8]) -> Value {
    let table = set.iter().fold(0u128, |table, character| table | 1 << character);
    let low_half = b.constant(B64, table as u64);
    let high_half = b.constant(B64, (table >> 64) as u64);
    // A shift by 64 or more gives zero, so only one half counts.
    let index_in_high_half = b.sub_imm(character, 64);
    let from_low = b.shr_u(low_half, character);
    let from_high = b.shr_u(high_half, index_in_high_half);
    let either = b.or(from_low, from_high);
    b.resize(either, B1)
}

impl FormatParser {
    fn new(b: &mut Builder, arguments: Value) -> FormatParser {
        let no = b.boolean(false);
        let zero = b.word(0);
        let wide_zero = b.constant(B64, 0);
        FormatParser {
            next_argument: b.variable_from(arguments),
            count: b.variable_from(zero),
            is_in_conversion: b.variable_from(no),
            just_began: b.variable_from(no),
            is_long: b.variable_from(no),
            has_precision: b.variable_from(no),
            precision: b.variable_from(wide_zero),
        }
    }

    fn consume(&self, b: &mut Builder, writer: &RecordWriter, character: Value) {
        let character = b.resize(character, B64);
        let is_in_conversion = b.get(self.is_in_conversion);
        let is_percent = is_among(b, character, b"%");
        let is_point = is_among(b, character, b".");
        let is_digit = is_among(b, character, b"0123456789");
        let is_long_modifier = is_among(b, character, b"lLjzt");
        let takes_argument = is_among(b, character, b"*cdiouxXpseEfFgGaA");
        let continues = is_among(b, character, b"#- +.*0123456789hlLjzt");

        let precision = b.get(self.precision);
        let digit = b.sub_imm(character, b'0'.into());
        let zero = b.constant(B64, 0);
        let tens = b.mul_imm(precision, 10);
        let with_digit = b.add(tens, digit);
        b.set_if(is_digit, self.precision, with_digit);
        b.set_if(is_point, self.precision, zero);

        let is_not_percent = b.not(is_percent);
        let keeps_flags = b.and(is_in_conversion, is_not_percent);
        for (flag, raises_it) in [(self.is_long, is_long_modifier), (self.has_precision, is_point)] {
            let was_raised = b.get(flag);
            let is_raised = b.or(was_raised, raises_it);
            let is_raised = b.and(is_raised, keeps_flags);
            b.set(flag, is_raised);
        }

        let count = b.get(self.count);
        let has_room = b.compare_imm(Compare::LtU, count, MAX_ARGUMENTS);
        let takes_argument = b.and(takes_argument, is_in_conversion);
        let takes_argument = b.and(takes_argument, has_room);
        b.when(takes_argument, |b| self.copy_argument(b, writer, character));

        // A percent sign begins a conversion even in the middle of one, unless the two make `%%`.
        let follows_percent = b.get(self.just_began);
        let continues = b.and(continues, is_in_conversion);
        let may_begin = b.not(follows_percent);
        let begins = b.and(is_percent, may_begin);
        let is_in_conversion = b.or(continues, begins);
        b.set(self.just_began, begins);
        b.set(self.is_in_conversion, is_in_conversion);
    }

    /// Copies the argument of the conversion, or the `*`, that this letter is.
    fn copy_argument(&self, b: &mut Builder, writer: &RecordWriter, letter: Value) {
        let is_integer = is_among(b, letter, b"diouxX");
        let is_always_wide = is_among(b, letter, b"pseEfFgGaA");
        let is_string = is_among(b, letter, b"s");
        let is_long = b.get(self.is_long);
        let is_long_integer = b.and(is_long, is_integer);
        let is_wide = b.or(is_always_wide, is_long_integer);
        let address = self.advance(b, is_wide);

        let narrow = b.load(Access::weak(Space::Generic), address, B32);
        let narrow = b.resize_signed(narrow, B64);
        let value = b.variable_from(narrow);
        b.when(is_wide, |b| {
            let wide = b.load(Access::weak(Space::Generic), address, B64);
            b.set(value, wide);
        });
        let value = b.get(value);
        writer.number(b, value);
        b.when(is_string, |b| {
            let has_precision = b.get(self.has_precision);
            let precision = b.get(self.precision);
            let precision = b.binary_imm(Binary::MinU, precision, MAX_STRING_BYTES);
            let most = b.constant(B64, MAX_STRING_BYTES);
            let limit = b.select(has_precision, precision, most);
            writer.string(b, value, limit);
        });
        // If this was a `*` after the point, the next letter needs it. A negative one is huge, and so no limit.
        b.set(self.precision, value);
    }

    /// Moves past the next argument, which is aligned to its size, and gives its address.
    fn advance(&self, b: &mut Builder, is_wide: Value) -> Value {
        let four = b.constant(B64, 4);
        let eight = b.constant(B64, 8);
        let size = b.select(is_wide, eight, four);
        let unaligned = b.get(self.next_argument);
        let beyond = b.add(unaligned, size);
        let alignment_mask = b.neg(size);
        let last_byte = b.sub_imm(beyond, 1);
        let address = b.and(last_byte, alignment_mask);
        let next = b.add(address, size);
        let count = b.get(self.count);
        let count = b.add_imm(count, 1);
        b.set(self.next_argument, next);
        b.set(self.count, count);
        address
    }
}
