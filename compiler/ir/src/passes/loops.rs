//! Gives loops the regular shape that running lanes together needs.

use super::dead_code;
use super::variables::{demote, promote};
use crate::analysis::{Cfg, live_in};
use crate::{BasicBlock, Builder, Edge, Function, Terminator, Value};
use cranelift_entity::SecondaryMap;

/// Sends all of a loop's backward edges through one block, where lanes that `continue` wait for the rest.
pub fn single_latches(function: &mut Function) {
    gather_edges(function, |cfg, from, header| cfg.in_loop(from, header), 2);
}

/// Gives each loop one block that only jumps into it, one that only jumps back, and a block on each edge that leaves it.
/// What later code reads from a loop becomes a parameter of those last blocks: there, and only there, values that lanes
/// computed in different rounds come together.
pub fn close(function: &mut Function) {
    gather_edges(function, |cfg, from, header| cfg.in_loop(from, header), 1);
    gather_edges(function, |cfg, from, header| !cfg.in_loop(from, header), 1);
    let cfg = Cfg::new(function);
    let mut exits = Vec::new();
    let mut home: SecondaryMap<Value, Option<BasicBlock>> = SecondaryMap::new();
    for &block in &cfg.order {
        function.definitions(block).for_each(|value| home[value] = Some(block));
        for (edge, next) in function.successors(block).enumerate().collect::<Vec<_>>() {
            if let Some(header) = cfg.left_loop(block, next) {
                exits.push((block, edge, header, function.split_edge(block, edge)));
            }
        }
    }
    let live = live_in(function, &Cfg::new(function));
    let escaping = |header: BasicBlock, exit: BasicBlock| {
        let (cfg, home) = (&cfg, &home);
        live[exit].iter().copied().filter(move |&value| home[value].is_some_and(|home| cfg.in_loop(home, header)))
    };
    let variables = demote(function, exits.iter().flat_map(|&(.., header, exit)| escaping(header, exit)));
    for (block, edge, header, exit) in exits {
        let rest = std::mem::take(&mut function[exit].insts);
        for variable in escaping(header, exit).filter_map(|value| variables[value]) {
            let arg = Builder::new(function, block).get(variable);
            function[block].terminator.edges_mut()[edge].args.push(arg);
            let param = function.add_param(exit, function.ty(arg));
            Builder::new(function, exit).set(variable, param);
        }
        function[exit].insts.extend(rest);
    }
    promote(function);
    dead_code::run(function);
}

/// For each header with at least `least` edges that `chosen` picks, sends them through one new block.
fn gather_edges(function: &mut Function, chosen: impl Fn(&Cfg, BasicBlock, BasicBlock) -> bool, least: usize) {
    let cfg = Cfg::new(function);
    for &header in cfg.order.iter().filter(|&&block| cfg.is_header(block)) {
        let sources: Vec<BasicBlock> =
            cfg.predecessors[header].iter().copied().filter(|&b| chosen(&cfg, b, header)).collect();
        if sources.len() < least {
            continue;
        }
        if let [only] = *sources {
            let edge = function.successors(only).position(|next| next == header).expect("it is a predecessor");
            if function[only].terminator.edges().len() > 1 || cfg.left_loop(only, header).is_some() {
                function.split_edge(only, edge);
            }
            continue;
        }
        let gate = function.new_block();
        let args = function.types(&function[header].params).iter().map(|&ty| function.add_param(gate, ty)).collect();
        function[gate].terminator = Terminator::Jump(Edge { block: header, args });
        for source in sources {
            let edges = function[source].terminator.edges_mut().iter_mut();
            edges.filter(|edge| edge.block == header).for_each(|edge| edge.block = gate);
        }
    }
}
