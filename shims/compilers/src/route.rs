//! Pairs each of NVIDIA's functions with a stand-in of its own.
//!
//! A program gets only an address, so the address must say which library to call. Each stand-in is therefore compiled
//! once for each slot of a small table, and a slot is filled once and for all.

use std::ffi::{CStr, CString, c_void};
use std::sync::OnceLock;

use understudy_options::message::say_once;

use crate::{Intercepted, linker, nvrtc, sys};

/// One of NVIDIA's functions, in a library that stays loaded.
pub struct Original {
    address: usize,
    name: CString,
}

impl Original {
    /// # Safety
    /// `F` is the type of a pointer to this function.
    pub unsafe fn function<F: Copy>(&self) -> F {
        // SAFETY: the caller's promise.
        unsafe { std::mem::transmute_copy(&self.address) }
    }

    /// The function of the same library and version whose name has `new` in place of `old`.
    pub fn sibling(&self, old: &str, new: &str) -> Option<Self> {
        let name = CString::new(self.name.to_str().ok()?.replace(old, new)).ok()?;
        Some(Self { address: sys::seen_from(self.address, &name)?, name })
    }
}

macro_rules! slots {
    ($($slot:literal)*) => {
        static SLOTS: [OnceLock<Original>; [$($slot),*].len()] = [const { OnceLock::new() }; _];

        fn stand_in_for(function: Intercepted, slot: usize) -> *const c_void {
            match function {
                Intercepted::CompileProgram => [$(nvrtc::compile_program::<$slot> as *const c_void),*][slot],
                Intercepted::CreateLink => [$(linker::create::<$slot> as *const c_void),*][slot],
                Intercepted::AddData => [$(linker::add_data::<$slot> as *const c_void),*][slot],
                Intercepted::AddFile => [$(linker::add_file::<$slot> as *const c_void),*][slot],
            }
        }
    };
}

slots!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);

/// What a stand-in passes its calls to.
pub fn original(slot: usize) -> &'static Original {
    SLOTS[slot].wait()
}

/// What the program should call in place of the function `name` at `address`.
pub fn stand_in(name: &CStr, address: usize) -> *const c_void {
    sys::keep_loaded(address);
    let is_own = |slot: &OnceLock<_>| slot.get_or_init(|| Original { address, name: name.into() }).address == address;
    let routed = Intercepted::named(name.to_bytes()).zip(SLOTS.iter().position(is_own));
    let routed = routed.map(|(function, slot)| stand_in_for(function, slot));
    routed.unwrap_or_else(|| {
        say_once(
            "the program has loaded too many copies of NVRTC and nvJitLink: the latest will make code without PTX",
        );
        address as *const c_void
    })
}
