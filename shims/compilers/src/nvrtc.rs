//! NVRTC. Only its assembler is asked for line information, so the PTX that a program reads back is unchanged.

use std::ffi::{c_char, c_int, c_void};

use crate::option_list::OptionList;
use crate::originals::original;

type CompileProgram = unsafe extern "C" fn(*mut c_void, c_int, *const *const c_char) -> c_int;

pub unsafe extern "C" fn compile_program<const SLOT: usize>(
    program: *mut c_void,
    count: c_int,
    options: *const *const c_char,
) -> c_int {
    // SAFETY: the slot holds `nvrtcCompileProgram`, whose contract the program keeps.
    unsafe {
        let compile: CompileProgram = original(SLOT).function();
        let Some(list) = usize::try_from(count).ok().and_then(|count| OptionList::read(count, options)) else {
            return compile(program, count, options);
        };
        let options = list.keeping_ptx(c"--ptxas-options=--generate-line-info");
        compile(program, options.len() as c_int, options.as_ptr())
    }
}
