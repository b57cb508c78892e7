//! The typed indices by which the parts of a kernel name each other.

use cranelift_entity::entity_impl;
use serde::{Deserialize, Serialize};

macro_rules! entities {
    ($($(#[$doc:meta])* $name:ident $prefix:literal;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub(crate) u32);
        entity_impl!($name, $prefix);
    )*};
}

entities! {
    /// An SSA value.
    Value "v";
    BasicBlock "block";
    /// An instruction.
    Inst "inst";
    /// A register that may be set many times. mem2reg turns variables into SSA values.
    Variable "var";
    /// A function of a [`Kernel`](crate::Kernel).
    FunctionId "f";
}
