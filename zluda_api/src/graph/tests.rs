use std::sync::atomic::{AtomicU32, Ordering};

use understudy_backend::{Command, Extent, Memset, Pattern, Pitched};

use super::*;
use crate::{Context, Event, Stream, mock};

/// A number that host nodes append their digits to.
struct Digits(&'static AtomicU32);

impl Digits {
    fn new() -> Self {
        Self(Box::leak(Box::default()))
    }

    fn call(&self, digit: u32) -> HostCall {
        unsafe extern "system" fn append(data: *mut c_void) {
            // SAFETY: it is the pair that `call` leaked.
            let (number, digit) = unsafe { *data.cast::<(&AtomicU32, u32)>() };
            number.store(number.load(Ordering::SeqCst) * 10 + digit, Ordering::SeqCst);
        }
        // SAFETY: the pair lives for ever.
        unsafe { HostCall::new(Some(append), Box::into_raw(Box::new((self.0, digit))).cast()) }.unwrap()
    }

    fn append(&self, digit: u32) -> Operation {
        Operation::Host(self.call(digit))
    }

    fn after(&self, context: &Context) -> u32 {
        context.synchronize().unwrap();
        self.0.swap(0, Ordering::SeqCst)
    }
}

fn add(graph: &LiveCheck<Graph>, after: &[&Live<Node>], operation: Operation) -> Live<Node> {
    let after: Vec<_> = after.iter().map(|node| Dependency::plain(node.handle())).collect();
    graph.add(&after, operation).unwrap()
}

fn instantiate(graph: &Graph) -> Live<Executable> {
    Executable::new(graph, 0).map_err(|refusal| refusal.error).unwrap()
}

#[test]
fn a_wait_for_the_outside_holds_up_only_what_depends_on_it() {
    let (context, _) = mock::start();
    let (graph, digits) = (Graph::create(context.driver()).unwrap(), Digits::new());
    let (event, other) = (Event::create(context, 0).unwrap(), Stream::create(context, 1, 0).unwrap());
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
    let ([old, new], digits) = ([(); 2].map(|()| Graph::create(context.driver()).unwrap()), Digits::new());
    let first = add(&old, &[], digits.append(1));
    add(&old, &[&first], digits.append(2));
    let (last, first) = (add(&new, &[], digits.append(4)), add(&new, &[], digits.append(3)));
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
    let (graph, digits) = (Graph::create(context.driver()).unwrap(), Digits::new());
    add(&graph, &[], digits.append(1));
    graph.retain(&UserObject::create(digits.call(2), 1, 1).unwrap(), 1, CU_GRAPH_USER_OBJECT_MOVE.0).unwrap();
    let [pending, finished] = [(); 2].map(|()| instantiate(&graph));
    graph.destroy().unwrap();
    finished.launch(context.legacy_stream()).unwrap();
    assert_eq!(digits.after(context), 1);
    pending.launch(context.legacy_stream()).unwrap();
    [pending, finished].iter().for_each(|executable| executable.retire().unwrap());
    mock.finish();
    assert_eq!(digits.after(context), 12);
}

#[test]
fn a_while_node_repeats_until_its_value_is_zero() {
    let (context, mock) = mock::start();
    let graph = Graph::create(context.driver()).unwrap();
    let handle = graph.create_condition(context, 0x0101, CU_GRAPH_COND_ASSIGN_DEFAULT).unwrap();
    let node = add(&graph, &[], Conditional::operation(context, handle, CU_GRAPH_COND_TYPE_WHILE, 1).unwrap());
    // Each round shifts the value down by a byte, so only a second round leaves zero.
    let body = node.operation().unwrap().graphs()[0].clone();
    let (to, from, extent) = (Pitched::linear(handle), Pitched::linear(handle + 1), Extent::linear(3));
    let shift = CopyNode::captured(understudy_backend::Memcpy { to, from, extent, staging: None }, context);
    add(&body, &[], Operation::Memcpy(Arc::new(shift)));
    instantiate(&graph).launch(context.legacy_stream()).unwrap();
    context.synchronize().unwrap();
    assert_eq!(mock.read(handle, 4), [0; 4]);

    let host = add(&body, &[], Digits::new().append(1));
    assert_eq!(Executable::new(&graph, 0).err().unwrap().node, host.handle());
}

#[test]
fn a_recapture_reports_changed_parameters_and_refuses_a_changed_shape() {
    let (context, mock) = mock::start();
    let (stream, captures) = (Stream::create(context, 0, 0).unwrap(), &context.driver().captures);
    let address = context.driver().memory.allocate(context, 2).unwrap();
    let fill = |offset, value| {
        let fill =
            Memset { to: Pitched::linear(address + offset), extent: Extent::linear(1), pattern: Pattern::U8(value) };
        // SAFETY: the allocation is never freed.
        unsafe { stream.enqueue(Command::Memset(fill)) }
    };
    captures.begin(&stream, CU_STREAM_CAPTURE_MODE_GLOBAL, None).unwrap();
    fill(0, 1).and(fill(1, 2)).unwrap();
    let graph = captures.end(&stream).unwrap();

    let (sender, changed) = std::sync::mpsc::channel();
    let on_change: OnChange = Arc::new(move |change| sender.send(change.node.handle()).or(require(false, "unheard")));
    let again = || captures.begin_again(&stream, CU_STREAM_CAPTURE_MODE_GLOBAL, graph.clone(), on_change.clone());
    again().and(fill(0, 1)).and(fill(1, 9)).and(captures.end(&stream)).unwrap();
    assert_eq!(changed.try_iter().collect::<Vec<_>>(), graph.nodes()[1..]);
    instantiate(&graph).launch(&stream).and(stream.synchronize()).unwrap();
    assert_eq!(mock.read(address, 2), [1, 9]);

    again().and(fill(0, 1)).unwrap();
    assert_eq!(captures.end(&stream).err().unwrap().code(), CUDA_ERROR_GRAPH_RECAPTURE_FAILURE);
}

#[test]
fn destroying_a_capturing_stream_lifts_its_ban() {
    let (context, _) = mock::start();
    let stream = Stream::create(context, 0, 0).unwrap();
    context.driver().captures.begin(&stream, CU_STREAM_CAPTURE_MODE_GLOBAL, None).unwrap();
    assert_eq!(context.synchronize().unwrap_err().code(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    stream.retire().unwrap();
    assert_eq!(context.synchronize(), Ok(()));
}

#[test]
fn a_graph_cannot_be_moved_into_its_own_child() {
    let (context, _) = mock::start();
    let [outer, inner] = [(); 2].map(|()| Graph::create(context.driver()).unwrap());
    add(&outer, &[], Operation::Child(inner.clone()));
    assert!(inner.add(&[], Operation::Child(outer.clone())).is_err() && inner.destroy().is_err());
    outer.destroy().unwrap();
    assert!(!inner.is_live());
}
