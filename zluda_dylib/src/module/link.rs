//! The run-time linker.

use std::ffi::CStr;

use cuda_types::*;
use understudy_ffi::{Out, write_optional};
use zluda_api::module::Linker;
use zluda_api::{Live, Result, require};

use super::image::read_file;
use super::jit_options::JitReport;
use crate::ApiCall;
use crate::from_cuda::{from_handle, slice};

from_handle!(CUlinkState => Linker);

impl ApiCall {
    pub unsafe fn cuLinkCreate_v2(
        self,
        count: u32,
        options: *mut CUjit_option,
        values: *mut *mut c_void,
        linker: Out<CUlinkState>,
    ) -> Result {
        let driver = self.context()?.driver();
        // SAFETY: the API has the program keep output options valid for as long as the linker.
        let report = unsafe { JitReport::new(count, options, values) }?;
        linker.put(Linker::create(driver, Box::new(move |error| report.write(error)))?.handle())
    }

    pub unsafe fn cuLinkAddData_v2(
        self,
        linker: Live<Linker>,
        kind: CUjitInputType,
        data: *mut c_void,
        size: usize,
        _name: *const c_char,
        count: u32,
        options: *mut CUjit_option,
        values: *mut *mut c_void,
    ) -> Result {
        require(size > 0, "the input is empty")?;
        // SAFETY: the program gives `size` bytes, and `count` options and values whose outputs last for the call.
        unsafe { JitReport::new(count, options, values)?.finish(linker.add(kind, slice(data.cast(), size)?)) }
    }

    pub unsafe fn cuLinkAddFile_v2(
        self,
        linker: Live<Linker>,
        kind: CUjitInputType,
        file: &CStr,
        count: u32,
        options: *mut CUjit_option,
        values: *mut *mut c_void,
    ) -> Result {
        // SAFETY: the program gives `count` options and values, whose outputs last for the call.
        unsafe { JitReport::new(count, options, values) }?.finish(linker.add(kind, &read_file(file)?))
    }

    pub fn cuLinkComplete(self, linker: Live<Linker>, image: Out<*mut c_void>, size: Option<Out<usize>>) -> Result {
        let linked = linker.complete()?;
        write_optional(&size, linked.len());
        image.put(linked.cast_mut().cast())
    }

    pub fn cuLinkDestroy(self, linker: Live<Linker>) -> Result {
        linker.retire()
    }
}
