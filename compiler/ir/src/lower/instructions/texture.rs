//! Texture reads, which are an intrinsic, and queries, which load fields of a [descriptor](crate::texture). Also the
//! operand that names an *image*: a texture or a surface.

use understudy_ptx::Operand;

use super::definition::{InstructionDef, effectful};
use crate::Type::{self, B1, B16, B32, B64};
use crate::lower::context::LoweringContext;
use crate::lower::context::address::StateSpace;
use crate::lower::context::operand::split_pair;
use crate::lower::error::{Result, unexpected, unsupported};
use crate::lower::types::PtxType;
use crate::texture::{Geometry, Level, Sample, SampleMethod, field};
use crate::{Access, Compare, Intrinsic, Op, Space, Value, Values};

pub(super) const INSTRUCTIONS: &[InstructionDef] = &[
    effectful("tex", tex).note("No multisampling, depth comparison or separate samplers. Anisotropy is ignored."),
    effectful("tld4", tld4),
    effectful("txq", query)
        .note("Sides. Also layers and levels, which NVIDIA's driver refuses to count for an object."),
    effectful("suq", query).note("Sides. Also layers, which NVIDIA's driver refuses to count for an object."),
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

/// What `[image, {coordinates}]` and the instruction's geometry say.
pub(super) struct ImageOperand {
    /// The address of the image's descriptor, which is its handle.
    pub descriptor: Value,
    pub geometry: Geometry,
    is_layered: bool,
    /// 0 if there are no layers.
    pub layer: Value,
    pub coordinates: Values,
}

impl ImageOperand {
    pub fn read<'a>(cx: &mut LoweringContext<'a, '_>, operand: &'a Operand<'a>) -> Result<ImageOperand> {
        if cx.take_flag("2dms") || cx.take_flag("a2dms") {
            return Err(unsupported("a multisampled texture"));
        }
        let (geometry, is_layered) = cx.require_choice(GEOMETRIES)?;
        let parts = if let Operand::Address(parts) = operand { &parts[..] } else { &[] };
        let (image, position) = match parts {
            [image, position] => (image, position),
            [_, _, _] => return Err(unsupported("a sampler apart from its texture")),
            _ => return Err(unexpected("an operand must be an image and its coordinates, in brackets")),
        };
        let mut coordinates = read_padded_vector(cx, position, usize::from(is_layered) + geometry.coordinates())?;
        let layer = if is_layered { coordinates.remove(0) } else { cx.b32(0) };
        Ok(ImageOperand { descriptor: read_handle(cx, image)?, geometry, is_layered, layer, coordinates })
    }
}

/// A handle in a register, or the address of a `.texref` or `.surfref` variable.
fn read_handle<'a>(cx: &mut LoweringContext<'a, '_>, operand: &'a Operand<'a>) -> Result<Value> {
    match cx.variable_address(operand)? {
        Some((StateSpace::Global, address)) => Ok(address),
        Some(_) => Err(unexpected("a texture or surface must be a global variable, or a handle in a register")),
        None => cx.read(operand, PtxType::B64),
    }
}

/// The first `count` elements of a vector, which may be padded to four.
fn read_padded_vector<'a>(cx: &mut LoweringContext<'a, '_>, operand: &'a Operand<'a>, count: usize) -> Result<Values> {
    let length = match operand {
        Operand::Vector(elements) if (count..=4).contains(&elements.len()) => elements.len(),
        _ => count.next_power_of_two(),
    };
    let mut values = cx.read_vector(operand, PtxType::B32, length)?;
    values.truncate(count);
    Ok(values)
}

/// Loads the [`field`] of a descriptor at `offset`.
pub(super) fn load_field(cx: &mut LoweringContext, descriptor: Value, offset: u64, ty: Type) -> Value {
    let address = cx.add_imm(descriptor, offset);
    cx.load(Access::weak(Space::Global), address, ty)
}

fn tex(cx: &mut LoweringContext) -> Result<()> {
    let method = cx.take_choice(&[
        ("base", SampleMethod::Base),
        ("level", SampleMethod::Level),
        ("grad", SampleMethod::Gradient),
    ]);
    sample(cx, method.unwrap_or(SampleMethod::Base))
}

fn tld4(cx: &mut LoweringContext) -> Result<()> {
    let channel = cx.require_choice(&[("r", 0), ("g", 1), ("b", 2), ("a", 3)])?;
    sample(cx, SampleMethod::Gather { channel })
}

fn sample(cx: &mut LoweringContext, method: SampleMethod) -> Result<()> {
    let [results, image, rest @ ..] = cx.operands else { return Err(unexpected("it takes at least two operands")) };
    let image = ImageOperand::read(cx, image)?;
    let result_type = cx.take_type(&[PtxType::U32, PtxType::S32, PtxType::F16, PtxType::F16x2, PtxType::F32])?;
    cx.require_flag(if result_type == PtxType::F16x2 { "v2" } else { "v4" })?;
    let coordinate_type = cx.take_type(&[PtxType::S32, PtxType::F32])?;

    let mut arguments = Values::from_slice(&[image.descriptor, image.layer]);
    arguments.extend(image.coordinates);
    let dimensions = image.geometry.coordinates();
    let method_operand_lengths: &[usize] = match method {
        SampleMethod::Level => &[1],
        SampleMethod::Gradient => &[dimensions, dimensions],
        SampleMethod::Base | SampleMethod::Gather { .. } => &[],
    };
    let mut rest = rest.iter();
    for &length in method_operand_lengths {
        let operand = rest.next().ok_or_else(|| unexpected("an operand is missing"))?;
        arguments.extend(read_padded_vector(cx, operand, length)?);
    }
    match rest.as_slice() {
        [] => {}
        [offsets @ Operand::Vector(_)] => arguments.extend(read_padded_vector(cx, offsets, dimensions)?),
        _ => return Err(unsupported("depth comparison in a texture read")),
    }

    let sample = Sample {
        shape: image.geometry,
        is_layered: image.is_layered,
        method,
        by_index: coordinate_type == PtxType::S32,
        has_offsets: !rest.as_slice().is_empty(),
        as_halves: matches!(result_type, PtxType::F16 | PtxType::F16x2),
    };
    let mut channels = cx.emit(Op::Intrinsic(Intrinsic::Sample(sample)), &arguments, &[B32; 4]);
    if sample.as_halves {
        channels = channels.iter().map(|&channel| cx.resize(channel, B16)).collect();
    }
    if result_type == PtxType::F16x2 {
        channels = channels.chunks(2).map(|halves| cx.pack(halves, B32)).collect();
    }
    let (results, is_resident) = split_pair(results);
    cx.write_vector(results, result_type, &channels)?;
    // There are no sparse textures, so every texel is resident.
    let always = cx.constant(B1, 1);
    if let Some(predicate) = is_resident {
        cx.write(predicate, always)?;
    }
    Ok(())
}

#[derive(Clone, Copy)]
enum ImageQuery {
    /// The width, height or depth, by the number of its axis.
    Side(usize),
    /// The descriptor's field at this offset.
    Field(u64),
}

/// `txq` and `suq`.
fn query(cx: &mut LoweringContext) -> Result<()> {
    const QUERIES: &[(&str, ImageQuery)] = &[
        ("width", ImageQuery::Side(0)),
        ("height", ImageQuery::Side(1)),
        ("depth", ImageQuery::Side(2)),
        ("array_size", ImageQuery::Field(field::LAYERS)),
        ("num_mipmap_levels", ImageQuery::Field(field::LEVEL_COUNT)),
    ];
    let query = cx.take_choice(QUERIES).ok_or_else(|| unsupported("this query of a texture or surface"))?;
    cx.take_type(&[PtxType::B32])?;
    let (d, image, level) = match (cx.take_flag("level"), cx.operands) {
        (false, [d, Operand::Address(image)]) if image.len() == 1 => (d, &image[0], None),
        (true, [d, Operand::Address(image), level]) if image.len() == 1 => (d, &image[0], Some(level)),
        _ => return Err(unexpected("its operands are malformed")),
    };
    let descriptor = read_handle(cx, image)?;
    let result = match query {
        ImageQuery::Side(axis) => query_side(cx, descriptor, axis, level)?,
        ImageQuery::Field(offset) => load_field(cx, descriptor, offset, B32),
    };
    cx.write(d, result)
}

/// A side of a mipmap level, or of the first. It is 0 for a level that does not exist.
fn query_side<'a>(
    cx: &mut LoweringContext<'a, '_>,
    descriptor: Value,
    axis: usize,
    level: Option<&'a Operand<'a>>,
) -> Result<Value> {
    let zero = cx.b32(0);
    let level_count = load_field(cx, descriptor, field::LEVEL_COUNT, B32);
    let level = match level {
        Some(level) => cx.read(level, PtxType::B32)?,
        None => zero,
    };
    let exists = cx.compare(Compare::LtU, level, level_count);
    let level = cx.select(exists, level, zero);
    let level_offset = cx.mul_imm(level, Level::BYTES as u64);
    let level_offset = cx.resize(level_offset, B64);
    let level_base = cx.add(descriptor, level_offset);
    let mut side = load_field(cx, level_base, field::SIDES[axis], B32);
    if axis > 0 {
        let replacement = load_field(cx, descriptor, field::QUERIED[axis - 1], B32);
        let keeps_own = cx.compare_imm(Compare::Eq, replacement, field::OWN_SIDE.into());
        side = cx.select(keeps_own, side, replacement);
    }
    Ok(cx.select(exists, side, zero))
}
