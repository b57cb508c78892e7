//! Modules, libraries and their kernels.
//!
//! A module is code placed in one context. A library is code that makes itself a module in each context that uses it.
//! Handles to kernels are made when first asked for, since a module may have thousands and a program use three.

mod code;
mod function;
mod library;
mod link;
mod occupancy;
#[cfg(test)]
pub(crate) mod tests;
mod variables;

use std::ffi::CStr;
use std::sync::Arc;

use cuda_types::*;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use understudy_backend::Address;

use crate::handle::{Kind, Object, object};
use crate::texture::{Reference, Usage};
use crate::{Context, Error, Live, LiveCheck, Result};
use code::Code;
pub use code::Image;
pub use function::{Function, KernelView};
pub use library::{Kernel, Library};
pub use link::Linker;
use variables::Variables;

pub struct Module {
    context: &'static Context,
    code: Arc<Code>,
    variables: Arc<Variables>,
    /// Set if the module is a library's, and so not the program's to unload.
    library: Option<Arc<library::Preferences>>,
    functions: Members<Function>,
    references: Members<Reference>,
}

object!(Module, CUmodule, Kind::Module, CUDA_ERROR_INVALID_HANDLE, retired = Module::retired);

impl Module {
    pub fn load(context: &'static Context, image: &Image) -> Result<Live<Self>> {
        Self::place(context.home(), Code::new(context.driver(), image)?, None)
    }

    fn place(context: &'static Context, code: Arc<Code>, library: Option<&Library>) -> Result<Live<Self>> {
        let variables = Arc::new(Variables::all(&code, context, library.map(|library| &library.managed))?);
        let library = library.map(|library| library.preferences.clone());
        let module = LiveCheck::register(Self {
            context,
            code,
            variables,
            library,
            functions: Members::default(),
            references: Members::default(),
        })?;
        context.adopt(&module);
        Ok(module)
    }

    fn retired(module: &LiveCheck<Self>) {
        // Pending kernels use the variables. A fault has dropped them already, and stays on record.
        if !module.variables.addresses.is_empty() {
            let _ = module.context.driver().synchronize();
        }
        module.context.disown(module);
        module.functions.abandon();
        module.references.abandon();
    }

    pub fn context(&self) -> &'static Context {
        self.context
    }

    pub fn function_count(&self) -> usize {
        self.code.kernel_count()
    }

    pub fn reference(&self, name: &CStr, usage: Usage) -> Result<Live<Reference>> {
        let has_usage = |&index: &usize| variables::reference_usage(&self.code.program.globals()[index]) == Some(usage);
        let absent = || Error::new(CUDA_ERROR_NOT_FOUND, format!("the module has no {usage:?} reference {name:?}"));
        let index = self.code.find_global(name).ok().filter(has_usage).ok_or_else(absent)?;
        self.references
            .get_or_register(index, || Reference::new(self.context, usage, Some(self.variables.addresses[index])))
    }

    /// A variable's address and size.
    pub fn variable(&self, name: &CStr) -> Result<(Address, u64)> {
        let index = self.code.find_global(name)?;
        Ok((self.variables.addresses[index], self.code.program.globals()[index].size))
    }
}

impl LiveCheck<Module> {
    pub fn unload(&self) -> Result {
        match self.library {
            Some(_) => Err(Error::new(CUDA_ERROR_NOT_PERMITTED, "a library's module is unloaded with the library")),
            None => self.retire(),
        }
    }

    pub fn function(&self, name: &CStr) -> Result<Live<Function>> {
        crate::require(!name.is_empty(), "the name is empty")?;
        let function = self.function_at(self.code.find_kernel(name)?)?;
        // A kernel that we cannot run says so when it is used. The runtime would blame the whole module for an error here.
        drop(function.view().load());
        Ok(function)
    }

    /// `index` is below [`Module::function_count`].
    pub fn function_at(&self, index: usize) -> Result<Live<Function>> {
        self.functions.get_or_register(index, || Function::new(self, index))
    }
}

/// The handles that an object gives out on demand and that die with it.
struct Members<T>(Mutex<Option<FxHashMap<usize, Live<T>>>>);

impl<T> Default for Members<T> {
    fn default() -> Self {
        Self(Mutex::new(Some(FxHashMap::default())))
    }
}

impl<T: Object> Members<T> {
    fn get_or_register(&self, index: usize, make: impl FnOnce() -> T) -> Result<Live<T>> {
        self.get_or_insert(index, || LiveCheck::register(make()))
    }

    fn get_or_insert(&self, key: usize, make: impl FnOnce() -> Result<Live<T>>) -> Result<Live<T>> {
        let mut members = self.0.lock();
        let members = members.as_mut().ok_or_else(|| Error::new(CUDA_ERROR_INVALID_HANDLE, "the code was unloaded"))?;
        if let Some(member) = members.get(&key) {
            return Ok(member.clone());
        }
        let member = make()?;
        members.insert(key, member.clone());
        Ok(member)
    }

    /// Lets go of those that have died by other means.
    fn prune(&self) {
        self.0.lock().iter_mut().for_each(|members| members.retain(|_, member| member.is_live()));
    }

    fn abandon(&self) {
        let members = self.0.lock().take();
        members.iter().flat_map(FxHashMap::values).for_each(|member| member.abandon());
    }
}
