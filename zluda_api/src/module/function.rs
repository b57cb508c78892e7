//! A kernel in one context: `CUfunction`.

use std::sync::{Arc, OnceLock};

use cuda_types::*;
use parking_lot::Mutex;
use understudy_backend::Address;
use understudy_ir::lower::KernelInfo;

use super::code::{LinkedCode, LoadedKernel};
use super::variables::Variables;
use super::view::{KernelSettings, KernelView, LibrarySettings};
use crate::handle::{HandleKind, object};
use crate::launch::StagedLaunch;
use crate::{Context, Result};

/// Code with its variables in one context: what a module shares with its functions.
#[derive(Clone)]
pub(super) struct ModuleInstance {
    pub context: &'static Context,
    pub code: Arc<LinkedCode>,
    pub variables: Arc<Variables>,
    /// Set if the module is a library's.
    pub library: Option<Arc<LibrarySettings>>,
}

pub struct Function {
    module: CUmodule,
    instance: ModuleInstance,
    index: usize,
    settings: Mutex<KernelSettings>,
    pub(super) kernel: OnceLock<CUkernel>,
    /// What `cuFuncSetBlockShape` and `cuParamSet*` have prepared for `cuLaunch`.
    pub staged: Mutex<StagedLaunch>,
}

object!(Function, CUfunction, HandleKind::Function, CUDA_ERROR_INVALID_HANDLE);

impl Function {
    pub(super) fn new(module: CUmodule, instance: ModuleInstance, index: usize) -> Self {
        Self { module, instance, index, settings: Mutex::default(), kernel: OnceLock::new(), staged: Mutex::default() }
    }

    /// The library's kernel that this stands for, or null.
    pub fn kernel(&self) -> CUkernel {
        self.kernel.get().copied().unwrap_or_default()
    }

    pub fn module(&self) -> CUmodule {
        self.module
    }

    pub fn context(&self) -> &'static Context {
        self.instance.context
    }

    pub(crate) fn variable_addresses(&self) -> &Arc<[Address]> {
        &self.instance.variables.addresses
    }

    pub fn info(&self) -> &KernelInfo {
        self.instance.code.info(self.index)
    }

    pub(crate) fn loaded(&self) -> Result<&LoadedKernel> {
        self.instance.code.load(self.index, self.instance.context.device_id())
    }

    pub fn view(&self) -> KernelView<'_> {
        let device = self.instance.context.device();
        let inherited =
            self.instance.library.as_ref().and_then(|all| all.lock().get(&(self.index, device.id())).copied());
        let settings = self.settings.lock().or(inherited.unwrap_or_default());
        KernelView { code: &self.instance.code, index: self.index, device, context: Some(self.context()), settings }
    }

    pub fn set_attribute(&self, attribute: CUfunction_attribute, value: i32) -> Result {
        self.view().parse_setting(attribute, value).map(|change| self.apply(change))
    }

    pub fn set_cache_preference(&self, cache: CUfunc_cache) -> Result {
        KernelSettings::preferring(cache).map(|change| self.apply(change))
    }

    fn apply(&self, change: KernelSettings) {
        let mut settings = self.settings.lock();
        *settings = change.or(*settings);
    }
}
