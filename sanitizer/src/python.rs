//! The lines of Python that led to a call.
//!
//! A client has usually released the interpreter's lock by then, and taking it could deadlock with a lock of the
//! client's or of ours. But a thread's frames change only when that thread runs Python, so they are read in place, as
//! `faulthandler` does. CPython keeps its structures fixed within a minor version; any other interpreter shows nothing.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::LazyLock;

use understudy_ir::debug_info::SourceLine;

use crate::sys;

type Pointer = *const c_void;

/// Where an object has its type.
const TYPE: usize = 8;

/// Offsets in CPython's structures, on 64-bit Linux.
struct Layout {
    /// The pointers to follow from a thread's state to its innermost frame.
    innermost: &'static [usize],
    /// In a frame.
    caller: usize,
    code: usize,
    /// In a code object. The function's name comes next.
    file: usize,
    /// The function that gives a frame's line. Only 3.11 exports none.
    line: Option<&'static CStr>,
}

impl Layout {
    fn of(version: &str) -> Option<Layout> {
        let numbers: Vec<u32> =
            version.split(' ').next()?.split('.').map(|it| it.parse().ok()).collect::<Option<_>>()?;
        let line = Some(c"PyUnstable_InterpreterFrame_GetLine");
        Some(match numbers[..] {
            [3, 9..=10, _] => {
                Layout { innermost: &[24], caller: 24, code: 32, file: 104, line: Some(c"PyFrame_GetLineNumber") }
            }
            [3, 11, _] => Layout { innermost: &[56, 8], caller: 48, code: 32, file: 112, line: None },
            [3, 12, _] => Layout { innermost: &[56, 0], caller: 8, code: 0, file: 112, line },
            [3, 13..=15, _] => Layout { innermost: &[72], caller: 8, code: 0, file: 112, line },
            _ => return None,
        })
    }
}

/// None of these functions allocates or counts a reference.
struct Interpreter {
    layout: Layout,
    code_type: usize,
    text_type: usize,
    is_running: unsafe extern "C" fn() -> c_int,
    this_thread: unsafe extern "C" fn() -> Pointer,
    line_of_frame: Option<unsafe extern "C" fn(Pointer) -> c_int>,
    line_of_offset: unsafe extern "C" fn(Pointer, c_int) -> c_int,
    length: unsafe extern "C" fn(Pointer) -> isize,
    copy_text: unsafe extern "C" fn(Pointer, *mut u32, isize, c_int) -> *mut u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Frame {
    pub function: String,
    pub source: SourceLine,
}

/// # Safety
/// `F` is the type of a pointer to the function of that name.
unsafe fn function<F>(name: &CStr) -> Option<F> {
    // SAFETY: the caller's promise.
    sys::global_symbol(name).map(|address| unsafe { std::mem::transmute_copy(&address) })
}

/// # Safety
/// `structure` has a pointer at that offset.
unsafe fn field(structure: Pointer, offset: usize) -> Option<Pointer> {
    // SAFETY: the caller's promise.
    Some(unsafe { structure.byte_add(offset).cast::<Pointer>().read() }).filter(|pointer| !pointer.is_null())
}

impl Interpreter {
    fn find() -> Option<Interpreter> {
        let [type_type, code_type, text_type] =
            [c"PyType_Type", c"PyCode_Type", c"PyUnicode_Type"].map(sys::global_symbol);
        // SAFETY: these are the signatures in Python's headers, and a type is an object of at least two words.
        unsafe {
            let version = function::<unsafe extern "C" fn() -> *const c_char>(c"Py_GetVersion")?;
            let layout = Layout::of(CStr::from_ptr(version()).to_str().ok()?)?;
            // A free-threaded build has other fields there.
            field(code_type?, TYPE).filter(|&found| Some(found) == type_type)?;
            Some(Interpreter {
                code_type: code_type?.addr(),
                text_type: text_type?.addr(),
                is_running: function(c"Py_IsInitialized")?,
                this_thread: function(c"PyGILState_GetThisThreadState")?,
                line_of_frame: if let Some(name) = layout.line { Some(function(name)?) } else { None },
                line_of_offset: function(c"PyCode_Addr2Line")?,
                length: function(c"PyUnicode_GetLength")?,
                copy_text: function(c"PyUnicode_AsUCS4")?,
                layout,
            })
        }
    }

    /// This thread's frames, from the innermost. They last until it runs Python again.
    fn stack(&self) -> impl Iterator<Item = Pointer> {
        // SAFETY: both functions may be called at any time, and the layout is this interpreter's.
        let innermost = unsafe {
            let thread = ((self.is_running)() != 0).then(|| (self.this_thread)()).filter(|state| !state.is_null());
            thread.and_then(|state| self.layout.innermost.iter().try_fold(state, |from, &offset| field(from, offset)))
        };
        // SAFETY: a frame's caller outlives it.
        std::iter::successors(innermost, |&frame| unsafe { field(frame, self.layout.caller) })
    }

    /// # Safety
    /// `frame` is on this thread's [stack](Self::stack).
    unsafe fn read(&self, frame: Pointer) -> Option<Frame> {
        /// In 3.11, where a frame has its last instruction, and where a code object has its first.
        const INSTRUCTIONS: (usize, usize) = (56, 184);
        // SAFETY: the frame keeps its code alive, and that its names.
        unsafe {
            // Since 3.14 the low bits say whether the reference is counted. A frame for C code holds `None`.
            let code = field(frame, self.layout.code)?.map_addr(|address| address & !3);
            (!code.is_null() && field(code, TYPE)?.addr() == self.code_type).then_some(())?;
            let line = match self.line_of_frame {
                Some(line_of_frame) => line_of_frame(frame),
                None => {
                    let offset = field(frame, INSTRUCTIONS.0)?.addr().wrapping_sub(code.addr() + INSTRUCTIONS.1);
                    (self.line_of_offset)(code, offset as c_int)
                }
            };
            let [file, function] = [0, 8].map(|step| self.text(field(code, self.layout.file + step)?));
            let line = line.try_into().ok().filter(|&line| line > 0)?;
            Some(Frame { function: function?, source: SourceLine { file: file?, line } })
        }
    }

    /// # Safety
    /// `object` is alive.
    unsafe fn text(&self, object: Pointer) -> Option<String> {
        // SAFETY: it is checked to be a string, and the buffer has its length.
        let letters = unsafe {
            (field(object, TYPE)?.addr() == self.text_type).then_some(())?;
            let mut letters = vec![0; usize::try_from((self.length)(object)).ok()?];
            (self.copy_text)(object, letters.as_mut_ptr(), letters.len() as isize, 0);
            letters
        };
        Some(letters.into_iter().map(|letter| char::from_u32(letter).unwrap_or(char::REPLACEMENT_CHARACTER)).collect())
    }
}

impl Frame {
    /// Whether it is Python's own, an installed package's or ours.
    fn is_in_library(&self) -> bool {
        const PLACES: [&str; 5] = ["/lib/python3", "/lib64/python3", "-packages/", "/understudy-python/", "<frozen "];
        PLACES.iter().any(|place| self.source.file.contains(place)) || self.source.file == "<shim>"
    }
}

pub fn is_host() -> bool {
    sys::global_symbol(c"Py_IsInitialized").is_some()
}

/// Up to `most` of this thread's frames, from the innermost: the program's own, or a library's if it has none.
pub fn frames(most: usize) -> Vec<Frame> {
    static INTERPRETER: LazyLock<Option<Interpreter>> = LazyLock::new(|| cfg!(unix).then(Interpreter::find)?);
    let Some(interpreter) = &*INTERPRETER else { return Vec::new() };
    // SAFETY: no Python runs on this thread meanwhile.
    let all = || interpreter.stack().filter_map(|frame| unsafe { interpreter.read(frame) });
    let own: Vec<_> = all().filter(|frame| !frame.is_in_library()).take(most).collect();
    if own.is_empty() { all().take(most).collect() } else { own }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_released_versions_that_are_known_have_a_layout() {
        assert!(Layout::of("3.12.3 (main, Feb  4 2025, 14:48:35) [GCC 13.3.0]").is_some());
        for version in ["3.8.20 (default)", "3.15.0a1 (main)", "3.16.0 (main)", "4.9.0", ""] {
            assert!(Layout::of(version).is_none(), "{version}");
        }
    }
}
