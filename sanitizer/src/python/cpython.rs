//! Reads a thread's frames from CPython's private structures.
//!
//! A client has usually released the interpreter's lock before it calls CUDA, and taking it could deadlock with a lock of
//! the client's or of ours. But a thread's frames change only when that thread runs Python, so they are read in place, as
//! `faulthandler` does. CPython keeps its structures fixed within a minor version; any other interpreter shows nothing.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::LazyLock;

use understudy_ir::debug_info::SourceLine;

use super::frame::PythonFrame;
use crate::sys;

type Pointer = *const c_void;

/// The offset of an object's type.
const OBJECT_TYPE: usize = 8;
/// Since 3.14 these bits of a frame's pointer to its code say whether the reference is counted.
const REFERENCE_TAG_BITS: usize = 3;
/// In 3.11, the offset of a frame's pointer to its last instruction.
const FRAME_LAST_INSTRUCTION: usize = 56;
/// In 3.11, the offset of a code object's first instruction.
const CODE_FIRST_INSTRUCTION: usize = 184;

/// Offsets in CPython's structures, on 64-bit Linux.
struct StructOffsets {
    /// The pointers to follow from a thread's state to its innermost frame.
    innermost_frame: &'static [usize],
    frame_caller: usize,
    frame_code: usize,
    /// The pointer to the function's name comes next.
    code_file: usize,
    /// The function that gives a frame's line. Only 3.11 exports none.
    line_function: Option<&'static CStr>,
}

impl StructOffsets {
    /// `version` is the text of `Py_GetVersion`.
    fn of(version: &str) -> Option<StructOffsets> {
        let release = version.split(' ').next()?;
        let numbers: Vec<u32> = release.split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?;
        let since_3_13 = StructOffsets {
            innermost_frame: &[72],
            frame_caller: 8,
            frame_code: 0,
            code_file: 112,
            line_function: Some(c"PyUnstable_InterpreterFrame_GetLine"),
        };
        match numbers[..] {
            [3, 9..=10, _] => Some(StructOffsets {
                innermost_frame: &[24],
                frame_caller: 24,
                frame_code: 32,
                code_file: 104,
                line_function: Some(c"PyFrame_GetLineNumber"),
            }),
            [3, 11, _] => Some(StructOffsets {
                innermost_frame: &[56, 8],
                frame_caller: 48,
                frame_code: 32,
                code_file: 112,
                line_function: None,
            }),
            [3, 12, _] => Some(StructOffsets { innermost_frame: &[56, 0], ..since_3_13 }),
            [3, 13..=15, _] => Some(since_3_13),
            _ => None,
        }
    }
}

/// The interpreter in this process. None of these functions allocates or counts a reference, so none needs its lock.
struct Interpreter {
    offsets: StructOffsets,
    code_type: usize,
    string_type: usize,
    is_initialised: unsafe extern "C" fn() -> c_int,
    thread_state: unsafe extern "C" fn() -> Pointer,
    line_of_frame: Option<unsafe extern "C" fn(Pointer) -> c_int>,
    line_of_offset: unsafe extern "C" fn(Pointer, c_int) -> c_int,
    string_length: unsafe extern "C" fn(Pointer) -> isize,
    copy_string: unsafe extern "C" fn(Pointer, *mut u32, isize, c_int) -> *mut u32,
}

/// # Safety
/// `F` must be the type of a pointer to the function of that name.
unsafe fn function<F>(name: &CStr) -> Option<F> {
    let address = sys::global_symbol(name)?;
    // SAFETY: `F` is a function pointer, which has the size of an address, and this is its function's.
    Some(unsafe { std::mem::transmute_copy(&address) })
}

/// Reads a pointer, and gives `None` for a null one.
///
/// # Safety
/// `structure` must be alive, and have a pointer at that offset.
unsafe fn field(structure: Pointer, offset: usize) -> Option<Pointer> {
    // SAFETY: the address is that of a pointer in a live C structure, and so is aligned and readable.
    let pointer = unsafe { structure.byte_add(offset).cast::<Pointer>().read() };
    (!pointer.is_null()).then_some(pointer)
}

impl Interpreter {
    fn find() -> Option<Interpreter> {
        if !cfg!(unix) {
            return None;
        }
        let type_type = sys::global_symbol(c"PyType_Type")?;
        let code_type = sys::global_symbol(c"PyCode_Type")?;
        let string_type = sys::global_symbol(c"PyUnicode_Type")?;
        // SAFETY: these are the signatures in Python's headers, and a type is an object of at least two words.
        unsafe {
            let version = function::<unsafe extern "C" fn() -> *const c_char>(c"Py_GetVersion")?;
            let offsets = StructOffsets::of(CStr::from_ptr(version()).to_str().ok()?)?;
            // A free-threaded build has other fields there.
            if field(code_type, OBJECT_TYPE) != Some(type_type) {
                return None;
            }
            Some(Interpreter {
                code_type: code_type.addr(),
                string_type: string_type.addr(),
                is_initialised: function(c"Py_IsInitialized")?,
                thread_state: function(c"PyGILState_GetThisThreadState")?,
                line_of_frame: if let Some(name) = offsets.line_function { Some(function(name)?) } else { None },
                line_of_offset: function(c"PyCode_Addr2Line")?,
                string_length: function(c"PyUnicode_GetLength")?,
                copy_string: function(c"PyUnicode_AsUCS4")?,
                offsets,
            })
        }
    }

    fn innermost_frame(&self) -> Option<Pointer> {
        // SAFETY: both functions may be called at any time, and the offsets are those of this interpreter's version.
        unsafe {
            if (self.is_initialised)() == 0 {
                return None;
            }
            let state = (self.thread_state)();
            if state.is_null() {
                return None;
            }
            self.offsets.innermost_frame.iter().try_fold(state, |structure, &offset| field(structure, offset))
        }
    }

    /// Up to `limit` of this thread's frames that are `wanted`, from the innermost.
    fn read_frames(&self, limit: usize, wanted: impl Fn(&PythonFrame) -> bool) -> Vec<PythonFrame> {
        // SAFETY: no Python runs on this thread until this function returns, so its frames stay alive.
        let caller = |&frame: &Pointer| unsafe { field(frame, self.offsets.frame_caller) };
        // SAFETY: the frame is one of this thread's, which stay alive for the same reason.
        let read = |frame| unsafe { self.read_frame(frame) };
        std::iter::successors(self.innermost_frame(), caller).filter_map(read).filter(wanted).take(limit).collect()
    }

    /// # Safety
    /// `frame` must be a live frame of this thread.
    unsafe fn read_frame(&self, frame: Pointer) -> Option<PythonFrame> {
        // SAFETY: a frame keeps its code object alive, and that keeps its names.
        unsafe {
            let code = field(frame, self.offsets.frame_code)?.map_addr(|address| address & !REFERENCE_TAG_BITS);
            // A frame for C code has `None` in place of a code object.
            if code.is_null() || field(code, OBJECT_TYPE)?.addr() != self.code_type {
                return None;
            }
            let line = match self.line_of_frame {
                Some(line_of_frame) => line_of_frame(frame),
                None => {
                    let instruction = field(frame, FRAME_LAST_INSTRUCTION)?.addr();
                    let offset = instruction.wrapping_sub(code.addr() + CODE_FIRST_INSTRUCTION);
                    (self.line_of_offset)(code, offset as c_int)
                }
            };
            let line = line.try_into().ok().filter(|&line| line > 0)?;
            let file = self.read_string(field(code, self.offsets.code_file)?)?;
            let function = self.read_string(field(code, self.offsets.code_file + size_of::<Pointer>())?)?;
            Some(PythonFrame { function, source: SourceLine { file, line } })
        }
    }

    /// # Safety
    /// `object` must be a live Python object.
    unsafe fn read_string(&self, object: Pointer) -> Option<String> {
        // SAFETY: the object is checked to be a string, and the buffer has that string's length.
        let code_points = unsafe {
            if field(object, OBJECT_TYPE)?.addr() != self.string_type {
                return None;
            }
            let mut buffer = vec![0; usize::try_from((self.string_length)(object)).ok()?];
            (self.copy_string)(object, buffer.as_mut_ptr(), buffer.len() as isize, 0);
            buffer
        };
        Some(code_points.into_iter().map(|it| char::from_u32(it).unwrap_or(char::REPLACEMENT_CHARACTER)).collect())
    }
}

/// Whether a frame is Python's own, an installed package's or ours.
fn is_in_library(frame: &PythonFrame) -> bool {
    const MARKS: [&str; 5] = ["/lib/python3", "/lib64/python3", "-packages/", "/understudy-python/", "<frozen "];
    let file = &frame.source.file;
    MARKS.iter().any(|mark| file.contains(mark)) || file == "<shim>"
}

/// Up to `limit` of this thread's frames, from the innermost: the program's own, or a library's if it has none.
pub fn frames(limit: usize) -> Vec<PythonFrame> {
    static INTERPRETER: LazyLock<Option<Interpreter>> = LazyLock::new(Interpreter::find);
    let Some(interpreter) = &*INTERPRETER else { return Vec::new() };
    let own = interpreter.read_frames(limit, |frame| !is_in_library(frame));
    if own.is_empty() { interpreter.read_frames(limit, |_| true) } else { own }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_released_versions_that_are_known_have_offsets() {
        assert!(StructOffsets::of("3.12.3 (main, Feb  4 2025, 14:48:35) [GCC 13.3.0]").is_some());
        for version in ["3.8.20 (default)", "3.15.0a1 (main)", "3.16.0 (main)", "4.9.0", ""] {
            assert!(StructOffsets::of(version).is_none(), "{version}");
        }
    }
}
