//! The orders that `--schedule` picks. Each is a pure function of the seed.

/// How many blocks may overtake each other. A GPU starts blocks roughly in order, and scans count on that, but this many
/// are resident together on any device that we stand in for.
const WINDOW: u64 = 64;

/// A step of SplitMix64.
pub fn mix(seed: u64, with: u64) -> u64 {
    let z = (seed ^ with.rotate_left(32)).wrapping_add(0x9e37_79b9_7f4a_7c15);
    let z = (z ^ z >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ z >> 31
}

/// The block that starts in the given turn.
pub fn block(seed: u64, turn: u64, blocks: u64) -> u64 {
    let first = turn / WINDOW * WINDOW;
    let own = (mix(seed, turn), turn);
    first + (first..blocks.min(first + WINDOW)).filter(|&other| (mix(seed, other), other) < own).count() as u64
}

/// One of the bits of a set that is not empty.
pub fn pick(seed: u64, set: u32) -> u32 {
    (0..seed % u64::from(set.count_ones())).fold(set, |rest, _| rest & (rest - 1)).trailing_zeros()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_block_starts_once_and_within_its_window() {
        let orders = [1, 2].map(|seed| Vec::from_iter((0..150).map(|turn| block(seed, turn, 150))));
        assert!(orders[0] != orders[1]);
        for mut order in orders {
            order.chunks_mut(WINDOW as usize).for_each(<[u64]>::sort_unstable);
            assert!(order.into_iter().eq(0..150));
        }
    }
}
