//! Counts the kernels of one file that can run, and gathers why the others cannot.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::AddAssign;

use understudy_ptx::image::{self, ImageError};

use crate::kernels::Selection;
use crate::parallel;
use crate::words::counted;

/// From this many on, a module's kernels are lowered in parallel.
const MANY_KERNELS: usize = 256;

#[derive(Default)]
pub struct KernelCounts {
    pub runnable: usize,
    /// Kernels that cannot run.
    pub refused: usize,
    /// Modules that have only machine code, and the architectures that it is for.
    pub without_ptx: usize,
    pub architectures: BTreeSet<u32>,
    /// Modules and files that are damaged.
    pub unreadable: usize,
    /// One for each refused kernel and each unreadable thing.
    pub reasons: Vec<String>,
}

impl KernelCounts {
    pub fn of_file(file: &[u8], selection: &Selection) -> Self {
        match image::in_file(file) {
            Ok(groups) => {
                sum(parallel::map(&selection.settings.options, &groups, |images| Self::of_module(images, selection)))
            }
            Err(error) => Self::of_failure(&error.into()),
        }
    }

    fn of_module(images: &[&[u8]], selection: &Selection) -> Self {
        let module = match selection.load(images) {
            Ok(module) => module,
            Err(error) => return Self::of_failure(&error),
        };
        // Lowering is where the driver refuses a kernel, so the passes are not needed.
        let refusal = |&kernel: &usize| module.program.lower(kernel).err().map(|error| error.to_string());
        let refusals = match module.kernels.len() {
            // One module may be most of a library.
            MANY_KERNELS.. => parallel::map(&selection.settings.options, &module.kernels, refusal),
            _ => module.kernels.iter().map(refusal).collect(),
        };
        let reasons: Vec<_> = refusals.into_iter().flatten().collect();
        Self { runnable: module.kernels.len() - reasons.len(), refused: reasons.len(), reasons, ..Self::default() }
    }

    pub fn of_failure(error: &anyhow::Error) -> Self {
        match error.downcast_ref() {
            Some(ImageError::NoPtx { architectures }) => {
                Self { without_ptx: 1, architectures: architectures.iter().copied().collect(), ..Self::default() }
            }
            _ => Self { unreadable: 1, reasons: vec![format!("{error:#}")], ..Self::default() },
        }
    }

    pub fn has_no_problem(&self) -> bool {
        self.refused + self.without_ptx + self.unreadable == 0
    }

    pub fn is_empty(&self) -> bool {
        self.has_no_problem() && self.runnable == 0
    }
}

fn sum(parts: Vec<KernelCounts>) -> KernelCounts {
    let mut total = KernelCounts::default();
    for part in parts {
        total += part;
    }
    total
}

impl AddAssign for KernelCounts {
    fn add_assign(&mut self, other: Self) {
        self.runnable += other.runnable;
        self.refused += other.refused;
        self.without_ptx += other.without_ptx;
        self.architectures.extend(other.architectures);
        self.unreadable += other.unreadable;
        self.reasons.extend(other.reasons);
    }
}

impl fmt::Display for KernelCounts {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut parts = Vec::new();
        if self.runnable + self.refused > 0 {
            parts.push(format!("{} of {} can run", self.runnable, counted(self.runnable + self.refused, "kernel")));
        }
        if self.without_ptx > 0 {
            let names: Vec<_> = self.architectures.iter().map(|number| format!("sm_{number}")).collect();
            let instead = if names.is_empty() { String::new() } else { format!(" (only {})", names.join(", ")) };
            parts.push(format!("no PTX in {}{instead}", counted(self.without_ptx, "module")));
        }
        if self.unreadable > 0 {
            parts.push(format!("{} cannot be read", counted(self.unreadable, "part")));
        }
        f.write_str(&parts.join("; "))
    }
}
