//! `inspect`: which kernels of a file can run, in which form, and why not.

use std::io::Write;

use anyhow::{Result, ensure};
use understudy_ir::form::fast::Plan;

use crate::kernels::Selection;
use crate::{counted, package};

pub fn run(selection: &Selection, out: &mut impl Write) -> Result<()> {
    if package::is_package(&selection.file) {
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
            let form = module.prepare(index).map(|kernel| Plan::new(kernel.entry(), selection.shape()).err());
            *if form.is_ok() { &mut good } else { &mut bad } += 1;
            match form {
                Ok(None) => writeln!(out, "fast     {name}")?,
                Ok(Some(obstacle)) => writeln!(out, "general  {name}: {obstacle}")?,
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
