//! The file in which drivers count kernels for `run --require-gpu-use`.
//!
//! It starts with the number of launches, which every process maps and adds to in place, so that the count survives
//! however a process ends. After that, each refusal appends its reason and a NUL.

/// Lists the files, as `PATH` lists folders. There is one for each enclosing `run`.
pub const VARIABLE: &str = "UNDERSTUDY_INTERNAL_TALLY";

/// What a new file holds.
pub const EMPTY: [u8; 8] = 0u64.to_ne_bytes();

/// What is appended when the driver refuses a module or a launch as unsupported.
pub fn refusal(reason: &str) -> Vec<u8> {
    reason.bytes().filter(|&byte| byte != 0).chain([0]).collect()
}

/// The number of launches and the refusals' reasons.
pub fn read(file: &[u8]) -> Option<(u64, Vec<String>)> {
    let (launches, refusals) = file.split_first_chunk()?;
    let refusals = String::from_utf8_lossy(refusals).split_terminator('\0').map(str::to_owned).collect();
    Some((u64::from_ne_bytes(*launches), refusals))
}
