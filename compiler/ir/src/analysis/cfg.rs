//! The control-flow graph (CFG) of a function, with its dominator tree and its loop forest, and the order in which lanes
//! that have diverged are best run.

use std::ops::Range;

use crate::{BasicBlock, Function};
use cranelift_entity::SecondaryMap;

/// It holds only the blocks that the entry reaches.
pub struct Cfg {
    /// The blocks, so that a loop's are adjacent, with its exits after it, and so are those that a block dominates
    /// within its loop. Running the earliest block first therefore lets lanes reconverge as soon as they can.
    pub order: Vec<BasicBlock>,
    /// Each block's index in `order`.
    pub position: SecondaryMap<BasicBlock, u32>,
    /// One entry for each edge.
    pub predecessors: SecondaryMap<BasicBlock, Vec<BasicBlock>>,
    /// Whether every cycle is entered only through one block, its header.
    pub reducible: bool,
    /// The immediate dominator.
    dominator: SecondaryMap<BasicBlock, Option<BasicBlock>>,
    /// The numbers that the block and all that it dominates have in a preorder of the dominator tree.
    subtree: SecondaryMap<BasicBlock, Range<u32>>,
    /// The header of the innermost loop that holds the block.
    innermost: SecondaryMap<BasicBlock, Option<BasicBlock>>,
    /// For a header, the header of the loop around its own.
    outer: SecondaryMap<BasicBlock, Option<BasicBlock>>,
}

impl Cfg {
    pub fn new(function: &Function) -> Cfg {
        let mut cfg = Cfg {
            order: function.order(),
            position: SecondaryMap::with_default(u32::MAX),
            predecessors: SecondaryMap::new(),
            reducible: true,
            dominator: SecondaryMap::new(),
            subtree: SecondaryMap::new(),
            innermost: SecondaryMap::new(),
            outer: SecondaryMap::new(),
        };
        for (position, &block) in (0..).zip(&cfg.order) {
            cfg.position[block] = position;
            for next in function.successors(block) {
                cfg.predecessors[next].push(block);
            }
        }
        cfg.find_dominators();
        cfg.number_dominator_tree();
        cfg.find_loops();
        cfg.make_loops_contiguous();
        cfg
    }

    /// The immediate dominator: the nearest other block through which every path to `block` goes.
    pub fn dominator(&self, block: BasicBlock) -> Option<BasicBlock> {
        self.dominator[block]
    }

    pub fn dominates(&self, a: BasicBlock, b: BasicBlock) -> bool {
        self.subtree[a].start <= self.subtree[b].start && self.subtree[b].end <= self.subtree[a].end
    }

    /// The blocks in a preorder of the dominator tree.
    pub fn dominator_preorder(&self) -> Vec<BasicBlock> {
        let mut order = self.order.clone();
        order.sort_unstable_by_key(|&block| self.subtree[block].start);
        order
    }

    /// The header of the innermost loop that holds `block`.
    pub fn innermost_loop(&self, block: BasicBlock) -> Option<BasicBlock> {
        self.innermost[block]
    }

    pub fn is_header(&self, block: BasicBlock) -> bool {
        self.innermost[block] == Some(block)
    }

    /// The headers of the loops that hold `block`, innermost first.
    pub fn loops(&self, block: BasicBlock) -> impl Iterator<Item = BasicBlock> {
        std::iter::successors(self.innermost[block], |&header| self.outer[header])
    }

    pub fn in_loop(&self, block: BasicBlock, header: BasicBlock) -> bool {
        self.loops(block).any(|around| around == header)
    }

    /// The blocks of the loop with this header, in order.
    pub fn loop_blocks(&self, header: BasicBlock) -> &[BasicBlock] {
        let rest = &self.order[self.position[header] as usize..];
        &rest[..rest.iter().take_while(|&&block| self.in_loop(block, header)).count()]
    }

    /// The header of the outermost loop that holds `from` and not `to`.
    pub fn left_loop(&self, from: BasicBlock, to: BasicBlock) -> Option<BasicBlock> {
        self.loops(from).take_while(|&header| !self.in_loop(to, header)).last()
    }

    /// Whether the edge leads to a block that is not later in `order`. Every cycle has such an edge.
    pub fn is_backward(&self, from: BasicBlock, to: BasicBlock) -> bool {
        self.position[to] <= self.position[from]
    }

    /// Cooper, Harvey and Kennedy's iteration, over the reverse postorder that `order` still is.
    fn find_dominators(&mut self) {
        let mut changed = true;
        while changed {
            changed = false;
            for &block in &self.order[1..] {
                let is_reached = |&other: &BasicBlock| other == Function::ENTRY || self.dominator[other].is_some();
                // Latest first, so that many branches to one exit climb the tree once between them.
                let reached = self.predecessors[block].iter().rev().copied().filter(is_reached);
                let common = reached.reduce(|a, b| self.common_dominator(a, b));
                changed |= self.dominator[block] != common;
                self.dominator[block] = common;
            }
        }
    }

    fn common_dominator(&self, mut a: BasicBlock, mut b: BasicBlock) -> BasicBlock {
        while a != b {
            let later = if self.position[a] > self.position[b] { &mut a } else { &mut b };
            *later = self.dominator[*later].unwrap_or(Function::ENTRY);
        }
        a
    }

    fn number_dominator_tree(&mut self) {
        let mut sizes: SecondaryMap<BasicBlock, u32> = SecondaryMap::with_default(1);
        for &block in self.order.iter().rev() {
            if let Some(parent) = self.dominator[block] {
                sizes[parent] += sizes[block];
            }
        }
        // How many of its subtree's numbers each block has given out, its own included.
        let mut used: SecondaryMap<BasicBlock, u32> = SecondaryMap::with_default(1);
        for &block in &self.order {
            let mut start = 0;
            if let Some(parent) = self.dominator[block] {
                start = self.subtree[parent].start + used[parent];
                used[parent] += sizes[block];
            }
            self.subtree[block] = start..start + sizes[block];
        }
    }

    /// Finds the natural loops, inner ones first, each by walking back from its latches.
    fn find_loops(&mut self) {
        for &header in self.order.iter().rev() {
            let mut worklist = Vec::new();
            for &from in &self.predecessors[header] {
                if !self.is_backward(from, header) {
                    continue;
                }
                if self.dominates(header, from) {
                    worklist.push(from);
                } else {
                    self.reducible = false;
                }
            }
            if !worklist.is_empty() {
                self.innermost[header] = Some(header);
            }
            while let Some(block) = worklist.pop() {
                let reached = match self.loops(block).last() {
                    Some(outermost) if outermost == header => continue,
                    Some(outermost) => {
                        self.outer[outermost] = Some(header);
                        outermost
                    }
                    None => {
                        self.innermost[block] = Some(header);
                        block
                    }
                };
                worklist.extend(&self.predecessors[reached]);
            }
        }
    }

    /// Makes `order` a preorder of the dominator tree, in which a block that lies outside its dominator's loop follows
    /// that loop.
    fn make_loops_contiguous(&mut self) {
        let mut inside: SecondaryMap<BasicBlock, Vec<BasicBlock>> = SecondaryMap::new();
        let mut after: SecondaryMap<BasicBlock, Vec<BasicBlock>> = SecondaryMap::new();
        for &block in &self.order {
            let Some(parent) = self.dominator[block] else { continue };
            match self.left_loop(parent, block) {
                Some(header) => after[header].push(block),
                None => inside[parent].push(block),
            }
        }
        self.order.clear();
        let mut worklist = vec![Function::ENTRY];
        while let Some(block) = worklist.pop() {
            self.position[block] = self.order.len() as u32;
            self.order.push(block);
            worklist.extend(inside[block].iter().chain(&after[block]).rev());
        }
    }
}
