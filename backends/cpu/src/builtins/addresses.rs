//! Checks a warp's addresses and turns them into the host's, for loads, stores and atomics.
//!
//! Alignment is always checked. An address of 32 bits is an offset into shared or local memory, and is checked against
//! the size of that, so an access there cannot fault. One of 64 bits is translated by the context, and is used only by a
//! fallible access.

use understudy_backend::lanes::{Lane, LaneVector};
use understudy_backend::{Fault, FaultKind};
use understudy_ir::effects::Action;
use understudy_ir::{LANES, Space, Type};

use crate::exec::traps::access;
use crate::exec::{AddressUse, CallSite, ExecResult, ExecutionContext};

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
pub(super) use for_lanes;

/// The addresses of one access of a warp, which have the type `A`.
pub struct WarpAddresses<'a, A> {
    context: &'a ExecutionContext<'a>,
    site: &'a CallSite,
    pub lanes: &'a [A; LANES],
    /// The size of one lane's access, which is a power of two.
    bytes: u64,
    window: Window,
}

/// The memory that offsets refer to.
#[derive(Clone, Copy, Default)]
struct Window {
    /// That of lane 0.
    base: u64,
    /// How far each lane's window is from the last one's.
    pitch: u64,
    bytes: u64,
}

impl<'a, A: Lane> WarpAddresses<'a, A> {
    /// Whether the addresses are offsets into the block's own memory.
    pub const ARE_OFFSETS: bool = matches!(A::TYPE, Type::B32);

    /// # Safety
    /// `vector` must have the type `A`, and stay unchanged for `'a`.
    #[inline(always)]
    pub unsafe fn new(context: &'a ExecutionContext, site: &'a CallSite, vector: LaneVector, bytes: usize) -> Self {
        let abi = context.abi();
        let local_bytes = u64::from(abi.local_bytes);
        let window = match site.access.map(|access| access.space) {
            _ if !Self::ARE_OFFSETS => Window::default(),
            Some(Space::Local) => {
                Window { base: context.local_base(abi.first_lane as usize), pitch: local_bytes, bytes: local_bytes }
            }
            Some(Space::WarpLocal) => {
                Window { base: context.local_base(0), pitch: 0, bytes: local_bytes * LANES as u64 }
            }
            _ => Window { base: abi.shared, pitch: 0, bytes: abi.shared_bytes.into() },
        };
        // SAFETY: the vector has this type, and does not change.
        WarpAddresses { context, site, lanes: unsafe { vector.lanes() }, bytes: bytes as u64, window }
    }

    /// Whether the same address means another place in each lane.
    #[inline(always)]
    pub fn are_per_lane(&self) -> bool {
        self.window.pitch != 0
    }

    /// The host's address of a lane's access.
    #[inline(always)]
    pub fn of<T>(&self, lane: usize) -> ExecResult<*mut T> {
        let address = self.lanes[lane].bits();
        let is_misaligned = address & self.bytes.wrapping_sub(1) != 0;
        if is_misaligned || (Self::ARE_OFFSETS && address.wrapping_add(self.bytes) > self.window.bytes) {
            return Err(refusal(self.context, self.site, lane, address, self.bytes, self.window.bytes));
        }
        if !Self::ARE_OFFSETS {
            let access = self.site.access.expect("the site is an access");
            let how = AddressUse { space: access.space, action: access.action, bytes: self.bytes };
            return self.context.host_address(address, how, lane).map(|host| host as *mut T);
        }
        Ok(self.window.base.wrapping_add(self.window.pitch.wrapping_mul(lane as u64)).wrapping_add(address) as *mut T)
    }

    /// The host's address of a coalesced access: one in which all lanes are active, and each one's `T` follows the
    /// last.
    #[inline(always)]
    pub fn coalesced<T>(&self, mask: u32) -> ExecResult<Option<*mut [T; LANES]>> {
        let stride = size_of::<T>() as u64;
        let first = self.lanes[0].bits();
        let has_right_span = self.lanes[LANES - 1].bits().checked_sub(first) == Some(stride * (LANES as u64 - 1));
        if mask != u32::MAX || self.are_per_lane() || self.bytes != stride || !has_right_span {
            return Ok(None);
        }
        let wrong_bits = |lane: usize| {
            let expected = first.wrapping_add(stride.wrapping_mul(lane as u64));
            A::from_bits(self.lanes[lane].bits() ^ expected).bits()
        };
        if (0..LANES).fold(0, |any, lane| any | wrong_bits(lane)) != 0 {
            return Ok(None);
        }
        // Ranges are far longer than a warp's access, so what lies between two reachable ends is reachable.
        let first = self.of(0)?;
        self.of::<T>(LANES - 1)?;
        Ok(Some(first))
    }

    /// Copies a value to or from an address that this has given out.
    ///
    /// # Safety
    /// One side must lie within an access that [`Self::of`] or [`Self::coalesced`] allowed, and the other be valid.
    #[inline(always)]
    pub unsafe fn copy<V>(&self, to: *mut V, from: *const V) -> ExecResult {
        if Self::ARE_OFFSETS {
            // SAFETY: an offset that was allowed is aligned and within the block's memory, which only this thread uses.
            unsafe { to.write(from.read()) };
            return Ok(());
        }
        // SAFETY: the target is valid, or is the kernel's to overwrite.
        unsafe { access::copy::<false, V>(to, from) }.map_err(|address| self.context.bad_address(address))
    }
}

/// The fault of an access that is misaligned, or outside its window.
#[cold]
fn refusal(
    context: &ExecutionContext,
    site: &CallSite,
    lane: usize,
    address: u64,
    bytes: u64,
    window_bytes: u64,
) -> Box<Fault> {
    let access = site.access.expect("the site is an access");
    let verb = match access.action {
        Action::Read => "read",
        Action::Write => "wrote",
        Action::Update(_) => "updated",
    };
    let (kind, what) = match access.space {
        Space::Local | Space::WarpLocal if address + bytes > window_bytes => {
            (FaultKind::IllegalAddress, "outside its local memory".to_owned())
        }
        Space::Shared if address + bytes > window_bytes => (
            FaultKind::IllegalAddress,
            format!("{bytes} bytes at offset {address} of shared memory, which has {window_bytes} bytes"),
        ),
        Space::WarpLocal => (FaultKind::MisalignedAddress, "at a misaligned local address".to_owned()),
        _ => (FaultKind::MisalignedAddress, format!("{bytes} bytes at a misaligned address ({address:#x})")),
    };
    context.fault(kind, Some(lane), format_args!("{verb} {what}"))
}
