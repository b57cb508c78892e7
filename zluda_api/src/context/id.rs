//! Plain values that identify and classify a context.

/// One life of a context. A primary context gets a new one each time that it is activated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ContextId(pub u64);

/// What `cuCtxGetApiVersion` reports. It decides which generation of the memory calls works in the context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApiVersion {
    /// From before CUDA 3.2, made by the un-suffixed `cuCtxCreate`: sizes and device pointers have 32 bits.
    V3010 = 3010,
    V3020 = 3020,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ContextKind {
    Primary,
    /// By `cuCtxCreate`.
    Created,
    Green,
}
