//! Random calls of the driver, beside a model that knows what each must return and what memory must hold.
//!
//! The input is a list of choices. Calls use dead handles and bad ranges too, but never race: the model follows CUDA's
//! rules of order, and waits only where they promise none. So an order that the driver forgets gives a wrong word.

#[macro_use]
mod driver;
mod actions;
mod graphs;
mod model;
mod queries;
mod work;

use cuda_types::*;

use crate::{FuzzTarget, Random, mutate_bytes};
pub use driver::{enter, expect_free, free_bytes};
use model::Model;

pub const TARGET: FuzzTarget = FuzzTarget { seeds, mutate: mutate_bytes, run };

/// About as many bytes as the longest sequence of actions consumes.
pub const INPUT_BYTES: usize = 600;

fn seeds() -> Vec<Vec<u8>> {
    (0..20).map(|seed| Random(seed).bytes(INPUT_BYTES)).collect()
}

/// Runs a sequence with the device to itself, and checks that all memory comes back. Nearly every sequence has a
/// call that must be refused, so it counts as accepted if few are.
fn run(input: &[u8]) -> bool {
    enter();
    let before = free_bytes();
    let mut model = Model::new(input, true);
    let actions = model.run_actions();
    let is_accepted = actions >= 16 * model.refusals;
    // Some sequences leave their objects for a reset of the context to free.
    if input.len().is_multiple_of(8) {
        model.destroy_unowned();
        cu!(cuDevicePrimaryCtxReset_v2(0));
        enter();
    } else {
        model.destroy_all();
    }
    expect_free(before);
    is_accepted
}

/// Runs a sequence while other threads run theirs in the same context. Gives the number of actions.
pub fn run_among_others(input: &[u8]) -> usize {
    let mut model = Model::new(input, false);
    let actions = model.run_actions();
    model.destroy_all();
    actions
}
