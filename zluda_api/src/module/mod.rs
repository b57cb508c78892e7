//! Modules, libraries and their kernels.
//!
//! A module is code placed in one context. A library is code that makes itself a module in each context that uses it.
//! Handles to kernels are made when first asked for, since a module may have thousands and a program use three.

mod code;
mod cubin;
mod function;
mod library;
mod link;
mod members;
mod occupancy;
mod registers;
#[cfg(test)]
pub(crate) mod tests;
mod variables;
mod view;

use std::ffi::CStr;
use std::sync::Arc;

use cuda_types::*;
use understudy_backend::Address;

use crate::handle::{HandleKind, object};
use crate::texture::{ImageKind, ImageReference};
use crate::{Context, Error, Live, LiveCheck, Result, require};
pub use code::Image;
use code::LinkedCode;
pub use function::Function;
use function::ModuleInstance;
pub use library::{Kernel, Library};
pub use link::Linker;
use members::Members;
use variables::Variables;
pub use view::KernelView;

pub struct Module {
    instance: ModuleInstance,
    functions: Members<Function>,
    references: Members<ImageReference>,
}

object!(Module, CUmodule, HandleKind::Module, CUDA_ERROR_INVALID_HANDLE, retired = Module::retired);

impl Module {
    pub fn load(context: &'static Context, image: &Image) -> Result<Live<Self>> {
        let code = LinkedCode::new(context.driver(), image)?;
        let context = context.resource_owner();
        let variables = Arc::new(Variables::all(&code, context, None)?);
        Self::register(ModuleInstance { context, code, variables, library: None })
    }

    fn register(instance: ModuleInstance) -> Result<Live<Self>> {
        let context = instance.context;
        let module =
            LiveCheck::register(Self { instance, functions: Members::default(), references: Members::default() })?;
        context.adopt(&module);
        Ok(module)
    }

    fn retired(module: &LiveCheck<Self>) {
        // Pending kernels use the variables. A fault has dropped them already, and stays on record.
        if !module.instance.variables.addresses.is_empty() {
            let _ = module.instance.context.driver().synchronize();
        }
        module.instance.context.disown(module);
        module.functions.abandon();
        module.references.abandon();
    }

    pub fn context(&self) -> &'static Context {
        self.instance.context
    }

    pub fn function_count(&self) -> usize {
        self.instance.code.kernel_count()
    }

    pub fn reference(&self, name: &CStr, kind: ImageKind) -> Result<Live<ImageReference>> {
        let ModuleInstance { context, code, .. } = &self.instance;
        let has_kind = |&index: &usize| variables::reference_kind(&code.program.globals()[index]) == Some(kind);
        let absent = || Error::new(CUDA_ERROR_NOT_FOUND, format!("the module has no {kind:?} reference {name:?}"));
        let index = code.find_global(name).ok().filter(has_kind).ok_or_else(absent)?;
        let variable = self.instance.variables.addresses[index];
        // SAFETY: a reference's variable has a descriptor's size, and the reference's handle ends with the module.
        self.references.get_or_register(index, || unsafe { ImageReference::in_module(context, kind, variable) })
    }

    /// A variable's address and size.
    pub fn variable(&self, name: &CStr) -> Result<(Address, u64)> {
        let index = self.instance.code.find_global(name)?;
        Ok((self.instance.variables.addresses[index], self.instance.code.program.globals()[index].size))
    }
}

impl LiveCheck<Module> {
    pub fn unload(&self) -> Result {
        match self.instance.library {
            Some(_) => Err(Error::new(CUDA_ERROR_NOT_PERMITTED, "a library's module is unloaded with the library")),
            None => self.retire(),
        }
    }

    pub fn function(&self, name: &CStr) -> Result<Live<Function>> {
        require(!name.is_empty(), "the name is empty")?;
        let function = self.function_at(self.instance.code.find_kernel(name)?)?;
        // A kernel that we cannot run fails when it is used. For an error here, the runtime would blame the module.
        drop(function.view().load());
        Ok(function)
    }

    /// `index` is below [`Module::function_count`].
    pub fn function_at(&self, index: usize) -> Result<Live<Function>> {
        self.functions.get_or_register(index, || Function::new(self.handle(), self.instance.clone(), index))
    }
}
