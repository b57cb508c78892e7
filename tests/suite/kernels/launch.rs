//! Runs one case through the driver API, of any driver, and puts its outcome into words.

use std::ffi::CString;
use std::ptr::{self, null_mut};

use cuda_types::*;
use understudy_testkit::{Driver, check};

use super::case::{self, Case};

/// The size of the zeroed memory at `%mem`.
const MEMORY_WORDS: usize = 16384;

/// The result's words, or the name of the first error.
pub fn run(cu: &Driver, case: &Case) -> String {
    attempt(cu, case).map_or_else(|error| format!("{error:?}"), |words| describe(&words))
}

fn ok(result: CUresult) -> Result<(), CUresult> {
    if result == CUDA_SUCCESS { Ok(()) } else { Err(result) }
}

fn attempt(cu: &Driver, case: &Case) -> Result<Vec<u32>, CUresult> {
    let module = load(cu, case)?;
    let mut contents = [vec![0; (case.threads() * case.words) as usize], case::input(), vec![0; MEMORY_WORDS]];
    let mut buffers: [CUdeviceptr; 3] = [0; 3];
    let mut function = CUfunction::NULL;
    let stream = CUstream::NULL;
    let [gx, gy, gz] = case.grid;
    let [bx, by, bz] = case.block;
    let shared = case.dynamic_shared;
    // SAFETY: every pointer is to a live local of the size given, and every case's kernel takes three addresses.
    unsafe {
        ok(cu.cuModuleGetFunction(&mut function, module, c"test".as_ptr()))?;
        for (buffer, words) in buffers.iter_mut().zip(&contents) {
            check(cu.cuMemAlloc_v2(buffer, words.len() * 4 + 4));
            check(cu.cuMemcpyHtoD_v2(*buffer, words.as_ptr().cast(), words.len() * 4));
        }
        let mut params = buffers.each_mut().map(|buffer| ptr::from_mut(buffer).cast::<c_void>());
        let params = params.as_mut_ptr();
        ok(if case.cooperative {
            cu.cuLaunchCooperativeKernel(function, gx, gy, gz, bx, by, bz, shared, stream, params)
        } else {
            cu.cuLaunchKernel(function, gx, gy, gz, bx, by, bz, shared, stream, params, null_mut())
        })?;
        ok(cu.cuCtxSynchronize())?;
        for (buffer, words) in buffers.into_iter().zip(&mut contents) {
            check(cu.cuMemcpyDtoH_v2(words.as_mut_ptr().cast(), buffer, words.len() * 4));
            check(cu.cuMemFree_v2(buffer));
        }
        check(cu.cuModuleUnload(module));
    }
    let [registers, _, memory] = &contents;
    Ok([registers, &memory[..case.memory as usize]].concat())
}

fn load(cu: &Driver, case: &Case) -> Result<CUmodule, CUresult> {
    let texts: Vec<CString> = case.modules().into_iter().map(|text| CString::new(text).unwrap()).collect();
    let mut module = CUmodule::NULL;
    let mut link = CUlinkState::NULL;
    let mut image = null_mut();
    let mut size = 0;
    // SAFETY: the texts end in NULs and outlive the calls, the linked image is used before its state is destroyed,
    // and the other pointers are to live locals.
    unsafe {
        if let [text] = &texts[..] {
            return ok(cu.cuModuleLoadData(&mut module, text.as_ptr().cast())).map(|()| module);
        }
        ok(cu.cuLinkCreate_v2(0, null_mut(), null_mut(), &mut link))?;
        for text in &texts {
            let data = text.as_ptr().cast_mut().cast();
            let size = text.count_bytes() + 1;
            ok(cu.cuLinkAddData_v2(link, CU_JIT_INPUT_PTX, data, size, c"case".as_ptr(), 0, null_mut(), null_mut()))?;
        }
        ok(cu.cuLinkComplete(link, &mut image, &mut size))?;
        ok(cu.cuModuleLoadData(&mut module, image))?;
        check(cu.cuLinkDestroy(link));
    }
    Ok(module)
}

/// Hexadecimal words, with `w*n` for a word that comes `n` times.
fn describe(words: &[u32]) -> String {
    let runs = words.chunk_by(|a, b| a == b).map(|run| match run.len() {
        1 => format!("{:x}", run[0]),
        count => format!("{:x}*{count}", run[0]),
    });
    runs.collect::<Vec<_>>().join(" ")
}
