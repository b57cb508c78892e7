//! An access group as one warp runs it, and how its accesses divide into words.

use understudy_backend::lanes::{Operands, lanes_of};
use understudy_ir::instrument::{AccessGroup, Action, ElementAccess};
use understudy_ir::{Atomic, LANES, Order};
use understudy_options::message::{Escaped, demangle};

use crate::region::Region;
use crate::shadow::{AccessKind, WHOLE_WORD, WORD};
use crate::wording::count;

/// The size of a word, as the size of an access.
pub const WORD_BYTES: u32 = WORD as u32;

/// Each lane has a *root* address, and accesses every element of the group at that element's offset from it.
/// [`InstrumentationPoint::Access`](understudy_ir::instrument::InstrumentationPoint::Access) lists the operands.
pub struct WarpAccess<'a, 'o> {
    pub point: u32,
    pub group: &'a AccessGroup,
    pub operands: &'a mut Operands<'o>,
}

impl<'o> WarpAccess<'_, 'o> {
    /// The roots of a group whose addresses have 64 bits.
    #[inline(always)]
    pub fn roots(&self) -> &'o [u64; LANES] {
        self.operands.arg_vector(0)
    }

    /// The roots of a group in shared or local memory, which are offsets there.
    #[inline(always)]
    pub fn window_roots(&self) -> &'o [u32; LANES] {
        self.operands.arg_vector(0)
    }

    /// Where in a region each lane's element is.
    #[inline(always)]
    pub fn offsets_in(&self, region: &Region, element: &ElementAccess) -> [u64; LANES] {
        let shift = root_to_offset(region, element);
        let mut offsets = *self.roots();
        for offset in &mut offsets {
            *offset = offset.wrapping_add(shift);
        }
        offsets
    }

    /// What each lane writes for the element with this index.
    #[inline(always)]
    pub fn written_values(&self, index: usize) -> [u64; LANES] {
        self.operands.widened_arg_vector(1 + index)
    }

    /// The taints of [those values](Self::written_values).
    #[inline(always)]
    pub fn written_taints(&self, index: usize) -> &'o [u32; LANES] {
        self.operands.arg_vector(1 + self.group.elements.len() + index)
    }

    /// Whether one of these lanes writes a tainted value.
    #[inline(always)]
    pub fn writes_taint(&self, lanes: u32) -> bool {
        (0..self.group.elements.len()).any(|index| {
            let taints = self.written_taints(index);
            // The test of all lanes compiles to vector code, and nearly always settles it.
            taints.iter().fold(0, |any, taint| any | taint) != 0 && lanes_of(lanes).any(|lane| taints[lane] != 0)
        })
    }

    /// Whether the kernel asks which of the elements that it reads are uninitialised.
    #[inline(always)]
    pub fn wants_taints(&self) -> bool {
        self.operands.result_count() != 0
    }

    /// Answers that all are initialised, unless a check says otherwise.
    #[inline(always)]
    pub fn clear_results(&mut self) {
        for index in 0..self.operands.result_count() {
            *self.operands.result_vector::<u32>(index) = [0; LANES];
        }
    }

    /// A lane's result that has a bit for each uninitialised element.
    pub fn uninitialised_elements(&mut self, lane: usize) -> &mut u32 {
        &mut self.operands.result_vector(0)[lane]
    }

    /// A lane's result that is the taint of the group's first element.
    pub fn first_taint(&mut self, lane: usize) -> &mut u32 {
        &mut self.operands.result_vector(1)[lane]
    }
}

/// What to add to a root, with wrapping, to get the offset of an element in a region.
#[inline(always)]
pub fn root_to_offset(region: &Region, element: &ElementAccess) -> u64 {
    (element.offset as u64).wrapping_sub(region.range.start)
}

/// The part of an access that lies in one word.
pub struct WordAccess {
    pub word: usize,
    pub byte_mask: u32,
    /// The bytes that are written, in their places in the word.
    pub value: u32,
}

/// Divides an aligned access into words. A read has a `value` of 0.
#[inline(always)]
pub fn split_into_words(offset: u64, bytes: u32, value: u64) -> impl Iterator<Item = WordAccess> {
    let first_word = (offset / WORD) as usize;
    let first_byte = if bytes < WORD_BYTES { (offset % WORD) as u32 } else { 0 };
    let byte_mask = ((1 << bytes.min(WORD_BYTES)) - 1) << first_byte & WHOLE_WORD;
    (0..bytes.div_ceil(WORD_BYTES)).map(move |at| WordAccess {
        word: first_word + at as usize,
        byte_mask,
        value: (value.wrapping_shr(u32::BITS * at) as u32) << (u8::BITS * first_byte),
    })
}

pub fn access_kind(group: &AccessGroup) -> AccessKind {
    use Atomic::{Add, AddFloat, AddFloatFlush, Decrement, Increment};
    match group.action {
        Action::Update(Add | AddFloat | AddFloatFlush | Increment | Decrement) => AccessKind::Accumulate,
        _ if group.order == Order::Weak => AccessKind::Plain,
        _ => AccessKind::Flag,
    }
}

/// "write of 4 bytes in global memory".
pub fn describe_access(action: Action, bytes: u32, space: &str) -> String {
    let noun = match action {
        Action::Read => "read",
        Action::Write => "write",
        Action::Update(_) => "atomic update",
    };
    format!("{noun} of {} in {space} memory", count(bytes.into(), "byte"))
}

/// The note that says where in shared memory an access is.
pub fn describe_shared_offset(group: &AccessGroup, offset: u32) -> String {
    match &group.variable {
        Some((variable, start)) => {
            let name = Escaped(demangle(&variable.name));
            format!("the address is at offset {} of `{name}`", offset.wrapping_sub(*start))
        }
        None => format!("the address is at offset {offset} of the block's shared memory"),
    }
}
