//! How many registers NVIDIA's assembler gave each kernel of an image, as a cubin's metadata states it.
//!
//! A program may free its image once that is loaded. So a plain cubin is read at once, which touches only its tables,
//! and a compressed one is copied as it is and unpacked if a count is ever asked for. The kernels run from their PTX,
//! so a damaged cubin is no error: it states nothing.

use std::collections::HashMap;
use std::sync::OnceLock;

use super::fatbin::{self, ChosenCubin, PackedEntry};
use super::{cubin, elf};

#[derive(Default)]
pub struct RegisterCounts {
    by_name: OnceLock<HashMap<Box<[u8]>, u32>>,
    packed: Option<PackedEntry>,
}

impl RegisterCounts {
    /// Those that hold on a GPU of `architecture` (86 for compute capability 8.6), where the PTX that was extracted
    /// from the image has the target `ptx_architecture`.
    pub fn new(image: &[u8], architecture: u32, ptx_architecture: u32) -> Self {
        let cubin = if image.starts_with(fatbin::MAGIC) {
            fatbin::choose_cubin(image, architecture, ptx_architecture)
        } else {
            image.starts_with(elf::MAGIC).then_some(ChosenCubin::Plain(image))
        };
        match cubin {
            Some(ChosenCubin::Plain(cubin)) => {
                Self { by_name: cubin::register_counts(cubin).unwrap_or_default().into(), packed: None }
            }
            Some(ChosenCubin::Packed(entry)) => Self { by_name: OnceLock::new(), packed: Some(entry) },
            None => Self::default(),
        }
    }

    /// For each thread of the kernel, with the functions that it calls.
    pub fn get(&self, kernel: &str) -> Option<u32> {
        let unpack = || cubin::register_counts(&self.packed.as_ref()?.content().ok()?);
        self.by_name.get_or_init(|| unpack().unwrap_or_default()).get(kernel.as_bytes()).copied()
    }
}
