//! The text form of a plan: each region's IR, with what the analyses found in comments.

use std::fmt::{self, Display, Formatter};

use super::plan::{ExecutionMode, Region, VectorisedPlan};
use super::uniformity::Uniformity;
use crate::abi::SuspendPoint;
use crate::{BasicBlock, Op};

/// An affine value shows the stride of each bit of the lane's number, with `?` for one that is known only at run time.
impl Display for Uniformity {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match self {
            Uniformity::Unknown => out.write_str("unreachable"),
            Uniformity::Varying => out.write_str("varying"),
            _ if self.is_block_uniform() => out.write_str("uniform"),
            _ if self.is_uniform() => out.write_str("uniform in each warp"),
            Uniformity::Affine(affine) => {
                let strides = affine.strides.map(|stride| stride.map_or("?".to_owned(), |stride| stride.to_string()));
                write!(out, "affine [{}]{}", strides.join(" "), if affine.may_wrap { ", may wrap" } else { "" })
            }
        }
    }
}

impl Display for VectorisedPlan {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let mode = match self.mode {
            ExecutionMode::WarpLoops { exits_early: false } => "warp loops",
            ExecutionMode::WarpLoops { exits_early: true } => "warp loops with early exits",
            ExecutionMode::Coroutines => "coroutines",
        };
        writeln!(out, "vectorised form: {mode}, {} lanes", self.width)?;
        for (slot, data) in &self.spill_slots {
            writeln!(out, "spill {slot}: {}, {}", data.ty, data.uniformity)?;
        }
        for (number, region) in self.regions.iter().enumerate() {
            writeln!(out, "\nregion{number}: {}", region_notes(region).join("; "))?;
            let value_note = |value| Some(region.uniformity[value].to_string());
            let block_note = |block| Some(block_notes(self, region, block).join("; ")).filter(|note| !note.is_empty());
            writeln!(out, "{}", region.function.display_with(value_note, block_note))?;
        }
        Ok(())
    }
}

fn list(items: impl Iterator<Item = impl ToString>) -> String {
    items.map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn region_notes(region: &Region) -> Vec<String> {
    let mut notes = vec![match region.suspend_point {
        None => "starts the kernel".to_owned(),
        Some(SuspendPoint::Barrier(barrier)) => format!("resumes after {}", Op::Barrier(barrier)),
        Some(SuspendPoint::Poll) => "resumes after polling".to_owned(),
        Some(SuspendPoint::Collective(site)) => format!("resumes after the warp collective at call site {site}"),
    }];
    if !region.reloads.is_empty() {
        let reloads = region.reloaded_params().map(|(param, slot)| format!("{param} from {slot}"));
        notes.push(format!("reloads {}", list(reloads)));
    }
    if region.has_divergent_entry {
        notes.push("divergent entry".to_owned());
    }
    if region.has_divergent_exit {
        notes.push("divergent exit".to_owned());
    }
    notes
}

fn block_notes(plan: &VectorisedPlan, region: &Region, block: BasicBlock) -> Vec<String> {
    let linearised = &region.linearisation[block];
    let mut notes = Vec::new();
    if region.scalarised_loops.iter().any(|range| range.contains(&block)) {
        notes.push("scalarised".to_owned());
    }
    if linearised.reconverges {
        notes.push("reconverges".to_owned());
    }
    match linearised.same_mask_as {
        Some(earlier) => notes.push(format!("mask of {earlier}")),
        None if linearised.may_have_no_lanes => notes.push("skipped if no lanes".to_owned()),
        None => {}
    }
    if !linearised.pending.is_empty() {
        notes.push(format!("pending {}", list(linearised.pending.iter())));
    }
    if linearised.diverges {
        notes.push("divergent branch".to_owned());
    }
    if let Some(exit) = plan.region_exit(region, block) {
        notes.push(format!("suspends to region{}", exit.next));
    }
    notes
}
