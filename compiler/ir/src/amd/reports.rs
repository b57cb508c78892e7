//! `printf`, `assert` and traps, as code that writes to the [mailbox](super::mailbox).
//!
//! A record carries copies of its strings, so the host formats it without calling HIP. A trap only ends its thread: the
//! hardware's own would make HIP abort the process.

use super::control::relaxed;
use super::extras::{Extra, Extras};
use super::mailbox::{self, RECORD_ALIGNMENT};
use crate::Type::{B1, B8, B32, B64};
use crate::{Access, Atomic, Axis, Builder, Compare, Function, Intrinsic, Kernel, Op, Scope, Space, Special};
use crate::{Terminator, Trap, Value, Values, Variable};

/// CUDA's limit.
const MAX_ARGUMENTS: u64 = 32;
/// Bounds a string that has lost its end.
const MAX_TEXT: u64 = 1 << 16;

/// Replaces the routines by calls of functions, which the inliner then treats like any other.
pub fn provide_routines(kernel: &mut Kernel, extras: &mut Extras) {
    let bodies = [(Intrinsic::Printf, print as fn(&mut Extras) -> Function), (Intrinsic::AssertFail, assert_fail)];
    for (intrinsic, body) in bodies {
        let op = Op::Intrinsic(intrinsic);
        if kernel.functions.values().flat_map(Function::all_instructions).any(|inst| inst.op == op) {
            let callee = kernel.functions.push(body(extras));
            for function in kernel.functions.values_mut() {
                function.rewrite(|b, inst| {
                    (inst.op == op).then(|| b.emit(Op::Call(callee), &inst.args, &b.function.types(&inst.results)))
                });
            }
        }
    }
}

pub fn replace_traps(function: &mut Function, extras: &mut Extras) {
    for block in function.order() {
        if let Terminator::Trap(trap) = function[block].terminator {
            fault(&mut Builder::new(function, block), extras, Some(trap));
        }
    }
}

fn place(b: &mut Builder) -> Values {
    let specials = [Special::BlockIndex, Special::ThreadIndex].map(|special| Axis::ALL.iter().copied().map(special));
    specials.into_iter().flatten().map(|special| b.special(special)).collect()
}

/// Ends the thread.
fn fault(b: &mut Builder, extras: &mut Extras, trap: Option<Trap>) {
    let (alarm, kernel, one) = (extras.get(b, Extra::Alarm), extras.get(b, Extra::KernelNumber), b.word(1));
    let claim = b.add_imm(alarm, mailbox::CLAIM);
    let claimed = b.value(Op::Atomic(Atomic::Swap, relaxed(Space::Global)), &[claim, one], B32);
    let is_first = b.is(claimed, 0);
    b.when(is_first, |b| {
        for (offset, index) in (mailbox::FAULT_PLACE..).step_by(4).zip(place(b)) {
            let address = b.add_imm(alarm, offset);
            b.store(Access::weak(Space::Global), address, &[index]);
        }
        let (address, kernel) = (b.add_imm(alarm, mailbox::FAULT), b.shl_imm(kernel, 8));
        let fault = b.or_imm(kernel, mailbox::cause(trap).into());
        publish(b, address, fault);
    });
    b.terminate(Terminator::Exit);
}

fn publish(b: &mut Builder, address: Value, word: Value) {
    b.fence(Scope::System);
    b.store(relaxed(Space::Global), address, &[word]);
}

/// Appends to a record, or only measures it.
struct Pen {
    /// The record's address and length. Strings may have grown since it was measured.
    record: Option<(Value, Value)>,
    length: Variable,
}

impl Pen {
    fn byte(&self, b: &mut Builder, byte: Value) {
        let at = b.get(self.length);
        if let Some((start, length)) = self.record {
            let (address, fits) = (b.add(start, at), b.compare(Compare::LtU, at, length));
            b.when(fits, |b| b.store(Access::weak(Space::Global), address, &[byte]));
        }
        let next = b.add_imm(at, 1);
        b.set(self.length, next);
    }

    fn number(&self, b: &mut Builder, value: Value) {
        let (wide, zero) = (b.resize(value, B64), b.constant(B64, 0));
        let shift = b.variable(zero);
        b.repeat(|b| {
            let by = b.get(shift);
            let (moved, next) = (b.shr_u(wide, by), b.add_imm(by, 8));
            let byte = b.resize(moved, B8);
            self.byte(b, byte);
            b.set(shift, next);
            b.compare_imm(Compare::LtU, next, 64)
        });
    }

    /// A null string is an empty one.
    fn string(&self, b: &mut Builder, address: Value, limit: Value) {
        each_character(b, address, limit, |b, character| self.byte(b, character));
    }
}

/// Visits a string's characters, up to `limit` of them, and then a NUL.
fn each_character(b: &mut Builder, address: Value, limit: Value, visit: impl FnOnce(&mut Builder, Value)) {
    let (zero, nul, is_null) = (b.constant(B64, 0), b.constant(B8, 0), b.is(address, 0));
    let (index, limit) = (b.variable(zero), b.select(is_null, zero, limit));
    b.repeat(|b| {
        let (at, character) = (b.get(index), b.variable(nul));
        let (is_within, next) = (b.compare(Compare::LtU, at, limit), b.add_imm(at, 1));
        b.when(is_within, |b| {
            let address = b.add(address, at);
            let byte = b.load(Access::weak(Space::Generic), address, B8);
            b.set(character, byte);
        });
        b.set(index, next);
        let character = b.get(character);
        visit(b, character);
        b.compare_imm(Compare::Ne, character, 0)
    });
}

/// Has `write` measure a record and, if there is room, write it. Gives what it gave the first time.
fn record<T>(b: &mut Builder, extras: &mut Extras, kind: u32, write: impl Fn(&mut Builder, &Pen) -> T) -> T {
    let (mailbox, header) = (extras.get(b, Extra::Mailbox), b.constant(B64, 4));
    let pen = Pen { record: None, length: b.variable(header) };
    let result = write(b, &pen);
    let length = b.get(pen.length);
    let length = b.add_imm(length, (RECORD_ALIGNMENT - 1).into());
    let (length, cursor) = (b.and_imm(length, !u64::from(RECORD_ALIGNMENT - 1)), b.add_imm(mailbox, mailbox::CURSOR));
    let offset = b.value(Op::Atomic(Atomic::Add, relaxed(Space::Global)), &[cursor, length], B64);
    let end = b.add(offset, length);
    let fits = b.compare_imm(Compare::LeU, end, mailbox::RECORD_BYTES);
    b.when(fits, |b| {
        let records = b.add_imm(mailbox, mailbox::RECORDS);
        let start = b.add(records, offset);
        let pen = Pen { record: Some((start, length)), length: b.variable(header) };
        write(b, &pen);
        let word = b.resize(length, B32);
        let word = b.or_imm(word, kind.into());
        publish(b, start, word);
    });
    result
}

fn assert_fail(extras: &mut Extras) -> Function {
    let mut function = Function::new("assert", &[B64, B64, B32, B64, B64], &[]);
    let params = function.params().to_vec();
    let mut b = Builder::new(&mut function, Function::ENTRY);
    record(&mut b, extras, mailbox::ASSERTION, |b, pen| {
        let limit = b.constant(B64, MAX_TEXT);
        [0, 1, 3].into_iter().for_each(|text| pen.string(b, params[text], limit));
        [params[2]].into_iter().chain(place(b)).for_each(|number| pen.number(b, number));
    });
    fault(&mut b, extras, None);
    function
}

fn print(extras: &mut Extras) -> Function {
    let mut function = Function::new("printf", &[B64, B64], &[B32]);
    let (format, arguments) = (function.params()[0], function.params()[1]);
    let mut b = Builder::new(&mut function, Function::ENTRY);
    let count = record(&mut b, extras, mailbox::PRINT, |b, pen| {
        let limit = b.constant(B64, MAX_TEXT);
        pen.string(b, format, limit);
        let scan = Scan::new(b, arguments);
        each_character(b, format, limit, |b, character| scan.step(b, pen, character));
        b.get(scan.count)
    });
    let (is_null, failure) = (b.is(format, 0), b.word(u32::MAX));
    let result = b.select(is_null, failure, count);
    b.terminate(Terminator::Return(Values::from_slice(&[result])));
    function
}

/// Follows a format far enough to know the size of each argument, and which are strings.
struct Scan {
    next_argument: Variable,
    count: Variable,
    is_in_conversion: Variable,
    /// Whether the last character began one.
    has_begun: Variable,
    is_long: Variable,
    has_precision: Variable,
    precision: Variable,
}

fn is_among(b: &mut Builder, character: Value, set: &[u8]) -> Value {
    let bits = set.iter().fold(0u128, |bits, character| bits | 1 << character);
    let [low, high] = [bits as u64, (bits >> 64) as u64].map(|half| b.constant(B64, half));
    // A shift by 64 or more gives zero.
    let (code, beyond) = (character, b.sub_imm(character, 64));
    let (low, high) = (b.shr_u(low, code), b.shr_u(high, beyond));
    let either = b.or(low, high);
    b.resize(either, B1)
}

impl Scan {
    fn new(b: &mut Builder, arguments: Value) -> Scan {
        let (no, zero, wide_zero) = (b.truth(false), b.word(0), b.constant(B64, 0));
        let [next_argument, count, is_in_conversion, has_begun, is_long, has_precision, precision] =
            [arguments, zero, no, no, no, no, wide_zero].map(|first| b.variable(first));
        Scan { next_argument, count, is_in_conversion, has_begun, is_long, has_precision, precision }
    }

    fn step(&self, b: &mut Builder, pen: &Pen, character: Value) {
        let (character, is_inside) = (b.resize(character, B64), b.get(self.is_in_conversion));
        let mut among = |set: &[u8]| is_among(b, character, set);
        let [is_percent, is_point, is_digit, is_size] = [&b"%"[..], b".", b"0123456789", b"lLjzt"].map(&mut among);
        let [takes, goes_on] = [&b"*cdiouxXpseEfFgGaA"[..], b"#- +.*0123456789hlLjzt"].map(&mut among);

        let (precision, digit, zero) = (b.get(self.precision), b.sub_imm(character, b'0'.into()), b.constant(B64, 0));
        let tens = b.mul_imm(precision, 10);
        let longer = b.add(tens, digit);
        b.set_if(is_digit, self.precision, longer);
        b.set_if(is_point, self.precision, zero);
        let is_other = b.not(is_percent);
        let is_past_start = b.and(is_inside, is_other);
        for (flag, is_raised) in [(self.is_long, is_size), (self.has_precision, is_point)] {
            let was_raised = b.get(flag);
            let is_raised = b.or(was_raised, is_raised);
            let is_raised = b.and(is_raised, is_past_start);
            b.set(flag, is_raised);
        }

        let count = b.get(self.count);
        let (has_room, takes) = (b.compare_imm(Compare::LtU, count, MAX_ARGUMENTS), b.and(takes, is_inside));
        let takes = b.and(takes, has_room);
        b.when(takes, |b| self.take_argument(b, pen, character));
        // A percent sign starts a conversion even in the middle of one, unless the two make `%%`.
        let (had_begun, goes_on) = (b.get(self.has_begun), b.and(goes_on, is_inside));
        let may_begin = b.not(had_begun);
        let begins = b.and(is_percent, may_begin);
        let is_inside = b.or(goes_on, begins);
        b.set(self.has_begun, begins);
        b.set(self.is_in_conversion, is_inside);
    }

    fn take_argument(&self, b: &mut Builder, pen: &Pen, letter: Value) {
        let [is_integer, is_wide, is_string] =
            [&b"diouxX"[..], b"pseEfFgGaA", b"s"].map(|set| is_among(b, letter, set));
        let is_long = b.get(self.is_long);
        let is_long = b.and(is_long, is_integer);
        let (is_wide, [four, eight]) = (b.or(is_wide, is_long), [4, 8].map(|size| b.constant(B64, size)));
        let (size, unaligned) = (b.select(is_wide, eight, four), b.get(self.next_argument));
        let (beyond, mask) = (b.add(unaligned, size), b.neg(size));
        let last = b.sub_imm(beyond, 1);
        let address = b.and(last, mask);
        let (next, count) = (b.add(address, size), b.get(self.count));
        let count = b.add_imm(count, 1);
        b.set(self.next_argument, next);
        b.set(self.count, count);

        let narrow = b.load(Access::weak(Space::Generic), address, B32);
        let narrow = b.resize_signed(narrow, B64);
        let value = b.variable(narrow);
        b.when(is_wide, |b| {
            let wide = b.load(Access::weak(Space::Generic), address, B64);
            b.set(value, wide);
        });
        let value = b.get(value);
        pen.number(b, value);
        b.when(is_string, |b| {
            let (has_precision, precision) = (b.get(self.has_precision), b.get(self.precision));
            let (precision, most) = (b.binary_imm(crate::Binary::MinU, precision, MAX_TEXT), b.constant(B64, MAX_TEXT));
            let limit = b.select(has_precision, precision, most);
            pen.string(b, value, limit);
        });
        // If this was a `*` after the point, the next letter needs it. A negative one is huge, and so no limit.
        b.set(self.precision, value);
    }
}
