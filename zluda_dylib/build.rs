//! Gives the shared library the name and the manners of NVIDIA's.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").as_deref() == Ok("linux") {
        // `-Bsymbolic`: cuGetProcAddress must give our functions, whatever else in the process has their names.
        // `nodelete`: our threads and exit handler outlive a `dlclose`.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libcuda.so.1,-Bsymbolic,-z,nodelete");
    }
}
