//! Managed memory: allocation, advice, prefetching and attaching.

use cuda_types::*;
use understudy_ffi::Out;
use zluda_api::memory::{Location, Prefetch};
use zluda_api::operation::memcpy::expand_runs;
use zluda_api::{Result, StreamRef, require};

use super::common::{check_batch, no_flags};
use crate::ApiCall;
use crate::from_cuda::{slice, write_array};

/// Prefetches or only discards a batch of ranges: `location` says where each goes, by its index.
///
/// # Safety
/// Both arrays are null or have `count` entries.
unsafe fn prefetch_batch(
    pointers: *mut CUdeviceptr,
    sizes: *mut usize,
    count: usize,
    stream: &StreamRef,
    location: impl Fn(usize) -> Result<Option<Location>>,
) -> Result {
    check_batch(stream, count)?;
    // SAFETY: the array is null or has `count` entries.
    let pointers = unsafe { slice(pointers, count) }?;
    // SAFETY: the array is null or has `count` entries.
    let sizes = unsafe { slice(sizes, count) }?;
    let ranges = (0..count)
        .map(|at| Ok(Prefetch { address: pointers[at], bytes: sizes[at] as u64, destination: location(at)? }));
    stream.driver().memory.prefetch(&ranges.collect::<Result<Vec<_>>>()?)
}

impl ApiCall {
    pub fn cuMemAllocManaged(self, pointer: Out<CUdeviceptr>, bytes: usize, flags: u32) -> Result {
        let context = self.context_for_allocation()?;
        pointer.put(context.driver().memory.allocate_managed(context, bytes as u64, flags)?)
    }

    pub fn cuMemAdvise(self, pointer: CUdeviceptr, bytes: usize, advice: CUmem_advise, device: CUdevice) -> Result {
        self.cuMemAdvise_v2(pointer, bytes, advice, Location::from_ordinal(device))
    }

    pub fn cuMemAdvise_v2(
        self,
        pointer: CUdeviceptr,
        bytes: usize,
        advice: CUmem_advise,
        location: CUmemLocation,
    ) -> Result {
        let driver = self.working_driver()?;
        driver.memory.advise(driver, pointer, bytes as u64, advice, &location)
    }

    pub fn cuMemPrefetchAsync(self, pointer: CUdeviceptr, bytes: usize, device: CUdevice, stream: StreamRef) -> Result {
        self.cuMemPrefetchAsync_v2(pointer, bytes, Location::from_ordinal(device), 0, stream)
    }

    pub fn cuMemPrefetchAsync_v2(
        self,
        pointer: CUdeviceptr,
        bytes: usize,
        location: CUmemLocation,
        flags: u32,
        stream: StreamRef,
    ) -> Result {
        no_flags(flags)?;
        let driver = stream.driver();
        let destination = Some(Location::parse(driver.devices(), &location)?);
        driver.memory.prefetch(&[Prefetch { address: pointer, bytes: bytes as u64, destination }])
    }

    pub unsafe fn cuMemPrefetchBatchAsync(
        self,
        pointers: *mut CUdeviceptr,
        sizes: *mut usize,
        count: usize,
        locations: *mut CUmemLocation,
        starts: *mut usize,
        location_count: usize,
        flags: u64,
        stream: StreamRef,
    ) -> Result {
        no_flags(flags)?;
        // SAFETY: the program gives arrays of these lengths.
        unsafe {
            slice(pointers, count)?;
            let locations = expand_runs(slice(locations, location_count)?, slice(starts, location_count)?, count)?;
            prefetch_batch(pointers, sizes, count, &stream, |at| {
                Location::parse(stream.driver().devices(), locations[at]).map(Some)
            })
        }
    }

    /// What is discarded may hold anything afterwards, so it may as well hold what it did.
    pub unsafe fn cuMemDiscardBatchAsync(
        self,
        pointers: *mut CUdeviceptr,
        sizes: *mut usize,
        count: usize,
        flags: u64,
        stream: StreamRef,
    ) -> Result {
        no_flags(flags)?;
        // SAFETY: the program gives arrays of this length.
        unsafe { prefetch_batch(pointers, sizes, count, &stream, |_| Ok(None)) }
    }

    pub unsafe fn cuMemDiscardAndPrefetchBatchAsync(
        self,
        pointers: *mut CUdeviceptr,
        sizes: *mut usize,
        count: usize,
        locations: *mut CUmemLocation,
        starts: *mut usize,
        location_count: usize,
        flags: u64,
        stream: StreamRef,
    ) -> Result {
        // SAFETY: the program gives arrays of these lengths.
        unsafe {
            self.cuMemPrefetchBatchAsync(pointers, sizes, count, locations, starts, location_count, flags, stream)
        }
    }

    /// Every page is counted, so the interval for sampling is only checked.
    pub unsafe fn cuMemGetLocationInfo(
        self,
        pointer: CUdeviceptr,
        bytes: usize,
        step: usize,
        sampling: usize,
        locations: *mut CUmemLocation,
    ) -> Result {
        require(sampling <= step, "the interval for sampling is longer than the step")?;
        let found = self.working_driver()?.memory.locations(pointer, bytes as u64, step as u64)?;
        // SAFETY: the program gives room for one location for each step.
        unsafe { write_array(locations, &found.into_iter().map(Location::to_cuda).collect::<Vec<_>>()) }
    }

    pub fn cuStreamAttachMemAsync(self, stream: StreamRef, pointer: CUdeviceptr, bytes: usize, flags: u32) -> Result {
        stream.driver().memory.check_attachment(pointer, bytes as u64, flags, stream.is_legacy())
    }

    pub unsafe fn cuMemRangeGetAttribute(
        self,
        mut data: *mut c_void,
        mut data_bytes: usize,
        mut attribute: CUmem_range_attribute,
        pointer: CUdeviceptr,
        bytes: usize,
    ) -> Result {
        // SAFETY: these are arrays of one, and the program gives a buffer of the stated size.
        unsafe { self.cuMemRangeGetAttributes(&mut data, &mut data_bytes, &mut attribute, 1, pointer, bytes) }
    }

    pub unsafe fn cuMemRangeGetAttributes(
        self,
        data: *mut *mut c_void,
        sizes: *mut usize,
        attributes: *mut CUmem_range_attribute,
        count: usize,
        pointer: CUdeviceptr,
        bytes: usize,
    ) -> Result {
        let hints = self.working_driver()?.memory.hints(pointer, bytes as u64)?;
        // SAFETY: the program gives `count` buffers.
        let data = unsafe { slice(data, count) }?;
        // SAFETY: the program gives a size for each buffer.
        let sizes = unsafe { slice(sizes, count) }?;
        // SAFETY: the program gives an attribute for each buffer.
        let attributes = unsafe { slice(attributes, count) }?;
        require(count != 0 && !data.iter().any(|buffer| buffer.is_null()), "there is nowhere to put a value")?;
        let values = (0..count).map(|at| hints.attribute(attributes[at], sizes[at])).collect::<Result<Vec<_>>>()?;
        for (buffer, words) in data.iter().zip(values) {
            for (index, word) in words.enumerate() {
                // SAFETY: there are as many words as fit the size that the program stated.
                unsafe { buffer.cast::<i32>().add(index).write_unaligned(word) };
            }
        }
        Ok(())
    }
}
