//! Function multiversioning: the library is built for every x86-64, but the interpreter's loops should use AVX2.

use understudy_ir::Target;

/// One function, compiled for any CPU and for one with wide vectors. On Arm the two are the same.
#[derive(Clone, Copy)]
pub struct Multiversioned<F> {
    pub baseline: F,
    pub wide: F,
}

impl<F: Copy> Multiversioned<F> {
    pub const fn same(function: F) -> Self {
        Multiversioned { baseline: function, wide: function }
    }

    /// `target` must be one that this CPU can run.
    pub fn pick(self, target: Option<Target>) -> F {
        if target.is_some() { self.wide } else { self.baseline }
    }
}

/// A [`Multiversioned`] unsafe function with these parameters and this body, in which `WIDE` says which version it is.
///
/// The body is an unsafe block. It may rely on its lane vectors having the types that it was chosen for.
macro_rules! multiversion {
    (|$($param:tt: $ty:ty),*| -> $result:ty $body:block) => {{
        unsafe fn baseline($($param: $ty),*) -> $result {
            #[allow(dead_code, reason = "most bodies are the same in both versions")]
            const WIDE: bool = false;
            // SAFETY: the decoder gives it only lane vectors of the types that it was chosen for.
            unsafe { $body }
        }
        #[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma,bmi1,bmi2,lzcnt,popcnt"))]
        unsafe fn wide($($param: $ty),*) -> $result {
            #[allow(dead_code, reason = "most bodies are the same in both versions")]
            const WIDE: bool = true;
            // SAFETY: the decoder gives it only lane vectors of the types that it was chosen for, and picks it only on
            // a CPU that has these features.
            unsafe { $body }
        }
        $crate::interpreter::multiversion::Multiversioned::<unsafe fn($($ty),*) -> $result> { baseline, wide }
    }};
}
pub(super) use multiversion;
