//! Resolves the handles that stand for a default stream.
//!
//! The per-thread default stream is an ordinary blocking stream for each thread and context, made at first use.

use std::borrow::Cow;
use std::cell::RefCell;

use cuda_types::*;

use super::{Stream, StreamMode};
use crate::context::ContextId;
use crate::{Context, Driver, Error, Live, LiveCheck, Result};

/// A stream as a call sees it. The legacy stream is borrowed, so the commonest calls count no references.
pub type StreamRef = Cow<'static, Live<Stream>>;

impl Stream {
    /// The stream that a call means by `handle`, if it can be used. Default streams are the current context's.
    #[inline]
    pub fn resolve(driver: &Driver, handle: CUstream, default: DefaultStream) -> Result<StreamRef> {
        match (handle, default) {
            (CU_STREAM_LEGACY, _) | (CUstream::NULL, DefaultStream::Legacy) => {
                Ok(Cow::Borrowed(Context::current(driver)?.legacy_stream()))
            }
            (CU_STREAM_PER_THREAD | CUstream::NULL, _) => per_thread_stream(Context::current(driver)?),
            _ => {
                driver.check_fault()?;
                let stream = LiveCheck::<Self>::find(handle)?;
                let detached = || Error::new(CUDA_ERROR_STREAM_DETACHED, "the stream's green context is destroyed");
                if stream.context.is_active() { Ok(Cow::Owned(stream)) } else { Err(detached()) }
            }
        }
    }
}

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

fn per_thread_stream(context: &'static Context) -> Result<StreamRef> {
    let find_or_create = |streams: &RefCell<Vec<ThreadStream>>| {
        let mut streams = streams.borrow_mut();
        if let Some(known) = streams.iter().find(|known| known.context == context.own_id()) {
            return Ok(Cow::Owned(known.stream.clone()));
        }
        streams.retain(|known| known.stream.is_live());
        let stream = Stream::with_handle(context, StreamMode::Blocking, 0)?;
        streams.push(ThreadStream { context: context.own_id(), stream: stream.clone(), process: std::process::id() });
        Ok(Cow::Owned(stream))
    };
    // A thread that is ending has lost its streams. The legacy stream waits for what they held.
    STREAMS.try_with(find_or_create).unwrap_or(Ok(Cow::Borrowed(context.legacy_stream())))
}
