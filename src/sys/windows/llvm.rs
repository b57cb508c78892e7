//! Loads LLVM's C library when a kernel is first compiled, so that the command builds and starts without it.
//!
//! Each function in `llvm.txt` is defined here as a jump through a slot, which [`load`] fills. The list is of those that
//! inkwell or we call, and the linker names any that it lacks.

use std::arch::global_asm;
use std::env;
use std::ffi::{CStr, CString, c_void};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use understudy_ir::Target;
use understudy_options::message::{Escaped, say};
use understudy_windows::Module;

const FILE: &str = "LLVM-C.dll";
const VERSION: u32 = 22;
/// Each line is `forward` and some names.
const FUNCTIONS: &str = include_str!("llvm.txt");

global_asm!(
    ".data",
    ".balign 8",
    ".globl understudy_llvm_slots",
    "understudy_llvm_slots:",
    r".macro forward names:vararg",
    r".irp name, \names",
    ".data",
    r"slot_\name: .quad 0",
    ".text",
    r".globl \name",
    r"\name: jmp qword ptr [rip + slot_\name]",
    ".endr",
    ".endm",
    include_str!("llvm.txt"),
);

unsafe extern "C" {
    /// The first of the slots, which are in the order of the list.
    static mut understudy_llvm_slots: *mut c_void;
}

/// Makes LLVM's functions work, or says why code for `target` cannot be made.
pub fn load(target: Target) -> Result<(), String> {
    static LOADED: OnceLock<Result<(PathBuf, bool), String>> = OnceLock::new();
    let loaded = LOADED.get_or_init(|| {
        let library = find()?;
        fill_slots(&library);
        let facts = (library.file(), library.symbol(c"LLVMInitializeAMDGPUTarget").is_some());
        library.keep();
        Ok(facts)
    });
    match (loaded.as_ref()?, target) {
        ((file, false), Target::Amd(_)) => {
            Err(format!("{} was built without the target AMDGPU", Escaped(file.display())))
        }
        _ => Ok(()),
    }
}

/// The first of the right version: beside the command, on the search path, or where LLVM's installer puts it.
fn find() -> Result<Module, String> {
    let beside = env::current_exe().ok().map(|command| command.with_file_name(""));
    let installed = env::var_os("ProgramFiles").map(|dir| Path::new(&dir).join(r"LLVM\bin"));
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = beside.into_iter().chain(env::split_paths(&path)).chain(installed);
    let mut first_failure = None;
    for file in folders.map(|folder| folder.join(FILE)).filter(|file| file.is_absolute() && file.is_file()) {
        match open(&file) {
            Ok(library) => return Ok(library),
            Err(why) => {
                first_failure.get_or_insert(format!("{} {why}", Escaped(file.display())));
            }
        }
    }
    let reason = first_failure.unwrap_or_else(|| format!("{FILE} was not found"));
    Err(format!("{reason}; install LLVM {VERSION}, or put its {FILE} beside understudy.exe or on PATH"))
}

fn open(file: &Path) -> Result<Module, String> {
    // SAFETY: the user has put it where programs are looked for.
    let library = unsafe { Module::load(file) }.map_err(|error| format!("does not load: {error}"))?;
    let mut major = 0;
    if let Some(function) = library.symbol(c"LLVMGetVersion") {
        type GetVersion = extern "C" fn(&mut u32, &mut u32, &mut u32);
        // SAFETY: this is its signature in every version that has it.
        unsafe { std::mem::transmute::<*mut c_void, GetVersion>(function)(&mut major, &mut 0, &mut 0) };
    }
    if major == VERSION { Ok(library) } else { Err(format!("is not of LLVM {VERSION}")) }
}

fn fill_slots(library: &Module) {
    extern "C" fn missing() -> ! {
        say(format_args!("{FILE} lacks a function that the compiler needs"));
        std::process::exit(1)
    }
    let address = |name: &CStr| library.symbol(name).unwrap_or(missing as *mut c_void);
    let names = FUNCTIONS.split([' ', ',', '\r', '\n']).filter(|word| word.starts_with("LLVM"));
    for (index, name) in names.flat_map(CString::new).enumerate() {
        // SAFETY: there is a slot for each name, and none is used yet.
        unsafe { (&raw mut understudy_llvm_slots).add(index).write(address(&name)) };
    }
}
