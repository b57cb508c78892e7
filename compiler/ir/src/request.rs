//! What the library asks of the compiler process. Its bytes are the cache's key, so it holds all that changes the code.

use crate::form::fast;
use crate::{Kernel, amd};
use serde::{Deserialize, Serialize};

/// What is known about the blocks that the code will run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Shape {
    Exact([u32; 3]),
    /// One-dimensional, of any length.
    Linear,
    Any,
}

impl Shape {
    /// The loosest useful shape that covers `block`.
    pub fn loose(block: [u32; 3]) -> Shape {
        if block[1..] == [1, 1] { Shape::Linear } else { Shape::Any }
    }

    pub fn threads(self) -> Option<u32> {
        if let Shape::Exact(block) = self { Some(block.iter().product()) } else { None }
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
    /// The kernel is as [`amd::lower`] left it.
    Amd(amd::Gpu),
}

impl Target {
    /// The best target that this CPU can run, if any.
    pub fn host() -> Option<Target> {
        #[cfg(target_arch = "x86_64")]
        {
            macro_rules! has {
                ($($feature:tt),*) => { $(std::arch::is_x86_feature_detected!($feature))&&* };
            }
            if has!("avx2", "fma", "f16c", "bmi1", "bmi2", "lzcnt", "movbe", "popcnt") {
                let wide = has!("avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl");
                return Some(if wide { Target::Avx512 } else { Target::Avx2 });
            }
        }
        cfg!(target_arch = "aarch64").then_some(Target::Neon)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub target: Target,
    /// `None` asks for the general form, which suits every shape. Otherwise that is the fallback.
    pub shape: Option<Shape>,
    /// Prepared.
    pub kernel: Kernel,
}

impl Request {
    /// The shapes under which the library looks for a prepared kernel's code when it is launched with `block`, the
    /// best first. Without a block, those that together serve every launch.
    pub fn shapes(kernel: &Kernel, block: Option<[u32; 3]>) -> Vec<Option<Shape>> {
        match (fast::obstacle(kernel.entry()), block) {
            (Some(_), _) => vec![None],
            (None, Some(block)) => vec![Some(Shape::Exact(block)), Some(Shape::loose(block))],
            (None, None) => vec![Some(Shape::Linear), Some(Shape::Any)],
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("a request has only types that postcard can write")
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Request, postcard::Error> {
        let mut request: Request = postcard::from_bytes(bytes)?;
        for function in request.kernel.functions.values_mut() {
            request.kernel.lines.iter().for_each(|lines| lines.mark(function));
            // Rebuilds the index of constants, which is not sent.
            *function = function.compacted(&function.blocks.keys().collect::<Vec<_>>());
        }
        Ok(request)
    }
}
