//! Where in the program a call was made.
//!
//! Taking a stack costs microseconds, and naming its frames much more, so that waits until a report needs it. The
//! standard library does both, but gives the frames only as text.

use std::backtrace::Backtrace;
use std::fmt::{self, Display};
use std::sync::Arc;

use understudy_ir::debug_info::SourceLine;
use understudy_options::message::{Escaped, demangle};

use crate::python;

/// How many of the program's own frames are shown.
const SHOWN: usize = 6;

#[derive(Clone)]
pub struct Stack(Arc<Taken>);

struct Taken {
    native: Backtrace,
    python: Vec<python::Frame>,
}

#[derive(Debug, PartialEq)]
struct Frame {
    symbol: String,
    source: Option<SourceLine>,
}

impl Frame {
    /// `cudaMalloc` or `cuMemAlloc_v2`, or one of the templates in NVIDIA's headers that call them.
    fn api(&self) -> Option<String> {
        let name = demangle(&self.symbol);
        let name = name.split(['(', '<']).next()?.rsplit(' ').next()?.trim_start_matches('_');
        let rest = name.strip_prefix("cuda").or(name.strip_prefix("cu"))?;
        (rest.starts_with(|c: char| c.is_ascii_uppercase()) && !name.contains(':')).then(|| name.to_owned())
    }

    fn is_unnamed(&self) -> bool {
        self.symbol == "<unknown>" || self.symbol.contains("libcudart_static") || self.symbol.starts_with("__cudart")
    }

    /// Rust's symbols arrive demangled, and those of C++ do not.
    fn is_ours(&self) -> bool {
        self.symbol.contains("::") || self.symbol.starts_with("__rust") || self.symbol == "__restore_rt"
    }

    /// What nvcc puts between `<<<...>>>` and the runtime.
    fn is_stub(&self) -> bool {
        self.symbol.contains("__device_stub__")
    }
}

fn parse(text: &str) -> Vec<Frame> {
    let mut frames: Vec<Frame> = Vec::new();
    for line in text.lines().map(str::trim) {
        if let (Some(place), Some(frame)) = (line.strip_prefix("at "), frames.last_mut()) {
            let numbered = |text: &str| {
                let (file, line) = text.rsplit_once(':')?;
                Some(SourceLine { file: file.to_owned(), line: line.parse().ok()? })
            };
            // The last number is a column if there is another before it.
            frame.source = numbered(place).map(|last| numbered(&last.file).unwrap_or(last));
        } else {
            let numbered = line.split_once(": ").filter(|(number, _)| number.parse::<u32>().is_ok());
            frames.push(Frame { symbol: numbered.map_or(line, |it| it.1).to_owned(), source: None });
        }
    }
    frames
}

impl Stack {
    pub fn here() -> Stack {
        Stack(Arc::new(Taken { native: Backtrace::force_capture(), python: python::frames(SHOWN) }))
    }

    /// The outermost call of CUDA, and the program's frames that led to it.
    fn frames(&self) -> (Option<String>, Vec<Frame>) {
        let mut frames = parse(&self.0.native.to_string());
        let is_inner = |frame: &&Frame| frame.is_ours() || frame.is_unnamed() || frame.api().is_some();
        let inner = frames.iter().take_while(is_inner).count();
        let api = frames[..inner].iter().enumerate().rev().find_map(|(at, frame)| Some((at + 1, frame.api()?)));
        frames.drain(..api.as_ref().map_or(inner, |api| api.0));
        if let Some(stub) = frames.iter().position(Frame::is_stub) {
            frames.drain(..(stub + 2).min(frames.len()));
        }
        frames.retain(|frame| !frame.is_unnamed());
        frames.truncate(frames.iter().position(|frame| frame.symbol == "main").map_or(SHOWN, |at| SHOWN.min(at + 1)));
        (api.map(|api| api.1), frames)
    }

    /// The innermost line of the program's, if it is in Python or was built with `-g`.
    pub fn source(&self) -> Option<SourceLine> {
        let native = || {
            self.frames()
                .1
                .into_iter()
                .find_map(|frame| frame.source.filter(|it| !understudy_options::sources::is_library_file(&it.file)))
        };
        self.0.python.first().map(|frame| frame.source.clone()).or_else(native)
    }
}

/// `by cudaMalloc`, and a line for each frame.
impl Display for Stack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (api, frames) = self.frames();
        write!(f, "by {}", Escaped(api.as_deref().unwrap_or("the host")))?;
        for Frame { symbol, source } in frames {
            write!(f, "\n      in {}", Escaped(demangle(&symbol)))?;
            source.into_iter().try_for_each(|source| write!(f, " at {}", Escaped(source)))?;
        }
        self.0
            .python
            .iter()
            .try_for_each(|it| write!(f, "\n      in {} at {}", Escaped(&it.function), Escaped(&it.source)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_standard_librarys_text_can_be_read() {
        let frames = parse(&Backtrace::force_capture().to_string());
        assert!(frames.iter().any(|frame| frame.symbol.contains("the_standard_librarys_text")), "{frames:?}");
        let frames = parse("   0: cudaMalloc\n   1: _Z4workv\n             at /a:b/c.cu:12:5\n   2: main\n  at c.cu:3");
        assert_eq!(frames[0].api().as_deref(), Some("cudaMalloc"));
        let places: Vec<_> = frames.iter().flat_map(|frame| &frame.source).map(ToString::to_string).collect();
        assert_eq!(places, ["/a:b/c.cu:12", "c.cu:3"]);
    }
}
