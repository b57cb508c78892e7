//! Runs the test suites of the tools that people use, unchanged, and compares them with our lists of expected failures.
//!
//! A client installs itself and appends a line for each test to the file of [`ClientRun::outcomes`]. All else is
//! shared: the cold caches, going on from an earlier run, and the verdict.

mod outcomes;
mod python;
mod run;
mod rust;

use std::path::Path;
use std::sync::Mutex;
use std::time::Instant;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use understudy_testkit::repository;

use outcomes::{Expected, Outcomes};
pub use python::{install_wheels, lint};
use run::ClientRun;
pub use run::{Extent, RunOptions};

#[derive(Clone, Copy, ValueEnum)]
pub enum Client {
    Pycuda,
    NumbaCuda,
    Cupy,
    Triton,
    Torch,
    TorchNewest,
    CudaPython,
    Cudarc,
    Nncombinator,
    SingeNpp,
}

impl Client {
    pub fn name(self) -> String {
        self.to_possible_value().expect("no client is hidden").get_name().to_owned()
    }

    pub fn run(self, options: RunOptions) -> Result<()> {
        let name = self.name();
        let start = Instant::now();
        let dir = understudy_testkit::command().with_file_name("clients").join(&name);
        let run = ClientRun { options, sources: repository().join("tests/clients").join(&name), dir };
        if !options.resume && run.dir.exists() {
            fs::remove_dir_all(&run.dir)?;
        }
        fs::create_dir_all(&run.dir)?;
        let read = || Outcomes::parse(&fs::read_to_string(run.outcomes()).unwrap_or_default());
        let expected = Expected::parse(&fs::read_to_string(run.sources.join("expected.txt"))?)?;
        fs::write(run.settled(), read()?.settled())?;

        eprintln!("Running the tests of {name}; their output goes to {}", run.log().display());
        match self {
            Self::Pycuda => python::PYCUDA.run(&run),
            Self::NumbaCuda => python::NUMBA_CUDA.run(&run),
            Self::Cupy => python::CUPY.run(&run),
            Self::Triton => python::TRITON.run(&run),
            Self::Torch => python::TORCH.run(&run),
            Self::TorchNewest => python::TORCH_NEWEST.run(&run),
            Self::CudaPython => python::CUDA_PYTHON.run(&run),
            Self::Cudarc => rust::CUDARC.run(&run),
            Self::Nncombinator => rust::NNCOMBINATOR.run(&run),
            Self::SingeNpp => rust::SINGE_NPP.run(&run),
        }
        .with_context(|| format!("the tests of {name} did not run to their end"))?;

        let verdict = read()?.compare(&expected, options.extent == Extent::Whole);
        println!("== {name}, in {} s: {verdict}", start.elapsed().as_secs());
        ensure!(verdict.is_as_expected(), "{name} differs from tests/clients/{name}/expected.txt");
        Ok(())
    }
}

pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// Runs a slice of every client, one to a core: installing and collecting take as long as testing, on one core each.
pub fn run_slices(library: &Path) -> Result<()> {
    let options = RunOptions { library, extent: Extent::Slice, resume: false, check: false, jobs: 1 };
    // singe-npp takes minutes to build. The sample `image_workspace` makes the same calls.
    // PyTorch is gigabytes to install.
    let is_left_out = |client: &Client| matches!(client, Client::SingeNpp | Client::Torch | Client::TorchNewest);
    let sliced = Client::value_variants().iter().filter(|client| !is_left_out(client));
    let waiting = Mutex::new(sliced);
    let next = || waiting.lock().expect("no holder panics").next();
    let work = || std::iter::from_fn(next).map(|client| client.run(options)).collect::<Vec<_>>();
    thread::scope(|scope| {
        let workers: Vec<_> = (0..cores()).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("a worker does not panic")).collect()
    })
}
