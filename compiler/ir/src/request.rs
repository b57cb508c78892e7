//! What the library asks of the compiler process. Its bytes are the cache's key, so it holds all that changes the code.

use crate::simt::vectorised;
use crate::{BlockShape, Kernel, Target};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub target: Target,
    /// `None` asks for the SIMT fallback, which suits every shape. With a shape, the vectorised form is tried first.
    pub shape: Option<BlockShape>,
    /// Prepared.
    pub kernel: Kernel,
}

impl Request {
    /// The shapes under which the library looks for a prepared kernel's code when it is launched with `block`, the
    /// best first. Without a block, those that together serve every launch.
    pub fn shapes(kernel: &Kernel, block: Option<[u32; 3]>) -> Vec<Option<BlockShape>> {
        match (vectorised::bailout(kernel.entry()), block) {
            (Some(_), _) => vec![None],
            (None, Some(block)) => vec![Some(BlockShape::Exact(block)), Some(BlockShape::loose(block))],
            (None, None) => vec![Some(BlockShape::Linear), Some(BlockShape::Any)],
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("a request has only types that postcard can write")
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Request, postcard::Error> {
        let mut request: Request = postcard::from_bytes(bytes)?;
        for function in request.kernel.functions.values_mut() {
            if let Some(line_table) = &request.kernel.line_table {
                line_table.apply(function);
            }
            // Rebuilds the index of constants, which is not sent.
            *function = function.compacted(&function.blocks.keys().collect::<Vec<_>>());
        }
        Ok(request)
    }
}
