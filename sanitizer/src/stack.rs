//! Where in the program a call was made.
//!
//! Capturing the return addresses costs microseconds, and is done for every call that a finding may name later.
//! Symbolising them costs much more, and waits until a finding does.

use std::ffi::c_void;
use std::fmt::{self, Display};
use std::path::{MAIN_SEPARATOR, Path};
use std::sync::{Arc, OnceLock};

use understudy_ir::debug_info::SourceLine;
use understudy_options::message::{Escaped, demangle};
use understudy_options::sources::is_library_file;

use crate::python::{self, PythonFrame};

/// How many of the program's own frames are shown.
const MAX_SHOWN_FRAMES: usize = 6;

#[derive(Clone)]
pub struct Stack(Arc<CapturedStack>);

/// Frames are listed from the innermost.
struct CapturedStack {
    return_addresses: Vec<usize>,
    symbolised: OnceLock<ProgramFrames>,
    python: Vec<PythonFrame>,
}

impl Stack {
    /// A fault handler may call this. Showing the result takes a full-sized stack.
    pub fn capture() -> Stack {
        let mut return_addresses = Vec::new();
        backtrace::trace(|frame| {
            if !frame.ip().is_null() {
                return_addresses.push(frame.ip() as usize);
            }
            true
        });
        let python = python::frames(MAX_SHOWN_FRAMES);
        Stack(Arc::new(CapturedStack { return_addresses, symbolised: OnceLock::new(), python }))
    }

    fn native(&self) -> &ProgramFrames {
        self.0.symbolised.get_or_init(|| ProgramFrames::select(symbolise(&self.0.return_addresses)))
    }

    /// The innermost line of the program's, if it is in Python or was built with `-g`.
    pub fn source(&self) -> Option<SourceLine> {
        if let Some(frame) = self.0.python.first() {
            return Some(frame.source.clone());
        }
        self.native().frames.iter().filter_map(NativeFrame::shown_source).find(|source| !is_library_file(&source.file))
    }
}

/// `by cudaMalloc`, and a line for each frame.
impl Display for Stack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let native = self.native();
        write!(f, "by {}", Escaped(native.cuda_function.as_deref().unwrap_or("the host")))?;
        for frame in &native.frames {
            write!(f, "\n      in {}", Escaped(demangle(&frame.symbol)))?;
            if let Some(source) = frame.shown_source() {
                write!(f, " at {}", Escaped(source))?;
            }
        }
        for frame in &self.0.python {
            write!(f, "\n      in {} at {}", Escaped(&frame.function), Escaped(&frame.source))?;
        }
        Ok(())
    }
}

#[derive(Debug, Default)]
struct NativeFrame {
    /// Empty if it is not known. Rust's symbols are demangled, and those of C++ are not.
    symbol: String,
    source: Option<SourceLine>,
}

/// Gives a frame for each address, and one more for each call that was inlined there.
fn symbolise(return_addresses: &[usize]) -> Vec<NativeFrame> {
    let mut frames = Vec::new();
    for &address in return_addresses {
        let count_before = frames.len();
        backtrace::resolve(address as *mut c_void, |symbol| frames.push(NativeFrame::new(symbol)));
        if frames.len() == count_before {
            frames.push(NativeFrame::default());
        }
    }
    frames
}

impl NativeFrame {
    fn new(symbol: &backtrace::Symbol) -> NativeFrame {
        let source = symbol.filename().zip(symbol.lineno());
        NativeFrame {
            // The alternate form leaves out the hash at the end of a Rust symbol.
            symbol: symbol.name().map(|name| format!("{name:#}")).unwrap_or_default(),
            source: source.map(|(file, line)| SourceLine { file: file.display().to_string(), line }),
        }
    }

    /// Its source, with a file under the working directory named from there.
    fn shown_source(&self) -> Option<SourceLine> {
        let mut source = self.source.clone()?;
        if let Ok(directory) = std::env::current_dir()
            && let Ok(relative) = Path::new(&source.file).strip_prefix(directory)
        {
            source.file = format!(".{MAIN_SEPARATOR}{}", relative.display());
        }
        Some(source)
    }

    /// The bare name, if it is one like `cudaMalloc` or `cuMemAlloc_v2`, or a template in NVIDIA's headers that calls one.
    fn cuda_function(&self) -> Option<String> {
        let signature = demangle(&self.symbol);
        let before_arguments = signature.split(['(', '<']).next()?;
        let name = before_arguments.rsplit(' ').next()?.trim_start_matches('_');
        let rest = name.strip_prefix("cuda").or(name.strip_prefix("cu"))?;
        (rest.starts_with(|c: char| c.is_ascii_uppercase()) && !name.contains(':')).then(|| name.to_owned())
    }

    /// The static CUDA runtime has symbols, but they are scrambled.
    fn is_unnamed(&self) -> bool {
        self.symbol.is_empty() || self.symbol.contains("libcudart_static") || self.symbol.starts_with("__cudart")
    }

    /// Whether it is Rust, or the C library's return from our fault handler.
    fn is_ours(&self) -> bool {
        self.symbol.contains("::") || self.symbol.starts_with("__rust") || self.symbol == "__restore_rt"
    }

    /// Whether it is the stub that nvcc puts between `<<<...>>>` and the runtime.
    fn is_launch_stub(&self) -> bool {
        self.symbol.contains("__device_stub__")
    }
}

/// The part of a native stack that a finding shows.
struct ProgramFrames {
    /// The CUDA function that the program called.
    cuda_function: Option<String>,
    frames: Vec<NativeFrame>,
}

impl ProgramFrames {
    /// Drops the frames of the driver and the runtime from the inner end, and the callers of `main` from the outer.
    fn select(mut frames: Vec<NativeFrame>) -> ProgramFrames {
        let is_inner = |frame: &&NativeFrame| frame.is_ours() || frame.is_unnamed() || frame.cuda_function().is_some();
        let inner_count = frames.iter().take_while(is_inner).count();
        let outermost_call = frames[..inner_count].iter().rposition(|frame| frame.cuda_function().is_some());
        let cuda_function = outermost_call.and_then(|at| frames[at].cuda_function());
        frames.drain(..outermost_call.map_or(inner_count, |at| at + 1));

        // The stub's caller is a host function with the kernel's name, which nvcc has generated too.
        if let Some(stub) = frames.iter().position(NativeFrame::is_launch_stub) {
            frames.drain(..(stub + 2).min(frames.len()));
        }
        frames.retain(|frame| !frame.is_unnamed());
        if let Some(main) = frames.iter().position(|frame| frame.symbol == "main") {
            frames.truncate(main + 1);
        }
        frames.truncate(MAX_SHOWN_FRAMES);
        ProgramFrames { cuda_function, frames }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_captured_stack_names_its_caller() {
        let frames = symbolise(&Stack::capture().0.return_addresses);
        assert!(frames.iter().any(|frame| frame.symbol.contains("a_captured_stack_names")), "{frames:?}");
    }

    #[test]
    fn only_the_programs_frames_are_shown() {
        let symbols = ["zluda_api::memory::allocate", "cuMemAlloc_v2", "", "cudaMalloc", "_Z4workv", "main", "_start"];
        let frames = symbols.map(|symbol| NativeFrame { symbol: symbol.into(), source: None });
        let shown = ProgramFrames::select(frames.into());
        assert_eq!(shown.cuda_function.as_deref(), Some("cudaMalloc"));
        assert!(shown.frames.iter().map(|frame| &frame.symbol).eq(["_Z4workv", "main"]));
    }

    #[test]
    fn a_file_under_the_working_directory_is_named_from_there() {
        let shown = |file: String| {
            let frame = NativeFrame { symbol: "main".into(), source: Some(SourceLine { file, line: 12 }) };
            frame.shown_source().unwrap().to_string()
        };
        let inside = std::env::current_dir().unwrap().join("c.cu");
        assert_eq!(shown(inside.display().to_string()), format!(".{MAIN_SEPARATOR}c.cu:12"));
        assert_eq!(shown("/a:b/c.cu".into()), "/a:b/c.cu:12");
    }
}
