//! The table of NVIDIA's functions that the program has asked for. A slot is filled once and for all.

use std::ffi::{CStr, CString};
use std::sync::OnceLock;

use crate::sys::loader;

pub const SLOT_COUNT: usize = 16;

static SLOTS: [OnceLock<Original>; SLOT_COUNT] = [const { OnceLock::new() }; _];

/// One of NVIDIA's functions, in a library that stays loaded.
pub struct Original {
    address: usize,
    name: CString,
}

impl Original {
    /// # Safety
    /// `F` is the type of a pointer to this function.
    pub unsafe fn function<F: Copy>(&self) -> F {
        // SAFETY: the address is that of a function in a library that stays loaded, and `F` is its pointer type.
        unsafe { std::mem::transmute_copy(&self.address) }
    }

    /// The function of the same library and version whose name has `new` in place of `old`.
    pub fn sibling(&self, old: &str, new: &str) -> Option<Self> {
        let name = CString::new(self.name.to_str().ok()?.replace(old, new)).ok()?;
        Some(Self { address: loader::seen_from(self.address, &name)?, name })
    }
}

/// What the interposers of this slot pass their calls to.
pub fn original(slot: usize) -> &'static Original {
    SLOTS[slot].wait()
}

/// The slot that holds the function `name` at `address`. It takes the first free one if it has none, unless all are
/// full.
pub fn slot_for(name: &CStr, address: usize) -> Option<usize> {
    loader::keep_loaded(address);
    SLOTS.iter().position(|slot| slot.get_or_init(|| Original { address, name: name.into() }).address == address)
}
