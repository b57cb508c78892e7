use std::sync::atomic::{AtomicU32, Ordering};

use super::*;
use crate::operation::MemcpyOperation;
use crate::operation::memcpy::Pointer;
use crate::{Event, HostFunction, Operation, mock};

/// A number that host nodes append their digits to.
struct Digits(&'static AtomicU32);

impl Digits {
    fn new() -> Self {
        Self(Box::leak(Box::default()))
    }

    fn call(&self, digit: u32) -> HostFunction {
        unsafe extern "system" fn append(data: *mut c_void) {
            // SAFETY: it is the pair that `call` leaked.
            let (number, digit) = unsafe { *data.cast::<(&AtomicU32, u32)>() };
            number.store(number.load(Ordering::SeqCst) * 10 + digit, Ordering::SeqCst);
        }
        // SAFETY: the pair lives for ever.
        unsafe { HostFunction::new(Some(append), Box::into_raw(Box::new((self.0, digit))).cast()) }.unwrap()
    }

    fn append(&self, digit: u32) -> Operation {
        Operation::Host(self.call(digit))
    }

    fn after(&self, context: &Context) -> u32 {
        context.synchronize().unwrap();
        self.0.swap(0, Ordering::SeqCst)
    }
}

fn add(graph: &LiveCheck<Graph>, after: &[&Live<Node>], work: impl Into<NodeWork>) -> Live<Node> {
    let after: Vec<_> = after.iter().map(|node| Dependency::plain(node.handle())).collect();
    graph.add(&after, work.into()).unwrap()
}

fn instantiate(graph: &Graph) -> Live<Executable> {
    Executable::new(graph, 0).map_err(|failure| failure.error).unwrap()
}

#[test]
fn a_wait_for_the_outside_holds_up_only_what_depends_on_it() {
    let (context, _) = mock::start();
    let graph = Graph::create(context.driver()).unwrap();
    let digits = Digits::new();
    let event = Event::create(context, 0).unwrap();
    let other = Stream::create(context, 1, 0).unwrap();
    let wait = add(&graph, &[], Operation::Wait(event.clone()));
    add(&graph, &[&wait], digits.append(3));
    add(&graph, &[], digits.append(1));
    other.submit(digits.append(2)).unwrap();
    event.record(&other).unwrap();
    instantiate(&graph).launch(context.legacy_stream()).and(context.legacy_stream().synchronize()).unwrap();
    assert_eq!(digits.after(context), 123);
}

#[test]
fn an_update_pairs_nodes_by_their_edges_and_not_their_age() {
    let (context, _) = mock::start();
    let [old, new] = [(); 2].map(|()| Graph::create(context.driver()).unwrap());
    let digits = Digits::new();
    let first = add(&old, &[], digits.append(1));
    add(&old, &[&first], digits.append(2));
    let last = add(&new, &[], digits.append(4));
    let first = add(&new, &[], digits.append(3));
    let executable = instantiate(&old);
    assert_eq!(executable.update(&new).unwrap().unwrap().result, CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED);
    new.connect(&[Edge { from: Dependency::plain(first.handle()), to: last.handle() }]).unwrap();
    executable.launch(context.legacy_stream()).unwrap();
    assert_eq!(executable.update(&new), Ok(None));
    executable.launch(context.legacy_stream()).unwrap();
    assert_eq!(digits.after(context), 1234);
}

#[test]
fn a_user_object_outlives_the_last_launch_of_its_graph() {
    let (context, mock) = mock::start();
    let graph = Graph::create(context.driver()).unwrap();
    let digits = Digits::new();
    add(&graph, &[], digits.append(1));
    graph.retain(&UserObject::create(digits.call(2), 1, 1).unwrap(), 1, CU_GRAPH_USER_OBJECT_MOVE.0).unwrap();
    let [pending, finished] = [(); 2].map(|()| instantiate(&graph));
    graph.destroy().unwrap();
    finished.launch(context.legacy_stream()).unwrap();
    assert_eq!(digits.after(context), 1);
    pending.launch(context.legacy_stream()).unwrap();
    pending.retire().unwrap();
    finished.retire().unwrap();
    mock.finish();
    assert_eq!(digits.after(context), 12);
}

#[test]
fn a_while_node_repeats_until_its_value_is_zero() {
    let (context, mock) = mock::start();
    let graph = Graph::create(context.driver()).unwrap();
    let handle = graph.create_condition(context, 0x0101, CU_GRAPH_COND_ASSIGN_DEFAULT).unwrap();
    let node = add(
        &graph,
        &[],
        NodeWork::Conditional(Conditional::new(context, handle, CU_GRAPH_COND_TYPE_WHILE, 1).unwrap()),
    );
    // Each round shifts the value down by a byte, so only a second round leaves zero.
    let body = node.work().unwrap().graphs()[0].clone();
    // SAFETY: both ends are device memory.
    let shift = unsafe { MemcpyOperation::linear(context, Pointer::device(handle), Pointer::device(handle + 1), 3) };
    add(&body, &[], Operation::Memcpy(shift.unwrap().unwrap()));
    instantiate(&graph).launch(context.legacy_stream()).unwrap();
    context.synchronize().unwrap();
    assert_eq!(mock.read(handle, 4), [0; 4]);

    let host = add(&body, &[], Digits::new().append(1));
    assert_eq!(Executable::new(&graph, 0).err().unwrap().node, host.handle());
}

#[test]
fn a_recapture_reports_changed_parameters_and_refuses_a_changed_shape() {
    let (context, mock) = mock::start();
    let stream = Stream::create(context, 0, 0).unwrap();
    let address = context.driver().memory.allocate(context, 2).unwrap();
    let memset = |offset: u64, value| mock::memset(&stream, address + offset, 1, value);
    stream.begin_capture(CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
    memset(0, 1).and(memset(1, 2)).unwrap();
    let graph = stream.end_capture().unwrap();

    let (sender, changed) = std::sync::mpsc::channel();
    let on_change: OnChange = Arc::new(move |change| sender.send(change.node.handle()).or(require(false, "unheard")));
    let again = || stream.begin_recapture(CU_STREAM_CAPTURE_MODE_GLOBAL, &graph, on_change.clone());
    again().and(memset(0, 1)).and(memset(1, 9)).and(stream.end_capture()).unwrap();
    assert_eq!(changed.try_iter().collect::<Vec<_>>(), graph.nodes()[1..]);
    instantiate(&graph).launch(&stream).and(stream.synchronize()).unwrap();
    assert_eq!(mock.read(address, 2), [1, 9]);

    again().and(memset(0, 1)).unwrap();
    assert_eq!(stream.end_capture().err().unwrap().code(), CUDA_ERROR_GRAPH_RECAPTURE_FAILURE);
}

#[test]
fn destroying_a_capturing_stream_ends_its_capture() {
    let (context, _) = mock::start();
    let stream = Stream::create(context, 0, 0).unwrap();
    stream.begin_capture(CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
    assert_eq!(context.synchronize().unwrap_err().code(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    stream.retire().unwrap();
    assert_eq!(context.synchronize(), Ok(()));
}

#[test]
fn a_graph_cannot_be_moved_into_its_own_child() {
    let (context, _) = mock::start();
    let [outer, inner] = [(); 2].map(|()| Graph::create(context.driver()).unwrap());
    add(&outer, &[], NodeWork::Child(inner.clone()));
    assert!(inner.add(&[], NodeWork::Child(outer.clone())).is_err() && inner.destroy().is_err());
    outer.destroy().unwrap();
    assert!(!inner.is_live());
}
