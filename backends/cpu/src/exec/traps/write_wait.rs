//! Lets pages move while any thread may be writing to them.
//!
//! The mover makes the pages read-only, copies them, and maps the copy in their place. A write meanwhile faults, and the
//! fault handler waits for the move and has the write tried again.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

/// Counts the starts and the ends of moves, so it is odd during one.
static MOVES: AtomicU64 = AtomicU64::new(0);

/// Runs `move_pages`, which must itself touch no page that it has protected against that access.
pub(super) fn during_move<T>(move_pages: impl FnOnce() -> T) -> T {
    struct EndOfMove;
    impl Drop for EndOfMove {
        fn drop(&mut self) {
            MOVES.fetch_add(1, Ordering::SeqCst);
        }
    }

    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _lock = ONE_AT_A_TIME.lock();
    MOVES.fetch_add(1, Ordering::SeqCst);
    let _end = EndOfMove;
    move_pages()
}

/// For the fault handler: waits for any move, and says whether the faulting instruction should be tried again. The move
/// that caused a fault may be over before its handler runs, so each thread tries once more after each move.
pub(super) fn should_retry() -> bool {
    thread_local!(static RETRIED_AFTER: Cell<u64> = const { Cell::new(0) });
    loop {
        match MOVES.load(Ordering::SeqCst) {
            0 => return false,
            moves if moves % 2 == 0 => return RETRIED_AFTER.replace(moves) != moves,
            _ => std::thread::yield_now(),
        }
    }
}
