//! How compiled kernels call the C library: as C does.

/// The address at which compiled code can call an `unsafe extern "C"` function with these parameters.
macro_rules! for_compiled_code {
    ($function:expr, ($($parameter:ident: $ty:ty),*) $(-> $result:ty)?) => {
        $function as unsafe extern "C" fn($($ty),*) $(-> $result)? as *const () as u64
    };
}

pub(crate) use for_compiled_code;
