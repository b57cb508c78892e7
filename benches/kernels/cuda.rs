//! Runs a problem through the CUDA driver API, on Understudy.

use std::ffi::CString;
use std::ptr::null_mut;

use cuda_types::*;
use understudy_testkit::{Driver, Nvcc, Product, check};

use crate::cases::Problem;
use crate::worker::{Device, Launcher};

pub struct Cuda {
    driver: &'static Driver,
    module: CUmodule,
    buffers: Vec<CUdeviceptr>,
}

impl Cuda {
    pub fn new() -> Cuda {
        let image =
            std::fs::read(Nvcc::new("benches/kernels/kernels.cu").build(Product::Fatbin)).expect("nvcc wrote it");
        let (driver, mut module) = (Driver::ours(), CUmodule::NULL);
        driver.enter();
        // SAFETY: the image is a whole fatbin.
        check(unsafe { driver.cuModuleLoadData(&mut module, image.as_ptr().cast()) });
        Cuda { driver, module, buffers: Vec::new() }
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        // SAFETY: each is a live allocation.
        self.buffers.drain(..).for_each(|buffer| check(unsafe { self.driver.cuMemFree_v2(buffer) }));
    }
}

impl Device for Cuda {
    fn prepare(&mut self, name: &str, problem: &Problem) -> Vec<Launcher> {
        let (driver, mut function, name) = (self.driver, CUfunction::NULL, CString::new(name).expect("no NUL"));
        // SAFETY: each pointer is to live memory of the size that goes with it, and the arguments are the kernel's.
        unsafe {
            self.buffers.drain(..).for_each(|buffer| check(driver.cuMemFree_v2(buffer)));
            for bytes in problem.inputs.iter().chain([&vec![0; problem.output_bytes()]]) {
                let mut buffer = CUdeviceptr::default();
                check(driver.cuMemAlloc_v2(&mut buffer, bytes.len()));
                check(driver.cuMemcpyHtoD_v2(buffer, bytes.as_ptr().cast(), bytes.len()));
                self.buffers.push(buffer);
            }
            check(driver.cuModuleGetFunction(&mut function, self.module, name.as_ptr()));
            let (buffers, n, [gx, gy, gz], [x, y, z]) = (self.buffers.clone(), problem.n, problem.grid, problem.block);
            vec![Box::new(move || {
                let pointers = buffers.iter().map(|buffer| std::ptr::from_ref(buffer).cast_mut().cast());
                let mut args: Vec<*mut c_void> = pointers.chain([std::ptr::from_ref(&n).cast_mut().cast()]).collect();
                check(driver.cuLaunchKernel(
                    function,
                    gx,
                    gy,
                    gz,
                    x,
                    y,
                    z,
                    0,
                    CUstream::NULL,
                    args.as_mut_ptr(),
                    null_mut(),
                ));
                check(driver.cuCtxSynchronize());
            })]
        }
    }

    fn take_output(&self, output: &mut [u8]) {
        // SAFETY: the output buffer has this size.
        unsafe {
            check(self.driver.cuMemcpyDtoH_v2(output.as_mut_ptr().cast(), self.buffers[2], output.len()));
            check(self.driver.cuMemsetD8_v2(self.buffers[2], 0, output.len()));
        }
    }
}
