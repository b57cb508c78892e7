//! Atomics, a warp at a time. Neighbouring lanes take effect together, in one locked instruction, if they have one address
//! or fill sixteen bytes of a row.

use std::slice;
use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64, Ordering};

use understudy_ir::{Atomic, LANES, Op, Type, eval};

use super::{Addresses, for_lanes};
use crate::kernel::guard::{Pair, can_swap_pairs, compare_and_swap_pair};
use crate::kernel::machine::{Machine, Outcome};
use crate::kernel::row::{Lane, Row};
use crate::kernel::site::Site;

/// A lane that memory can update atomically.
pub trait Word: Lane {
    /// Replaces the word by what `update` makes of it. `update` may be called again if another thread came between.
    unsafe fn update(at: *mut Self, update: impl FnMut(Self) -> Self);

    /// Gives the old value.
    unsafe fn add(at: *mut Self, value: Self) -> Self;

    /// Adds the lanes' values as floats, and notes the sum before each. `None` unless all were free of NaNs and
    /// subnormal numbers, for which a GPU has ways of its own.
    fn add_plain_floats(self, _values: &[Self; LANES], _before: &mut [Self; LANES], _lanes: u32) -> Option<Self> {
        None
    }
}

macro_rules! words {
    ($($int:ident $atomic:ident $($float:ident)?),*) => {$(
        impl Word for $int {
            #[inline(always)]
            unsafe fn update(at: *mut Self, mut update: impl FnMut(Self) -> Self) {
                // SAFETY: the caller checked the alignment. A bad address, null included, faults in the first read.
                unsafe {
                    let mut old = at.read_volatile();
                    let word = $atomic::from_ptr(at);
                    while let Err(seen) = word.compare_exchange(old, update(old), Ordering::SeqCst, Ordering::Relaxed) {
                        old = seen;
                    }
                }
            }

            #[inline(always)]
            unsafe fn add(at: *mut Self, value: Self) -> Self {
                // SAFETY: the caller checked the alignment, and has read the word.
                unsafe { $atomic::from_ptr(at).fetch_add(value, Ordering::SeqCst) }
            }

            $(
            #[inline(always)]
            fn add_plain_floats(self, values: &[Self; LANES], before: &mut [Self; LANES], lanes: u32) -> Option<Self> {
                let is_plain = |bits: Self| {
                    let size = $float::from_bits(bits).abs();
                    (bits << 1 == 0) | (size >= $float::MIN_POSITIVE)
                };
                let (mut sum, mut are_plain) = ($float::from_bits(self), true);
                // Each sum waits for the last, so nothing else belongs in this loop.
                for_lanes!(lane in lanes, {
                    before[lane] = sum.to_bits();
                    sum += $float::from_bits(values[lane]);
                });
                for_lanes!(lane in lanes, are_plain &= is_plain(before[lane]) & is_plain(values[lane]));
                Some(sum.to_bits()).filter(|&sum| are_plain && is_plain(sum))
            }
            )?
        }
    )*};
}

words!(u16 AtomicU16, u32 AtomicU32 f32, u64 AtomicU64 f64);

/// A [`Handler`](crate::kernel::site::Handler).
pub unsafe fn execute<A: Lane, T: Word>(machine: &Machine, site: &Site, mask: u32, rows: &[Row]) -> Outcome {
    let Op::Atomic(op, _) = site.op else { unreachable!("this handler is for atomics") };
    // SAFETY: the caller's promise is passed on. The common operations get a loop of their own.
    unsafe {
        match op {
            Atomic::Add => update::<A, T>(machine, site, mask, rows, || Atomic::Add),
            Atomic::AddFloat => update::<A, T>(machine, site, mask, rows, || Atomic::AddFloat),
            Atomic::AddFloatFlush => update::<A, T>(machine, site, mask, rows, || Atomic::AddFloatFlush),
            Atomic::CompareSwap => update::<A, T>(machine, site, mask, rows, || Atomic::CompareSwap),
            _ => update::<A, T>(machine, site, mask, rows, || op),
        }
    }
}

/// An operation, with each lane's operands and the place for what it found.
struct Lanes<'a, T, O> {
    op: O,
    operands: [&'a [T; LANES]; 2],
    found: &'a mut [T; LANES],
}

impl<T: Word, O: Fn() -> Atomic> Lanes<'_, T, O> {
    #[inline(always)]
    fn apply_one(&mut self, word: T, lane: usize) -> T {
        self.found[lane] = word;
        let [first, second] = self.operands.map(|row| row[lane].bits());
        T::from_bits(eval::atomic((self.op)(), T::TYPE, word.bits(), first, second))
    }

    /// What these lanes make of a word, one after another.
    #[inline(always)]
    fn apply(&mut self, mut word: T, lanes: u32) -> T {
        if matches!((self.op)(), Atomic::AddFloat | Atomic::AddFloatFlush)
            && let Some(sum) = word.add_plain_floats(self.operands[0], self.found, lanes)
        {
            return sum;
        }
        for_lanes!(lane in lanes, word = self.apply_one(word, lane));
        word
    }

    /// Updates a word for each lane.
    ///
    /// # Safety
    /// The words must be aligned and used under the guard, and [`can_swap_pairs`] must hold.
    #[inline(always)]
    unsafe fn apply_to_row(&mut self, row: *mut T) {
        let (words, mut lane) = (size_of::<Pair>() / size_of::<T>(), 0);
        while lane < LANES {
            let (at, first) = (row.wrapping_add(lane), lane);
            let is_whole = at.addr().is_multiple_of(size_of::<Pair>()) && lane + words <= LANES;
            lane += if is_whole { words } else { 1 };
            // SAFETY: the caller's promise. A pair is aligned, and is made of that many words, for which any bits will do.
            unsafe {
                if !is_whole {
                    T::update(at, |word| self.apply_one(word, first));
                    continue;
                }
                let mut seen = at.cast::<Pair>().read_volatile();
                loop {
                    let mut new = seen;
                    for (index, word) in
                        slice::from_raw_parts_mut(new.as_mut_ptr().cast(), words).iter_mut().enumerate()
                    {
                        *word = self.apply_one(*word, first + index);
                    }
                    let found = compare_and_swap_pair(at.cast(), seen, new);
                    if std::mem::replace(&mut seen, found) == found {
                        break;
                    }
                }
            }
        }
    }
}

/// The lanes of `mask` whose address is not that of the active lane before them.
#[inline(always)]
fn leaders<A: Lane>(addresses: &[A; LANES], mask: u32) -> u32 {
    let (mut leaders, mut last) = (0, addresses[mask.trailing_zeros() as usize % LANES]);
    if addresses.iter().fold(0, |any, address| any | (address.bits() ^ last.bits())) != 0 {
        for_lanes!(lane in mask, leaders |= u32::from(std::mem::replace(&mut last, addresses[lane]) != last) << lane);
    }
    leaders | mask & mask.wrapping_neg()
}

#[inline(always)]
unsafe fn update<A: Lane, T: Word>(
    machine: &Machine,
    site: &Site,
    mask: u32,
    rows: &[Row],
    op: impl Fn() -> Atomic,
) -> Outcome {
    // SAFETY: the rows are the site's. Addresses are aligned, and are either in bounds or used under the guard.
    machine.guard.touch(|| unsafe {
        let addresses = Addresses::<A>::new(machine, site, rows[0], size_of::<T>());
        let operands = [1, site.args.len() - 1].map(|row| rows[row].lanes::<T>());
        let mut lanes = Lanes { op: &op, operands, found: rows[site.args.len()].lanes_mut::<T>() };
        if A::TYPE == Type::B64
            && let Some(row) = addresses.row::<T>(mask)?.filter(|_| can_swap_pairs())
        {
            lanes.apply_to_row(row.cast());
            return Ok(());
        }
        let leaders = leaders(addresses.lanes, mask);
        // Only this thread runs the block, so its own memory needs no locking.
        if A::TYPE == Type::B32 {
            if leaders.is_power_of_two() && addresses.pitch == 0 {
                let at = addresses.of::<T>(leaders.ilog2() as usize)?;
                *at = lanes.apply(*at, mask);
            } else {
                for_lanes!(lane in mask, {
                    let at = addresses.of::<T>(lane)?;
                    *at = lanes.apply_one(*at, lane);
                });
            }
            return Ok(());
        }
        // A locked instruction waits for its cache miss alone, while plain reads overlap theirs.
        for_lanes!(lane in leaders, addresses.of::<T>(lane)?.read_volatile());
        for_lanes!(leader in leaders, {
            let later = leaders & u32::MAX << leader << 1;
            let (at, run) = (addresses.of(leader)?, mask & u32::MAX << leader & later.wrapping_sub(1) & !later);
            if op() == Atomic::Add {
                let sum = lanes.apply(T::default(), run);
                lanes.apply(T::add(at, sum), run);
            } else {
                T::update(at, |word| lanes.apply(word, run));
            }
        });
        Ok(())
    })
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
                let (mut together, mut singly, mut word) = ([0; LANES], [0; LANES], sample(3));
                let sum = Lanes { op: || op, operands: [&values; 2], found: &mut together }.apply(word, mask);
                let mut lanes = Lanes { op: || op, operands: [&values; 2], found: &mut singly };
                for_lanes!(lane in mask, word = lanes.apply_one(word, lane));
                assert_eq!((sum, together), (word, singly), "{op:?} {choice} {mask:#x}");
            }
        }
    }

    #[test]
    fn idle_lanes_do_not_part_a_run() {
        let mut addresses = [8u64; LANES];
        assert_eq!(leaders(&addresses, 0b1100), 0b100);
        (addresses[1], addresses[4], addresses[5]) = (0, 16, 16);
        assert_eq!(leaders(&addresses, 0b111_0101), 0b101_0001);
    }
}
