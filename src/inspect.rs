//! `inspect`: which kernels of a file can run, in which form, and why not.

use std::io::Write;

use anyhow::{Result, ensure};
use understudy_ir::simt::vectorised::VectorisedPlan;

use crate::kernels::Selection;
use crate::{counted, package};

const TURNS: &str = "its lanes may wait for one another, and so take turns";

pub fn run(selection: &Selection, out: &mut impl Write) -> Result<()> {
    let gpu = selection.gpu()?;
    if package::is_package(&selection.file) {
        ensure!(gpu.is_none(), "a wheel or a folder can be inspected only for the CPU");
        return package::inspect(selection, out);
    }
    let (mut good, mut bad, mut unreadable) = (0, 0, 0);
    selection.for_each_module(|module| {
        let module = match module {
            Ok(module) => module,
            Err(error) => {
                unreadable += 1;
                return Ok(writeln!(out, "error    {error:#}")?);
            }
        };
        for &index in &module.kernels {
            let name = &module.program.kernels()[index].name;
            let form = match gpu {
                Some(gpu) => {
                    module.prepare_for(gpu, index, selection.shape()).map(|it| it.takes_turns.then(|| TURNS.into()))
                }
                None => module
                    .prepare(index)
                    .map(|kernel| Some(VectorisedPlan::new(kernel.entry(), selection.shape()).err()?.to_string())),
            };
            *if form.is_ok() { &mut good } else { &mut bad } += 1;
            match form {
                Ok(None) => writeln!(out, "fast     {name}")?,
                Ok(Some(bailout)) => writeln!(out, "general  {name}: {bailout}")?,
                Err(error) => writeln!(out, "error    {error:#}")?,
            }
        }
        Ok(())
    })?;
    if good + bad > 0 {
        writeln!(out, "{good} of {} can run", counted(good + bad, "kernel"))?;
    }
    ensure!(unreadable == 0, "{} cannot be loaded", counted(unreadable, "module"));
    ensure!(bad == 0, "{} cannot run", counted(bad, "kernel"));
    Ok(())
}
