//! Batches of stream memory operations: writing a word, and waiting until a word has some value.

use std::sync::Arc;

use cuda_types::*;
use understudy_backend::{Access, Address, Command, Comparison, Word};

use crate::{Context, Error, Result, require};

const MAX_OPERATIONS: usize = 255;

#[derive(Clone, Copy, PartialEq)]
struct MemOp {
    address: Address,
    value: Word,
    /// `None` for a write.
    wait: Option<Comparison>,
}

/// What `cuStreamBatchMemOp` is given, validated.
#[derive(Clone)]
pub struct MemOpBatch {
    context: &'static Context,
    /// As the program gave them, to be given back.
    described: Arc<[CUstreamBatchMemOpParams]>,
    ops: Arc<[MemOp]>,
}

impl PartialEq for MemOpBatch {
    fn eq(&self, other: &Self) -> bool {
        self.ops == other.ops
    }
}

impl MemOpBatch {
    /// # Safety
    /// In each of `operations`, the member that its type names is initialised.
    pub unsafe fn new(context: &'static Context, operations: &[CUstreamBatchMemOpParams], flags: u32) -> Result<Self> {
        require(flags == 0, "a batch takes no flags")?;
        require(operations.len() <= MAX_OPERATIONS, "a batch has at most 255 operations")?;
        if !context.capabilities().features.value_commands {
            return Err(Error::unsupported("a stream memory operation on this device"));
        }
        // SAFETY: in each operation, the member that its type names is initialised.
        let ops = operations.iter().filter_map(|operation| unsafe { MemOp::read(operation) }.transpose());
        let ops: Arc<[MemOp]> = ops.collect::<Result<_>>()?;
        for MemOp { address, value, wait } in ops.iter() {
            let bytes = if matches!(value, Word::U32(_)) { 4 } else { 8 };
            require(address.is_multiple_of(bytes), "the word is misaligned")?;
            let access = if wait.is_some() { Access::Read } else { Access::ReadWrite };
            context.driver().memory.check_reachable(*address, bytes, access)?;
        }
        Ok(Self { context, described: operations.into(), ops })
    }

    /// What NVIDIA's driver asks of a batch that a stream is to run, but not of a graph's node.
    pub(crate) fn check_for_stream(&self) -> Result {
        let memory = &self.context.driver().memory;
        let is_pooled = self.ops.iter().any(|op| memory.is_stream_ordered(op.address));
        require(!is_pooled, "a stream cannot write or wait for a word in the memory of a pool or a graph")
    }

    /// Its array lives as long as any clone of this.
    pub fn describe(&self) -> CUDA_BATCH_MEM_OP_NODE_PARAMS_v2 {
        let count = self.described.len() as u32;
        let array = self.described.as_ptr().cast_mut();
        CUDA_BATCH_MEM_OP_NODE_PARAMS_v2 { ctx: self.context.handle(), count, paramArray: array, flags: 0 }
    }

    pub(crate) fn waits(&self) -> bool {
        self.ops.iter().any(|op| op.wait.is_some())
    }

    pub(crate) fn commands(&self) -> impl Iterator<Item = Command> {
        self.ops.iter().map(|&MemOp { address, value, wait }| match wait {
            Some(comparison) => Command::WaitValue { address, value, comparison },
            None => Command::WriteValue { address, value },
        })
    }
}

impl MemOp {
    /// `None` for a barrier, since a queue's commands are in order anyway.
    ///
    /// # Safety
    /// The member that the operation's type names is initialised.
    unsafe fn read(operation: &CUstreamBatchMemOpParams) -> Result<Option<Self>> {
        // SAFETY: every member starts with the type, and waits and writes have one layout.
        unsafe {
            let word = &operation.waitValue;
            let (value, is_wait) = match operation.operation {
                CU_STREAM_MEM_OP_WAIT_VALUE_32 => (Word::U32(word.inner.value), true),
                CU_STREAM_MEM_OP_WAIT_VALUE_64 => (Word::U64(word.inner.value64), true),
                CU_STREAM_MEM_OP_WRITE_VALUE_32 => (Word::U32(word.inner.value), false),
                CU_STREAM_MEM_OP_WRITE_VALUE_64 => (Word::U64(word.inner.value64), false),
                CU_STREAM_MEM_OP_BARRIER => return Ok(None),
                known if known.name().is_some() => return Err(Error::unsupported(format!("{known:?}"))),
                _ => return Err(Error::invalid_value("unknown stream memory operation")),
            };
            require(is_wait || CUstreamWriteValue_flags(word.flags).name().is_some(), "unknown flags")?;
            let wait = if is_wait { Some(comparison(word.flags)?) } else { None };
            Ok(Some(Self { address: word.address, value, wait }))
        }
    }
}

fn comparison(flags: u32) -> Result<Comparison> {
    match CUstreamWaitValue_flags(flags) {
        CU_STREAM_WAIT_VALUE_GEQ => Ok(Comparison::AtLeast),
        CU_STREAM_WAIT_VALUE_EQ => Ok(Comparison::Equal),
        CU_STREAM_WAIT_VALUE_AND => Ok(Comparison::And),
        CU_STREAM_WAIT_VALUE_NOR => Ok(Comparison::Nor),
        _ if flags & CU_STREAM_WAIT_VALUE_FLUSH.0 != 0 => Err(Error::unsupported("flushing remote writes")),
        _ => Err(Error::invalid_value("unknown flags")),
    }
}
