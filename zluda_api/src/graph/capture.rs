//! Stream capture: while it lasts, work given to its streams becomes nodes, and events between them become edges.
//!
//! A call that a graph could not replay fails and ruins the capture: later work and the end of the capture fail too,
//! and then the streams are usable again. The rules reach across streams, contexts and threads, so all captures sit
//! under one lock, which comes before any graph's. When there are none, the cost to other calls is one load.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};

use cuda_types::*;
use parking_lot::Mutex;

use super::{Dependency, Graph, Node, OnChange, Operation, Owner};
use crate::{Context, Error, Live, Result, Stream, require};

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

#[derive(Default)]
pub struct Captures {
    any: AtomicBool,
    all: Mutex<Vec<Capture>>,
}

struct Capture {
    id: u64,
    graph: Live<Graph>,
    /// Whether the graph was made for the capture, and so goes if that fails.
    made_graph: bool,
    mode: CUstreamCaptureMode,
    thread: usize,
    ruined: bool,
    /// The first is the stream that began the capture.
    members: Vec<Member>,
}

struct Member {
    stream: u64,
    context: &'static Context,
    blocking: bool,
    /// What the stream's next node will depend on, as the two arrays that the program may look at.
    nodes: Vec<CUgraphNode>,
    data: Vec<CUgraphEdgeData>,
}

impl Member {
    fn new(stream: &Stream) -> Self {
        Self {
            stream: stream.id(),
            context: stream.context(),
            blocking: stream.flags() == 0,
            nodes: Vec::new(),
            data: Vec::new(),
        }
    }

    fn dependencies(&self) -> Vec<Dependency> {
        self.nodes.iter().zip(&self.data).map(|(&node, &data)| Dependency { node, data }).collect()
    }

    fn depend(&mut self, replace: bool, on: &[Dependency]) {
        if replace {
            (self.nodes, self.data) = Default::default();
        }
        for dependency in on {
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
    pub ruined: bool,
    pub id: u64,
    pub graph: CUgraph,
    pub nodes: *const [CUgraphNode],
    pub data: *const CUgraphEdgeData,
    pub all_plain: bool,
}

fn invalidated() -> Error {
    Error::new(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier error has ruined the capture")
}

fn illegal(reason: &'static str) -> Error {
    Error::new(CUDA_ERROR_ILLEGAL_STATE, reason)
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

impl Capture {
    fn member(&mut self, stream: &Stream) -> Option<&mut Member> {
        self.members.iter_mut().find(|member| member.stream == stream.id())
    }

    fn has(&self, stream: &Stream) -> bool {
        self.members.iter().any(|member| member.stream == stream.id())
    }

    /// Whether `stream` is a legacy stream that would implicitly wait for one of the capture's.
    fn blocks(&self, stream: &Stream) -> bool {
        stream.is_legacy() && self.members.iter().any(|member| member.blocking && member.context == stream.context())
    }

    fn finish(self, verdict: Result) -> Result<Live<Graph>> {
        let joined = self.graph.with_ancestors(&self.members[0].nodes);
        let verdict = verdict.and_then(|()| {
            match self.members.iter().flat_map(|member| &member.nodes).all(|node| joined.contains(node)) {
                _ if self.ruined => Err(invalidated()),
                false => Err(Error::new(
                    CUDA_ERROR_STREAM_CAPTURE_UNJOINED,
                    "a stream's work was not joined to the first stream",
                )),
                true => Ok(()),
            }
        });
        let verdict = verdict.and(self.graph.end_recapture());
        if self.made_graph {
            self.graph.state.lock().owner = Owner::Program;
            verdict.as_ref().inspect_err(|_| self.graph.abandon()).map_err(Error::clone)?;
        }
        verdict.map(|()| self.graph)
    }
}

impl Captures {
    #[inline]
    pub(crate) fn any(&self) -> bool {
        self.any.load(Ordering::Acquire)
    }

    /// Ruins the captures that `offended` picks. If there are any, the call fails.
    #[cold]
    fn ruin(&self, offended: impl Fn(&Capture) -> bool, error: fn() -> Error) -> Result {
        let count =
            self.all.lock().iter_mut().filter(|capture| offended(capture)).map(|capture| capture.ruined = true).count();
        if count == 0 { Ok(()) } else { Err(error()) }
    }

    /// Runs `body` on the stream's part in its capture, which must be intact.
    fn with_member<T>(
        &self,
        stream: &Stream,
        body: impl FnOnce(&Live<Graph>, u64, &mut Member) -> Result<T>,
    ) -> Result<T> {
        let mut all = self.all.lock();
        let not_capturing = || illegal("the stream is not being captured");
        let capture = all.iter_mut().find(|capture| capture.has(stream)).ok_or_else(not_capturing)?;
        if capture.ruined {
            return Err(invalidated());
        }
        let (graph, id) = (capture.graph.clone(), capture.id);
        body(&graph, id, capture.member(stream).ok_or_else(not_capturing)?)
    }

    #[inline]
    pub(crate) fn holds(&self, stream: &Stream) -> bool {
        self.any() && self.all.lock().iter().any(|capture| capture.has(stream))
    }

    /// Refuses a use of the stream that cannot be captured, or that would make it wait for a captured one.
    #[inline]
    pub(crate) fn forbid_on(&self, stream: &Stream) -> Result {
        if !self.any() {
            return Ok(());
        }
        self.ruin(|capture| capture.ruined && capture.has(stream), invalidated)?;
        self.ruin(|capture| capture.has(stream), unsupported)?;
        self.ruin(|capture| capture.blocks(stream), implicit)
    }

    /// Refuses a call that involves all of a context's streams.
    pub(crate) fn forbid_in(&self, context: &Context) -> Result {
        if !self.any() {
            return Ok(());
        }
        self.ruin(|capture| capture.members.iter().any(|member| member.context.home() == context.home()), unsupported)
    }

    /// Refuses a call that touches no captured stream but that a program might expect to be replayed.
    #[inline]
    pub(crate) fn forbid_unsafe_call(&self) -> Result {
        if !self.any() || MODE.get() == CU_STREAM_CAPTURE_MODE_RELAXED {
            return Ok(());
        }
        let forbids = |capture: &Capture| match capture.thread == this_thread() {
            true => capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED,
            false => [capture.mode, MODE.get()] == [CU_STREAM_CAPTURE_MODE_GLOBAL; 2],
        };
        self.ruin(forbids, unsupported)
    }

    /// Starts a capture into a new graph or, with `into`, after some nodes of an existing one.
    pub fn begin(
        &self,
        stream: &Stream,
        mode: CUstreamCaptureMode,
        into: Option<(Live<Graph>, &[Dependency])>,
    ) -> Result {
        require(mode.name().is_some(), "unknown capture mode")?;
        if stream.is_legacy() {
            return Err(Error::new(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the legacy stream cannot be captured"));
        }
        let mut all = self.all.lock();
        if all.iter().any(|capture| capture.has(stream)) {
            return Err(illegal("the stream is being captured already"));
        }
        let (made_graph, mut member) = (into.is_none(), Member::new(stream));
        let graph = match into {
            Some((graph, after)) => graph.check_members(after).map(|()| member.depend(true, after)).map(|()| graph)?,
            None => Graph::create(stream.driver()).inspect(|graph| graph.state.lock().owner = Owner::Capture)?,
        };
        let id = stream.driver().new_id();
        all.push(Capture { id, graph, made_graph, mode, thread: this_thread(), ruined: false, members: vec![member] });
        self.any.store(true, Ordering::Release);
        Ok(())
    }

    pub fn begin_again(
        &self,
        stream: &Stream,
        mode: CUstreamCaptureMode,
        graph: Live<Graph>,
        on_change: OnChange,
    ) -> Result {
        self.begin(stream, mode, Some((graph.clone(), &[]))).map(|()| graph.begin_recapture(on_change))
    }

    /// Takes out the capture that `stream` began.
    fn take(&self, stream: &Stream) -> Option<Capture> {
        let mut all = self.all.lock();
        let capture = all.extract_if(.., |capture| capture.members[0].stream == stream.id()).next();
        self.any.store(!all.is_empty(), Ordering::Release);
        capture
    }

    pub fn end(&self, stream: &Stream) -> Result<Live<Graph>> {
        let Some(capture) = self.take(stream) else {
            let unmatched = || Error::new(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "another stream began the capture");
            self.ruin(|capture| capture.has(stream), unmatched)?;
            return Err(illegal("the stream is not being captured"));
        };
        let allowed = capture.mode == CU_STREAM_CAPTURE_MODE_RELAXED || capture.thread == this_thread();
        let wrong_thread = || Error::new(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture");
        capture.finish(if allowed { Ok(()) } else { Err(wrong_thread()) })
    }

    /// Ends the capture that a stream began, because the stream is going.
    pub(crate) fn cancel(&self, stream: &Stream) {
        if self.any() {
            self.take(stream).map(|capture| capture.finish(Err(invalidated())));
        }
    }

    pub fn info(&self, stream: &Stream) -> Result<Option<CaptureInfo>> {
        if !self.any() {
            return Ok(None);
        }
        let mut all = self.all.lock();
        if all.iter().any(|capture| capture.blocks(stream)) {
            return Err(implicit());
        }
        Ok(all.iter_mut().find_map(|capture| {
            let (ruined, id, graph) = (capture.ruined, capture.id, capture.graph.handle());
            let member = capture.member(stream)?;
            let all_plain = member.dependencies().iter().all(Dependency::is_plain);
            Some(CaptureInfo {
                ruined,
                id,
                graph,
                nodes: &raw const *member.nodes,
                data: member.data.as_ptr(),
                all_plain,
            })
        }))
    }

    /// Adds to or replaces what the stream's next node will depend on.
    pub fn update(&self, stream: &Stream, replace: bool, dependencies: &[Dependency]) -> Result {
        self.with_member(stream, |graph, _, member| {
            graph.check_members(dependencies).map(|()| member.depend(replace, dependencies))
        })
    }

    pub(crate) fn add(&self, stream: &Stream, operation: Operation) -> Result<Live<Node>> {
        let (graph, dependencies) =
            self.with_member(stream, |graph, _, member| Ok((graph.clone(), member.dependencies())))?;
        // Outside the lock, since a recapture calls the program.
        let node = graph.add(&dependencies, operation).inspect_err(|_| self.spoil(stream))?;
        self.update(stream, true, &[Dependency::plain(node.handle())]).map(|()| node)
    }

    pub(crate) fn record(&self, stream: &Stream) -> Result<CapturedPoint> {
        self.with_member(stream, |_, capture, member| {
            Ok(CapturedPoint { capture, dependencies: member.dependencies() })
        })
    }

    /// Makes a stream wait for a captured point, which draws it into that capture.
    pub(crate) fn join(&self, stream: &Stream, point: &CapturedPoint) -> Result {
        let source = |capture: &Capture| capture.id == point.capture;
        if !self.all.lock().iter().any(source) {
            return Err(stale_event());
        }
        self.ruin(|capture| stream.is_legacy() && source(capture), implicit)?;
        let merge = || Error::new(CUDA_ERROR_STREAM_CAPTURE_MERGE, "the event belongs to another capture");
        self.ruin(|capture| capture.has(stream) && !source(capture), merge)
            .inspect_err(|_| drop(self.ruin(source, merge)))?;
        if let Some(capture) = self.all.lock().iter_mut().find(|capture| source(capture) && !capture.has(stream)) {
            capture.members.push(Member::new(stream));
        }
        self.with_member(stream, |_, _, member| {
            member.depend(false, &point.dependencies);
            Ok(())
        })
    }

    /// Ruins the stream's capture, if it has one, because work that was meant for it was refused.
    pub fn spoil(&self, stream: &Stream) {
        drop(self.ruin(|capture| capture.has(stream), invalidated));
    }

    /// The error of a captured stream that waits for work outside its capture.
    pub(crate) fn forbid_outside_wait(&self, stream: &Stream) -> Result {
        let isolation =
            || Error::new(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "the event was recorded outside the capture");
        self.ruin(|capture| capture.has(stream), isolation)
    }

    /// The error of asking about a captured point as if it were real work.
    pub(crate) fn misuse(&self, point: &CapturedPoint) -> Error {
        let captured = || Error::new(CUDA_ERROR_CAPTURED_EVENT, "the event was recorded in a capture");
        self.ruin(|capture| capture.id == point.capture, captured).err().unwrap_or_else(stale_event)
    }
}
