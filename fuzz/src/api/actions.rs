//! The actions on memory, streams, events and modules.
//!
//! An action gives `None` if the model has nothing to apply it to, or if the driver refused it as expected.

use std::ptr::null_mut;

use cuda_types::*;

use super::model::{Buffer, LEGACY, MemoryKind, Model, Object, Stream};
use super::work::{Effect, MODULE, Work};

/// The error for a stream, event or module that has been destroyed.
const DEAD: CUresult = CUDA_ERROR_INVALID_HANDLE;

impl Model<'_> {
    /// Takes one action. The ranges are their weights.
    pub fn act(&mut self) -> Option<()> {
        let stream = self.pick(|model| &model.streams)?;
        match self.below(32) {
            0..3 => self.allocate(stream),
            3 => self.pick(|model| &model.buffers).and_then(|buffer| self.free(buffer, stream)),
            4..12 => self.work().and_then(|work| self.submit(&work, stream)),
            12 => self.overrun(stream),
            13 => self.upload(stream),
            14 => self.pick(|model| &model.buffers).map(|buffer| self.read(buffer, stream)),
            15..18 => self.on_stream(stream),
            18..22 => self.on_event(stream),
            22 | 23 => self.on_module(),
            24..30 => self.on_graph(stream),
            _ => self.query(),
        }
    }

    fn allocate(&mut self, stream: usize) -> Option<()> {
        // Mostly small, and sometimes up to 256 times that.
        let count = (1 + self.below(256)) << self.below(256).trailing_ones();
        let memory = [MemoryKind::Device, MemoryKind::Pooled, MemoryKind::Managed, MemoryKind::Pinned][self.below(4)];
        let mut address = 0;
        let bytes = 4 * count;
        if !self.streams[stream].is_live {
            return None;
        }
        match memory {
            MemoryKind::Device => cu!(cuMemAlloc_v2(&mut address, bytes)),
            MemoryKind::Pooled => cu!(cuMemAllocAsync(&mut address, bytes, self.streams[stream].handle)),
            MemoryKind::Managed => cu!(cuMemAllocManaged(&mut address, bytes, CU_MEM_ATTACH_GLOBAL.0)),
            MemoryKind::Pinned => cu!(cuMemAllocHost_v2((&raw mut address).cast(), bytes)),
        }
        self.buffers.push(Object::new(address, Buffer { memory, words: vec![0; count], uses: 0 }));
        let memset = Work { buffer: self.buffers.len() - 1, start: 0, count, effect: Effect::Memset(count as u32) };
        self.submit(&memset, stream)
    }

    fn free(&mut self, buffer: usize, stream: usize) -> Option<()> {
        let Object { handle: address, is_live, state: Buffer { memory, .. } } = self.buffers[buffer];
        // A second free is tried only if the address cannot have been given out again.
        let is_unused = self.is_alone && !self.buffers.iter().any(|other| other.is_live && other.handle == address);
        if !self.streams[stream].is_live || !(is_live || is_unused) {
            return None;
        }
        let expected = self.buffers[buffer].expected_result(CUDA_ERROR_INVALID_VALUE);
        if memory == MemoryKind::Pooled && is_live {
            self.record_use(stream, &[buffer]);
        }
        self.buffers[buffer].is_live = false;
        self.accepted(match memory {
            MemoryKind::Pooled => cu!(cuMemFreeAsync(address, self.streams[stream].handle) => expected),
            MemoryKind::Pinned => cu!(cuMemFreeHost(address as *mut c_void) => expected),
            _ => cu!(cuMemFree_v2(address) => expected),
        })
    }

    /// Chooses work, if the stream can take any.
    fn work_for(&mut self, stream: usize) -> Option<Work> {
        let work = self.work()?;
        self.streams[stream].is_live.then_some(work)
    }

    /// A memset that is one word too long.
    fn overrun(&mut self, stream: usize) -> Option<()> {
        let work = self.work_for(stream)?;
        let count = self.buffers[work.buffer].state.words.len() - work.start + 1;
        self.accepted(self.issue(&Work { count, effect: Effect::Memset(0), ..work }, stream, CUDA_ERROR_INVALID_VALUE))
    }

    /// A copy from pageable memory, which may be changed as soon as the call returns.
    fn upload(&mut self, stream: usize) -> Option<()> {
        let work = self.work_for(stream)?;
        let mut words: Vec<u32> = (work.start as u32..).take(work.count).collect();
        self.record_use(stream, &[work.buffer]);
        let to = self.address(&work);
        let stream = self.streams[stream].handle;
        cu!(cuMemcpyAsync(to, words.as_ptr() as CUdeviceptr, 4 * work.count, stream));
        self.buffers[work.buffer].state.words[work.start..][..work.count].swap_with_slice(&mut words);
        Some(())
    }

    /// Copies a buffer to the host, and compares it with the model.
    pub fn read(&mut self, buffer: usize, stream: usize) {
        if self.buffers[buffer].is_live && self.streams[stream].is_live {
            self.record_use(stream, &[buffer]);
            let buffer = &self.buffers[buffer];
            let stream = &self.streams[stream];
            let mut found = vec![0u32; buffer.state.words.len()];
            cu!(cuMemcpyAsync(found.as_mut_ptr() as CUdeviceptr, buffer.handle, 4 * found.len(), stream.handle));
            assert!(found == buffer.state.words, "a buffer holds the wrong words");
            self.done |= stream.state.past;
        }
    }

    fn on_stream(&mut self, stream: usize) -> Option<()> {
        let mut handle = self.streams[stream].handle;
        let expected = self.streams[stream].expected_result(DEAD);
        match self.below(6) {
            flags @ 0..3 => {
                cu!(cuStreamCreate(&mut handle, flags as u32 % 2));
                self.streams.push(Object::new(handle, Stream { is_blocking: flags % 2 == 0, past: 0 }));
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
        let choice = self.below(8);
        let event = match self.pick(|model| &model.events) {
            Some(event) if choice != 0 => event,
            _ => {
                let mut handle = CUevent::NULL;
                cu!(cuEventCreate(&mut handle, self.events.len() as u32 % 4));
                self.events.push(Object::new(handle, 0));
                return Some(());
            }
        };
        let Object { handle, state: past, .. } = self.events[event];
        let stream_handle = self.streams[stream].handle;
        let expected = self.events[event].expected_result(DEAD);
        let with_stream = if self.streams[stream].is_live { expected } else { DEAD };
        match choice {
            1..4 => {
                self.accepted(cu!(cuEventRecord(handle, stream_handle) => with_stream))?;
                self.record_use(stream, &[]);
                self.events[event].state = self.streams[stream].state.past;
            }
            4 | 5 => {
                self.accepted(cu!(cuStreamWaitEvent(stream_handle, handle, 0) => with_stream))?;
                self.streams[stream].state.past |= past;
            }
            6 => {
                self.accepted(cu!(cuEventSynchronize(handle) => expected))?;
                cu!(cuEventQuery(handle));
                self.done |= past;
            }
            _ => {
                self.accepted(cu!(cuEventDestroy_v2(handle) => expected))?;
                self.events[event].is_live = false;
            }
        }
        Some(())
    }

    fn on_module(&mut self) -> Option<()> {
        match self.pick(|model| &model.modules) {
            Some(module) if self.below(3) == 0 => self.unload(module),
            _ => self.load(),
        }
    }

    fn load(&mut self) -> Option<()> {
        let mut handle = CUmodule::NULL;
        let mut kernel = CUfunction::NULL;
        cu!(cuModuleLoadData(&mut handle, MODULE.as_ptr().cast()));
        cu!(cuModuleGetFunction(&mut kernel, handle, c"mix".as_ptr()));
        self.modules.push(Object::new(handle, kernel));
        Some(())
    }

    fn unload(&mut self, module: usize) -> Option<()> {
        let Object { handle, state: kernel, .. } = self.modules[module];
        self.accepted(cu!(cuModuleUnload(handle) => self.modules[module].expected_result(DEAD)))?;
        self.modules[module].is_live = false;
        // The kernel dies with its module.
        _ = cu!(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, CUstream::NULL, null_mut(), null_mut()) => DEAD);
        None
    }

    /// Destroys what does not end with the context.
    pub fn destroy_unowned(&mut self) {
        self.destroy_graphs();
        for buffer in 0..self.buffers.len() {
            if self.buffers[buffer].state.memory == MemoryKind::Pooled {
                self.free(buffer, LEGACY);
            }
        }
    }

    pub fn destroy_all(&mut self) {
        self.destroy_unowned();
        for buffer in 0..self.buffers.len() {
            self.free(buffer, LEGACY);
        }
        for stream in &self.streams[LEGACY + 1..] {
            _ = cu!(cuStreamDestroy_v2(stream.handle) => stream.expected_result(DEAD));
        }
        for event in &self.events {
            _ = cu!(cuEventDestroy_v2(event.handle) => event.expected_result(DEAD));
        }
        for module in &self.modules {
            _ = cu!(cuModuleUnload(module.handle) => module.expected_result(DEAD));
        }
    }
}
