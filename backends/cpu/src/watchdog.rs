//! `--timeout`: a thread that stops each launch which has run for too long.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use understudy_backend::{Error, Fault, FaultKind, Result};

use crate::grid::Grid;
use crate::sys::threads;

pub struct Watchdog {
    limit: Duration,
    /// The launches that have started, with their deadlines, the earliest first.
    running: Mutex<Vec<(Instant, Weak<TimedGrid>)>>,
    has_work: Condvar,
}

/// A launch, whose time runs from its first block.
pub struct TimedGrid {
    pub grid: Grid,
    watchdog: Option<&'static Watchdog>,
    started: Once,
    has_expired: AtomicBool,
}

impl Watchdog {
    pub fn start(limit: Duration) -> Result<&'static Watchdog> {
        let watchdog = &*Box::leak(Box::new(Watchdog { limit, running: Mutex::default(), has_work: Condvar::new() }));
        threads::spawn("understudy-dog", || watchdog.enforce_deadlines())
            .map_err(|error| Error::System(format!("a thread could not be started: {error}")))?;
        Ok(watchdog)
    }

    fn enforce_deadlines(&self) {
        let mut running = self.running.lock();
        loop {
            match running.first() {
                None => self.has_work.wait(&mut running),
                Some(&(deadline, _)) if Instant::now() < deadline => {
                    self.has_work.wait_until(&mut running, deadline);
                }
                Some(_) => {
                    let (_, launch) = running.remove(0);
                    if let Some(launch) = launch.upgrade() {
                        launch.has_expired.store(true, Ordering::SeqCst);
                        launch.grid.cancel();
                    }
                }
            }
        }
    }

    fn add(&self, launch: Weak<TimedGrid>) {
        let mut running = self.running.lock();
        if running.is_empty() {
            self.has_work.notify_one();
        }
        running.retain(|(_, other)| other.strong_count() > 0);
        running.push((Instant::now() + self.limit, launch));
    }
}

impl TimedGrid {
    pub fn new(grid: Grid, watchdog: Option<&'static Watchdog>) -> Arc<TimedGrid> {
        Arc::new(TimedGrid { grid, watchdog, started: Once::new(), has_expired: AtomicBool::new(false) })
    }

    /// Runs some of the grid's blocks. Those that are cancelled end as if they had finished, so the fault is made here.
    #[inline]
    pub fn run<T>(
        self: &Arc<Self>,
        blocks: impl FnOnce(&Grid) -> std::result::Result<T, Fault>,
    ) -> std::result::Result<T, Fault> {
        let Some(watchdog) = self.watchdog else { return blocks(&self.grid) };
        self.started.call_once(|| watchdog.add(Arc::downgrade(self)));
        let result = blocks(&self.grid)?;
        if !self.has_expired.load(Ordering::SeqCst) {
            return Ok(result);
        }
        let cause = format!("was stopped after {:?}, as --timeout (UNDERSTUDY_TIMEOUT) asks", watchdog.limit);
        Err(Fault::in_kernel(FaultKind::Timeout, self.grid.name(), cause))
    }
}
