//! What the driver tells `--check` of handles, and the allocation that `--fail-allocation` refuses.
//!
//! With checks off, each of these is one load and a branch.

use cuda_types::*;
use understudy_backend::Placement;
pub(crate) use understudy_sanitizer::checking;
use understudy_sanitizer::{Check, device_va};

use crate::handle::{Kind, Object};
use crate::{Error, LiveCheck, Result};

/// The kinds that programs destroy themselves.
fn noun(kind: Kind) -> Option<&'static str> {
    Some(match kind {
        Kind::Stream => "a stream",
        Kind::Event => "an event",
        Kind::Module => "a module",
        Kind::Graph => "a graph",
        Kind::ExecutableGraph => "an executable graph",
        Kind::Array => "an array",
        Kind::MipmappedArray => "a mipmapped array",
        Kind::Pool => "a memory pool",
        Kind::ImageObject => "a texture or surface object",
        _ => return None,
    })
}

/// Notes an object that the program has asked for, and should destroy.
#[inline]
pub(crate) fn created<T: Object>(object: &LiveCheck<T>) {
    created_as(object, object.handle().into() as u64);
}

/// The same, where the program knows it by another value than its handle.
#[inline]
pub(crate) fn created_as<T: Object>(object: &LiveCheck<T>, value: u64) {
    if let (Some(sanitizer), Some(noun)) = (checking(), noun(T::KIND)) {
        sanitizer.created(object.handle().into(), value, noun);
    }
}

#[inline]
pub(crate) fn destroyed(kind: Kind, handle: usize) {
    if let (Some(sanitizer), Some(_)) = (checking(), noun(kind)) {
        sanitizer.destroyed(handle);
    }
}

pub(crate) fn refused(kind: Kind, handle: usize) {
    if let (Some(sanitizer), Some(noun)) = (checking(), noun(kind)) {
        sanitizer.refused_handle(handle, noun);
    }
}

/// Comes before each allocation that the program asks for.
#[inline]
pub(crate) fn allocation() -> Result {
    match understudy_sanitizer::get() {
        Some(sanitizer) if sanitizer.fails_allocation() => {
            Err(Error::new(CUDA_ERROR_OUT_OF_MEMORY, "--fail-allocation has chosen this allocation"))
        }
        _ => Ok(()),
    }
}

/// The true address of memory that the program may know by a disguise.
pub(crate) fn reveal(address: u64) -> u64 {
    if checking().is_some_and(|sanitizer| sanitizer.has(Check::Host)) { device_va::to_host(address) } else { address }
}

/// The address by which the program is to know a block.
#[inline]
pub(crate) fn disguise(placement: Placement, address: u64) -> u64 {
    match (checking(), placement) {
        (Some(sanitizer), Placement::Device(_)) => sanitizer.device_address(address),
        _ => address,
    }
}
