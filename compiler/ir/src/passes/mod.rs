//! The passes between lowering and the engines, one in each file. [`crate::pipeline`] has their order.

pub(crate) mod canonicalise_arm_nans;
pub(crate) mod canonicalise_nans;
pub(crate) mod contract_fma;
pub(crate) mod dead_code;
pub(crate) mod if_convert;
pub(crate) mod infer_address_spaces;
pub(crate) mod inline;
pub(crate) mod insert_barriers;
pub(crate) mod interleave_locals;
pub(crate) mod local_cse;
pub(crate) mod loops;
pub(crate) mod lower_calls;
pub(crate) mod mem2reg;
pub(crate) mod narrow;
pub(crate) mod peephole;
pub(crate) mod renumber;
pub(crate) mod simplify;
