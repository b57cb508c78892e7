//! What the driver tells the sanitizer of allocations, and the checks of the calls that end them.

use std::ops::Range;

use understudy_backend::Address;

use crate::order::Clock;
use crate::region::{Author, Freed, Region, RegionKind};
use crate::stack::Stack;
use crate::{Check, Finding, Rule, Sanitizer, device_va, sys};

/// What follows each block of memory, so that an overrun lands in no other allocation.
const MARGIN: u64 = 4096;

impl Sanitizer {
    /// How much to ask the back end for.
    pub fn padded(&self, bytes: u64) -> u64 {
        if self.has(Check::Memory) { bytes.saturating_add(MARGIN) } else { bytes }
    }

    /// The address by which the program is to know device memory.
    pub fn device_address(&self, address: Address) -> Address {
        if self.has(Check::Host) { device_va::to_device(address) } else { address }
    }

    pub fn allocated(&self, range: Range<Address>, sort: RegionKind) {
        let is_programs = !matches!(sort, RegionKind::Internal | RegionKind::Variable { .. });
        if is_programs {
            self.ledger.forgive();
        }
        self.regions.add(range, sort, if is_programs { Author::caller() } else { Author::Driver });
    }

    /// Records the program's free, for which all work has been waited for.
    pub fn freed(&self, address: Address) {
        self.regions.find(address).into_iter().for_each(|region| self.check_registration(&region));
        self.regions.free(address, Freed { by: Author::caller(), after: None });
    }

    /// Records a free in a stream, which comes after `point`.
    pub fn freed_after(&self, address: Address, point: Clock) {
        let (stack, after) = (Stack::here(), Some((point, self.streams.next_number())));
        let Some(region) = self.regions.free(address, Freed { by: Author::Host(stack.clone()), after }) else { return };
        let user = region.traffic.lock().operations().find(|operation| region.is_freed_for(operation)).cloned();
        if let Some(user) = user {
            let summary = "memory is freed in a stream that has not waited for another which uses it";
            let finding =
                Finding::of_call(Rule::UseAfterFree, summary, &stack).note(format!("it is used {}", user.stack));
            self.report(finding.note(region.locate(address)));
        }
    }

    /// Records memory that goes with its owner, such as a context.
    pub fn abandoned(&self, address: Address) {
        if let Some(region) = self.regions.free(address, Freed { by: Author::Driver, after: None }) {
            self.ledger.lose(&region);
        }
    }

    /// Reports a call that was refused because `address` is not one that it can free.
    pub fn refused_free(&self, address: Address) {
        let (region, stack) = (self.regions.find(address), Stack::here());
        let (rule, summary) = match region.as_ref().map(|it| (it.range.start == address, it.freed.get())) {
            // Clients reset a context, and leave their finalisers to find that out.
            Some((_, Some(Freed { by: Author::Driver, .. }))) => return,
            Some((true, Some(_))) => (Rule::DoubleFree, "memory is freed twice"),
            Some((true, None)) => (Rule::InvalidFree, "memory is freed by a call that is for another kind"),
            Some((false, _)) => (Rule::InvalidFree, "a pointer is freed that is not the start of its allocation"),
            None if self.ledger.has_lost_any() => return,
            None => (Rule::InvalidFree, "a pointer is freed that CUDA did not give"),
        };
        let finding = Finding::of_call(rule, summary, &stack);
        self.report(finding.note(region.map_or(format!("it is {address:#x}"), |region| region.locate(address))));
    }

    /// Reports a copy or fill that was refused because of this range, if it is a near miss of an allocation.
    pub fn refused_range(&self, address: Address, bytes: u64) {
        let Some(region) = self.regions.find(address) else { return };
        let (rule, what, address) = match region.freed.get() {
            Some(_) => (Rule::UseAfterFree, "uses memory that has been freed", address),
            None => (Rule::OutOfBounds, "runs past the end of its allocation", address.saturating_add(bytes - 1)),
        };
        let summary = format!("a copy or memset of {} {what}", crate::count(bytes, "byte"));
        self.report(Finding::of_call(rule, summary, &Stack::here()).note(region.locate(address)));
    }

    /// Reports the host's access to a disguised address. The process is about to crash, as it would with a GPU.
    pub fn host_touched(&self, address: Address) {
        let stack = Stack::here();
        // A signal handler may be on a stack that is too small to name frames on.
        std::thread::scope(|scope| {
            let report = || {
                if let Some(region) = self.regions.find(address).or_else(|| self.regions.nearest(address)) {
                    let finding = Finding::of_call(Rule::HostAccess, "the host dereferences a device pointer", &stack);
                    self.report(finding.note(region.locate(address)));
                }
            };
            let _ = std::thread::Builder::new().spawn_scoped(scope, report);
        });
    }

    /// A `free` shows only if it has given the pages back to the system, as it does for large blocks.
    pub(crate) fn check_registration(&self, region: &Region) {
        if let (RegionKind::Registered, None, Author::Host(stack)) = (&region.sort, region.freed.get(), &region.made)
            && !sys::is_mapped(region.range.clone())
        {
            let summary = format!("{} was freed while it was registered", region.noun());
            self.report(Finding::of_call(Rule::FreedWhileRegistered, summary, stack));
            self.regions.forget(region.range.clone());
        }
    }

    pub(crate) fn check_registrations(&self) {
        self.regions.all().iter().for_each(|region| self.check_registration(region));
    }
}
