//! Libraries and their kernels, which belong to no context.

use std::ffi::CStr;
use std::sync::Arc;

use cuda_types::*;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use understudy_backend::{Address, DeviceId};

use super::code::Code;
use super::function::Choices;
use super::variables::Variables;
use super::{Function, Image, KernelView, Members, Module};
use crate::handle::{Kind, object};
use crate::{Context, Device, Driver, Error, Live, LiveCheck, Result};

/// What `cuKernelSetAttribute` has chosen, by kernel and device. A function's own choices come first.
pub(super) type Preferences = Mutex<FxHashMap<(usize, DeviceId), Choices>>;

pub struct Library {
    code: Arc<Code>,
    pub(super) managed: Variables,
    pub(super) preferences: Arc<Preferences>,
    kernels: Members<Kernel>,
    /// By the context's id, so that a context that is reset gets a fresh one.
    modules: Members<Module>,
}

object!(Library, CUlibrary, Kind::Library, CUDA_ERROR_INVALID_HANDLE, retired = Library::retired);

impl Library {
    pub fn load(driver: &'static Driver, image: &Image) -> Result<Live<Self>> {
        let code = Code::new(driver, image)?;
        let managed = Variables::managed(&code)?;
        let (kernels, modules) = Default::default();
        LiveCheck::register(Self { code, managed, preferences: Arc::default(), kernels, modules })
    }

    fn retired(library: &LiveCheck<Self>) {
        library.kernels.abandon();
        library.modules.abandon();
    }

    pub fn kernel_count(&self) -> usize {
        self.code.kernel_count()
    }

    pub fn module(&self, context: &'static Context) -> Result<Live<Module>> {
        let (context, mut is_new) = (context.home(), false);
        let module = self.modules.get_or_insert(context.id().0 as usize, || {
            is_new = true;
            Module::place(context, self.code.clone(), Some(self))
        });
        if is_new {
            self.modules.prune();
        }
        module
    }

    /// A managed variable's address and size.
    pub fn managed_variable(&self, name: &CStr) -> Result<(Address, u64)> {
        let index = self.code.find_global(name)?;
        match self.managed.addresses[index] {
            0 => Err(Error::new(CUDA_ERROR_NOT_FOUND, format!("{name:?} is not a managed variable"))),
            address => Ok((address, self.code.program.globals()[index].size)),
        }
    }
}

pub struct Kernel {
    library: Live<Library>,
    index: usize,
}

object!(Kernel, CUkernel, Kind::Kernel, CUDA_ERROR_INVALID_HANDLE);

impl Kernel {
    pub fn named(library: &Live<Library>, name: &CStr) -> Result<Live<Self>> {
        Self::at(library, library.code.find_kernel(name)?)
    }

    /// `index` is below [`Library::kernel_count`].
    pub fn at(library: &Live<Library>, index: usize) -> Result<Live<Self>> {
        library.kernels.get_or_register(index, || Self { library: library.clone(), index })
    }

    pub fn library(&self) -> &Live<Library> {
        &self.library
    }

    pub fn view(&self, device: &'static Device) -> KernelView<'_> {
        let choices = self.library.preferences.lock().get(&(self.index, device.id())).copied().unwrap_or_default();
        KernelView { code: &self.library.code, index: self.index, device, choices }
    }

    pub fn set_attribute(&self, device: &'static Device, attribute: CUfunction_attribute, value: i32) -> Result {
        let choice = self.view(device).choose(attribute, value)?;
        let mut preferences = self.library.preferences.lock();
        let choices = preferences.entry((self.index, device.id())).or_default();
        *choices = choice.or(*choices);
        Ok(())
    }
}

impl LiveCheck<Kernel> {
    pub fn function(&self, context: &'static Context) -> Result<Live<Function>> {
        let function = self.library.module(context)?.function_at(self.index)?;
        function.kernel.get_or_init(|| self.handle());
        Ok(function)
    }
}
