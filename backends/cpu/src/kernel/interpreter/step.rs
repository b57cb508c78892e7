//! A step, which does one operation for a whole warp, and how it finds its rows.

use understudy_ir::Target;

use super::Program;
use crate::kernel::machine::{Machine, Outcome};
use crate::kernel::row::Row;

/// Where a row is: an [`Area`] in the low bits, and an offset above them.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Operand(u32);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Area {
    Frame,
    /// Where results that belong in the frame are computed. With all lanes active that is the frame itself. Otherwise
    /// it is a spare one, from which the active lanes are copied at the end of the block.
    Staged,
    Scratch,
    Constants,
    /// The running warp's thread indices.
    Threads,
}

const AREA_BITS: u32 = 3;
const AREAS: usize = 1 << AREA_BITS;

impl Operand {
    /// Offsets are below this.
    pub const REACH: u32 = 1 << (u32::BITS - AREA_BITS);

    pub fn new(area: Area, offset: u32) -> Operand {
        Operand(offset << AREA_BITS | area as u32)
    }

    #[inline(always)]
    pub fn is_in(self, area: Area) -> bool {
        self.0 as usize % AREAS == area as usize
    }

    /// Its row, given the start of its area.
    #[inline(always)]
    pub fn row_in(self, start: *mut u8) -> Row {
        Row(start.wrapping_add((self.0 >> AREA_BITS) as usize))
    }
}

/// The start of each [`Area`], for the running warp.
#[derive(Clone, Copy)]
pub struct Areas([*mut u8; AREAS]);

impl Areas {
    #[inline(always)]
    pub fn new(starts: [(Area, *mut u8); 5]) -> Areas {
        let mut areas = Areas([std::ptr::null_mut(); AREAS]);
        starts.into_iter().for_each(|(area, start)| areas.0[area as usize] = start);
        areas
    }

    #[inline(always)]
    pub fn row(&self, operand: Operand) -> Row {
        operand.row_in(self.0[operand.0 as usize % AREAS])
    }
}

/// The lanes that steps run for.
pub struct Running<'a, 'm> {
    pub areas: Areas,
    pub mask: u32,
    pub machine: &'a mut Machine<'m>,
    pub program: &'a Program,
}

impl Running<'_, '_> {
    /// Leaves the guard if there was a fault, as compiled code does. So a step has no outcome that must be tested.
    ///
    /// # Safety
    /// The machine's guard must be running, and the caller must own nothing.
    #[inline(always)]
    pub unsafe fn expect(&mut self, outcome: Outcome) {
        if let Err(fault) = outcome {
            self.machine.fault = Some(fault);
            // SAFETY: the caller's promise.
            unsafe { self.machine.guard.escape() }
        }
    }
}

/// Runs a step whose rows are of the types that the handler was chosen for, under the machine's guard.
pub type Handler = unsafe fn(&Step, &mut Running);

#[derive(Clone, Copy)]
pub struct Step {
    pub run: Handler,
    /// The result, which is apart from the others, then the arguments.
    pub rows: [Operand; 4],
    /// A constant, whose meaning is the handler's.
    pub immediate: u64,
    pub access: AccessFacts,
}

/// What a load or store needs besides its rows.
#[derive(Clone, Copy, Default)]
pub struct AccessFacts {
    /// What an index is multiplied by.
    pub scale: u32,
    pub site: u32,
    pub line: u32,
    /// The size of one lane's whole access.
    pub bytes: u16,
    /// Where this step's value lies in those bytes.
    pub element: u16,
}

/// One function, compiled for any CPU and for one with wide vectors.
#[derive(Clone, Copy)]
pub struct Versions<F> {
    pub plain: F,
    pub wide: F,
}

impl<F: Copy> Versions<F> {
    pub const fn same(function: F) -> Self {
        Versions { plain: function, wide: function }
    }

    /// `target` must be one that this CPU can run.
    pub fn pick(self, target: Option<Target>) -> F {
        if target.is_some() { self.wide } else { self.plain }
    }
}

/// The [`Versions`] of a function with these parameters and this body, in which `WIDE` says which it is.
macro_rules! vectorised {
    (|$($param:tt: $ty:ty),*| $body:expr) => {{
        unsafe fn plain($($param: $ty),*) {
            #[allow(dead_code, reason = "most bodies are the same in both")]
            const WIDE: bool = false;
            // SAFETY: it is only given rows of the types that it was chosen for, under the guard.
            unsafe { $body }
        }
        #[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma,bmi1,bmi2,lzcnt,popcnt"))]
        unsafe fn wide($($param: $ty),*) {
            #[allow(dead_code, reason = "as above")]
            const WIDE: bool = true;
            // SAFETY: as above.
            unsafe { $body }
        }
        $crate::kernel::interpreter::step::Versions::<unsafe fn($($ty),*)> { plain, wide }
    }};
}
pub(super) use vectorised;
