//! Plain loads and stores of global and shared memory, with the last steps of their address folded in.
//!
//! A warp, or half of one, that uses consecutive addresses or reads a single one does so in vectors. An address that
//! fails a check is handed to the instruction's [site](crate::kernel::access), which words the fault.

use std::marker::PhantomData;

use smallvec::{SmallVec, smallvec};
use understudy_ir::{LANES, Type};

use super::step::{Handler, Running, Step, Versions, vectorised};
use super::vectors::{LEVEL, is_ramp};
use crate::kernel::row::{Lane, Row, lanes_of, with_lane};

/// How a step's rows give each lane's address. The step's immediate is added to all of them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Addressing {
    /// A `B64` row.
    Flat,
    /// A `B32` row of offsets into shared memory.
    Shared,
    /// A `B32` row of indices, extended and scaled, and a `B64` row of one base.
    SignedIndex,
    UnsignedIndex,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Load,
    Store,
}

const FLAT: u8 = Addressing::Flat as u8;
const SHARED: u8 = Addressing::Shared as u8;
const SIGNED: u8 = Addressing::SignedIndex as u8;
const UNSIGNED: u8 = Addressing::UnsignedIndex as u8;

/// The step's rows are the value, the addresses or indices, and then any base.
pub fn handler(direction: Direction, addressing: Addressing, ty: Type) -> Versions<Handler> {
    macro_rules! with {
        ($mode:ident, $index:ty) => {
            with_lane!(ty, T => match direction {
                Direction::Load => vectorised!(|step: &Step, warp: &mut Running| run::<WIDE, $mode, $index, T, true>(step, warp)),
                Direction::Store => vectorised!(|step: &Step, warp: &mut Running| run::<WIDE, $mode, $index, T, false>(step, warp)),
            })
        };
    }
    match addressing {
        Addressing::Flat => with!(FLAT, u64),
        Addressing::Shared => with!(SHARED, u32),
        Addressing::SignedIndex => with!(SIGNED, u32),
        Addressing::UnsignedIndex => with!(UNSIGNED, u32),
    }
}

/// One step at work, with indices of type `I` and values of type `T`.
struct Transfer<'a, const MODE: u8, I, T, const LOADS: bool> {
    indices: &'a [I; LANES],
    values: Row,
    origin: u64,
    scale: u64,
    bytes: u64,
    /// What turns a kernel's address into that of this step's value in the host.
    shift: u64,
    shared_bytes: u64,
    value: PhantomData<T>,
}

impl<const MODE: u8, I: Lane, T: Lane, const LOADS: bool> Transfer<'_, MODE, I, T, LOADS> {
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

    #[inline(always)]
    fn checked(&self, lane: usize) -> Option<*mut T> {
        let address = self.address(lane);
        let is_inside = MODE != SHARED || address.wrapping_add(self.bytes) <= self.shared_bytes;
        (address & self.bytes.wrapping_sub(1) == 0 && is_inside).then_some(address.wrapping_add(self.shift) as *mut T)
    }

    /// Moves the values of `N` active lanes at once, if their accesses follow one another or all read one place.
    #[inline(always)]
    unsafe fn span<const WIDE: bool, const N: usize>(&self, start: usize) -> Option<()> {
        let shift = match self.address(start + N - 1).wrapping_sub(self.address(start)) {
            0 if LOADS => LEVEL,
            distance if distance != self.bytes * (N as u64 - 1) => return None,
            _ if MODE == SIGNED || MODE == UNSIGNED => 0,
            _ => self.bytes.trailing_zeros(),
        };
        // SAFETY: the row has these lanes. The addresses are aligned, and either in bounds or used under the guard.
        unsafe {
            is_ramp::<WIDE, I>(&self.indices[start..start + N], shift).then_some(())?;
            let first = self.checked(start + N - 1).and(self.checked(start))?;
            let lanes = self.values.0.cast::<T>().add(start).cast::<[T; N]>();
            if shift == LEVEL {
                lanes.write([first.read_volatile(); N]);
            } else if self.bytes == size_of::<T>() as u64 {
                let (to, from) = if LOADS { (lanes, first.cast()) } else { (first.cast(), lanes) };
                to.write(from.read());
            } else {
                for lane in 0..N {
                    self.exchange(start + lane, first.wrapping_byte_add(lane * self.bytes as usize));
                }
            }
        }
        Some(())
    }

    #[inline(always)]
    unsafe fn exchange(&self, lane: usize, at: *mut T) {
        // SAFETY: as in `span`.
        unsafe {
            let value = self.values.0.cast::<T>().add(lane);
            if LOADS { value.write(at.read_volatile()) } else { at.write_volatile(value.read()) }
        }
    }

    /// Fails with the first lane whose address is refused.
    #[inline(always)]
    unsafe fn all<const WIDE: bool>(&self, mask: u32) -> Result<(), usize> {
        const HALF: usize = LANES / 2;
        // SAFETY: the caller's promise, for active lanes only.
        unsafe {
            if mask == u32::MAX && self.span::<WIDE, LANES>(0).is_some() {
                return Ok(());
            }
            for half in 0..2 {
                let (start, active) = (half * HALF, (mask >> (half * HALF)) as u16);
                if active != u16::MAX {
                    for lane in lanes_of(u32::from(active) << start) {
                        self.exchange(lane, self.checked(lane).ok_or(lane)?);
                    }
                } else if self.span::<WIDE, HALF>(start).is_none() {
                    for lane in start..start + HALF {
                        self.exchange(lane, self.checked(lane).ok_or(lane)?);
                    }
                }
            }
        }
        Ok(())
    }
}

#[inline(always)]
unsafe fn run<const WIDE: bool, const MODE: u8, I: Lane, T: Lane, const LOADS: bool>(step: &Step, warp: &mut Running) {
    let (facts, context, mask) = (step.access, &warp.machine.context, warp.mask);
    // SAFETY: the rows are of these types, and the guard is running.
    unsafe {
        let base = match MODE {
            SIGNED | UNSIGNED => warp.areas.row(step.rows[2]).lanes::<u64>()[mask.trailing_zeros() as usize % LANES],
            _ => 0,
        };
        let transfer = Transfer::<MODE, I, T, LOADS> {
            indices: warp.areas.row(step.rows[1]).lanes(),
            values: warp.areas.row(step.rows[0]),
            origin: base.wrapping_add(step.immediate),
            scale: facts.scale.into(),
            bytes: facts.bytes.into(),
            shift: u64::from(facts.element).wrapping_add(if MODE == SHARED { context.shared } else { 0 }),
            shared_bytes: context.shared_bytes.into(),
            value: PhantomData,
        };
        warp.machine.line = facts.line;
        let outcome = warp.machine.guard.touch(
            #[inline(always)]
            || transfer.all::<WIDE>(mask),
        );
        warp.machine.line = 0;
        if let Err(lane) = outcome {
            refuse(warp, facts.site, lane, transfer.address(lane));
        }
    }
}

#[cold]
unsafe fn refuse(warp: &mut Running, site: u32, lane: usize, address: u64) {
    let site = &warp.machine.sites[site as usize];
    let mut buffers = [[0u64; LANES]; 2];
    let [addresses, unused] = buffers.each_mut().map(|row| Row(row.as_mut_ptr().cast()));
    let mut rows: SmallVec<[Row; 9]> = smallvec![unused; site.rows()];
    rows[0] = addresses;
    // SAFETY: the rows have room for any type, and the site makes the same checks before it uses a value.
    unsafe {
        addresses.set(site.args[0], lane, address);
        let outcome = site.execute(warp.machine, 1 << lane, &rows);
        warp.expect(outcome);
    }
}
