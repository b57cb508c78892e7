//! Load and store combining: four accesses to adjacent words of shared memory become one of sixteen bytes for each lane.
//!
//! That is how a thread takes several consecutive items, so that lanes lie too far apart to be coalesced. Word by word it
//! costs an access for each lane; sixteen bytes at a time and a transposition take a third of that.

use understudy_ir::{BasicBlock, Instruction, LANES, Order, Space, Type, Value};

use super::access::{CombinedRole, LoadOrStore, fit_window_slack};
use super::emitter::WarpEmitter;
use crate::builder::transpose::{BATCH, FIELDS};
use crate::builder::{Val, WORD_BYTES};

const COMBINED_ACCESSES: usize = FIELDS as usize;
const COMBINED_BYTES: i64 = (FIELDS * WORD_BYTES) as i64;

impl<'a, 'c> WarpEmitter<'a, 'c> {
    /// Only pure instructions may lie between the accesses that are combined.
    pub(super) fn find_combinable_accesses(&mut self, block: BasicBlock) {
        self.combined.clear();
        let impure: Vec<&Instruction> = self.function.instructions(block).filter(|inst| !inst.op.is_pure()).collect();
        let mut rest = &impure[..];
        while let Some(&insts) = rest.first_chunk::<COMBINED_ACCESSES>() {
            if !self.can_combine(insts) {
                rest = &rest[1..];
                continue;
            }
            let [first, ..] = insts;
            if first.results.is_empty() {
                let [earlier @ .., last] = insts;
                self.combined.extend(earlier.map(|store| (store.site, CombinedRole::Deferred)));
                self.combined.insert(last.site, CombinedRole::Leader(insts));
            } else {
                self.combined.insert(first.site, CombinedRole::Leader(insts));
            }
            rest = &rest[COMBINED_ACCESSES..];
        }
    }

    fn can_combine(&self, insts: [&'a Instruction; COMBINED_ACCESSES]) -> bool {
        let Some(first) = self.load_or_store(insts[0]) else { return false };
        let is_word_at = |(index, inst): (i64, &'a Instruction)| {
            self.load_or_store(inst).is_some_and(|access| {
                let is_one_word = access.ty == Type::B32 && access.values == 1;
                let offset = first.offset + index * i64::from(WORD_BYTES);
                inst.op == first.inst.op && is_one_word && access.root == first.root && access.offset == offset
            })
        };
        let is_plain_shared = first.access.space == Space::Shared && first.access.order == Order::Weak;
        let needs_no_mask = !first.is_store() || self.is_always_full();
        is_plain_shared
            && needs_no_mask
            && self.llvm.lanes >= BATCH
            && (0..).zip(insts).all(is_word_at)
            && self.disjoint_lane_offsets(first.root).is_some()
    }

    /// Each lane's offset from lane 0, if their sixteen bytes are disjoint, in order, and close enough to be checked
    /// together.
    fn disjoint_lane_offsets(&self, root: Value) -> Option<[i64; LANES]> {
        let offsets = self.uniformity[root].affine()?.offsets().filter(fit_window_slack)?;
        let mut gaps = offsets[..self.llvm.lanes as usize].windows(2).map(|pair| pair[1] - pair[0]);
        gaps.all(|gap| gap >= COMBINED_BYTES && gap % i64::from(WORD_BYTES) == 0).then_some(offsets)
    }

    /// If the access is combined with others, does its part and gives its results. `address` is that of lane 0, and has
    /// been checked.
    pub(super) fn combined_access(&mut self, access: LoadOrStore<'a>, address: Val<'c>) -> Option<Vec<Val<'c>>> {
        let llvm = self.llvm;
        let insts = match self.combined.remove(&access.inst.site)? {
            CombinedRole::Leader(insts) => insts,
            CombinedRole::Loaded(lanes) => return Some(vec![lanes]),
            CombinedRole::Deferred => return Some(Vec::new()),
        };
        let offsets = self.disjoint_lane_offsets(access.root).expect("the accesses could be combined");
        let to_first_word = if access.is_store() { i64::from(WORD_BYTES) - COMBINED_BYTES } else { 0 };
        let addresses =
            offsets[..llvm.lanes as usize].iter().map(|offset| llvm.add_imm(address, offset + to_first_word));
        if access.is_store() {
            let words = llvm.soa_to_aos(insts.map(|store| self.vector(store.args[1])));
            for (lane, address) in (0..).zip(addresses) {
                llvm.store(llvm.shuffle(words, FIELDS * lane..FIELDS * (lane + 1)), address, WORD_BYTES);
            }
            return Some(Vec::new());
        }
        let fields = llvm.load_structures(addresses);
        for (load, &lanes) in insts.iter().zip(&fields).skip(1) {
            self.combined.insert(load.site, CombinedRole::Loaded(lanes));
        }
        Some(vec![fields[0]])
    }
}
