//! Checks the rules that passes and engines rely on: types, edges, and that definitions dominate their uses.

use crate::Type::{B1, B8, B16, B32, B64};
use crate::analysis::Cfg;
use crate::*;
use cranelift_entity::SecondaryMap;

/// IR that breaks a rule. It is always a bug of ours, never the program's.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("internal error: malformed IR in `{function}`: {problem}")]
pub struct VerifierError {
    pub function: String,
    pub problem: String,
}

pub fn verify(kernel: &Kernel) -> Result<(), VerifierError> {
    kernel.functions.values().try_for_each(|function| {
        check_function(kernel, function).map_err(|problem| VerifierError { function: function.name.clone(), problem })
    })
}

fn check_function(kernel: &Kernel, function: &Function) -> Result<(), String> {
    let cfg = Cfg::new(function);
    if !cfg.predecessors[Function::ENTRY].is_empty() {
        return Err("an edge leads to the entry block".into());
    }
    let mut home: SecondaryMap<Value, Option<BasicBlock>> = SecondaryMap::new();
    for &block in &cfg.order {
        let undefined = |home: &SecondaryMap<Value, Option<BasicBlock>>, value: Value| {
            function.as_constant(value).is_none() && !home[value].is_some_and(|home| cfg.dominates(home, block))
        };
        function[block].params.iter().for_each(|&param| home[param] = Some(block));
        for inst in function.instructions(block) {
            let complain = |problem: &str| format!("`{}` from line {} {problem}", function.show(inst), inst.line);
            if inst.args.iter().any(|&arg| undefined(&home, arg)) {
                return Err(complain("reads a value that is not defined there"));
            }
            let args = function.types(&inst.args);
            if !is_typed(kernel, function, inst.op, &args, &function.types(&inst.results)) {
                return Err(complain(&format!("has the wrong types (arguments {args:?})")));
            }
            inst.results.iter().for_each(|&result| home[result] = Some(block));
        }
        let terminator = &function[block].terminator;
        let fits = |edge: &Edge| function.types(&edge.args) == function.types(&function[edge.block].params);
        let well_formed = match terminator {
            Terminator::Missing => false,
            Terminator::Branch(condition, _) => function.ty(*condition) == B1,
            Terminator::Return(values) => *function.types(values) == *function.returns,
            _ => true,
        };
        if !well_formed || !terminator.edges().iter().all(fits) || terminator.uses().any(|v| undefined(&home, v)) {
            return Err(format!("{block} has a bad terminator: {terminator:?}"));
        }
    }
    Ok(())
}

fn is_typed(kernel: &Kernel, function: &Function, op: Op, args: &[Type], results: &[Type]) -> bool {
    let all = |types: &[Type], ty: Type| types.iter().all(|&other| other == ty);
    let is_vector = |types: &[Type]| matches!(types.len(), 1 | 2 | 4 | 8) && types[0] != B1 && all(types, types[0]);
    match (op, args, results) {
        (Op::Unary(_), &[a], &[r]) => a == r && r != B1,
        (Op::Binary(op), &[_, _], &[r]) => {
            all(args, r) && (r != B1 || matches!(op, Binary::And | Binary::Or | Binary::Xor))
        }
        (Op::Compare(_), &[a, b], [B1]) => a == b && a != B1,
        (Op::Float(op, _), _, &[r @ (B32 | B64)]) => args.len() == op.arity() && all(args, r),
        (Op::FloatCompare(_), &[a @ (B32 | B64), b], [B1]) => a == b,
        (Op::Convert(op), &[from], &[to]) => converts(op, from, to),
        (Op::Compound(_), [_, ..], [_]) => true,
        (Op::Select, &[B1, a, b], &[r]) => a == r && b == r,
        (Op::Special(special), [], &[r]) => r == special.ty(),
        (Op::Parameter(offset), [], &[r]) => r != B1 && offset.saturating_add(r.bytes()) <= kernel.parameter_bytes,
        (Op::Load(access), &[address], _) => address == access.space.address_type() && is_vector(results),
        (Op::Store(access), &[address, ..], []) => address == access.space.address_type() && is_vector(&args[1..]),
        (Op::Atomic(op, access), &[address, ..], &[r @ (B16 | B32 | B64)]) => {
            let operands = 1 + usize::from(op == Atomic::CompareSwap);
            address == access.space.address_type() && args.len() == 1 + operands && all(&args[1..], r)
        }
        (Op::Get(variable), [], &[ty]) | (Op::Set(variable), &[ty], []) => {
            function.variables.get(variable) == Some(&ty)
        }
        (Op::Call(callee), ..) => kernel.functions.get(callee).is_some_and(|target| {
            callee != Kernel::ENTRY && *target.types(target.params()) == *args && target.returns == results
        }),
        (Op::GlobalAddress(_), [], [B64])
        | (Op::Fence(_), [], [])
        | (Op::ActiveMask | Op::FrameBase | Op::StackTop, [], [B32])
        | (Op::SetStackTop | Op::Warp(WarpOp::Sync), [B32], [])
        | (Op::Warp(WarpOp::Shuffle), [B32, B32, B32], [B32])
        | (Op::Warp(WarpOp::Ballot), [B32, B1], [B32])
        | (Op::Warp(WarpOp::Match), [B32, B32 | B64], [B32])
        | (Op::Warp(WarpOp::Reduce(_)), [B32, B32], [B32])
        | (Op::Barrier(Barrier::Sync | Barrier::Arrive), [B32, B32], [])
        | (Op::Barrier(Barrier::Count), [B32, B32, B1], [B32])
        | (Op::Intrinsic(_), ..) => true,
        _ => false,
    }
}

fn converts(op: Convert, from: Type, to: Type) -> bool {
    match op {
        Convert::ZeroExtend | Convert::SignExtend => from < to,
        Convert::Truncate => from > to && to >= B8,
        Convert::FloatToFloat => matches!((from, to), (B16 | B64, B32) | (B32, B16 | B64)),
        _ => from >= B32 && to >= B32,
    }
}
