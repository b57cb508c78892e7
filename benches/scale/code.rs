//! Modules and kernels that grow in different ways.

use std::ffi::CString;
use std::ptr::null_mut;

use cuda_types::*;
use understudy_testkit::{Driver, Run, understudy};

use crate::calls::cu;
use crate::generate::{self, Kernel};
use crate::workload::{Workload, timed, workload};

pub const WORKLOADS: &[Workload] = &[
    workload("Load a module: KiB", 3000, |cu, size| {
        first_launch(cu, generate::module(&Kernel::new(0, 50), size << 10))
    }),
    workload("Load a module: variables", 1000, |cu, size| first_launch(cu, variables(size))),
    workload("First launch: instructions", 5000, |cu, size| first_launch(cu, instructions(size))),
    workload("First launch: loops", 300, |cu, size| first_launch(cu, loops(size))),
    workload("First launch: calls", 300, |cu, size| first_launch(cu, calls(size))),
    workload("First launch: early exits", 300, |cu, size| first_launch(cu, exits(size))),
    workload("First launch: atomic loops", 100, |cu, size| first_launch(cu, atomic_loops(size))),
    workload("Compile: instructions", 500, |_, size| compile(instructions(size))),
    workload("Compile: loops", 20, |_, size| compile(loops(size))),
    workload("Compile: barriers", 20, |_, size| compile(barriers(size))),
];

/// The seconds to load a module, run its first kernel and unload it. That kernel takes an input and an output.
fn first_launch(driver: &Driver, text: String) -> f64 {
    let text = CString::new(text).unwrap();
    let name = CString::new(Kernel::new(0, 0).name()).unwrap();
    let mut module = CUmodule::NULL;
    let mut kernel = CUfunction::NULL;
    let mut memory = 0;
    cu!(driver.cuMemAlloc_v2(&mut memory, 4 * generate::THREADS as usize));
    let mut arguments = [(&raw mut memory).cast(); 2];
    let seconds = timed(|| {
        cu!(driver.cuModuleLoadData(&mut module, text.as_ptr().cast()));
        cu!(driver.cuModuleGetFunction(&mut kernel, module, name.as_ptr()));
        cu!(driver.cuLaunchKernel(kernel, 1, 1, 1, 32, 1, 1, 0, CUstream::NULL, arguments.as_mut_ptr(), null_mut()));
        cu!(driver.cuCtxSynchronize());
        cu!(driver.cuModuleUnload(module));
    });
    cu!(driver.cuMemFree_v2(memory));
    seconds
}

fn compile(text: String) -> f64 {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("k.ptx"), text).unwrap();
    let mut command = understudy();
    command.current_dir(&dir).args(["compile", "--block", "256", "--cache-dir", ".", "k.ptx"]);
    command.run().expect_success().elapsed.as_secs_f64()
}

fn instructions(count: usize) -> String {
    generate::module(&Kernel::new(0, count), 0)
}

/// A module in which both texts are repeated, with `#` standing for the number of the copy.
fn repeated(count: usize, declaration: &str, statement: &str) -> String {
    let copies = |text: &str| (0..count).map(|copy| text.replace('#', &copy.to_string()) + "\n").collect::<String>();
    format!(
        ".version 8.0\n.target sm_80\n.address_size 64\n{}.entry {}(.param .u64 in, .param .u64 out) {{
         .reg .pred %p; .reg .b32 %t, %x, %y, %i; .reg .b64 %at; .shared .u32 common[256];
         ld.param.u64 %at, [out]; mov.u32 %t, %tid.x; mad.wide.u32 %at, %t, 4, %at; ld.global.u32 %x, [%at];
         {}END: st.global.u32 [%at], %x; }}",
        copies(declaration),
        Kernel::new(0, 0).name(),
        copies(statement),
    )
}

fn variables(count: usize) -> String {
    repeated(count, ".global .u32 table#[4] = {#};", "")
}

fn loops(count: usize) -> String {
    let body = "mad.lo.u32 %x, %x, 3, #; add.u32 %i, %i, 8; setp.lt.u32 %p, %i, %t;";
    repeated(count, "", &format!("mov.u32 %i, 0; L#: {body} @%p bra L#;"))
}

fn calls(count: usize) -> String {
    repeated(count, ".func (.reg .b32 y) f#(.reg .b32 x) { mad.lo.u32 y, x, x, #; }", "call (%x), f#, (%x);")
}

fn exits(count: usize) -> String {
    repeated(count, "", "mad.lo.u32 %x, %x, 3, 1; setp.eq.u32 %p, %x, #; @%p bra END; st.global.u32 [%at], %x;")
}

fn atomic_loops(count: usize) -> String {
    let body = "mov.u32 %y, %x; add.u32 %i, %y, #; atom.global.cas.b32 %x, [%at], %y, %i; setp.ne.u32 %p, %x, %y;";
    repeated(count, "", &format!("L#: {body} @%p bra L#;"))
}

fn barriers(count: usize) -> String {
    let exchange = "st.shared.u32 common[%t], %x; bar.sync 0; xor.b32 %i, %t, 33; ld.shared.u32 %y, common[%i];";
    repeated(count, "", &format!("{exchange} bar.sync 0; mad.lo.u32 %x, %y, #, %x;"))
}
