//! Reads the arguments of a call, or the fields of a struct, as bytes and integers.

use super::format::{Format, Member};
use super::operand::Operand;
use crate::sys::SMALL_PAGE;

/// An integer of any width, zero-extended.
#[inline]
pub fn integer(bytes: &[u8]) -> u64 {
    match *bytes {
        [a, b, c, d, e, f, g, h] => u64::from_ne_bytes([a, b, c, d, e, f, g, h]),
        [a, b, c, d] => u32::from_ne_bytes([a, b, c, d]).into(),
        [a, b] => u16::from_ne_bytes([a, b]).into(),
        [a] => a.into(),
        _ => 0,
    }
}

/// The program's memory at `address`, unless that is in the first page, as a null pointer is.
///
/// # Safety
/// Any other address is valid for reads of `bytes` for `'a`.
#[inline]
pub unsafe fn program_memory<'a>(address: u64, bytes: usize) -> Option<&'a [u8]> {
    // SAFETY: the address is outside the first page, and so valid for this many bytes.
    (address >= SMALL_PAGE as u64).then(|| unsafe { std::slice::from_raw_parts(address as _, bytes) })
}

#[derive(Clone, Copy)]
enum Storage<'a> {
    /// A pointer to each argument.
    Arguments(&'a [*const u8]),
    Struct(&'a [u8]),
}

/// Members with their values.
#[derive(Clone, Copy)]
pub struct Values<'a> {
    members: &'a [Member],
    storage: Storage<'a>,
}

impl<'a> Values<'a> {
    /// # Safety
    /// For `'a`, `arguments` point to the arguments of a call that keeps the contract of the entry point with these
    /// `parameters`. So each argument that is a pointer is null or points to as many elements as its count says.
    pub unsafe fn of_arguments(parameters: &'a [Member], arguments: &'a [*const u8]) -> Self {
        Self { members: parameters, storage: Storage::Arguments(arguments) }
    }

    pub fn of_struct(fields: &'a [Member], bytes: &'a [u8]) -> Self {
        Self { members: fields, storage: Storage::Struct(bytes) }
    }

    #[inline]
    pub fn members(&self) -> &'a [Member] {
        self.members
    }

    /// The value of the member at `index`.
    #[inline]
    pub fn bytes(&self, index: usize) -> &'a [u8] {
        let member = &self.members[index];
        match self.storage {
            // SAFETY: `of_arguments` was given a pointer to each parameter's value, which has this size.
            Storage::Arguments(arguments) => unsafe {
                std::slice::from_raw_parts(arguments[member.position], member.bytes)
            },
            Storage::Struct(bytes) => &bytes[member.position..][..member.bytes],
        }
    }

    /// The member at `index` as an integer. For a pointer, that is its own value.
    #[inline]
    pub fn integer(&self, index: usize) -> u64 {
        integer(self.bytes(index))
    }

    /// The operand's value, or its first element. It is missing behind a null pointer and in an empty array.
    #[inline]
    pub fn read(&self, operand: &Operand) -> Option<u64> {
        self.read_element(operand, 0)
    }

    /// An operand that is not behind a pointer is the same for every `index`.
    #[inline]
    pub fn read_element(&self, operand: &Operand, index: usize) -> Option<u64> {
        match &operand.in_pointee {
            None => Some(self.integer(operand.parameter)),
            Some(range) => Some(integer(&self.pointee(operand.parameter, index)?[range.clone()])),
        }
    }

    /// An element of what a parameter points to.
    fn pointee(&self, parameter: usize, index: usize) -> Option<&'a [u8]> {
        let Storage::Arguments(_) = self.storage else { return None };
        let Format::Pointer { count, to, .. } = &self.members[parameter].format else { return None };
        let length = match *count {
            None => 1,
            Some(count) if matches!(self.members[count].format, Format::Unsigned) => self.integer(count),
            Some(_) => return None,
        };
        if index as u64 >= length {
            return None;
        }
        // SAFETY: `of_arguments` requires that the parameter is null or points to `length` elements.
        let elements = unsafe { program_memory(self.integer(parameter), (index + 1) * to.bytes) }?;
        Some(&elements[index * to.bytes..])
    }

    pub fn device_addresses(self) -> impl Iterator<Item = u64> {
        let is_address = move |index: &usize| matches!(self.members[*index].format, Format::DeviceAddress);
        (0..self.members.len()).filter(is_address).map(move |index| self.integer(index))
    }
}
