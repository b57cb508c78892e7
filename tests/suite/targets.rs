//! The instructions that kernels use can be capped, code for AVX-512 can be made and loaded on any machine, and `perf`
//! can be told what compiled code is.

use std::fs;
use std::process::{Command, Stdio};

use understudy_client::Compiler;
use understudy_cpu::loader::LoadedObject;
use understudy_ir::*;
use understudy_options::Options;
use understudy_testkit::{Run, command, files_in, understudy, with_test_settings};

use crate::samples::Sample;

#[test]
fn kernels_pass_under_a_cap() {
    for sample in ["math_functions", "half_precision", "matrix_product", "warp_shuffles"].map(Sample::named) {
        let program = sample.nvcc().program();
        sample.passes(&program, &["--cpu-features", "avx2", "--engine", "jit"]);
        sample.passes(&program, &["--cpu-features", "baseline", "--engine", "interpreter"]);
    }
}

#[test]
fn the_jit_says_when_the_cap_rules_it_out() {
    let program = Sample::named("vector_add").nvcc().program();
    let outcome = understudy().args(["run", "--cpu-features", "baseline", "--engine", "jit"]).arg(program).run();
    assert!(!outcome.status.success() && outcome.stderr.contains("UNDERSTUDY_CPU_FEATURES"), "{outcome}");
}

#[test]
fn only_code_for_avx512_has_its_registers() {
    for (features, is_wide) in [("avx2", false), ("avx512", true)] {
        let mut compile = understudy();
        compile.args(["compile", "--emit", "asm", "--cpu-features", features]);
        let listing = compile.arg(Sample::named("vector_add").nvcc().program()).run().expect_success().stdout;
        assert_eq!(listing.contains("zmm"), is_wide, "{features}");
    }
}

#[test]
fn samples_compiled_for_avx512_load() {
    const NAMES: &str = "atomics bitonic_sort block_chain divergent_loop half_precision histogram local_arrays nbody \
        printf recursion stencil symbols warp_lock warp_shuffles";
    for name in NAMES.split_whitespace() {
        let cache = tempfile::tempdir().unwrap();
        let mut compile = understudy();
        compile.args(["compile", "--cpu-features", "avx512", "--cache-dir"]).arg(cache.path());
        compile.arg(Sample::named(name).nvcc().program()).run().expect_success();
        let entries = files_in(cache.path().join("kernels"), "kernel");
        assert!(!entries.is_empty(), "{name}");
        for mut entry in entries.iter().map(|path| fs::read(path).unwrap()) {
            let object = entry.split_off(entry.windows(4).position(|bytes| bytes == b"\x7fELF").expect("an object"));
            LoadedObject::load(&object).unwrap_or_else(|error| panic!("{name}: {error}"));
        }
    }
}

/// Each operation that LLVM might leave to a library, with its arguments' and its result's types.
fn operations_that_may_need_a_library() -> Vec<(Op, Vec<Type>, Type)> {
    use Type::*;
    let mut all = Vec::new();
    for ty in [B32, B64] {
        all.extend(Unary::ALL.iter().map(|&op| (Op::Unary(op), vec![ty], ty)));
        all.extend([Binary::MulHighS, Binary::DivS, Binary::RemU].map(|op| (Op::Binary(op), vec![ty; 2], ty)));
        all.extend(Float::ALL.iter().map(|&op| (Op::Float(op, FloatMode::PLAIN), vec![ty; op.arity()], ty)));
        for op in [Convert::SignedToFloat, Convert::UnsignedToFloat, Convert::FloatToSigned, Convert::FloatToUnsigned] {
            all.extend([B32, B64].map(|to| (Op::Convert(op), vec![ty], to)));
        }
    }
    let floats = [(B16, B32), (B32, B16), (B32, B64), (B64, B32)];
    all.extend(floats.map(|(from, to)| (Op::Convert(Convert::FloatToFloat), vec![from], to)));
    all
}

#[test]
fn no_operation_needs_a_library_under_avx512() {
    let mut kernel = Kernel { parameter_bytes: 8, ..Kernel::new("all") };
    let mut builder = Builder::new(kernel.entry_mut(), Function::ENTRY);
    let base = builder.value(Op::Parameter(0), &[], Type::B64);
    let lane = builder.value(Op::Special(Special::Lane), &[], Type::B32);
    let lane = builder.value(Op::Convert(Convert::ZeroExtend), &[lane], Type::B64);
    let global = Access::weak(Space::Global);
    for (op, types, result) in operations_that_may_need_a_library() {
        let mut lane_vector = |number: u64, ty: Type| {
            let offset = builder.mul_imm(lane, ty.bytes().into());
            let first = builder.add(base, offset);
            builder.add_imm(first, number * u64::from(abi::LANE_VECTOR_BYTES))
        };
        let to = lane_vector(0, result);
        let from: Vec<_> = (0..).zip(&types).map(|(number, &ty)| lane_vector(number, ty)).collect();
        let args: Vec<Value> =
            from.iter().zip(types).map(|(&at, ty)| builder.value(Op::Load(global), &[at], ty)).collect();
        let value = builder.value(op, &args, result);
        builder.emit(Op::Store(global), &[to, value], &[]);
    }
    kernel.entry_mut()[Function::ENTRY].terminator = Terminator::Exit;
    prepare(&mut kernel, &understudy_ir::PipelineOptions::new(understudy_client::host_target())).unwrap();

    let cache = tempfile::tempdir().unwrap();
    let options = Options { compiler: Some(command()), cache_dir: Some(cache.path().into()), ..Options::default() };
    let request = Request { target: Target::Avx512, shape: Some(BlockShape::Exact([32, 1, 1])), kernel };
    LoadedObject::load(&Compiler::new(&options).compile(&request.to_bytes(), "all").unwrap()).unwrap();
}

#[test]
fn perf_is_told_of_kernels_only_when_asked() {
    let map = |setting: &str| {
        // An earlier process with the same number may have left its map.
        let mut run = Command::new("sh");
        with_test_settings(&mut run).args(["-c", "rm -f /tmp/perf-$$.map && exec \"$@\"", "sh"]).arg(command());
        run.args(["run", "--engine", "jit", "--perf-map", setting]).arg(Sample::named("vector_add").nvcc().program());
        let mut child = run.stdout(Stdio::null()).spawn().unwrap();
        let path = format!("/tmp/perf-{}.map", child.id());
        assert!(child.wait().unwrap().success());
        fs::read_to_string(&path).ok().inspect(|_| fs::remove_file(&path).unwrap())
    };
    assert_eq!(map("off"), None);
    let map = map("on").expect("a map is written");
    let [start, size, name] = map.split_whitespace().collect::<Vec<_>>()[..] else { panic!("{map}") };
    assert!([start, size].iter().all(|number| u64::from_str_radix(number, 16).is_ok_and(|number| number > 0)), "{map}");
    assert!(name.contains("vector_add"), "{map}");
}
