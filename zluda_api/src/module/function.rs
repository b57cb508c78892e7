//! A kernel in one context, and its attributes.

use std::ffi::CStr;
use std::sync::{Arc, OnceLock};

use cuda_types::*;
use parking_lot::Mutex;
use understudy_backend::Address;
use understudy_ir::lower::{KernelInfo, Parameter};

use super::code::{Code, Loaded};
use super::library::Preferences;
use super::variables::Variables;
use super::{Kernel, Module};
use crate::device::limits;
use crate::handle::{Kind, Object, object};
use crate::launch::Staged;
use crate::{Context, Device, Error, Live, LiveCheck, Result, require};

/// No back end has a fixed register file. This many never limits a launch, in programs' own arithmetic either.
const NOMINAL_REGISTERS: u32 = 32;

/// The attributes that a program can set.
#[derive(Clone, Copy, Default)]
pub(super) struct Choices {
    dynamic_shared: Option<u32>,
    carveout: Option<i32>,
    /// A permission for launches with clusters. Generated code grants it on any device.
    large_clusters: Option<bool>,
}

impl Choices {
    pub fn or(self, other: Self) -> Self {
        Self {
            dynamic_shared: self.dynamic_shared.or(other.dynamic_shared),
            carveout: self.carveout.or(other.carveout),
            large_clusters: self.large_clusters.or(other.large_clusters),
        }
    }
}

pub struct Function {
    module: CUmodule,
    context: &'static Context,
    code: Arc<Code>,
    index: usize,
    variables: Arc<Variables>,
    choices: Mutex<Choices>,
    library: Option<Arc<Preferences>>,
    pub(super) kernel: OnceLock<CUkernel>,
    /// What `cuFuncSetBlockShape` and `cuParamSet*` have prepared for `cuLaunch`.
    pub staged: Mutex<Staged>,
}

object!(Function, CUfunction, Kind::Function, CUDA_ERROR_INVALID_HANDLE);

impl Function {
    pub(super) fn new(module: &LiveCheck<Module>, index: usize) -> Self {
        Self {
            module: module.handle(),
            context: module.context,
            code: module.code.clone(),
            index,
            variables: module.variables.clone(),
            choices: Mutex::default(),
            library: module.library.clone(),
            kernel: OnceLock::new(),
            staged: Mutex::default(),
        }
    }

    /// Wherever CUDA wants a function it also takes a library's kernel, which then means its function in `context`.
    pub fn resolve(handle: CUfunction, context: impl FnOnce() -> Result<&'static Context>) -> Result<Live<Self>> {
        match Kernel::table().get(handle.0) {
            Some(kernel) => kernel.function(context()?),
            None => LiveCheck::find(handle),
        }
    }

    /// The library's kernel that this stands for, or null.
    pub fn kernel(&self) -> CUkernel {
        self.kernel.get().copied().unwrap_or_default()
    }

    pub fn module(&self) -> CUmodule {
        self.module
    }

    pub fn context(&self) -> &'static Context {
        self.context
    }

    pub(crate) fn variable_addresses(&self) -> &Arc<[Address]> {
        &self.variables.addresses
    }

    pub fn info(&self) -> &KernelInfo {
        self.code.info(self.index)
    }

    pub(crate) fn loaded(&self) -> Result<&Loaded> {
        self.code.load(self.index, self.context.device().id())
    }

    pub fn view(&self) -> KernelView<'_> {
        let device = self.context.device();
        let inherited = self.library.as_ref().and_then(|all| all.lock().get(&(self.index, device.id())).copied());
        let choices = self.choices.lock().or(inherited.unwrap_or_default());
        KernelView { code: &self.code, index: self.index, device, choices }
    }

    pub fn set_attribute(&self, attribute: CUfunction_attribute, value: i32) -> Result {
        let choice = self.view().choose(attribute, value)?;
        let mut choices = self.choices.lock();
        *choices = choice.or(*choices);
        Ok(())
    }
}

/// What a function and a library's kernel have in common: one kernel on one device, with its attributes as they stand.
pub struct KernelView<'a> {
    pub(super) code: &'a Code,
    pub(super) index: usize,
    pub(super) device: &'static Device,
    pub(super) choices: Choices,
}

impl<'a> KernelView<'a> {
    pub fn name(&self) -> &'a CStr {
        self.code.name(self.index)
    }

    pub fn info(&self) -> &'a KernelInfo {
        self.code.info(self.index)
    }

    pub fn parameter(&self, index: usize) -> Result<Parameter> {
        self.info().parameters.get(index).copied().ok_or_else(|| Error::invalid_value("there is no such parameter"))
    }

    /// Eager loading is put off until someone could tell.
    pub fn is_loaded(&self) -> bool {
        self.code.is_loaded(self.index, self.device.id())
            || (self.device.driver().variables.eager_loading && self.load().is_ok())
    }

    pub fn load(&self) -> Result {
        self.loaded().map(drop)
    }

    pub(crate) fn loaded(&self) -> Result<&'a Loaded> {
        self.code.load(self.index, self.device.id())
    }

    pub(crate) fn max_threads(&self) -> u32 {
        let tuning = &self.info().tuning;
        let bound = tuning.max_threads.map(|sides| sides.into_iter().fold(1, u32::saturating_mul));
        bound.unwrap_or(u32::MAX).min(limits::THREADS_PER_BLOCK)
    }

    pub(crate) fn max_dynamic_shared(&self) -> Result<u32> {
        let unasked = limits::SHARED_BYTES.saturating_sub(self.loaded()?.shared_bytes);
        Ok(self.choices.dynamic_shared.unwrap_or(unasked))
    }

    pub fn attribute(&self, attribute: CUfunction_attribute) -> Result<i32> {
        require(attribute.0 < CU_FUNC_ATTRIBUTE_MAX.0, "unknown function attribute")?;
        let value = match attribute {
            CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK => self.max_threads(),
            CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES => self.loaded()?.shared_bytes,
            CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES => self.code.constant_bytes() as u32,
            CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES => self.loaded()?.local_bytes,
            CU_FUNC_ATTRIBUTE_NUM_REGS => self.info().tuning.max_registers.unwrap_or(u32::MAX).min(NOMINAL_REGISTERS),
            // CUB picks its tuning by this, and must pick the one that its kernels were compiled with.
            CU_FUNC_ATTRIBUTE_PTX_VERSION => self.info().architecture,
            CU_FUNC_ATTRIBUTE_BINARY_VERSION => self.device.capabilities().compute_capability.sm(),
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => self.max_dynamic_shared()?,
            CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => return Ok(self.choices.carveout.unwrap_or(-1)),
            CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET => self.info().tuning.needs_cluster.into(),
            CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED => self.choices.large_clusters.unwrap_or(false).into(),
            _ => 0,
        };
        Ok(value as i32)
    }

    /// Checks one attribute's new value.
    pub(super) fn choose(&self, attribute: CUfunction_attribute, value: i32) -> Result<Choices> {
        let mut choice = Choices::default();
        match attribute {
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => {
                let most = self.device.capabilities().multiprocessor.shared_bytes_per_block;
                let room = most.saturating_sub(self.loaded()?.shared_bytes);
                require(
                    u32::try_from(value).is_ok_and(|bytes| bytes <= room),
                    "a block cannot have that much shared memory",
                )?;
                choice.dynamic_shared = Some(value as u32);
            }
            CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => {
                require((-1..=100).contains(&value), "the carve-out is a percentage, or -1")?;
                choice.carveout = Some(value);
            }
            CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED => choice.large_clusters = Some(value != 0),
            CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH
            | CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT
            | CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH
            | CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE
            | CU_FUNC_ATTRIBUTE_SHARED_MEMORY_MODE => {
                require(value == 0, "the device has only this attribute's default")?
            }
            _ => return Err(Error::invalid_value("the attribute cannot be set")),
        }
        Ok(choice)
    }
}
