//! How compiled kernels call the C library: by the System V convention, since they are the same objects as on Linux.
//!
//! They touch each page of a large frame in turn, which is all that a Windows stack needs in order to grow.

/// The address at which compiled code can call an `unsafe extern "C"` function with these parameters.
macro_rules! for_compiled_code {
    ($function:expr, ($($parameter:ident: $ty:ty),*) $(-> $result:ty)?) => {{
        unsafe extern "sysv64" fn adapter($($parameter: $ty),*) $(-> $result)? {
            let function: unsafe extern "C" fn($($ty),*) $(-> $result)? = $function;
            // SAFETY: the adapter has the function's own contract, and passes its arguments on unchanged.
            unsafe { function($($parameter),*) }
        }
        adapter as *const () as u64
    }};
}

pub(crate) use for_compiled_code;
