//! What streams and graphs are given to do, and what that does to memory.

use std::ffi::CStr;
use std::ptr::null_mut;

use cuda_types::*;

use super::model::{MemoryKind, Model};

/// `mix` makes each word `3 * word + value + 7`.
pub const MODULE: &CStr = c".version 7.0\n.target sm_75\n.address_size 64\n.global .u32 seven = 7;
.entry mix(.param .u64 words, .param .u32 count, .param .u32 value) {
.reg .pred %past; .reg .b32 %r<4>; .reg .b64 %at;
mov.u32 %r0, %ctaid.x; mov.u32 %r1, %tid.x; mad.lo.u32 %r0, %r0, 64, %r1;
ld.param.u32 %r1, [count]; setp.ge.u32 %past, %r0, %r1; @%past ret;
ld.param.u64 %at, [words]; mad.wide.u32 %at, %r0, 4, %at;
ld.global.u32 %r1, [%at]; ld.param.u32 %r2, [value]; ld.global.u32 %r3, [seven];
mad.lo.u32 %r1, %r1, 3, %r2; add.u32 %r1, %r1, %r3; st.global.u32 [%at], %r1;
}";

const MAX_THREADS: usize = 300;

/// One operation in a stream or a graph. It changes `count` words of a buffer, from `start` on.
#[derive(Clone, Copy)]
pub struct Work {
    pub buffer: usize,
    pub start: usize,
    pub count: usize,
    pub effect: Effect,
}

#[derive(Clone, Copy)]
pub enum Effect {
    Memset(u32),
    /// Copies from the start of the buffer with this index.
    Memcpy(usize),
    /// Launches the kernel of [`MODULE`].
    Mix {
        module: usize,
        value: u32,
    },
    /// A host function reverses the bits of one word.
    Reverse,
}

impl Work {
    /// The destination and the source. They are the same buffer unless this is a copy.
    pub fn buffers(&self) -> [usize; 2] {
        [self.buffer, if let Effect::Memcpy(from) = self.effect { from } else { self.buffer }]
    }
}

extern "system" fn reverse(word: *mut c_void) {
    // SAFETY: it is in pinned or managed memory, which only this function uses now.
    unsafe { *word.cast::<u32>() = (*word.cast::<u32>()).reverse_bits() };
}

impl Model<'_> {
    /// Chooses work whose buffers and module are live.
    pub fn work(&mut self) -> Option<Work> {
        let buffer = self.pick(|model| &model.buffers)?;
        let length = self.buffers[buffer].state.words.len();
        let memory = self.buffers[buffer].state.memory;
        let start = self.below(length);
        let value = self.below(256) as u32 * 0x0001_0301;
        let (effect, most) = match self.below(6) {
            0 => (Effect::Memset(value), length),
            1 | 2 => {
                let from = self.pick(|model| &model.buffers).filter(|&from| from != buffer)?;
                (Effect::Memcpy(from), self.buffers[from].state.words.len())
            }
            3 if matches!(memory, MemoryKind::Managed | MemoryKind::Pinned) => (Effect::Reverse, 1),
            _ => (Effect::Mix { module: self.pick(|model| &model.modules)?, value }, MAX_THREADS),
        };
        let work = Work { buffer, start, count: most.min(length - start), effect };
        self.is_possible(&work).then_some(work)
    }

    pub fn is_possible(&self, work: &Work) -> bool {
        work.buffers().iter().all(|&buffer| self.buffers[buffer].is_live)
            && !matches!(work.effect, Effect::Mix { module, .. } if !self.modules[module].is_live)
    }

    pub fn address(&self, work: &Work) -> CUdeviceptr {
        self.buffers[work.buffer].handle + 4 * work.start as u64
    }

    /// Makes the call, and gives whether it was accepted.
    pub fn issue(&self, work: &Work, stream: usize, expected: CUresult) -> bool {
        let mut to = self.address(work);
        let count = work.count;
        let stream = self.streams[stream].handle;
        match work.effect {
            Effect::Memset(value) => cu!(cuMemsetD32Async(to, value, count, stream) => expected),
            Effect::Memcpy(from) => cu!(cuMemcpyAsync(to, self.buffers[from].handle, 4 * count, stream) => expected),
            Effect::Mix { module, mut value } => {
                let kernel = self.modules[module].state;
                let mut count = count as u32;
                let mut values = [(&raw mut to).cast(), (&raw mut count).cast(), (&raw mut value).cast()];
                let blocks = count.div_ceil(64);
                let values = values.as_mut_ptr();
                cu!(cuLaunchKernel(kernel, blocks, 1, 1, 64, 1, 1, 0, stream, values, null_mut()) => expected)
            }
            Effect::Reverse => cu!(cuLaunchHostFunc(stream, Some(reverse), to as *mut c_void) => expected),
        }
    }

    /// Does the work on the model's copy of memory.
    pub fn apply(&mut self, work: &Work) {
        let [_, source] = work.buffers();
        let source = self.buffers[source].state.words[..work.count].to_vec();
        let words = &mut self.buffers[work.buffer].state.words[work.start..][..work.count];
        match work.effect {
            Effect::Memset(value) => words.fill(value),
            Effect::Memcpy(_) => words.copy_from_slice(&source),
            Effect::Mix { value, .. } => {
                for word in words {
                    *word = word.wrapping_mul(3).wrapping_add(value).wrapping_add(7);
                }
            }
            Effect::Reverse => words[0] = words[0].reverse_bits(),
        }
    }

    pub fn submit(&mut self, work: &Work, stream: usize) -> Option<()> {
        if self.streams[stream].is_live {
            self.record_use(stream, &work.buffers());
            self.apply(work);
        }
        self.accepted(self.issue(work, stream, self.streams[stream].expected_result(CUDA_ERROR_INVALID_HANDLE)))
    }
}
