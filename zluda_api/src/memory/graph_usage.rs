//! What `cuDeviceGetGraphMemAttribute` reports of one device's allocation nodes.
//!
//! A node's memory is *reserved* for as long as it exists, and *used* while it is live.

use std::sync::{Arc, Weak};

use cuda_types::*;
use parking_lot::Mutex;

use super::non_owned::GraphBuffer;
use crate::{Error, Result};

#[derive(Default)]
pub struct GraphMemoryUsage(Mutex<Figures>);

#[derive(Default)]
struct Figures {
    reservations: Vec<Reservation>,
    used_high: u64,
    reserved_high: u64,
}

struct Reservation {
    buffer: Weak<GraphBuffer>,
    bytes: u64,
}

impl Figures {
    fn total(&self, is_counted: impl Fn(&GraphBuffer) -> bool) -> u64 {
        let is_counted =
            |reservation: &&Reservation| reservation.buffer.upgrade().is_some_and(|buffer| is_counted(&buffer));
        self.reservations.iter().filter(is_counted).map(|reservation| reservation.bytes).sum()
    }

    fn used(&self) -> u64 {
        self.total(GraphBuffer::is_live)
    }

    fn reserved(&self) -> u64 {
        self.total(|_| true)
    }
}

impl GraphMemoryUsage {
    pub(crate) fn add(&self, buffer: &Arc<GraphBuffer>, bytes: u64) {
        let mut figures = self.0.lock();
        figures.reservations.retain(|reservation| reservation.buffer.strong_count() > 0);
        figures.reservations.push(Reservation { buffer: Arc::downgrade(buffer), bytes });
        let reserved = figures.reservations.iter().map(|reservation| reservation.bytes).sum();
        figures.reserved_high = figures.reserved_high.max(reserved);
    }

    /// Raises the high-water mark for a launch that is about to make `bytes` more live.
    pub(crate) fn count_launch(&self, bytes: u64) {
        let mut figures = self.0.lock();
        figures.used_high = figures.used_high.max(figures.used() + bytes);
    }

    pub fn attribute(&self, attribute: CUgraphMem_attribute) -> Result<u64> {
        let figures = self.0.lock();
        match attribute {
            CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT => Ok(figures.used()),
            CU_GRAPH_MEM_ATTR_USED_MEM_HIGH => Ok(figures.used_high),
            CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT => Ok(figures.reserved()),
            CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH => Ok(figures.reserved_high),
            _ => Err(Error::invalid_value("unknown attribute")),
        }
    }

    /// Brings a high-water mark down to the present figure.
    pub fn reset(&self, attribute: CUgraphMem_attribute) -> Result {
        let mut figures = self.0.lock();
        match attribute {
            CU_GRAPH_MEM_ATTR_USED_MEM_HIGH => figures.used_high = figures.used(),
            CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH => figures.reserved_high = figures.reserved(),
            _ => return Err(Error::invalid_value("only a high mark can be reset")),
        }
        Ok(())
    }
}
