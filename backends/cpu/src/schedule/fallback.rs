//! The SIMT fallback under the lane scheduler, interpreted or compiled. A program counter is a basic block's number.

use smallvec::SmallVec;
use understudy_backend::lanes::LaneVector;
use understudy_ir::abi::LANE_VECTOR_BYTES;
use understudy_ir::{LANES, Type};

use super::executor::{Awaited, LaneExecutor, LaneGroup, union};
use crate::exec::{ExecResult, ExecutionContext};
use crate::interpreter::{Areas, DecodedSuspendPoint, Program, SuspendKind, baseline_masked_copy};

/// Room for a lane vector of any type.
type VectorBuffer = [u64; LANES];
const _: () = assert!(size_of::<VectorBuffer>() == LANE_VECTOR_BYTES as usize);

/// It serves one run of the scheduler.
pub struct FallbackExecutor<'a> {
    program: &'a Program,
    /// The entry of the compiled fallback. Without it the program is interpreted.
    compiled: Option<usize>,
    /// How many steps may be interpreted in all.
    budget: i64,
    /// How many more.
    fuel: i64,
    has_reset_scratch: bool,
}

impl<'a> FallbackExecutor<'a> {
    pub fn new(program: &'a Program, compiled: Option<usize>, steps: u64) -> Self {
        FallbackExecutor { program, compiled, budget: steps as i64, fuel: steps as i64, has_reset_scratch: false }
    }

    pub fn steps_interpreted(&self) -> u64 {
        (self.budget - self.fuel) as u64
    }

    #[inline(always)]
    fn suspend_point(&self, pc: u32) -> &DecodedSuspendPoint {
        self.program.suspend_point(pc).expect("the lanes are at a suspend point")
    }

    /// The arguments of the collective at `pc`, with those of every group whose own has the same types merged in.
    ///
    /// # Safety
    /// As for [`LaneExecutor::execute_collective`], and `areas` must be the program's in that context.
    unsafe fn merged_arguments(
        &self,
        context: &ExecutionContext,
        areas: &Areas,
        pc: u32,
        groups: &[LaneGroup],
    ) -> Vec<VectorBuffer> {
        let types_at = |pc: u32| &context.kernel().sites[self.collective_site(pc) as usize].site.args;
        let types = types_at(pc);
        let mut buffers = vec![[0; LANES]; types.len()];
        for group in groups.iter().filter(|group| types_at(group.pc) == types) {
            for ((buffer, &ty), &operand) in buffers.iter_mut().zip(types).zip(&self.suspend_point(group.pc).operands) {
                let to = LaneVector(buffer.as_mut_ptr().cast());
                // SAFETY: the operand has this type, and the buffer has room for any.
                unsafe { baseline_masked_copy(ty)(to, areas.vector(operand), group.mask) };
            }
        }
        buffers
    }
}

impl LaneExecutor for FallbackExecutor<'_> {
    fn start(&self) -> u32 {
        self.program.start
    }

    fn frame_bytes(&self) -> u64 {
        self.program.frame_bytes.into()
    }

    #[inline(always)]
    fn has_fuel(&self) -> bool {
        self.fuel >= 0
    }

    #[inline(always)]
    fn awaited(&self, pc: u32) -> Option<Awaited> {
        self.program.suspend_point(pc).map(|point| match point.kind {
            SuspendKind::Collective { has_member_mask: true, .. } => Awaited::Members,
            SuspendKind::Collective { has_member_mask: false, .. } => Awaited::Warp,
            SuspendKind::Barrier(barrier) => Awaited::Barrier(barrier),
        })
    }

    #[inline(always)]
    fn argument(&self, context: &ExecutionContext, pc: u32, index: usize) -> LaneVector {
        self.program.argument(context, self.suspend_point(pc).operands[index])
    }

    #[inline(always)]
    fn collective_site(&self, pc: u32) -> u32 {
        match self.suspend_point(pc).kind {
            SuspendKind::Collective { site, .. } => site,
            SuspendKind::Barrier(_) => unreachable!("the lanes are at a warp collective"),
        }
    }

    #[inline(always)]
    fn after(&self, pc: u32) -> u32 {
        self.suspend_point(pc).next
    }

    #[inline(always)]
    unsafe fn run(
        &mut self,
        context: &mut ExecutionContext,
        group: LaneGroup,
        limit: u32,
        mut went: impl FnMut(LaneGroup, bool),
    ) -> ExecResult {
        // SAFETY: a prepared context has the memory that the program and its compiled code need. The arguments of the
        // entry are those of `abi::FALLBACK_ENTRY`.
        let stop = unsafe {
            if let Some(entry) = self.compiled {
                context.call_compiled(entry, [group.pc, group.mask, limit])?;
                context.abi().fallback_exit
            } else {
                if !self.has_reset_scratch {
                    self.has_reset_scratch = true;
                    self.program.reset_scratch(context);
                }
                self.program.run(context, group.pc, group.mask, limit, &mut self.fuel)?
            }
        };
        for (pc, mask) in stop.pcs.into_iter().zip(stop.masks) {
            if mask != 0 {
                went(LaneGroup { pc, mask }, self.program.polls(stop.from, pc));
            }
        }
        Ok(())
    }

    unsafe fn execute_collective(&self, context: &mut ExecutionContext, groups: &[LaneGroup]) -> ExecResult {
        let areas = self.program.areas(context);
        // A result may take the vector of another group's argument, so all are merged before any is written.
        let mut merged = Vec::new();
        if groups.len() > 1 {
            // SAFETY: the context and the groups are this call's own, and the areas are the program's.
            merged
                .extend(groups.iter().map(|group| unsafe { self.merged_arguments(context, &areas, group.pc, groups) }));
        }
        let lanes = union(groups);
        for (index, group) in groups.iter().enumerate() {
            let point = self.suspend_point(group.pc);
            let mut operands: SmallVec<[LaneVector; 8]> = point.operands.iter().map(|&at| areas.vector(at)).collect();
            if let Some(buffers) = merged.get_mut(index) {
                for (operand, buffer) in operands.iter_mut().zip(buffers) {
                    *operand = LaneVector(buffer.as_mut_ptr().cast());
                }
            }
            let site = &context.kernel().sites[self.collective_site(group.pc) as usize];
            // SAFETY: the decoder gave the suspend point vectors of its site's types, and merged ones have those too.
            unsafe {
                context.execute(site, lanes, &operands)?;
                for commit in &point.commits {
                    commit.run(&areas, group.mask);
                }
            }
        }
        Ok(())
    }

    unsafe fn set_barrier_count(&self, context: &ExecutionContext, group: LaneGroup, count: u32) {
        let areas = self.program.areas(context);
        let point = self.suspend_point(group.pc);
        // A count that nothing uses has no commit.
        if let ([commit], Some(&result)) = (&*point.commits, point.operands.last()) {
            // SAFETY: a barrier's only result is a `B32`, and the areas are the program's.
            unsafe {
                areas.vector(result).splat(Type::B32, count.into());
                commit.run(&areas, group.mask);
            }
        }
    }
}
