//! Gives the shared library the name and the manners of NVIDIA's.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").as_deref() == Ok("linux") {
        // `-Bsymbolic`: cuGetProcAddress must give our functions, whatever else in the process has their names.
        // `nodelete`: our threads and exit handler outlive a `dlclose`.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libcuda.so.1,-Bsymbolic,-z,nodelete");
    }
    if std::env::var("TARGET").is_ok_and(|target| target.ends_with("windows-gnu")) {
        // MinGW links programs against a DLL itself, and has them import the name that it finds inside.
        let definition = std::path::Path::new(&std::env::var_os("OUT_DIR").expect("cargo sets it")).join("name.def");
        std::fs::write(&definition, "LIBRARY nvcuda.dll\n").expect("the folder is writable");
        println!("cargo::rustc-cdylib-link-arg={}", definition.display());
    }
}
