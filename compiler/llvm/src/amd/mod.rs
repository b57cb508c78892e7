//! Emits a kernel for an AMD GPU: one thread's scalar code, instruction for instruction.
//!
//! All legalisation was done by [`understudy_ir::amd::lower`], where the interpreter can test it.

mod memory;

use cranelift_entity::SecondaryMap;
use inkwell::context::Context;
use inkwell::memory_buffer::MemoryBuffer;
use inkwell::module::Module;
use inkwell::support::LLVMString;
use inkwell::values::PhiValue;
use understudy_ir::amd::{Gpu, Wave};
use understudy_ir::{Axis, BasicBlock, BlockShape, Edge, Function, Instruction, Intrinsic, Op, Request, Scope};
use understudy_ir::{Special, Terminator, Type, Value};

use crate::builder::{Label, LlvmBuilder, Val, WORD_BYTES, built};
use memory::AddressSpaces;

/// There is no jump threading here, which could split the scheduler loop that gives lanes forward progress.
pub const PASSES: &str = "always-inline,function(sroa,early-cse,simplifycfg,instcombine<no-verify-fixpoint>,\
    infer-address-spaces,sroa,loop-mssa(licm),early-cse,instcombine<no-verify-fixpoint>,simplifycfg,adce),\
    amdgpu-attributor";

const MAX_THREADS: u32 = 1024;
/// HIP takes no argument without a size.
const MIN_PARAMETER_BYTES: u32 = 8;
/// That of the widest access.
const MIN_LOCAL_ALIGNMENT: u32 = 16;

/// A module that holds the kernel, still without its body.
pub fn prelude<'c>(context: &'c Context, request: &Request) -> Result<Module<'c>, LLVMString> {
    let kernel = &request.kernel;
    let most_threads = request.shape.and_then(BlockShape::threads).unwrap_or(MAX_THREADS);
    // The symbol comes last, since it may contain any of the other words.
    let text = concat!(include_str!("prelude.ll"), "\0")
        .replace("PARAMETER_BYTES", &kernel.parameter_bytes.max(MIN_PARAMETER_BYTES).to_string())
        .replace("LOCAL_BYTES", &kernel.entry().frame_bytes.to_string())
        .replace("LOCAL_ALIGNMENT", &kernel.entry().frame_align.max(MIN_LOCAL_ALIGNMENT).to_string())
        .replace("MOST_THREADS", &most_threads.to_string())
        .replace("SYMBOL", &kernel.name);
    context.create_module_from_ir(MemoryBuffer::create_from_memory_range_copy(text.as_bytes(), "prelude"))
}

/// Gives the kernel of the [`prelude`] its body.
pub fn emit<'c>(context: &'c Context, prelude: Module<'c>, request: &Request, gpu: Gpu) -> Module<'c> {
    let llvm = LlvmBuilder::new(context, prelude, request.target, 1);
    let kernel = llvm.module.get_function(&request.kernel.name).expect("the prelude defines the kernel");
    let prologue = kernel.get_first_basic_block().expect("the prelude gives it a basic block");
    prologue.get_terminator().expect("the prelude terminates it").erase_from_basic_block();
    llvm.position_at(prologue);

    let function = request.kernel.entry();
    let mut emitter = AmdEmitter {
        llvm: &llvm,
        gpu,
        function,
        spaces: AddressSpaces::of(&llvm, kernel),
        values: SecondaryMap::new(),
        blocks: SecondaryMap::new(),
    };
    let order = function.order();
    for &block in &order {
        emitter.declare_block(block);
    }
    llvm.position_at(prologue);
    llvm.jump(emitter.declared(Function::ENTRY).label);
    for block in order {
        emitter.emit_block(block);
    }
    llvm.module
}

#[derive(Clone)]
struct DeclaredBlock<'c> {
    label: Label<'c>,
    /// One for each parameter.
    phis: Vec<PhiValue<'c>>,
}

struct AmdEmitter<'a, 'c> {
    llvm: &'a LlvmBuilder<'c>,
    gpu: Gpu,
    function: &'a Function,
    spaces: AddressSpaces<'a, 'c>,
    values: SecondaryMap<Value, Option<Val<'c>>>,
    blocks: SecondaryMap<BasicBlock, Option<DeclaredBlock<'c>>>,
}

impl<'c> AmdEmitter<'_, 'c> {
    fn value(&self, value: Value) -> Val<'c> {
        match self.function.as_constant(value) {
            Some(bits) => self.llvm.int(self.function.ty(value), bits),
            None => self.values[value].expect("a definition comes before its uses"),
        }
    }

    fn declare_block(&mut self, block: BasicBlock) {
        let llvm = self.llvm;
        let label = llvm.new_label();
        llvm.position_at(label);
        let mut phis = Vec::new();
        for &param in &self.function[block].params {
            let phi = built(llvm.builder.build_phi(llvm.int_type(self.function.ty(param)), ""));
            self.values[param] = Some(phi.as_basic_value());
            phis.push(phi);
        }
        self.blocks[block] = Some(DeclaredBlock { label, phis });
    }

    fn declared(&self, block: BasicBlock) -> &DeclaredBlock<'c> {
        self.blocks[block].as_ref().expect("every reachable basic block was declared")
    }

    fn emit_block(&mut self, block: BasicBlock) {
        let llvm = self.llvm;
        llvm.position_at(self.declared(block).label);
        for inst in self.function.instructions(block) {
            for (&result, value) in inst.results.iter().zip(self.instruction(inst)) {
                self.values[result] = Some(value);
            }
        }
        match &self.function[block].terminator {
            Terminator::Jump(edge) => self.follow(edge),
            Terminator::Branch(condition, edges) => {
                llvm.branch_edges(self.value(*condition), edges, |edge| self.follow(edge));
            }
            _ => llvm.ret(),
        }
    }

    fn follow(&self, edge: &Edge) {
        let target = self.declared(edge.block);
        for (phi, &arg) in target.phis.iter().zip(&edge.args) {
            phi.add_incoming(&[(&self.value(arg), self.llvm.current_label())]);
        }
        self.llvm.jump(target.label);
    }

    /// Gives the instruction's results.
    fn instruction(&self, inst: &Instruction) -> Vec<Val<'c>> {
        let args: Vec<Val> = inst.args.iter().map(|&arg| self.value(arg)).collect();
        let types = self.function.types(&inst.results);
        match inst.op {
            Op::Load(access) => self.spaces.load(access, args[0], &types),
            Op::Store(access) => {
                self.spaces.store(access, args[0], self.function.ty(inst.args[1]), &args[1..]);
                Vec::new()
            }
            Op::Atomic(op, access) => vec![self.spaces.atomic(op, access, args[0], &args[1..])],
            Op::Parameter(offset) => vec![self.spaces.parameter(offset, types[0])],
            Op::Special(Special::ThreadIndex(axis)) => vec![self.index("workitem", axis)],
            Op::Special(Special::BlockIndex(axis)) => vec![self.index("workgroup", axis)],
            Op::Special(base) => vec![self.spaces.generic_base(base)],
            Op::Fence(Scope::System) => self.call_prelude("system_fence"),
            Op::Fence(Scope::Block) => self.call_prelude("block_fence"),
            Op::Barrier(_) => self.call_prelude("block_barrier"),
            Op::Intrinsic(Intrinsic::GlobalTimer) => {
                vec![self.llvm.intrinsic_value("llvm.readsteadycounter", &[], &[])]
            }
            Op::Intrinsic(Intrinsic::Wave(op)) => self.wave(op, &args),
            op => vec![self.llvm.operation(op, self.function.ty(inst.args[0]), types[0], &args)],
        }
    }

    /// Calls a function of the prelude, and gives its results, of which there are none.
    fn call_prelude(&self, name: &str) -> Vec<Val<'c>> {
        self.llvm.call(self.llvm.module.get_function(name).expect("the prelude defines it"), &[]);
        Vec::new()
    }

    fn index(&self, of: &str, axis: Axis) -> Val<'c> {
        self.llvm.intrinsic_value(&format!("llvm.amdgcn.{of}.id.{}", ["x", "y", "z"][axis as usize]), &[], &[])
    }

    fn wave(&self, op: Wave, args: &[Val<'c>]) -> Vec<Val<'c>> {
        let llvm = self.llvm;
        let lanes = self.gpu.wave_lanes();
        let ballot =
            |predicate| llvm.intrinsic_value("llvm.amdgcn.ballot", &[llvm.bits_type(lanes).into()], &[predicate]);
        let result = match op {
            Wave::Lane => {
                // Each counts the lanes before this one in one half of the wave.
                let count = |name: &str, so_far| llvm.intrinsic_value(name, &[], &[llvm.u32(u32::MAX), so_far]);
                let in_low_half = count("llvm.amdgcn.mbcnt.lo", llvm.u32(0));
                if lanes == 32 { in_low_half } else { count("llvm.amdgcn.mbcnt.hi", in_low_half) }
            }
            Wave::Ballot if lanes == 32 => llvm.zero_extend(ballot(args[0]), Type::B64),
            Wave::Ballot => ballot(args[0]),
            Wave::All => llvm.is_zero(ballot(llvm.not(args[0]))),
            Wave::Permute => {
                let byte_offset = llvm.shl(args[0], llvm.u32(WORD_BYTES.ilog2()));
                llvm.intrinsic_value("llvm.amdgcn.ds.bpermute", &[], &[byte_offset, args[1]])
            }
            Wave::Sync => return self.call_prelude("wave_sync"),
            Wave::Reconverge => {
                llvm.call_intrinsic("llvm.amdgcn.wave.barrier", &[], &[]);
                return Vec::new();
            }
        };
        vec![result]
    }
}
