//! Launches as work for the pool.

use std::sync::Arc;

use understudy_backend::{Error, Kernel, Result};
use understudy_options::Options;

pub struct Launcher;

impl Launcher {
    pub fn new(_options: &Options, _threads: u32) -> Self {
        Self
    }

    pub fn load(&self, _kernel: understudy_ir::Kernel) -> Result<Arc<dyn Kernel>> {
        Err(Error::Unsupported("running kernels"))
    }
}
