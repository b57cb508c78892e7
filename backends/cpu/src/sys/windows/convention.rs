//! How compiled kernels are called, and call us: as on Linux, since they are the same objects.
//!
//! They touch each page of a large frame in turn, which is all that a Windows stack needs in order to grow.

/// The type of a compiled function with these parameters.
macro_rules! compiled_function {
    ($($parameter:ty),*) => { unsafe extern "sysv64" fn($($parameter),*) };
}

/// The address at which compiled code can call an `unsafe extern "C"` function with these parameters.
macro_rules! for_compiled_code {
    ($function:expr, ($($parameter:ident: $ty:ty),*) $(-> $result:ty)?) => {{
        unsafe extern "sysv64" fn adapter($($parameter: $ty),*) $(-> $result)? {
            let function: unsafe extern "C" fn($($ty),*) $(-> $result)? = $function;
            // SAFETY: the caller's promise is passed on with its arguments.
            unsafe { function($($parameter),*) }
        }
        adapter as *const () as u64
    }};
}

pub(crate) use {compiled_function, for_compiled_code};
