//! Shows the arguments of a call after it has returned, so that results are among them.
//!
//! A pointer is followed directly only where the driver has accepted it. In a call that failed, and for every array,
//! the kernel does the reading, so a trace never crashes a program that would have got an error.

use std::borrow::Cow;
use std::ffi::CStr;

use cuda_types::shape::Constants;

use super::line::Line;
use crate::sys::{self, SMALL_PAGE};
use crate::watch::Call;
use crate::watch::kernels::{self, Kernel};
use crate::watch::plan::{Kind, Member};
use crate::watch::values::{Values, number, trusted};

/// More is left out, with `...` in its place.
const MOST_ELEMENTS: usize = 32;
const MOST_BYTES: usize = 64;
const MOST_TEXT: usize = 16 << 10;

struct Shower<'a> {
    line: &'a mut Line,
    has_succeeded: bool,
    launched: Option<&'static Kernel>,
}

/// `name=value, ...` or `"name":value,...`.
pub fn show(line: &mut Line, call: &Call, has_succeeded: bool) {
    Shower { line, has_succeeded, launched: call.kernel }.members(call.arguments);
}

pub fn enumeration(line: &mut Line, constants: Constants, value: u32) {
    // Most enums count up from 0 or 1, which saves the search.
    let likely = constants.get(value.saturating_sub(1) as usize..).unwrap_or_default().iter().take(2);
    match likely.chain(constants).find(|(_, known)| *known == value) {
        Some((name, _)) => line.quote().put(name).quote(),
        None => line.number(value.into()),
    };
}

fn flags(line: &mut Line, constants: Constants, value: u32) {
    if value == 0 || constants.iter().any(|(_, known)| *known == value) {
        return enumeration(line, constants, value);
    }
    line.quote();
    for (index, bit) in (0..u32::BITS).map(|bit| 1 << bit).filter(|bit| value & bit != 0).enumerate() {
        line.put(if index > 0 { "|" } else { "" });
        match constants.iter().find(|(_, known)| *known == bit) {
            Some((name, _)) => line.put(name),
            None => line.hex(bit.into()),
        };
    }
    line.quote();
}

/// Reads a C string a page at a time, since the page after its end may not exist.
fn text_carefully(address: u64, most: usize) -> Option<Vec<u8>> {
    let mut text = Vec::new();
    while text.len() < most && !text.contains(&0) {
        let at = (address as usize).checked_add(text.len())?;
        text.extend(sys::read_carefully(at as _, (SMALL_PAGE - at % SMALL_PAGE).min(most - text.len()))?);
    }
    text.truncate(text.iter().position(|&byte| byte == 0).unwrap_or(most));
    Some(text)
}

impl Shower<'_> {
    fn members(&mut self, values: Values) {
        for (index, member) in values.members.iter().enumerate() {
            if index > 0 {
                self.line.comma();
            }
            self.line.key(member.name);
            // The commonest kinds are spared a call of a large function.
            match (&member.kind, values.bytes(member)) {
                (Kind::Unsigned, bytes) => _ = self.line.number(number(bytes)),
                (Kind::Opaque | Kind::DeviceAddress, bytes) => self.address(number(bytes)),
                (_, bytes) => self.value(member, bytes, values),
            }
        }
    }

    fn record(&mut self, members: &[Member], bytes: &[u8]) {
        self.line.put("{");
        self.members(Values::of_record(members, bytes));
        self.line.put("}");
    }

    fn value(&mut self, member: &Member, bytes: &[u8], siblings: Values) {
        let value = number(bytes);
        match &member.kind {
            Kind::Unsigned => _ = self.line.number(value),
            Kind::Signed => {
                let unused = 64 - 8 * bytes.len();
                let value = (value << unused) as i64 >> unused;
                self.line.put(if value < 0 { "-" } else { "" }).number(value.unsigned_abs());
            }
            Kind::Float => match f32::from_bits(value as u32) {
                value if value.is_finite() => _ = self.line.put(&format!("{value:?}")),
                value => _ = self.line.quote().put(&value.to_string()).quote(),
            },
            Kind::Opaque | Kind::DeviceAddress => self.address(value),
            Kind::Kernel => match self.launched.or_else(|| kernels::find(value)) {
                Some(kernel) => _ = self.line.quote().hex(value).either(" \"", " ").put(kernel.name()).put("\""),
                None => self.address(value),
            },
            Kind::KernelArguments => self.kernel_arguments(value).unwrap_or_else(|| self.address(value)),
            Kind::Enumeration(constants) => enumeration(self.line, constants, value as u32),
            Kind::Flags(constants) => flags(self.line, constants, value as u32),
            Kind::Bytes => self.bytes(bytes),
            // What a failed call was to write holds nothing yet.
            Kind::Text { is_const: false, .. } | Kind::Pointer { is_const: false, count: None, .. }
                if !self.has_succeeded =>
            {
                self.address(value);
            }
            Kind::Text { count, .. } => self.text(value, *count, siblings).unwrap_or_else(|| self.address(value)),
            Kind::Pointer { count, to, .. } => {
                self.target(value, to, *count, siblings).unwrap_or_else(|| self.address(value));
            }
            Kind::Array(of) => {
                self.list(bytes.len() / of.bytes, |this, at| {
                    this.value(of, &bytes[at * of.bytes..][..of.bytes], siblings)
                });
            }
            Kind::Record(members) => self.record(members, bytes),
            Kind::Union { tag, arms } => {
                let tag = number(siblings.bytes(&siblings.members[*tag]));
                match arms.iter().find(|(value, _)| u64::from(*value) == tag) {
                    Some((_, arm)) => self.record(std::slice::from_ref(arm), bytes),
                    None => self.bytes(bytes),
                }
            }
        }
    }

    fn address(&mut self, value: u64) {
        if value == 0 {
            self.line.either("NULL", "null")
        } else {
            self.line.quote().hex(value).quote()
        };
    }

    /// In the order of memory.
    fn bytes(&mut self, bytes: &[u8]) {
        self.line.put("\"");
        bytes.iter().take(MOST_BYTES).for_each(|&byte| _ = self.line.hex_byte(byte));
        self.line.put(if bytes.len() > MOST_BYTES { "...\"" } else { "\"" });
    }

    fn list(&mut self, count: usize, mut element: impl FnMut(&mut Self, usize)) {
        self.line.put("[");
        for index in 0..count.min(MOST_ELEMENTS) {
            if index > 0 {
                self.line.comma();
            }
            element(self, index);
        }
        if count > MOST_ELEMENTS {
            self.line.comma().quote().put("...").quote();
        }
        self.line.put("]");
    }

    fn read<'a>(&self, address: u64, bytes: usize) -> Option<Cow<'a, [u8]>> {
        match self.has_succeeded {
            true => trusted(address, bytes).map(Cow::Borrowed),
            false => sys::read_carefully(address as _, bytes).map(Cow::Owned),
        }
    }

    /// The value of the member at `index`, which may be a result.
    fn count(&self, index: usize, siblings: Values) -> Option<usize> {
        let member = &siblings.members[index];
        let value = number(siblings.bytes(member));
        let Kind::Pointer { to, .. } = &member.kind else { return Some(value as usize) };
        self.has_succeeded.then(|| trusted(value, to.bytes))?.map(|bytes| number(bytes) as usize)
    }

    fn text(&mut self, address: u64, count: Option<usize>, siblings: Values) -> Option<()> {
        let text = match (count, self.has_succeeded) {
            // SAFETY: the driver has read or given this C string.
            (None, true) => Cow::Borrowed(unsafe { CStr::from_ptr(trusted(address, 1)?.as_ptr().cast()) }.to_bytes()),
            (None, false) => text_carefully(address, MOST_TEXT)?.into(),
            (Some(count), _) => text_carefully(address, self.count(count, siblings)?.min(MOST_TEXT))?.into(),
        };
        self.line.string(&String::from_utf8_lossy(&text));
        Some(())
    }

    fn target(&mut self, address: u64, to: &Member, count: Option<usize>, siblings: Values) -> Option<()> {
        let Some(count) = count else {
            let bytes = self.read(address, to.bytes)?;
            self.line.either("&", "");
            self.value(to, &bytes, siblings);
            return Some(());
        };
        let count = self.count(count, siblings).filter(|count| *count > 0 && address != 0)?;
        let bytes = sys::read_carefully(address as _, count.min(MOST_ELEMENTS) * to.bytes)?;
        self.list(count, |this, index| this.value(to, &bytes[index * to.bytes..][..to.bytes], siblings));
        Some(())
    }

    /// The driver knows the arguments' sizes but not their types, so they are shown as bits.
    fn kernel_arguments(&mut self, address: u64) -> Option<()> {
        let kernel = self.launched.filter(|_| self.has_succeeded)?;
        let sizes = kernel.parameter_sizes.get().filter(|sizes| !sizes.is_empty())?;
        let (pointers, _) = trusted(address, sizes.len() * size_of::<u64>())?.as_chunks();
        self.list(sizes.len(), |this, index| match trusted(u64::from_ne_bytes(pointers[index]), sizes[index]) {
            Some(bytes) if matches!(bytes.len(), 1 | 2 | 4 | 8) => _ = this.line.quote().hex(number(bytes)).quote(),
            bytes => this.bytes(bytes.unwrap_or_default()),
        });
        Some(())
    }
}
