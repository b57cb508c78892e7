//! PTX's types and state spaces, as they are spelt in declarations and in instructions' modifiers.

use std::fmt;

/// How the bits of a [`Type`] are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TypeClass {
    Predicate,
    Bits,
    Unsigned,
    Signed,
    Float,
    /// A texture, sampler or surface reference.
    Opaque,
}

macro_rules! types {
    ($($variant:ident $name:literal $class:ident $bits:literal,)*) => {
        /// A scalar type. Packed types such as `.f16x2` count as one scalar of their whole width.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Type { $($variant),* }

        impl Type {
            /// The type spelt `name`, without its dot.
            pub fn from_name(name: &str) -> Option<Self> {
                match name { $($name => Some(Self::$variant),)* _ => None }
            }

            /// The spelling, without its dot.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }

            pub const fn class(self) -> TypeClass {
                match self { $(Self::$variant => TypeClass::$class),* }
            }

            pub const fn bits(self) -> u32 {
                match self { $(Self::$variant => $bits),* }
            }
        }
    };
}

types! {
    Pred "pred" Predicate 1,
    B8 "b8" Bits 8,
    B16 "b16" Bits 16,
    B32 "b32" Bits 32,
    B64 "b64" Bits 64,
    B128 "b128" Bits 128,
    U8 "u8" Unsigned 8,
    U16 "u16" Unsigned 16,
    U32 "u32" Unsigned 32,
    U64 "u64" Unsigned 64,
    U16x2 "u16x2" Unsigned 32,
    S8 "s8" Signed 8,
    S16 "s16" Signed 16,
    S32 "s32" Signed 32,
    S64 "s64" Signed 64,
    S16x2 "s16x2" Signed 32,
    F16 "f16" Float 16,
    F16x2 "f16x2" Float 32,
    BF16 "bf16" Float 16,
    BF16x2 "bf16x2" Float 32,
    TF32 "tf32" Float 32,
    F32 "f32" Float 32,
    F32x2 "f32x2" Float 64,
    F64 "f64" Float 64,
    E4M3x2 "e4m3x2" Float 16,
    E5M2x2 "e5m2x2" Float 16,
    TexRef "texref" Opaque 64,
    SamplerRef "samplerref" Opaque 64,
    SurfRef "surfref" Opaque 64,
}

impl Type {
    /// The size in memory.
    pub const fn bytes(self) -> u32 {
        self.bits().div_ceil(8)
    }

    /// Whether no variable can be declared with it. Its values are held in untyped registers.
    pub const fn is_for_instructions_only(self) -> bool {
        use Type::*;
        matches!(self, U16x2 | S16x2 | BF16 | BF16x2 | TF32 | F32x2 | E4M3x2 | E5M2x2)
    }

    pub const fn is_signed(self) -> bool {
        matches!(self.class(), TypeClass::Signed)
    }

    pub const fn is_float(self) -> bool {
        matches!(self.class(), TypeClass::Float)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, ".{}", self.name())
    }
}

/// A state space: where a variable lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    Reg,
    Param,
    Local,
    Shared,
    Global,
    Const,
}

impl Space {
    const ALL: [Self; 6] = [Self::Reg, Self::Param, Self::Local, Self::Shared, Self::Global, Self::Const];

    /// The space spelt `name`, without its dot.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|space| space.name() == name)
    }

    pub const fn name(self) -> &'static str {
        match self {
            Self::Reg => "reg",
            Self::Param => "param",
            Self::Local => "local",
            Self::Shared => "shared",
            Self::Global => "global",
            Self::Const => "const",
        }
    }
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, ".{}", self.name())
    }
}
