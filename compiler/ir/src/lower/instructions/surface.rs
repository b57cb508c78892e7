//! Surface loads, stores and reductions.
//!
//! Each is plain arithmetic on the fields of the surface's descriptor and then a plain access, so it is checked and
//! vectorised like any other. One that is out of range and must do nothing is pointed into the descriptor instead.

use super::definition::{InstructionDef, effectful};
use super::texture::{ImageOperand, load_field};
use crate::Type::{B1, B32, B64};
use crate::lower::context::LoweringContext;
use crate::lower::error::{Result, unexpected, unsupported};
use crate::lower::types::{PtxType, ir_type};
use crate::texture::{Geometry, field};
use crate::{Access, Atomic, Binary, Compare, Intrinsic, Op, Order, Space, Trap, Value, Values};

pub(super) const INSTRUCTIONS: &[InstructionDef] =
    &[effectful("suld", suld), effectful("sust", sust), effectful("sured", sured)];

const CACHE_OPERATORS: &[&str] = &["ca", "cg", "cs", "cv", "wb", "wt"];

/// Whether the instruction is `.p`, which converts to the surface's format, or `.b`, which moves bytes.
const IS_FORMATTED: &[(&str, bool)] = &[("b", false), ("p", true)];

/// What the x coordinate counts.
#[derive(Clone, Copy)]
enum SurfaceAddressing {
    /// Bytes, for an unformatted access of this size.
    Bytes(u32),
    /// Texels, for a formatted access of one.
    Texels,
}

impl SurfaceAddressing {
    fn new(is_formatted: bool, bytes: u32) -> SurfaceAddressing {
        if is_formatted { SurfaceAddressing::Texels } else { SurfaceAddressing::Bytes(bytes) }
    }
}

/// What an access that is out of range does.
#[derive(Clone, Copy, PartialEq, Eq)]
enum BoundaryMode {
    Trap,
    Clamp,
    /// A load gives zeros, and a store is dropped.
    Zero,
}

/// One term of an address: `coordinate * stride`, where the coordinate is in range from 0 to `last`.
struct SurfaceAxis {
    coordinate: Value,
    last: Value,
    stride: Value,
}

/// The axes x, y and z, as far as the surface has them, and then the layer.
fn axes(cx: &mut LoweringContext, surface: &ImageOperand, addressing: SurfaceAddressing) -> Vec<SurfaceAxis> {
    let [width_field, height_field, depth_field] = field::SIDES;
    let texel_bytes = load_field(cx, surface.descriptor, field::TEXEL_BYTES, B32);
    let width = load_field(cx, surface.descriptor, width_field, B32);
    let row_pitch = load_field(cx, surface.descriptor, field::ROW_PITCH, B32);
    let slice_pitch = load_field(cx, surface.descriptor, field::SLICE_PITCH, B64);

    let x = surface.coordinates[0];
    let mut axes = vec![match addressing {
        SurfaceAddressing::Texels => SurfaceAxis { coordinate: x, last: cx.sub_imm(width, 1), stride: texel_bytes },
        SurfaceAddressing::Bytes(bytes) => {
            let row_bytes = cx.mul(width, texel_bytes);
            let aligned_end = cx.and_imm(row_bytes, u64::from(!(bytes - 1)));
            SurfaceAxis { coordinate: x, last: cx.sub_imm(aligned_end, bytes.into()), stride: cx.b32(1) }
        }
    }];
    let mut add_axis = |coordinate, count_field, stride| {
        let count = load_field(cx, surface.descriptor, count_field, B32);
        axes.push(SurfaceAxis { coordinate, last: cx.sub_imm(count, 1), stride });
    };
    if let Some(&y) = surface.coordinates.get(1) {
        add_axis(y, height_field, row_pitch);
    }
    if let Some(&z) = surface.coordinates.get(2) {
        add_axis(z, depth_field, slice_pitch);
    }
    add_axis(surface.layer, field::LAYERS, slice_pitch);
    axes
}

/// The address of an access. One that is to do nothing gets the address of the descriptor's `fallback_field`.
fn element_address(
    cx: &mut LoweringContext,
    surface: &ImageOperand,
    addressing: SurfaceAddressing,
    fallback_field: u64,
) -> Result<Value> {
    if surface.geometry == Geometry::Cube {
        return Err(unexpected("a surface is not addressed as a cube"));
    }
    let modes = [("trap", BoundaryMode::Trap), ("clamp", BoundaryMode::Clamp), ("zero", BoundaryMode::Zero)];
    let mode = cx.require_choice(&modes)?;
    cx.ignore(CACHE_OPERATORS);

    let axes = axes(cx, surface, addressing);
    let mut address = load_field(cx, surface.descriptor, field::ADDRESS, B64);
    let mut is_outside = cx.constant(B1, 0);
    for SurfaceAxis { mut coordinate, last, stride } in axes {
        if mode == BoundaryMode::Clamp {
            coordinate = cx.binary(Binary::MinS, coordinate, last);
            coordinate = cx.binary_imm(Binary::MaxS, coordinate, 0);
        }
        let is_below = cx.compare_imm(Compare::LtS, coordinate, 0);
        let is_above = cx.compare(Compare::LtS, last, coordinate);
        let is_off_axis = cx.or(is_below, is_above);
        is_outside = cx.or(is_outside, is_off_axis);
        let coordinate = cx.resize(coordinate, B64);
        let stride = cx.resize(stride, B64);
        let offset = cx.mul(coordinate, stride);
        address = cx.add(address, offset);
    }
    if mode == BoundaryMode::Trap {
        cx.trap_if(is_outside, Trap::SurfaceRange);
        return Ok(address);
    }
    let fallback = cx.add_imm(surface.descriptor, fallback_field);
    Ok(cx.select(is_outside, fallback, address))
}

/// The type and the number of the values that a load or store moves.
fn take_data_type(cx: &mut LoweringContext) -> Result<(PtxType, usize)> {
    let length = cx.take_choice(&[("v2", 2), ("v4", 4)]).unwrap_or(1);
    let ty = cx.take_type(&[PtxType::B8, PtxType::B16, PtxType::B32, PtxType::B64])?;
    Ok((ty, length))
}

fn suld(cx: &mut LoweringContext) -> Result<()> {
    let [d, surface] = cx.expect_operands()?;
    cx.require_flag("b")?;
    let surface = ImageOperand::read(cx, surface)?;
    let (ty, length) = take_data_type(cx)?;
    let address = element_address(cx, &surface, SurfaceAddressing::Bytes(ty.bytes() * length as u32), field::ZEROES)?;
    let values = cx.emit(Op::Load(Access::weak(Space::Global)), &[address], &vec![ir_type(ty); length]);
    cx.write_vector(d, ty, &values)
}

fn sust(cx: &mut LoweringContext) -> Result<()> {
    let [surface, values] = cx.expect_operands()?;
    let is_formatted = cx.require_choice(IS_FORMATTED)?;
    let surface = ImageOperand::read(cx, surface)?;
    let (ty, length) = take_data_type(cx)?;
    let values = cx.read_vector(values, ty, length)?;
    let addressing = SurfaceAddressing::new(is_formatted, ty.bytes() * length as u32);
    let address = element_address(cx, &surface, addressing, field::SINK)?;
    if is_formatted {
        let arguments: Values = [surface.descriptor, address].into_iter().chain(values).collect();
        cx.emit(Op::Intrinsic(Intrinsic::SurfaceStore), &arguments, &[]);
    } else {
        cx.store(Access::weak(Space::Global), address, &values);
    }
    Ok(())
}

fn sured(cx: &mut LoweringContext) -> Result<()> {
    let [surface, value] = cx.expect_operands()?;
    let is_formatted = cx.require_choice(IS_FORMATTED)?;
    let surface = ImageOperand::read(cx, surface)?;
    let ty = cx.take_type(&[PtxType::U32, PtxType::S32, PtxType::B32, PtxType::U64, PtxType::S64, PtxType::B64])?;
    let (min, max) = if ty.is_signed() { (Atomic::MinS, Atomic::MaxS) } else { (Atomic::MinU, Atomic::MaxU) };
    let operations = [("add", Atomic::Add), ("min", min), ("max", max), ("and", Atomic::And), ("or", Atomic::Or)];
    let operation = cx.require_choice(&operations)?;
    if is_formatted && (operation == min || operation == max) {
        return Err(unsupported("a minimum or maximum whose sign depends on the surface's format"));
    }
    let value = cx.read_vector(value, ty, 1)?[0];
    let address = element_address(cx, &surface, SurfaceAddressing::new(is_formatted, ty.bytes()), field::SINK)?;
    let access = Access { space: Space::Global, order: Order::Relaxed };
    cx.value(Op::Atomic(operation, access), &[address, value], ir_type(ty));
    Ok(())
}
