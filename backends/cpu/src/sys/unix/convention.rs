//! How compiled kernels are called, and call us: as C does.

/// The type of a compiled function with these parameters.
macro_rules! compiled_function {
    ($($parameter:ty),*) => { unsafe extern "C" fn($($parameter),*) };
}

/// The address at which compiled code can call an `unsafe extern "C"` function with these parameters.
macro_rules! for_compiled_code {
    ($function:expr, ($($parameter:ident: $ty:ty),*) $(-> $result:ty)?) => {
        $function as unsafe extern "C" fn($($ty),*) $(-> $result)? as *const () as u64
    };
}

pub(crate) use {compiled_function, for_compiled_code};
