//! A context's limits and preferences.

use cuda_types::*;
use understudy_backend::{Capabilities, HeapSlot};

use crate::{Error, Result, require};

/// CUDA's ceiling on a thread's local memory.
const MAX_STACK_BYTES: usize = 512 << 10;

#[derive(Clone)]
pub struct Settings {
    pub stack_bytes: usize,
    pub heap_bytes: usize,
    pub heap: HeapSlot,
    printf_bytes: usize,
    pending_launches: usize,
    fetch_granularity: usize,
    pub cache: CUfunc_cache,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            stack_bytes: 1024,
            heap_bytes: 8 << 20,
            heap: HeapSlot::default(),
            printf_bytes: 8448 << 10,
            pending_launches: 2048,
            fetch_granularity: 64,
            cache: CU_FUNC_CACHE_PREFER_NONE,
        }
    }
}

impl Settings {
    pub(super) fn limit(&self, limit: CUlimit, device: &Capabilities) -> Result<usize> {
        Ok(match limit {
            CU_LIMIT_STACK_SIZE => self.stack_bytes,
            CU_LIMIT_PRINTF_FIFO_SIZE => self.printf_bytes,
            CU_LIMIT_MALLOC_HEAP_SIZE => self.heap_bytes,
            CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT => self.pending_launches,
            CU_LIMIT_MAX_L2_FETCH_GRANULARITY => self.fetch_granularity,
            CU_LIMIT_PERSISTING_L2_CACHE_SIZE | CU_LIMIT_CIG_ENABLED | CU_LIMIT_CIG_SHMEM_FALLBACK_ENABLED => 0,
            CU_LIMIT_SHMEM_SIZE => device.multiprocessor.shared_bytes as usize,
            _ => return Err(unavailable(limit)),
        })
    }

    pub(super) fn set_limit(&mut self, limit: CUlimit, value: usize, device: &Capabilities) -> Result {
        match limit {
            CU_LIMIT_STACK_SIZE => {
                require(value <= MAX_STACK_BYTES, "a thread's stack is at most 512 KiB")?;
                self.stack_bytes = value.next_multiple_of(16);
            }
            CU_LIMIT_PRINTF_FIFO_SIZE => self.printf_bytes = value,
            CU_LIMIT_MALLOC_HEAP_SIZE => self.heap_bytes = value.min(device.memory_bytes as usize),
            CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT => self.pending_launches = value,
            CU_LIMIT_MAX_L2_FETCH_GRANULARITY => {
                require(value <= 128, "the fetch granularity is at most 128 bytes")?;
                self.fetch_granularity = value.next_power_of_two().max(32);
            }
            CU_LIMIT_PERSISTING_L2_CACHE_SIZE => require(value == 0, "the device sets no cache aside")?,
            _ => return Err(unavailable(limit)),
        }
        Ok(())
    }
}

fn unavailable(limit: CUlimit) -> Error {
    let code = if limit.0 < CU_LIMIT_MAX.0 { CUDA_ERROR_UNSUPPORTED_LIMIT } else { CUDA_ERROR_INVALID_VALUE };
    Error::new(code, format!("the limit {limit:?} is not available"))
}
