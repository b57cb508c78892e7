//! What each type is made of, as data, so that one piece of code can show any argument of any entry point.

use core::ffi::c_void;

/// The names and values of an enum's constants.
pub type Constants = &'static [(&'static str, u32)];

/// The structure of a C type.
pub enum Shape {
    Void,
    /// An integer of so many bytes.
    Unsigned(usize),
    Signed(usize),
    Float,
    /// A handle or a callback: an address that nobody may read.
    Handle,
    Enumeration(Constants),
    /// The target is behind a function because a record may point to its own kind.
    Pointer {
        is_const: bool,
        to: fn() -> &'static Shape,
    },
    Array {
        of: &'static Shape,
        length: usize,
    },
    Record {
        is_union: bool,
        bytes: usize,
        fields: &'static [Field],
    },
}

impl Shape {
    pub const fn bytes(&self) -> usize {
        match *self {
            Self::Void => 0,
            Self::Unsigned(bytes) | Self::Signed(bytes) | Self::Record { bytes, .. } => bytes,
            Self::Float | Self::Enumeration(_) => 4,
            Self::Handle | Self::Pointer { .. } => size_of::<usize>(),
            Self::Array { of, length } => of.bytes() * length,
        }
    }
}

/// A field or a parameter.
pub struct Field {
    pub name: &'static str,
    /// The type as it is spelt, which tells a device address from a count, and text from bytes.
    pub spelling: &'static str,
    pub offset: usize,
    pub shape: &'static Shape,
}

/// `field!(name: Type, offset)`.
#[macro_export]
macro_rules! field {
    ($name:ident: $ty:ty, $offset:expr) => {
        $crate::shape::Field {
            name: stringify!($name),
            spelling: stringify!($ty),
            offset: $offset,
            shape: <$ty as $crate::shape::Shaped>::SHAPE,
        }
    };
}

/// A type that occurs in the API.
pub trait Shaped {
    const SHAPE: &'static Shape;
}

macro_rules! integers {
    ($variant:ident: $($ty:ty),*) => {
        $(impl Shaped for $ty {
            const SHAPE: &'static Shape = &Shape::$variant(size_of::<$ty>());
        })*
    };
}

integers!(Unsigned: u8, u16, u32, u64, usize);
integers!(Signed: i8, i32, i64);

impl Shaped for c_void {
    const SHAPE: &'static Shape = &Shape::Void;
}

impl Shaped for f32 {
    const SHAPE: &'static Shape = &Shape::Float;
}

/// Only callbacks are optional.
impl<T> Shaped for Option<T> {
    const SHAPE: &'static Shape = &Shape::Handle;
}

fn shape_of<T: Shaped>() -> &'static Shape {
    T::SHAPE
}

impl<T: Shaped> Shaped for *const T {
    const SHAPE: &'static Shape = &Shape::Pointer { is_const: true, to: shape_of::<T> };
}

impl<T: Shaped> Shaped for *mut T {
    const SHAPE: &'static Shape = &Shape::Pointer { is_const: false, to: shape_of::<T> };
}

impl<T: Shaped, const LENGTH: usize> Shaped for [T; LENGTH] {
    const SHAPE: &'static Shape = &Shape::Array { of: T::SHAPE, length: LENGTH };
}
