//! Texture and surface instructions.
//!
//! A surface access is plain arithmetic on the fields of its descriptor and then a plain access, so it is checked and
//! vectorised like any other. One that is out of range and must do nothing is pointed into the descriptor instead.

use understudy_ptx::Operand;

use super::memory::address::Window;
use super::operand::pair;
use super::{Context, Result, Row, Ty, invalid, unsupported, width};
use crate::Type::{B1, B16, B32, B64};
use crate::texture::{Geometry, Level, Method, Sample, field};
use crate::{Access, Atomic, Binary, Compare, Intrinsic, Op, Order, Space, Value, Values};

pub(super) const ROWS: &[Row] = &[
    Row::effect("tex", tex).note("No multisampling, depth comparison or separate samplers. Anisotropy is ignored."),
    Row::effect("tld4", tld4),
    Row::effect("txq", query)
        .note("Sides. Also layers and levels, which NVIDIA's driver refuses to count for an object."),
    Row::effect("suq", query).note("Sides. Also layers, which NVIDIA's driver refuses to count for an object."),
    Row::effect("suld", load),
    Row::effect("sust", store),
    Row::effect("sured", reduce),
];

/// Each geometry, and whether it has layers.
const GEOMETRIES: &[(&str, (Geometry, bool))] = &[
    ("1d", (Geometry::Line, false)),
    ("2d", (Geometry::Plane, false)),
    ("3d", (Geometry::Volume, false)),
    ("a1d", (Geometry::Line, true)),
    ("a2d", (Geometry::Plane, true)),
    ("cube", (Geometry::Cube, false)),
    ("acube", (Geometry::Cube, true)),
];

const CACHE_HINTS: &[&str] = &["ca", "cg", "cs", "cv", "wb", "wt"];

/// What `[image, {coordinates}]` and the geometry say.
struct Site {
    handle: Value,
    shape: Geometry,
    is_layered: bool,
    layer: Value,
    coordinates: Values,
}

fn handle<'a>(cx: &mut Context<'a, '_>, operand: &'a Operand<'a>) -> Result<Value> {
    match cx.variable_address(operand)? {
        Some((Window::Global, address)) => Ok(address),
        Some(_) => Err(invalid("a texture or surface must be a global variable, or a handle in a register")),
        None => cx.read(operand, Ty::B64),
    }
}

/// The first `count` elements of a vector, which may be padded to four.
fn leading<'a>(cx: &mut Context<'a, '_>, operand: &'a Operand<'a>, count: usize) -> Result<Values> {
    let length = match operand {
        Operand::Vector(elements) if (count..=4).contains(&elements.len()) => elements.len(),
        _ => count.next_power_of_two(),
    };
    Ok(cx.read_vector(operand, Ty::B32, length)?.into_iter().take(count).collect())
}

fn site<'a>(cx: &mut Context<'a, '_>, operand: &'a Operand<'a>) -> Result<Site> {
    if cx.flag("2dms") || cx.flag("a2dms") {
        return Err(unsupported("a multisampled texture"));
    }
    let (shape, is_layered) = cx.required(GEOMETRIES)?;
    let (image, position) = match operand {
        Operand::Address(parts) if parts.len() == 2 => (&parts[0], &parts[1]),
        Operand::Address(parts) if parts.len() == 3 => return Err(unsupported("a sampler apart from its texture")),
        _ => return Err(invalid("an operand must be an image and its coordinates, in brackets")),
    };
    let mut coordinates = leading(cx, position, usize::from(is_layered) + shape.coordinates())?;
    let layer = if is_layered { coordinates.remove(0) } else { cx.b32(0) };
    Ok(Site { handle: handle(cx, image)?, shape, is_layered, layer, coordinates })
}

fn tex(cx: &mut Context) -> Result<()> {
    let method = cx.choice(&[("base", Method::Base), ("level", Method::Level), ("grad", Method::Gradient)]);
    sample(cx, method.unwrap_or(Method::Base))
}

fn tld4(cx: &mut Context) -> Result<()> {
    let channel = cx.required(&[("r", 0), ("g", 1), ("b", 2), ("a", 3)])?;
    sample(cx, Method::Gather { channel })
}

fn sample(cx: &mut Context, method: Method) -> Result<()> {
    let [results, address, rest @ ..] = cx.operands else { return Err(invalid("it takes at least two operands")) };
    let site = site(cx, address)?;
    let result = cx.next_type(&[Ty::U32, Ty::S32, Ty::F16, Ty::F16x2, Ty::F32])?;
    cx.required(&[(if result == Ty::F16x2 { "v2" } else { "v4" }, ())])?;
    let by_index = cx.next_type(&[Ty::S32, Ty::F32])? == Ty::S32;

    let mut arguments: Values = [site.handle, site.layer].into_iter().chain(site.coordinates).collect();
    let (count, mut rest) = (site.shape.coordinates(), rest.iter());
    let needed: &[usize] = match method {
        Method::Level => &[1],
        Method::Gradient => &[count, count],
        Method::Base | Method::Gather { .. } => &[],
    };
    for &length in needed {
        arguments.extend(leading(cx, rest.next().ok_or_else(|| invalid("an operand is missing"))?, length)?);
    }
    let has_offsets = match rest.as_slice() {
        [] => false,
        [offsets @ Operand::Vector(_)] => {
            leading(cx, offsets, count).map(|offsets| arguments.extend(offsets)).map(|()| true)?
        }
        _ => return Err(unsupported("depth comparison in a texture read")),
    };

    let as_halves = matches!(result, Ty::F16 | Ty::F16x2);
    let intrinsic = Intrinsic::Sample(Sample {
        shape: site.shape,
        is_layered: site.is_layered,
        method,
        by_index,
        has_offsets,
        as_halves,
    });
    let mut values = cx.emit(Op::Intrinsic(intrinsic), &arguments, &[B32; 4]);
    if as_halves {
        values = values.iter().map(|&value| cx.resize(value, B16)).collect();
    }
    if result == Ty::F16x2 {
        values = values.chunks(2).map(|halves| cx.pack(halves, B32)).collect();
    }
    let (results, is_resident) = pair(results);
    cx.write_vector(results, result, &values)?;
    let always = cx.constant(B1, 1);
    is_resident.map_or(Ok(()), |predicate| cx.write(predicate, always))
}

fn read_field(cx: &mut Context, descriptor: Value, offset: u64, ty: crate::Type) -> Value {
    let address = cx.add_imm(descriptor, offset);
    cx.load(Access::weak(Space::Global), address, ty)
}

fn query(cx: &mut Context) -> Result<()> {
    let [width, height, depth] = field::SIDES;
    let known = [
        ("width", width),
        ("height", height),
        ("depth", depth),
        ("array_size", field::LAYERS),
        ("num_mipmap_levels", field::LEVEL_COUNT),
    ];
    let offset = cx.choice(&known).ok_or_else(|| unsupported("this query of a texture or surface"))?;
    cx.next_type(&[Ty::B32])?;
    let (result, image, level) = match (cx.flag("level"), cx.operands) {
        (false, [result, Operand::Address(image)]) if image.len() == 1 => (result, &image[0], None),
        (true, [result, Operand::Address(image), level]) if image.len() == 1 => (result, &image[0], Some(level)),
        _ => return Err(invalid("its operands are malformed")),
    };
    let descriptor = handle(cx, image)?;
    let Some(axis) = field::SIDES.iter().position(|&side| side == offset) else {
        let count = read_field(cx, descriptor, offset, B32);
        return cx.write(result, count);
    };
    let (zero, levels) = (cx.b32(0), read_field(cx, descriptor, field::LEVEL_COUNT, B32));
    let level = level.map_or(Ok(zero), |level| cx.read(level, Ty::B32))?;
    let exists = cx.compare(Compare::LtU, level, levels);
    let level = cx.select(exists, level, zero);
    let skipped = cx.mul_imm(level, Level::BYTES as u64);
    let skipped = cx.resize(skipped, B64);
    let at_level = cx.add(descriptor, skipped);
    let mut side = read_field(cx, at_level, offset, B32);
    if axis > 0 {
        let stated = read_field(cx, descriptor, field::QUERIED[axis - 1], B32);
        let is_own = cx.compare_imm(Compare::Eq, stated, field::OWN_SIDE.into());
        side = cx.select(is_own, side, stated);
    }
    let side = cx.select(exists, side, zero);
    cx.write(result, side)
}

/// How far an access reaches along x, which also says what x counts.
#[derive(Clone, Copy)]
enum Reach {
    /// That many bytes, at a byte offset.
    Bytes(u32),
    /// One texel, at a texel's index.
    Texel,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum OutOfRange {
    Trap,
    Clamp,
    Ignore,
}

/// The address of an access. One that is to be ignored gets that of the descriptor's field `instead`.
fn locate(cx: &mut Context, site: &Site, reach: Reach, instead: u64) -> Result<Value> {
    use OutOfRange::*;
    if site.shape == Geometry::Cube {
        return Err(invalid("a surface is not addressed as a cube"));
    }
    let mode = cx.required(&[("trap", Trap), ("clamp", Clamp), ("zero", Ignore)])?;
    cx.ignore(CACHE_HINTS);
    let texel = read_field(cx, site.handle, field::TEXEL_BYTES, B32);
    let [width, row_pitch] = [field::SIDES[0], field::ROW_PITCH].map(|at| read_field(cx, site.handle, at, B32));
    let slice_pitch = read_field(cx, site.handle, field::SLICE_PITCH, B64);
    let x = site.coordinates[0];
    // Each axis is a position, the greatest that it may be, and its stride.
    let mut axes = vec![match reach {
        Reach::Texel => (x, cx.sub_imm(width, 1), texel),
        Reach::Bytes(bytes) => {
            let row = cx.mul(width, texel);
            let whole = cx.and_imm(row, u64::from(!(bytes - 1)));
            (x, cx.sub_imm(whole, bytes.into()), cx.b32(1))
        }
    }];
    let further =
        site.coordinates[1..].iter().copied().zip([(field::SIDES[1], row_pitch), (field::SIDES[2], slice_pitch)]);
    for (position, (count, stride)) in further.chain([(site.layer, (field::LAYERS, slice_pitch))]) {
        let count = read_field(cx, site.handle, count, B32);
        axes.push((position, cx.sub_imm(count, 1), stride));
    }

    let (mut address, mut outside) = (read_field(cx, site.handle, field::ADDRESS, B64), cx.constant(B1, 0));
    for (mut position, last, stride) in axes {
        if mode == Clamp {
            position = cx.binary(Binary::MinS, position, last);
            position = cx.binary_imm(Binary::MaxS, position, 0);
        }
        let (below, above) = (cx.compare_imm(Compare::LtS, position, 0), cx.compare(Compare::LtS, last, position));
        let either = cx.or(below, above);
        outside = cx.or(outside, either);
        let (position, stride) = (cx.resize(position, B64), cx.resize(stride, B64));
        let offset = cx.mul(position, stride);
        address = cx.add(address, offset);
    }
    if mode == Trap {
        cx.trap_if(outside, crate::Trap::SurfaceRange);
        return Ok(address);
    }
    let elsewhere = cx.add_imm(site.handle, instead);
    Ok(cx.select(outside, elsewhere, address))
}

/// The type and the number of the values that an access moves.
fn contents(cx: &mut Context) -> Result<(Ty, usize)> {
    let lanes = cx.choice(&[("v2", 2), ("v4", 4)]).unwrap_or(1);
    Ok((cx.next_type(&[Ty::B8, Ty::B16, Ty::B32, Ty::B64])?, lanes))
}

fn load(cx: &mut Context) -> Result<()> {
    let [results, address] = cx.operands()?;
    cx.required(&[("b", ())])?;
    let (site, (ty, lanes)) = (site(cx, address)?, contents(cx)?);
    let address = locate(cx, &site, Reach::Bytes(ty.bits() / 8 * lanes as u32), field::ZEROES)?;
    let values = cx.emit(Op::Load(Access::weak(Space::Global)), &[address], &vec![width(ty); lanes]);
    cx.write_vector(results, ty, &values)
}

fn store(cx: &mut Context) -> Result<()> {
    let [address, values] = cx.operands()?;
    let is_formatted = cx.required(&[("b", false), ("p", true)])?;
    let (site, (ty, lanes)) = (site(cx, address)?, contents(cx)?);
    let values = cx.read_vector(values, ty, lanes)?;
    let reach = if is_formatted { Reach::Texel } else { Reach::Bytes(ty.bits() / 8 * lanes as u32) };
    let address = locate(cx, &site, reach, field::SINK)?;
    if is_formatted {
        let arguments: Values = [site.handle, address].into_iter().chain(values).collect();
        cx.emit(Op::Intrinsic(Intrinsic::SurfaceStore), &arguments, &[]);
    } else {
        cx.store(Access::weak(Space::Global), address, &values);
    }
    Ok(())
}

fn reduce(cx: &mut Context) -> Result<()> {
    let [address, value] = cx.operands()?;
    let is_formatted = cx.required(&[("b", false), ("p", true)])?;
    let (site, ty) = (site(cx, address)?, cx.next_type(&[Ty::U32, Ty::S32, Ty::B32, Ty::U64, Ty::S64, Ty::B64])?);
    let (least, most) = if ty.is_signed() { (Atomic::MinS, Atomic::MaxS) } else { (Atomic::MinU, Atomic::MaxU) };
    let operation =
        cx.required(&[("add", Atomic::Add), ("min", least), ("max", most), ("and", Atomic::And), ("or", Atomic::Or)])?;
    if is_formatted && [least, most].contains(&operation) {
        return Err(unsupported("a minimum or maximum whose sign depends on the surface's format"));
    }
    let value = cx.read_vector(value, ty, 1)?[0];
    let address =
        locate(cx, &site, if is_formatted { Reach::Texel } else { Reach::Bytes(ty.bits() / 8) }, field::SINK)?;
    cx.value(
        Op::Atomic(operation, Access { space: Space::Global, order: Order::Relaxed }),
        &[address, value],
        width(ty),
    );
    Ok(())
}
