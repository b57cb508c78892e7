//! Finds the extent of an image that comes as a bare pointer, and reads one that comes as a file.

use std::ffi::CStr;

use cuda_types::*;
use understudy_ptx::image::{Length, Wrapper, measure};
use zluda_api::module::Image;
use zluda_api::{Error, Result, require};

use crate::from_cuda::slice;
use crate::sys;

/// # Safety
/// `start` is null or the start of a whole image, or of a wrapper of such images, that stays as it is for `'a`.
pub unsafe fn image_at<'a>(start: *const c_void) -> Result<Image<'a>> {
    // SAFETY: `start` and all that a wrapper points to are whole images, and a wrapper's array ends with a null.
    unsafe {
        let bytes = extent(start)?;
        if measure(bytes) != Ok(Length::Wrapper) {
            return Ok(Image::Single(bytes));
        }
        Ok(match Wrapper::parse(bytes)? {
            Wrapper::Single(fatbin) => Image::Single(extent(fatbin as *const c_void)?),
            Wrapper::Linked { fatbin, objects } => {
                let fatbins = (0..).map(|index| (objects as *const *const c_void).add(index).read_unaligned());
                let objects = fatbins.take_while(|at| !at.is_null()).map(|at| extent(at)).collect::<Result<_>>()?;
                Image::Objects { objects, linked: extent(fatbin as *const c_void).ok() }
            }
        })
    }
}

/// The bytes of one image or wrapper.
///
/// # Safety
/// `start` is null or the start of a whole one, which stays as it is for `'a`.
unsafe fn extent<'a>(start: *const c_void) -> Result<&'a [u8]> {
    require(!start.is_null(), "the image is null")?;
    let mut known: &[u8] = &[];
    // SAFETY: `measure` asks for no more than a whole image of the kind seen so far has.
    unsafe {
        loop {
            match measure(known)? {
                Length::AtLeast(length) => known = slice(start.cast(), length)?,
                Length::Exactly(length) => return slice(start.cast(), length),
                Length::Wrapper => return slice(start.cast(), Wrapper::SIZE),
                Length::UntilNul => return Ok(CStr::from_ptr(start.cast()).to_bytes()),
            }
        }
    }
}

pub fn read_file(name: &CStr) -> Result<Vec<u8>> {
    let not_found = |why: String| Error::new(CUDA_ERROR_FILE_NOT_FOUND, format!("cannot read {name:?}: {why}"));
    let path = sys::path(name);
    // A device such as /dev/zero would never end.
    match path.metadata() {
        Ok(metadata) if !metadata.is_file() => Err(not_found("it is not a file".into())),
        _ => std::fs::read(path).map_err(|error| not_found(error.to_string())),
    }
}
