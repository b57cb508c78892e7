//! The AMD GPUs that code can be made for.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Each one's name in LLVM and in HIP. A code object suits only the GPU that it names.
const NAMES: [&str; 15] = [
    "gfx908", "gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1031", "gfx1032", "gfx1100", "gfx1101", "gfx1102",
    "gfx1103", "gfx1150", "gfx1151", "gfx1200", "gfx1201",
];

/// One of those GPUs, by its index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gpu(u8);

impl Gpu {
    pub fn all() -> impl Iterator<Item = Gpu> {
        (0..NAMES.len() as u8).map(Gpu)
    }

    pub fn name(self) -> &'static str {
        NAMES[usize::from(self.0)]
    }

    /// CDNA has only waves of 64, and RDNA prefers 32.
    pub fn wave_lanes(self) -> u32 {
        if self.name().starts_with("gfx9") { 64 } else { 32 }
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Takes features too, as in `gfx90a:sramecc+:xnack-`. Our code suits any setting of them.
impl FromStr for Gpu {
    type Err = String;

    fn from_str(text: &str) -> Result<Gpu, String> {
        let name = text.split(':').next().unwrap_or_default().trim();
        let known = Gpu::all().find(|gpu| gpu.name().eq_ignore_ascii_case(name));
        known.ok_or_else(|| format!("the targets are {}", NAMES.join(", ")))
    }
}
