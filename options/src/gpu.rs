//! The GPUs that a device can be modelled on. Attributes, occupancy, residency and `%nsmid` all follow from one row.
//!
//! A multiprocessor's limits are those of the CUDA programming guide's table of technical specifications, and its units
//! of allocation those of the toolkit's `cuda_occupancy.h`. Capabilities from 9.0 on promise clusters, and are absent.

use crate::values::{ComputeCapability, alternatives};

const KIB: u32 = 1 << 10;
const MIB: u32 = 1 << 20;

#[derive(Debug, PartialEq, Eq)]
pub struct GpuModel {
    /// As `--gpu` spells it: only lower-case letters and digits.
    pub name: &'static str,
    pub compute_capability: ComputeCapability,
    pub multiprocessor: Multiprocessor,
    pub multiprocessors: u32,
    pub l2_bytes: u32,
}

/// What one multiprocessor holds at once. As many blocks of a launch as fit these limits on every multiprocessor make
/// progress together, which is what occupancy reports and what a cooperative launch may ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Multiprocessor {
    pub blocks: u32,
    pub threads: u32,
    /// The register file is split into this many equal parts, and each warp's registers lie in one.
    pub register_partitions: u32,
    pub shared_bytes: u32,
    /// The most shared memory that one block can opt in to.
    pub shared_bytes_per_block: u32,
    /// The shared memory that the driver takes for each block, besides the block's own.
    pub reserved_shared_bytes: u32,
    /// A block's shared memory is rounded up to a multiple of this.
    pub shared_granule: u32,
    /// The smaller sizes that shared memory can have, in ascending order, to leave more of the L1 cache.
    pub carveouts: &'static [u32],
}

const SM_60: Multiprocessor = Multiprocessor {
    blocks: 32,
    threads: 2048,
    register_partitions: 2,
    shared_bytes: 64 * KIB,
    shared_bytes_per_block: 48 * KIB,
    reserved_shared_bytes: 0,
    shared_granule: 256,
    carveouts: &[],
};
const SM_61: Multiprocessor = Multiprocessor { register_partitions: 4, shared_bytes: 96 * KIB, ..SM_60 };
const SM_70: Multiprocessor = Multiprocessor {
    shared_bytes_per_block: 96 * KIB,
    carveouts: &[0, 8 * KIB, 16 * KIB, 32 * KIB, 64 * KIB],
    ..SM_61
};
const SM_75: Multiprocessor = Multiprocessor {
    blocks: 16,
    threads: 1024,
    shared_bytes: 64 * KIB,
    shared_bytes_per_block: 64 * KIB,
    carveouts: &[32 * KIB],
    ..SM_70
};
const SM_80: Multiprocessor = Multiprocessor {
    blocks: 32,
    threads: 2048,
    register_partitions: 4,
    shared_bytes: 164 * KIB,
    shared_bytes_per_block: 163 * KIB,
    reserved_shared_bytes: KIB,
    shared_granule: 128,
    carveouts: &[0, 8 * KIB, 16 * KIB, 32 * KIB, 64 * KIB, 100 * KIB, 132 * KIB],
};
const SM_86: Multiprocessor = Multiprocessor {
    blocks: 16,
    threads: 1536,
    shared_bytes: 100 * KIB,
    shared_bytes_per_block: 99 * KIB,
    carveouts: &[0, 8 * KIB, 16 * KIB, 32 * KIB, 64 * KIB],
    ..SM_80
};
const SM_89: Multiprocessor = Multiprocessor { blocks: 24, ..SM_86 };

/// The first model of each compute capability is the one that `--cc` stands for.
const MODELS: &[GpuModel] = &[
    GpuModel::new("p100", 60, SM_60, 56, 4 * MIB),
    GpuModel::new("gtx1080ti", 61, SM_61, 28, 2816 * KIB),
    GpuModel::new("gtx1080", 61, SM_61, 20, 2 * MIB),
    GpuModel::new("p4", 61, SM_61, 20, 2 * MIB),
    GpuModel::new("p40", 61, SM_61, 30, 3 * MIB),
    GpuModel::new("v100", 70, SM_70, 80, 6 * MIB),
    GpuModel::new("t4", 75, SM_75, 40, 4 * MIB),
    GpuModel::new("rtx2080ti", 75, SM_75, 68, 5632 * KIB),
    GpuModel::new("a100", 80, SM_80, 108, 40 * MIB),
    GpuModel::new("a30", 80, SM_80, 56, 24 * MIB),
    GpuModel::DEFAULT,
    GpuModel::new("rtx3060", 86, SM_86, 28, 2304 * KIB),
    GpuModel::new("rtx3070", 86, SM_86, 46, 4 * MIB),
    GpuModel::new("rtx3080", 86, SM_86, 68, 5 * MIB),
    GpuModel::new("rtxa6000", 86, SM_86, 84, 6 * MIB),
    GpuModel::new("a10", 86, SM_86, 72, 6 * MIB),
    GpuModel::new("a10g", 86, SM_86, 80, 6 * MIB),
    GpuModel::new("a40", 86, SM_86, 84, 6 * MIB),
    GpuModel::new("l4", 89, SM_89, 58, 48 * MIB),
    GpuModel::new("l40", 89, SM_89, 142, 96 * MIB),
    GpuModel::new("l40s", 89, SM_89, 142, 96 * MIB),
    GpuModel::new("rtx4080", 89, SM_89, 76, 64 * MIB),
    GpuModel::new("rtx4090", 89, SM_89, 128, 72 * MIB),
];

/// Words of a product's full name that do not tell models apart.
const BRANDS: [&str; 3] = ["nvidia", "geforce", "tesla"];

impl GpuModel {
    pub const DEFAULT: Self = Self::new("rtx3090", 86, SM_86, 82, 6 * MIB);

    const fn new(name: &'static str, sm: u32, multiprocessor: Multiprocessor, count: u32, l2_bytes: u32) -> Self {
        let compute_capability = ComputeCapability::new(sm / 10, sm % 10);
        Self { name, compute_capability, multiprocessor, multiprocessors: count, l2_bytes }
    }

    /// The model that lower-case `text` names, such as `rtx3090`, `rtx-3090` or `nvidia geforce rtx 3090`. The error
    /// lists the good names.
    pub(crate) fn named(text: &str) -> Result<&'static Self, String> {
        let name: String = text.split([' ', '-', '_']).filter(|word| !BRANDS.contains(word)).collect();
        let names = || MODELS.iter().map(|model| model.name).collect::<Vec<_>>();
        MODELS.iter().find(|model| model.name == name).ok_or_else(|| alternatives(&names()))
    }

    /// The model that stands for the compute capability in `text`. The error lists the good ones.
    pub(crate) fn of_capability(text: &str) -> Result<&'static Self, String> {
        MODELS.iter().find(|model| model.compute_capability.is_spelt(text)).ok_or_else(|| {
            let mut known: Vec<_> = MODELS.iter().map(|model| model.compute_capability).collect();
            known.dedup();
            alternatives(&known)
        })
    }
}
