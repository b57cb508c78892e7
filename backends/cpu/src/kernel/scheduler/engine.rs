//! What the scheduler needs of the code that it drives.

use understudy_ir::Barrier;

use crate::kernel::machine::{Machine, Outcome};
use crate::kernel::row::Row;

/// Lanes of a warp that are at the same place.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Group {
    pub pc: u32,
    pub mask: u32,
}

/// For whom lanes wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Awaited {
    /// The lanes in the mask that is the first argument.
    Lanes,
    Warp,
    Barrier(Barrier),
}

/// Runs the code between waits.
///
/// The unsafe methods need a machine that is set up for this code and points at the warp, with its guard running.
pub trait Engine {
    /// The program counter at which threads start.
    fn start(&self) -> u32;

    /// The size of a warp's frame.
    fn frame_bytes(&self) -> u64;

    /// False when the scheduler should stop, so that the caller can look for faster code.
    fn has_fuel(&self) -> bool;

    /// For whom lanes at `pc` wait, unless they can run.
    fn awaited(&self, pc: u32) -> Option<Awaited>;

    /// The row of an argument of the wait at `pc`.
    fn argument(&self, machine: &Machine, pc: u32, index: usize) -> Row;

    /// The line of the warp operation at `pc`.
    fn line(&self, machine: &Machine, pc: u32) -> u32;

    /// Where lanes go after the wait at `pc`.
    fn after(&self, pc: u32) -> u32;

    /// Runs the group, stopping at `limit` if it can. Tells `go` where its lanes went, and whether they did so to poll.
    unsafe fn run(&mut self, machine: &mut Machine, group: Group, limit: u32, go: impl FnMut(Group, bool)) -> Outcome;

    /// Executes the warp operations at which these groups are partners.
    unsafe fn meet(&self, machine: &mut Machine, groups: &[Group]) -> Outcome;

    /// Gives the group the result of the counting barrier at which it is.
    unsafe fn give_count(&self, machine: &Machine, group: Group, count: u32);
}
