//! The pool's promises, checked with work that stands in for kernels. A broken promise here is a hang, so every unit
//! that polls gives up with a fault after a generous time.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use understudy_backend::{Fault, FaultKind};

use super::*;

const PATIENCE: Duration = Duration::from_secs(60);
const RESIDENCY: Residency = Residency { limit: 32, cooperative: false };

/// Calls `start` once for each unit, which then polls until `may_end` agrees.
struct Units<S, E> {
    count: u64,
    start: S,
    may_end: E,
    made: Instant,
}

fn fault(message: &str) -> Fault {
    Fault::new(FaultKind::IllegalAddress, message)
}

fn polling(
    count: u64,
    start: impl Fn(u64) + Send + Sync + 'static,
    may_end: impl Fn(u64) -> std::result::Result<bool, Fault> + Send + Sync + 'static,
) -> impl Work {
    Units { count, start, may_end, made: Instant::now() }
}

fn plain(count: u64, body: impl Fn(u64) + Send + Sync + 'static) -> impl Work {
    polling(count, body, |_| Ok(true))
}

impl<S, E> Work for Units<S, E>
where
    S: Fn(u64) + Send + Sync,
    E: Fn(u64) -> std::result::Result<bool, Fault> + Send + Sync,
{
    fn info(&self) -> WorkInfo {
        WorkInfo { units: self.count, cost: UnitCost::Unknown, residency: RESIDENCY }
    }

    fn run(&self, units: &mut Range<u64>) -> WorkResult {
        for unit in units {
            (self.start)(unit);
            if !(self.may_end)(unit)? {
                return Ok(Some(Box::new(unit)));
            }
        }
        Ok(None)
    }

    unsafe fn resume(&self, parked: ParkedUnit) -> WorkResult {
        if self.made.elapsed() > PATIENCE {
            return Err(fault("stuck"));
        }
        Ok((!(self.may_end)(*parked.downcast_ref().unwrap())?).then_some(parked))
    }
}

fn counter() -> &'static AtomicUsize {
    Box::leak(Box::default())
}

fn bump(counter: &AtomicUsize) {
    counter.fetch_add(1, SeqCst);
}

/// Submits to a new queue.
fn launch(pool: &Pool, work: impl Work + 'static) -> FenceValue {
    let queue = Timeline::new(1);
    pool.submit(&queue, pool.job(work)).unwrap();
    queue.fence()
}

/// Waits without helping.
fn eventually(holds: impl Fn() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE);
        std::thread::sleep(Duration::from_micros(200));
    }
}

fn with_each_pool(test: impl Fn(Pool)) {
    for (threads, cores) in [(1, 1), (1, 2), (2, 2), (5, 8)] {
        test(Pool::new(threads, cores));
    }
}

#[test]
fn every_unit_runs_once_and_items_keep_their_order() {
    with_each_pool(|pool| {
        let queue = Timeline::new(1);
        let done = counter();
        let sum = counter();
        let mut before = 0;
        for count in (1..300).map(|step| step * step % 977 + 1) {
            let body = move |unit| {
                assert!((before..before + count).contains(&done.fetch_add(1, SeqCst)));
                sum.fetch_xor(before + unit as usize, SeqCst);
            };
            pool.submit(&queue, pool.job(plain(count as u64, body))).unwrap();
            before += count;
        }
        pool.wait(&queue.fence()).unwrap();
        assert_eq!((done.load(SeqCst), sum.load(SeqCst)), (before, (0..before).fold(0, |all, unit| all ^ unit)));
        eventually(|| pool.is_idle());
    });
}

#[test]
fn work_runs_while_nobody_waits_and_after_the_pool_is_dropped() {
    with_each_pool(|pool| {
        let flag = counter();
        let done = counter();
        let fence = launch(&pool, polling(3, |_| bump(done), |_| Ok(flag.load(SeqCst) == 1)));
        drop(pool);
        eventually(|| done.load(SeqCst) == 3);
        assert!(!fence.is_reached());
        bump(flag);
        eventually(|| fence.is_reached());
    });
}

#[test]
fn two_queues_play_ping_pong_however_unequal_their_priorities() {
    with_each_pool(|pool| {
        let ball = counter();
        let fences = [(0, 1), (1, 32)].map(|(side, stride)| {
            let play = move |_| {
                let _ = ball.fetch_update(SeqCst, SeqCst, |hits| (hits % 2 == side).then_some(hits + 1));
                Ok(ball.load(SeqCst) >= 100)
            };
            let queue = Timeline::new(stride);
            pool.submit(&queue, pool.job(polling(1, |_| (), play))).unwrap();
            queue.fence()
        });
        for fence in &fences {
            pool.wait(fence).unwrap();
        }
    });
}

#[test]
fn a_grid_barrier_completes_with_as_many_units_as_can_be_resident() {
    with_each_pool(|pool| {
        for count in [8, RESIDENCY.limit] {
            let arrived = counter();
            let barrier = polling(count as u64, |_| bump(arrived), move |_| Ok(arrived.load(SeqCst) == count));
            pool.wait(&launch(&pool, barrier)).unwrap();
        }
    });
}

#[test]
fn no_more_units_are_resident_than_the_limit() {
    with_each_pool(|pool| {
        let started = counter();
        let flag = counter();
        let fence = launch(&pool, polling(1000, |_| bump(started), |_| Ok(flag.load(SeqCst) == 1)));
        eventually(|| started.load(SeqCst) >= RESIDENCY.limit);
        std::thread::sleep(Duration::from_millis(120));
        assert_eq!(started.load(SeqCst), RESIDENCY.limit);
        bump(flag);
        pool.wait(&fence).unwrap();
        assert_eq!(started.load(SeqCst), 1000);
    });
}

#[test]
fn each_unit_may_wait_for_the_one_before() {
    with_each_pool(|pool| {
        // The first units never poll, so the chunks have grown by the time that one does.
        let next = counter();
        let polls = counter();
        let in_order = move |unit| {
            let Some(place) = (unit as usize).checked_sub(5000) else { return Ok(true) };
            Ok(!polls.fetch_add(1, SeqCst).is_multiple_of(3)
                && next.compare_exchange(place, place + 1, SeqCst, SeqCst).is_ok())
        };
        pool.wait(&launch(&pool, polling(7000, |_| (), in_order))).unwrap();
        assert_eq!(next.load(SeqCst), 2000);
    });
}

#[test]
fn a_waiting_thread_runs_only_what_it_waits_for() {
    with_each_pool(|pool| {
        let flag = counter();
        let waiter = std::thread::current().id();
        let bystander = launch(&pool, {
            polling(
                4,
                |_| (),
                move |_| {
                    if std::thread::current().id() == waiter { Err(fault("taken")) } else { Ok(flag.load(SeqCst) == 1) }
                },
            )
        });
        for _ in 0..200 {
            let queue = Timeline::new(1);
            pool.submit(&queue, QueueItem::Wait(launch(&pool, plain(10, |_| ())))).unwrap();
            pool.wait(&queue.fence()).unwrap();
        }
        bump(flag);
        eventually(|| bystander.is_reached());
        pool.check().unwrap();
    });
}

#[test]
fn a_host_function_has_its_own_thread_and_holds_only_its_queue() {
    with_each_pool(|pool| {
        let queue = Timeline::new(1);
        let after = counter();
        let (release, released) = mpsc::channel();
        let released = Mutex::new(released);
        let function = move || released.lock().recv_timeout(PATIENCE).unwrap();
        pool.submit(&queue, QueueItem::Host(Some(Arc::new(function)))).unwrap();
        pool.submit(&queue, pool.job(plain(1, |_| bump(after)))).unwrap();
        let other = launch(&pool, plain(100, |_| ()));
        eventually(|| other.is_reached());
        assert_eq!(after.load(SeqCst), 0);
        release.send(()).unwrap();
        pool.wait(&queue.fence()).unwrap();
        assert_eq!(after.load(SeqCst), 1);
    });
}

#[test]
fn another_queue_runs_its_work_during_a_callback() {
    with_each_pool(|pool| {
        let queue = Timeline::new(1);
        let done = counter();
        let (release, released) = mpsc::channel();
        let callback = move || {
            bump(done);
            released.recv_timeout(PATIENCE).unwrap();
        };
        pool.submit(&queue, pool.callback(Box::new(callback))).unwrap();
        pool.submit(&queue, pool.job(plain(1, |_| bump(done)))).unwrap();
        eventually(|| done.load(SeqCst) == 1);
        pool.wait(&launch(&pool, plain(100, |_| ()))).unwrap();
        assert_eq!(done.load(SeqCst), 1);
        release.send(()).unwrap();
        pool.wait(&queue.fence()).unwrap();
        assert_eq!(done.load(SeqCst), 2);
    });
}

#[test]
fn a_queue_notices_a_value_that_the_host_writes() {
    with_each_pool(|pool| {
        for _ in 0..20 {
            let queue = Timeline::new(1);
            let flag = counter();
            pool.submit(&queue, QueueItem::Poll(Box::new(|| flag.load(SeqCst) == 1))).unwrap();
            pool.wait(&launch(&pool, plain(50, |_| ()))).unwrap();
            std::thread::sleep(Duration::from_millis(1));
            assert!(!queue.is_idle());
            bump(flag);
            eventually(|| queue.is_idle());
        }
    });
}

#[test]
fn a_fault_ends_all_work_and_stays() {
    with_each_pool(|pool| {
        let queue = Timeline::new(1);
        let later = counter();
        let endless = launch(&pool, polling(4, |_| (), |_| Ok(false)));
        let failing = polling(u64::MAX, |_| (), |unit| if unit == 3 { Err(fault("null")) } else { Ok(unit > 0) });
        pool.submit(&queue, pool.job(failing)).unwrap();
        pool.submit(&queue, QueueItem::Poll(Box::new(|| false))).unwrap();
        pool.submit(&queue, QueueItem::Host(Some(Arc::new(|| bump(later))))).unwrap();
        pool.submit(&queue, pool.job(plain(1, |_| bump(later)))).unwrap();
        for fence in [queue.fence(), endless, launch(&pool, plain(1, |_| ()))] {
            assert_eq!(pool.wait(&fence), Err(fault("null").into()));
        }
        assert_eq!(later.load(SeqCst), 0);
    });
}

#[test]
fn many_threads_submit_and_wait_at_once() {
    with_each_pool(|pool| {
        let done = counter();
        let common = Timeline::new(1);
        std::thread::scope(|scope| {
            for _ in 0..6 {
                scope.spawn(|| {
                    for round in 0..500 {
                        pool.submit(&common, QueueItem::Wait(launch(&pool, plain(7, |_| bump(done))))).unwrap();
                        if round % 3 == 0 {
                            pool.wait(&common.fence()).unwrap();
                        }
                    }
                });
            }
        });
        pool.wait(&common.fence()).unwrap();
        assert_eq!(done.load(SeqCst), 6 * 500 * 7);
    });
}

#[test]
fn an_idle_pool_has_every_worker_asleep() {
    with_each_pool(|pool| {
        pool.wait(&launch(&pool, plain(10_000, |_| ()))).unwrap();
        eventually(|| pool.0.are_all_asleep());
    });
}
