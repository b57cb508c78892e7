//! Shows the arguments of a call after it has returned, so that its outputs are among them.
//!
//! A pointer is followed directly only where the driver has accepted it. In a call that failed, and for every array,
//! the operating system does the reading, so a trace never crashes a program that would have got an error.

use std::borrow::Cow;
use std::ffi::CStr;

use cuda_types::shape::{Constants, Shape, Shaped};
use cuda_types::{CUDA_SUCCESS, CUresult};

use super::line::TraceLine;
use crate::call::InterceptedCall;
use crate::entry_point::format::{Format, Member};
use crate::entry_point::values::{Values, integer, program_memory};
use crate::kernels::{self, KernelInfo};
use crate::sys::{self, SMALL_PAGE};

/// More is left out, with `...` in its place.
const MAX_ELEMENTS: usize = 32;
const MAX_BYTES: usize = 64;
const MAX_TEXT_BYTES: usize = 16 << 10;

/// Adds `name=value, ...` or `"name":value,...`. `result` is the one that the driver gave.
pub fn show_arguments(line: &mut TraceLine, call: &InterceptedCall, result: CUresult) {
    ArgumentPrinter { line, has_succeeded: result == CUDA_SUCCESS, launched: call.kernel }.members(call.arguments());
}

pub fn show_result(line: &mut TraceLine, result: CUresult) {
    if let Shape::Enumeration(constants) = CUresult::SHAPE {
        show_enumeration(line, constants, result.0);
    }
}

fn show_enumeration(line: &mut TraceLine, constants: Constants, value: u32) {
    // Most enums count up from 0 or 1, which saves the search.
    let likely = constants.get(value.saturating_sub(1) as usize..).unwrap_or_default().iter().take(2);
    match likely.chain(constants).find(|(_, known)| *known == value) {
        Some((name, _)) => line.quote().put(name).quote(),
        None => line.number(value.into()),
    };
}

fn show_flags(line: &mut TraceLine, constants: Constants, value: u32) {
    if value == 0 || constants.iter().any(|(_, known)| *known == value) {
        return show_enumeration(line, constants, value);
    }
    line.quote();
    let set_bits = (0..u32::BITS).map(|bit| 1 << bit).filter(|bit| value & bit != 0);
    for (index, bit) in set_bits.enumerate() {
        if index > 0 {
            line.put("|");
        }
        match constants.iter().find(|(_, known)| *known == bit) {
            Some((name, _)) => line.put(name),
            None => line.hex(bit.into()),
        };
    }
    line.quote();
}

/// Reads a C string a page at a time, since the page after its end may not exist.
fn try_read_text(address: u64, max_bytes: usize) -> Option<Vec<u8>> {
    let mut text = Vec::new();
    while text.len() < max_bytes && !text.contains(&0) {
        let next = (address as usize).checked_add(text.len())?;
        let rest_of_page = SMALL_PAGE - next % SMALL_PAGE;
        text.extend(sys::try_read(next as _, rest_of_page.min(max_bytes - text.len()))?);
    }
    text.truncate(text.iter().position(|&byte| byte == 0).unwrap_or(max_bytes));
    Some(text)
}

/// Walks the arguments of one call. The methods that return an `Option` add nothing when they give `None`, and the
/// pointer's own value is shown instead.
struct ArgumentPrinter<'a> {
    line: &'a mut TraceLine,
    has_succeeded: bool,
    launched: Option<&'static KernelInfo>,
}

impl ArgumentPrinter<'_> {
    fn members(&mut self, values: Values) {
        for (index, member) in values.members().iter().enumerate() {
            if index > 0 {
                self.line.comma();
            }
            self.line.key(member.name);
            let bytes = values.bytes(index);
            // The commonest formats are spared a call of a large function.
            match member.format {
                Format::Unsigned => self.unsigned(integer(bytes)),
                Format::Opaque | Format::DeviceAddress => self.address(integer(bytes)),
                _ => self.value(member, bytes, values),
            }
        }
    }

    fn value(&mut self, member: &Member, bytes: &[u8], siblings: Values) {
        let value = integer(bytes);
        match &member.format {
            Format::Unsigned => self.unsigned(value),
            Format::Signed => self.signed(value, bytes.len()),
            Format::Float => self.float(f32::from_bits(value as u32)),
            Format::Opaque | Format::DeviceAddress => self.address(value),
            Format::Kernel => self.kernel(value),
            Format::Enumeration(constants) => show_enumeration(self.line, constants, value as u32),
            Format::Flags(constants) => show_flags(self.line, constants, value as u32),
            Format::Bytes => self.bytes(bytes),
            Format::KernelArguments | Format::Text { .. } | Format::Pointer { .. } => {
                if self.pointee(&member.format, value, siblings).is_none() {
                    self.address(value);
                }
            }
            Format::Array(element) => self.array(element, bytes, bytes.len() / element.bytes, siblings),
            Format::Struct(fields) => self.fields(fields, bytes),
            Format::Union { tag, arms } => {
                let tag = siblings.integer(*tag);
                match arms.iter().find(|(value, _)| u64::from(*value) == tag) {
                    Some((_, arm)) => self.fields(std::slice::from_ref(arm), bytes),
                    None => self.bytes(bytes),
                }
            }
        }
    }

    fn unsigned(&mut self, value: u64) {
        self.line.number(value);
    }

    fn signed(&mut self, bits: u64, bytes: usize) {
        let unused_bits = 64 - 8 * bytes;
        let value = (bits << unused_bits) as i64 >> unused_bits;
        if value < 0 {
            self.line.put("-");
        }
        self.line.number(value.unsigned_abs());
    }

    /// JSON has no number for an infinity or a NaN.
    fn float(&mut self, value: f32) {
        if value.is_finite() {
            self.line.put(&format!("{value:?}"));
        } else {
            self.line.quote().put(&value.to_string()).quote();
        }
    }

    fn address(&mut self, value: u64) {
        if value == 0 {
            self.line.either("NULL", "null");
        } else {
            self.line.quote().hex(value).quote();
        }
    }

    /// `0x10 "name"` in text, and `"0x10 name"` in JSON.
    fn kernel(&mut self, handle: u64) {
        let Some(kernel) = self.launched.or_else(|| kernels::find(handle)) else { return self.address(handle) };
        self.line.quote().hex(handle).either(" \"", " ").put(kernel.name()).put("\"");
    }

    /// In the order of memory.
    fn bytes(&mut self, bytes: &[u8]) {
        self.line.put("\"");
        for &byte in bytes.iter().take(MAX_BYTES) {
            self.line.hex_byte(byte);
        }
        self.line.put(if bytes.len() > MAX_BYTES { "...\"" } else { "\"" });
    }

    fn fields(&mut self, fields: &[Member], bytes: &[u8]) {
        self.line.put("{");
        self.members(Values::of_struct(fields, bytes));
        self.line.put("}");
    }

    fn list(&mut self, count: usize, mut show_element: impl FnMut(&mut Self, usize)) {
        self.line.put("[");
        for index in 0..count.min(MAX_ELEMENTS) {
            if index > 0 {
                self.line.comma();
            }
            show_element(self, index);
        }
        if count > MAX_ELEMENTS {
            self.line.comma().quote().put("...").quote();
        }
        self.line.put("]");
    }

    /// `bytes` holds at least the elements that are shown.
    fn array(&mut self, element: &Member, bytes: &[u8], count: usize, siblings: Values) {
        self.list(count, |this, index| this.value(element, &bytes[index * element.bytes..][..element.bytes], siblings));
    }

    fn pointee(&mut self, format: &Format, address: u64, siblings: Values) -> Option<()> {
        match format {
            // What a failed call was to write holds nothing yet.
            Format::Text { is_const: false, .. } | Format::Pointer { is_const: false, count: None, .. }
                if !self.has_succeeded =>
            {
                None
            }
            Format::Text { count, .. } => self.text(address, *count, siblings),
            Format::Pointer { count: None, to, .. } => self.single_pointee(address, to, siblings),
            Format::Pointer { count: Some(count), to, .. } => {
                let count = self.count(*count, siblings).filter(|count| *count > 0 && address != 0)?;
                let bytes = sys::try_read(address as _, count.min(MAX_ELEMENTS) * to.bytes)?;
                self.array(to, &bytes, count, siblings);
                Some(())
            }
            Format::KernelArguments => self.kernel_arguments(address),
            _ => None,
        }
    }

    fn single_pointee(&mut self, address: u64, to: &Member, siblings: Values) -> Option<()> {
        let bytes = if self.has_succeeded {
            // SAFETY: only a parameter is a pointer without a count, and the driver has just read or written through
            // it.
            Cow::Borrowed(unsafe { program_memory(address, to.bytes) }?)
        } else {
            Cow::Owned(sys::try_read(address as _, to.bytes)?)
        };
        self.line.either("&", "");
        self.value(to, &bytes, siblings);
        Some(())
    }

    /// The value of the sibling at `index`, which may be an output parameter.
    fn count(&self, index: usize, siblings: Values) -> Option<usize> {
        let value = siblings.integer(index);
        let Format::Pointer { to, .. } = &siblings.members()[index].format else { return Some(value as usize) };
        if !self.has_succeeded {
            return None;
        }
        // SAFETY: the call has succeeded, so the driver has written the count through this parameter.
        unsafe { program_memory(value, to.bytes) }.map(|bytes| integer(bytes) as usize)
    }

    fn text(&mut self, address: u64, count: Option<usize>, siblings: Values) -> Option<()> {
        let text = match count {
            Some(count) => Cow::Owned(try_read_text(address, self.count(count, siblings)?.min(MAX_TEXT_BYTES))?),
            None if !self.has_succeeded => Cow::Owned(try_read_text(address, MAX_TEXT_BYTES)?),
            // SAFETY: the call has succeeded, so the driver has just read or given this C string, unless it is null.
            None => Cow::Borrowed(unsafe { CStr::from_ptr(program_memory(address, 1)?.as_ptr().cast()) }.to_bytes()),
        };
        self.line.string(&String::from_utf8_lossy(&text));
        Some(())
    }

    /// The driver knows the arguments' sizes but not their types, so they are shown as bits.
    fn kernel_arguments(&mut self, address: u64) -> Option<()> {
        let kernel = self.launched.filter(|_| self.has_succeeded)?;
        let sizes = kernel.parameter_sizes().filter(|sizes| !sizes.is_empty())?;
        // SAFETY: the launch has succeeded, so the driver has read a pointer for each parameter, unless this is null.
        let (pointers, _) = unsafe { program_memory(address, sizes.len() * size_of::<u64>()) }?.as_chunks();
        self.list(sizes.len(), |this, index| {
            // SAFETY: the driver has copied an argument of this size from each of those pointers.
            let bytes =
                unsafe { program_memory(u64::from_ne_bytes(pointers[index]), sizes[index]) }.unwrap_or_default();
            if matches!(bytes.len(), 1 | 2 | 4 | 8) {
                this.line.quote().hex(integer(bytes)).quote();
            } else {
                this.bytes(bytes);
            }
        });
        Some(())
    }
}
