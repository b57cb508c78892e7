//! Atomics, a warp at a time, with warp aggregation: lanes share a locked instruction where they can.
//!
//! Neighbouring lanes with one address form a *run*, whose updates are applied to a copy one after another and then
//! stored at once. In a coalesced access, the lanes that fill 16 bytes share one compare-and-swap. Shared and local
//! memory need no locking, since only one thread runs a block.

use std::slice;

use understudy_backend::lanes::{Lane, LaneVector};
use understudy_backend::with_lane;
use understudy_ir::{Atomic, LANES, Op, eval};

use super::addresses::{WarpAddresses, for_lanes};
use crate::exec::traps::BadAddress;
use crate::exec::traps::access::{self, AnyBits, Bits128};
use crate::exec::{Builtin, CallSite, ExecResult, ExecutionContext};

/// The builtin of an atomic. Its operands are the address, one or two values, and the result.
pub fn builtin_for(site: &CallSite) -> Builtin {
    with_lane!(site.args[0], [B32 u32, B64 u64], A => {
        with_lane!(site.results[0], [B16 u16, B32 u32, B64 u64], T => execute::<A, T>)
    })
}

/// A type that atomics work on.
trait AtomicWord: Lane + AnyBits {
    /// Adds the lanes' values to `self` as floats, and writes the sum before each to `before`. Gives `None` if it meets
    /// a NaN or a subnormal number, which a GPU treats in ways of its own.
    fn add_normal_floats(self, _values: &[Self; LANES], _before: &mut [Self; LANES], _lanes: u32) -> Option<Self> {
        None
    }
}

impl AtomicWord for u16 {}

macro_rules! impl_atomic_word {
    ($int:ident as $float:ident) => {
        impl AtomicWord for $int {
            #[inline(always)]
            fn add_normal_floats(self, values: &[Self; LANES], before: &mut [Self; LANES], lanes: u32) -> Option<Self> {
                // Zeros and infinities count as normal here. `|` and `&` spare the branches.
                let is_normal = |bits: Self| (bits << 1 == 0) | ($float::from_bits(bits).abs() >= $float::MIN_POSITIVE);
                let mut sum = $float::from_bits(self);
                // Each sum waits for the last, so nothing else belongs in this loop.
                for_lanes!(lane in lanes, {
                    before[lane] = sum.to_bits();
                    sum += $float::from_bits(values[lane]);
                });
                let mut are_normal = is_normal(sum.to_bits());
                for_lanes!(lane in lanes, are_normal &= is_normal(before[lane]) & is_normal(values[lane]));
                are_normal.then_some(sum.to_bits())
            }
        }
    };
}

impl_atomic_word!(u32 as f32);
impl_atomic_word!(u64 as f64);

/// A [`Builtin`].
unsafe fn execute<A: Lane, T: AtomicWord>(
    context: &ExecutionContext,
    site: &CallSite,
    mask: u32,
    operands: &[LaneVector],
) -> ExecResult {
    let Op::Atomic(op, _) = site.op else { unreachable!("this builtin is for atomics") };
    // SAFETY: `builtin_for` took `A` and `T` from the site's types. Each closure is a type of its own, so that the
    // common operations get loops in which they are constants.
    unsafe {
        match op {
            Atomic::Add => update::<A, T>(context, site, mask, operands, || Atomic::Add),
            Atomic::AddFloat => update::<A, T>(context, site, mask, operands, || Atomic::AddFloat),
            Atomic::AddFloatFlush => update::<A, T>(context, site, mask, operands, || Atomic::AddFloatFlush),
            Atomic::CompareSwap => update::<A, T>(context, site, mask, operands, || Atomic::CompareSwap),
            _ => update::<A, T>(context, site, mask, operands, || op),
        }
    }
}

/// # Safety
/// As for [`Builtin`], where the address has the type `A` and the other operands `T`.
#[inline(always)]
unsafe fn update<A: Lane, T: AtomicWord>(
    context: &ExecutionContext,
    site: &CallSite,
    mask: u32,
    operands: &[LaneVector],
    op: impl Fn() -> Atomic,
) -> ExecResult {
    let last_arg = site.args.len() - 1;
    // SAFETY: the operands have these types, and the result overlaps no argument. The addresses are the kernel's own.
    unsafe {
        let addresses = WarpAddresses::<A>::new(context, site, operands[0], size_of::<T>());
        let values = [operands[1].lanes(), operands[last_arg].lanes()];
        let mut update = WarpUpdate::<T, _> { op, values, found: operands[last_arg + 1].lanes_mut() };
        if WarpAddresses::<A>::ARE_OFFSETS {
            return update.apply_in_block_memory(&addresses, mask);
        }
        match addresses.coalesced::<T>(mask)? {
            Some(first) if access::can_swap_128() => {
                update.apply_coalesced(first.cast()).map_err(|address| context.bad_address(address))
            }
            _ => update.apply_by_runs(context, &addresses, mask),
        }
    }
}

/// An operation, with each lane's values and the place for what it finds in memory.
struct WarpUpdate<'a, T, O> {
    op: O,
    /// The second differs from the first only for a compare-and-swap.
    values: [&'a [T; LANES]; 2],
    found: &'a mut [T; LANES],
}

impl<T: AtomicWord, O: Fn() -> Atomic> WarpUpdate<'_, T, O> {
    /// What one lane makes of a word.
    #[inline(always)]
    fn apply_one(&mut self, word: T, lane: usize) -> T {
        self.found[lane] = word;
        let [first, second] = self.values.map(|values| values[lane].bits());
        T::from_bits(eval::atomic((self.op)(), T::TYPE, word.bits(), first, second))
    }

    /// What these lanes make of a word, one after another.
    #[inline(always)]
    fn apply(&mut self, mut word: T, lanes: u32) -> T {
        if matches!((self.op)(), Atomic::AddFloat | Atomic::AddFloatFlush)
            && let Some(sum) = word.add_normal_floats(self.values[0], self.found, lanes)
        {
            return sum;
        }
        for_lanes!(lane in lanes, word = self.apply_one(word, lane));
        word
    }

    /// # Safety
    /// The addresses must be [offsets](WarpAddresses::ARE_OFFSETS), for accesses of the size of `T`.
    #[inline(always)]
    unsafe fn apply_in_block_memory<A: Lane>(&mut self, addresses: &WarpAddresses<A>, mask: u32) -> ExecResult {
        let leaders = run_leaders(addresses.lanes, mask);
        // SAFETY: `of` allows only aligned words within the block's memory, which no other thread uses.
        unsafe {
            if leaders.is_power_of_two() && !addresses.are_per_lane() {
                let at = addresses.of::<T>(leaders.ilog2() as usize)?;
                *at = self.apply(*at, mask);
            } else {
                for_lanes!(lane in mask, {
                    let at = addresses.of::<T>(lane)?;
                    *at = self.apply_one(*at, lane);
                });
            }
        }
        Ok(())
    }

    /// # Safety
    /// The addresses must be for accesses of the size of `T`, and be the kernel's to write through.
    #[inline(always)]
    unsafe fn apply_by_runs<A: Lane>(
        &mut self,
        context: &ExecutionContext,
        addresses: &WarpAddresses<A>,
        mask: u32,
    ) -> ExecResult {
        let fault = |address| context.bad_address(address);
        let leaders = run_leaders(addresses.lanes, mask);
        // A locked instruction waits for its cache miss alone, while plain reads overlap theirs.
        for_lanes!(lane in leaders, access::load::<T>(addresses.of::<T>(lane)? as u64).map_err(fault)?);
        for_lanes!(leader in leaders, {
            let at = addresses.of::<T>(leader)?;
            let later_leaders = leaders & u32::MAX << leader << 1;
            let before_next_leader = later_leaders.wrapping_sub(1) & !later_leaders;
            let run = mask & u32::MAX << leader & before_next_leader;
            // SAFETY: `of` has checked the alignment, and the kernel may write there.
            unsafe {
                if (self.op)() == Atomic::Add {
                    let total = self.apply(T::default(), run);
                    let old = access::fetch_add(at, total).map_err(fault)?;
                    self.apply(old, run);
                } else {
                    fetch_update(at, |word| self.apply(word, run)).map_err(fault)?;
                }
            }
        });
        Ok(())
    }

    /// Updates a word for each lane, from `first` on.
    ///
    /// # Safety
    /// The words must be aligned and be the kernel's to write, and [`access::can_swap_128`] must hold.
    #[inline(always)]
    unsafe fn apply_coalesced(&mut self, first: *mut T) -> Result<(), BadAddress> {
        let words_per_swap = size_of::<Bits128>() / size_of::<T>();
        let mut lane = 0;
        while lane < LANES {
            let at = first.wrapping_add(lane);
            if !at.addr().is_multiple_of(size_of::<Bits128>()) || lane + words_per_swap > LANES {
                // SAFETY: this is one of the aligned words.
                unsafe { fetch_update(at, |word| self.apply_one(word, lane)) }?;
                lane += 1;
                continue;
            }
            let mut expected: Bits128 = access::load(at as u64)?;
            loop {
                let mut new = expected;
                // SAFETY: the 16 bytes hold this many words, for which any bits will do.
                let words = unsafe { slice::from_raw_parts_mut(new.as_mut_ptr().cast::<T>(), words_per_swap) };
                for (index, word) in words.iter_mut().enumerate() {
                    *word = self.apply_one(*word, lane + index);
                }
                // SAFETY: the 16 bytes are aligned and all among the words, and the CPU has the instruction.
                let found = unsafe { access::compare_and_swap_128(at.cast(), expected, new) }?;
                if found == expected {
                    break;
                }
                expected = found;
            }
            lane += words_per_swap;
        }
        Ok(())
    }
}

/// Replaces a word by what `update` makes of it. `update` is called again if another thread came between.
///
/// # Safety
/// `at` must be aligned, and be the kernel's to write.
#[inline(always)]
unsafe fn fetch_update<T: AtomicWord>(at: *mut T, mut update: impl FnMut(T) -> T) -> Result<(), BadAddress> {
    let mut expected = access::load(at as u64)?;
    loop {
        // SAFETY: the word is aligned, and may be written.
        let found = unsafe { access::compare_and_swap(at, expected, update(expected)) }?;
        if found == expected {
            return Ok(());
        }
        expected = found;
    }
}

/// The first lane of each run: the active lanes whose address is not that of the active lane before them.
#[inline(always)]
fn run_leaders<A: Lane>(addresses: &[A; LANES], mask: u32) -> u32 {
    let lowest_lane = mask & mask.wrapping_neg();
    let mut leaders = lowest_lane;
    let mut previous = addresses[mask.trailing_zeros() as usize % LANES];
    let are_all_equal = addresses.iter().fold(0, |any, address| any | (address.bits() ^ previous.bits())) == 0;
    if !are_all_equal {
        for_lanes!(lane in mask, {
            leaders |= u32::from(addresses[lane] != previous) << lane;
            previous = addresses[lane];
        });
    }
    leaders
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lanes_together_add_floats_as_they_would_one_by_one() {
        let least = f32::MIN_POSITIVE;
        let samples = [0.0, -0.0, 1.5, -1.5, 1e30, 1.5 * least, -least, least / 2.0, f32::INFINITY, -f32::INFINITY];
        let samples: Vec<u32> = samples.into_iter().map(f32::to_bits).chain([0x7f80_0001]).collect();
        let count = samples.len();
        for op in [Atomic::AddFloat, Atomic::AddFloatFlush] {
            for (choice, mask) in (0..count.pow(4)).flat_map(|choice| [(choice, u32::MAX), (choice, 0b111 << 7)]) {
                let sample = |digit: usize| samples[choice / count.pow(digit as u32) % count];
                let values = std::array::from_fn(|lane| sample(lane % 3));
                let mut together = [0; LANES];
                let mut singly = [0; LANES];
                let mut word = sample(3);
                let sum = WarpUpdate { op: || op, values: [&values; 2], found: &mut together }.apply(word, mask);
                let mut lanes = WarpUpdate { op: || op, values: [&values; 2], found: &mut singly };
                for_lanes!(lane in mask, word = lanes.apply_one(word, lane));
                assert_eq!((sum, together), (word, singly), "{op:?} {choice} {mask:#x}");
            }
        }
    }

    #[test]
    fn inactive_lanes_do_not_split_a_run() {
        let mut addresses = [8u64; LANES];
        assert_eq!(run_leaders(&addresses, 0b1100), 0b100);
        addresses[1] = 0;
        addresses[4..6].fill(16);
        assert_eq!(run_leaders(&addresses, 0b111_0101), 0b101_0001);
    }
}
