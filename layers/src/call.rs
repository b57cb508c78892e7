//! A call that is under way, as the trace and the summary see it.

use crate::entry_point::EntryPointInfo;
use crate::entry_point::values::Values;
use crate::kernels::KernelInfo;

/// Holding one proves that its arguments belong to its entry point, and that the program's pointers are still valid.
pub struct InterceptedCall<'a> {
    info: &'static EntryPointInfo,
    arguments: Values<'a>,
    /// On the clock of `sys::now`.
    pub began: u64,
    /// What a launch runs.
    pub kernel: Option<&'static KernelInfo>,
}

impl<'a> InterceptedCall<'a> {
    /// # Safety
    /// For `'a`, `arguments` point to the arguments of a call that keeps the contract of the entry point in `row`.
    #[inline]
    pub unsafe fn new(row: usize, arguments: &'a [*const u8]) -> Self {
        let info = EntryPointInfo::of(row);
        // SAFETY: the parameters are those of the entry point that the arguments are for.
        let arguments = unsafe { Values::of_arguments(&info.parameters, arguments) };
        Self { info, arguments, began: 0, kernel: None }
    }

    #[inline]
    pub fn info(&self) -> &'static EntryPointInfo {
        self.info
    }

    #[inline]
    pub fn arguments(&self) -> Values<'a> {
        self.arguments
    }
}
