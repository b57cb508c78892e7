//! Intrinsics: operations that are too big or too rare to be spelt out in the IR. Each back end supplies their bodies.

use crate::amd::Wave;
use crate::matrix::{MatrixLoad, MmaShape};
use crate::texture::Sample;
use serde::{Deserialize, Serialize};

/// What an [`Op::Intrinsic`](crate::Op::Intrinsic) calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Intrinsic {
    /// `(format: b64, arguments: b64) -> b32`: CUDA's `vprintf`.
    Printf,
    /// `(message: b64, file: b64, line: b32, function: b64, character size: b64)`: reports a failed `assert`, and
    /// ends the launch.
    AssertFail,
    /// `-> b64`: nanoseconds since 1970, by a clock that never goes back.
    GlobalTimer,
    /// `(size: b64) -> b64`: CUDA's `malloc`.
    Malloc,
    /// `(address: b64)`: CUDA's `free`.
    Free,
    /// `-> b64`: the address of eight bytes that belong to the launch and start as zero. Cooperative groups count
    /// the blocks that have reached a grid's barrier there.
    GridWorkspace,
    /// `-> b64`: how many launches the device has started, this one included.
    LaunchNumber,
    /// `-> b32`: how many multiprocessors the device has.
    Multiprocessors,
    /// `(registers of A, of B, of C) -> registers of D`, all `b32`, or `b64` for `f64`: `mma` and `wmma.mma`.
    Mma(MmaShape),
    /// `(row addresses...) -> b32...`: `ldmatrix`, and the loads of `wmma` that have its layout.
    LoadMatrix(MatrixLoad),
    /// A texture read, whose arguments and results are as [`Sample`] says.
    Sample(Sample),
    /// `(surface: b64, address: b64, channels: b32...)`: stores a texel in the surface's format.
    SurfaceStore,
    /// `(generic address, new low, new high) -> (low, high)`, all `b64`: exchanges 16 bytes atomically. With two more
    /// arguments, only if the bytes hold those.
    AtomicSwap128,
    /// Made only for AMD's GPUs.
    Wave(Wave),
    /// Calls the sanitizer for the [`InstrumentationPoint`](crate::instrument::InstrumentationPoint) with this number in
    /// the kernel's metadata.
    Instrument(u32),
}
