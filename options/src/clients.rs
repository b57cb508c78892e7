//! What is known about each client of the driver: the variables that make it hand over PTX and find us.
//!
//! `run` and `env` set these, and never one that the user has set. The driver itself knows no client. Numba, cuda-core
//! and the other users of NVRTC and nvJitLink need no variable, because `shims/compilers` serves them.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

enum Value {
    Text(&'static str),
    /// The folder that holds `libcuda.so.1`.
    DriverFolder,
    /// A folder of our own for the client's compiled code. What it built for a GPU has no PTX and would fail here, and
    /// what it builds for us should never reach a GPU.
    Cache,
}

struct Client {
    name: &'static str,
    variables: &'static [(&'static str, Value)],
}

const CLIENTS: &[Client] = &[
    Client {
        name: "cupy",
        // This also spares it NVIDIA's assembler.
        variables: &[("CUPY_COMPILE_WITH_PTX", Value::Text("1")), ("CUPY_CACHE_DIR", Value::Cache)],
    },
    Client {
        name: "cute-dsl",
        // Its assembler is built in, out of the shim's reach.
        variables: &[("CUTE_DSL_LINEINFO", Value::Text("1")), ("CUTE_DSL_CACHE_DIR", Value::Cache)],
    },
    Client {
        name: "pycuda",
        // With line information its cubins keep their PTX.
        variables: &[("PYCUDA_DEFAULT_NVCC_FLAGS", Value::Text("-lineinfo")), ("PYCUDA_CACHE_DIR", Value::Cache)],
    },
    // Extensions that it builds as it runs get their PTX from nvcc's shim.
    Client { name: "torch", variables: &[("TORCH_EXTENSIONS_DIR", Value::Cache)] },
    Client { name: "torch-inductor", variables: &[("TORCHINDUCTOR_CACHE_DIR", Value::Cache)] },
    Client {
        name: "triton",
        // It links a stub against the driver. Its cubins have line information unless the user turns that off.
        variables: &[("TRITON_LIBCUDA_PATH", Value::DriverFolder), ("TRITON_CACHE_DIR", Value::Cache)],
    },
    // It gives PTX to any driver that is as new as its own toolkit.
    Client { name: "warp", variables: &[("WARP_CACHE_PATH", Value::Cache)] },
];

/// The variables to set, among those that `lookup` does not know. The clients' caches go below `cache_root`.
pub fn variables(
    driver_folder: &Path,
    cache_root: Option<&Path>,
    lookup: impl Fn(&str) -> Option<OsString>,
) -> Vec<(&'static str, OsString)> {
    let mut variables = Vec::new();
    for client in CLIENTS {
        let cache = || cache_root.map(|root| root.join("clients").join(client.name).into_os_string());
        for (name, value) in client.variables.iter().filter(|(name, _)| lookup(name).is_none()) {
            let value = match value {
                Value::Text(text) => Some(text.into()),
                Value::DriverFolder => Some(driver_folder.into()),
                // Not every client makes the folder, and none copes with one that cannot be made.
                Value::Cache => cache().filter(|folder| fs::create_dir_all(folder).is_ok()),
            };
            variables.extend(value.map(|value| (*name, value)));
        }
    }
    variables
}
