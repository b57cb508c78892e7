//! The command's only use of LLVM. A build without the `jit` feature refuses every request.

pub use compiler::{assembly, compile, llvm_ir};

#[cfg(feature = "jit")]
mod compiler {
    use understudy_ir::Request;
    use understudy_llvm::{Error, Output};

    pub fn compile(request: &[u8]) -> Result<Vec<u8>, String> {
        let request = Request::from_bytes(request).map_err(|error| Error::BadRequest(error.to_string()).to_string())?;
        emit(&request, Output::Object)
    }

    pub fn llvm_ir(request: &Request) -> Result<String, String> {
        text(request, Output::Llvm)
    }

    pub fn assembly(request: &Request) -> Result<String, String> {
        text(request, Output::Assembly)
    }

    fn text(request: &Request, output: Output) -> Result<String, String> {
        Ok(String::from_utf8_lossy(&emit(request, output)?).trim_end_matches('\0').to_owned())
    }

    fn emit(request: &Request, output: Output) -> Result<Vec<u8>, String> {
        crate::sys::load_llvm(request.target)?;
        understudy_llvm::emit(request, output).map_err(|error| error.to_string())
    }
}

#[cfg(not(feature = "jit"))]
mod compiler {
    pub use self::{refuse as assembly, refuse as compile, refuse as llvm_ir};

    pub fn refuse<Input: ?Sized, Output>(_: &Input) -> Result<Output, String> {
        Err("this build of understudy has no compiler, since its `jit` feature is off".into())
    }
}
