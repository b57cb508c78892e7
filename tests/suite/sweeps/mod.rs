//! Sweeps of arithmetic instructions, against answers recorded on NVIDIA's hardware.
//!
//! The same code records the answers on NVIDIA's driver and replays them on ours. `tests/sweeps/README.md` says how.

mod answers;
mod forms;
mod kernels;
mod mutations;
mod operands;

use std::collections::HashMap;
use std::ffi::{CString, c_int};
use std::fmt::Write;
use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::{env, fs, ptr, slice};

use cuda_types::*;
use understudy_testkit::{Driver, ENGINES, arm, check, cross, hip, isolated, isolated_with, repository};

use answers::Results;
use forms::Role;
use kernels::{BLOCK, Batch, COLUMN_BYTES};
use operands::{CASES, OperandKind};

/// Names the driver with which to record, in place of replaying.
const RECORD_WITH: &str = "RECORD_WITH";
/// Names a form, all of whose cases are printed.
const SHOW_FORM: &str = "SHOW_FORM";

macro_rules! sweeps {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            sweep(stringify!($name));
        }
    )*
        mod on_arm {
            $(#[test]
            fn $name() {
                super::sweep_on_arm(stringify!($name));
            })*
        }
    };
}

/// An emulated Arm runs one in this many batches of forms. With `EVERY_TARGET=1` it runs all, in both engines.
const ARM_STRIDE: usize = 4;

sweeps!(integer bits compare float half convert video approximate expression flush tensor newer);

/// The PTX for each form in the text of a `.forms` file.
pub fn one_module_per_form(text: &str) -> Vec<String> {
    let module = |form| kernels::Batch { inputs: forms::Form::kinds(form, Role::Input), forms: vec![form] }.ptx();
    forms::parse(text).iter().map(module).collect()
}

fn path(name: &str, extension: &str) -> PathBuf {
    repository().join("tests/sweeps").join(name).with_extension(extension)
}

fn sweep(name: &str) {
    if let Some(driver) = env::var_os(RECORD_WITH) {
        return record(name, Driver::load(Path::new(&driver)));
    }
    if hip::is_thorough() && name != "tensor" {
        for target in hip::TARGETS {
            isolated_with(&hip::variables(target), || replay(name));
        }
    }
    let outcomes = ENGINES.map(|engine| isolated(&[("UNDERSTUDY_ENGINE", engine)], || replay(name)));
    if let [Some(first), Some(second)] = outcomes {
        print!("{}", first.stderr);
        let digests =
            |text: &str| text.lines().filter(|line| line.contains('\t')).map(str::to_owned).collect::<Vec<_>>();
        assert_eq!(digests(&first.stdout), digests(&second.stdout), "the engines' approximations differ");
    }
}

fn sweep_on_arm(name: &str) {
    let (engines, stride) = if hip::is_thorough() { (&ENGINES[..], 1) } else { (&["jit"][..], ARM_STRIDE) };
    for engine in engines {
        hold_to_answers(name, stride, |ptx, memory| {
            let grid = [CASES as u32 / BLOCK, 1, 1];
            let block = [BLOCK, 1, 1];
            let buffers = slice::from_mut(memory);
            cross::Launch { ptx, kernel: "sweep", grid, block, buffers, words: &[] }.run(arm::launcher(engine));
        });
    }
}

fn record(name: &str, driver: &Driver) {
    driver.enter();
    let mut text = format!("# {}\n", driver.hardware());
    let launch = |ptx: &str, memory: &mut Vec<u8>| launch(driver, ptx, memory);
    run_forms(name, 1, launch, |results| writeln!(text, "{}\t{}", results.form.name, results.answer()).unwrap());
    fs::write(path(name, "answers"), text).unwrap();
}

fn replay(name: &str) {
    Driver::ours().enter();
    hold_to_answers(name, 1, |ptx, memory| launch(Driver::ours(), ptx, memory));
}

/// Runs the forms and compares them with their recorded answers. It also prints the digests of approximate forms, which
/// must be the same in every engine.
fn hold_to_answers(name: &str, stride: usize, launch: impl Fn(&str, &mut Vec<u8>)) {
    let text = fs::read_to_string(path(name, "answers")).unwrap();
    let mut answers: HashMap<&str, &str> = text.lines().filter_map(|line| line.split_once('\t')).collect();
    let mut failures = Vec::new();
    run_forms(name, stride, launch, |results| {
        let form = results.form.name.as_str();
        let difference = answers.remove(form).map_or(Some("no answer".to_owned()), |answer| results.difference(answer));
        if let Some(difference) = difference {
            failures.push(format!("{form}: {difference}"));
        }
        if results.form.tolerance.is_some() {
            println!("{form}\t{}", results.digest());
        }
    });
    if stride == 1 {
        failures.extend(answers.keys().map(|form| format!("{form}: an answer without a form")));
    }
    assert!(failures.is_empty(), "{} forms failed:\n{}", failures.len(), failures.join("\n"));
}

/// Runs one batch in `stride`. `launch` is given its PTX and its buffer.
fn run_forms(name: &str, stride: usize, launch: impl Fn(&str, &mut Vec<u8>), mut report: impl FnMut(&Results)) {
    let mut forms = forms::parse(&fs::read_to_string(path(name, "forms")).unwrap());
    if env::var_os(RECORD_WITH).is_some() {
        forms = forms.into_iter().map(|mut form| form.stand_in.take().map_or(form, |stand_in| *stand_in)).collect();
    }
    let shown = env::var(SHOW_FORM).ok();
    let mut operands: HashMap<Vec<OperandKind>, Vec<Vec<u64>>> = HashMap::new();
    for batch in kernels::batches(&forms).into_iter().step_by(stride) {
        let inputs = operands.entry(batch.inputs.clone()).or_insert_with(|| operands::columns(&batch.inputs));
        let mut memory = buffer(&batch, inputs);
        launch(&batch.ptx(), &mut memory);
        let mut columns = memory.chunks(COLUMN_BYTES).skip(inputs.len());
        for form in batch.forms {
            let outputs =
                form.kinds(Role::Output).into_iter().map(|kind| kind.decode(columns.next().unwrap())).collect();
            let results = Results { form, inputs, outputs };
            if shown.as_ref() == Some(&form.name) {
                for case in 0..CASES {
                    eprintln!("{}", results.describe(case));
                }
            }
            report(&results);
        }
    }
}

/// Runs `body` in an unusual rounding mode, which the driver must neither use nor change.
fn rounding_upwards<T>(body: impl FnOnce() -> T) -> T {
    const UPWARD: c_int = if cfg!(target_arch = "x86_64") { 0x800 } else { 0x40_0000 };
    // SAFETY: these are the C library's signatures, and `body` itself computes with no floats.
    unsafe extern "C" {
        safe fn fegetround() -> c_int;
        safe fn fesetround(mode: c_int) -> c_int;
    }
    let usual = fegetround();
    assert_eq!(fesetround(UPWARD), 0);
    let result = body();
    // A third lies between two floats, so it shows the mode that arithmetic really uses.
    assert_eq!(black_box(1.0f64) / black_box(3.0), (1.0f64 / 3.0).next_up(), "the driver changed the rounding mode");
    fesetround(usual);
    result
}

fn buffer(batch: &Batch, inputs: &[Vec<u64>]) -> Vec<u8> {
    let outputs: usize = batch.forms.iter().map(|form| form.kinds(Role::Output).len()).sum();
    let mut memory = vec![0; (inputs.len() + outputs) * COLUMN_BYTES];
    for ((kind, column), bytes) in batch.inputs.iter().zip(inputs).zip(memory.chunks_mut(COLUMN_BYTES)) {
        kind.encode(column, bytes);
    }
    memory
}

fn launch(driver: &Driver, ptx: &str, memory: &mut [u8]) {
    let ptx = CString::new(ptx).unwrap();
    let mut module = CUmodule::NULL;
    let mut kernel = CUfunction::NULL;
    let mut buffer = 0;
    // SAFETY: the pointers are to live locals, the buffer is as long as `memory`, and it is the kernel's one parameter.
    rounding_upwards(|| unsafe {
        check(driver.cuModuleLoadData(&mut module, ptx.as_ptr().cast()));
        check(driver.cuModuleGetFunction(&mut kernel, module, c"sweep".as_ptr()));
        check(driver.cuMemAlloc_v2(&mut buffer, memory.len()));
        check(driver.cuMemcpyHtoD_v2(buffer, memory.as_ptr().cast(), memory.len()));
        let blocks = CASES as u32 / BLOCK;
        let mut params = [(&raw mut buffer).cast()];
        let params = params.as_mut_ptr();
        let extra = ptr::null_mut();
        check(driver.cuLaunchKernel(kernel, blocks, 1, 1, BLOCK, 1, 1, 0, CUstream::NULL, params, extra));
        check(driver.cuMemcpyDtoH_v2(memory.as_mut_ptr().cast(), buffer, memory.len()));
        check(driver.cuMemFree_v2(buffer));
        check(driver.cuModuleUnload(module));
    });
}
