//! Where a value waits between the edge that gives it and the block, or region, that takes it.

use std::cell::Cell;

use inkwell::values::GlobalValue;
use understudy_ir::simt::vectorised::{Class, LANE_BITS};
use understudy_ir::{LANES, Type, Value, abi};

use crate::code::{Code, Val};
use crate::runtime::{Runtime, field, row_type};
use crate::warp::{Held, Linear, Warp};

/// The layout of the memory that each warp has to itself.
pub struct Frame<'c> {
    bytes: Cell<u32>,
    /// How many groups of lanes a warp runs as. Each has a frame like this.
    parts: u32,
    /// The constant that tells the runtime the size, and the code too: it is known only at the end.
    size: GlobalValue<'c>,
}

impl<'c> Frame<'c> {
    pub fn new(code: &Code<'c>) -> Frame<'c> {
        let size = code.module.add_global(code.int_type(Type::B64), None, abi::FRAME_BYTES_SYMBOL);
        Frame { bytes: Cell::new(0), parts: LANES as u32 / code.lanes, size }
    }

    pub fn reserve(&self, bytes: u32) -> u32 {
        let offset = self.bytes.get().next_multiple_of(bytes.min(64));
        self.bytes.set(offset + bytes);
        offset
    }

    pub fn reserve_row(&self, ty: Type) -> u32 {
        self.reserve(abi::lane_vector_bytes(ty) / if ty == Type::B1 { 1 } else { self.parts })
    }

    pub fn of_warp(&self, runtime: &Runtime<'_, 'c>, warp: Val<'c>) -> Val<'c> {
        let code = runtime.code;
        let size = code.load(code.int_type(Type::B64), self.size.as_pointer_value().into(), 8, false);
        let size = code.shr(size, code.i64(self.parts.ilog2().into()));
        code.add(runtime.field(field!(frame), Type::B64), code.mul(code.zero_extend(warp, Type::B64), size))
    }

    pub fn finish(&self, code: &Code<'c>) {
        self.size.set_initializer(&code.i64((self.bytes.get().next_multiple_of(64) * self.parts).into()));
        self.size.set_constant(true);
    }
}

#[derive(Clone, Copy)]
enum Place<'c> {
    Variable(Val<'c>),
    Frame(u32),
}

impl<'c> Place<'c> {
    fn address(self, code: &Code<'c>, frame: Option<Val<'c>>) -> Val<'c> {
        match self {
            Place::Variable(variable) => variable,
            Place::Frame(offset) => code.add_imm(frame.expect("a place in the frame is used by a warp"), offset.into()),
        }
    }
}

/// A place for each part of a value that is not known ahead.
#[derive(Clone)]
pub struct Home<'c> {
    ty: Type,
    class: Class,
    base: Option<Place<'c>>,
    strides: [Option<Place<'c>>; LANE_BITS],
    exact: Option<Place<'c>>,
    /// For a varying value; and for one that may wrap, when it has.
    lanes: Option<Place<'c>>,
}

/// A value on its way to a home, and the lanes to take from it if the others must stay as they are.
pub struct Delivery<'a, 'c> {
    pub home: &'a Home<'c>,
    pub value: Value,
    pub only: Option<Val<'c>>,
}

impl<'c> Home<'c> {
    pub fn of_parameter(runtime: &Runtime<'_, 'c>, frame: &Frame, ty: Type, class: Class) -> Home<'c> {
        Home::new(runtime.code, frame, ty, class, false)
    }

    /// What differs between warps is in their frames.
    pub fn between_regions(code: &Code<'c>, frame: &Frame, ty: Type, class: Class) -> Home<'c> {
        Home::new(code, frame, ty, class, class.affine().is_none_or(|class| class.per_warp || class.may_wrap))
    }

    pub fn in_frame(code: &Code<'c>, frame: &Frame, ty: Type, class: Class) -> Home<'c> {
        Home::new(code, frame, ty, class, true)
    }

    fn new(code: &Code<'c>, frame: &Frame, ty: Type, class: Class, in_frame: bool) -> Home<'c> {
        let scalar = |ty: Type| match in_frame {
            true => Place::Frame(frame.reserve(ty.bytes())),
            false => Place::Variable(code.variable(code.int_type(ty))),
        };
        let row = || Place::Frame(frame.reserve_row(ty));
        let Some(affine) = class.affine() else {
            let lanes = if in_frame { row() } else { Place::Variable(code.variable(row_type(code, ty))) };
            return Home { ty, class, base: None, strides: [None; LANE_BITS], exact: None, lanes: Some(lanes) };
        };
        Home {
            ty,
            class,
            base: Some(scalar(ty)),
            strides: affine.strides.map(|known| known.is_none().then(|| scalar(ty))),
            exact: affine.may_wrap.then(|| scalar(Type::B1)),
            lanes: affine.may_wrap.then(row),
        }
    }

    pub fn is_in_frame(&self) -> bool {
        matches!(self.base.or(self.lanes), Some(Place::Frame(_)))
    }

    pub fn read(&self, runtime: &Runtime<'_, 'c>, frame: Option<Val<'c>>) -> Held<'c> {
        let code = runtime.code;
        let load = |ty: Type, place: Place<'c>| code.load(code.int_type(ty), place.address(code, frame), 1, false);
        let row = self.lanes.map(|place| place.address(code, frame));
        match (self.class.affine().zip(self.base), row) {
            (Some((class, base)), _) => Held::Linear(Linear {
                base: load(self.ty, base),
                strides: std::array::from_fn(|bit| match self.strides[bit] {
                    Some(place) => load(self.ty, place),
                    None => code.int(self.ty, class.strides[bit].unwrap_or(0) as u64),
                }),
                exact: self.exact.map(|place| load(Type::B1, place)),
                row,
            }),
            (None, Some(row)) if self.is_in_frame() => Held::Row(row),
            (None, row) => Held::Vector(runtime.load_row(self.ty, row.expect("a varying value has lanes"))),
        }
    }

    /// Gives some lanes of a varying parameter the values in a row.
    pub fn take_row(&self, runtime: &Runtime<'_, 'c>, row: Val<'c>, lanes: Val<'c>) {
        let place = self.lanes.expect("it varies").address(runtime.code, None);
        runtime.store_row(self.ty, runtime.load_row(self.ty, row), place, Some(lanes));
    }

    /// Forgets a varying value, so that LLVM does not keep it alive for the lanes that the next blend leaves alone.
    pub fn clear(&self, runtime: &Runtime<'_, 'c>) {
        if let (None, Some(Place::Variable(variable))) = (self.base, self.lanes) {
            runtime.store_row(self.ty, row_type(runtime.code, self.ty).const_zero(), variable, None);
        }
    }
}

/// Puts values in their homes. All are read before any is written, since one may be in another's home.
pub fn deliver<'c>(warp: &Warp<'_, 'c>, frame: Val<'c>, deliveries: &[Delivery<'_, 'c>]) {
    let (runtime, code) = (warp.runtime, warp.runtime.code);
    let address = |place: Place<'c>| place.address(code, Some(frame));
    let read_lanes = |affine: bool| {
        let chosen = deliveries.iter().filter(|delivery| delivery.home.base.is_some() == affine);
        chosen.filter_map(|to| Some((to, to.home.lanes?, warp.row(to.value)))).collect::<Vec<_>>()
    };
    let write_lanes = |rows: Vec<(&Delivery<'_, 'c>, Place<'c>, Val<'c>)>| {
        rows.into_iter().for_each(|(to, place, lanes)| runtime.store_row(to.home.ty, lanes, address(place), to.only));
        Vec::new()
    };
    let varying = read_lanes(false);
    let mut flags = Vec::new();
    for Delivery { home, value, .. } in deliveries {
        let Some(base) = home.base else { continue };
        let linear = warp.linear(*value);
        let exact = code.all(linear.exact);
        let parts =
            home.strides.into_iter().zip(linear.strides).chain([(Some(base), linear.base), (home.exact, exact)]);
        parts
            .filter_map(|(place, part)| Some((place?, part)))
            .for_each(|(to, part)| code.store(part, address(to), 1, false));
        flags.push(exact);
    }
    code.usually(code.all(flags), Vec::new, || write_lanes(read_lanes(true)));
    write_lanes(varying);
}
