//! Adds our DLLs to the imports of each process that this one starts, while it is still suspended.

use std::ffi::{c_char, c_void};
use std::io;

use understudy_options::message::{Escaped, say_once};
use understudy_windows::Detour;
use windows_sys::Win32::Foundation::HANDLE;
use windows_sys::Win32::System::Threading::{CREATE_SUSPENDED, IsWow64Process, PROCESS_INFORMATION, ResumeThread};

use crate::{FILES, text};

/// An argument that is only passed on.
type Any = *mut c_void;
type Create = unsafe extern "system" fn(
    Any,
    *const u16,
    *mut u16,
    Any,
    Any,
    i32,
    u32,
    Any,
    Any,
    Any,
    *mut PROCESS_INFORMATION,
    Any,
) -> i32;

unsafe extern "system" {
    /// `detours-sys2` builds this function, but does not declare it.
    fn DetourUpdateProcessWithDll(process: HANDLE, files: *mut *const c_char, count: u32) -> i32;
}

static CREATE: Detour = Detour::new();

/// # Safety
/// As for [`Detour::attach`].
pub unsafe fn attach() -> io::Result<()> {
    // SAFETY: `create` has the signature of this function, through which every form of `CreateProcess` goes.
    unsafe { CREATE.attach("kernelbase.dll", c"CreateProcessInternalW", create as Create as *const ()) }
}

unsafe extern "system" fn create(
    token: Any,
    program: *const u16,
    command_line: *mut u16,
    process_security: Any,
    thread_security: Any,
    inherits: i32,
    flags: u32,
    environment: Any,
    folder: Any,
    startup: Any,
    child: *mut PROCESS_INFORMATION,
    new_token: Any,
) -> i32 {
    // SAFETY: the program's promise is passed on with its arguments, and on success `child` has been filled in.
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
                let name = Escaped(text(if program.is_null() { command_line } else { program }));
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
/// The process has yet to run.
unsafe fn add_imports(process: HANDLE) -> io::Result<()> {
    let (mut is_narrow, mut imports) = (0, FILES.wait().imports.each_ref().map(|name| name.as_ptr()));
    // SAFETY: the caller's promise, and the list has that many C strings.
    unsafe {
        if IsWow64Process(process, &mut is_narrow) != 0 && is_narrow != 0 {
            return Err(io::Error::other("it is a 32-bit program"));
        }
        let is_done = DetourUpdateProcessWithDll(process, imports.as_mut_ptr(), imports.len() as u32) != 0;
        if is_done { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}
