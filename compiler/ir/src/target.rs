//! What code is specialised on: the processor, and the shape of the thread blocks.

use serde::{Deserialize, Serialize};

use crate::amd::Gpu;

/// What is known about the blocks that the code will run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum BlockShape {
    Exact([u32; 3]),
    /// One-dimensional, of any length.
    Linear,
    Any,
}

impl BlockShape {
    /// The loosest useful shape that covers `block`.
    pub fn loose(block: [u32; 3]) -> BlockShape {
        if block[1..] == [1, 1] { BlockShape::Linear } else { BlockShape::Any }
    }

    pub fn threads(self) -> Option<u32> {
        match self {
            BlockShape::Exact(block) => Some(block.iter().product()),
            BlockShape::Linear | BlockShape::Any => None,
        }
    }
}

/// The instructions that compiled code may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Target {
    /// x86-64-v3.
    Avx2,
    /// x86-64-v4.
    Avx512,
    /// Armv8.0.
    Neon,
    /// The kernel is as [`amd::lower`](crate::amd::lower) left it.
    Amd(Gpu),
}
