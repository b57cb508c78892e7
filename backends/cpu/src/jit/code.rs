//! A kernel's compiled code, loaded, with the entry of whichever form the compiler chose.

use understudy_ir::abi;

use super::loader::LoadedObject;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ExecutionMode {
    /// [`abi::WARP_LOOPS_ENTRY`]
    WarpLoops,
    /// [`abi::COROUTINE_ENTRY`]
    Coroutines,
    /// [`abi::FALLBACK_ENTRY`]
    Fallback,
}

pub struct CompiledCode {
    pub object: LoadedObject,
    pub mode: ExecutionMode,
    /// The address of the function that the mode names.
    pub entry: usize,
    /// What each warp needs. It is 0 for the SIMT fallback, whose frame is the interpreter's.
    pub frame_bytes: u64,
}

impl CompiledCode {
    /// # Safety
    /// The object must come from this build's compiler, which keeps to [`abi`].
    pub unsafe fn load(bytes: &[u8]) -> Result<CompiledCode, String> {
        const NO_ENTRY: &str = "the compiled object has no entry";
        let object = LoadedObject::load(bytes).map_err(|error| error.to_string())?;
        let entries = [
            (ExecutionMode::WarpLoops, abi::WARP_LOOPS_ENTRY),
            (ExecutionMode::Coroutines, abi::COROUTINE_ENTRY),
            (ExecutionMode::Fallback, abi::FALLBACK_ENTRY),
        ];
        let (mode, entry) =
            entries.into_iter().find_map(|(mode, name)| Some((mode, object.symbol(name)?))).ok_or(NO_ENTRY)?;
        let frame_bytes = match mode {
            ExecutionMode::Fallback => 0,
            // SAFETY: the ABI makes this symbol a `u64`, and the object is mapped.
            _ => unsafe { object.symbol(abi::FRAME_BYTES_SYMBOL).ok_or(NO_ENTRY)?.cast::<u64>().read() },
        };
        Ok(CompiledCode { object, mode, entry: entry as usize, frame_bytes })
    }
}
