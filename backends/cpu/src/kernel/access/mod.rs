//! Loads, stores and atomics, a warp at a time, for whatever an engine cannot do as vectors.
//!
//! Alignment is always checked, and so are the bounds of shared and local memory. A bad global address faults under the
//! guard.

mod atomic;

use std::sync::atomic::{Ordering, fence};

use understudy_backend::{Fault, FaultKind};
use understudy_ir::{Access, LANES, Op, Order, Space, Type};

use super::guard::{Pair, load_pair, store_pair};
use super::machine::{Machine, Outcome};
use super::row::{Lane, Row, with_lane};
use super::site::{Handler, Site};

/// The handler of a load, store or atomic that moves values of these types.
pub fn handler(op: Op, values: &[Type]) -> Handler {
    let (Access { space, order }, ty) = (op.access().expect("it is an access"), values[0]);
    if order != Order::Weak && values == [Type::B64; 2] && space.address_type() == Type::B64 {
        return undivided_pair;
    }
    with_lane!(space.address_type(), [B32 u32, B64 u64], A => match op {
        Op::Load(_) => with_lane!(ty, T => load::<A, T>),
        Op::Store(_) => with_lane!(ty, T => store::<A, T>),
        _ => with_lane!(ty, [B16 u16, B32 u32, B64 u64], T => atomic::execute::<A, T>),
    })
}

/// Turns a warp's addresses of type `A` into the host's.
struct Addresses<'a, A> {
    machine: &'a Machine<'a>,
    site: &'a Site,
    lanes: &'a [A; LANES],
    /// The size of one lane's access.
    bytes: u64,
    base: u64,
    /// How far each lane's window is from the last one's.
    pitch: u64,
    /// The size of the window. Unused for 64-bit addresses.
    limit: u64,
}

impl<'a, A: Lane> Addresses<'a, A> {
    #[inline(always)]
    unsafe fn new(machine: &'a Machine, site: &'a Site, row: Row, bytes: usize) -> Self {
        let local = u64::from(machine.context.local_bytes);
        let (base, pitch, limit) = match site.op.access().map(|access| access.space) {
            _ if A::TYPE == Type::B64 => (0, 0, 0),
            Some(Space::Local) => (machine.local_base(machine.context.first_lane as usize), local, local),
            Some(Space::WarpLocal) => (machine.local_base(0), 0, local * LANES as u64),
            _ => (machine.context.shared, 0, machine.context.shared_bytes.into()),
        };
        // SAFETY: the handler's first row is of this type.
        Addresses { machine, site, lanes: unsafe { row.lanes() }, bytes: bytes as u64, base, pitch, limit }
    }

    #[inline(always)]
    fn of<T>(&self, lane: usize) -> Outcome<*mut T> {
        let address = self.lanes[lane].bits();
        if address & self.bytes.wrapping_sub(1) != 0
            || (size_of::<A>() == 4 && address.wrapping_add(self.bytes) > self.limit)
        {
            return Err(self.refuse(lane));
        }
        Ok(self.base.wrapping_add(self.pitch.wrapping_mul(lane as u64)).wrapping_add(address) as *mut T)
    }

    /// The address of a whole row in memory, if all lanes are active and each follows the last.
    #[inline(always)]
    fn row<T>(&self, mask: u32) -> Outcome<Option<*mut [T; LANES]>> {
        let (first, last) = (self.lanes[0].bits(), self.lanes[LANES - 1].bits());
        let step = size_of::<T>() as u64;
        if mask != u32::MAX || self.pitch != 0 || self.bytes != step || last.checked_sub(first) != Some(step * 31) {
            return Ok(None);
        }
        let off_by = |lane: usize| {
            A::from_bits(self.lanes[lane].bits() ^ first.wrapping_add(step.wrapping_mul(lane as u64))).bits()
        };
        if (0..LANES).fold(0, |any, lane| any | off_by(lane)) != 0 {
            return Ok(None);
        }
        self.of::<T>(LANES - 1).and_then(|_| self.of(0)).map(Some)
    }

    #[cold]
    fn refuse(&self, lane: usize) -> Box<Fault> {
        let (address, bytes) = (self.lanes[lane].bits(), self.bytes);
        let verb = match self.site.op {
            Op::Load(_) => "read",
            Op::Store(_) => "wrote",
            _ => "updated",
        };
        let (kind, what) = match self.site.op.access().map(|access| access.space) {
            Some(Space::Local | Space::WarpLocal) if address + bytes > self.limit => {
                (FaultKind::IllegalAddress, "outside its local memory".to_owned())
            }
            Some(Space::Shared) if address + bytes > self.limit => (
                FaultKind::IllegalAddress,
                format!("{bytes} bytes at offset {address} of shared memory, which has {} bytes", self.limit),
            ),
            Some(Space::WarpLocal) => (FaultKind::MisalignedAddress, "at a misaligned local address".to_owned()),
            _ => (FaultKind::MisalignedAddress, format!("{bytes} bytes at a misaligned address ({address:#x})")),
        };
        self.machine.fault(kind, Some(lane), format_args!("{verb} {what}"))
    }
}

/// Runs `$body` for each lane of a mask, by a plain count when that is all of them.
macro_rules! for_lanes {
    ($lane:ident in $mask:expr, $body:expr) => {{
        let mut rest: u32 = $mask;
        if rest == u32::MAX {
            for $lane in 0..LANES {
                $body;
            }
        } else {
            while rest != 0 {
                let $lane = rest.trailing_zeros() as usize % LANES;
                $body;
                rest &= rest - 1;
            }
        }
    }};
}
use for_lanes;

#[inline(always)]
fn order(site: &Site) {
    if site.op.access().is_some_and(|access| access.order > Order::Relaxed) {
        fence(Ordering::AcqRel);
    }
}

unsafe fn load<A: Lane, T: Lane>(machine: &Machine, site: &Site, mask: u32, rows: &[Row]) -> Outcome {
    let values = &rows[1..];
    // SAFETY: the rows are the site's. Addresses are aligned, and are either in bounds or used under the guard.
    let outcome = machine.guard.touch(|| unsafe {
        let addresses = Addresses::<A>::new(machine, site, rows[0], size_of::<T>() * values.len());
        if let Some(row) = addresses.row::<T>(mask)? {
            *values[0].lanes_mut() = row.read();
            return Ok(());
        }
        for (index, row) in values.iter().enumerate() {
            let row = row.lanes_mut::<T>();
            for_lanes!(lane in mask, row[lane] = addresses.of::<T>(lane)?.wrapping_add(index).read_volatile());
        }
        Ok(())
    });
    order(site);
    outcome
}

unsafe fn store<A: Lane, T: Lane>(machine: &Machine, site: &Site, mask: u32, rows: &[Row]) -> Outcome {
    let values = &rows[1..];
    order(site);
    // SAFETY: as for `load`.
    machine.guard.touch(|| unsafe {
        let addresses = Addresses::<A>::new(machine, site, rows[0], size_of::<T>() * values.len());
        if let Some(row) = addresses.row::<T>(mask)? {
            row.write(*values[0].lanes());
            return Ok(());
        }
        for (index, row) in values.iter().enumerate() {
            let row = row.lanes::<T>();
            for_lanes!(lane in mask, addresses.of::<T>(lane)?.wrapping_add(index).write_volatile(row[lane]));
        }
        Ok(())
    })
}

/// Moves 16 bytes in one piece. CUB's look-back reads a status and a value that another block wrote together.
unsafe fn undivided_pair(machine: &Machine, site: &Site, mask: u32, rows: &[Row]) -> Outcome {
    order(site);
    // SAFETY: as for `load`.
    let outcome = machine.guard.touch(|| unsafe {
        let addresses = Addresses::<u64>::new(machine, site, rows[0], size_of::<Pair>());
        for_lanes!(lane in mask, {
            let at = addresses.of::<Pair>(lane)?;
            if site.results.is_empty() {
                store_pair(at, [1, 2].map(|row| rows[row].lanes()[lane]));
            } else {
                let [low, high] = load_pair(at);
                (rows[1].lanes_mut()[lane], rows[2].lanes_mut()[lane]) = (low, high);
            }
        });
        Ok(())
    });
    order(site);
    outcome
}
