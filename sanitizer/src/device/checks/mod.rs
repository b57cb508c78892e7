//! Hands each instrumentation point to its checks, which are methods of [`CheckContext`].
//!
//! An access is first checked for its address: by `bounds` if that has 64 bits, and by `windows` if it is an offset in
//! shared or local memory. The lanes that pass go on to `global` or `shared`, which walk the shadow memory and ask `races`
//! and `uninitialised` about each word.

mod barriers;
mod bounds;
mod deferred;
mod faults;
mod global;
mod heap;
mod polling;
mod races;
mod shared;
mod uninitialised;
mod windows;

use understudy_backend::lanes::Operands;
use understudy_ir::instrument::{Action, InstrumentationPoint};
use understudy_ir::{Order, Scope, Space};

use super::access::WarpAccess;
use super::context::{CheckContext, CheckResult};

impl CheckContext<'_> {
    #[inline(always)]
    pub fn check_point(&mut self, point: u32, operands: &mut Operands) -> CheckResult {
        match self.launch.kernel.point(point) {
            InstrumentationPoint::Access(group) => {
                return self.check_access(&mut WarpAccess { point, group, operands });
            }
            &InstrumentationPoint::OrderedRead { is_used, space } => self.record_poll(operands, is_used, space),
            &InstrumentationPoint::Fence(scope) => self.block.fence(self.launch, scope),
            InstrumentationPoint::Clock => self.block.polling.has_progressed = true,
            InstrumentationPoint::Converged => self.check_warp_collective(operands),
            InstrumentationPoint::Barrier(facts) => self.check_barrier_arrival(operands, point, facts),
            InstrumentationPoint::Epilogue(_) => self.record_epilogue(operands, point),
            &InstrumentationPoint::Use(how) => self.check_use(operands, how),
            InstrumentationPoint::Count | InstrumentationPoint::Variable(_) => {}
        }
        Ok(())
    }

    #[inline(always)]
    fn check_access(&mut self, access: &mut WarpAccess) -> CheckResult {
        let group = access.group;
        let mask = access.operands.mask();
        access.clear_results();
        if group.order >= Order::Release && self.has_events() {
            let scope = if group.space == Space::Shared { Scope::Block } else { Scope::System };
            self.block.fence(self.launch, scope);
        }
        match group.space {
            Space::Shared => self.check_shared(access, access.window_roots(), mask),
            Space::Local => {
                self.check_window(group, Space::Local, access.window_roots(), mask);
            }
            _ => self.check_addresses(access, mask)?,
        }
        if group.action != Action::Read && group.order != Order::Weak && self.has_events() {
            self.block.signal(self.launch, group.space);
        }
        Ok(())
    }
}
