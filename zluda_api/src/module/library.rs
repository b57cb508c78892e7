//! Libraries and their kernels, which belong to no context.

use std::ffi::CStr;
use std::sync::Arc;

use cuda_types::*;
use understudy_backend::Address;

use super::code::LinkedCode;
use super::function::ModuleInstance;
use super::members::Members;
use super::variables::Variables;
use super::view::{KernelSettings, LibrarySettings};
use super::{Function, Image, KernelView, Module};
use crate::handle::{HandleKind, Object, object};
use crate::{Context, Device, Driver, Error, Live, LiveCheck, Result};

pub struct Library {
    code: Arc<LinkedCode>,
    managed: Variables,
    settings: Arc<LibrarySettings>,
    kernels: Members<Kernel>,
    /// By the context's id, so that a context that is reset gets a fresh one.
    modules: Members<Module>,
}

object!(Library, CUlibrary, HandleKind::Library, CUDA_ERROR_INVALID_HANDLE, retired = Library::retired);

impl Library {
    pub fn load(driver: &'static Driver, image: &Image) -> Result<Live<Self>> {
        let code = LinkedCode::new(driver, image)?;
        let managed = Variables::managed(&code)?;
        LiveCheck::register(Self {
            code,
            managed,
            settings: Arc::default(),
            kernels: Members::default(),
            modules: Members::default(),
        })
    }

    fn retired(library: &LiveCheck<Self>) {
        library.kernels.abandon();
        library.modules.abandon();
    }

    pub fn kernel_count(&self) -> usize {
        self.code.kernel_count()
    }

    /// The library's module in `context`, which is made at first use.
    pub fn module(&self, context: &'static Context) -> Result<Live<Module>> {
        let context = context.resource_owner();
        let mut is_new = false;
        let module = self.modules.get_or_insert(context.id().0 as usize, || {
            is_new = true;
            let variables = Arc::new(Variables::all(&self.code, context, Some(&self.managed))?);
            let library = Some(self.settings.clone());
            Module::register(ModuleInstance { context, code: self.code.clone(), variables, library })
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

object!(Kernel, CUkernel, HandleKind::Kernel, CUDA_ERROR_INVALID_HANDLE);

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
        let settings = self.library.settings.lock().get(&(self.index, device.id())).copied().unwrap_or_default();
        KernelView { code: &self.library.code, index: self.index, device, context: None, settings }
    }

    pub fn set_attribute(&self, device: &'static Device, attribute: CUfunction_attribute, value: i32) -> Result {
        self.view(device).parse_setting(attribute, value).map(|change| self.apply(device, change))
    }

    pub fn set_cache_preference(&self, device: &Device, cache: CUfunc_cache) -> Result {
        KernelSettings::preferring(cache).map(|change| self.apply(device, change))
    }

    fn apply(&self, device: &Device, change: KernelSettings) {
        let mut all = self.library.settings.lock();
        let settings = all.entry((self.index, device.id())).or_default();
        *settings = change.or(*settings);
    }
}

impl LiveCheck<Kernel> {
    pub fn function(&self, context: &'static Context) -> Result<Live<Function>> {
        let function = self.library.module(context)?.function_at(self.index)?;
        function.kernel.get_or_init(|| self.handle());
        Ok(function)
    }
}

impl Function {
    /// Wherever CUDA wants a function it also takes a library's kernel, which then means its function in `context`.
    pub fn resolve(handle: CUfunction, context: impl FnOnce() -> Result<&'static Context>) -> Result<Live<Self>> {
        match Kernel::table().get(handle.0) {
            Some(kernel) => kernel.function(context()?),
            None => LiveCheck::find(handle),
        }
    }
}
