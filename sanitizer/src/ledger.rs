//! The handles that the program has made and destroyed, and what it has left behind at its end.
//!
//! Resetting a context is a way to free all that it has, if the program goes on to use the device. As a last act it only
//! hides leaks, so what it took counts until the program makes something new.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::region::{Author, Region, RegionKind};
use crate::stack::Stack;
use crate::{Check, Finding, Rule, Sanitizer, python, sys};

/// How many destroyed handles are remembered.
const MOST_DESTROYED: usize = 1 << 12;

/// Something that the program should give back.
#[derive(Clone)]
struct Debt {
    /// The pointer or handle that the program was given.
    value: u64,
    noun: String,
    made: Stack,
}

impl Debt {
    fn of(region: &Region) -> Option<Debt> {
        let is_owed = matches!(
            region.sort,
            RegionKind::Device | RegionKind::Managed | RegionKind::Pinned | RegionKind::Registered | RegionKind::Mapped
        );
        let Author::Host(made) = &region.made else { return None };
        is_owed.then(|| Debt { value: region.range.start, noun: region.noun(), made: made.clone() })
    }
}

struct Destroyed {
    handle: usize,
    made: Option<Stack>,
    by: Stack,
}

#[derive(Default)]
pub(crate) struct Ledger {
    live: Mutex<FxHashMap<usize, Debt>>,
    destroyed: Mutex<VecDeque<Destroyed>>,
    /// What has ended with its context since the program last made anything.
    lost: Mutex<Vec<Debt>>,
    has_lost_any: AtomicBool,
}

impl Ledger {
    pub fn lose(&self, region: &Region) {
        if let Some(debt) = Debt::of(region) {
            self.has_lost_any.store(true, Ordering::Relaxed);
            self.lost.lock().push(debt);
        }
    }

    pub fn has_lost_any(&self) -> bool {
        self.has_lost_any.load(Ordering::Relaxed)
    }

    pub fn forgive(&self) {
        self.lost.lock().clear();
    }
}

impl Sanitizer {
    /// Records a handle that the program should destroy. It knows it as `value`, and `noun` has its article.
    pub fn created(&self, handle: usize, value: u64, noun: &str) {
        if crate::IS_OURS.get() {
            return;
        }
        self.ledger.forgive();
        self.ledger.live.lock().insert(handle, Debt { value, noun: noun.to_owned(), made: Stack::here() });
    }

    pub fn destroyed(&self, handle: usize) {
        let (made, by) = (self.ledger.live.lock().remove(&handle).map(|debt| debt.made), Stack::here());
        let mut destroyed = self.ledger.destroyed.lock();
        destroyed.truncate(MOST_DESTROYED);
        destroyed.push_front(Destroyed { handle, made, by });
    }

    /// Records a handle that goes with its owner.
    pub fn abandoned_handle(&self, handle: usize) {
        let debt = self.ledger.live.lock().remove(&handle);
        self.ledger.lost.lock().extend(debt);
    }

    /// Reports a handle that a call could not find, if the program has destroyed it.
    pub fn refused_handle(&self, handle: usize, noun: &str) {
        let destroyed = self.ledger.destroyed.lock();
        let Some(Destroyed { made, by, .. }) = destroyed.iter().find(|it| it.handle == handle) else { return };
        let summary = format!("{noun} is used after it was destroyed");
        let finding = Finding::of_call(Rule::StaleHandle, summary, &Stack::here());
        let finding = made.iter().fold(finding, |finding, made| finding.note(format!("it was made {made}")));
        self.report(finding.note(format!("it was destroyed {by}")));
    }

    pub(crate) fn report_leaks(&self) {
        let is_strict = self.has(Check::Strict);
        // Python's clients keep freed memory in pools, and it does not promise to run finalisers at exit.
        if !self.has(Check::Leak) || (python::is_host() && !is_strict) {
            return;
        }
        let regions = self.regions.all();
        let mut debts: Vec<Debt> =
            regions.iter().filter(|it| it.freed.get().is_none()).filter_map(|it| Debt::of(it)).collect();
        debts.extend(self.ledger.live.lock().values().cloned());
        debts.append(&mut self.ledger.lost.lock());
        if !is_strict && !debts.is_empty() {
            // A global's destructor may yet free what it holds, though by then CUDA no longer listens.
            let mut unheld: FxHashSet<u64> = debts.iter().map(|debt| debt.value).collect();
            sys::each_global_word(|word| _ = unheld.remove(&word));
            debts.retain(|debt| unheld.contains(&debt.value));
        }
        let mut by_place: BTreeMap<String, (Debt, u64)> = BTreeMap::new();
        for debt in debts {
            by_place.entry(debt.made.to_string()).or_insert((debt, 0)).1 += 1;
        }
        for (Debt { noun, made, .. }, count) in by_place.into_values() {
            let others =
                if count > 1 { format!(", nor {} more from the same place", count - 1) } else { String::new() };
            self.report(Finding::of_call(Rule::Leak, format!("{noun} was never given back{others}"), &made));
        }
    }
}
