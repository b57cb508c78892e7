//! Runs a problem through the CUDA driver API, on Understudy.

use std::ffi::CString;
use std::ptr::null_mut;

use cuda_types::*;
use understudy_testkit::{Driver, Nvcc, Product, check};

use crate::cases::Problem;
use crate::worker::{Device, Launcher, OUTPUT};

pub struct Cuda {
    driver: &'static Driver,
    module: CUmodule,
    buffers: Vec<CUdeviceptr>,
}

impl Cuda {
    pub fn new() -> Cuda {
        let image =
            std::fs::read(Nvcc::new("benches/kernels/kernels.cu").build(Product::Fatbin)).expect("nvcc wrote it");
        let driver = Driver::ours();
        let mut module = CUmodule::NULL;
        driver.enter();
        // SAFETY: the image is a whole fatbin.
        check(unsafe { driver.cuModuleLoadData(&mut module, image.as_ptr().cast()) });
        Cuda { driver, module, buffers: Vec::new() }
    }

    fn add_buffer(&mut self, contents: &[u8]) {
        let mut buffer = CUdeviceptr::default();
        // SAFETY: the result is a live local, and the copy reads exactly `contents`.
        unsafe {
            check(self.driver.cuMemAlloc_v2(&mut buffer, contents.len()));
            check(self.driver.cuMemcpyHtoD_v2(buffer, contents.as_ptr().cast(), contents.len()));
        }
        self.buffers.push(buffer);
    }

    fn free_buffers(&mut self) {
        for buffer in self.buffers.drain(..) {
            // SAFETY: it is a live allocation, and no launch is running.
            check(unsafe { self.driver.cuMemFree_v2(buffer) });
        }
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        self.free_buffers();
    }
}

impl Device for Cuda {
    fn prepare(&mut self, name: &str, problem: &Problem) -> Vec<Launcher> {
        self.free_buffers();
        for bytes in problem.inputs.iter().chain([&vec![0; problem.output_bytes()]]) {
            self.add_buffer(bytes);
        }

        let driver = self.driver;
        let name = CString::new(name).expect("no NUL");
        let mut function = CUfunction::NULL;
        // SAFETY: the name ends in a NUL, and the result is a live local.
        check(unsafe { driver.cuModuleGetFunction(&mut function, self.module, name.as_ptr()) });

        let buffers = self.buffers.clone();
        let n = problem.n;
        let [gx, gy, gz] = problem.grid;
        let [x, y, z] = problem.block;
        vec![Box::new(move || {
            let pointers = buffers.iter().map(|buffer| std::ptr::from_ref(buffer).cast_mut().cast());
            let mut args: Vec<*mut c_void> = pointers.chain([std::ptr::from_ref(&n).cast_mut().cast()]).collect();
            let args = args.as_mut_ptr();
            // SAFETY: every kernel takes three addresses and a size, and `args` points to those.
            unsafe {
                check(driver.cuLaunchKernel(function, gx, gy, gz, x, y, z, 0, CUstream::NULL, args, null_mut()));
                check(driver.cuCtxSynchronize());
            }
        })]
    }

    fn take_output(&self, output: &mut [u8]) {
        // SAFETY: the output buffer has this size.
        unsafe {
            check(self.driver.cuMemcpyDtoH_v2(output.as_mut_ptr().cast(), self.buffers[OUTPUT], output.len()));
            check(self.driver.cuMemsetD8_v2(self.buffers[OUTPUT], 0, output.len()));
        }
    }
}
