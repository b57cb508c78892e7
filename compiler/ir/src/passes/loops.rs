//! Loop canonicalisation: gives loops the regular shape that running lanes together needs.

use super::dead_code;
use super::mem2reg::{demote, promote};
use crate::analysis::{Cfg, live_in};
use crate::{BasicBlock, Builder, Edge, Function, Terminator, Value};

/// Sends all of a loop's back edges through one latch, where lanes that `continue` reconverge with the rest.
pub fn merge_latches(function: &mut Function) {
    merge_header_edges(function, HeaderEdges::Back, 2);
}

/// Puts loops into what LLVM calls loop-simplify form and loop-closed SSA (LCSSA).
///
/// Each loop gets a preheader, a latch that only jumps back, and a block on each edge that leaves it. What later code
/// reads from a loop becomes a parameter of those exit blocks: there, and only there, values that lanes computed in
/// different iterations come together.
pub fn form_lcssa(function: &mut Function) {
    merge_header_edges(function, HeaderEdges::Back, 1);
    merge_header_edges(function, HeaderEdges::Entering, 1);
    let cfg = Cfg::new(function);
    let exits = split_exit_edges(function, &cfg);

    let defining_block = function.defining_blocks(&cfg.order);
    let live = live_in(function, &Cfg::new(function));
    let live_out = |exit: &LoopExit| -> Vec<Value> {
        let is_from_loop = |&value: &Value| defining_block[value].is_some_and(|block| cfg.in_loop(block, exit.header));
        live[exit.block].iter().copied().filter(is_from_loop).collect()
    };
    let variables = demote(function, exits.iter().flat_map(live_out));
    for exit in &exits {
        let rest = std::mem::take(&mut function[exit.block].insts);
        for variable in live_out(exit).into_iter().filter_map(|value| variables[value]) {
            let arg = Builder::new(function, exit.from).get(variable);
            function[exit.from].terminator.edges_mut()[exit.edge].args.push(arg);
            let param = function.add_param(exit.block, function.ty(arg));
            Builder::new(function, exit.block).set(variable, param);
        }
        function[exit.block].insts.extend(rest);
    }
    promote(function);
    dead_code::run(function);
}

struct LoopExit {
    /// That of the outermost loop that is left.
    header: BasicBlock,
    from: BasicBlock,
    /// The index of the edge in `from`'s terminator.
    edge: usize,
    /// The new block on that edge.
    block: BasicBlock,
}

fn split_exit_edges(function: &mut Function, cfg: &Cfg) -> Vec<LoopExit> {
    let mut exits = Vec::new();
    for &from in &cfg.order {
        let successors: Vec<BasicBlock> = function.successors(from).collect();
        for (edge, to) in successors.into_iter().enumerate() {
            if let Some(header) = cfg.left_loop(from, to) {
                exits.push(LoopExit { header, from, edge, block: function.split_edge(from, edge) });
            }
        }
    }
    exits
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum HeaderEdges {
    Back,
    Entering,
}

/// For each header that has at least `min_edges` of these edges, sends them through one block that only jumps.
fn merge_header_edges(function: &mut Function, which: HeaderEdges, min_edges: usize) {
    let cfg = Cfg::new(function);
    for &header in cfg.order.iter().filter(|&&block| cfg.is_header(block)) {
        let is_chosen = |&from: &BasicBlock| cfg.in_loop(from, header) == (which == HeaderEdges::Back);
        let sources: Vec<BasicBlock> = cfg.predecessors[header].iter().copied().filter(is_chosen).collect();
        if sources.len() < min_edges {
            continue;
        }
        if let [only] = *sources {
            let edge = function.successors(only).position(|next| next == header).expect("it is a predecessor");
            if function[only].terminator.edges().len() > 1 || cfg.left_loop(only, header).is_some() {
                function.split_edge(only, edge);
            }
            continue;
        }
        let merged = function.new_block();
        let args = function.types(&function[header].params).iter().map(|&ty| function.add_param(merged, ty)).collect();
        function[merged].terminator = Terminator::Jump(Edge { block: header, args });
        for source in sources {
            for edge in function[source].terminator.edges_mut().iter_mut().filter(|edge| edge.block == header) {
                edge.block = merged;
            }
        }
    }
}
