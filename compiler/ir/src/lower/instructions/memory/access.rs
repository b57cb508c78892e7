//! Loads, stores, fences and hints to caches.

use understudy_ptx::Operand;

use super::modifiers::{DATA_TYPES, ignore_cache_hints, take_order, take_vector_length};
use crate::lower::context::LoweringContext;
use crate::lower::context::address::{AddressOperand, MemoryAddress, read_only_error};
use crate::lower::error::{Result, unexpected};
use crate::lower::instructions::definition::{InstructionDef, effectful, pure};
use crate::lower::types::{PtxType, ir_type};
use crate::{Access, Op, Order, Scope, Space, Special, Type, Values};

const HINT: &str = "A hint to caches, with no effect";

pub(super) const INSTRUCTIONS: &[InstructionDef] = &[
    effectful("ld", load),
    effectful("ldu", load),
    effectful("st", store),
    effectful("fence", fence),
    effectful("membar", fence),
    effectful("prefetch", cache_hint).note(HINT),
    effectful("prefetchu", cache_hint).note(HINT),
    effectful("applypriority", cache_hint).note(HINT),
    effectful("discard", cache_hint).note(HINT),
    pure("createpolicy", createpolicy).note(HINT),
];

/// The widest access that PTX has: `.v8.b32` or `.v4.b64`.
const MAX_ACCESS_BYTES: u32 = 32;

/// What a load or store moves: a vector, or a scalar as a vector of one.
#[derive(Clone, Copy)]
struct AccessType {
    element: PtxType,
    length: usize,
}

impl AccessType {
    fn take(cx: &mut LoweringContext) -> Result<AccessType> {
        let ty = AccessType { length: take_vector_length(cx), element: cx.take_type(DATA_TYPES)? };
        if ty.element == PtxType::Pred || ty.bytes() > MAX_ACCESS_BYTES {
            return Err(unexpected("memory cannot hold its type"));
        }
        Ok(ty)
    }

    fn bytes(self) -> u32 {
        self.element.bytes() * self.length as u32
    }

    /// The type of each IR value in the register operand.
    fn value_type(self) -> Type {
        ir_type(self.element)
    }

    /// The offset of each of those values, if the first is at `start`.
    fn value_offsets(self, start: i64) -> impl Iterator<Item = i64> {
        let step = self.value_type().bytes() as usize;
        (0..self.bytes()).step_by(step).map(move |offset| start.saturating_add(offset.into()))
    }

    /// The unit in which memory is touched. The hardware moves a vector in one access, and lock-free code (CUB's
    /// decoupled look-back among it) counts on that, so an ordered access uses the widest unit.
    fn memory_unit(self, order: Order) -> Type {
        if order == Order::Weak { self.value_type() } else { Type::with_bits(self.bytes() * 8).unwrap_or(Type::B64) }
    }
}

/// Takes the order of a load or store. The cache operators in `uncached` bypass the first-level cache, and older code
/// uses them to communicate between blocks, so they count as relaxed.
fn take_access_order(cx: &mut LoweringContext, uncached: [&str; 2]) -> Order {
    let implied = cx.take_choice(&uncached.map(|name| (name, Order::Relaxed)));
    take_order(cx).or(implied).unwrap_or(Order::Weak)
}

/// No other thread can change local or constant memory, so an order means nothing there.
fn access_in(space: Space, order: Order) -> Access {
    if matches!(space, Space::Local | Space::Constant) { Access::weak(space) } else { Access { space, order } }
}

fn load(cx: &mut LoweringContext) -> Result<()> {
    ignore_cache_hints(cx);
    cx.ignore(&["nc", "ca", "cs", "lu"]);
    let order = take_access_order(cx, ["cg", "cv"]);
    let space = cx.take_state_space();
    let ty = AccessType::take(cx)?;
    let [d, a] = cx.expect_operands()?;
    if matches!(order, Order::Release | Order::AcquireRelease) {
        return Err(unexpected("a load cannot release"));
    }
    let values = match cx.address_operand(space, a)? {
        AddressOperand::Memory(from) => load_memory(cx, from, order, ty),
        AddressOperand::SplitParameter(parameter, start) => {
            ty.value_offsets(start).map(|offset| parameter.load(cx, offset, ty.value_type())).collect::<Result<_>>()?
        }
        AddressOperand::KernelParameter(parameter, offset) => {
            load_kernel_parameter(cx, offset.saturating_add(parameter.offset.into()), ty)
        }
    };
    cx.write_vector(d, ty.element, &values)
}

fn load_memory(cx: &mut LoweringContext, from: MemoryAddress, order: Order, ty: AccessType) -> Values {
    let access = access_in(from.space, order);
    let unit = ty.memory_unit(access.order);
    let units = cx.emit(Op::Load(access), &[from.address], &vec![unit; (ty.bytes() / unit.bytes()) as usize]);
    units.into_iter().flat_map(|unit| cx.unpack(unit, ty.value_type())).collect()
}

/// [`Op::Parameter`] must lie within the packed parameters, so a read that does not becomes an ordinary load.
fn load_kernel_parameter(cx: &mut LoweringContext, start: i64, ty: AccessType) -> Values {
    let last_start = i64::from(cx.kernel_info.parameter_bytes) - i64::from(ty.bytes());
    if (0..=last_start).contains(&start) {
        let read = |offset| cx.value(Op::Parameter(offset as u32), &[], ty.value_type());
        return ty.value_offsets(start).map(read).collect();
    }
    let base = cx.special(Special::ParameterBase);
    let address = cx.add_imm(base, start as u64);
    load_memory(cx, MemoryAddress { space: Space::Constant, address }, Order::Weak, ty)
}

fn store(cx: &mut LoweringContext) -> Result<()> {
    ignore_cache_hints(cx);
    cx.ignore(&["wb", "cs"]);
    let order = take_access_order(cx, ["cg", "wt"]);
    let space = cx.take_state_space();
    let ty = AccessType::take(cx)?;
    let [a, b] = cx.expect_operands()?;
    if matches!(order, Order::Acquire | Order::AcquireRelease) {
        return Err(unexpected("a store cannot acquire"));
    }
    let values = cx.read_vector(b, ty.element, ty.length)?;
    match cx.address_operand(space, a)? {
        AddressOperand::Memory(MemoryAddress { space: Space::Constant, .. }) | AddressOperand::KernelParameter(..) => {
            return Err(read_only_error());
        }
        AddressOperand::Memory(to) => {
            let access = access_in(to.space, order);
            let unit = ty.memory_unit(access.order);
            let values_per_unit = (unit.bytes() / ty.value_type().bytes()) as usize;
            let units: Values = values.chunks(values_per_unit).map(|values| cx.pack(values, unit)).collect();
            cx.store(access, to.address, &units);
        }
        AddressOperand::SplitParameter(parameter, start) => {
            for (offset, value) in ty.value_offsets(start).zip(values) {
                parameter.store(cx, offset, value)?;
            }
        }
    }
    Ok(())
}

/// `fence` and `membar`.
fn fence(cx: &mut LoweringContext) -> Result<()> {
    let system_scope = cx.take_choice(&[("gl", Scope::System), ("gpu", Scope::System), ("sys", Scope::System)]);
    let block_scope = cx.take_choice(&[("cta", Scope::Block), ("cluster", Scope::Block)]);
    let is_proxy_fence = cx.take_flag("proxy");
    if is_proxy_fence {
        cx.ignore(&["alias", "async", "async::generic", "global", "shared::cta", "shared::cluster"]);
    }
    cx.ignore(&["sc", "acq_rel", "acquire", "release", "mbarrier_init"]);
    cx.ignore(&["sync_restrict::shared::cta", "sync_restrict::shared::cluster"]);
    let [] = cx.expect_operands()?;
    let scope = match system_scope.or(block_scope) {
        Some(scope) => scope,
        // All memory is reached by one path here, so a fence between proxies needs no more than the weakest fence.
        None if is_proxy_fence => Scope::Block,
        None => return Err(unexpected("it needs a scope")),
    };
    cx.emit(Op::Fence(scope), &[], &[]);
    Ok(())
}

fn cache_hint(cx: &mut LoweringContext) -> Result<()> {
    ignore_cache_hints(cx);
    cx.take_state_space();
    cx.ignore(&["L1", "L2", "tensormap"]);
    match cx.operands {
        [Operand::Address(_), ..] => Ok(()),
        _ => Err(unexpected("it needs an address")),
    }
}

/// A policy is opaque, and only ever handed back as a hint.
fn createpolicy(cx: &mut LoweringContext) -> Result<()> {
    ignore_cache_hints(cx);
    cx.ignore(&["range", "fractional", "cvt", "global", "L2"]);
    cx.take_type(&[PtxType::B64])?;
    let [d, ..] = cx.operands else { return Err(unexpected("it needs a destination")) };
    let policy = cx.constant(Type::B64, 0);
    cx.write(d, policy)
}
