//! Turns a prepared kernel into an object file of vector code for the CPU, or of code for an [AMD GPU](amd).
//!
//! A warp becomes vectors of 32 lanes under a mask. [`warp`] emits the instructions of a block; [`fast`] and [`general`]
//! join blocks as the plans of those two forms say. Only the command links this crate.
#![deny(unsafe_code)]

mod amd;
mod arithmetic;
mod code;
mod fast;
mod general;
mod runtime;
mod warp;

use std::ffi::CStr;
use std::sync::Once;

use inkwell::OptimizationLevel;
use inkwell::context::Context;
use inkwell::llvm_sys::support::LLVMParseCommandLineOptions;
use inkwell::passes::PassBuilderOptions;
use inkwell::targets::{
    CodeModel, FileType, InitializationConfig, RelocMode, Target as LlvmTarget, TargetMachine, TargetTriple,
};
use understudy_ir::simt;
use understudy_ir::simt::vectorised::{LARGE_KERNEL, VectorisedPlan};
use understudy_ir::{LANES, Request, Target};

use code::Code;

/// PTX arrives optimised, so a short list does: it tidies the emitter's output and hoists what a loop does not change.
const PASSES: &str = "function(sroa,early-cse,simplifycfg,instcombine<no-verify-fixpoint>,loop-mssa(licm),early-cse,\
    correlated-propagation,instcombine<no-verify-fixpoint>,simplifycfg,adce)";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    /// A relocatable ELF object.
    Object,
    Assembly,
    /// LLVM's IR, after optimisation.
    Llvm,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the compile request is damaged: {0}")]
    BadRequest(String),
    #[error("internal error in the compiler: {0}")]
    Llvm(String),
}

pub fn emit(request: &Request, output: Output) -> Result<Vec<u8>, Error> {
    let llvm = |error: inkwell::support::LLVMString| Error::Llvm(error.to_string());
    tune();
    let machine = target_machine(request.target)?;
    let context = Context::create();
    let describe = |code: &Code| {
        code.module.set_triple(&machine.get_triple());
        code.module.set_data_layout(&machine.get_target_data().get_data_layout());
    };
    let (code, passes) = if let Target::Amd(gpu) = request.target {
        let code = amd::start(&context, request)?;
        describe(&code);
        amd::emit(&code, request, gpu);
        (code, amd::PASSES)
    } else {
        (for_cpu(&context, request, describe), PASSES)
    };
    code.module.verify().map_err(llvm)?;
    code.module.run_passes(passes, &machine, PassBuilderOptions::create()).map_err(llvm)?;

    let file_type = match output {
        Output::Llvm => return Ok(code.module.print_to_string().to_bytes().to_vec()),
        Output::Assembly => FileType::Assembly,
        Output::Object => FileType::Object,
    };
    Ok(machine.write_to_memory_buffer(&code.module, file_type).map_err(llvm)?.as_slice().to_vec())
}

/// Sets what LLVM's C interface takes only as a command line.
fn tune() {
    static TUNED: Once = Once::new();
    // Or CodeGenPrepare goes over the whole function again whenever it has changed a block, in quadratic time.
    let words = [c"understudy", c"--cgpp-huge-func=0"].map(CStr::as_ptr);
    #[allow(unsafe_code, reason = "inkwell does not wrap this function")]
    // SAFETY: these are C strings, of that number, and LLVM is not at work yet.
    TUNED.call_once(|| unsafe { LLVMParseCommandLineOptions(words.len() as i32, words.as_ptr(), c"".as_ptr()) });
}

/// `describe` tells a new module its target.
fn for_cpu<'c>(context: &'c Context, request: &Request, describe: impl FnOnce(&Code)) -> Code<'c> {
    let function = request.kernel.entry();
    let plan_for = |shape| Some((shape, VectorisedPlan::for_target(&request.kernel, shape, request.target).ok()?));
    let plan = request.shape.and_then(plan_for);
    let lanes = plan.as_ref().map_or(LANES as u32, |(_, plan)| plan.width);
    let code = Code::new(context, request.target, lanes, function.all_instructions().count() > LARGE_KERNEL);
    describe(&code);
    match plan {
        Some((shape, plan)) => fast::emit(&code, &plan, shape),
        None => general::emit(&code, &simt::fallback::FallbackPlan::new(function), request.kernel.line_table.as_ref()),
    }
    if request.kernel.requirements.flush_to_zero {
        code.assume_flushing();
    }
    code
}

fn target_machine(target: Target) -> Result<TargetMachine, Error> {
    const X86: &str = "x86_64-unknown-linux-gnu";
    let (initialize, triple, cpu): (fn(&InitializationConfig), _, _) = match target {
        // A release for x86-64 is the smaller without it. Tests compile there for an emulated Arm.
        Target::Neon if cfg!(any(target_arch = "aarch64", debug_assertions)) => {
            (LlvmTarget::initialize_aarch64, "aarch64-unknown-linux-gnu", "generic")
        }
        Target::Neon => return Err(Error::BadRequest("it is for another processor".to_owned())),
        Target::Avx2 => (LlvmTarget::initialize_x86, X86, "x86-64-v3"),
        Target::Avx512 => (LlvmTarget::initialize_x86, X86, "x86-64-v4"),
        Target::Amd(gpu) => (LlvmTarget::initialize_amd_gpu, "amdgcn-amd-amdhsa", gpu.name()),
    };
    initialize(&InitializationConfig::default());
    let triple = TargetTriple::create(triple);
    let llvm_target = LlvmTarget::from_triple(&triple).map_err(|error| Error::Llvm(error.to_string()))?;
    let machine = llvm_target.create_target_machine(
        &triple,
        cpu,
        "",
        OptimizationLevel::Default,
        RelocMode::PIC,
        CodeModel::Small,
    );
    machine.ok_or_else(|| Error::Llvm(format!("this LLVM has no target {cpu}")))
}
