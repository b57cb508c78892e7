//! Turns a prepared kernel into an object file of vector code for the CPU, or of code for an AMD GPU.
//!
//! On the CPU a warp becomes vectors of 32 lanes under a mask. `warp` emits the instructions of one basic block, and
//! `vectorised` and `fallback` join basic blocks as the plans of those two forms say. Only the command links this crate.
#![deny(unsafe_code)]

mod amd;
mod builder;
mod fallback;
mod runtime;
mod vectorised;
mod warp;

use std::ffi::CStr;
use std::sync::Once;

use inkwell::OptimizationLevel;
use inkwell::context::Context;
use inkwell::llvm_sys::support::LLVMParseCommandLineOptions;
use inkwell::module::Module;
use inkwell::passes::PassBuilderOptions;
use inkwell::support::LLVMString;
use inkwell::targets::{
    CodeModel, FileType, InitializationConfig, RelocMode, Target as LlvmTarget, TargetMachine, TargetTriple,
};
use understudy_ir::simt::fallback::FallbackPlan;
use understudy_ir::simt::vectorised::{LARGE_KERNEL, VectorisedPlan};
use understudy_ir::{LANES, Request, Target};

use builder::LlvmBuilder;

/// PTX arrives optimised, so a short list does: it tidies the emitter's output and hoists what is loop-invariant.
const CPU_PASSES: &str = "function(sroa,early-cse,simplifycfg,instcombine<no-verify-fixpoint>,loop-mssa(licm),\
    early-cse,correlated-propagation,instcombine<no-verify-fixpoint>,simplifycfg,adce)";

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

fn llvm_error(message: LLVMString) -> Error {
    Error::Llvm(message.to_string())
}

/// Compiles the request, and gives the bytes of the output.
pub fn emit(request: &Request, output: Output) -> Result<Vec<u8>, Error> {
    set_llvm_options();
    let machine = target_machine(request.target)?;
    let context = Context::create();
    let module = match request.target {
        Target::Amd(_) => amd::prelude(&context, request).map_err(llvm_error)?,
        _ => context.create_module("kernel"),
    };
    module.set_triple(&machine.get_triple());
    module.set_data_layout(&machine.get_target_data().get_data_layout());
    let (module, passes) = match request.target {
        Target::Amd(gpu) => (amd::emit(&context, module, request, gpu), amd::PASSES),
        _ => (emit_for_cpu(&context, module, request), CPU_PASSES),
    };
    module.verify().map_err(llvm_error)?;
    module.run_passes(passes, &machine, PassBuilderOptions::create()).map_err(llvm_error)?;

    let file_type = match output {
        Output::Llvm => return Ok(module.print_to_string().to_bytes().to_vec()),
        Output::Assembly => FileType::Assembly,
        Output::Object => FileType::Object,
    };
    Ok(machine.write_to_memory_buffer(&module, file_type).map_err(llvm_error)?.as_slice().to_vec())
}

/// Sets what LLVM's C interface takes only as a command line.
fn set_llvm_options() {
    static ONCE: Once = Once::new();
    // Otherwise CodeGenPrepare goes over the whole function again whenever it has changed a block, in quadratic time.
    let words = [c"understudy", c"--cgpp-huge-func=0"].map(CStr::as_ptr);
    #[allow(unsafe_code, reason = "inkwell does not wrap this function")]
    // SAFETY: `words` holds that many C strings. Every compile waits here first, so no thread is reading the options.
    ONCE.call_once(|| unsafe { LLVMParseCommandLineOptions(words.len() as i32, words.as_ptr(), c"".as_ptr()) });
}

/// Emits the vectorised form if the request has a block shape and the planner does not bail out, and otherwise the SIMT
/// fallback.
fn emit_for_cpu<'c>(context: &'c Context, module: Module<'c>, request: &Request) -> Module<'c> {
    let kernel = &request.kernel;
    let mut llvm = LlvmBuilder::new(context, module, request.target, LANES as u32);
    llvm.optimise_for_size = kernel.entry().all_instructions().count() > LARGE_KERNEL;
    if let Some(shape) = request.shape
        && let Ok(plan) = VectorisedPlan::for_target(kernel, shape, request.target)
    {
        llvm.lanes = plan.width;
        vectorised::emit(&llvm, &plan, shape);
    } else {
        fallback::emit(&llvm, &FallbackPlan::new(kernel.entry()), kernel.line_table.as_ref());
    }
    if kernel.requirements.flush_to_zero {
        llvm.assume_flush_to_zero();
    }
    llvm.module
}

fn target_machine(target: Target) -> Result<TargetMachine, Error> {
    let config = InitializationConfig::default();
    let (triple, cpu) = match target {
        // A release for x86-64 is the smaller without this target. Tests compile there for an emulated Arm.
        Target::Neon if cfg!(any(target_arch = "aarch64", debug_assertions)) => {
            LlvmTarget::initialize_aarch64(&config);
            ("aarch64-unknown-linux-gnu", "generic")
        }
        Target::Neon => return Err(Error::BadRequest("it is for another processor".to_owned())),
        Target::Avx2 | Target::Avx512 => {
            LlvmTarget::initialize_x86(&config);
            ("x86_64-unknown-linux-gnu", if target == Target::Avx2 { "x86-64-v3" } else { "x86-64-v4" })
        }
        Target::Amd(gpu) => {
            LlvmTarget::initialize_amd_gpu(&config);
            ("amdgcn-amd-amdhsa", gpu.name())
        }
    };
    let triple = TargetTriple::create(triple);
    LlvmTarget::from_triple(&triple)
        .map_err(llvm_error)?
        .create_target_machine(&triple, cpu, "", OptimizationLevel::Default, RelocMode::PIC, CodeModel::Small)
        .ok_or_else(|| Error::Llvm(format!("this LLVM has no target {cpu}")))
}
