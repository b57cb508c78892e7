//! The local time, from the C library.

use std::ffi::CStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// "Fri Dec 25 10:49:27 2026".
pub fn time() -> String {
    local(now(), c"%a %b %e %H:%M:%S %Y")
}

/// "2026/12/25 10:49:32.685".
pub fn precise_time() -> String {
    let now = now();
    format!("{}.{:03}", local(now, c"%Y/%m/%d %H:%M:%S"), now.subsec_millis())
}

fn now() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

fn local(time: Duration, format: &CStr) -> String {
    let mut text = [0u8; 64];
    // SAFETY: all zeros is a valid `tm`, and the buffer's own length is passed.
    let length = unsafe {
        let mut parts = std::mem::zeroed();
        libc::localtime_r(&(time.as_secs() as libc::time_t), &mut parts);
        libc::strftime(text.as_mut_ptr().cast(), text.len(), format.as_ptr(), &parts)
    };
    String::from_utf8_lossy(&text[..length]).into_owned()
}
