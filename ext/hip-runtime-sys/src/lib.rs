//! The part of AMD's HIP runtime, versions 6 and 7, that Understudy uses, and comgr's linker.
//!
//! Both are loaded at run time, so that our library loads on machines without them. Names are the headers' own. Each
//! declaration also yields C++ for [`assertions`], which the tests compile against the headers of both versions.

#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals)]

/// A structure of function pointers, which keeps its library.
macro_rules! functions {
    ($name:ident -> $result:ty { $($symbol:ident($($parameter:ident: $ty:ty),*);)* }) => {
        pub struct $name {
            $(pub $symbol: unsafe extern "C" fn($($parameter: $ty),*) -> $result,)*
            pub library: libloading::Library,
        }

        impl $name {
            /// # Safety
            /// Functions with these names in `library` must be AMD's.
            pub unsafe fn of(library: libloading::Library) -> Result<Self, libloading::Error> {
                // SAFETY: AMD's functions have these signatures, and the structure keeps the library loaded.
                unsafe { Ok(Self { $($symbol: *library.get(stringify!($symbol).as_bytes())?,)* library }) }
            }

            pub(crate) fn assertions() -> impl Iterator<Item = String> {
                let sizes = [$((stringify!($symbol), &[size_of::<$result>(), $(size_of::<$ty>()),*][..])),*];
                let assertion = |(symbol, sizes): (&str, &[usize])| {
                    let sizes: Vec<String> = sizes.iter().map(usize::to_string).collect();
                    format!("decltype(sizes(&{symbol}))::are<{}>", sizes.join(", "))
                };
                sizes.map(assertion).into_iter()
            }
        }
    };
}

pub mod comgr;
mod runtime;
mod types;

pub use runtime::Hip;
pub use types::*;

/// What `static_assert`s rely on: the sizes of a function's result and parameters.
const PREAMBLE: &str = "#include <cstddef>
#include <type_traits>
template <size_t... A> struct Sizes {
    template <size_t... B> static constexpr bool are = std::is_same_v<Sizes<A...>, Sizes<B...>>;
};
template <class R, class... A> Sizes<sizeof(R), sizeof(A)...> sizes(R (*)(A...));
";

fn source(header: &str, claims: impl Iterator<Item = String>) -> String {
    let mut text = format!("#include <{header}>\n{PREAMBLE}");
    for claim in claims {
        text += &format!("static_assert({claim});\n");
    }
    text
}

/// C++ that compiles only if HIP's header agrees with every size, offset and constant here.
pub fn assertions() -> String {
    "#define __HIP_PLATFORM_AMD__\n#define __HIP_DISABLE_CPP_FUNCTIONS__\n".to_owned()
        + &source("hip/hip_runtime_api.h", Hip::assertions().chain(types::assertions()))
}
