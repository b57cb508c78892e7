//! Adds our DLLs to the imports of each process that this one starts, while it is still suspended.

use std::ffi::{c_char, c_void};
use std::io;

use understudy_options::message::{Escaped, say_once};
use understudy_windows::{Detour, from_wide};
use windows_sys::Win32::Foundation::HANDLE;
use windows_sys::Win32::System::Threading::{CREATE_SUSPENDED, IsWow64Process, PROCESS_INFORMATION, ResumeThread};

use crate::files::FILES;

/// An argument that is only passed on.
type Opaque = *mut c_void;
type Create = unsafe extern "system" fn(
    Opaque,
    *const u16,
    *mut u16,
    Opaque,
    Opaque,
    i32,
    u32,
    Opaque,
    Opaque,
    Opaque,
    *mut PROCESS_INFORMATION,
    Opaque,
) -> i32;

unsafe extern "system" {
    /// `detours-sys2` builds this function, but does not declare it.
    fn DetourUpdateProcessWithDll(process: HANDLE, files: *mut *const c_char, count: u32) -> i32;
}

static CREATE: Detour = Detour::new();

/// # Safety
/// This is called once, while no other thread can be starting a process.
pub unsafe fn attach() -> io::Result<()> {
    // SAFETY: `create` has the signature of this function, through which every form of `CreateProcess` goes.
    unsafe { CREATE.attach("kernelbase.dll", c"CreateProcessInternalW", create as Create as *const ()) }
}

unsafe extern "system" fn create(
    token: Opaque,
    program: *const u16,
    command_line: *mut u16,
    process_security: Opaque,
    thread_security: Opaque,
    inherits: i32,
    flags: u32,
    environment: Opaque,
    folder: Opaque,
    startup: Opaque,
    child: *mut PROCESS_INFORMATION,
    new_token: Opaque,
) -> i32 {
    // SAFETY: the original gets the program's own arguments, among which the names are null or end with a NUL. On
    // success it has filled `child` in, and the child is suspended.
    unsafe {
        let is_created = CREATE.original::<Create>()(
            token,
            program,
            command_line,
            process_security,
            thread_security,
            inherits,
            flags | CREATE_SUSPENDED,
            environment,
            folder,
            startup,
            child,
            new_token,
        );
        if is_created != 0 {
            if let Err(why) = add_imports((*child).hProcess) {
                let name = Escaped(from_wide(if program.is_null() { command_line } else { program }));
                say_once(format_args!("`{name}` and its children run without Understudy: {why}"));
            }
            if flags & CREATE_SUSPENDED == 0 {
                ResumeThread((*child).hThread);
            }
        }
        is_created
    }
}

/// # Safety
/// `process` is an open handle of a process that has yet to run.
unsafe fn add_imports(process: HANDLE) -> io::Result<()> {
    let mut is_32_bit = 0;
    let mut imports = FILES.wait().imports.each_ref().map(|name| name.as_ptr());
    // SAFETY: the handle is open, the loader has not yet read the process's imports, and the list has that many C
    // strings.
    unsafe {
        if IsWow64Process(process, &mut is_32_bit) != 0 && is_32_bit != 0 {
            return Err(io::Error::other("it is a 32-bit program"));
        }
        let is_done = DetourUpdateProcessWithDll(process, imports.as_mut_ptr(), imports.len() as u32) != 0;
        if is_done { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}
