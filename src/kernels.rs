//! Reads the kernels in a file as the driver would load them, for `inspect` and `compile`.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use understudy_ir::amd::{self, Gpu, Lowered};
use understudy_ir::lower::Program;
use understudy_ir::pipeline::{PassObserver, PipelineOptions, prepare_observed};
use understudy_ir::{BlockShape, Kernel, Target};
use understudy_options::Backend;
use understudy_options::message::Escaped;
use understudy_ptx::image;

use crate::pass_report::LOWER;
use crate::settings::Settings;

#[derive(clap::Args)]
pub struct Selection {
    /// A program, library, object file, fatbin, cubin or PTX file; for `inspect`, also a wheel or a folder
    pub file: PathBuf,
    /// Only the kernels whose name contains this text
    #[arg(long, value_name = "TEXT")]
    pub kernel: Option<String>,
    /// The block size that the kernels are launched with [default: any]
    #[arg(long, value_name = "X[,Y[,Z]]", value_parser = parse_block)]
    pub block: Option<[u32; 3]>,
    /// With --backend hip, the AMD GPU that the code is for, such as gfx1100 [default: this machine's first]
    #[arg(long, value_name = "GPU")]
    target: Option<Gpu>,
    #[command(flatten)]
    pub settings: Settings,
}

fn parse_block(text: &str) -> Result<[u32; 3], &'static str> {
    const EXPECTED: &str = "use one to three numbers, such as 256 or 16,16, whose product is from 1 to 1024";
    let mut block = [1; 3];
    for (axis, size) in text.split(',').enumerate() {
        *block.get_mut(axis).ok_or(EXPECTED)? = size.trim().parse().map_err(|_| EXPECTED)?;
    }
    let threads = block.iter().fold(1u32, |threads, &size| threads.saturating_mul(size));
    if (1..=1024).contains(&threads) { Ok(block) } else { Err(EXPECTED) }
}

/// One image of the file, or several that are linked together.
pub struct Module {
    pub program: Program,
    /// The selected kernels' indices in the program.
    pub kernels: Vec<usize>,
}

impl Module {
    pub fn name(&self, index: usize) -> &str {
        &self.program.kernels()[index].name
    }

    fn lower(&self, index: usize, observer: &mut dyn PassObserver) -> Result<Kernel> {
        observer.before_pass(LOWER);
        let kernel = self.program.lower(index)?;
        observer.after_pass(LOWER, &kernel);
        Ok(kernel)
    }

    /// Lowers a kernel and runs the passes for a CPU.
    pub fn prepare(&self, index: usize, target: Option<Target>, observer: &mut dyn PassObserver) -> Result<Kernel> {
        let mut kernel = self.lower(index, observer)?;
        prepare_observed(&mut kernel, &PipelineOptions::new(target), observer)
            .with_context(|| format!("internal error in kernel `{}`", kernel.name))?;
        Ok(kernel)
    }

    /// The same for an AMD GPU, with CUDA's default stack.
    pub fn prepare_for_amd(
        &self,
        gpu: Gpu,
        index: usize,
        shape: BlockShape,
        observer: &mut dyn PassObserver,
    ) -> Result<Lowered> {
        let kernel = self.lower(index, observer)?;
        amd::lower_observed(kernel, gpu, shape, 0, observer)
            .with_context(|| format!("kernel `{}` cannot run", Escaped(self.name(index))))
    }
}

impl Selection {
    /// The GPU to make code for, unless it is for the CPU.
    pub fn gpu(&self) -> Result<Option<Gpu>> {
        let options = &self.settings.options;
        match (options.backend, self.target) {
            (Backend::Hip, None) => match understudy_hip::describe(options) {
                Ok(devices) => Ok(Some(devices[0].gpu)),
                Err(error) => bail!("{error}. To do without a GPU, name one with --target"),
            },
            (Backend::Hip, named) => Ok(named),
            (_, None) => Ok(None),
            (_, Some(_)) => bail!("--target names an AMD GPU, and so needs --backend hip"),
        }
    }

    /// The file's modules, each of which may fail by itself. They are read one at a time, as libraries can be huge.
    pub fn for_each_module(&self, mut visit: impl FnMut(Result<Module>) -> Result<()>) -> Result<()> {
        let name = Escaped(self.file.display());
        // A device or a pipe might never end.
        ensure!(fs::metadata(&self.file).map_or(true, |found| found.is_file()), "{name} is not a plain file");
        let file = fs::read(&self.file).with_context(|| format!("cannot read {name}"))?;
        let groups = image::in_file(&file).with_context(|| name.to_string())?;
        let mut is_empty = true;
        for module in groups.iter().map(|images| self.load(images)) {
            if !module.as_ref().is_ok_and(|module| module.kernels.is_empty()) {
                is_empty = false;
                visit(module)?;
            }
        }
        match &self.kernel {
            Some(text) if is_empty => bail!("no kernel in {name} has `{}` in its name", Escaped(text)),
            None if is_empty => bail!("{name} holds no kernel"),
            _ => Ok(()),
        }
    }

    pub fn load(&self, images: &[&[u8]]) -> Result<Module> {
        let program =
            Program::link(image::extract_objects(images, self.settings.options.gpu().compute_capability.sm())?)?;
        let is_selected = |&index: &usize| program.kernels()[index].name.contains(self.kernel.as_deref().unwrap_or(""));
        Ok(Module { kernels: (0..program.kernels().len()).filter(is_selected).collect(), program })
    }

    /// The shape that stands for the selected block, or for most launches.
    pub fn shape(&self) -> BlockShape {
        self.block.map_or(BlockShape::Linear, BlockShape::Exact)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_have_one_to_three_sizes_and_fit_the_device() {
        assert_eq!(parse_block("256"), Ok([256, 1, 1]));
        assert_eq!(parse_block("4, 8,2"), Ok([4, 8, 2]));
        for text in ["", "0", "1025", "65536,65536", "1,1,1,1", "8x8"] {
            assert!(parse_block(text).is_err(), "{text}");
        }
    }
}
