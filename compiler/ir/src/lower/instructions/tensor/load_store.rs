//! Moves matrices between memory and a warp's registers, with ordinary loads, stores and shuffles. Loads of whole
//! tiles, which fill the inner loops of matrix products, are the `ldmatrix` intrinsic: it is faster to run and far
//! faster to compile.
//!
//! The hardware runs these with the warp converged, and programs count on that to order them against other lanes'
//! accesses, so the warp synchronizes before and after.

use understudy_ptx::Operand;

use super::fragments::{
    ELEMENTS, LAYOUTS, group_and_index, is_wmma_shape, register_type, shuffle, sync_warp, take_shape,
    wmma_register_count,
};
use crate::lower::context::LoweringContext;
use crate::lower::context::address::MemoryAddress;
use crate::lower::error::{Result, unexpected};
use crate::lower::instructions::definition::{InstructionDef, effectful};
use crate::lower::types::{PtxType, ir_type};
use crate::matrix::{Element, Fragment, GROUP_LANES, MatrixLayout, MatrixLoad, MatrixRole, TILE_LINES};
use crate::{Access, Intrinsic, LANES, Op, Space, Special, Type, Value, Values};

pub(super) const INSTRUCTIONS: &[InstructionDef] = &[
    effectful("wmma.load", |cx| wmma(cx, LoadOrStore::Load)),
    effectful("wmma.store", |cx| wmma(cx, LoadOrStore::Store)),
    effectful("ldmatrix", |cx| ldmatrix_or_stmatrix(cx, LoadOrStore::Load)).note("`.m8n8.b16`"),
    effectful("stmatrix", |cx| ldmatrix_or_stmatrix(cx, LoadOrStore::Store)).note("`.m8n8.b16`"),
    effectful("movmatrix", movmatrix),
];

/// The size of a row of an `ldmatrix` tile, to which its address is aligned.
const TILE_ROW_BYTES: u8 = 16;
/// Each lane gives the address of one row, so one address argument of `ldmatrix` serves this many tiles.
const TILES_PER_ARGUMENT: usize = LANES / TILE_LINES;

#[derive(Clone, Copy, PartialEq)]
enum LoadOrStore {
    Load,
    Store,
}

/// Gives the operand that lists the registers, and reads the address.
fn registers_and_address<'a>(
    cx: &mut LoweringContext<'a, '_>,
    direction: LoadOrStore,
) -> Result<(&'a Operand<'a>, MemoryAddress)> {
    let space = cx.take_state_space();
    match (direction, cx.operands) {
        (LoadOrStore::Load, [registers, address, ..]) => Ok((registers, cx.memory_address(space, address)?)),
        (LoadOrStore::Store, [address, registers, ..]) => Ok((registers, cx.writable_address(space, address)?)),
        _ => Err(unexpected("it needs registers and an address")),
    }
}

/// The ordinary accesses with which one lane moves its fragment.
struct FragmentAccesses {
    space: Space,
    /// The size of each access: a register, or part of one.
    unit: Type,
    addresses: Vec<Value>,
    register_type: PtxType,
    /// How many registers the operand lists. They repeat the fragment if there are more than it needs.
    register_count: usize,
}

impl FragmentAccesses {
    fn emit<'a>(
        self,
        cx: &mut LoweringContext<'a, '_>,
        direction: LoadOrStore,
        operand: &'a Operand<'a>,
    ) -> Result<()> {
        let access = Access::weak(self.space);
        match direction {
            LoadOrStore::Load => {
                let units: Values = self.addresses.iter().map(|&address| cx.load(access, address, self.unit)).collect();
                let units_per_register = (self.register_type.bits() / self.unit.bits()) as usize;
                let pack = |units| cx.pack(units, ir_type(self.register_type));
                let registers: Values = units.chunks(units_per_register).map(pack).collect();
                cx.write_vector(operand, self.register_type, &repeat_to(&registers, self.register_count))?;
            }
            LoadOrStore::Store => {
                let registers = cx.read_vector(operand, self.register_type, self.register_count)?;
                let units: Values = registers.into_iter().flat_map(|register| cx.unpack(register, self.unit)).collect();
                for (address, unit) in self.addresses.into_iter().zip(units) {
                    cx.store(access, address, &[unit]);
                }
            }
        }
        sync_warp(cx);
        Ok(())
    }
}

fn repeat_to(registers: &[Value], count: usize) -> Values {
    registers.iter().copied().cycle().take(count).collect()
}

fn take_wmma_fragment(cx: &mut LoweringContext) -> Result<Fragment> {
    let role =
        cx.require_choice(&[("a", MatrixRole::A), ("b", MatrixRole::B), ("c", MatrixRole::C), ("d", MatrixRole::C)])?;
    let shape = take_shape(cx)?;
    let element = cx.require_choice(ELEMENTS)?;
    // An accumulator has the shapes of all the inputs that may be summed into it.
    let inputs: &[Element] = match (role, element) {
        (MatrixRole::C, Element::F32) => &[Element::F16, Element::TF32],
        (MatrixRole::C, Element::S32) => &[Element::S8, Element::S4, Element::B1],
        (MatrixRole::C, Element::F16 | Element::F64) | (MatrixRole::A | MatrixRole::B, _) => &[element],
        _ => &[],
    };
    if !inputs.iter().any(|&input| is_wmma_shape(shape, input)) {
        return Err(unexpected("it has no such shape for its type"));
    }
    let [m, n, k] = shape.map(usize::from);
    let (rows, columns) = match role {
        MatrixRole::A => (m, k),
        MatrixRole::B => (k, n),
        MatrixRole::C => (m, n),
    };
    Ok(Fragment { role, rows, columns, element })
}

/// The matrix of a `wmma.load` or `wmma.store`. Memory holds it as *lines*: rows if it is row-major, else columns.
struct MatrixInMemory {
    fragment: Fragment,
    layout: MatrixLayout,
    start: MemoryAddress,
    /// The `B32` number of elements from one line to the next.
    stride: Value,
    /// Whether its start may be misaligned here, by our layout of shared memory, where on a GPU it is not.
    may_be_displaced: bool,
}

fn wmma(cx: &mut LoweringContext, direction: LoadOrStore) -> Result<()> {
    let fragment = take_wmma_fragment(cx)?;
    let layout = cx.require_choice(LAYOUTS)?;
    let (registers, start) = registers_and_address(cx, direction)?;
    let line_length = if layout == MatrixLayout::Row { fragment.columns } else { fragment.rows };
    let stride = match cx.operands {
        [_, _] => cx.b32(line_length as u32),
        [_, _, stride] => cx.read(stride, PtxType::U32)?,
        _ => return Err(unexpected("it takes 2 or 3 operands")),
    };
    let may_be_displaced = start.space != Space::Global && cx.kernel.shared.has_unaligned_array;
    let mut matrix = MatrixInMemory { fragment, layout, start, stride, may_be_displaced };
    if matrix.counts_stride_in_pairs() {
        matrix.stride = cx.and_imm(stride, !1);
    }
    let unit_bits = fragment.element.bits() * matrix.elements_per_access();
    let Some(unit) = Type::with_bits(unit_bits as u32).filter(|&unit| unit != Type::B1) else {
        return Err(unexpected("elements smaller than a byte have only one layout"));
    };
    let register_count = wmma_register_count(fragment);

    if direction == LoadOrStore::Load && matrix.suits_ldmatrix() {
        let addresses = matrix.ldmatrix_addresses(cx);
        let load =
            MatrixLoad { space: start.space, transposed: matrix.is_transposed(), alignment: matrix.line_alignment() };
        let types = vec![Type::B32; fragment.registers()];
        let tiles = cx.emit(Op::Intrinsic(Intrinsic::LoadMatrix(load)), &addresses, &types);
        return cx.write_vector(registers, PtxType::B32, &repeat_to(&tiles, register_count));
    }
    let addresses = matrix.element_addresses(cx, unit);
    sync_warp(cx);
    let register_type = register_type(fragment);
    FragmentAccesses { space: start.space, unit, addresses, register_type, register_count }
        .emit(cx, direction, registers)
}

impl MatrixInMemory {
    /// Whether a lane's runs cross the lines, so that the elements of a register are not adjacent in memory.
    fn is_transposed(&self) -> bool {
        self.layout != self.fragment.major()
    }

    fn elements_per_access(&self) -> usize {
        if self.is_transposed() { 1 } else { self.fragment.element.per_register() }
    }

    /// Whether each register is a tile of `ldmatrix`, which cannot reach local memory.
    fn suits_ldmatrix(&self) -> bool {
        let bits = self.fragment.element.bits();
        let is_tiled = if self.is_transposed() { bits == 16 } else { self.fragment.run() * bits == 32 };
        is_tiled && self.start.space != Space::Local
    }

    /// Whether the hardware uses `ldmatrix` too, which it does for shared operands of `f16` and of packed integers.
    fn is_loaded_by_lines(&self) -> bool {
        let element = self.fragment.element;
        let is_packed = element == Element::F16 || (element.bits() <= 8 && !self.is_transposed());
        is_packed && self.fragment.role != MatrixRole::C && self.start.space == Space::Shared
    }

    /// What each line must be aligned to. The manual asks for 16 bytes throughout; this is what an H200 insists on.
    fn line_alignment(&self) -> u8 {
        let bytes = (self.fragment.element.bits() * self.elements_per_access() / 8) as u8;
        let is_row_of_sums = self.fragment.role == MatrixRole::C && !self.is_transposed();
        match self.fragment.element.bits() {
            _ if self.may_be_displaced => bytes,
            _ if self.is_loaded_by_lines() => TILE_ROW_BYTES,
            16 => 4,
            32 | 64 if is_row_of_sums => 2 * bytes,
            _ => bytes,
        }
    }

    /// Whether an odd stride loses its lowest bit, where otherwise it would fault.
    fn counts_stride_in_pairs(&self) -> bool {
        let bits = self.fragment.element.bits();
        matches!(bits, 16 | 32) && usize::from(self.line_alignment()) * 8 == 2 * bits
    }

    fn elements_to_bytes(&self, cx: &mut LoweringContext, count: Value) -> Value {
        let bits = self.fragment.element.bits();
        if bits < 8 { cx.shr_u_imm(count, (8 / bits).ilog2().into()) } else { cx.mul_imm(count, bits as u64 / 8) }
    }

    /// The bytes from a lane's first element to its element number `index`, which are the same for every lane. `pitch`
    /// is the stride in bytes.
    fn element_offset(&self, cx: &mut LoweringContext, pitch: Value, index: usize) -> Value {
        let (row, column) = self.fragment.position(0, index);
        let (line, along) = if self.layout == MatrixLayout::Row { (row, column) } else { (column, row) };
        let line_offset = cx.mul_imm(pitch, line as u64);
        cx.add_imm(line_offset, (along * self.fragment.element.bits() / 8) as u64)
    }

    /// The address of each of the lane's accesses, which move one `unit` each.
    fn element_addresses(&self, cx: &mut LoweringContext, unit: Type) -> Vec<Value> {
        let (group, index_in_group) = group_and_index(cx);
        let run_start = cx.mul_imm(index_in_group, self.fragment.run() as u64);
        let (line, along) = if self.is_transposed() { (run_start, group) } else { (group, run_start) };
        let ty = self.start.space.address_type();
        let [line, along, stride] = [line, along, self.stride].map(|count| cx.resize(count, ty));
        let pitch = self.elements_to_bytes(cx, stride);
        let offset_in_line = self.elements_to_bytes(cx, along);
        let line_offset = cx.mul(line, pitch);
        let first_offset = cx.add(line_offset, offset_in_line);
        let mut start = self.start.address;
        if u32::from(self.line_alignment()) > unit.bytes() {
            // The hardware moves two units at once. Where those would be misaligned, this misaligns each of ours.
            let any_bits = cx.or(start, pitch);
            let odd_unit = cx.and_imm(any_bits, unit.bytes().into());
            let half_unit = cx.shr_u_imm(odd_unit, 1);
            start = cx.add(start, half_unit);
        }
        let first = cx.add(start, first_offset);

        let mut addresses = Vec::new();
        for index in (0..self.fragment.elements()).step_by(self.elements_per_access()) {
            let offset = self.element_offset(cx, pitch, index);
            addresses.push(cx.add(first, offset));
        }
        addresses
    }

    /// The arguments of a [`MatrixLoad`] of the fragment. In each, lane `l` gives line `l % 8` of tile `l / 8`.
    fn ldmatrix_addresses(&self, cx: &mut LoweringContext) -> Values {
        let ty = self.start.space.address_type();
        let stride = cx.resize(self.stride, ty);
        let pitch = self.elements_to_bytes(cx, stride);
        let lane = cx.special(Special::Lane);
        let lane = cx.resize(lane, ty);
        let tile_offset = |cx: &mut LoweringContext, tile: usize| {
            self.element_offset(cx, pitch, tile * self.fragment.element.per_register())
        };

        let line = cx.and_imm(lane, TILE_LINES as u64 - 1);
        let mut offset = cx.mul(line, pitch);
        // Each bit of a tile's number moves the tile by a fixed distance.
        let tiles = self.fragment.registers();
        for bit in 0..tiles.min(TILES_PER_ARGUMENT).ilog2() {
            let shifted = cx.shr_u_imm(lane, (TILE_LINES.ilog2() + bit).into());
            let distance = tile_offset(cx, 1 << bit);
            let is_set = cx.and_imm(shifted, 1);
            let step = cx.mul(is_set, distance);
            offset = cx.add(offset, step);
        }
        let first = cx.add(self.start.address, offset);

        let mut addresses = Values::new();
        for tile in (0..tiles).step_by(TILES_PER_ARGUMENT) {
            let offset = tile_offset(cx, tile);
            addresses.push(cx.add(first, offset));
        }
        addresses
    }
}

/// Takes `.sync.aligned.m8n8.b16`.
fn take_tile_shape(cx: &mut LoweringContext) -> Result<()> {
    cx.ignore(&["sync", "aligned"]);
    cx.require_flag("m8n8")?;
    cx.take_type(&[PtxType::B16])?;
    Ok(())
}

/// Each eight lanes give the addresses of the rows of one tile. A lane's register for a tile holds two adjacent elements
/// of its group's row, or with `.trans` of its group's column.
fn ldmatrix_or_stmatrix(cx: &mut LoweringContext, direction: LoadOrStore) -> Result<()> {
    take_tile_shape(cx)?;
    let tiles = cx.require_choice(&[("x1", 1), ("x2", 2), ("x4", 4)])?;
    let transposed = cx.take_flag("trans");
    let [_, _] = cx.expect_operands()?;
    let (registers, MemoryAddress { space, address: row_address }) = registers_and_address(cx, direction)?;
    if direction == LoadOrStore::Load && space != Space::Local {
        let load = Intrinsic::LoadMatrix(MatrixLoad { space, transposed, alignment: TILE_ROW_BYTES });
        let values = cx.emit(Op::Intrinsic(load), &[row_address], &vec![Type::B32; tiles]);
        return cx.write_vector(registers, PtxType::B32, &values);
    }

    let (group, index_in_group) = group_and_index(cx);
    let run_start = cx.mul_imm(index_in_group, 2);
    let (row, column) = if transposed { (run_start, group) } else { (group, run_start) };
    let (unit, rows_per_lane) = if transposed { (Type::B16, 2) } else { (Type::B32, 1) };
    let offset = cx.mul_imm(column, Type::B16.bytes().into());
    let offset = cx.resize(offset, space.address_type());
    let mut addresses = Vec::new();
    for tile in 0..tiles {
        for next_row in 0..rows_per_lane {
            let lane_with_row = cx.add_imm(row, (tile * TILE_LINES + next_row) as u64);
            let row_start = shuffle(cx, row_address, lane_with_row);
            addresses.push(cx.add(row_start, offset));
        }
    }
    let accesses = FragmentAccesses { space, unit, addresses, register_type: PtxType::B32, register_count: tiles };
    accesses.emit(cx, direction, registers)
}

/// Transposes a tile. Lane `4g + i` holds columns `2i` and `2i + 1` of row `g`, so it now needs column `g` of rows `2i`
/// and `2i + 1`. Those are in half `g % 2` of lane `8i + g / 2`, and of the lane one group later.
fn movmatrix(cx: &mut LoweringContext) -> Result<()> {
    take_tile_shape(cx)?;
    cx.require_flag("trans")?;
    let [d, a] = cx.expect_operands()?;
    let value = cx.read(a, PtxType::B32)?;
    let (group, index_in_group) = group_and_index(cx);
    let source_group_start = cx.mul_imm(index_in_group, 2 * GROUP_LANES as u64);
    let source_index = cx.shr_u_imm(group, 1);
    let half = cx.and_imm(group, 1);
    let first_source = cx.add(source_group_start, source_index);
    let shift = cx.mul_imm(half, Type::B16.bits().into());
    let halves = [0, GROUP_LANES as u64].map(|distance| {
        let source = cx.add_imm(first_source, distance);
        let word = shuffle(cx, value, source);
        let shifted = cx.shr_u(word, shift);
        cx.resize(shifted, Type::B16)
    });
    let result = cx.pack(&halves, Type::B32);
    cx.write(d, result)
}
