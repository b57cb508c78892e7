//! The macro behind the IR's plain enums.

/// Declares a plain enum with a list of its variants, from which the engines build their dispatch tables.
macro_rules! listed {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident),* $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        #[repr(u8)]
        pub enum $name { $($(#[$doc])* $variant),* }

        impl $name {
            /// Every variant, so that `ALL[x as usize] == x`.
            pub const ALL: &[$name] = &[$($name::$variant),*];
        }
    };
}

pub(crate) use listed;
