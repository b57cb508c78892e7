//! `cuGetExportTable`, and the table through which Understudy's own PyTorch operators reach the driver.
//!
//! That table is private: it changes with its version, and its users ship with the library.

use cuda_types::*;
use understudy_ffi::{ApiError, Out};
use zluda_api::{Error, Result};

use crate::call::guard;
use crate::{ApiCall, process};

const PRIVATE_TABLE_ID: u128 = u128::from_be_bytes(*b"understudy.table");

#[repr(C)]
struct PrivateTable {
    version: usize,
    map_for_host: unsafe extern "system" fn(*mut u64, CUdeviceptr, usize) -> CUresult,
}

static PRIVATE_TABLE: PrivateTable = PrivateTable { version: 1, map_for_host };

impl ApiCall {
    pub fn cuGetExportTable(self, out: Out<*const c_void>, id: &CUuuid) -> Result {
        out.write(std::ptr::null());
        match u128::from_be_bytes(id.bytes.map(|byte| byte as u8)) {
            PRIVATE_TABLE_ID => out.put((&raw const PRIVATE_TABLE).cast()),
            #[cfg(feature = "runtime-tables")]
            id => out.put(crate::runtime::find_table(id)?),
            #[cfg(not(feature = "runtime-tables"))]
            _ => Err(Error::unsupported("the CUDA runtime, in a build without its tables")),
        }
    }
}

/// See [`zluda_api::memory::Memory::map_for_host`].
///
/// # Safety
/// `host` is null or writable.
unsafe extern "system" fn map_for_host(host: *mut u64, address: CUdeviceptr, bytes: usize) -> CUresult {
    guard("mapping device memory for the host", || {
        // SAFETY: `host` is null or writable, and is used only during this call.
        let host = unsafe { Out::new(host) }.ok_or_else(Error::null_pointer)?;
        host.put(process::driver()?.memory.map_for_host(address, bytes as u64)?)
    })
}
