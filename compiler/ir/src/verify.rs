//! The verifier. It checks the rules that passes and engines rely on: that each instruction has its operation's
//! signature, that edges match their targets, and that definitions dominate their uses.

use cranelift_entity::SecondaryMap;

use crate::Type::{B1, B8, B16, B32, B64};
use crate::analysis::Cfg;
use crate::matrix::{Element, Fragment, MmaForm, MmaShape};
use crate::signature::{Signature, Unifier};
use crate::texture::{Sample, SampleMethod};
use crate::{BasicBlock, Convert, Edge, Function, Kernel, Op, Terminator, Type, Value};

/// IR that breaks a rule. It is always a bug of ours, never the program's.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("internal error: malformed IR in `{function}`: {problem}")]
pub struct VerifierError {
    pub function: String,
    pub problem: String,
}

impl VerifierError {
    /// Names the pass that broke the rule.
    pub(crate) fn after(self, pass: &str) -> VerifierError {
        VerifierError { problem: format!("after {pass}: {}", self.problem), ..self }
    }
}

pub fn verify(kernel: &Kernel) -> Result<(), VerifierError> {
    for function in kernel.functions.values() {
        let cfg = Cfg::new(function);
        let mut verifier = Verifier { kernel, function, cfg: &cfg, defining_block: SecondaryMap::new() };
        verifier.check_function().map_err(|problem| VerifierError { function: function.name.clone(), problem })?;
    }
    Ok(())
}

struct Verifier<'a> {
    kernel: &'a Kernel,
    function: &'a Function,
    cfg: &'a Cfg,
    /// For each value whose definition has been passed.
    defining_block: SecondaryMap<Value, Option<BasicBlock>>,
}

impl Verifier<'_> {
    fn check_function(&mut self) -> Result<(), String> {
        if !self.cfg.predecessors[Function::ENTRY].is_empty() {
            return Err("an edge leads to the entry block".into());
        }
        for &block in &self.cfg.order {
            self.check_instructions(block)?;
            if !self.is_well_terminated(block) {
                return Err(format!("{block} has a bad terminator: {:?}", self.function[block].terminator));
            }
        }
        Ok(())
    }

    fn check_instructions(&mut self, block: BasicBlock) -> Result<(), String> {
        let function = self.function;
        self.define(&function[block].params, block);
        for inst in function.instructions(block) {
            let error = |problem: &str| format!("`{}` from line {} {problem}", function.show(inst), inst.line);
            if !inst.args.iter().all(|&arg| self.is_available(arg, block)) {
                return Err(error("reads a value that is not defined there"));
            }
            let args = function.types(&inst.args);
            if !self.has_signature(inst.op, &args, &function.types(&inst.results)) {
                return Err(error(&format!("has the wrong types (arguments {args:?})")));
            }
            self.define(&inst.results, block);
        }
        Ok(())
    }

    fn define(&mut self, values: &[Value], block: BasicBlock) {
        for &value in values {
            self.defining_block[value] = Some(block);
        }
    }

    fn is_available(&self, value: Value, block: BasicBlock) -> bool {
        self.function.as_constant(value).is_some()
            || self.defining_block[value].is_some_and(|definer| self.cfg.dominates(definer, block))
    }

    fn is_well_terminated(&self, block: BasicBlock) -> bool {
        let function = self.function;
        let terminator = &function[block].terminator;
        let has_right_operands = match terminator {
            Terminator::Missing => false,
            Terminator::Branch(condition, _) => function.ty(*condition) == B1,
            Terminator::Return(values) => *function.types(values) == *function.returns,
            Terminator::Jump(_) | Terminator::Exit | Terminator::Trap(_) => true,
        };
        let matches_target = |edge: &Edge| function.types(&edge.args) == function.types(&function[edge.block].params);
        has_right_operands
            && terminator.edges().iter().all(matches_target)
            && terminator.uses().all(|value| self.is_available(value, block))
    }

    fn has_signature(&self, op: Op, args: &[Type], results: &[Type]) -> bool {
        let effects = op.effects();
        match (effects.signature, args, results) {
            (Signature::Operands { args: expected_args, results: expected_results, t }, ..) => {
                let mut unifier = Unifier::new(t, effects.access().map(|access| access.space.address_type()));
                unifier.accepts(expected_args, args) && unifier.accepts(expected_results, results)
            }
            (Signature::Conversion(conversion), &[from], &[to]) => converts(conversion, from, to),
            (Signature::Parameter(offset), [], &[ty]) => {
                ty != B1 && offset.saturating_add(ty.bytes()) <= self.kernel.parameter_bytes
            }
            (Signature::ReadOf(variable), [], &[ty]) | (Signature::WriteOf(variable), &[ty], []) => {
                self.function.variables.get(variable) == Some(&ty)
            }
            (Signature::CallOf(id), ..) => self.kernel.functions.get(id).is_some_and(|callee| {
                id != Kernel::ENTRY && *callee.types(callee.params()) == *args && callee.returns == results
            }),
            (Signature::Mma(shape), ..) => fits_mma(shape, args, results),
            (Signature::Sample(sample), [B64, words @ ..], [B32, B32, B32, B32]) => {
                words.len() == sample_words(sample) && words.iter().all(|&ty| ty == B32)
            }
            // The compiler process is not sent the metadata.
            (Signature::InstrumentationPoint(number), ..) => self.kernel.metadata.as_ref().is_none_or(|metadata| {
                metadata.points.get(number as usize).is_some_and(|point| point.accepts(args, results))
            }),
            _ => false,
        }
    }
}

fn converts(conversion: Convert, from: Type, to: Type) -> bool {
    match conversion {
        Convert::ZeroExtend | Convert::SignExtend => from < to,
        Convert::Truncate => from > to && to >= B8,
        Convert::FloatToFloat => matches!((from, to), (B16 | B64, B32) | (B32, B16 | B64)),
        Convert::SignedToFloat | Convert::UnsignedToFloat | Convert::FloatToSigned | Convert::FloatToUnsigned => {
            from >= B32 && to >= B32
        }
    }
}

fn fits_mma(shape: MmaShape, args: &[Type], results: &[Type]) -> bool {
    let registers = |fragment: Fragment| {
        let ty = if fragment.element == Element::F64 { B64 } else { B32 };
        std::iter::repeat_n(ty, fragment.registers())
    };
    let [d, a, b, c] = shape.fragments().map(registers);
    let sparsity_metadata = matches!(shape.form, MmaForm::Sparse { .. }).then_some(B32);
    a.chain(b).chain(c).chain(sparsity_metadata).eq(args.iter().copied()) && d.eq(results.iter().copied())
}

/// How many arguments follow a texture's handle.
fn sample_words(sample: Sample) -> usize {
    let coordinates = sample.shape.coordinates();
    let for_method = match sample.method {
        SampleMethod::Base | SampleMethod::Gather { .. } => 0,
        SampleMethod::Level => 1,
        SampleMethod::Gradient => 2 * coordinates,
    };
    let offsets = if sample.has_offsets { coordinates } else { 0 };
    let layer = 1;
    layer + coordinates + for_method + offsets
}
