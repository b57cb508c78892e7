//! The GPU behind the tests' stand-in HSA runtime.
//!
//! It cannot run AMD's instructions. But the tests' compiler keeps a copy of each request, whose IR has been through all
//! of AMD's lowering, and the interpreter runs that with the sizes and the argument bytes of the dispatch packet.

mod waves;

use std::collections::{HashMap, HashSet};
use std::ffi::{CStr, c_char};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};
use std::{env, fs};

use understudy_backend::{Backend, Command, DeviceId, Kernel, Launch};
use understudy_cpu::CpuBackend;
use understudy_ir::{BlockShape, Request, Target};
use understudy_options::{Engine, Options};

/// Names the folder in which the compiler's requests are kept, each in a file as it was sent.
const REQUESTS: &str = "HSA_STAND_IN_REQUESTS";
/// The kind, length and checksum that come before a request's line of identity.
const FRAME_HEADER: usize = 44;

static CPU: LazyLock<CpuBackend> = LazyLock::new(|| {
    let cpu = CpuBackend::new(&Options { engine: Engine::Interpreter, ..Options::default() })
        .expect("the CPU is always there");
    cpu.end_isolation();
    cpu
});

#[derive(Clone)]
struct LoadedKernel {
    kernel: Arc<dyn Kernel>,
    parameter_bytes: usize,
}

/// The kernels of the requests that the compiler has kept.
#[derive(Default)]
struct Library {
    indexed_files: HashSet<PathBuf>,
    files_by_symbol: HashMap<String, PathBuf>,
    kernels_by_symbol: HashMap<String, LoadedKernel>,
}

/// The bytes of the request in a file, which follow its frame's header and its line of identity.
fn request_in(file: &Path) -> Option<Vec<u8>> {
    let contents = fs::read(file).ok()?;
    let payload = contents.get(FRAME_HEADER..)?;
    let end_of_line = payload.iter().position(|&byte| byte == b'\n')?;
    Some(payload[end_of_line + 1..].to_vec())
}

/// Reads only as much of the request as it needs.
fn symbol_in(file: &Path) -> Option<String> {
    let request = request_in(file)?;
    let ((_target, _shape, symbol), _rest) =
        postcard::take_from_bytes::<(Target, Option<BlockShape>, String)>(&request).ok()?;
    Some(symbol)
}

impl Library {
    fn find(&mut self, symbol: &str) -> LoadedKernel {
        if !self.files_by_symbol.contains_key(symbol) {
            self.index_new_files();
        }
        let Some(file) = self.files_by_symbol.get(symbol) else { panic!("the compiler was never asked for {symbol}") };
        self.kernels_by_symbol.entry(symbol.into()).or_insert_with(|| load(file).expect("the request is whole")).clone()
    }

    /// A file that another process has only begun to write is left for the next time.
    fn index_new_files(&mut self) {
        let folder = env::var_os(REQUESTS).expect("the test names a folder");
        for file in fs::read_dir(folder).expect("it exists").flatten().map(|entry| entry.path()) {
            if !self.indexed_files.contains(&file)
                && let Some(symbol) = symbol_in(&file)
            {
                self.files_by_symbol.entry(symbol).or_insert(file.clone());
                self.indexed_files.insert(file);
            }
        }
    }
}

fn load(file: &Path) -> Option<LoadedKernel> {
    let Request { target: Target::Amd(gpu), mut kernel, .. } = Request::from_bytes(&request_in(file)?).ok()? else {
        return None;
    };
    waves::model(kernel.entry_mut(), gpu.wave_lanes());
    // All of a block's shared memory is in the packet's size.
    kernel.shared_bytes = 0;
    let parameter_bytes = kernel.parameter_bytes as usize;
    Some(LoadedKernel { kernel: CPU.load_kernel(DeviceId(0), kernel).ok()?, parameter_bytes })
}

/// Runs a dispatch to its end, and says whether that went without a fault.
///
/// # Safety
/// `symbol` is a C string, `arguments` has the kernel's parameters, and the memory that the kernel accesses is valid.
#[unsafe(no_mangle)]
unsafe extern "C" fn stand_in_dispatch(
    symbol: *const c_char,
    grid: &[u32; 3],
    block: &[u32; 3],
    shared_bytes: u32,
    arguments: *const u8,
) -> bool {
    static LIBRARY: LazyLock<Mutex<Library>> = LazyLock::new(Mutex::default);
    // SAFETY: this function requires a C string.
    let symbol = unsafe { CStr::from_ptr(symbol) }.to_string_lossy();
    let LoadedKernel { kernel, parameter_bytes } = LIBRARY.lock().expect("a panic here aborts").find(&symbol);
    // SAFETY: this function requires the parameters of that kernel, which have this size.
    let params = unsafe { std::slice::from_raw_parts(arguments, parameter_bytes) };
    let launch = Launch {
        kernel,
        grid: *grid,
        block: *block,
        dynamic_shared: shared_bytes,
        params: params.into(),
        globals: Arc::default(),
        stack_bytes: 0,
        heap_bytes: 0,
        heap: Arc::default(),
        cooperative: false,
        peers: 0,
        multiprocessors: CPU.devices()[0].multiprocessors,
        hooks: None,
    };
    // SAFETY: the stand-in's device addresses are host addresses, and the launch has finished when `run` returns.
    let result = CPU.create_queue(DeviceId(0), 0).and_then(|queue| unsafe { queue.run(Command::Launch(launch)) });
    if let Err(error) = &result {
        eprintln!("memory access fault on the stand-in GPU: {error}");
    }
    result.is_ok()
}
