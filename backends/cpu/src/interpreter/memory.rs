//! Plain loads and stores of global and shared memory, with the last of their address arithmetic folded in.
//!
//! A warp, or half of one, whose access is coalesced or reads a single address moves its values as SIMD vectors. Any
//! other is a gather or scatter. An address that fails a check is handed to the instruction's call site, which words
//! the fault.

use std::marker::PhantomData;

use smallvec::{SmallVec, smallvec};
use understudy_backend::lanes::{Lane, LaneVector, lanes_of};
use understudy_backend::with_lane;
use understudy_ir::abi::DeviceWindow;
use understudy_ir::{LANES, Type};

use super::micro_op::{Activation, Handler, MicroOp};
use super::multiversion::{Multiversioned, multiversion};
use super::simd::{ALL_EQUAL, is_ramp};
use crate::exec::traps::{BadAddress, access};
use crate::exec::{AddressUse, ExecResult, ExecutionContext};

/// How a micro-op's operands give each lane's address. Its immediate is added to all of them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AddressMode {
    /// `B64` addresses.
    Flat,
    /// `B32` offsets into shared memory.
    Shared,
    /// `B32` indices, which are extended and scaled, and a uniform `B64` base.
    SignedIndex,
    UnsignedIndex,
}

impl AddressMode {
    /// How many operands make the address.
    pub fn operand_count(self) -> usize {
        match self {
            AddressMode::Flat | AddressMode::Shared => 1,
            AddressMode::SignedIndex | AddressMode::UnsignedIndex => 2,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Load,
    Store,
}

// An enum cannot be a const parameter.
const FLAT: u8 = AddressMode::Flat as u8;
const SHARED: u8 = AddressMode::Shared as u8;
const SIGNED: u8 = AddressMode::SignedIndex as u8;
const UNSIGNED: u8 = AddressMode::UnsignedIndex as u8;

/// The micro-op's operands are the value, the addresses or indices, and then any base.
pub fn handler(direction: Direction, mode: AddressMode, ty: Type) -> Multiversioned<Handler> {
    macro_rules! specialised {
        ($mode:ident, $index:ty) => {
            with_lane!(ty, T => match direction {
                Direction::Load => specialised!($mode, $index, T, true),
                Direction::Store => specialised!($mode, $index, T, false),
            })
        };
        ($mode:ident, $index:ty, $value:ty, $loads:literal) => {
            multiversion!(|micro_op: &MicroOp, activation: &mut Activation| -> ExecResult {
                run::<WIDE, $mode, $index, $value, $loads>(micro_op, activation)
            })
        };
    }
    match mode {
        AddressMode::Flat => specialised!(FLAT, u64),
        AddressMode::Shared => specialised!(SHARED, u32),
        AddressMode::SignedIndex => specialised!(SIGNED, u32),
        AddressMode::UnsignedIndex => specialised!(UNSIGNED, u32),
    }
}

enum AccessError {
    /// This lane's address is misaligned, outside shared memory, or out of the kernel's reach.
    Refused {
        lane: usize,
    },
    Faulted(BadAddress),
}

/// One micro-op at work, with indices of type `I` and values of type `T`.
///
/// Its unsafe methods need `values` to have the type `T`, the lanes that they are given to be active, and `WIDE` to be
/// true only on a CPU with AVX2.
struct WarpAccess<'a, const WIDE: bool, const MODE: u8, I, T, const LOADS: bool> {
    indices: &'a [I; LANES],
    values: LaneVector,
    /// The base and the immediate together.
    origin: u64,
    scale: u64,
    /// The size of one lane's whole access, of which this micro-op moves one `T`.
    bytes: u64,
    /// From the access to that `T`, and for shared memory from the offset to the host's address.
    displacement: u64,
    shared_bytes: u64,
    window: DeviceWindow,
    context: &'a ExecutionContext<'a>,
    site: u32,
    value_type: PhantomData<T>,
}

impl<const WIDE: bool, const MODE: u8, I: Lane, T: Lane, const LOADS: bool> WarpAccess<'_, WIDE, MODE, I, T, LOADS> {
    /// The address as the kernel knows it.
    #[inline(always)]
    fn address(&self, lane: usize) -> u64 {
        let index = self.indices[lane].bits();
        match MODE {
            SIGNED => self.origin.wrapping_add((Type::B32.signed(index) as u64).wrapping_mul(self.scale)),
            UNSIGNED => self.origin.wrapping_add(index.wrapping_mul(self.scale)),
            _ => I::from_bits(self.origin.wrapping_add(index)).bits(),
        }
    }

    /// The host's address of a lane's value, unless it is refused.
    #[inline(always)]
    fn checked(&self, lane: usize) -> Option<*mut T> {
        let address = self.address(lane);
        if address & self.bytes.wrapping_sub(1) != 0 {
            return None;
        }
        let start = if MODE == SHARED {
            (address.wrapping_add(self.bytes) <= self.shared_bytes).then_some(address)?
        } else {
            self.window.translate(address).or_else(|| outside_window(self.context, self.site, address, self.bytes))?
        };
        Some(start.wrapping_add(self.displacement) as *mut T)
    }

    /// Moves a `V` between memory and the lanes from `lane` on. `memory` must have been [checked](Self::checked).
    #[inline(always)]
    unsafe fn transfer<V>(&self, lane: usize, memory: *mut T) -> Result<(), AccessError> {
        // SAFETY: the vector has this lane. Shared memory has been checked against its bounds, and is this thread's.
        // Global memory is the kernel's to write.
        unsafe {
            let lanes = self.values.0.cast::<T>().add(lane);
            let (to, from) = if LOADS { (lanes, memory) } else { (memory, lanes) };
            if MODE == SHARED {
                to.cast::<V>().write(from.cast::<V>().read());
                return Ok(());
            }
            access::copy::<WIDE, V>(to.cast(), from.cast()).map_err(AccessError::Faulted)
        }
    }

    /// Moves the values of `N` lanes at once, if their accesses follow one another or all read one address. Gives
    /// whether it did.
    #[inline(always)]
    unsafe fn try_together<const N: usize>(&self, start: usize) -> Result<bool, AccessError> {
        let last = start + N - 1;
        // The base-2 logarithm of the step that the indices must have.
        let step = match self.address(last).wrapping_sub(self.address(start)) {
            0 if LOADS => ALL_EQUAL,
            span if span != self.bytes * (N as u64 - 1) => return Ok(false),
            _ if MODE == SIGNED || MODE == UNSIGNED => 0,
            _ => self.bytes.trailing_zeros(),
        };
        // SAFETY: the vector has these lanes. Their addresses lie in order between two that have been checked.
        unsafe {
            if !is_ramp::<WIDE, I>(&self.indices[start..start + N], step) {
                return Ok(false);
            }
            let Some(first) = self.checked(last).and(self.checked(start)) else { return Ok(false) };
            if step == ALL_EQUAL {
                self.transfer::<T>(start, first)?;
                let lanes = self.values.0.cast::<T>().add(start);
                lanes.cast::<[T; N]>().write([lanes.read(); N]);
            } else if self.bytes == size_of::<T>() as u64 {
                self.transfer::<[T; N]>(start, first)?;
            } else {
                for lane in 0..N {
                    self.transfer::<T>(start + lane, first.wrapping_byte_add(lane * self.bytes as usize))?;
                }
            }
        }
        Ok(true)
    }

    #[inline(always)]
    unsafe fn one_by_one(&self, lanes: impl Iterator<Item = usize>) -> Result<(), AccessError> {
        for lane in lanes {
            let memory = self.checked(lane).ok_or(AccessError::Refused { lane })?;
            // SAFETY: the lane is active, and its address has just been checked.
            unsafe { self.transfer::<T>(lane, memory) }?;
        }
        Ok(())
    }

    /// Moves the values of the lanes of `mask`, and stops at the first that fails.
    #[inline(always)]
    unsafe fn all(&self, mask: u32) -> Result<(), AccessError> {
        const HALF: usize = LANES / 2;
        // SAFETY: only lanes of the mask are moved.
        unsafe {
            if mask == u32::MAX && self.try_together::<LANES>(0)? {
                return Ok(());
            }
            for half in 0..2 {
                let start = half * HALF;
                let active = (mask >> start) as u16;
                if active != u16::MAX {
                    self.one_by_one(lanes_of(u32::from(active) << start))?;
                } else if !self.try_together::<HALF>(start)? {
                    self.one_by_one(start..start + HALF)?;
                }
            }
        }
        Ok(())
    }
}

/// A [`Handler`], for indices of type `I` and values of type `T`.
#[inline(always)]
unsafe fn run<const WIDE: bool, const MODE: u8, I: Lane, T: Lane, const LOADS: bool>(
    micro_op: &MicroOp,
    activation: &mut Activation,
) -> ExecResult {
    let info = micro_op.access;
    let abi = activation.context.abi();
    let operand = |index: usize| activation.areas.vector(micro_op.operands[index]);
    // SAFETY: the decoder chose `MODE`, `I` and `T` by the types of the operands, and `WIDE` by the CPU.
    unsafe {
        let base = match MODE {
            SIGNED | UNSIGNED => operand(2).lanes::<u64>()[activation.mask.trailing_zeros() as usize % LANES],
            _ => 0,
        };
        let access = WarpAccess::<WIDE, MODE, I, T, LOADS> {
            indices: operand(1).lanes(),
            values: operand(0),
            origin: base.wrapping_add(micro_op.immediate),
            scale: info.scale.into(),
            bytes: info.bytes.into(),
            displacement: u64::from(info.element_offset).wrapping_add(if MODE == SHARED { abi.shared } else { 0 }),
            shared_bytes: abi.shared_bytes.into(),
            window: abi.window,
            context: activation.context,
            site: info.site,
            value_type: PhantomData,
        };
        match access.all(activation.mask) {
            Ok(()) => Ok(()),
            Err(AccessError::Refused { lane }) => {
                let address = access.address(lane);
                refuse(activation, info.site, lane, address)
            }
            Err(AccessError::Faulted(address)) => {
                activation.context.line = info.line;
                Err(activation.context.bad_address(address))
            }
        }
    }
}

#[cold]
#[inline(never)]
fn outside_window(context: &ExecutionContext, site: u32, address: u64, bytes: u64) -> Option<u64> {
    let access = context.kernel().sites[site as usize].site.access.expect("the site is an access");
    context.translate(address, AddressUse { space: access.space, action: access.action, bytes })
}

/// Has the call site of an access fail for one lane.
///
/// # Safety
/// The site must be a load or store, and `address` one that it refuses.
#[cold]
unsafe fn refuse(activation: &mut Activation, site: u32, lane: usize, address: u64) -> ExecResult {
    let bound = &activation.context.kernel().sites[site as usize];
    let mut buffers = [[0u64; LANES]; 2];
    let [addresses, unused] = buffers.each_mut().map(|buffer| LaneVector(buffer.as_mut_ptr().cast()));
    let mut operands: SmallVec<[LaneVector; 9]> = smallvec![unused; bound.site.operand_count()];
    operands[0] = addresses;
    // SAFETY: the buffers have room for any type, and the builtin refuses the address before it moves a value.
    unsafe {
        addresses.set(bound.site.args[0], lane, address);
        activation.context.execute(bound, 1 << lane, &operands)
    }
}
