//! The way into a stream: [`Stream::submit`] turns an [`Operation`] into commands or, during a capture, into a node.
//!
//! When a memcpy returns depends on the memory as much as on the call:
//!
//! | Call | Memory | Returns |
//! |---|---|---|
//! | asynchronous | to pageable, or host to host | when it is done |
//! | asynchronous | from pageable | at once if the source is small enough to stage, else when it is done |
//! | asynchronous | any other | at once |
//! | synchronous | device to device, behind other work | at once |
//! | synchronous | any other | when it is done |

use cuda_types::*;
use understudy_backend::{Address, Command, DeviceId};

use super::Stream;
use crate::graph::NodeWork;
use crate::launch::KernelLaunch;
use crate::memory::MemoryKind;
use crate::operation::{GraphAllocation, MemcpyOperation, SynchronousOperation};
use crate::{Error, Event, Live, LiveCheck, Operation, Result};

/// The most pageable memory that an asynchronous memcpy stages in a buffer. Beyond it, the call waits for the stream.
const MAX_STAGED_BYTES: u64 = 1 << 20;

impl Stream {
    /// Adds an operation to the stream or, during a capture, to the graph.
    // Inlined, so that the caller's own variant is chosen at compile time and the enum is never built.
    #[inline(always)]
    pub fn submit(&self, operation: Operation) -> Result {
        if self.is_capturing() {
            return self.add_captured_node(operation).map(drop);
        }
        match operation {
            Operation::Memcpy(memcpy) => self.start_memcpy(memcpy),
            Operation::MemOps(ref batch) => {
                batch.check_for_stream()?;
                self.issue(&operation)
            }
            _ => self.issue(&operation),
        }
    }

    /// Does an operation for a call that takes no stream, such as `cuMemcpyHtoD`. A capture does not allow that.
    #[inline(always)]
    pub fn submit_synchronous(&self, operation: SynchronousOperation) -> Result {
        let (is_on_device, command) = match operation {
            SynchronousOperation::Memcpy(memcpy) => (memcpy.is_on_device(), Command::Memcpy(memcpy.command().clone())),
            SynchronousOperation::Memset(memset) => (memset.is_on_device(), Command::Memset(memset.command())),
        };
        // NVIDIA's driver returns early from work that touches only device memory. That matters only behind other work,
        // which may be waiting for this thread. Otherwise finishing first is kinder to the many programs that go on to
        // use the memory from another stream.
        if is_on_device && !self.driver().try_synchronize() && !self.is_capturing() {
            // SAFETY: the operation's ranges are validated device memory, and freeing that waits for pending work.
            unsafe { self.enqueue(command) }
        } else {
            self.context.resource_owner().descriptors.finish_uploads();
            // SAFETY: the operation's ranges are validated, and any pageable one is valid during this call.
            unsafe { self.run(command) }
        }
    }

    /// Submits a kernel, with what a call of `cuLaunchKernel` does beyond what a graph's node does.
    pub fn launch_kernel(&self, launch: KernelLaunch) -> Result {
        if self.context.resource_owner() != launch.function().context().resource_owner() {
            let reason = "the kernel and the stream belong to different contexts";
            return Err(Error::new(CUDA_ERROR_INVALID_HANDLE, reason));
        }
        let events: Vec<Live<Event>> = launch.attributes().events().map(LiveCheck::find).collect::<Result<_>>()?;
        self.submit(Operation::Kernel(launch))?;
        for event in events {
            event.record(self)?;
        }
        self.after_launch()
    }

    /// Submits an operation that has a meaning only as a node, such as an external event's record.
    pub fn submit_as_node(&self, operation: Operation) -> Result {
        self.add_captured_node(operation).map(drop)
    }

    /// `cuMemAllocAsync` during a capture.
    pub(crate) fn submit_allocation_node(&self, device: DeviceId, bytes: u64) -> Result<Address> {
        let allocation = GraphAllocation::new(self.driver(), device, bytes, &[])?;
        // A recapture keeps the allocation that the node already had.
        match self.add_captured_node(Operation::Allocate(allocation))?.work()? {
            NodeWork::Operation(Operation::Allocate(allocation)) => Ok(allocation.address()),
            _ => Err(Error::new(CUDA_ERROR_ILLEGAL_STATE, "the node changed while it was captured")),
        }
    }

    /// An asynchronous memcpy outside a graph, which must have finished with pageable memory when it returns.
    #[inline]
    fn start_memcpy(&self, mut memcpy: MemcpyOperation) -> Result {
        let returns_at_once = match memcpy.memory_kinds() {
            (MemoryKind::Pageable, _) | (MemoryKind::Pinned, MemoryKind::Pinned | MemoryKind::Pageable) => false,
            (_, MemoryKind::Pageable) => {
                let should_stage =
                    memcpy.command().extent.bytes() <= MAX_STAGED_BYTES && !self.driver().try_elide_wait();
                if should_stage {
                    memcpy.stage_source();
                }
                should_stage
            }
            _ => true,
        };
        let command = Command::Memcpy(memcpy.into_command());
        if returns_at_once {
            // SAFETY: the ranges are CUDA's own, validated and not freed under pending work, or the staging buffer.
            unsafe { self.enqueue(command) }
        } else {
            // SAFETY: the operation's ranges are validated, and any pageable one is valid during this call.
            unsafe { self.run(command) }
        }
    }

    /// Turns an operation into commands, without waiting. A graph's launch does this for each node.
    pub(crate) fn issue(&self, operation: &Operation) -> Result {
        // SAFETY: only validating constructors make an operation that names memory. As on NVIDIA's driver, the program
        // must not free that memory while work that uses it can still be launched.
        let enqueue = |command| unsafe { self.enqueue(command) };
        match operation {
            Operation::Kernel(launch) => {
                let counter = &self.driver().launch_counter;
                counter.count_refusal(enqueue(Command::Launch(launch.command()?)))?;
                counter.count_launch();
                Ok(())
            }
            Operation::Memcpy(memcpy) => enqueue(Command::Memcpy(memcpy.command().clone())),
            Operation::Memset(memset) => enqueue(Command::Memset(memset.command())),
            Operation::MemOps(batch) => batch.commands().try_for_each(enqueue),
            &Operation::Host(function) => self.add_callback(move || function.call()),
            Operation::Record(event) => event.record_uncaptured(self),
            Operation::Wait(event) => event.wait_uncaptured(self),
            Operation::Allocate(allocation) => {
                allocation.buffer().set_live(true);
                Ok(())
            }
            Operation::Free(buffer) => {
                buffer.set_live(false);
                Ok(())
            }
        }
    }
}
