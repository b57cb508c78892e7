//! An entry of the address map: a range of addresses, and whatever owns the memory behind it.

use std::sync::Weak;

use cuda_types::*;
use understudy_backend::{Address, DeviceId, IpcHandle, Placement};

use super::advice::Advice;
use super::buffer::{Allocator, Buffer};
use super::non_owned::GraphBuffer;
use super::physical::Mapping;
use super::pool::Pool;
use crate::Live;
use crate::context::ContextId;
use crate::hooks::RegionKind;

pub(crate) struct Allocation {
    pub address: Address,
    /// As the program asked, since copies are checked to the byte.
    pub bytes: u64,
    pub id: u64,
    pub owner: AllocationOwner,
    pub sync_memops: bool,
    pub kind: AllocationKind,
}

#[derive(Clone, Copy)]
pub struct AllocationOwner {
    pub device: DeviceId,
    /// Memory of pools, graphs and mappings outlives contexts and has none.
    pub context: Option<(ContextId, CUcontext)>,
}

impl AllocationOwner {
    pub fn device(device: DeviceId) -> Self {
        Self { device, context: None }
    }

    pub fn is_context(self, context: ContextId) -> bool {
        self.context.is_some_and(|(id, _)| id == context)
    }
}

pub(crate) enum AllocationKind {
    Device(Buffer),
    Pinned {
        _buffer: Buffer,
        flags: u32,
    },
    Registered(Registration),
    /// The range at which kernels see registered memory, if that is not the host's. It holds the host's address.
    Alias(Address),
    Managed {
        _buffer: Buffer,
        advice: Advice,
    },
    Pooled {
        buffer: Buffer,
        pool: Live<Pool>,
        advice: Advice,
    },
    Imported(Box<Import>),
    Mapped(Mapping),
    /// A module's variable or the driver's own data. A managed variable has advice.
    DriverOwned(Option<Advice>),
    Graph(Weak<GraphBuffer>),
}

/// Who can touch memory, which decides whether a copy may return before it is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryKind {
    /// The program's own, unknown to CUDA.
    Pageable,
    Pinned,
    Managed,
    Device,
}

impl AllocationKind {
    /// Whether `cuMemFree` and `cuMemFreeAsync` take it.
    #[inline]
    pub fn is_freeable(&self) -> bool {
        match self {
            Self::Device(_) | Self::Managed { .. } | Self::Pooled { .. } => true,
            Self::Imported(import) => import.pool.is_some(),
            _ => false,
        }
    }

    /// Whether it is a pool's or a graph's.
    pub fn is_stream_ordered(&self) -> bool {
        self.pool().is_some() || matches!(self, Self::Graph(_))
    }

    /// Whether NVIDIA's driver would have mapped it into a range of addresses that was reserved before.
    pub fn is_virtual(&self) -> bool {
        self.is_stream_ordered() || matches!(self, Self::Mapped(_))
    }

    /// Whether the memory belongs to something else, which also removes the entry.
    pub fn is_non_owned(&self) -> bool {
        matches!(self, Self::DriverOwned(_) | Self::Graph(_) | Self::Alias(_))
    }

    #[inline]
    pub fn memory_kind(&self) -> MemoryKind {
        match self {
            Self::Pinned { .. } | Self::Registered(_) | Self::Alias(_) => MemoryKind::Pinned,
            Self::Managed { .. } | Self::DriverOwned(Some(_)) => MemoryKind::Managed,
            Self::Pooled { buffer, .. } if buffer.placement() == Placement::Pinned => MemoryKind::Pinned,
            Self::Pooled { buffer, .. } if buffer.placement() == Placement::Managed => MemoryKind::Managed,
            Self::Mapped(mapping) if mapping.is_on_host() => MemoryKind::Pinned,
            _ => MemoryKind::Device,
        }
    }

    /// What the sanitizer takes it for. A module's variable is reported again, with its name.
    pub fn region_kind(&self) -> RegionKind {
        match (self, self.memory_kind()) {
            (Self::Registered(_), _) => RegionKind::Registered,
            (Self::Imported(_), _) => RegionKind::Imported,
            (Self::Mapped(_), _) => RegionKind::Mapped,
            (Self::DriverOwned(_), _) => RegionKind::Internal,
            (Self::Graph(_), _) => RegionKind::Graph,
            (_, MemoryKind::Device) => RegionKind::Device,
            (_, MemoryKind::Managed) => RegionKind::Managed,
            (_, MemoryKind::Pinned | MemoryKind::Pageable) => RegionKind::Pinned,
        }
    }

    #[inline]
    pub fn pool(&self) -> Option<&Live<Pool>> {
        match self {
            Self::Pooled { pool, .. } => Some(pool),
            Self::Imported(import) => import.pool.as_ref(),
            _ => None,
        }
    }
}

impl Allocation {
    pub fn end(&self) -> Address {
        self.address + self.bytes
    }

    /// Where kernels see an address that lies in it.
    pub fn on_device(&self, address: Address) -> Address {
        match &self.kind {
            AllocationKind::Registered(registration) => registration.on_device + (address - self.address),
            _ => address,
        }
    }

    /// Where the host sees an address that lies in it.
    pub fn on_host(&self, address: Address) -> Address {
        if let AllocationKind::Alias(start) = self.kind { start + (address - self.address) } else { address }
    }
}

impl From<MemoryKind> for CUmemorytype {
    fn from(memory_kind: MemoryKind) -> Self {
        match memory_kind {
            MemoryKind::Pageable | MemoryKind::Pinned => CU_MEMORYTYPE_HOST,
            MemoryKind::Managed | MemoryKind::Device => CU_MEMORYTYPE_DEVICE,
        }
    }
}

/// Host memory of the program's that devices can reach.
pub(crate) struct Registration {
    pub allocator: &'static Allocator,
    pub address: Address,
    pub bytes: u64,
    pub on_device: Address,
    pub flags: u32,
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.allocator.backend.memory().unregister_host(self.address, self.bytes);
    }
}

/// Another process's allocation, mapped here.
pub(crate) struct Import {
    pub allocator: &'static Allocator,
    pub address: Address,
    pub bytes: u64,
    pub handle: IpcHandle,
    pub opens: u64,
    /// What came through a pool is freed like the pool's own memory, and not closed.
    pub pool: Option<Live<Pool>>,
}

impl Drop for Import {
    fn drop(&mut self) {
        // SAFETY: this is the one owner of the import, and is dropped only when no work uses it.
        unsafe { self.allocator.backend.memory().close_import(self.address, self.bytes) }
    }
}
