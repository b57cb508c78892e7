//! What `cuDeviceGetAttribute` answers.
//!
//! The runtime fails to start if any attribute that it knows gives an error, so every one in the headers has an answer.
//! Programs choose their code by these, so a feature is claimed only if it works: whatever is not listed is zero.

use cuda_types::*;

use super::Device;
use crate::{Result, require};

/// What CUDA fixes for every compute capability that a device can have.
pub mod limits {
    pub const WARP: u32 = 32;
    pub const THREADS_PER_BLOCK: u32 = 1024;
    pub const BLOCK: [u32; 3] = [1024, 1024, 64];
    pub const GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
    /// A block's shared memory unless its kernel opts in to more.
    pub const SHARED_BYTES: u32 = 48 << 10;
    pub const CONSTANT_BYTES: u32 = 64 << 10;
    /// Of a multiprocessor, and the most that a block can have.
    pub const REGISTERS: u32 = 64 << 10;
}

impl Device {
    pub fn attribute(&self, attribute: CUdevice_attribute) -> Result<i32> {
        require(attribute.name().is_some() && attribute != CU_DEVICE_ATTRIBUTE_MAX, "unknown device attribute")?;
        if attribute == CU_DEVICE_ATTRIBUTE_NUMA_ID {
            return Ok(-1);
        }
        let image_limit = image_limit(attribute).filter(|_| self.capabilities().features.textures);
        let value = self.quantity(attribute).or(image_limit).unwrap_or(self.has(attribute).into());
        Ok(value as i32)
    }

    fn quantity(&self, attribute: CUdevice_attribute) -> Option<u32> {
        let device = self.capabilities();
        Some(match attribute {
            CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK => limits::THREADS_PER_BLOCK,
            CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X => limits::BLOCK[0],
            CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y => limits::BLOCK[1],
            CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z => limits::BLOCK[2],
            CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X => limits::GRID[0],
            CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y => limits::GRID[1],
            CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z => limits::GRID[2],
            CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK => limits::SHARED_BYTES,
            CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY => limits::CONSTANT_BYTES,
            CU_DEVICE_ATTRIBUTE_WARP_SIZE => limits::WARP,
            CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK | CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR => {
                limits::REGISTERS
            }
            CU_DEVICE_ATTRIBUTE_MAX_PITCH => i32::MAX as u32,
            CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT | CU_DEVICE_ATTRIBUTE_SURFACE_ALIGNMENT => 512,
            CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT => 32,

            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => device.compute_capability.major,
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR => device.compute_capability.minor,
            CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT | CU_DEVICE_ATTRIBUTE_LOCALITY_DOMAIN_MULTIPROCESSOR_COUNT => {
                device.multiprocessors
            }
            CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR => device.multiprocessor.blocks,
            CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR => device.multiprocessor.threads,
            CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR => device.multiprocessor.shared_bytes,
            CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN => device.multiprocessor.shared_bytes_per_block,
            CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK => device.multiprocessor.reserved_shared_bytes,
            CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE => device.l2_bytes,

            CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID => self.pci_address().domain,
            CU_DEVICE_ATTRIBUTE_PCI_BUS_ID => self.pci_address().bus,
            CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID => self.pci_address().device,
            CU_DEVICE_ATTRIBUTE_MULTI_GPU_BOARD_GROUP_ID => self.id.0,

            // There is no timing model, but programs divide by these. One clock tick is a nanosecond.
            CU_DEVICE_ATTRIBUTE_CLOCK_RATE | CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE => 1_000_000,
            CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH => 128,
            CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO | CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT => 2,
            CU_DEVICE_ATTRIBUTE_MEM_SYNC_DOMAIN_COUNT | CU_DEVICE_ATTRIBUTE_LOCALITY_DOMAIN_COUNT => 1,
            _ => return None,
        })
    }

    fn has(&self, attribute: CUdevice_attribute) -> bool {
        let device = self.capabilities();
        let features = device.features;
        let has_virtual_memory = self.has_virtual_memory;
        match attribute {
            CU_DEVICE_ATTRIBUTE_GPU_OVERLAP
            | CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS
            | CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY
            | CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING
            | CU_DEVICE_ATTRIBUTE_GLOBAL_L1_CACHE_SUPPORTED
            | CU_DEVICE_ATTRIBUTE_LOCAL_L1_CACHE_SUPPORTED
            | CU_DEVICE_ATTRIBUTE_COMPUTE_PREEMPTION_SUPPORTED
            | CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED
            | CU_DEVICE_ATTRIBUTE_HOST_MEMORY_POOLS_SUPPORTED
            | CU_DEVICE_ATTRIBUTE_HOST_NUMA_MEMORY_POOLS_SUPPORTED => true,
            CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED => features.ipc,
            // A mask, whose lowest bit stands for file descriptors.
            CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES => features.ipc && features.portable_mappings,
            CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED => device.priorities.start() != device.priorities.end(),
            CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY | CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS => {
                features.managed_memory
            }
            CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED | CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED => {
                features.host_registration
            }
            CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM => features.host_addresses,
            CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH => features.cooperative_launch,
            CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS | CU_DEVICE_ATTRIBUTE_CAN_USE_STREAM_WAIT_VALUE_NOR => {
                features.value_commands
            }
            CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED => has_virtual_memory,
            CU_DEVICE_ATTRIBUTE_DEFERRED_MAPPING_CUDA_ARRAY_SUPPORTED => has_virtual_memory && features.textures,
            CU_DEVICE_ATTRIBUTE_HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED
            | CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED
            | CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED => {
                has_virtual_memory && features.portable_mappings
            }
            _ => false,
        }
    }
}

/// The largest textures and surfaces, as on NVIDIA's devices since compute capability 6.0.
fn image_limit(attribute: CUdevice_attribute) -> Option<u32> {
    Some(match attribute {
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_WIDTH => 131072,
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_WIDTH => 131072,
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_HEIGHT => 65536,
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_WIDTH => 16384,
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_HEIGHT => 16384,
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_DEPTH => 16384,
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_WIDTH => 32768,
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_HEIGHT => 32768,
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_LAYERS => 2048,
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LAYERED_WIDTH => 32768,
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LAYERED_LAYERS => 2048,
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_GATHER_WIDTH => 32768,
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_GATHER_HEIGHT => 32768,
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_WIDTH_ALTERNATE => 8192,
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_HEIGHT_ALTERNATE => 8192,
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_DEPTH_ALTERNATE => 32768,
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURECUBEMAP_WIDTH => 32768,
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURECUBEMAP_LAYERED_WIDTH => 32768,
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURECUBEMAP_LAYERED_LAYERS => 2046,
        CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE1D_WIDTH => 32768,
        CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE2D_WIDTH => 131072,
        CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE2D_HEIGHT => 65536,
        CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE3D_WIDTH => 16384,
        CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE3D_HEIGHT => 16384,
        CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE3D_DEPTH => 16384,
        CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE1D_LAYERED_WIDTH => 32768,
        CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE1D_LAYERED_LAYERS => 2048,
        CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE2D_LAYERED_WIDTH => 32768,
        CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE2D_LAYERED_HEIGHT => 32768,
        CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE2D_LAYERED_LAYERS => 2048,
        CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACECUBEMAP_WIDTH => 32768,
        CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACECUBEMAP_LAYERED_WIDTH => 32768,
        CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACECUBEMAP_LAYERED_LAYERS => 2046,
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LINEAR_WIDTH => 268435456,
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_WIDTH => 131072,
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_HEIGHT => 65000,
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_PITCH => 2097120,
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_MIPMAPPED_WIDTH => 32768,
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_MIPMAPPED_HEIGHT => 32768,
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_MIPMAPPED_WIDTH => 32768,
        _ => return None,
    })
}
