//! Many threads in one context of the mock. `cargo xtask races` runs these under ThreadSanitizer.

use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use cuda_types::*;

use crate::graph::{Executable, Graph, NodeWork};
use crate::mock::{self, Mock, memset};
use crate::{Context, Event, LiveCheck, Result, Stream};

const THREADS: u8 = 8;
const ROUNDS: usize = 100;

/// Has each thread call `body` with its number, many times. All memory must have come back afterwards.
fn together(context: &'static Context, mock: &Mock, body: impl Fn(u8) -> Result + Sync) {
    let start = Barrier::new(THREADS.into());
    let work = |number| {
        Context::set_current(Some(context));
        start.wait();
        for _ in 0..ROUNDS {
            body(number).unwrap();
            thread::yield_now();
        }
    };
    thread::scope(|scope| {
        for number in 0..THREADS {
            scope.spawn(move || work(number));
        }
    });
    context.synchronize().unwrap();
    assert_eq!(mock.allocations(), 0);
}

#[test]
fn threads_allocate_and_free_in_every_way() {
    let (context, mock) = mock::start();
    let memory = &context.driver().memory;
    together(context, &mock, |number| {
        let stream = Stream::create(context, u32::from(number % 2), 0)?;
        let addresses = [memory.allocate(context, 8)?, memory.allocate_async(&stream, None, 8)?];
        addresses.iter().try_for_each(|&address| memset(&stream, address, 8, number))?;
        stream.synchronize()?;
        assert_eq!(addresses.map(|address| mock.read(address, 8)), [[number; 8]; 2]);
        // This one is still pending when the memory goes back to the pool.
        memset(&stream, addresses[1], 8, u8::MAX)?;
        memory.free_async(&stream, addresses[1]).and(memory.free(context.driver(), addresses[0])).and(stream.retire())
    });
}

#[test]
fn threads_order_their_work_by_events_and_by_the_legacy_stream() {
    let (context, mock) = mock::start();
    together(context, &mock, |number| {
        let address = context.driver().memory.allocate(context, 8)?;
        let event = Event::create(context, 0)?;
        let own = Stream::resolve(context.driver(), CU_STREAM_PER_THREAD, DefaultStream::Legacy)?;
        let free = Stream::create(context, 1, 0)?;
        memset(&free, address, 8, 100).and(event.record(&free)).and(event.make_stream_wait(&own))?;
        memset(&own, address, 8, 101)?;
        memset(context.legacy_stream(), address, 8, number)?;
        context.legacy_stream().synchronize()?;
        assert_eq!(mock.read(address, 8), [number; 8]);
        event.retire().and(free.retire()).and(context.driver().memory.free(context.driver(), address))
    });
}

#[test]
fn threads_capture_graphs_and_share_one() {
    let (context, mock) = mock::start();
    let driver = context.driver();
    let common = Graph::create(context.driver()).unwrap();
    together(context, &mock, |number| {
        let stream = Stream::create(context, 1, 0)?;
        let address = driver.memory.allocate(context, 8)?;
        stream.begin_capture(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
        memset(&stream, address, 8, number)?;
        let graph = stream.end_capture()?;
        let node = common.add(&[], NodeWork::Child(graph.duplicate()?))?;
        let executable = Executable::new(&graph, 0);
        let executable = executable.map_err(|failure| failure.error)?;
        common.duplicate()?.destroy().and(executable.launch(&stream)).and(stream.synchronize())?;
        assert_eq!(mock.read(address, 8), [number; 8]);
        node.destroy().and(executable.retire()).and(graph.destroy()).and(stream.retire())?;
        driver.memory.free(driver, address)
    });
    assert_eq!(common.nodes(), []);
}

#[test]
fn threads_load_and_unload_modules() {
    let (context, mock) = mock::start();
    together(context, &mock, |number| {
        let module = crate::module::tests::load(context, &format!(".global .u8 own = {number}; .entry k() {{}}"))?;
        assert_eq!(mock.read(module.variable(c"own")?.0, 1), [number]);
        module.unload()
    });
}

#[test]
fn threads_destroy_what_others_use() {
    let (context, mock) = mock::start();
    let stream = AtomicUsize::new(0);
    let event = AtomicUsize::new(0);
    let is_ok_or_stale = |result: Result| result.err().is_none_or(|error| error.code() == CUDA_ERROR_INVALID_HANDLE);
    together(context, &mock, |number| {
        let (old_stream, old_event) = if number % 2 == 0 {
            let new_stream = Stream::create(context, 0, 0)?;
            let new_event = Event::create(context, 0)?;
            (stream.swap(new_stream.handle().0, Relaxed), event.swap(new_event.handle().0, Relaxed))
        } else {
            (stream.load(Relaxed), event.load(Relaxed))
        };
        let found =
            LiveCheck::<Stream>::find(CUstream(old_stream)).ok().zip(LiveCheck::<Event>::find(CUevent(old_event)).ok());
        if let Some((stream, event)) = found {
            assert!(is_ok_or_stale(stream.add_callback(|| ()).and(event.record(&stream)).and(event.synchronize())));
            assert!(number % 2 == 1 || (is_ok_or_stale(stream.retire()) && is_ok_or_stale(event.retire())));
        }
        Ok(())
    });
}
