//! The bookkeeping of stream capture: which streams are being captured, and which calls that forbids.
//!
//! A call that a graph could not replay fails and invalidates the capture: later work and the end of the capture fail
//! too, and then the streams are usable again. The rules reach across streams, contexts and threads, so all captures
//! sit under one lock, which comes before any graph's. When there are none, the cost to other calls is one load.
//!
//! Streams, contexts and graphs are known here only by their ids and handles. `graph::capture` builds the graph.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};

use cuda_types::*;
use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use crate::graph::Dependency;
use crate::{Error, Result};

thread_local! {
    /// Its address also tells threads apart, without a destructor.
    static MODE: Cell<CUstreamCaptureMode> = const { Cell::new(CU_STREAM_CAPTURE_MODE_GLOBAL) };
}

fn this_thread() -> usize {
    MODE.with(|mode| mode.as_ptr().addr())
}

/// Sets which captures forbid this thread's unsafe calls, and gives the old setting.
pub fn exchange_capture_mode(mode: CUstreamCaptureMode) -> CUstreamCaptureMode {
    MODE.replace(mode)
}

fn invalidated() -> Error {
    Error::new(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier error has invalidated the capture")
}

fn unsupported() -> Error {
    Error::new(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the call is not allowed during a capture")
}

fn implicit() -> Error {
    Error::new(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream would depend on a stream that is being captured")
}

fn stale_event() -> Error {
    Error::invalid_value("the event was recorded in a capture that has ended")
}

fn not_capturing() -> Error {
    Error::new(CUDA_ERROR_ILLEGAL_STATE, "the stream is not being captured")
}

/// What the rules of capture need to know of a stream.
#[derive(Clone, Copy)]
pub(crate) struct StreamIdentity {
    pub id: u64,
    pub context: CUcontext,
    /// The context itself or, for a green one, the primary context.
    pub resource_owner: CUcontext,
    pub is_legacy: bool,
    /// Whether it is ordered with its context's legacy stream.
    pub is_blocking: bool,
}

/// The graph that a capture adds to.
#[derive(Clone, Copy)]
pub(crate) struct CaptureTarget {
    pub graph: CUgraph,
    /// Whether the graph was made for the capture, and so goes if that fails.
    pub is_new: bool,
    /// Releases the graph if the capture's stream is destroyed before the capture has ended.
    pub on_cancel: fn(Self),
}

/// A stream that takes part in a capture.
struct Member {
    stream: StreamIdentity,
    /// What the stream's next node will depend on, as the two arrays that the program may look at.
    nodes: Vec<CUgraphNode>,
    data: Vec<CUgraphEdgeData>,
}

impl Member {
    fn new(stream: StreamIdentity) -> Self {
        Self { stream, nodes: Vec::new(), data: Vec::new() }
    }

    fn dependencies(&self) -> Vec<Dependency> {
        self.nodes.iter().zip(&self.data).map(|(&node, &data)| Dependency { node, data }).collect()
    }

    fn add_dependencies(&mut self, dependencies: &[Dependency]) {
        for dependency in dependencies {
            if !self.nodes.contains(&dependency.node) {
                self.nodes.push(dependency.node);
                self.data.push(dependency.data);
            }
        }
    }
}

/// What an event stands for when it was recorded in a capture.
#[derive(Clone)]
pub(crate) struct CapturedPoint {
    capture: u64,
    dependencies: Vec<Dependency>,
}

/// A stream's capture as the program may see it. The arrays last until the stream is next used.
pub struct CaptureInfo {
    pub is_invalidated: bool,
    pub id: u64,
    pub graph: CUgraph,
    pub nodes: *const [CUgraphNode],
    pub data: *const CUgraphEdgeData,
    /// Whether no edge has data.
    pub all_plain: bool,
}

pub(crate) struct Capture {
    id: u64,
    pub target: CaptureTarget,
    mode: CUstreamCaptureMode,
    thread: usize,
    is_invalidated: bool,
    /// The first is the origin stream, which began the capture.
    members: Vec<Member>,
}

impl Capture {
    /// A capture of this thread's, whose first node will depend on `dependencies`.
    pub fn new(
        id: u64,
        target: CaptureTarget,
        mode: CUstreamCaptureMode,
        origin: StreamIdentity,
        dependencies: &[Dependency],
    ) -> Self {
        let mut origin = Member::new(origin);
        origin.add_dependencies(dependencies);
        Self { id, target, mode, thread: this_thread(), is_invalidated: false, members: vec![origin] }
    }

    fn member(&mut self, stream: StreamIdentity) -> Option<&mut Member> {
        self.members.iter_mut().find(|member| member.stream.id == stream.id)
    }

    fn has(&self, stream: StreamIdentity) -> bool {
        self.members.iter().any(|member| member.stream.id == stream.id)
    }

    /// Whether `stream` is a legacy stream that would implicitly wait for one of the capture's.
    fn blocks(&self, stream: StreamIdentity) -> bool {
        let is_ordered_with = |member: &Member| member.stream.is_blocking && member.stream.context == stream.context;
        stream.is_legacy && self.members.iter().any(is_ordered_with)
    }

    /// What the origin stream's next node would depend on.
    pub fn origin_dependencies(&self) -> &[CUgraphNode] {
        &self.members[0].nodes
    }

    /// Checks that this thread can end the capture. `joined` holds the nodes that the origin stream has waited for.
    pub fn check_complete(&self, joined: &FxHashSet<CUgraphNode>) -> Result {
        if self.mode != CU_STREAM_CAPTURE_MODE_RELAXED && self.thread != this_thread() {
            return Err(Error::new(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture"));
        }
        if self.is_invalidated {
            return Err(invalidated());
        }
        if !self.members.iter().flat_map(|member| &member.nodes).all(|node| joined.contains(node)) {
            let reason = "a stream's work was not joined to the first stream";
            return Err(Error::new(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, reason));
        }
        Ok(())
    }
}

/// All of a driver's captures that are under way.
#[derive(Default)]
pub(crate) struct Captures {
    /// Whether `all` has any, to be read without its lock.
    any: AtomicBool,
    all: Mutex<Vec<Capture>>,
}

/// Beginning, extending and ending a capture.
impl Captures {
    #[inline]
    pub fn any(&self) -> bool {
        self.any.load(Ordering::Acquire)
    }

    pub fn has(&self, stream: StreamIdentity) -> bool {
        self.all.lock().iter().any(|capture| capture.has(stream))
    }

    /// Runs `body` on the stream's part in its capture, which must be valid. It is also given the capture's id and
    /// graph.
    fn with_member<T>(
        &self,
        stream: StreamIdentity,
        body: impl FnOnce(&mut Member, u64, CUgraph) -> Result<T>,
    ) -> Result<T> {
        let mut all = self.all.lock();
        let capture = all.iter_mut().find(|capture| capture.has(stream)).ok_or_else(not_capturing)?;
        if capture.is_invalidated {
            return Err(invalidated());
        }
        let id = capture.id;
        let graph = capture.target.graph;
        body(capture.member(stream).ok_or_else(not_capturing)?, id, graph)
    }

    /// Adds the capture that `make` gives, if `origin` can begin one.
    pub fn begin(&self, origin: StreamIdentity, make: impl FnOnce() -> Result<Capture>) -> Result {
        if origin.is_legacy {
            return Err(Error::new(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the legacy stream cannot be captured"));
        }
        let mut all = self.all.lock();
        if all.iter().any(|capture| capture.has(origin)) {
            return Err(Error::new(CUDA_ERROR_ILLEGAL_STATE, "the stream is being captured already"));
        }
        all.push(make()?);
        self.any.store(true, Ordering::Release);
        Ok(())
    }

    fn remove(&self, origin: StreamIdentity) -> Option<Capture> {
        let mut all = self.all.lock();
        let capture = all.extract_if(.., |capture| capture.members[0].stream.id == origin.id).next();
        self.any.store(!all.is_empty(), Ordering::Release);
        capture
    }

    /// Takes out the capture that `stream` began.
    pub fn end(&self, stream: StreamIdentity) -> Result<Capture> {
        if let Some(capture) = self.remove(stream) {
            return Ok(capture);
        }
        let unmatched = || Error::new(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "another stream began the capture");
        self.refuse_if(|capture| capture.has(stream), unmatched)?;
        Err(not_capturing())
    }

    /// Drops the capture that a stream began, if any, because the stream is being destroyed.
    pub fn cancel(&self, stream: StreamIdentity) {
        if self.any()
            && let Some(Capture { target, .. }) = self.remove(stream)
        {
            (target.on_cancel)(target);
        }
    }

    pub fn info(&self, stream: StreamIdentity) -> Result<Option<CaptureInfo>> {
        let mut all = self.all.lock();
        if all.iter().any(|capture| capture.blocks(stream)) {
            return Err(implicit());
        }
        Ok(all.iter_mut().find_map(|capture| {
            let Capture { id, target, is_invalidated, .. } = *capture;
            let member = capture.member(stream)?;
            Some(CaptureInfo {
                is_invalidated,
                id,
                graph: target.graph,
                nodes: &raw const *member.nodes,
                data: member.data.as_ptr(),
                all_plain: member.dependencies().iter().all(Dependency::is_plain),
            })
        }))
    }

    /// The graph that the stream's next node goes in, and what that node will depend on.
    pub fn next_node(&self, stream: StreamIdentity) -> Result<(CUgraph, Vec<Dependency>)> {
        self.with_member(stream, |member, _, graph| Ok((graph, member.dependencies())))
    }

    /// Adds to or replaces what the stream's next node will depend on, if `validate` agrees for the capture's graph.
    pub fn update_dependencies(
        &self,
        stream: StreamIdentity,
        dependencies: &[Dependency],
        replace: bool,
        validate: impl FnOnce(CUgraph) -> Result,
    ) -> Result {
        self.with_member(stream, |member, _, graph| {
            validate(graph)?;
            if replace {
                *member = Member::new(stream);
            }
            member.add_dependencies(dependencies);
            Ok(())
        })
    }

    /// The place in its capture that the stream has reached, for an event.
    pub fn record(&self, stream: StreamIdentity) -> Result<CapturedPoint> {
        self.with_member(stream, |member, capture, _| {
            Ok(CapturedPoint { capture, dependencies: member.dependencies() })
        })
    }

    /// Makes a stream wait for a captured point, which draws it into that capture.
    pub fn join(&self, stream: StreamIdentity, point: &CapturedPoint) -> Result {
        let is_source = |capture: &Capture| capture.id == point.capture;
        if !self.all.lock().iter().any(is_source) {
            return Err(stale_event());
        }
        self.refuse_if(|capture| stream.is_legacy && is_source(capture), implicit)?;
        if self.invalidate_if(|capture| capture.has(stream) && !is_source(capture)) {
            self.invalidate_if(is_source);
            return Err(Error::new(CUDA_ERROR_STREAM_CAPTURE_MERGE, "the event belongs to another capture"));
        }
        if let Some(capture) = self.all.lock().iter_mut().find(|capture| is_source(capture) && !capture.has(stream)) {
            capture.members.push(Member::new(stream));
        }
        self.update_dependencies(stream, &point.dependencies, false, |_| Ok(()))
    }
}

/// The calls that a capture forbids. Each refusal invalidates the captures that forbid it.
impl Captures {
    /// Says whether any capture was picked.
    #[cold]
    fn invalidate_if(&self, is_picked: impl Fn(&Capture) -> bool) -> bool {
        let mut any_picked = false;
        for capture in self.all.lock().iter_mut().filter(|capture| is_picked(capture)) {
            capture.is_invalidated = true;
            any_picked = true;
        }
        any_picked
    }

    #[cold]
    fn refuse_if(&self, forbids: impl Fn(&Capture) -> bool, error: fn() -> Error) -> Result {
        if self.invalidate_if(forbids) { Err(error()) } else { Ok(()) }
    }

    /// Invalidates the stream's capture, if it has one, because work that was meant for it was refused.
    pub fn invalidate(&self, stream: StreamIdentity) {
        self.invalidate_if(|capture| capture.has(stream));
    }

    /// Refuses a use of the stream that cannot be captured, or that would make it wait for a captured one.
    pub fn forbid_on(&self, stream: StreamIdentity) -> Result {
        self.refuse_if(|capture| capture.is_invalidated && capture.has(stream), invalidated)?;
        self.refuse_if(|capture| capture.has(stream), unsupported)?;
        self.refuse_if(|capture| capture.blocks(stream), implicit)
    }

    /// Refuses a call that involves all streams that use a context's resources.
    pub fn forbid_in(&self, resource_owner: CUcontext) -> Result {
        if !self.any() {
            return Ok(());
        }
        let is_involved = |member: &Member| member.stream.resource_owner == resource_owner;
        self.refuse_if(|capture| capture.members.iter().any(is_involved), unsupported)
    }

    /// Refuses what CUDA calls a potentially unsafe call: one that touches no captured stream, but that a program might
    /// expect to be replayed.
    #[inline]
    pub fn forbid_unsafe_call(&self) -> Result {
        if !self.any() || MODE.get() == CU_STREAM_CAPTURE_MODE_RELAXED {
            return Ok(());
        }
        let forbids = |capture: &Capture| {
            if capture.thread == this_thread() {
                capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED
            } else {
                capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL && MODE.get() == CU_STREAM_CAPTURE_MODE_GLOBAL
            }
        };
        self.refuse_if(forbids, unsupported)
    }

    /// Refuses to let a captured stream wait for work outside its capture.
    pub fn forbid_outside_wait(&self, stream: StreamIdentity) -> Result {
        let isolation =
            || Error::new(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "the event was recorded outside the capture");
        self.refuse_if(|capture| capture.has(stream), isolation)
    }

    /// The error for asking about a captured point as if it were real work.
    pub fn refuse_query(&self, point: &CapturedPoint) -> Error {
        if self.invalidate_if(|capture| capture.id == point.capture) {
            Error::new(CUDA_ERROR_CAPTURED_EVENT, "the event was recorded in a capture")
        } else {
            stale_event()
        }
    }
}
