//! The text form of a plan: its IR, with the spill slots and the scheduler's basic blocks in comments.

use std::fmt::{self, Display, Formatter};

use super::FallbackPlan;

impl Display for FallbackPlan {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let value_note = |value| self.spill_slots[value].map(|offset| format!("spilled at {offset}"));
        let block_note = |block| {
            if self.suspend_point(block).is_some() {
                Some("suspend point".to_owned())
            } else {
                self.polling.contains(block).then(|| "polls".to_owned())
            }
        };
        writeln!(out, "SIMT fallback: {} bytes of spill slots for each warp\n", self.frame_bytes)?;
        writeln!(out, "{}", self.function.display_with(value_note, block_note))
    }
}
