//! Emits a kernel for an AMD GPU: one thread's scalar code, instruction for instruction.
//!
//! All that takes thought was done by [`understudy_ir::amd::lower`], where the interpreter can test it.

mod memory;

use cranelift_entity::SecondaryMap;
use inkwell::IntPredicate;
use inkwell::context::Context;
use inkwell::memory_buffer::MemoryBuffer;
use inkwell::values::{FunctionValue, PhiValue};
use understudy_ir::Type::{B32, B64};
use understudy_ir::amd::{Gpu, Wave};
use understudy_ir::{
    Axis, BasicBlock, BlockShape, Edge, Function, Instruction, Intrinsic, Op, Request, Scope, Special,
};
use understudy_ir::{Terminator, Value};

use crate::Error;
use crate::code::{Code, Label, Val, built};
use memory::Windows;

/// No pass here threads jumps, which could split the loop in which lanes take turns.
pub const PASSES: &str = "always-inline,function(sroa,early-cse,simplifycfg,instcombine<no-verify-fixpoint>,\
    infer-address-spaces,sroa,loop-mssa(licm),early-cse,instcombine<no-verify-fixpoint>,simplifycfg,adce),\
    amdgpu-attributor";

const MAX_THREADS: u32 = 1024;

/// A module that holds the kernel, still without its body.
pub fn start<'c>(context: &'c Context, request: &Request) -> Result<Code<'c>, Error> {
    let (kernel, function) = (&request.kernel, request.kernel.entry());
    let numbers = [
        // HIP takes no argument without a size.
        ("PARAMETER_BYTES", kernel.parameter_bytes.max(8)),
        ("LOCAL_BYTES", function.frame_bytes),
        ("LOCAL_ALIGNMENT", function.frame_align.max(16)),
        ("MOST_THREADS", request.shape.and_then(BlockShape::threads).unwrap_or(MAX_THREADS)),
    ];
    let fill = |text: String, (word, number): (&str, u32)| text.replace(word, &number.to_string());
    let text = numbers.into_iter().fold(include_str!("prelude.ll").to_owned(), fill).replace("SYMBOL", &kernel.name);
    let buffer = MemoryBuffer::create_from_memory_range_copy((text + "\0").as_bytes(), "prelude");
    let mut code = Code::new(context, request.target, 1, false);
    code.module = context.create_module_from_ir(buffer).map_err(|error| Error::Llvm(error.to_string()))?;
    Ok(code)
}

pub fn emit(code: &Code, request: &Request, gpu: Gpu) {
    let kernel = code.module.get_function(&request.kernel.name).expect("the prelude defines the kernel");
    let prologue = kernel.get_first_basic_block().expect("the prelude gives it a block");
    prologue.get_terminator().expect("which ends").erase_from_basic_block();
    code.at(prologue);

    let function = request.kernel.entry();
    let (values, labels) = (SecondaryMap::new(), SecondaryMap::new());
    let mut emitter = Emitter { code, gpu, function, windows: Windows::of(code, kernel), values, labels };
    let order = function.order();
    for &block in &order {
        let label = code.label();
        code.at(label);
        let phi = |&param: &Value| built(code.builder.build_phi(code.int_type(function.ty(param)), ""));
        let phis: Vec<PhiValue> = function[block].params.iter().map(phi).collect();
        emitter.define(&function[block].params, phis.iter().map(|phi| phi.as_basic_value()));
        emitter.labels[block] = Some((label, phis));
    }
    code.at(prologue);
    code.jump(emitter.label(Function::ENTRY).0);
    order.into_iter().for_each(|block| emitter.block(block));
}

struct Emitter<'a, 'c> {
    code: &'a Code<'c>,
    gpu: Gpu,
    function: &'a Function,
    windows: Windows<'a, 'c>,
    values: SecondaryMap<Value, Option<Val<'c>>>,
    labels: SecondaryMap<BasicBlock, Option<(Label<'c>, Vec<PhiValue<'c>>)>>,
}

impl<'c> Emitter<'_, 'c> {
    fn define(&mut self, names: &[Value], values: impl IntoIterator<Item = Val<'c>>) {
        names.iter().zip(values).for_each(|(&name, value)| self.values[name] = Some(value));
    }

    fn value(&self, value: Value) -> Val<'c> {
        let constant = self.function.as_constant(value).map(|bits| self.code.int(self.function.ty(value), bits));
        constant.or(self.values[value]).expect("a definition comes before its uses")
    }

    fn label(&self, block: BasicBlock) -> &(Label<'c>, Vec<PhiValue<'c>>) {
        self.labels[block].as_ref().expect("every reachable block has a label")
    }

    fn block(&mut self, block: BasicBlock) {
        let (code, function) = (self.code, self.function);
        code.at(self.label(block).0);
        for inst in function.instructions(block) {
            let results = self.instruction(inst);
            self.define(&inst.results, results);
        }
        match &function[block].terminator {
            Terminator::Jump(edge) => self.follow(edge),
            Terminator::Branch(condition, edges) => code.fork(self.value(*condition), |side| self.follow(&edges[side])),
            _ => code.leave(),
        }
    }

    fn follow(&self, edge: &Edge) {
        let (label, phis) = self.label(edge.block);
        phis.iter().zip(&edge.args).for_each(|(phi, &arg)| phi.add_incoming(&[(&self.value(arg), self.code.here())]));
        self.code.jump(*label);
    }

    fn instruction(&self, inst: &Instruction) -> Vec<Val<'c>> {
        let code = self.code;
        let args: Vec<Val> = inst.args.iter().map(|&arg| self.value(arg)).collect();
        let results = self.function.types(&inst.results);
        let result = match inst.op {
            Op::Load(access) => return self.windows.load(access, args[0], &results),
            Op::Store(access) => {
                self.windows.store(access, args[0], self.function.ty(inst.args[1]), &args[1..]);
                None
            }
            Op::Atomic(op, access) => Some(self.windows.atomic(op, access, args[0], &args[1..])),
            Op::Parameter(offset) => Some(self.windows.parameter(offset, results[0])),
            Op::Special(Special::ThreadIndex(axis)) => self.index("workitem", axis),
            Op::Special(Special::BlockIndex(axis)) => self.index("workgroup", axis),
            Op::Special(base) => Some(self.windows.base(base)),
            Op::Fence(Scope::System) => self.call("system_fence"),
            Op::Fence(Scope::Block) => self.call("block_fence"),
            Op::Barrier(_) => self.call("block_barrier"),
            Op::Intrinsic(Intrinsic::GlobalTimer) => code.intrinsic("llvm.readsteadycounter", &[], &[]),
            Op::Intrinsic(Intrinsic::Wave(op)) => self.wave(op, &args),
            op => Some(code.operation(op, self.function.ty(inst.args[0]), results[0], &args)),
        };
        result.into_iter().collect()
    }

    /// Calls a function of the prelude, which has no result.
    fn call(&self, name: &str) -> Option<Val<'c>> {
        let function: FunctionValue = self.code.module.get_function(name).expect("the prelude defines it");
        self.code.call(function, &[]).try_as_basic_value().basic()
    }

    fn index(&self, of: &str, axis: Axis) -> Option<Val<'c>> {
        self.code.intrinsic(&format!("llvm.amdgcn.{of}.id.{}", ["x", "y", "z"][axis as usize]), &[], &[])
    }

    fn wave(&self, op: Wave, args: &[Val<'c>]) -> Option<Val<'c>> {
        let code = self.code;
        let ballot = |predicate| {
            let lanes = code.bits_type(self.gpu.wave_lanes()).into();
            code.intrinsic("llvm.amdgcn.ballot", &[lanes], &[predicate])
        };
        match op {
            Wave::Lane => {
                let count = |half: &str, before| code.intrinsic(half, &[], &[code.u32(u32::MAX), before]);
                let low = count("llvm.amdgcn.mbcnt.lo", code.u32(0))?;
                if self.gpu.wave_lanes() == 32 { Some(low) } else { count("llvm.amdgcn.mbcnt.hi", low) }
            }
            Wave::Ballot if self.gpu.wave_lanes() == 32 => Some(code.zero_extend(ballot(args[0])?, B64)),
            Wave::Ballot => ballot(args[0]),
            Wave::All => Some(code.is(ballot(code.not(args[0]))?, IntPredicate::EQ, 0)),
            Wave::Permute => {
                code.intrinsic("llvm.amdgcn.ds.bpermute", &[], &[code.shl(args[0], code.int(B32, 2)), args[1]])
            }
            Wave::Sync => self.call("wave_sync"),
            Wave::Gather => code.intrinsic("llvm.amdgcn.wave.barrier", &[], &[]),
        }
    }
}
