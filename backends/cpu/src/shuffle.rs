//! The orders that `--schedule` picks. Each is a pure function of the seed.

/// How many blocks may overtake each other. A GPU starts blocks roughly in order, and scans count on that, so this
/// many may always be resident together.
pub const WINDOW: u64 = 64;

/// A step of SplitMix64.
pub fn mix(seed: u64, with: u64) -> u64 {
    let z = (seed ^ with.rotate_left(32)).wrapping_add(0x9e37_79b9_7f4a_7c15);
    let z = (z ^ z >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ z >> 31
}

/// The order of one launch's blocks and warps. Without a seed it is that of their numbers.
#[derive(Clone, Copy)]
pub struct LaunchOrder {
    seed: Option<u64>,
}

impl LaunchOrder {
    /// `number` tells the launch from others under the same seed.
    pub fn new(seed: Option<u64>, number: u64) -> LaunchOrder {
        LaunchOrder { seed: seed.map(|seed| mix(seed, number)) }
    }

    /// The block that is the `nth` to start, of `blocks`.
    #[inline]
    pub fn block(self, nth: u64, blocks: u64) -> u64 {
        self.seed.map_or(nth, |seed| shuffled_block(seed, nth, blocks))
    }

    /// What decides the order of a block's warps.
    #[inline]
    pub fn warp_seed(self, block: u64) -> Option<u64> {
        self.seed.map(|seed| mix(!seed, block))
    }
}

/// A permutation of each window: every position draws a random key, and takes the block of its key's rank.
fn shuffled_block(seed: u64, nth: u64, blocks: u64) -> u64 {
    let first = nth / WINDOW * WINDOW;
    let key = |position: u64| (mix(seed, position), position);
    let own = key(nth);
    first + (first..blocks.min(first + WINDOW)).filter(|&other| key(other) < own).count() as u64
}

/// The number of one of the bits of a set that is not empty.
pub fn pick(seed: u64, mut set: u32) -> u32 {
    for _ in 0..seed % u64::from(set.count_ones()) {
        set &= set - 1;
    }
    set.trailing_zeros()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_block_starts_once_and_within_its_window() {
        let orders = [1, 2].map(|seed| Vec::from_iter((0..150).map(|nth| shuffled_block(seed, nth, 150))));
        assert!(orders[0] != orders[1]);
        for mut order in orders {
            for window in order.chunks_mut(WINDOW as usize) {
                window.sort_unstable();
            }
            assert!(order.into_iter().eq(0..150));
        }
    }
}
