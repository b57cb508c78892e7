//! The cross-lane operations that AMD's hardware has, in terms of which PTX's warp collectives are lowered.

use serde::{Deserialize, Serialize};

/// An operation among the active lanes of a wave. Unlike a warp collective, it never waits for an inactive lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Wave {
    /// `-> b32`: the lane's number in its wave.
    Lane,
    /// `(b1) -> b64`: the active lanes whose predicate is true.
    Ballot,
    /// `(b1) -> b1`: whether the predicate is true in all active lanes.
    All,
    /// `(lane: b32, value: b32) -> b32`: the value in that lane, or 0 if that lane is inactive.
    Permute,
    /// Orders the memory accesses of the active lanes.
    Sync,
    /// Marks a point that all paths lead through, where every lane that has not exited is active again.
    Reconverge,
}
