//! Takes four accesses to neighbouring words of shared memory together, where each lane has a strip of its own.
//!
//! That is how a thread comes by several consecutive items. Word by word it costs an access for each lane; sixteen bytes
//! at a time and a transposition take a third of that.

use understudy_ir::{BasicBlock, Instruction, LANES, Op, Order, Space, Type, Value};

use super::Warp;
use super::memory::Transfer;
use crate::code::Val;

/// The part that an access has in such a group.
#[derive(Clone, Copy)]
pub enum Strip<'a, 'c> {
    /// It is the first load or the last store, and does the work of these.
    Leads([&'a Instruction; 4]),
    Loaded(Val<'c>),
    /// A store that is left to the leader.
    Follows,
}

impl<'a, 'c> Warp<'a, 'c> {
    pub(super) fn find_strips(&mut self, block: BasicBlock) {
        self.strips.clear();
        let others: Vec<&Instruction> = self.function.instructions(block).filter(|inst| !inst.op.is_pure()).collect();
        let mut rest = &others[..];
        while let Some(&four) = rest.first_chunk::<4>() {
            let is_strip = self.is_strip(four);
            if is_strip && four[0].results.is_empty() {
                self.strips.extend(four[..3].iter().map(|store| (store.site, Strip::Follows)));
                self.strips.insert(four[3].site, Strip::Leads(four));
            } else if is_strip {
                self.strips.insert(four[0].site, Strip::Leads(four));
            }
            rest = &rest[if is_strip { 4 } else { 1 }..];
        }
    }

    fn is_strip(&self, four: [&'a Instruction; 4]) -> bool {
        let Some(first) = self.transfer(four[0]) else { return false };
        let follows = |(index, inst): (i64, &'a Instruction)| {
            let next =
                self.transfer(inst).filter(|next| inst.op == four[0].op && (next.ty, next.values) == (Type::B32, 1));
            next.is_some_and(|next| (next.root, next.offset) == (first.root, first.offset + 4 * index))
        };
        let is_shared = first.access.space == Space::Shared && first.access.order == Order::Weak;
        let is_whole = matches!(four[0].op, Op::Load(_)) || self.is_always_full();
        is_shared
            && is_whole
            && self.code.lanes >= 8
            && (0..).zip(four).all(follows)
            && self.strip_starts(first.root).is_some()
    }

    /// Each lane's offset from lane 0, if their strips lie apart, in order and close enough to be checked together.
    fn strip_starts(&self, root: Value) -> Option<[i64; LANES]> {
        let offsets = self.classes[root].affine()?.offsets().filter(super::memory::is_near)?;
        let gaps = offsets[..self.code.lanes as usize].windows(2).map(|pair| pair[1] - pair[0]);
        gaps.into_iter().all(|gap| gap >= 16 && gap % 4 == 0).then_some(offsets)
    }

    /// Does the access at `address`, which has been checked, if it is part of a strip.
    pub(super) fn strip(&mut self, transfer: Transfer<'a>, address: Val<'c>) -> Option<Vec<Val<'c>>> {
        let code = self.code;
        let four = match self.strips.remove(&transfer.inst.site)? {
            Strip::Leads(four) => four,
            Strip::Loaded(lanes) => return Some(vec![lanes]),
            Strip::Follows => return Some(Vec::new()),
        };
        let starts = self.strip_starts(transfer.root).expect("it is a strip");
        let first = if transfer.is_store() { -12 } else { 0 };
        let addresses = starts[..code.lanes as usize].iter().map(|start| code.add_imm(address, start + first));
        if transfer.is_store() {
            let words = code.join_quads(four.map(|store| self.vector(store.args[1])));
            (0..)
                .zip(addresses)
                .for_each(|(lane, at)| code.store(code.shuffle(words, 4 * lane..4 * lane + 4), at, 4, false));
            return Some(Vec::new());
        }
        let fields = code.load_quads(addresses);
        self.strips.extend(four.iter().zip(&fields).skip(1).map(|(load, &lanes)| (load.site, Strip::Loaded(lanes))));
        Some(vec![fields[0]])
    }
}
