//! What this crate needs from Windows.

pub mod convention;
pub mod pages;
pub mod shared_file;

pub mod debugger {
    /// Only Linux's gdb can be shown kernels.
    pub fn is_under_gdb() -> bool {
        false
    }

    pub fn register(_object: Vec<u8>) {
        understudy_options::message::say_once("--debug-kernels is not supported on Windows");
    }
}

pub mod machine {
    use windows_sys::Win32::System::SystemInformation::{GlobalMemoryStatusEx, MEMORYSTATUSEX};

    pub fn memory_bytes() -> u64 {
        let mut status = MEMORYSTATUSEX { dwLength: size_of::<MEMORYSTATUSEX>() as u32, ..Default::default() };
        // SAFETY: the result says what size it has.
        unsafe { GlobalMemoryStatusEx(&mut status) };
        status.ullTotalPhys
    }
}

pub mod profiler {
    pub fn name_code(_: std::ops::Range<usize>, _: impl std::fmt::Display) -> Result<(), String> {
        Err("--perf-map is not supported on Windows".into())
    }
}

pub mod threads {
    use windows_sys::Win32::System::Threading::GetCurrentThreadStackLimits;

    pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
        std::thread::Builder::new().name(name.to_owned()).stack_size(crate::sys::STACK_BYTES).spawn(body).map(drop)
    }

    /// A thread cannot block exceptions.
    pub fn blocks_faults() -> bool {
        false
    }

    /// How much stack the caller has left. Zero on a stack that the system doesn't know of, such as a coroutine's.
    pub fn stack_left() -> usize {
        let mut stack = 0..0;
        // SAFETY: the results are locals.
        unsafe { GetCurrentThreadStackLimits(&mut stack.start, &mut stack.end) };
        let here = &raw const stack as usize;
        if stack.contains(&here) { here - stack.start } else { 0 }
    }
}
