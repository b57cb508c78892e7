//! Special registers.
//!
//! Blocks are dealt out to the multiprocessors in rotation, and each is a cluster of its own.

use super::LoweringContext;
use crate::lower::error::{Result, unexpected, unsupported};
use crate::{Axis, Binary, Intrinsic, Op, Special, Type, Value};

/// The most warps that a multiprocessor of any supported compute capability can hold.
const MAX_WARPS: u32 = 64;
/// `%envreg0` to `%envreg31`.
const ENVIRONMENT_REGISTERS: u32 = 32;
/// `%pm0` to `%pm7`.
const PERFORMANCE_COUNTERS: u32 = 8;

impl LoweringContext<'_, '_> {
    /// Reads `name` or `name.selector`. The value has its natural width, and a reader of 32 bits gets its low half.
    pub(super) fn special_register(&mut self, name: &str, selector: Option<&str>) -> Result<Value> {
        let axis = match selector {
            None => return self.scalar_special_register(name),
            Some("x") => Some(Axis::X),
            Some("y") => Some(Axis::Y),
            Some("z") => Some(Axis::Z),
            // The fourth element is unused, and reads as zero.
            Some("w") => None,
            Some(other) => return Err(unexpected(format!("`{name}.{other}` is not declared"))),
        };
        let special = match name {
            "%tid" => Special::ThreadIndex,
            "%ntid" => Special::BlockSize,
            "%ctaid" | "%clusterid" => Special::BlockIndex,
            "%nctaid" | "%nclusterid" => Special::GridSize,
            "%cluster_ctaid" => return Ok(self.b32(0)),
            "%cluster_nctaid" => return Ok(self.b32(if axis.is_some() { 1 } else { 0 })),
            _ => return Err(unexpected(format!("`{name}` is not declared"))),
        };
        Ok(match axis {
            Some(axis) => self.special(special(axis)),
            None => self.b32(0),
        })
    }

    fn scalar_special_register(&mut self, name: &str) -> Result<Value> {
        Ok(match name {
            "%laneid" => self.special(Special::Lane),
            "%warpid" => self.special(Special::Warp),
            "%nwarpid" => self.b32(MAX_WARPS),
            "%smid" => self.multiprocessor_of_block(),
            "%nsmid" => self.multiprocessors(),
            "%cluster_ctarank" | "%is_explicit_cluster" => self.b32(0),
            "%cluster_nctarank" => self.b32(1),
            "%lanemask_eq" => self.shifted_by_lane(1),
            "%lanemask_ge" => self.shifted_by_lane(!0),
            "%lanemask_gt" => self.shifted_by_lane(!1),
            "%lanemask_lt" => {
                let this_and_later = self.shifted_by_lane(!0);
                self.not(this_and_later)
            }
            "%lanemask_le" => {
                let later = self.shifted_by_lane(!1);
                self.not(later)
            }
            "%dynamic_smem_size" => self.special(Special::DynamicSharedBytes),
            "%total_smem_size" | "%aggr_smem_size" => self.total_shared_bytes(),
            "%reserved_smem_offset_1" => self.kernel.shared.reserved_start(&mut self.builder, self.id),
            // The device's clock runs at 1 GHz, so cycles are nanoseconds.
            "%clock" | "%clock64" | "%globaltimer" | "%globaltimer_lo" => self.query(Intrinsic::GlobalTimer),
            "%clock_hi" | "%globaltimer_hi" => self.query_high_half(Intrinsic::GlobalTimer),
            // Cooperative groups find the address of the grid's workspace in these two.
            "%envreg1" => self.query_high_half(Intrinsic::GridWorkspace),
            "%envreg2" => self.query(Intrinsic::GridWorkspace),
            "%gridid" => self.query(Intrinsic::LaunchNumber),
            // PTX gives the other registers of the environment no meaning, nor counters that no profiler has set up.
            _ if is_numbered(name, "%envreg", ENVIRONMENT_REGISTERS) => self.b32(0),
            _ if is_numbered(name.trim_end_matches("_64"), "%pm", PERFORMANCE_COUNTERS) => self.b32(0),
            _ if name.starts_with("%reserved_smem") || name == "%current_graph_exec" => {
                return Err(unsupported(format!("the special register `{name}`")));
            }
            _ => return Err(unexpected(format!("`{name}` is not declared"))),
        })
    }

    /// The `B32` size of the block's shared memory, static and dynamic.
    pub(super) fn total_shared_bytes(&mut self) -> Value {
        let static_bytes = self.kernel.shared.dynamic_start(&mut self.builder, self.id);
        let dynamic_bytes = self.special(Special::DynamicSharedBytes);
        self.add(static_bytes, dynamic_bytes)
    }

    fn multiprocessors(&mut self) -> Value {
        self.value(Op::Intrinsic(Intrinsic::Multiprocessors), &[], Type::B32)
    }

    /// The low 32 bits of the block's linear index, modulo the number of multiprocessors.
    fn multiprocessor_of_block(&mut self) -> Value {
        let mut linear = self.special(Special::BlockIndex(Axis::Z));
        for axis in [Axis::Y, Axis::X] {
            let size = self.special(Special::GridSize(axis));
            let index = self.special(Special::BlockIndex(axis));
            let outer = self.mul(linear, size);
            linear = self.add(outer, index);
        }
        let count = self.multiprocessors();
        self.binary(Binary::RemU, linear, count)
    }

    fn shifted_by_lane(&mut self, bits: u32) -> Value {
        let bits = self.b32(bits);
        let lane = self.special(Special::Lane);
        self.shl(bits, lane)
    }

    /// The `B64` result of an intrinsic that has no arguments.
    fn query(&mut self, intrinsic: Intrinsic) -> Value {
        self.value(Op::Intrinsic(intrinsic), &[], Type::B64)
    }

    fn query_high_half(&mut self, intrinsic: Intrinsic) -> Value {
        let whole = self.query(intrinsic);
        self.shr_u_imm(whole, 32)
    }
}

/// Whether `name` is `prefix` and then a number below `count`.
fn is_numbered(name: &str, prefix: &str, count: u32) -> bool {
    name.strip_prefix(prefix).and_then(|number| number.parse().ok()).is_some_and(|number: u32| number < count)
}
