//! Texture reads, and formatted stores to surfaces, with the arithmetic of NVIDIA's texture units.
//!
//! The rules in these modules were fitted to an H100's answers. Coordinates and levels have eight fractional bits, and
//! the weights of all the texels in a read are integers that add up to 256. [`image`] is the reference, a thread at a
//! time; `avx2` gives the same bits for the common reads, eight threads at a time.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod cube;
mod filter;
mod image;
mod position;
#[cfg(all(test, target_arch = "x86_64"))]
mod tests;

use understudy_backend::FaultKind;
use understudy_backend::lanes::{Operands, lanes_of};
use understudy_ir::Space;
use understudy_ir::effects::Action;
use understudy_ir::texture::{Sample, nearest_half};

use crate::exec::traps::access;
use crate::exec::{AddressUse, ExecResult, ExecutionContext};
use image::Image;

/// The texture or surface whose handle is a lane's first argument.
fn open(context: &ExecutionContext, operands: &Operands, lane: usize) -> ExecResult<Image> {
    const READ: AddressUse = AddressUse::read(Space::Global, 1);
    let handle = operands.arg(0, lane);
    let descriptor = context.host_address(handle, READ, lane)?;
    let image = Image::open(handle, descriptor, |texels| context.translate(texels, READ))
        .map_err(|address| context.bad_address(address))?;
    let unbound =
        || context.fault(FaultKind::IllegalAddress, Some(lane), "used a texture or surface that is not bound");
    image.ok_or_else(unbound)
}

/// A read through the null handle gives zeroes, as on NVIDIA's devices.
pub fn sample(context: &ExecutionContext, operands: &mut Operands, sample: Sample) -> ExecResult {
    let Some(first) = operands.lanes().find(|&lane| operands.arg(0, lane) != 0) else {
        for lane in operands.lanes() {
            set_texel(operands, lane, sample, [0; 4]);
        }
        return Ok(());
    };
    let fault = |address| context.bad_address(address);
    let mut image = open(context, operands, first)?;
    #[cfg(target_arch = "x86_64")]
    let remaining = avx2::sample(operands, &image, sample).map_err(fault)?;
    #[cfg(not(target_arch = "x86_64"))]
    let remaining = operands.mask();
    for lane in lanes_of(remaining) {
        if operands.arg(0, lane) == 0 {
            set_texel(operands, lane, sample, [0; 4]);
            continue;
        }
        if image.handle != operands.arg(0, lane) {
            image = open(context, operands, lane)?;
        }
        let arguments = (1..operands.arg_count()).map(|index| operands.arg(index, lane) as u32);
        let results = image.read(sample, arguments).map_err(fault)?;
        set_texel(operands, lane, sample, results);
    }
    Ok(())
}

#[inline]
fn set_texel(operands: &mut Operands, lane: usize, sample: Sample, channels: [u32; 4]) {
    for (index, channel) in channels.into_iter().enumerate() {
        let bits = if sample.as_halves { nearest_half(f32::from_bits(channel)) } else { channel };
        operands.set_result(index, lane, bits.into());
    }
}

/// The arguments are the surface's handle, the texel's address, and values for its first channels. The others get zero.
///
/// # Safety
/// The addresses must be the kernel's to write through.
pub unsafe fn store_texel(context: &ExecutionContext, operands: &mut Operands) -> ExecResult {
    const FIRST_VALUE: usize = 2;
    for lane in operands.lanes() {
        let sampler = open(context, operands, lane)?.sampler;
        let how = AddressUse { space: Space::Global, action: Action::Write, bytes: 1 };
        let mut address = context.host_address(operands.arg(1, lane), how, lane)?;
        for argument in FIRST_VALUE..FIRST_VALUE + usize::from(sampler.channels) {
            let value = if argument < operands.arg_count() { operands.arg(argument, lane) as u32 } else { 0 };
            for &byte in &sampler.channel.narrow(value).to_le_bytes()[..sampler.channel.bytes() as usize] {
                // SAFETY: the byte is part of the texel at the kernel's address.
                unsafe { access::store(address, byte) }.map_err(|address| context.bad_address(address))?;
                address = address.wrapping_add(1);
            }
        }
    }
    Ok(())
}
