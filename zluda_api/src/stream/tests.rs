use understudy_backend::{DeviceId, Extent, FaultKind, Memset, Pattern, Pitched};

use super::*;
use crate::context::{GreenContext, PrimaryContext, SmResource};
use crate::{Event, mock};

/// Records the order in which streams reach their host functions.
#[derive(Clone, Default)]
struct OrderLog(Arc<parking_lot::Mutex<String>>);

impl OrderLog {
    fn marker(&self, mark: char) -> impl Fn() + Send + Sync + 'static {
        let log = self.clone();
        move || log.0.lock().push(mark)
    }

    fn mark(&self, stream: &Stream, mark: char) {
        stream.add_callback(self.marker(mark)).unwrap();
    }

    fn take(&self) -> String {
        std::mem::take(&mut self.0.lock())
    }
}

#[test]
fn the_legacy_stream_is_ordered_with_blocking_streams_only() {
    let (context, _) = mock::start();
    let [blocking, other, free] = [0, 0, 1].map(|flags| Stream::create(context, flags, 0).unwrap());
    let log = OrderLog::default();
    log.mark(&free, 'x');
    log.mark(&blocking, 'a');
    log.mark(context.legacy_stream(), 'b');
    log.mark(&other, 'c');
    log.mark(&blocking, 'y');
    other.synchronize().unwrap();
    assert_eq!(log.take(), "abc");
    context.legacy_stream().synchronize().unwrap();
    assert_eq!(log.take(), "y");
    context.synchronize().unwrap();
    assert_eq!(log.take(), "x");
}

#[test]
fn an_event_in_the_legacy_stream_orders_blocking_streams() {
    let (context, _) = mock::start();
    let [first, second] = [0, 0].map(|flags| Stream::create(context, flags, 0).unwrap());
    let log = OrderLog::default();
    log.mark(&first, 'a');
    Event::create(context, 0).unwrap().record(context.legacy_stream()).unwrap();
    log.mark(&second, 'b');
    second.synchronize().unwrap();
    assert_eq!(log.take(), "ab");
}

#[test]
fn a_destroyed_streams_work_is_still_waited_for() {
    let (context, mock) = mock::start();
    let address =
        context.driver().backend().memory().allocate(backend::Placement::Device(context.device_id()), 4).unwrap();
    let stream = Stream::create(context, 1, 0).unwrap();
    let memset = Memset { to: Pitched::linear(address), extent: Extent::linear(4), pattern: Pattern::U8(7) };
    // SAFETY: the allocation is never freed.
    unsafe { stream.enqueue(Command::Memset(memset)) }.unwrap();
    stream.retire().unwrap();
    assert_ne!(mock.read(address, 4), [7; 4]);
    context.synchronize().unwrap();
    assert_eq!((mock.read(address, 4), mock.allocations()), (vec![7; 4], 1));
}

#[test]
fn an_event_stands_for_its_record_at_the_time_of_the_wait() {
    let (context, _) = mock::start();
    let [first, second] = [1, 1].map(|flags| Stream::create(context, flags, 0).unwrap());
    let event = Event::create(context, 0).unwrap();
    let log = OrderLog::default();
    log.mark(&first, 'a');
    event.record(&first).unwrap();
    event.make_stream_wait(&second).unwrap();
    log.mark(&first, 'x');
    event.record(&first).unwrap();
    log.mark(&second, 'b');
    second.synchronize().unwrap();
    assert_eq!((log.take(), event.is_complete()), ("ab".into(), Ok(false)));
}

#[test]
fn each_thread_has_its_own_default_stream_until_it_ends() {
    let (context, _) = mock::start();
    let own = move || {
        Context::set_current(Some(context));
        Stream::resolve(context.driver(), CUstream::NULL, DefaultStream::PerThread).unwrap().into_owned()
    };
    let here = own();
    let there = std::thread::spawn(own).join().unwrap();
    assert!(here == own() && here != there && here.is_live() && !there.is_live());
}

#[test]
fn a_fault_sticks_from_the_next_wait_on() {
    let (context, mock) = mock::start();
    mock.fault(FaultKind::MisalignedAddress);
    assert!(Context::current(context.driver()).is_ok());
    assert_eq!(context.synchronize().unwrap_err().code(), CUDA_ERROR_MISALIGNED_ADDRESS);
    let other_device = PrimaryContext::of(context.driver(), DeviceId(1)).retain();
    assert_eq!(other_device.err().unwrap().code(), CUDA_ERROR_MISALIGNED_ADDRESS);
}

#[test]
fn a_host_function_may_not_call_cuda() {
    let (context, _) = mock::start();
    let (sender, seen) = std::sync::mpsc::channel();
    context
        .legacy_stream()
        .add_callback(move || sender.send(context.synchronize().unwrap_err().code()).unwrap())
        .unwrap();
    context.synchronize().unwrap();
    assert_eq!(seen.try_recv(), Ok(CUDA_ERROR_NOT_PERMITTED));
}

#[test]
fn a_contexts_event_covers_its_green_contexts_and_its_later_streams() {
    let (other, _) = mock::start();
    let device = other.device();
    let log = OrderLog::default();
    let green =
        GreenContext::create(other.driver(), device, SmResource::whole(device).split_off(1).unwrap(), 1).unwrap();
    let (primary, green_stream) =
        (other.driver().primary_context(device.id()), Stream::create(green.context(), 1, 0).unwrap());
    let event = Event::create(green.context(), 0).unwrap();
    log.mark(&green_stream, 'a');
    event.record_context(primary).and(event.make_context_wait(other)).unwrap();
    let late = Stream::create(other, 1, 0).unwrap();
    log.mark(&late, 'b');
    late.synchronize().unwrap();
    assert_eq!(log.take(), "ab");

    green.retire().unwrap();
    let resolved = Stream::resolve(other.driver(), green_stream.handle(), DefaultStream::Legacy);
    assert_eq!((resolved.err().unwrap().code(), primary.is_active()), (CUDA_ERROR_STREAM_DETACHED, false));
}
