//! The per-thread default stream: an ordinary blocking stream for each thread and context, made at first use.

use std::borrow::Cow;
use std::cell::RefCell;

use super::{Mode, Stream, StreamRef};
use crate::context::ContextId;
use crate::{Context, Live, Result};

struct ThreadStream {
    context: ContextId,
    stream: Live<Stream>,
    process: u32,
}

impl Drop for ThreadStream {
    fn drop(&mut self) {
        // After a fork, the locks that this would take may belong to threads that no longer exist.
        if self.process == std::process::id() {
            self.stream.abandon();
        }
    }
}

thread_local! {
    static STREAMS: RefCell<Vec<ThreadStream>> = const { RefCell::new(Vec::new()) };
}

pub(super) fn stream_of(context: &'static Context) -> Result<StreamRef> {
    let find_or_create = |streams: &RefCell<Vec<ThreadStream>>| {
        let mut streams = streams.borrow_mut();
        if let Some(known) = streams.iter().find(|known| known.context == context.own_id()) {
            return Ok(Cow::Owned(known.stream.clone()));
        }
        streams.retain(|known| known.stream.is_live());
        let stream = Stream::with_handle(context, Mode::Blocking, 0)?;
        streams.push(ThreadStream { context: context.own_id(), stream: stream.clone(), process: std::process::id() });
        Ok(Cow::Owned(stream))
    };
    // A thread that is ending has lost its streams. The legacy stream waits for what they held.
    STREAMS.try_with(find_or_create).unwrap_or(Ok(Cow::Borrowed(context.legacy_stream())))
}
