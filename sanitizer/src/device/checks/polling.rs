//! Atomic and volatile reads, and blocks that will spin on them for ever.

use understudy_backend::FaultKind;
use understudy_backend::hooks::Abort;
use understudy_backend::lanes::Operands;
use understudy_ir::Space;
use understudy_options::checks::Check;

use crate::device::context::{CheckContext, CheckResult};
use crate::report::Rule;

impl CheckContext<'_> {
    /// Follows an atomic or volatile read, which is an acquire if its value is used.
    pub(super) fn record_poll(&mut self, operands: &Operands, is_used: bool, space: Space) {
        let polling = &mut self.block.polling;
        if is_used {
            self.block.clocks.acquire(space);
            polling.last_poller = operands.lanes().next().map(|lane| self.warp.thread(lane));
            polling.last_poll_line = self.warp.line();
        }
        if space != Space::Shared {
            let has_changed_memory = operands.arg_vector::<u32>(0);
            polling.has_progressed |= operands.lanes().any(|lane| has_changed_memory[lane] != 0);
        }
    }

    /// The block has polled in vain, and `memory` holds all of its values. Ends the launch if it always will.
    pub fn check_spin(&mut self, memory: &[u8]) -> CheckResult {
        let polling = &mut self.block.polling;
        if self.sanitizer.has(Check::Sync) {
            polling.update(memory);
        }
        if !polling.is_stuck {
            self.sanitizer.progress.record_progress();
            return Ok(());
        }
        if !self.sanitizer.progress.is_deadlocked(&mut polling.stall) {
            return Ok(());
        }
        let location = self.thread_location(self.block.polling.last_poller, self.block.polling.last_poll_line);
        let summary = "a thread waits for a value in memory that nothing is left to write";
        self.sanitizer.report(location.finding(Rule::Deadlock, summary));
        let cause = "is deadlocked, and has been stopped".to_owned();
        Err(Box::new(Abort { kind: FaultKind::LaunchFailed, lane: None, cause }))
    }
}
