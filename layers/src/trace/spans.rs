//! What both forms of the trace share in writing spans.

use std::io;

use super::line::{Syntax, TraceLine};
use crate::span::Span;
use crate::work::DeviceWork;

/// Small enough that a pipe keeps a write whole.
const BATCH_BYTES: usize = 2048;

/// Has `show` add each span to a line, and `write` take several at once.
pub fn write_in_batches(
    spans: &[Span],
    syntax: Syntax,
    mut show: impl FnMut(&mut TraceLine, &Span),
    write: impl Fn(&TraceLine) -> io::Result<()>,
) -> io::Result<()> {
    let mut spans = spans.iter().peekable();
    while spans.peek().is_some() {
        let mut line = TraceLine::new(syntax);
        while let Some(span) = spans.next_if(|_| line.bytes().len() < BATCH_BYTES) {
            show(&mut line, span);
        }
        write(&line)?;
    }
    Ok(())
}

/// What there is to say about work besides its name, in the form of arguments.
pub fn show_work(line: &mut TraceLine, work: &DeviceWork) {
    match *work {
        DeviceWork::Kernel { dimensions: Some(dimensions), .. } => {
            show_axes(line.key("grid"), dimensions.grid);
            show_axes(line.comma().key("block"), dimensions.block);
        }
        DeviceWork::Graph { handle } => {
            line.key("graph").quote().hex(handle).quote();
        }
        DeviceWork::Memcpy { bytes, .. } | DeviceWork::Memset { bytes } => {
            line.key("bytes").number(bytes);
        }
        DeviceWork::Kernel { dimensions: None, .. } | DeviceWork::Prefetch | DeviceWork::HostFunction => {}
    }
}

fn show_axes(line: &mut TraceLine, [x, y, z]: [u64; 3]) {
    line.put("[").number(x).comma().number(y).comma().number(z).put("]");
}
