//! Names in the two forms that Windows takes.

use std::ffi::{CString, OsStr};
use std::os::windows::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{null, null_mut};

use understudy_options::message::Escaped;
use windows_sys::Win32::Globalization::{CP_ACP, MultiByteToWideChar, WideCharToMultiByte};
use windows_sys::Win32::Storage::FileSystem::GetShortPathNameW;

/// Room for any path and its NUL.
pub(crate) const LONGEST_PATH: usize = 1 << 15;

/// UTF-16 that ends with a NUL.
pub fn wide(text: impl AsRef<OsStr>) -> Vec<u16> {
    text.as_ref().encode_wide().chain([0]).collect()
}

/// The opposite of [`wide`]. A null pointer gives an empty string.
///
/// # Safety
/// `start` is null, or points to UTF-16 that ends with a NUL.
pub unsafe fn from_wide(start: *const u16) -> String {
    if start.is_null() {
        return String::new();
    }
    // SAFETY: the units are read in order, and none after the NUL.
    let units = (0..).map(|index| unsafe { start.add(index).read() }).take_while(|&unit| unit != 0);
    String::from_utf16_lossy(&units.collect::<Vec<_>>())
}

/// A DLL's path as a table of imports has it, in the system's code page. ASCII is best, since a program may choose
/// another code page for itself, and a path's short form often has nothing else.
pub fn import_name(file: &Path) -> Result<CString, String> {
    let long = wide(file);
    let mut short = vec![0; LONGEST_PATH];
    // SAFETY: the name ends with a NUL, and the buffer has that size.
    let length = unsafe { GetShortPathNameW(long.as_ptr(), short.as_mut_ptr(), LONGEST_PATH as u32) };
    short.truncate(length as usize + 1);
    let forms = || [&long, &short].into_iter().filter(|form| form.len() > 1);
    let plain = forms().filter(|form| form.iter().all(|&unit| unit < 0x80));
    plain.chain(forms()).find_map(|form| in_code_page(form)).ok_or_else(|| {
        format!("a program cannot import {}: move Understudy to a path of plain letters", Escaped(file.display()))
    })
}

/// `None` unless the text survives the conversion and back.
fn in_code_page(text: &[u16]) -> Option<CString> {
    let mut bytes = vec![0; 4 * text.len()];
    let mut back = vec![0; text.len()];
    // SAFETY: each text ends with a NUL, and each buffer has the size that goes with it.
    unsafe {
        let room = bytes.len() as i32;
        let length = WideCharToMultiByte(CP_ACP, 0, text.as_ptr(), -1, bytes.as_mut_ptr(), room, null(), null_mut());
        MultiByteToWideChar(CP_ACP, 0, bytes.as_ptr(), length, back.as_mut_ptr(), back.len() as i32);
        bytes.truncate(length as usize);
    }
    if back == text { CString::from_vec_with_nul(bytes).ok() } else { None }
}
