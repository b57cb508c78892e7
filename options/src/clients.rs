//! What is known about each client of the driver: the variables that make it hand over PTX and find us.
//!
//! `run` and `env` set these, and never one that the user has set. Numba, cuda-core and the other users of NVRTC and
//! nvJitLink need no variable, because `shims/compilers` serves them.
//!
//! The driver reads none of this table, but it does recognise a client in three places of its own:
//! - `cuModuleGetLoadingMode` answers differently once cudart has been seen.
//! - The sanitizer reports no leaks in a Python process.
//! - A message about a kernel without PTX names the closed library of NVIDIA's that is on the stack.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

enum ClientValue {
    Text(&'static str),
    /// The folder that holds `libcuda.so.1`.
    DriverFolder,
    /// A folder of our own for the client's compiled code. What it built for a GPU has no PTX and would fail here, and
    /// what it builds for us should never reach a GPU.
    Cache,
}

struct Client {
    name: &'static str,
    variables: &'static [(&'static str, ClientValue)],
}

const CLIENTS: &[Client] = &[
    Client {
        name: "cupy",
        // This also spares it NVIDIA's assembler.
        variables: &[("CUPY_COMPILE_WITH_PTX", ClientValue::Text("1")), ("CUPY_CACHE_DIR", ClientValue::Cache)],
    },
    Client {
        name: "cute-dsl",
        // Its assembler is built in, out of the shim's reach.
        variables: &[("CUTE_DSL_LINEINFO", ClientValue::Text("1")), ("CUTE_DSL_CACHE_DIR", ClientValue::Cache)],
    },
    Client {
        name: "pycuda",
        // With line information its cubins keep their PTX.
        variables: &[
            ("PYCUDA_DEFAULT_NVCC_FLAGS", ClientValue::Text("-lineinfo")),
            ("PYCUDA_CACHE_DIR", ClientValue::Cache),
        ],
    },
    // Extensions that it builds as it runs get their PTX from nvcc's shim.
    Client { name: "torch", variables: &[("TORCH_EXTENSIONS_DIR", ClientValue::Cache)] },
    Client { name: "torch-inductor", variables: &[("TORCHINDUCTOR_CACHE_DIR", ClientValue::Cache)] },
    Client {
        name: "triton",
        // It links a stub against the driver. Its cubins have line information unless the user turns that off.
        variables: &[("TRITON_LIBCUDA_PATH", ClientValue::DriverFolder), ("TRITON_CACHE_DIR", ClientValue::Cache)],
    },
    // It gives PTX to any driver that is as new as its own toolkit.
    Client { name: "warp", variables: &[("WARP_CACHE_PATH", ClientValue::Cache)] },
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
                ClientValue::Text(text) => Some(text.into()),
                ClientValue::DriverFolder => Some(driver_folder.into()),
                // Not every client makes the folder, and none copes with one that cannot be made.
                ClientValue::Cache => cache().filter(|folder| fs::create_dir_all(folder).is_ok()),
            };
            if let Some(value) = value {
                variables.push((*name, value));
            }
        }
    }
    variables
}
