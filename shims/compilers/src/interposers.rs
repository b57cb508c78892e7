//! Pairs each of NVIDIA's functions with an interposer of its own.
//!
//! A program gets only an address, so the address must say which library to call. Each interposer is therefore compiled
//! once for each slot of the table in [`originals`].

use std::ffi::{CStr, c_void};

use understudy_options::message::say_once;

use crate::intercepted::Intercepted;
use crate::originals::{self, SLOT_COUNT};
use crate::{linker, nvrtc};

macro_rules! for_slots {
    ($($slot:literal)*) => {
        /// The function's interposer for each slot.
        fn interposers_of(function: Intercepted) -> [*const c_void; SLOT_COUNT] {
            match function {
                Intercepted::CompileProgram => [$(nvrtc::compile_program::<$slot> as *const c_void),*],
                Intercepted::CreateLink => [$(linker::create::<$slot> as *const c_void),*],
                Intercepted::AddData => [$(linker::add_data::<$slot> as *const c_void),*],
                Intercepted::AddFile => [$(linker::add_file::<$slot> as *const c_void),*],
            }
        }
    };
}

for_slots!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);

/// What the program should call in place of the function `name` at `address`.
pub fn interpose(name: &CStr, address: usize) -> *const c_void {
    if let Some(slot) = originals::slot_for(name, address)
        && let Some(function) = Intercepted::named(name.to_bytes())
    {
        return interposers_of(function)[slot];
    }
    say_once("the program has loaded too many copies of NVRTC and nvJitLink: the latest will make code without PTX");
    address as *const c_void
}
