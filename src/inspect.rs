//! `inspect`: which kernels of a file can run, in which form, and why not.

use std::io::Write;

use anyhow::{Result, ensure};
use understudy_ir::amd::Gpu;
use understudy_ir::simt::vectorised::VectorisedPlan;

use crate::kernels::{Module, Selection};
use crate::package;
use crate::words::counted;

const AMD_FALLBACK_REASON: &str = "its lanes may wait for one another, and so take turns";

pub fn run(selection: &Selection, out: &mut impl Write) -> Result<()> {
    let gpu = selection.gpu()?;
    if package::is_package(&selection.file) {
        ensure!(gpu.is_none(), "a wheel or a folder can be inspected only for the CPU");
        return package::inspect(selection, out);
    }
    let mut kernels = 0;
    let mut refused = 0;
    let mut unreadable_modules = 0;
    selection.for_each_module(|module| {
        let module = match module {
            Ok(module) => module,
            Err(error) => {
                unreadable_modules += 1;
                return Ok(writeln!(out, "error    {error:#}")?);
            }
        };
        for &index in &module.kernels {
            kernels += 1;
            let name = module.name(index);
            match fallback_reason(&module, index, gpu, selection) {
                Ok(None) => writeln!(out, "fast     {name}")?,
                Ok(Some(reason)) => writeln!(out, "general  {name}: {reason}")?,
                Err(error) => {
                    refused += 1;
                    writeln!(out, "error    {error:#}")?;
                }
            }
        }
        Ok(())
    })?;
    if kernels > 0 {
        writeln!(out, "{} of {} can run", kernels - refused, counted(kernels, "kernel"))?;
    }
    ensure!(unreadable_modules == 0, "{} cannot be loaded", counted(unreadable_modules, "module"));
    ensure!(refused == 0, "{} cannot run", counted(refused, "kernel"));
    Ok(())
}

/// Why a kernel gets the SIMT fallback, if it does.
fn fallback_reason(module: &Module, index: usize, gpu: Option<Gpu>, selection: &Selection) -> Result<Option<String>> {
    if let Some(gpu) = gpu {
        let lowered = module.prepare_for_amd(gpu, index, selection.shape(), &mut ())?;
        return Ok(lowered.has_scheduler_loop.then(|| AMD_FALLBACK_REASON.to_owned()));
    }
    let kernel = module.prepare(index, understudy_client::host_target(), &mut ())?;
    Ok(VectorisedPlan::new(kernel.entry(), selection.shape()).err().map(|bailout| bailout.to_string()))
}
