//! Device code that appends a record to the [mailbox].
//!
//! A record carries copies of its strings, so the host formats it without calling HIP. Its length is therefore known
//! only at run time, and it is made in two passes: one measures it, and one writes it into the room that was reserved.

use super::builder::relaxed;
use super::implicit_args::{ImplicitArg, ImplicitArgs};
use super::mailbox::{self, RECORD_ALIGNMENT};
use crate::Type::{B8, B32, B64};
use crate::{Access, Atomic, Builder, Compare, Op, Scope, Space, Value, Variable};

/// Bounds a string that has no NUL.
pub const MAX_STRING_BYTES: u64 = 1 << 16;

/// Adds items to a record, or only measures them.
pub struct RecordWriter {
    /// `None` while it measures.
    reservation: Option<Reservation>,
    /// The bytes so far, the header included.
    length: Variable,
}

#[derive(Clone, Copy)]
struct Reservation {
    address: Value,
    bytes: Value,
}

impl RecordWriter {
    fn byte(&self, b: &mut Builder, byte: Value) {
        let offset = b.get(self.length);
        if let Some(reservation) = self.reservation {
            let address = b.add(reservation.address, offset);
            // A string may have grown since it was measured.
            let fits = b.compare(Compare::LtU, offset, reservation.bytes);
            b.when(fits, |b| b.store(Access::weak(Space::Global), address, &[byte]));
        }
        let next = b.add_imm(offset, 1);
        b.set(self.length, next);
    }

    /// Adds the value as eight bytes, one at a time, since items are not aligned.
    pub fn number(&self, b: &mut Builder, value: Value) {
        let wide = b.resize(value, B64);
        let zero = b.constant(B64, 0);
        let shift = b.variable_from(zero);
        b.do_while(|b| {
            let bits = b.get(shift);
            let shifted = b.shr_u(wide, bits);
            let next = b.add_imm(bits, B8.bits().into());
            let byte = b.resize(shifted, B8);
            self.byte(b, byte);
            b.set(shift, next);
            b.compare_imm(Compare::LtU, next, B64.bits().into())
        });
    }

    /// Adds up to `limit` characters and a NUL.
    pub fn string(&self, b: &mut Builder, address: Value, limit: Value) {
        for_each_character(b, address, limit, |b, character| self.byte(b, character));
    }
}

/// Visits a string's characters, up to `limit` of them, and then a NUL. A null string is an empty one.
pub fn for_each_character(b: &mut Builder, address: Value, limit: Value, visit: impl FnOnce(&mut Builder, Value)) {
    let zero = b.constant(B64, 0);
    let nul = b.constant(B8, 0);
    let is_null = b.equals(address, 0);
    let index = b.variable_from(zero);
    let limit = b.select(is_null, zero, limit);
    b.do_while(|b| {
        let offset = b.get(index);
        let character = b.variable_from(nul);
        let is_within = b.compare(Compare::LtU, offset, limit);
        let next = b.add_imm(offset, 1);
        b.when(is_within, |b| {
            let address = b.add(address, offset);
            let byte = b.load(Access::weak(Space::Generic), address, B8);
            b.set(character, byte);
        });
        b.set(index, next);
        let character = b.get(character);
        visit(b, character);
        b.compare_imm(Compare::Ne, character, 0)
    });
}

/// Has `add_items` measure a record and then, if there is room, write it. Gives what it gave the first time.
pub fn append<T>(
    b: &mut Builder,
    implicit_args: &mut ImplicitArgs,
    kind: u32,
    add_items: impl Fn(&mut Builder, &RecordWriter) -> T,
) -> T {
    let mailbox = implicit_args.get(b, ImplicitArg::Mailbox);
    let header_bytes = b.constant(B64, mailbox::HEADER_BYTES);
    let measurer = RecordWriter { reservation: None, length: b.variable_from(header_bytes) };
    let result = add_items(b, &measurer);
    let bytes = b.get(measurer.length);
    let bytes = b.add_imm(bytes, (RECORD_ALIGNMENT - 1).into());
    let bytes = b.and_imm(bytes, !u64::from(RECORD_ALIGNMENT - 1));

    let cursor = b.add_imm(mailbox, mailbox::CURSOR);
    let offset = b.value(Op::Atomic(Atomic::Add, relaxed(Space::Global)), &[cursor, bytes], B64);
    let end = b.add(offset, bytes);
    let fits = b.compare_imm(Compare::LeU, end, mailbox::RECORD_BYTES);
    b.when(fits, |b| {
        let records = b.add_imm(mailbox, mailbox::RECORDS);
        let address = b.add(records, offset);
        let reservation = Some(Reservation { address, bytes });
        let writer = RecordWriter { reservation, length: b.variable_from(header_bytes) };
        add_items(b, &writer);
        let header = b.resize(bytes, B32);
        let header = b.or_imm(header, kind.into());
        store_release(b, address, header);
    });
    result
}

/// Stores a word such that the host, once it sees that, sees all earlier stores too.
pub fn store_release(b: &mut Builder, address: Value, word: Value) {
    b.fence(Scope::System);
    b.store(relaxed(Space::Global), address, &[word]);
}
