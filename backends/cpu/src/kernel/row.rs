//! Rows, which hold one value for each lane of a warp, and the memory that they lie in.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::ptr::NonNull;

use understudy_ir::{LANES, Type};

/// An integer that holds one lane of a row.
pub trait Lane: Copy + Default + PartialEq + 'static {
    const TYPE: Type;
    fn from_bits(bits: u64) -> Self;
    fn bits(self) -> u64;
}

macro_rules! lanes {
    ($($int:ident $ty:ident),*) => {$(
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

lanes!(u8 B8, u16 B16, u32 B32, u64 B64);

/// Evaluates `$body` with `$lane` naming the [`Lane`] of a type other than `B1`.
macro_rules! with_lane {
    ($ty:expr, $lane:ident => $body:expr) => {
        with_lane!($ty, [B8 u8, B16 u16, B32 u32, B64 u64], $lane => $body)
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
pub(super) use with_lane;

/// The lanes of a mask, lowest first.
pub fn lanes_of(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % LANES)?;
        mask &= mask - 1;
        Some(lane)
    })
}

/// The same, highest first.
#[inline(always)]
pub fn lanes_downward(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = mask.checked_ilog2()?;
        mask ^= 1 << lane;
        Some(lane as usize)
    })
}

/// The address of a row. For every method, it must be aligned and hold a row of the type that is named.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Row(pub *mut u8);

impl Row {
    #[inline(always)]
    pub unsafe fn lanes<'a, T: Lane>(self) -> &'a [T; LANES] {
        // SAFETY: the caller's promise.
        unsafe { &*self.0.cast() }
    }

    #[inline(always)]
    pub unsafe fn lanes_mut<'a, T: Lane>(self) -> &'a mut [T; LANES] {
        // SAFETY: the caller's promise.
        unsafe { &mut *self.0.cast() }
    }

    /// A row of predicates, which other threads may be reading too.
    #[inline(always)]
    pub unsafe fn predicates(self) -> u32 {
        // SAFETY: the caller's promise.
        unsafe { *self.0.cast() }
    }

    /// The same, for writing.
    #[inline(always)]
    pub unsafe fn mask<'a>(self) -> &'a mut u32 {
        // SAFETY: the caller's promise.
        unsafe { &mut *self.0.cast() }
    }

    pub unsafe fn get(self, ty: Type, lane: usize) -> u64 {
        // SAFETY: the caller's promise.
        unsafe {
            if ty == Type::B1 {
                return (self.predicates() >> lane & 1).into();
            }
            with_lane!(ty, T => self.lanes::<T>()[lane].bits())
        }
    }

    pub unsafe fn set(self, ty: Type, lane: usize, bits: u64) {
        // SAFETY: the caller's promise.
        unsafe {
            if ty == Type::B1 {
                return *self.mask() = *self.mask() & !(1 << lane) | (bits as u32 & 1) << lane;
            }
            with_lane!(ty, T => self.lanes_mut::<T>()[lane] = T::from_bits(bits))
        }
    }

    /// Gives every lane the same value.
    #[inline(always)]
    pub unsafe fn fill(self, ty: Type, bits: u64) {
        // SAFETY: the caller's promise.
        unsafe {
            if ty == Type::B1 {
                return *self.mask() = (bits as u32 & 1).wrapping_neg();
            }
            with_lane!(ty, T => *self.lanes_mut::<T>() = [T::from_bits(bits); LANES])
        }
    }
}

/// Zeroed bytes that only grow. Large ones cost memory only where they are touched.
#[derive(Default)]
pub struct Buffer {
    allocation: Option<(NonNull<u8>, Layout)>,
}

// SAFETY: it owns its bytes, and hands out only their address.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// Enough for any row, and for any variable in shared or local memory.
    const ALIGN: usize = 1024;

    /// Makes room for `bytes`, forgetting the contents if it has to grow. Gives `None` if there is no memory.
    pub fn reserve(&mut self, bytes: usize) -> Option<*mut u8> {
        // Asking the allocator for the alignment would make it write the zeros, and so commit the pages.
        let layout = Layout::from_size_align(bytes.checked_add(Self::ALIGN)?, 1).ok()?;
        if self.allocation.is_none_or(|(_, have)| have.size() < layout.size()) {
            *self = Buffer::default();
            // SAFETY: the size is not zero.
            self.allocation = Some((NonNull::new(unsafe { alloc_zeroed(layout) })?, layout));
        }
        Some(self.start())
    }

    pub fn start(&self) -> *mut u8 {
        let start = self.allocation.map_or(std::ptr::null_mut(), |(start, _)| start.as_ptr());
        start.map_addr(|address| address.next_multiple_of(Self::ALIGN))
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some((start, layout)) = self.allocation {
            // SAFETY: `reserve` allocated it with this layout.
            unsafe { dealloc(start.as_ptr(), layout) };
        }
    }
}
