//! Operations that are too big or too rare to be spelt out in the IR. Each back end supplies them.

use serde::{Deserialize, Serialize};

/// What an [`Op::Routine`](crate::Op::Routine) calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Routine {
    /// `(format: b64, arguments: b64) -> b32`: CUDA's `vprintf`.
    Print,
}

impl Routine {
    /// Whether all live lanes of the warp must arrive before it runs, as for `mma.sync`.
    pub fn is_collective(self) -> bool {
        match self {
            Routine::Print => false,
        }
    }

    /// Whether a loop that depends on its result may be waiting for another thread.
    pub fn polls(self) -> bool {
        match self {
            Routine::Print => false,
        }
    }
}
