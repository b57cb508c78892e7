//! A driver as a value, with one function for each row of the table of entry points, and the means to intercept those.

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

/// The number of entry points.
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
        // SAFETY: `Api` is `repr(C)` and consists of `ROWS` function pointers, and each address is a function of its
        // field's type.
        unsafe { std::mem::transmute(addresses) }
    }

    /// The function in a row of [`ENTRY_POINTS`].
    pub fn address(&self, row: usize) -> *mut c_void {
        // SAFETY: `Api` is `repr(C)` and consists of `ROWS` function pointers.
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

/// Defines functions with the signatures of entry points. Each body is given a closure that forwards the call, with its
/// arguments unchanged, to the function of the same name in a [`Below`]:
///
/// ```text
/// interceptors! { BELOW;
///     fn cuMemRelease(handle: u64) |forward| { ledger::freeing(AllocationKey::Physical(handle), forward) }
/// }
/// ```
///
/// That is the only call which the macro makes safe. Any other call of the driver needs an `unsafe` block of its own.
macro_rules! interceptors {
    ($below:ident; $(fn $symbol:ident($($parameter:ident: $ty:ty),* $(,)?) |$forward:ident| $body:block)*) => {
        $(unsafe extern "system" fn $symbol($($parameter: $ty),*) -> CUresult {
            // SAFETY: the function below has the same contract as this one, and gets the same arguments.
            let $forward = || unsafe { ($below.$symbol)($($parameter),*) };
            $body
        })*
    };
}

/// Puts the calling module's functions in the places of those with the same names.
macro_rules! replace {
    ($api:ident: $($symbol:ident)*) => { $($api.$symbol = $symbol;)* };
}

pub(crate) use {interceptors, replace};
