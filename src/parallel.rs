//! Spreads independent jobs over the cores.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{iter, panic, thread};

use understudy_options::Options;

/// The results of `work` on each item, in the items' order.
pub fn map<T: Sync, R: Send>(options: &Options, items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let chosen = options.threads.map(|threads| threads.get() as usize);
    let threads = chosen.unwrap_or_else(|| thread::available_parallelism().map_or(1, NonZero::get));
    let next = AtomicUsize::new(0);
    let take = || {
        let index = next.fetch_add(1, Relaxed);
        items.get(index).map(|item| (index, work(item)))
    };
    let mut results: Vec<_> = thread::scope(|scope| {
        let work_through = || iter::from_fn(take).collect::<Vec<_>>();
        let workers: Vec<_> = (1..threads.min(items.len())).map(|_| scope.spawn(work_through)).collect();
        let own = work_through();
        let joined =
            workers.into_iter().flat_map(|worker| worker.join().unwrap_or_else(|panic| panic::resume_unwind(panic)));
        joined.chain(own).collect()
    });
    results.sort_unstable_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}
