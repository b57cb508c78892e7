//! Lane vectors, which hold one value for each lane of a warp, and masks, which hold one bit for each.
//!
//! This is how a back end that runs kernels on the host keeps a warp's values, and how it shows them to
//! [hooks](crate::hooks). The layout is that of [`understudy_ir::abi`]: values are packed by their type, and a vector
//! of predicates is one `u32`. Inactive lanes hold unspecified values.

use understudy_ir::{LANES, Type};

/// An integer that holds one lane of a lane vector.
pub trait Lane: Copy + Default + PartialEq + sealed::Sealed + 'static {
    const TYPE: Type;
    /// Truncates.
    fn from_bits(bits: u64) -> Self;
    /// Zero-extends.
    fn bits(self) -> u64;
}

mod sealed {
    /// Unsafe code trusts [`Lane::TYPE`](super::Lane::TYPE), so no other crate may implement that trait.
    pub trait Sealed {}
}

macro_rules! impl_lane {
    ($($int:ident $ty:ident),*) => {$(
        impl sealed::Sealed for $int {}

        impl Lane for $int {
            const TYPE: Type = Type::$ty;

            #[inline(always)]
            fn from_bits(bits: u64) -> Self {
                bits as $int
            }

            #[inline(always)]
            fn bits(self) -> u64 {
                self.into()
            }
        }
    )*};
}

impl_lane!(u8 B8, u16 B16, u32 B32, u64 B64);

/// Evaluates `$body` with `$lane` naming the [`Lane`] of a type other than `B1`. A list narrows the types that can
/// occur.
#[macro_export]
macro_rules! with_lane {
    ($ty:expr, $lane:ident => $body:expr) => {
        $crate::with_lane!($ty, [B8 u8, B16 u16, B32 u32, B64 u64], $lane => $body)
    };
    ($ty:expr, [$($variant:ident $int:ident),*], $lane:ident => $body:expr) => {
        match $ty {
            $(understudy_ir::Type::$variant => {
                type $lane = $int;
                $body
            })*
            other => unreachable!("the verifier refuses {other} here"),
        }
    };
}

/// The lanes of a mask, lowest first.
#[inline(always)]
pub fn lanes_of(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        // The remainder changes nothing, but spares callers their bounds checks.
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % LANES)?;
        mask &= mask - 1;
        Some(lane)
    })
}

/// The lanes of a mask, highest first.
#[inline(always)]
pub fn lanes_downward(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = mask.checked_ilog2()?;
        mask ^= 1 << lane;
        Some(lane as usize)
    })
}

/// The address of a lane vector, whose type the holder knows.
///
/// # Safety
/// Every method needs the address to be aligned for, and to hold, a vector of the type that the call names. For as long
/// as a method's result lives, nothing else may write the vector, nor read it if the result is mutable.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct LaneVector(pub *mut u8);

#[expect(clippy::missing_safety_doc, reason = "the type states the one contract of all its methods")]
impl LaneVector {
    #[inline(always)]
    pub unsafe fn lanes<'a, T: Lane>(self) -> &'a [T; LANES] {
        // SAFETY: the address holds `LANES` aligned values of `T`, which nothing writes meanwhile.
        unsafe { &*self.0.cast() }
    }

    #[inline(always)]
    pub unsafe fn lanes_mut<'a, T: Lane>(self) -> &'a mut [T; LANES] {
        // SAFETY: the address holds `LANES` aligned values of `T`, which nothing else uses meanwhile.
        unsafe { &mut *self.0.cast() }
    }

    #[inline(always)]
    pub unsafe fn predicates(self) -> u32 {
        // SAFETY: a vector of predicates is one aligned `u32`.
        unsafe { *self.0.cast() }
    }

    #[inline(always)]
    pub unsafe fn predicates_mut<'a>(self) -> &'a mut u32 {
        // SAFETY: a vector of predicates is one aligned `u32`, which nothing else uses meanwhile.
        unsafe { &mut *self.0.cast() }
    }

    /// One lane's bits, zero-extended.
    #[inline]
    pub unsafe fn get(self, ty: Type, lane: usize) -> u64 {
        // SAFETY: the vector has the type `ty`, by which it is read.
        unsafe {
            match ty {
                Type::B1 => (self.predicates() >> lane & 1).into(),
                _ => with_lane!(ty, T => self.lanes::<T>()[lane].bits()),
            }
        }
    }

    #[inline]
    pub unsafe fn set(self, ty: Type, lane: usize, bits: u64) {
        // SAFETY: the vector has the type `ty`, by which it is written.
        unsafe {
            match ty {
                Type::B1 => *self.predicates_mut() = self.predicates() & !(1 << lane) | (bits as u32 & 1) << lane,
                _ => with_lane!(ty, T => self.lanes_mut::<T>()[lane] = T::from_bits(bits)),
            }
        }
    }

    /// Gives every lane the same value.
    #[inline(always)]
    pub unsafe fn splat(self, ty: Type, bits: u64) {
        // SAFETY: the vector has the type `ty`, by which it is written.
        unsafe {
            match ty {
                Type::B1 => *self.predicates_mut() = (bits as u32 & 1).wrapping_neg(),
                _ => with_lane!(ty, T => *self.lanes_mut::<T>() = [T::from_bits(bits); LANES]),
            }
        }
    }
}

/// The arguments and results of one call that a warp makes into the runtime, with its active lanes.
pub struct Operands<'a> {
    arg_types: &'a [Type],
    result_types: &'a [Type],
    /// The arguments, then the results.
    vectors: &'a [LaneVector],
    mask: u32,
}

impl<'a> Operands<'a> {
    /// # Safety
    /// `vectors` must be valid for `'a` and have the types `arg_types`, then `result_types`. Meanwhile nothing else may
    /// write an argument or use a result, and no result may overlap an argument.
    #[inline(always)]
    pub unsafe fn new(arg_types: &'a [Type], result_types: &'a [Type], vectors: &'a [LaneVector], mask: u32) -> Self {
        Operands { arg_types, result_types, vectors, mask }
    }

    /// A bit for each active lane.
    #[inline(always)]
    pub fn mask(&self) -> u32 {
        self.mask
    }

    /// The active lanes, lowest first.
    #[inline(always)]
    pub fn lanes(&self) -> impl Iterator<Item = usize> + use<> {
        lanes_of(self.mask)
    }

    #[inline(always)]
    pub fn arg_count(&self) -> usize {
        self.arg_types.len()
    }

    #[inline(always)]
    pub fn result_count(&self) -> usize {
        self.result_types.len()
    }

    /// An argument's bits in one lane, zero-extended.
    #[inline]
    pub fn arg(&self, index: usize, lane: usize) -> u64 {
        // SAFETY: `new` requires the vector to have its listed type.
        unsafe { self.vectors[index].get(self.arg_types[index], lane) }
    }

    #[inline]
    pub fn set_result(&mut self, index: usize, lane: usize, bits: u64) {
        // SAFETY: `new` requires the vector to have its listed type, and `self` is its only user.
        unsafe { self.vectors[self.arg_types.len() + index].set(self.result_types[index], lane, bits) }
    }

    /// An argument in every lane. Panics if it is not of type `T`.
    #[inline(always)]
    pub fn arg_vector<T: Lane>(&self, index: usize) -> &'a [T; LANES] {
        assert_eq!(self.arg_types[index], T::TYPE);
        // SAFETY: the type has just been checked, and `new` requires that nothing writes an argument during `'a`.
        unsafe { self.vectors[index].lanes() }
    }

    /// An argument of any type but `B1` in every lane, zero-extended.
    #[inline(always)]
    pub fn widened_arg_vector(&self, index: usize) -> [u64; LANES] {
        let mut wide = [0; LANES];
        with_lane!(self.arg_types[index], T => {
            for (to, from) in wide.iter_mut().zip(self.arg_vector::<T>(index)) {
                *to = from.bits();
            }
        });
        wide
    }

    /// A result in every lane; inactive lanes may be written too. Panics if it is not of type `T`.
    #[inline(always)]
    pub fn result_vector<T: Lane>(&mut self, index: usize) -> &mut [T; LANES] {
        assert_eq!(self.result_types[index], T::TYPE);
        // SAFETY: the type has just been checked, and `self`, which is borrowed mutably, is the vector's only user.
        unsafe { self.vectors[self.arg_types.len() + index].lanes_mut() }
    }
}
