//! What the driver tells the sanitizer of allocations and frees, and the findings that explain a refused call.

use std::ops::Range;

use understudy_backend::Address;
use understudy_options::checks::Check;

use crate::order::VectorClock;
use crate::region::{Deallocation, Origin, Region, RegionKind, StreamPosition, describe_pointer};
use crate::report::{Finding, Rule};
use crate::sanitizer::Sanitizer;
use crate::stack::Stack;
use crate::sys;
use crate::wording::count;

/// The unused memory after each allocation, so that an overrun lands in no other.
const RED_ZONE_BYTES: u64 = 4096;

impl Sanitizer {
    /// How much to ask the back end for, with the red zone.
    pub fn with_red_zone(&self, bytes: u64) -> u64 {
        if self.has(Check::Memory) { bytes.saturating_add(RED_ZONE_BYTES) } else { bytes }
    }

    pub fn allocated(&self, range: Range<Address>, kind: RegionKind) {
        if matches!(kind, RegionKind::Internal | RegionKind::Variable { .. }) {
            self.regions.add(range, kind, Origin::Driver);
        } else {
            self.leaks.clear_abandoned();
            self.regions.add(range, kind, Origin::Host(Stack::capture()));
        }
    }

    /// Records the program's free, for which all work has been waited for.
    pub fn freed(&self, address: Address) {
        if let Some(region) = self.regions.find(address) {
            self.check_registration(&region);
        }
        self.regions.free(address, Deallocation::immediate(Origin::Host(Stack::capture())));
    }

    /// Records a stream-ordered free, which follows the work that `clock` covers.
    pub fn freed_after(&self, address: Address, clock: VectorClock) {
        let stack = Stack::capture();
        let position = StreamPosition { clock, next_number: self.order.next_number() };
        let deallocation = Deallocation { by: Origin::Host(stack.clone()), in_stream: Some(position) };
        let Some(region) = self.regions.free(address, deallocation) else { return };
        let user = region.uses.lock().operations().find(|operation| region.is_freed_for(operation)).cloned();
        if let Some(user) = user {
            let summary = "memory is freed in a stream that has not waited for another which uses it";
            let finding = Finding::at_call(Rule::UseAfterFree, summary, &stack)
                .with_note(format!("it is used {}", user.stack))
                .with_note(region.describe_address(address));
            self.report(finding);
        }
    }

    /// Records memory that is freed with its owner, such as a context.
    pub fn abandoned_memory(&self, address: Address) {
        if let Some(region) = self.regions.free(address, Deallocation::immediate(Origin::Driver)) {
            self.leaks.abandon_region(&region);
        }
    }

    /// Reports a call that was refused because `address` is not one that it can free.
    pub fn refused_free(&self, address: Address) {
        let region = self.regions.find(address);
        // Clients reset a context and let their finalisers free what it had. Such frees are not reported.
        let (rule, summary) = match &region {
            Some(region) => match region.freed.get() {
                Some(Deallocation { by: Origin::Driver, .. }) => return,
                _ if region.range.start != address => {
                    (Rule::InvalidFree, "a pointer is freed that is not the start of its allocation")
                }
                Some(_) => (Rule::DoubleFree, "memory is freed twice"),
                None => (Rule::InvalidFree, "memory is freed by a call that is for another kind"),
            },
            None if self.leaks.has_abandoned_memory() => return,
            None => (Rule::InvalidFree, "a pointer is freed that CUDA did not give"),
        };
        let finding = Finding::at_call(rule, summary, &Stack::capture());
        self.report(finding.with_note(describe_pointer(address, region.as_deref())));
    }

    /// Reports a memcpy or memset that was refused because of this range, if the range starts in an allocation.
    pub fn refused_range(&self, address: Address, bytes: u64) {
        let Some(region) = self.regions.find(address) else { return };
        let (rule, problem, bad_address) = if region.is_freed() {
            (Rule::UseAfterFree, "uses memory that has been freed", address)
        } else {
            (Rule::OutOfBounds, "runs past the end of its allocation", address.saturating_add(bytes - 1))
        };
        let summary = format!("a copy or memset of {} {problem}", count(bytes, "byte"));
        self.report(Finding::at_call(rule, summary, &Stack::capture()).with_note(region.describe_address(bad_address)));
    }

    /// Reports the host's access to a device address, from the fault handler. The process is about to crash, as it would
    /// with a GPU. Gives false if the address is near no allocation.
    pub(crate) fn report_host_access(&self, address: Address) -> bool {
        let Some(region) = self.regions.find(address).or_else(|| self.regions.nearest(address)) else { return false };
        let stack = Stack::capture();
        let report = || {
            let finding = Finding::at_call(Rule::HostAccess, "the host dereferences a device pointer", &stack);
            self.report(finding.with_note(region.describe_address(address)));
        };
        // The handler's stack may be too small to symbolise on.
        std::thread::scope(|scope| std::thread::Builder::new().spawn_scoped(scope, report).is_ok())
    }

    /// Reports registered memory that the host has freed. That shows only if `free` has unmapped the pages, as it does for
    /// large allocations.
    pub(super) fn check_registration(&self, region: &Region) {
        if region.kind == RegionKind::Registered
            && !region.is_freed()
            && let Origin::Host(stack) = &region.allocated_by
            && !sys::is_mapped(region.range.clone())
        {
            let summary = format!("{} was freed while it was registered", region.noun());
            self.report(Finding::at_call(Rule::FreedWhileRegistered, summary, stack));
            self.regions.forget(region.range.clone());
        }
    }
}
