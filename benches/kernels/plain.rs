//! Runs a problem as a loop of `plain.c`, built for this CPU by the system's C compiler.

use std::cell::RefCell;
use std::process::Command;
use std::rc::Rc;

use libloading::Library;
use understudy_testkit::{Run, repository};

use crate::cases::Problem;
use crate::worker::{Device, Launcher};

type Loop = unsafe extern "C" fn(*const u8, *const u8, *mut u8, u32);

pub struct Plain {
    library: Library,
    output: Rc<RefCell<Vec<u8>>>,
}

impl Plain {
    pub fn new() -> Plain {
        let folder = tempfile::tempdir().expect("a temporary folder");
        let path = folder.path().join("plain.so");
        let mut cc = Command::new("cc");
        cc.args(["-O3", "-march=native", "-shared", "-fPIC", "-o"]).arg(&path);
        cc.arg(repository().join("benches/kernels/plain.c")).run().expect_success();
        // SAFETY: the library has no constructors.
        Plain { library: unsafe { Library::new(path) }.expect("cc made a library"), output: Rc::default() }
    }
}

impl Device for Plain {
    fn prepare(&mut self, name: &str, problem: &Problem) -> Vec<Launcher> {
        // SAFETY: every function of the file has this signature.
        let function =
            *unsafe { self.library.get::<Loop>(name.as_bytes()) }.expect("plain.c has streaming kernels only");
        let [a, b] = problem.inputs.clone();
        let n = problem.n;
        let output = Rc::clone(&self.output);
        output.replace(vec![0; problem.output_bytes()]);
        // SAFETY: the buffers have the problem's sizes, and `malloc` aligned them for any number.
        vec![Box::new(move || unsafe { function(a.as_ptr(), b.as_ptr(), output.borrow_mut().as_mut_ptr(), n) })]
    }

    fn take_output(&self, output: &mut [u8]) {
        output.copy_from_slice(&self.output.borrow());
        self.output.borrow_mut().fill(0);
    }
}
