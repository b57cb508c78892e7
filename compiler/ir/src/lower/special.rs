//! Special registers.
//!
//! The device shows itself to a kernel as one multiprocessor, on which each block is a cluster of its own.

use super::{Context, Result, invalid, unsupported};
use crate::{Axis, Intrinsic, Op, Special, Type, Value};

/// The warps that a multiprocessor of any supported compute capability can hold.
const MAX_WARPS: u32 = 64;

impl Context<'_, '_> {
    pub(super) fn special_register(&mut self, name: &str, selector: Option<&str>) -> Result<Value> {
        let axis = match selector {
            None => return self.scalar_register(name),
            Some("x") => Some(Axis::X),
            Some("y") => Some(Axis::Y),
            Some("z") => Some(Axis::Z),
            Some("w") => None,
            Some(other) => return Err(invalid(format!("`{name}.{other}` is not declared"))),
        };
        let special = match name {
            "%tid" => Special::ThreadIndex,
            "%ntid" => Special::BlockSize,
            "%ctaid" | "%clusterid" => Special::BlockIndex,
            "%nctaid" | "%nclusterid" => Special::GridSize,
            "%cluster_ctaid" => return Ok(self.b32(0)),
            "%cluster_nctaid" => return Ok(self.b32(axis.is_some().into())),
            _ => return Err(invalid(format!("`{name}` is not declared"))),
        };
        Ok(match axis {
            Some(axis) => self.special(special(axis)),
            None => self.b32(0),
        })
    }

    fn scalar_register(&mut self, name: &str) -> Result<Value> {
        Ok(match name {
            "%laneid" => self.special(Special::Lane),
            "%warpid" => self.special(Special::Warp),
            "%nwarpid" => self.b32(MAX_WARPS),
            "%smid" | "%cluster_ctarank" | "%is_explicit_cluster" => self.b32(0),
            "%nsmid" | "%cluster_nctarank" => self.b32(1),
            "%lanemask_eq" => self.shifted_by_lane(1),
            "%lanemask_ge" => self.shifted_by_lane(!0),
            "%lanemask_gt" => self.shifted_by_lane(!1),
            "%lanemask_lt" | "%lanemask_le" => {
                let others = self.shifted_by_lane(if name == "%lanemask_lt" { !0 } else { !1 });
                self.not(others)
            }
            "%dynamic_smem_size" => self.special(Special::DynamicSharedBytes),
            "%total_smem_size" | "%aggr_smem_size" => self.total_shared_bytes(),
            // The device's clock runs at 1 GHz. A reader of 32 bits gets the low half.
            "%clock" | "%clock64" | "%globaltimer" | "%globaltimer_lo" => self.half_of(Intrinsic::GlobalTimer, 0),
            "%clock_hi" | "%globaltimer_hi" => self.half_of(Intrinsic::GlobalTimer, 32),
            "%reserved_smem_offset_1" => self.kernel.reserved_shared(&mut self.builder),
            "%envreg1" => self.half_of(Intrinsic::GridWorkspace, 32),
            "%envreg2" => self.half_of(Intrinsic::GridWorkspace, 0),
            "%gridid" => self.half_of(Intrinsic::LaunchNumber, 0),
            // PTX gives the other registers of the environment no meaning, nor counters that no profiler has set up.
            _ if is_numbered(name, "%envreg", 32) || is_numbered(name.trim_end_matches("_64"), "%pm", 8) => self.b32(0),
            _ if name.starts_with("%reserved_smem") || name == "%current_graph_exec" => {
                return Err(unsupported(format!("the special register `{name}`")));
            }
            _ => return Err(invalid(format!("`{name}` is not declared"))),
        })
    }

    fn shifted_by_lane(&mut self, bits: u32) -> Value {
        let (bits, lane) = (self.b32(bits), self.special(Special::Lane));
        self.shl(bits, lane)
    }

    fn half_of(&mut self, intrinsic: Intrinsic, shift: u64) -> Value {
        let whole = self.value(Op::Intrinsic(intrinsic), &[], Type::B64);
        if shift == 0 { whole } else { self.shr_u_imm(whole, shift) }
    }
}

fn is_numbered(name: &str, prefix: &str, count: u32) -> bool {
    name.strip_prefix(prefix).and_then(|number| number.parse().ok()).is_some_and(|number: u32| number < count)
}
