//! A driver as a value: one function for each row of the table of entry points.

use std::ops::Deref;
use std::sync::OnceLock;

use cuda_types::*;

macro_rules! api {
    ($($symbol:ident $columns:tt ($($parameter:ident: $ty:ty),*);)*) => {
        /// The fields are in the order of [`ENTRY_POINTS`].
        #[repr(C)]
        #[derive(Copy)]
        pub struct Api {
            $(pub $symbol: unsafe extern "system" fn($($ty),*) -> CUresult),*
        }
    };
}

entry_points!(api);

pub const ROWS: usize = size_of::<Api>() / size_of::<usize>();

/// Deriving this would check each field's type, which is slow to compile.
impl Clone for Api {
    fn clone(&self) -> Self {
        *self
    }
}

impl Api {
    /// # Safety
    /// Each address must be that of a function which can be called with the entry point's signature.
    pub unsafe fn from_addresses(mut address: impl FnMut(&EntryPoint) -> *mut c_void) -> Self {
        let addresses: [*mut c_void; ROWS] = std::array::from_fn(|row| address(&ENTRY_POINTS[row]));
        // SAFETY: the two have one layout, and the caller vouches for the functions.
        unsafe { std::mem::transmute(addresses) }
    }

    /// The function in a row of [`ENTRY_POINTS`].
    pub fn address(&self, row: usize) -> *mut c_void {
        // SAFETY: the two have one layout.
        let addresses = unsafe { &*std::ptr::from_ref(self).cast::<[*mut c_void; ROWS]>() };
        addresses[row]
    }
}

/// What a layer passes calls on to.
pub struct Below(OnceLock<Api>);

impl Below {
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    pub fn set(&self, api: &Api) {
        self.0.get_or_init(|| *api);
    }
}

impl Deref for Below {
    type Target = Api;

    #[inline]
    fn deref(&self) -> &Api {
        self.0.get().expect("a layer is installed before it is called")
    }
}

/// `call!(BELOW.cuInit(0))`.
macro_rules! call {
    ($api:ident.$symbol:ident($($argument:expr),*)) => {
        // SAFETY: a layer passes on the program's arguments, or else handles that are alive and pointers to its locals.
        unsafe { ($api.$symbol)($($argument),*) }
    };
}

/// `ask!(cuCtxGetCurrent(_))` or `ask!(cuStreamGetCtx(stream, _))`: the driver's answer, in the place of the `_`.
macro_rules! ask {
    ($symbol:ident(_ $(, $after:expr)*)) => { $crate::api::ask!(@ $symbol [] [$($after),*]) };
    ($symbol:ident($before:expr, _)) => { $crate::api::ask!(@ $symbol [$before] []) };
    (@ $symbol:ident [$($before:expr)?] [$($after:expr),*]) => {{
        let (driver, mut answer) = (&$crate::DRIVER, Default::default());
        let result = $crate::api::call!(driver.$symbol($($before,)? &raw mut answer $(, $after)*));
        (result == CUDA_SUCCESS).then_some(answer)
    }};
}

/// Puts this module's functions in the places of those with the same names.
macro_rules! replace {
    ($api:ident: $($symbol:ident)*) => { $($api.$symbol = $symbol;)* };
}

pub(crate) use {ask, call, replace};
