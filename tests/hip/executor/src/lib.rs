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
    CpuBackend::new(&Options { engine: Engine::Interpreter, ..Options::default() }).expect("the CPU is always there")
});

#[derive(Default)]
struct Library {
    seen: HashSet<PathBuf>,
    /// The rest are by symbol.
    files: HashMap<String, PathBuf>,
    /// Each with the size of its parameters.
    kernels: HashMap<String, (Arc<dyn Kernel>, usize)>,
}

fn request_in(file: &Path) -> Option<Vec<u8>> {
    Some(fs::read(file).ok()?.get(FRAME_HEADER..)?.splitn(2, |&byte| byte == b'\n').nth(1)?.to_vec())
}

impl Library {
    fn find(&mut self, symbol: &str) -> (Arc<dyn Kernel>, usize) {
        if !self.files.contains_key(symbol) {
            let files = fs::read_dir(env::var_os(REQUESTS).expect("the test names a folder")).expect("it exists");
            files.flatten().for_each(|file| _ = self.index(file.path()));
        }
        let file = self.files.get(symbol).unwrap_or_else(|| panic!("the compiler was never asked for {symbol}"));
        self.kernels.entry(symbol.into()).or_insert_with(|| load(file).expect("the request is whole")).clone()
    }

    /// Gives `None` for a file that is known, or that another process has only begun to write.
    fn index(&mut self, file: PathBuf) -> Option<()> {
        let request = request_in(Some(&file).filter(|file| !self.seen.contains(*file))?)?;
        let ((_, _, symbol), _) = postcard::take_from_bytes::<(Target, Option<BlockShape>, String)>(&request).ok()?;
        self.files.entry(symbol).or_insert(file.clone());
        self.seen.insert(file).then_some(())
    }
}

fn load(file: &Path) -> Option<(Arc<dyn Kernel>, usize)> {
    let Request { target: Target::Amd(gpu), mut kernel, .. } = Request::from_bytes(&request_in(file)?).ok()? else {
        return None;
    };
    waves::model(kernel.entry_mut(), gpu.wave_lanes());
    // All of a block's shared memory is in the packet's size.
    kernel.shared_bytes = 0;
    let bytes = kernel.parameter_bytes as usize;
    Some((CPU.load_kernel(DeviceId(0), kernel).ok()?, bytes))
}

/// Runs a dispatch to its end, and says whether that went without a fault.
///
/// # Safety
/// `symbol` is a C string, and `arguments` has the kernel's parameters.
#[unsafe(no_mangle)]
unsafe extern "C" fn stand_in_dispatch(
    symbol: *const c_char,
    grid: &[u32; 3],
    block: &[u32; 3],
    shared_bytes: u32,
    arguments: *const u8,
) -> bool {
    static LIBRARY: LazyLock<Mutex<Library>> = LazyLock::new(Mutex::default);
    // SAFETY: the caller's promise. The kernel's addresses are the stand-in's, which are the host's.
    let outcome = unsafe {
        let (kernel, bytes) =
            LIBRARY.lock().expect("no panic is survived").find(&CStr::from_ptr(symbol).to_string_lossy());
        let launch = Launch {
            kernel,
            grid: *grid,
            block: *block,
            dynamic_shared: shared_bytes,
            params: std::slice::from_raw_parts(arguments, bytes).into(),
            globals: Arc::default(),
            stack_bytes: 0,
            heap_bytes: 0,
            heap: Arc::default(),
            cooperative: false,
            hooks: None,
        };
        CPU.create_queue(DeviceId(0), 0).and_then(|queue| queue.run(Command::Launch(launch)))
    };
    outcome.inspect_err(|error| eprintln!("memory access fault on the stand-in GPU: {error}")).is_ok()
}
