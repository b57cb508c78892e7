//! Loads, stores, fences and hints to caches.

use understudy_ptx::Operand;

use super::address::Place;
use super::moves::{DATA, lanes};
use crate::lower::{Context, Result, Row, Ty, invalid, width};
use crate::{Access, Op, Order, Scope, Space, Special, Type, Value, Values};

const HINT: &str = "A hint to caches, with no effect";

pub(super) const ROWS: &[Row] = &[
    Row::effect("ld", load),
    Row::effect("ldu", load),
    Row::effect("st", store),
    Row::effect("fence", fence),
    Row::effect("membar", fence),
    Row::effect("prefetch", hint).note(HINT),
    Row::effect("prefetchu", hint).note(HINT),
    Row::effect("applypriority", hint).note(HINT),
    Row::effect("discard", hint).note(HINT),
    Row::pure("createpolicy", create_policy).note(HINT),
];

impl<'a> Context<'a, '_> {
    /// Takes the modifiers that only steer NVIDIA's caches, and the operand that `.L2::cache_hint` adds.
    pub(super) fn cache_hints(&mut self) {
        if self.flag("L2::cache_hint") {
            self.operands = self.operands.split_last().map_or(&[], |(_, rest)| rest);
        }
        self.modifiers.retain(|name| !name.starts_with("L1::") && !name.starts_with("L2::"));
    }

    /// Takes an order and its scope. The IR's orders hold for the whole system, which covers every scope.
    pub(super) fn order(&mut self) -> Option<Order> {
        self.ignore(&["cta", "cluster", "gpu", "sys", "mmio"]);
        self.choice(&[
            ("weak", Order::Weak),
            ("volatile", Order::Relaxed),
            ("relaxed", Order::Relaxed),
            ("acquire", Order::Acquire),
            ("release", Order::Release),
            ("acq_rel", Order::AcquireRelease),
        ])
    }
}

/// The values that an access moves.
#[derive(Clone, Copy)]
struct Shape {
    ty: Ty,
    lanes: usize,
}

impl Shape {
    fn take(cx: &mut Context) -> Result<Shape> {
        let shape = Shape { lanes: lanes(cx), ty: cx.next_type(DATA)? };
        if shape.ty == Ty::Pred || shape.bytes() > 32 {
            return Err(invalid("memory cannot hold its type"));
        }
        Ok(shape)
    }

    fn bytes(self) -> u32 {
        self.ty.bytes() * self.lanes as u32
    }

    fn part(self) -> Type {
        width(self.ty)
    }

    fn offsets(self, start: i64) -> impl Iterator<Item = i64> {
        (0..self.bytes()).step_by(self.part().bytes() as usize).map(move |offset| start.saturating_add(offset.into()))
    }

    /// The unit in which memory is touched. The hardware moves a vector in one piece, and lock-free code (CUB's
    /// look-back among it) counts on that, so an ordered access uses the widest.
    fn unit(self, order: Order) -> Type {
        if order == Order::Weak { self.part() } else { Type::with_bits(self.bytes() * 8).unwrap_or(Type::B64) }
    }
}

fn load(cx: &mut Context) -> Result<()> {
    cx.cache_hints();
    cx.ignore(&["nc", "ca", "cs", "lu"]);
    // These two pass by the first-level cache, and older code uses them to see other blocks' writes.
    let uncached = cx.choice(&[("cg", Order::Relaxed), ("cv", Order::Relaxed)]);
    let order = cx.order().or(uncached).unwrap_or(Order::Weak);
    let (window, shape, [d, a]) = (cx.window(), Shape::take(cx)?, cx.operands()?);
    if matches!(order, Order::Release | Order::AcquireRelease) {
        return Err(invalid("a load cannot release"));
    }
    let values = match cx.place(window, a)? {
        Place::Memory(space, address) => load_memory(cx, space, order, address, shape),
        Place::Pieces(pieces, start) => {
            shape.offsets(start).map(|offset| cx.load_piece(&pieces, offset, shape.part())).collect::<Result<_>>()?
        }
        Place::KernelParameter(parameter, offset) => {
            let start = offset.saturating_add(parameter.offset.into());
            if (0..=i64::from(cx.info.parameter_bytes) - i64::from(shape.bytes())).contains(&start) {
                shape.offsets(start).map(|offset| cx.value(Op::Parameter(offset as u32), &[], shape.part())).collect()
            } else {
                let base = cx.special(Special::ParameterBase);
                let address = cx.add_imm(base, start as u64);
                load_memory(cx, Space::Constant, order, address, shape)
            }
        }
    };
    cx.write_vector(d, shape.ty, &values)
}

/// No other thread can change local or constant memory, so an order means nothing there.
fn access(space: Space, order: Order) -> Access {
    if matches!(space, Space::Local | Space::Constant) { Access::weak(space) } else { Access { space, order } }
}

fn load_memory(cx: &mut Context, space: Space, order: Order, address: Value, shape: Shape) -> Values {
    let access = access(space, order);
    let unit = shape.unit(access.order);
    let units = cx.emit(Op::Load(access), &[address], &vec![unit; (shape.bytes() / unit.bytes()) as usize]);
    units.into_iter().flat_map(|unit| cx.unpack(unit, shape.part())).collect()
}

fn store(cx: &mut Context) -> Result<()> {
    cx.cache_hints();
    cx.ignore(&["wb", "cs"]);
    let uncached = cx.choice(&[("cg", Order::Relaxed), ("wt", Order::Relaxed)]);
    let order = cx.order().or(uncached).unwrap_or(Order::Weak);
    let (window, shape, [a, b]) = (cx.window(), Shape::take(cx)?, cx.operands()?);
    if matches!(order, Order::Acquire | Order::AcquireRelease) {
        return Err(invalid("a store cannot acquire"));
    }
    let values = cx.read_vector(b, shape.ty, shape.lanes)?;
    match cx.place(window, a)? {
        Place::Pieces(pieces, start) => {
            shape.offsets(start).zip(values).try_for_each(|(offset, value)| cx.store_piece(&pieces, offset, value))
        }
        Place::Memory(Space::Constant, _) | Place::KernelParameter(..) => {
            Err(invalid("constants and kernel parameters cannot be written"))
        }
        Place::Memory(space, address) => {
            let access = access(space, order);
            let unit = shape.unit(access.order);
            let parts = values.chunks((unit.bytes() / shape.part().bytes()) as usize);
            let units: Values = parts.map(|parts| cx.pack(parts, unit)).collect();
            cx.store(access, address, &units);
            Ok(())
        }
    }
}

fn fence(cx: &mut Context) -> Result<()> {
    let wide = ["gl", "gpu", "sys"].map(|name| (name, Scope::System));
    let scope = cx.choice(&wide).or(cx.choice(&[("cta", Scope::Block), ("cluster", Scope::Block)]));
    // All memory is reached by one path here, so a fence between proxies needs no more than the weakest fence.
    let between_proxies = cx.flag("proxy");
    if between_proxies {
        cx.ignore(&["alias", "async", "async::generic", "global", "shared::cta", "shared::cluster"]);
    }
    cx.ignore(&["sc", "acq_rel", "acquire", "release", "mbarrier_init"]);
    cx.ignore(&["sync_restrict::shared::cta", "sync_restrict::shared::cluster"]);
    let [] = cx.operands()?;
    let scope = scope.or(between_proxies.then_some(Scope::Block)).ok_or_else(|| invalid("it needs a scope"))?;
    cx.emit(Op::Fence(scope), &[], &[]);
    Ok(())
}

fn hint(cx: &mut Context) -> Result<()> {
    cx.cache_hints();
    cx.window();
    cx.ignore(&["L1", "L2", "tensormap"]);
    if matches!(cx.operands.first(), Some(Operand::Address(_))) { Ok(()) } else { Err(invalid("it needs an address")) }
}

/// A policy is opaque, and only ever handed back as a hint.
fn create_policy(cx: &mut Context) -> Result<()> {
    cx.cache_hints();
    cx.ignore(&["range", "fractional", "cvt", "global", "L2"]);
    cx.next_type(&[Ty::B64])?;
    let policy = cx.constant(Type::B64, 0);
    cx.write(cx.operands.first().ok_or_else(|| invalid("it needs a destination"))?, policy)
}
