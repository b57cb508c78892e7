//! Runs a problem on the one OpenCL platform that `OCL_ICD_VENDORS` names.

use std::ffi::{CString, c_char, c_void};
use std::ptr::{from_ref, null, null_mut};

use libloading::Library;
use understudy_testkit::Tool;

use crate::cases::Problem;
use crate::worker::{Device, Launcher, OUTPUT};

type Handle = *mut c_void;
const ALL_DEVICES: u64 = 0xffff_ffff;
const COPY_HOST_POINTER: u64 = 1 << 5;
const BLOCKING: u32 = 1;
const NONE: *const c_void = null();

/// Calls an OpenCL function that has these arguments' types and returns a status, and checks that.
macro_rules! call {
    ($library:expr, $name:ident($($arg:expr => $ty:ty),*)) => {{
        let function = $library.get::<unsafe extern "C" fn($($ty),*) -> i32>(stringify!($name).as_bytes());
        assert_eq!(function.expect("OpenCL has it")($($arg),*), 0, stringify!($name));
    }};
}

/// Like `call!`, for a function that returns a handle, and takes the status's address last.
macro_rules! create {
    ($library:expr, $name:ident($($arg:expr => $ty:ty),*)) => {{
        let function = $library.get::<unsafe extern "C" fn($($ty,)* &mut i32) -> Handle>(stringify!($name).as_bytes());
        let mut status = 0;
        let handle = function.expect("OpenCL has it")($($arg,)* &mut status);
        assert_eq!(status, 0, stringify!($name));
        handle
    }};
}

pub struct OpenCl {
    library: &'static Library,
    context: Handle,
    queue: Handle,
    /// The kernels with a 32-bit index, and with a 64-bit one.
    programs: [Handle; 2],
    buffers: Vec<Handle>,
}

impl OpenCl {
    pub fn new() -> OpenCl {
        let source = CString::new(include_str!("kernels.cl")).expect("no NUL");
        let mut platform = null_mut();
        let mut device = null_mut();
        // SAFETY: the signatures are those of OpenCL's header, and each pointer is to a live value.
        unsafe {
            let library = Library::new(Tool::Pocl.prefix().join("lib/libOpenCL.so.1")).expect("PoCL brings a loader");
            let cl: &Library = Box::leak(Box::new(library));
            call!(cl, clGetPlatformIDs(1 => u32, &mut platform => &mut Handle, NONE => _));
            call!(cl, clGetDeviceIDs(platform => Handle, ALL_DEVICES => u64, 1 => u32, &mut device => &mut Handle, NONE => _));
            let context = create!(cl, clCreateContext(NONE => _, 1 => u32, &device => &Handle, NONE => _, NONE => _));
            let queue = create!(cl, clCreateCommandQueue(context => Handle, device => Handle, 0 => u64));
            let programs = [c"-cl-std=CL3.0", c"-cl-std=CL3.0 -DWIDE_INDEX"].map(|options| {
                let text = source.as_ptr();
                let program = create!(cl, clCreateProgramWithSource(context => Handle, 1 => u32, &text => &*const c_char, NONE => _));
                call!(cl, clBuildProgram(program => Handle, 0 => u32, NONE => _, options.as_ptr() => _, NONE => _, NONE => _));
                program
            });
            OpenCl { library: cl, context, queue, programs, buffers: Vec::new() }
        }
    }
}

impl Device for OpenCl {
    fn prepare(&mut self, name: &str, problem: &Problem) -> Vec<Launcher> {
        let cl = self.library;
        let queue = self.queue;
        let name = CString::new(name).expect("no NUL");
        let local = problem.block.map(|side| side as usize);
        let global: [usize; 3] = std::array::from_fn(|axis| problem.grid[axis] as usize * local[axis]);
        // SAFETY: the signatures are those of OpenCL's header, each pointer is to a live value of the size given with
        // it, and every kernel takes three buffers and a size.
        unsafe {
            for buffer in self.buffers.drain(..) {
                call!(cl, clReleaseMemObject(buffer => Handle));
            }
            for bytes in problem.inputs.iter().chain([&vec![0; problem.output_bytes()]]) {
                let size = bytes.len();
                let start = bytes.as_ptr();
                self.buffers.push(create!(cl, clCreateBuffer(self.context => Handle, COPY_HOST_POINTER => u64, size => usize, start => _)));
            }
            let launcher = |program: Handle| -> Launcher {
                let kernel = create!(cl, clCreateKernel(program => Handle, name.as_ptr() => _));
                for (index, buffer) in (0..).zip(&self.buffers) {
                    call!(cl, clSetKernelArg(kernel => Handle, index => u32, size_of::<Handle>() => usize, from_ref(buffer) => _));
                }
                call!(cl, clSetKernelArg(kernel => Handle, 3 => u32, 4 => usize, &problem.n => &u32));
                Box::new(move || {
                    call!(cl, clEnqueueNDRangeKernel(
                        queue => Handle, kernel => Handle, 3 => u32, NONE => _, global.as_ptr() => _, local.as_ptr() => _,
                        0 => u32, NONE => _, NONE => _
                    ));
                    call!(cl, clFinish(queue => Handle));
                })
            };
            self.programs.map(launcher).into()
        }
    }

    fn take_output(&self, output: &mut [u8]) {
        let cl = self.library;
        let queue = self.queue;
        let buffer = self.buffers[OUTPUT];
        let zeros = vec![0u8; output.len()];
        // SAFETY: the signatures are those of OpenCL's header, and both copies block and stay within their slices.
        unsafe {
            call!(cl, clEnqueueReadBuffer(
                queue => Handle, buffer => Handle, BLOCKING => u32, 0 => usize, output.len() => usize,
                output.as_mut_ptr() => _, 0 => u32, NONE => _, NONE => _
            ));
            call!(cl, clEnqueueWriteBuffer(
                queue => Handle, buffer => Handle, BLOCKING => u32, 0 => usize, zeros.len() => usize,
                zeros.as_ptr() => _, 0 => u32, NONE => _, NONE => _
            ));
        }
    }
}
