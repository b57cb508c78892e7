//! The special registers, such as `%tid` and `%clock`.

use crate::isa::{Isa, Requirement};
use crate::types::Type;

#[derive(Clone, Copy)]
pub(super) struct SpecialRegister {
    pub ty: Type,
    /// 4 for those with the components `.x` to `.w`, or else 1.
    pub vector_length: u32,
    /// It was narrower in early PTX, and may still be read so.
    pub may_be_narrowed: bool,
}

/// `None` if there is no such register, and an error if the module's version or target lacks it.
pub(super) fn look_up(name: &str, isa: Isa) -> Option<Result<SpecialRegister, String>> {
    let scalar = |ty| SpecialRegister { ty, vector_length: 1, may_be_narrowed: false };
    let vector = SpecialRegister { vector_length: 4, ..scalar(Type::B32) };
    let bare = name.strip_prefix('%')?;
    let (register, requirement) = match bare {
        "tid" | "ntid" | "ctaid" | "nctaid" => (SpecialRegister { may_be_narrowed: true, ..vector }, ""),
        "clusterid" | "nclusterid" | "cluster_ctaid" | "cluster_nctaid" => (vector, "7.8/90"),
        "gridid" => (SpecialRegister { may_be_narrowed: true, ..scalar(Type::B64) }, ""),
        "is_explicit_cluster" => (scalar(Type::Pred), "7.8/90"),
        "clock64" => (scalar(Type::B64), "/20"),
        "globaltimer" => (scalar(Type::B64), "3.1/30"),
        "current_graph_exec" => (scalar(Type::B64), "8.0/50"),
        _ if is_numbered(bare.strip_suffix("_64").unwrap_or_default(), "pm", 8) => (scalar(Type::B64), "4.0/50"),
        _ => (scalar(Type::B32), word_requirement(bare)?),
    };
    Some(Requirement::new(requirement).check(isa, format_args!("`{name}`")).map(|()| register))
}

/// What a 32-bit scalar needs.
fn word_requirement(name: &str) -> Option<&'static str> {
    Some(match name {
        "laneid" | "warpid" | "smid" | "clock" | "pm0" | "pm1" | "pm2" | "pm3" => "",
        "nwarpid" | "nsmid" | "lanemask_eq" | "lanemask_le" | "lanemask_lt" | "lanemask_ge" | "lanemask_gt" => "/20",
        "pm4" | "pm5" | "pm6" | "pm7" => "3.0/20",
        "globaltimer_lo" | "globaltimer_hi" => "3.1/30",
        "total_smem_size" | "dynamic_smem_size" => "4.1/20",
        "clock_hi" => "5.0/20",
        "reserved_smem_offset_begin" | "reserved_smem_offset_end" | "reserved_smem_offset_cap" => "7.6/80",
        "reserved_smem_offset_0" | "reserved_smem_offset_1" => "7.6/80",
        "cluster_ctarank" | "cluster_nctarank" => "7.8/90",
        "aggr_smem_size" => "8.1/90",
        _ if is_numbered(name, "envreg", 32) => "",
        _ => return None,
    })
}

fn is_numbered(name: &str, stem: &str, count: u32) -> bool {
    name.strip_prefix(stem).and_then(|number| number.parse::<u32>().ok()).is_some_and(|number| number < count)
}
