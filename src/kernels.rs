//! Reads the kernels in a file as the driver would load them, for `inspect` and `compile`.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use understudy_ir::amd::{self, Gpu, Lowered};
use understudy_ir::lower::Program;
use understudy_ir::{BlockShape, Kernel};
use understudy_options::Backend;
use understudy_options::message::Escaped;
use understudy_ptx::image;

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
    /// The selected kernels' places in the program.
    pub kernels: Vec<usize>,
}

impl Module {
    /// Lowers a kernel and runs the passes.
    pub fn prepare(&self, kernel: usize) -> Result<Kernel> {
        let mut kernel = self.program.lower(kernel)?;
        understudy_ir::prepare(&mut kernel, &understudy_ir::PipelineOptions::new(understudy_client::host_target()))
            .with_context(|| format!("internal error in kernel `{}`", kernel.name))?;
        Ok(kernel)
    }

    /// The same for an AMD GPU, with CUDA's default stack.
    pub fn prepare_for(&self, gpu: Gpu, kernel: usize, shape: BlockShape) -> Result<Lowered> {
        let lowered = amd::lower(self.program.lower(kernel)?, gpu, shape, 0);
        lowered.with_context(|| format!("kernel `{}` cannot run", Escaped(&self.program.kernels()[kernel].name)))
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
        let program = Program::link(image::extract_objects(images, self.settings.options.compute_capability.sm())?)?;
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
        assert_eq!((parse_block("256"), parse_block("4, 8,2")), (Ok([256, 1, 1]), Ok([4, 8, 2])));
        for text in ["", "0", "1025", "65536,65536", "1,1,1,1", "8x8"] {
            assert!(parse_block(text).is_err(), "{text}");
        }
    }
}
