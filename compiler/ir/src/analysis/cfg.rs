//! Dominators, loops, and the order in which lanes that have diverged are best run.

use crate::{BasicBlock, Function};
use cranelift_entity::SecondaryMap;

/// The shape of a function's reachable control flow.
pub struct Cfg {
    /// The blocks, so that a loop's are adjacent, with its exits after it, and so are those that a block dominates
    /// within its loop. Running the earliest block first therefore lets lanes meet again as soon as they can.
    pub order: Vec<BasicBlock>,
    /// Each block's index in `order`.
    pub position: SecondaryMap<BasicBlock, u32>,
    /// One entry for each edge.
    pub predecessors: SecondaryMap<BasicBlock, Vec<BasicBlock>>,
    /// Whether every cycle is entered only through one block, its header.
    pub reducible: bool,
    dominator: SecondaryMap<BasicBlock, Option<BasicBlock>>,
    /// When a walk of the dominator tree enters and leaves each block.
    span: SecondaryMap<BasicBlock, (u32, u32)>,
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
            span: SecondaryMap::new(),
            innermost: SecondaryMap::new(),
            outer: SecondaryMap::new(),
        };
        for (position, &block) in (0..).zip(&cfg.order) {
            cfg.position[block] = position;
            function.successors(block).for_each(|next| cfg.predecessors[next].push(block));
        }
        cfg.find_dominators();
        cfg.find_loops();
        cfg.compact();
        cfg
    }

    /// The nearest other block through which every path to `block` goes.
    pub fn dominator(&self, block: BasicBlock) -> Option<BasicBlock> {
        self.dominator[block]
    }

    pub fn dominates(&self, a: BasicBlock, b: BasicBlock) -> bool {
        self.span[a].0 <= self.span[b].0 && self.span[b].1 <= self.span[a].1
    }

    /// The blocks in a preorder of the dominator tree.
    pub fn dominator_preorder(&self) -> Vec<BasicBlock> {
        let mut order = self.order.clone();
        order.sort_unstable_by_key(|&block| self.span[block].0);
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
        while std::mem::take(&mut changed) {
            for &block in &self.order[1..] {
                let reached = |&&other: &&BasicBlock| other == Function::ENTRY || self.dominator[other].is_some();
                // Latest first, so that many branches to one exit climb the tree once between them.
                let common = self.predecessors[block].iter().rev().filter(reached).copied().reduce(|mut a, mut b| {
                    while a != b {
                        let later = if self.position[a] > self.position[b] { &mut a } else { &mut b };
                        *later = self.dominator[*later].unwrap_or(Function::ENTRY);
                    }
                    a
                });
                changed |= std::mem::replace(&mut self.dominator[block], common) != common;
            }
        }
        let mut sizes: SecondaryMap<BasicBlock, u32> = SecondaryMap::with_default(1);
        for &block in self.order.iter().rev() {
            if let Some(parent) = self.dominator[block] {
                sizes[parent] += sizes[block];
            }
        }
        let mut taken: SecondaryMap<BasicBlock, u32> = SecondaryMap::with_default(1);
        for &block in &self.order {
            let start = self.dominator[block].map_or(0, |parent| {
                taken[parent] += sizes[block];
                self.span[parent].0 + taken[parent] - sizes[block]
            });
            self.span[block] = (start, start + sizes[block]);
        }
    }

    /// Inner loops first, each by walking back from the edges that close it.
    fn find_loops(&mut self) {
        for &header in self.order.iter().rev() {
            let backward = self.predecessors[header].iter().filter(|&&from| self.is_backward(from, header));
            let (mut work, sideways): (Vec<BasicBlock>, Vec<BasicBlock>) =
                backward.partition(|&&from| self.dominates(header, from));
            self.reducible &= sideways.is_empty();
            if !work.is_empty() {
                self.innermost[header] = Some(header);
            }
            while let Some(block) = work.pop() {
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
                work.extend(&self.predecessors[reached]);
            }
        }
    }

    /// A preorder of the dominator tree, in which a block that lies outside its dominator's loop follows that loop.
    fn compact(&mut self) {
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
        let mut work = vec![Function::ENTRY];
        while let Some(block) = work.pop() {
            self.position[block] = self.order.len() as u32;
            self.order.push(block);
            work.extend(inside[block].iter().chain(&after[block]).rev());
        }
    }
}
