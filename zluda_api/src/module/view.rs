//! A kernel on one device, with its attributes.

use std::ffi::CStr;

use cuda_types::*;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use understudy_backend::DeviceId;
use understudy_ir::lower::{KernelInfo, Parameter};

use super::code::{LinkedCode, LoadedKernel};
use super::registers;
use crate::device::limits;
use crate::{Context, Device, Error, Result, require};

/// For a kernel whose image states no count. This many never limits a launch, in programs' own arithmetic either.
const NOMINAL_REGISTERS: u32 = 32;

/// The attributes that a program can set.
#[derive(Clone, Copy, Default)]
pub(super) struct KernelSettings {
    dynamic_shared: Option<u32>,
    carveout: Option<i32>,
    cache: Option<CUfunc_cache>,
    /// A permission for launches with clusters. Generated code grants it on any device.
    large_clusters: Option<bool>,
}

impl KernelSettings {
    pub fn preferring(cache: CUfunc_cache) -> Result<Self> {
        require(cache.name().is_some(), "unknown cache preference")?;
        Ok(Self { cache: Some(cache), ..Self::default() })
    }

    /// These settings, with `other`'s where these have none.
    pub fn or(self, other: Self) -> Self {
        Self {
            dynamic_shared: self.dynamic_shared.or(other.dynamic_shared),
            carveout: self.carveout.or(other.carveout),
            cache: self.cache.or(other.cache),
            large_clusters: self.large_clusters.or(other.large_clusters),
        }
    }
}

/// What `cuKernelSetAttribute` has chosen, by kernel and device. A function's own settings come first.
pub(super) type LibrarySettings = Mutex<FxHashMap<(usize, DeviceId), KernelSettings>>;

/// What a function and a library's kernel have in common: one kernel on one device, with its attributes as they stand.
pub struct KernelView<'a> {
    pub(super) code: &'a LinkedCode,
    pub(super) index: usize,
    pub(super) device: &'static Device,
    /// A function's. A library's kernel has none.
    pub(super) context: Option<&'static Context>,
    pub(super) settings: KernelSettings,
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

    /// Under eager loading, a kernel is loaded when this is first asked, since only then could the program tell.
    pub fn is_loaded(&self) -> bool {
        self.code.is_loaded(self.index, self.device.id())
            || (self.code.driver.variables.eager_loading && self.load().is_ok())
    }

    pub fn load(&self) -> Result {
        self.loaded().map(drop)
    }

    pub(crate) fn loaded(&self) -> Result<&'a LoadedKernel> {
        self.code.load(self.index, self.device.id())
    }

    /// The largest block that the kernel's launch bounds allow.
    pub(crate) fn thread_bound(&self) -> u32 {
        self.info().tuning.max_threads.map_or(limits::THREADS_PER_BLOCK, thread_count)
    }

    /// The largest block that can be launched.
    pub(crate) fn max_threads(&self) -> u32 {
        self.thread_bound().min(registers::max_threads(self.registers()))
    }

    /// Those of each thread. The cubin may have been built from another version of the kernel than the PTX that runs,
    /// so its count is held to what the directives in that PTX would make the assembler keep to.
    pub(super) fn registers(&self) -> u32 {
        let tuning = &self.info().tuning;
        let bound = tuning.max_threads.or(tuning.required_threads).map(thread_count);
        let most = tuning.max_registers.or(bound.map(registers::max_registers)).unwrap_or(u32::MAX);
        self.code.stated_registers(self.index).unwrap_or(NOMINAL_REGISTERS).min(most)
    }

    /// Refuses a block whose registers would not fit a multiprocessor. The count is looked up only if it can matter.
    pub(crate) fn check_registers(&self, threads: u32) -> Result {
        let tuning = &self.info().tuning;
        let was_compiled_to_fit = tuning.max_threads.is_some() && tuning.max_registers.is_none();
        if threads <= registers::ALWAYS_FITTING_THREADS || was_compiled_to_fit {
            return Ok(());
        }
        let count = self.registers();
        let most = registers::max_threads(count);
        if threads <= most {
            return Ok(());
        }
        let reason = format!("the kernel has {count} registers a thread, which allows {most} threads, not {threads}");
        Err(Error::new(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, reason))
    }

    /// The percentage of a multiprocessor's shared memory that the kernel would rather have than L1 cache. Its
    /// carve-out comes first, then its cache preference, and then its context's.
    pub(super) fn preferred_shared_percent(&self) -> u32 {
        if let Some(percent) = self.settings.carveout.and_then(|percent| percent.try_into().ok()) {
            return percent;
        }
        let own = self.settings.cache.filter(|&cache| cache != CU_FUNC_CACHE_PREFER_NONE);
        match own.or_else(|| Some(self.context?.settings().cache)) {
            Some(CU_FUNC_CACHE_PREFER_L1) => 0,
            Some(CU_FUNC_CACHE_PREFER_EQUAL) => 50,
            _ => 100,
        }
    }

    pub(crate) fn max_dynamic_shared(&self) -> Result<u32> {
        let without_opt_in = limits::SHARED_BYTES.saturating_sub(self.loaded()?.shared_bytes);
        Ok(self.settings.dynamic_shared.unwrap_or(without_opt_in))
    }

    pub fn attribute(&self, attribute: CUfunction_attribute) -> Result<i32> {
        require(attribute.0 < CU_FUNC_ATTRIBUTE_MAX.0, "unknown function attribute")?;
        let value = match attribute {
            CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK => self.max_threads(),
            CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES => self.loaded()?.shared_bytes,
            CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES => self.code.constant_bytes() as u32,
            CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES => self.loaded()?.local_bytes,
            CU_FUNC_ATTRIBUTE_NUM_REGS => self.registers(),
            // CUB picks its tuning by this, and must pick the one that its kernels were compiled with.
            CU_FUNC_ATTRIBUTE_PTX_VERSION => self.info().architecture,
            CU_FUNC_ATTRIBUTE_BINARY_VERSION => self.device.capabilities().compute_capability.sm(),
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => self.max_dynamic_shared()?,
            CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => return Ok(self.settings.carveout.unwrap_or(-1)),
            CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET => self.info().tuning.needs_cluster.into(),
            CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED => self.settings.large_clusters.unwrap_or(false).into(),
            _ => 0,
        };
        Ok(value as i32)
    }

    /// Validates one attribute's new value, and gives settings that hold only that.
    pub(super) fn parse_setting(&self, attribute: CUfunction_attribute, value: i32) -> Result<KernelSettings> {
        let mut change = KernelSettings::default();
        match attribute {
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => {
                let most = self.device.capabilities().multiprocessor.shared_bytes_per_block;
                let room = most.saturating_sub(self.loaded()?.shared_bytes);
                require(
                    u32::try_from(value).is_ok_and(|bytes| bytes <= room),
                    "a block cannot have that much shared memory",
                )?;
                change.dynamic_shared = Some(value as u32);
            }
            CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => {
                require((-1..=100).contains(&value), "the carve-out is a percentage, or -1")?;
                change.carveout = Some(value);
            }
            CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED => change.large_clusters = Some(value != 0),
            CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH
            | CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT
            | CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH
            | CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE
            | CU_FUNC_ATTRIBUTE_SHARED_MEMORY_MODE => {
                require(value == 0, "the device has only this attribute's default")?
            }
            _ => return Err(Error::invalid_value("the attribute cannot be set")),
        }
        Ok(change)
    }
}

/// The threads in a block with these sides, up to the most that a block can have.
fn thread_count(sides: [u32; 3]) -> u32 {
    sides.into_iter().fold(1, u32::saturating_mul).min(limits::THREADS_PER_BLOCK)
}
