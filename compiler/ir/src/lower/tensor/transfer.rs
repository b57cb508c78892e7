//! Moves matrices between memory and a warp's registers, with ordinary loads, stores and shuffles. Loads of whole
//! tiles, which fill the inner loops of matrix products, are a intrinsic: it is faster to run and far faster to compile.
//!
//! The hardware runs these with the warp in step, and programs count on that to order them against other lanes'
//! accesses, so the warp gathers before and after.

use understudy_ptx::Operand;

use super::{ELEMENTS, MAJORS, is_wmma_shape, register_type, shape, wmma_registers};
use crate::lower::{Context, Result, Row, Ty, invalid, width};
use crate::matrix::{Element, Fragment, Major, MatrixLoad, Role};
use crate::{Access, Intrinsic, Op, Space, Special, Type, Value, Values};

pub(super) const ROWS: &[Row] = &[
    Row::effect("wmma.load", |cx| wmma(cx, Direction::Load)),
    Row::effect("wmma.store", |cx| wmma(cx, Direction::Store)),
    Row::effect("ldmatrix", |cx| tiles(cx, Direction::Load)).note("`.m8n8.b16`"),
    Row::effect("stmatrix", |cx| tiles(cx, Direction::Store)).note("`.m8n8.b16`"),
    Row::effect("movmatrix", transpose),
];

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Load,
    Store,
}

/// A matrix in a lane's registers, and where it lies in memory.
struct Transfer {
    space: Space,
    register: Ty,
    /// The size of each access: a register, or part of one.
    unit: Type,
    addresses: Vec<Value>,
}

impl Transfer {
    /// `named` is the number of registers in the operand. They repeat the matrix if there are more than it needs.
    fn run<'a>(
        self,
        cx: &mut Context<'a, '_>,
        direction: Direction,
        operand: &'a Operand<'a>,
        named: usize,
    ) -> Result<()> {
        let access = Access::weak(self.space);
        if direction == Direction::Store {
            let registers = cx.read_vector(operand, self.register, named)?;
            let units: Vec<Value> = registers.into_iter().flat_map(|register| cx.unpack(register, self.unit)).collect();
            self.addresses.into_iter().zip(units).for_each(|(address, unit)| cx.store(access, address, &[unit]));
        } else {
            let units: Vec<Value> =
                self.addresses.into_iter().map(|address| cx.load(access, address, self.unit)).collect();
            let parts = units.chunks((self.register.bits() / self.unit.bits()) as usize);
            let registers: Values = parts.map(|parts| cx.pack(parts, width(self.register))).collect();
            cx.write_vector(operand, self.register, &registers.into_iter().cycle().take(named).collect::<Values>())?;
        }
        cx.gather_warp();
        Ok(())
    }
}

/// The operands that are the registers and the memory, and the address.
fn ends<'a>(cx: &mut Context<'a, '_>, direction: Direction) -> Result<(&'a Operand<'a>, (Space, Value))> {
    let window = cx.window();
    match (direction, cx.operands) {
        (Direction::Load, [registers, memory, ..]) => Ok((registers, cx.address(window, memory)?)),
        (Direction::Store, [memory, registers, ..]) => Ok((registers, cx.writable_address(window, memory)?)),
        _ => Err(invalid("it needs registers and an address")),
    }
}

fn fragment(cx: &mut Context) -> Result<Fragment> {
    let role = cx.required(&[("a", Role::A), ("b", Role::B), ("c", Role::C), ("d", Role::C)])?;
    let (shape, element) = (shape(cx)?, cx.required(ELEMENTS)?);
    let inputs: &[Element] = match (role, element) {
        (Role::C, Element::F32) => &[Element::F16, Element::TF32],
        (Role::C, Element::S32) => &[Element::S8, Element::S4, Element::B1],
        (Role::C, Element::F16 | Element::F64) | (Role::A | Role::B, _) => &[element],
        _ => &[],
    };
    if !inputs.iter().any(|&input| is_wmma_shape(shape, input)) {
        return Err(invalid("it has no such shape for its type"));
    }
    let [m, n, k] = shape.map(usize::from);
    let (rows, columns) = match role {
        Role::A => (m, k),
        Role::B => (k, n),
        Role::C => (m, n),
    };
    Ok(Fragment { role, rows, columns, element })
}

fn wmma(cx: &mut Context, direction: Direction) -> Result<()> {
    let (fragment, major) = (fragment(cx)?, cx.required(MAJORS)?);
    let (registers, (space, start)) = ends(cx, direction)?;
    let stride = match cx.operands {
        [_, _] => cx.b32(if major == Major::Row { fragment.columns } else { fragment.rows } as u32),
        [_, _, stride] => cx.read(stride, Ty::U32)?,
        _ => return Err(invalid("it takes 2 or 3 operands")),
    };
    let (bits, adjacent) = (fragment.element.bits(), major == fragment.major());
    let together = if adjacent { fragment.element.per_register() } else { 1 };
    let unit = Type::with_bits((bits * together) as u32).filter(|&unit| unit != Type::B1);
    let unit = unit.ok_or_else(|| invalid("elements smaller than a byte have only one layout"))?;

    // Memory is lines, `stride` elements apart. Find the line and offset of this lane's first element.
    let ty = space.address_type();
    let is_tiled = if adjacent { fragment.run() * bits == 32 } else { bits == 16 };
    if direction == Direction::Load && is_tiled && space != Space::Local {
        let stride = cx.resize(stride, ty);
        let addresses = tile_lines(cx, fragment, major, start, stride);
        let load = MatrixLoad { space, transposed: !adjacent, alignment: unit.bytes() as u8 };
        let tiles =
            cx.emit(Op::Intrinsic(Intrinsic::LoadMatrix(load)), &addresses, &vec![Type::B32; fragment.registers()]);
        let named: Values = tiles.into_iter().cycle().take(wmma_registers(fragment)).collect();
        return cx.write_vector(registers, Ty::B32, &named);
    }
    let (group, place) = cx.group_and_place();
    let along = cx.mul_imm(place, fragment.run() as u64);
    let [line, offset, stride] =
        if adjacent { [group, along, stride] } else { [along, group, stride] }.map(|it| cx.resize(it, ty));
    let [pitch, offset] = [stride, offset].map(|count| in_bytes(cx, count, bits));
    let first = cx.mul(line, pitch);
    let first = cx.add(first, offset);
    let first = cx.add(start, first);
    let address = |index| {
        let further = distance(cx, fragment, major, pitch, index);
        cx.add(first, further)
    };
    let addresses = (0..fragment.elements()).step_by(together).map(address).collect();
    cx.gather_warp();
    Transfer { space, register: register_type(fragment), unit, addresses }.run(
        cx,
        direction,
        registers,
        wmma_registers(fragment),
    )
}

fn in_bytes(cx: &mut Context, count: Value, bits: usize) -> Value {
    if bits < 8 { cx.shr_u_imm(count, (8 / bits).ilog2().into()) } else { cx.mul_imm(count, bits as u64 / 8) }
}

/// The bytes from a lane's first element to its element number `index`.
fn distance(cx: &mut Context, fragment: Fragment, major: Major, pitch: Value, index: usize) -> Value {
    let (row, column) = fragment.position(0, index);
    let (line, offset) = if major == Major::Row { (row, column) } else { (column, row) };
    let lines = cx.mul_imm(pitch, line as u64);
    cx.add_imm(lines, (offset * fragment.element.bits() / 8) as u64)
}

/// The arguments of a [`MatrixLoad`] of the fragment. Each bit of a register's number moves its tile by a fixed distance.
fn tile_lines(cx: &mut Context, fragment: Fragment, major: Major, start: Value, stride: Value) -> Values {
    let (pitch, lane) = (in_bytes(cx, stride, fragment.element.bits()), cx.special(Special::Lane));
    let ty = cx.ty(start);
    let lane = cx.resize(lane, ty);
    let to_register = |cx: &mut Context, at| distance(cx, fragment, major, pitch, at * fragment.element.per_register());
    let line = cx.and_imm(lane, 7);
    let mut offset = cx.mul(line, pitch);
    for bit in 0..fragment.registers().min(4).ilog2() {
        let (shifted, step) = (cx.shr_u_imm(lane, (3 + bit).into()), to_register(cx, 1 << bit));
        let taken = cx.and_imm(shifted, 1);
        let further = cx.mul(taken, step);
        offset = cx.add(offset, further);
    }
    let first = cx.add(start, offset);
    let four_tiles = |register| {
        let further = to_register(cx, register);
        cx.add(first, further)
    };
    (0..fragment.registers()).step_by(4).map(four_tiles).collect()
}

fn eight_by_eight(cx: &mut Context) -> Result<()> {
    cx.ignore(&["sync", "aligned"]);
    cx.required(&[("m8n8", ())])?;
    cx.next_type(&[Ty::B16]).map(drop)
}

/// `ldmatrix` and `stmatrix`. Each eight lanes give the addresses of the rows of one tile.
fn tiles(cx: &mut Context, direction: Direction) -> Result<()> {
    eight_by_eight(cx)?;
    let (count, transposed, [_, _]) =
        (cx.required(&[("x1", 1), ("x2", 2), ("x4", 4)])?, cx.flag("trans"), cx.operands()?);
    let (registers, (space, row_address)) = ends(cx, direction)?;
    if direction == Direction::Load && space != Space::Local {
        let load = Intrinsic::LoadMatrix(MatrixLoad { space, transposed, alignment: 16 });
        let tiles = cx.emit(Op::Intrinsic(load), &[row_address], &vec![Type::B32; count as usize]);
        return cx.write_vector(registers, Ty::B32, &tiles);
    }
    let (group, place) = cx.group_and_place();
    let pair = cx.mul_imm(place, 2);
    let (row, column, unit) = if transposed { (pair, group, Type::B16) } else { (group, pair, Type::B32) };
    let offset = cx.mul_imm(column, 2);
    let offset = cx.resize(offset, space.address_type());
    let mut addresses = Vec::new();
    for tile in 0..count {
        for part in 0..Type::B32.bits() / unit.bits() {
            let lane = cx.add_imm(row, (tile * 8 + part).into());
            let start = cx.fetch(row_address, lane);
            addresses.push(cx.add(start, offset));
        }
    }
    Transfer { space, register: Ty::B32, unit, addresses }.run(cx, direction, registers, count as usize)
}

fn transpose(cx: &mut Context) -> Result<()> {
    eight_by_eight(cx)?;
    cx.required(&[("trans", ())])?;
    let [d, a] = cx.operands()?;
    let (value, (group, place)) = (cx.read(a, Ty::B32)?, cx.group_and_place());
    // This lane wants column `group` of rows `2 * place` and the next. A lane holds two columns of one row.
    let (rows, holder, half) = (cx.mul_imm(place, 8), cx.shr_u_imm(group, 1), cx.and_imm(group, 1));
    let (first, shift) = (cx.add(rows, holder), cx.mul_imm(half, 16));
    let halves = [0, 4].map(|next| {
        let lane = cx.add_imm(first, next);
        let word = cx.fetch(value, lane);
        let word = cx.shr_u(word, shift);
        cx.resize(word, Type::B16)
    });
    let result = cx.pack(&halves, Type::B32);
    cx.write(d, result)
}
