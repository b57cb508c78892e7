//! The API from before CUDA 3.2, whose device pointers and sizes have 32 bits.
//!
//! Its entry points have no suffix. Each widens its arguments and shares the rest with its successor. They work only in
//! a context from the un-suffixed `cuCtxCreate`, whose memory the back end places below 4 GiB.

mod array;
mod context;
mod memcpy;
mod memory;
mod memset;
mod module;
mod narrow;
