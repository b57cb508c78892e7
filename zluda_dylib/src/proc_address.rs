//! `cuGetProcAddress`.

use std::ffi::CStr;

use cuda_types::*;
use understudy_ffi::{Out, write_optional};
use zluda_api::{DRIVER_VERSION, Error, Result, require};

use crate::symbols::{PER_THREAD, resolve, stream_of};
use crate::{ApiCall, exports};

fn look_up(
    name: &CStr,
    function: &Out<*mut c_void>,
    version: i32,
    flags: u64,
) -> Result<CUdriverProcAddressQueryResult> {
    require(version <= DRIVER_VERSION, "the version asked for is newer than the driver")?;
    require(flags < PER_THREAD << 1, "unknown flags")?;
    match resolve(&name.to_string_lossy(), version.try_into().unwrap_or(0), stream_of(flags)) {
        Ok(row) => {
            function.write(exports::EXPORTED.address(row));
            Ok(CU_GET_PROC_ADDRESS_SUCCESS)
        }
        Err(status) => Ok(status),
    }
}

impl ApiCall {
    pub fn cuGetProcAddress(self, name: &CStr, function: Out<*mut c_void>, version: i32, flags: u64) -> Result {
        match look_up(name, &function, version, flags)? {
            CU_GET_PROC_ADDRESS_SUCCESS => Ok(()),
            _ => Err(Error::new(CUDA_ERROR_NOT_FOUND, format!("version {version} has no entry point {name:?}"))),
        }
    }

    /// Unlike the first form, this one counts an unknown name as success, and clears the result.
    pub fn cuGetProcAddress_v2(
        self,
        name: &CStr,
        function: Out<*mut c_void>,
        version: i32,
        flags: u64,
        status: Option<Out<CUdriverProcAddressQueryResult>>,
    ) -> Result {
        let outcome = look_up(name, &function, version, flags)?;
        if outcome != CU_GET_PROC_ADDRESS_SUCCESS {
            function.write(std::ptr::null_mut());
        }
        write_optional(&status, outcome);
        Ok(())
    }
}
