//! The sanitizer's hooks for a launch and its blocks.

use understudy_backend::Launch;
use understudy_backend::hooks::{GridHooks, GridShape};

use crate::exec::{BlockHookCell, ExecResult, ExecutionContext, KernelTables, LaunchState};
use crate::schedule::StopReason;

/// The hooks of the last checked block that used a worker's memory. They stay for the next, which reuses theirs.
#[derive(Default)]
pub struct BlockHookSlot(Option<BlockHookCell>);

/// Those of one launch, which has some only if the sanitizer follows its queue and its kernel is instrumented.
pub struct AttachedHooks(Option<Box<dyn GridHooks>>);

impl AttachedHooks {
    pub fn new(launch: &Launch, kernel: &KernelTables, state: &LaunchState) -> AttachedHooks {
        let (Some(hooks), Some(kernel)) = (&launch.hooks, &kernel.instrumented) else { return AttachedHooks(None) };
        let shape = GridShape {
            grid: launch.grid,
            block: launch.block,
            parameter_bytes: launch.params.len() as u64,
            shared_bytes: state.shared_bytes(),
        };
        AttachedHooks(Some(hooks.start_grid(kernel.hooks.clone(), shape)))
    }

    #[inline]
    pub fn start_block(&self, index: u64, slot: &mut BlockHookSlot) {
        if let Some(hooks) = &self.0 {
            let spare = slot.0.take().map(BlockHookCell::into_inner);
            slot.0 = Some(BlockHookCell::new(hooks.start_block(index, spare)));
        }
    }

    /// Those of a block that this launch has started.
    #[inline]
    pub fn of_block<'a>(&self, slot: &'a BlockHookSlot) -> Option<&'a BlockHookCell> {
        if self.0.is_some() { slot.0.as_ref() } else { None }
    }

    #[inline]
    pub fn slice_begins(&self, slot: &BlockHookSlot) {
        if let Some(hooks) = self.of_block(slot) {
            hooks.borrow_mut().slice_begins();
        }
    }

    #[inline]
    pub fn slice_ends(&self, slot: &BlockHookSlot, result: &ExecResult<StopReason>) {
        if let Some(hooks) = self.of_block(slot) {
            hooks.borrow_mut().slice_ends(matches!(result, Ok(StopReason::Finished)));
        }
    }
}

/// Tells the block's hooks why the lane scheduler has stopped. They may find that a polling block will never go on.
///
/// # Safety
/// The block's memory must run from `frames` to the end of the context's shared memory.
#[inline]
pub unsafe fn scheduler_stopped(context: &ExecutionContext, reason: StopReason, frames: u64) -> ExecResult {
    match reason {
        StopReason::OutOfFuel => {}
        StopReason::Finished => context.hook(|hooks, warp| hooks.finished(warp)),
        StopReason::Polling => {
            let end = context.abi().shared + u64::from(context.abi().shared_bytes);
            // SAFETY: that is the block's memory, which starts as zeros and in which nothing runs now.
            let memory = unsafe { std::slice::from_raw_parts(frames as *const u8, (end - frames) as usize) };
            context.try_hook(|hooks, warp| hooks.parked(warp, memory))?;
        }
    }
    Ok(())
}
