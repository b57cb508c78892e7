//! The `cuLogs*` entry points.

use std::ffi::CStr;

use cuda_types::*;
use understudy_ffi::{ApiError, Out, write_optional};
use zluda_api::{Error, Result, require};

use super::{LISTENERS, LOG, Listener, dump};
use crate::from_cuda::write_text;
use crate::user_data::UserData;
use crate::{ApiCall, sys};

impl ApiCall {
    pub unsafe fn cuLogsRegisterCallback(
        self,
        callback: CUlogsCallback,
        data: *mut c_void,
        handle: Option<Out<CUlogsCallbackHandle>>,
    ) -> Result {
        let callback = callback.ok_or_else(Error::null_pointer)?;
        let data = UserData::new(data);
        let listener = LISTENERS.register::<Error>(|handle| Listener { handle, callback, data })?;
        LOG.lock().listeners.push(listener);
        write_optional(&handle, CUlogsCallbackHandle(listener.handle));
        Ok(())
    }

    pub fn cuLogsUnregisterCallback(self, handle: CUlogsCallbackHandle) -> Result {
        require(LISTENERS.remove(handle.0).is_some(), "there is no such callback")?;
        LOG.lock().listeners.retain(|listener| listener.handle != handle.0);
        Ok(())
    }

    pub fn cuLogsCurrent(self, iterator: Out<CUlogIterator>, flags: u32) -> Result {
        require(flags == 0, "the log takes no flags")?;
        iterator.put(LOG.lock().count)
    }

    pub fn cuLogsDumpToFile(self, iterator: Option<&mut CUlogIterator>, file: &CStr, flags: u32) -> Result {
        sys::write_file(file, &dump(iterator, usize::MAX, flags)?)
    }

    pub unsafe fn cuLogsDumpToMemory(
        self,
        iterator: Option<&mut CUlogIterator>,
        buffer: *mut c_char,
        size: &mut usize,
        flags: u32,
    ) -> Result {
        require(!buffer.is_null(), "the buffer is null")?;
        let capacity = std::mem::take(size);
        let text = dump(iterator, capacity.saturating_sub(1), flags)?;
        // SAFETY: the program gave the buffer's capacity in `size`.
        *size = unsafe { write_text(buffer, capacity, &text) }?;
        Ok(())
    }
}
