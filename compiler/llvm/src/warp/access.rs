//! Descriptions of loads and stores, which the modules that emit them share.

use understudy_ir::{Access, Instruction, LANES, Order, Space, Type, Value, abi};

use crate::builder::Val;

/// A load or a store, with its address split into a value and a constant.
#[derive(Clone, Copy)]
pub struct LoadOrStore<'a> {
    pub inst: &'a Instruction,
    pub access: Access,
    /// The address without its constant.
    pub root: Value,
    pub offset: i64,
    /// The type of each value that it moves.
    pub ty: Type,
    /// How many adjacent values a lane moves.
    pub values: u32,
}

impl LoadOrStore<'_> {
    /// How many bytes a lane moves, which is also the alignment that it needs.
    pub fn bytes(&self) -> u32 {
        self.ty.bytes() * self.values
    }

    pub fn is_store(&self) -> bool {
        self.inst.results.is_empty()
    }

    /// Only one thread of the host sees a block's shared and local memory, so their order needs no care.
    pub fn is_volatile(&self) -> bool {
        self.is_global() && self.access.order != Order::Weak
    }

    /// Whether its addresses are the host's, rather than offsets in a [`Window`].
    pub fn is_global(&self) -> bool {
        self.access.space.address_type() == Type::B64
    }

    pub fn check_key(&self) -> CheckKey {
        let misalignment = self.offset.rem_euclid(self.bytes().into());
        CheckKey { space: self.access.space, root: self.root, bytes: self.bytes(), misalignment }
    }
}

/// What the accesses of one access group have in common.
#[derive(PartialEq, Eq, Hash)]
pub struct CheckKey {
    space: Space,
    root: Value,
    bytes: u32,
    /// The constant's remainder by `bytes`.
    misalignment: i64,
}

/// Accesses of one basic block that differ only in their constants. If the two ends are valid, so are all between.
pub struct AccessGroup<'a> {
    pub lowest: LoadOrStore<'a>,
    pub highest: LoadOrStore<'a>,
}

/// The part that an access has in a [combined](super::combine) one.
#[derive(Clone, Copy)]
pub enum CombinedRole<'a, 'c> {
    /// It is the first load or the last store, and does the work of all these.
    Leader([&'a Instruction; 4]),
    /// A load whose result the leader has read.
    Loaded(Val<'c>),
    /// A store that is left to the leader.
    Deferred,
}

/// Shared or local memory, in which addresses are 32-bit offsets.
#[derive(Clone, Copy)]
pub struct Window<'c> {
    pub start: Val<'c>,
    /// Its size, as 64 bits.
    pub bytes: Val<'c>,
}

/// Whether, with lanes at these offsets from each other, one lane within a window means that all are within its slack.
pub fn fit_window_slack(offsets: &[i64; LANES]) -> bool {
    offsets.iter().all(|offset| offset.unsigned_abs() < u64::from(abi::WINDOW_SLACK / 4))
}
