//! Generated kernels, which must give the same in both engines as they did on NVIDIA's hardware.
//!
//! `SEEDS=FIRST..END` compares the engines on other kernels, and `SHOW_SEED=N` prints one. `RECORD_WITH=DRIVER` records
//! the answers again, on a machine with a GPU.

mod accesses;
pub mod generate;
mod idioms;

use std::ffi::CString;
use std::fmt::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, ptr};

use cuda_types::*;
use sha2::{Digest, Sha256};
use understudy_testkit::{Driver, ENGINES, arm, check, cross, hip, isolated_with, repository, windows};

use generate::{BLOCKS, INPUT_WORDS, OUTPUT_BYTES_PER_THREAD, Random};

/// The seeds below this have recorded answers.
const RECORDED: u64 = 1000;
/// Compiling takes much longer than interpreting, so the JIT replays only the first of them.
const REPLAYED: [(&str, u64); 2] = [("interpreter", 400), ("jit", 40)];
/// In these seeds a warp collective follows a recursion whose depth differs by lane. The hardware's answer then differs
/// from its own answer when `descend` computes the same numbers without recursion. They are held to the latter.
const WITHOUT_RECURSION: [(usize, &str); 2] = [(10, "10\t95597bc5"), (619, "619\ta2ba6c41")];
/// The seeds beyond the recorded ones on which the engines are compared with each other.
const UNRECORDED: Range<u64> = RECORDED..RECORDED + 60;
const SEEDS_PER_PROCESS: usize = 50;

fn answers_file() -> PathBuf {
    repository().join("tests/differential/answers.txt")
}

fn kernel(seed: u64) -> generate::Kernel {
    generate::kernel(seed, seed >= RECORDED)
}

#[test]
fn generated_kernels_give_the_hardwares_answers() {
    if let Ok(seed) = env::var("SHOW_SEED") {
        return print!("{}", kernel(seed.parse().unwrap()).ptx);
    }
    if let Some(driver) = env::var_os("RECORD_WITH") {
        return record(Driver::load(Path::new(&driver)));
    }
    let recorded = recorded();
    let mut wrong = Vec::new();
    let mut compare = |engine: &str, found: &[String], expected: &mut dyn Iterator<Item = &str>| {
        let differing = found.iter().zip(expected).filter(|(found, expected)| found != expected);
        wrong.extend(differing.map(|(found, _)| format!("{engine}: {found}")));
    };
    let seeds = match env::var("SEEDS") {
        Ok(seeds) => {
            let (first, end) = seeds.split_once("..").expect("SEEDS is FIRST..END");
            first.parse().unwrap()..end.parse().unwrap()
        }
        Err(_) => {
            for (engine, count) in REPLAYED {
                compare(engine, &under_engine(engine, 0..count), &mut recorded.iter().map(String::as_str));
            }
            UNRECORDED
        }
    };
    let [reference, compiled] = ENGINES.map(|engine| under_engine(engine, seeds.clone()));
    compare(ENGINES[0], &reference, &mut recorded.iter().map(String::as_str).skip(seeds.start as usize));
    compare(ENGINES[1], &compiled, &mut reference.iter().map(String::as_str));
    assert!(wrong.is_empty(), "these seeds gave other answers:\n{}", wrong.join("\n"));
}

#[test]
fn they_give_those_answers_after_amds_lowering() {
    let count = if hip::is_thorough() { 100 } else { 20 };
    for (first, target) in (0..).step_by(count).zip(["gfx1100", "gfx90a"]) {
        let found = answers_of(&hip::variables(target), first as u64..(first + count) as u64);
        assert!(found.is_empty() || found == recorded()[first..][..count], "{target}: {found:?}");
    }
}

#[test]
fn they_give_those_answers_under_checks_and_raise_nothing() {
    let count = if hip::is_thorough() { 150 } else { 12 };
    for (first, kinds) in (0..).step_by(count).zip(["memory,init,race,sync,host", "memory"]) {
        let variables = [("UNDERSTUDY_ENGINE", "jit".to_owned()), ("UNDERSTUDY_CHECK", kinds.to_owned())];
        let found = answers_of(&variables, first as u64..(first + count) as u64);
        assert!(found.is_empty() || found == recorded()[first..][..count], "{kinds}: {found:?}");
    }
}

fn give_those_answers_through(launcher: impl Fn() -> Command) {
    for (seed, expected) in (0..if hip::is_thorough() { 200 } else { 12 }).zip(recorded()) {
        let Prepared { kernel, input, output, small } = prepared(seed);
        let mut buffers = [input, output];
        let launch = cross::Launch {
            ptx: &kernel.ptx,
            kernel: "generated",
            grid: [BLOCKS[0], BLOCKS[1], 1],
            block: kernel.block,
            buffers: &mut buffers,
            words: &[small],
        };
        launch.run(launcher());
        let [_, output] = buffers;
        assert_eq!(digest(seed, &output), expected);
    }
}

#[test]
fn they_give_those_answers_on_arm() {
    give_those_answers_through(|| arm::launcher("jit"));
}

#[test]
fn they_give_those_answers_on_windows() {
    for engine in ENGINES {
        give_those_answers_through(|| windows::launcher(engine));
    }
}

fn recorded() -> Vec<String> {
    let text = fs::read_to_string(answers_file()).unwrap();
    let mut recorded: Vec<&str> = text.lines().filter(|line| !line.starts_with('#')).collect();
    assert_eq!(recorded.len() as u64, RECORDED);
    for (seed, answer) in WITHOUT_RECURSION {
        recorded[seed] = answer;
    }
    recorded.into_iter().map(str::to_owned).collect()
}

fn under_engine(engine: &str, seeds: Range<u64>) -> Vec<String> {
    answers_of(&[("UNDERSTUDY_ENGINE", engine.to_owned())], seeds)
}

/// The answer of each seed, from child processes that have these variables. Within those children it is empty.
fn answers_of(variables: &[(&str, String)], seeds: Range<u64>) -> Vec<String> {
    let mut lines = Vec::new();
    for first in seeds.clone().step_by(SEEDS_PER_PROCESS) {
        let batch = first..seeds.end.min(first + SEEDS_PER_PROCESS as u64);
        let outcome = isolated_with(&[variables, &[("BATCH", first.to_string())]].concat(), || {
            Driver::ours().enter();
            for seed in batch.clone() {
                println!("\n{}", answer(Driver::ours(), seed));
            }
        });
        if let Some(outcome) = outcome {
            lines.extend(outcome.stdout.lines().filter(|line| line.contains('\t')).map(str::to_owned));
            assert_eq!(lines.len() as u64, batch.end - seeds.start);
        }
    }
    lines
}

fn record(driver: &Driver) {
    driver.enter();
    let mut text = format!("# {}\n", driver.hardware());
    for seed in 0..RECORDED {
        writeln!(text, "{}", answer(driver, seed)).unwrap();
    }
    fs::write(answers_file(), text).unwrap();
}

/// A kernel with its three arguments.
struct Prepared {
    kernel: generate::Kernel,
    input: Vec<u8>,
    output: Vec<u8>,
    small: u32,
}

fn prepared(seed: u64) -> Prepared {
    let kernel = kernel(seed);
    let mut random = Random(!seed);
    let input = (0..INPUT_WORDS).flat_map(|_| (random.next() as u32).to_le_bytes()).collect();
    let output = vec![0; (kernel.block.iter().chain(&BLOCKS).product::<u32>() * OUTPUT_BYTES_PER_THREAD) as usize];
    Prepared { kernel, input, output, small: random.below(40) }
}

/// The seed, and a digest of all that its kernel wrote.
fn digest(seed: u64, output: &[u8]) -> String {
    format!("{seed}\t{:08x}", u32::from_le_bytes(Sha256::digest(output)[..4].try_into().unwrap()))
}

fn answer(driver: &Driver, seed: u64) -> String {
    let Prepared { kernel, input, mut output, mut small } = prepared(seed);
    let [x, y, z] = kernel.block;
    let [columns, rows] = BLOCKS;
    let ptx = CString::new(kernel.ptx).unwrap();
    let mut module = CUmodule::NULL;
    let mut function = CUfunction::NULL;
    let mut source = 0;
    let mut result = 0;
    // SAFETY: the pointers are to live locals, the buffers have the sizes given, and they are the kernel's parameters.
    unsafe {
        check(driver.cuModuleLoadData(&mut module, ptx.as_ptr().cast()));
        check(driver.cuModuleGetFunction(&mut function, module, c"generated".as_ptr()));
        for (buffer, bytes) in [(&mut source, &input), (&mut result, &output)] {
            check(driver.cuMemAlloc_v2(buffer, bytes.len()));
            check(driver.cuMemcpyHtoD_v2(*buffer, bytes.as_ptr().cast(), bytes.len()));
        }
        let mut params = [(&raw mut source).cast(), (&raw mut result).cast(), (&raw mut small).cast()];
        let params = params.as_mut_ptr();
        let extra = ptr::null_mut();
        let launched = driver.cuLaunchKernel(function, columns, rows, 1, x, y, z, 0, CUstream::NULL, params, extra);
        let copied = driver.cuMemcpyDtoH_v2(output.as_mut_ptr().cast(), result, output.len());
        assert_eq!([launched, copied], [CUDA_SUCCESS; 2], "seed {seed}");
        check(driver.cuMemFree_v2(source));
        check(driver.cuMemFree_v2(result));
        check(driver.cuModuleUnload(module));
    }
    digest(seed, &output)
}
