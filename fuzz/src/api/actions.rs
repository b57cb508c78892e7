//! The actions on memory, streams, events and modules. One gives `None` if it was not possible, or was refused.

use std::ptr::null_mut;

use cuda_types::*;

use super::model::{Buffer, LEGACY, Made, Memory, Model, Stream};
use super::work::{Effect, MODULE, Work};

const DEAD: CUresult = CUDA_ERROR_INVALID_HANDLE;

impl Model<'_> {
    pub fn act(&mut self) -> Option<()> {
        let stream = self.pick(|it| &it.streams)?;
        match self.below(32) {
            0..3 => self.allocate(stream),
            3 => self.pick(|it| &it.buffers).and_then(|buffer| self.free(buffer, stream)),
            4..12 => self.work().and_then(|work| self.submit(&work, stream)),
            12 => self.overrun(stream),
            13 => self.upload(stream),
            14 => self.pick(|it| &it.buffers).map(|buffer| self.read(buffer, stream)),
            15..18 => self.on_stream(stream),
            18..22 => self.on_event(stream),
            22 | 23 => self.on_module(),
            24..30 => self.on_graph(stream),
            _ => self.query(),
        }
    }

    fn allocate(&mut self, stream: usize) -> Option<()> {
        let count = (1 + self.below(256)) << self.below(256).trailing_ones();
        let memory = [Memory::Device, Memory::Pooled, Memory::Managed, Memory::Pinned][self.below(4)];
        let (mut address, bytes) = (0, 4 * count);
        self.streams[stream].is_live.then_some(())?;
        match memory {
            Memory::Device => cu!(cuMemAlloc_v2(&mut address, bytes)),
            Memory::Pooled => cu!(cuMemAllocAsync(&mut address, bytes, self.streams[stream].handle)),
            Memory::Managed => cu!(cuMemAllocManaged(&mut address, bytes, CU_MEM_ATTACH_GLOBAL.0)),
            Memory::Pinned => cu!(cuMemAllocHost_v2((&raw mut address).cast(), bytes)),
        }
        self.buffers.push(Made::new(address, Buffer { memory, words: vec![0; count], uses: 0 }));
        self.submit(
            &Work { buffer: self.buffers.len() - 1, start: 0, count, effect: Effect::Fill(count as u32) },
            stream,
        )
    }

    fn free(&mut self, buffer: usize, stream: usize) -> Option<()> {
        let Made { handle: address, is_live, state: Buffer { memory, .. } } = self.buffers[buffer];
        // A dead address may have been given out again.
        let is_free = self.is_alone && !self.buffers.iter().any(|other| other.is_live && other.handle == address);
        (self.streams[stream].is_live && (is_live || is_free)).then_some(())?;
        let expected = self.buffers[buffer].or(CUDA_ERROR_INVALID_VALUE);
        if memory == Memory::Pooled && is_live {
            self.claim(stream, &[buffer]);
        }
        self.buffers[buffer].is_live = false;
        self.accepted(match memory {
            Memory::Pooled => cu!(cuMemFreeAsync(address, self.streams[stream].handle) => expected),
            Memory::Pinned => cu!(cuMemFreeHost(address as *mut c_void) => expected),
            _ => cu!(cuMemFree_v2(address) => expected),
        })
    }

    /// A fill that is one word too long.
    fn overrun(&mut self, stream: usize) -> Option<()> {
        let work = self.work().filter(|_| self.streams[stream].is_live)?;
        let count = self.buffers[work.buffer].state.words.len() - work.start + 1;
        self.accepted(self.issue(&Work { count, effect: Effect::Fill(0), ..work }, stream, CUDA_ERROR_INVALID_VALUE))
    }

    /// From pageable memory, which may be changed as soon as the call returns.
    fn upload(&mut self, stream: usize) -> Option<()> {
        let work = self.work().filter(|_| self.streams[stream].is_live)?;
        let mut words: Vec<u32> = (work.start as u32..).take(work.count).collect();
        self.claim(stream, &[work.buffer]);
        let (to, stream) = (self.address(&work), self.streams[stream].handle);
        cu!(cuMemcpyAsync(to, words.as_ptr() as CUdeviceptr, 4 * work.count, stream));
        self.buffers[work.buffer].state.words[work.start..][..work.count].swap_with_slice(&mut words);
        Some(())
    }

    pub fn read(&mut self, buffer: usize, stream: usize) {
        if self.buffers[buffer].is_live && self.streams[stream].is_live {
            self.claim(stream, &[buffer]);
            let (buffer, stream) = (&self.buffers[buffer], &self.streams[stream]);
            let mut found = vec![0u32; buffer.state.words.len()];
            cu!(cuMemcpyAsync(found.as_mut_ptr() as CUdeviceptr, buffer.handle, 4 * found.len(), stream.handle));
            assert!(found == buffer.state.words, "a buffer holds the wrong words");
            self.done |= stream.state.past;
        }
    }

    fn on_stream(&mut self, stream: usize) -> Option<()> {
        let (mut handle, expected) = (self.streams[stream].handle, self.streams[stream].or(DEAD));
        match self.below(6) {
            flags @ 0..3 => {
                cu!(cuStreamCreate(&mut handle, flags as u32 % 2));
                self.streams.push(Made::new(handle, Stream { is_blocking: flags % 2 == 0, past: 0 }));
            }
            3 if stream != LEGACY => {
                self.accepted(cu!(cuStreamDestroy_v2(handle) => expected))?;
                self.streams[stream].is_live = false;
            }
            3 => self.synchronize(),
            _ => {
                self.accepted(cu!(cuStreamSynchronize(handle) => expected))?;
                self.done |= self.streams[stream].state.past;
            }
        }
        Some(())
    }

    fn on_event(&mut self, stream: usize) -> Option<()> {
        let (choice, mut handle) = (self.below(8), CUevent::NULL);
        let Some(event) = self.pick(|it| &it.events).filter(|_| choice != 0) else {
            cu!(cuEventCreate(&mut handle, self.events.len() as u32 % 4));
            self.events.push(Made::new(handle, 0));
            return Some(());
        };
        let (handle, past, alone) = (self.events[event].handle, self.events[event].state, self.events[event].or(DEAD));
        let (queue, with_stream) =
            (self.streams[stream].handle, if self.streams[stream].is_live { alone } else { DEAD });
        match choice {
            1..4 => {
                self.accepted(cu!(cuEventRecord(handle, queue) => with_stream))?;
                self.claim(stream, &[]);
                self.events[event].state = self.streams[stream].state.past;
            }
            4 | 5 => {
                self.accepted(cu!(cuStreamWaitEvent(queue, handle, 0) => with_stream))?;
                self.streams[stream].state.past |= past;
            }
            6 => {
                self.accepted(cu!(cuEventSynchronize(handle) => alone))?;
                cu!(cuEventQuery(handle));
                self.done |= past;
            }
            _ => {
                self.accepted(cu!(cuEventDestroy_v2(handle) => alone))?;
                self.events[event].is_live = false;
            }
        }
        Some(())
    }

    fn on_module(&mut self) -> Option<()> {
        let (mut handle, mut kernel) = (CUmodule::NULL, CUfunction::NULL);
        let Some(module) = self.pick(|it| &it.modules).filter(|_| self.below(3) == 0) else {
            cu!(cuModuleLoadData(&mut handle, MODULE.as_ptr().cast()));
            cu!(cuModuleGetFunction(&mut kernel, handle, c"mix".as_ptr()));
            self.modules.push(Made::new(handle, kernel));
            return Some(());
        };
        let Made { handle, state: kernel, .. } = self.modules[module];
        self.accepted(cu!(cuModuleUnload(handle) => self.modules[module].or(DEAD)))?;
        self.modules[module].is_live = false;
        cu!(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, CUstream::NULL, null_mut(), null_mut()) => DEAD).then_some(())
    }

    /// Destroys what does not end with the context.
    pub fn destroy_unowned(&mut self) {
        self.destroy_graphs();
        for buffer in 0..self.buffers.len() {
            if self.buffers[buffer].state.memory == Memory::Pooled {
                self.free(buffer, LEGACY);
            }
        }
    }

    pub fn destroy_all(&mut self) {
        self.destroy_unowned();
        (0..self.buffers.len()).for_each(|buffer| _ = self.free(buffer, LEGACY));
        self.streams[1..].iter().for_each(|it| _ = cu!(cuStreamDestroy_v2(it.handle) => it.or(DEAD)));
        self.events.iter().for_each(|it| _ = cu!(cuEventDestroy_v2(it.handle) => it.or(DEAD)));
        self.modules.iter().for_each(|it| _ = cu!(cuModuleUnload(it.handle) => it.or(DEAD)));
    }
}
