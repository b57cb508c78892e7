//! What all the threads of one launch see.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use understudy_backend::{DeviceId, HeapSlot, Launch};
use understudy_ir::abi::Context;

use crate::memory::AddressSpace;

/// A GPU gives out shared memory in these units and checks no finer. NVIDIA's compiler widens loads into the slack.
const SHARED_GRANULE: u32 = 128;

/// The device that a launch runs on.
#[derive(Clone, Copy)]
pub struct LaunchDevice<'a> {
    pub id: DeviceId,
    pub space: &'static AddressSpace,
    /// How many launches it has had.
    pub launches: &'a AtomicU64,
}

/// Kernels are given the addresses of some of its fields, which stay put because running blocks borrow it.
pub struct LaunchState {
    /// The fields that are the same for every block, and hold no address of this structure.
    template: Context,
    /// In words that are aligned for any parameter.
    parameters: Vec<u128>,
    globals: Arc<[u64]>,
    /// Not zero once the launch must end.
    cancelled: AtomicU32,
    /// See [`GridWorkspace`](understudy_ir::Intrinsic::GridWorkspace).
    workspace: AtomicU64,
    pub heap: HeapSlot,
    pub heap_bytes: u64,
    /// Counts the launches of its device, from 1.
    pub number: u64,
    pub space: &'static AddressSpace,
    pub device: DeviceId,
    /// [`Launch::peers`]
    pub peers: u32,
    pub multiprocessors: u32,
}

impl LaunchState {
    /// `local_bytes` is for each thread. `execute` becomes [`Context::execute`].
    pub fn new(
        launch: &Launch,
        static_shared_bytes: u32,
        local_bytes: u32,
        execute: u64,
        device: LaunchDevice,
    ) -> LaunchState {
        let padded_word = |bytes: &[u8]| {
            let mut word = [0; size_of::<u128>()];
            word[..bytes.len()].copy_from_slice(bytes);
            u128::from_ne_bytes(word)
        };
        LaunchState {
            template: Context {
                execute,
                window: device.space.layout.window_of(device.id),
                grid_size: launch.grid,
                block_size: launch.block,
                shared_bytes: (static_shared_bytes + launch.dynamic_shared).next_multiple_of(SHARED_GRANULE),
                dynamic_shared_bytes: launch.dynamic_shared,
                local_bytes,
                ..Context::default()
            },
            parameters: launch.params.chunks(size_of::<u128>()).map(padded_word).collect(),
            globals: Arc::clone(&launch.globals),
            cancelled: AtomicU32::new(0),
            workspace: AtomicU64::new(0),
            heap: Arc::clone(&launch.heap),
            heap_bytes: launch.heap_bytes,
            number: device.launches.fetch_add(1, Ordering::Relaxed) + 1,
            space: device.space,
            device: device.id,
            peers: launch.peers,
            multiprocessors: launch.multiprocessors,
        }
    }

    /// A context in which all that concerns the launch is filled in, and nothing that concerns a block.
    #[inline]
    pub(super) fn abi_context(&self) -> Context {
        Context {
            parameters: self.parameters.as_ptr() as u64,
            globals: self.globals.as_ptr() as u64,
            cancel: self.cancelled.as_ptr() as u64,
            ..self.template.clone()
        }
    }

    pub fn grid_size(&self) -> [u32; 3] {
        self.template.grid_size
    }

    pub fn block_size(&self) -> [u32; 3] {
        self.template.block_size
    }

    pub fn blocks(&self) -> u64 {
        self.grid_size().into_iter().map(u64::from).product()
    }

    pub fn threads_per_block(&self) -> u32 {
        self.block_size().into_iter().product()
    }

    /// The x, y and z of the block with this linear index.
    pub fn block_index(&self, linear: u64) -> [u32; 3] {
        let [width, height, _] = self.grid_size().map(u64::from);
        [linear % width, linear / width % height, linear / width / height].map(|index| index as u32)
    }

    /// Each block's, static and dynamic together.
    pub fn shared_bytes(&self) -> u32 {
        self.template.shared_bytes
    }

    /// Each thread's.
    pub fn local_bytes(&self) -> u32 {
        self.template.local_bytes
    }

    pub fn parameters(&self) -> &[u8] {
        // SAFETY: integers have no padding, and bytes need no alignment.
        unsafe { std::slice::from_raw_parts(self.parameters.as_ptr().cast(), size_of_val(&self.parameters[..])) }
    }

    /// The addresses of the module's globals, by their index.
    pub fn globals(&self) -> &[u64] {
        &self.globals
    }

    pub fn workspace_address(&self) -> u64 {
        self.workspace.as_ptr() as u64
    }

    /// The parts of this structure to which a kernel can have pointers: the parameters and the workspace.
    #[inline]
    pub fn own_memory(&self) -> [Range<u64>; 2] {
        let parameters = self.parameters.as_ptr_range();
        let workspace = self.workspace_address();
        [parameters.start as u64..parameters.end as u64, workspace..workspace + size_of::<AtomicU64>() as u64]
    }

    pub fn cancel(&self) {
        self.cancelled.store(1, Ordering::Relaxed);
    }

    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Relaxed) != 0
    }
}
