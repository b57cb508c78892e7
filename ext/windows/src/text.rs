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

/// UTF-16 with a closing NUL.
pub fn wide(text: impl AsRef<OsStr>) -> Vec<u16> {
    text.as_ref().encode_wide().chain([0]).collect()
}

/// A DLL's path as a table of imports has it, in the system's code page. ASCII is best, since a program may choose
/// another code page for itself, and a path's short form often has nothing else.
pub fn import_name(file: &Path) -> Result<CString, String> {
    let (long, mut short) = (wide(file), vec![0; LONGEST_PATH]);
    // SAFETY: the name is closed, and the buffer has that size.
    let length = unsafe { GetShortPathNameW(long.as_ptr(), short.as_mut_ptr(), LONGEST_PATH as u32) };
    short.truncate(length as usize + 1);
    let forms = || [&long, &short].into_iter().filter(|form| form.len() > 1);
    let plain = forms().filter(|form| form.iter().all(|&unit| unit < 0x80));
    plain.chain(forms()).find_map(|form| in_code_page(form)).ok_or_else(|| {
        format!("a program cannot import {}: move Understudy to a path of plain letters", Escaped(file.display()))
    })
}

/// `None` if a letter would change.
fn in_code_page(text: &[u16]) -> Option<CString> {
    let (mut bytes, mut back) = (vec![0; 4 * text.len()], vec![0; text.len()]);
    // SAFETY: each text is closed, and each buffer has the size that goes with it.
    unsafe {
        let room = bytes.len() as i32;
        let length = WideCharToMultiByte(CP_ACP, 0, text.as_ptr(), -1, bytes.as_mut_ptr(), room, null(), null_mut());
        MultiByteToWideChar(CP_ACP, 0, bytes.as_ptr(), length, back.as_mut_ptr(), back.len() as i32);
        bytes.truncate(length as usize);
    }
    CString::from_vec_with_nul(bytes).ok().filter(|_| back == text)
}
