//! Tells the driver calls that Understudy makes for itself from those of the program.

use std::cell::Cell;

thread_local! {
    static IS_INTERNAL: Cell<bool> = const { Cell::new(false) };
}

/// Runs driver calls that the program has not asked for. What they create is no leak, and their waits and queries add
/// nothing to the happens-before order.
pub fn internal_calls<T>(calls: impl FnOnce() -> T) -> T {
    let outer = IS_INTERNAL.replace(true);
    let value = calls();
    IS_INTERNAL.set(outer);
    value
}

/// Whether this thread is within [`internal_calls`].
pub fn is_internal_call() -> bool {
    IS_INTERNAL.get()
}
