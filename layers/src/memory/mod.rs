//! The layer that enters allocations in the ledger, and makes each device seem as small as the budget.
//!
//! It counts what the program asks for. What the driver takes for itself, for contexts, code and pools' spare memory,
//! cannot be seen from here.

mod arrays;
mod budget;
pub mod cache;
pub mod ledger;
mod linear;
mod pools;
mod request;
mod virtual_memory;

use crate::api::Api;
use crate::config::config;

pub fn install(api: &mut Api) {
    arrays::install(api);
    linear::install(api);
    pools::install(api);
    virtual_memory::install(api);
    if config().budget.is_some() {
        budget::install(api);
    }
}
