//! An entry of the table, and the check that a command stays inside one.

use std::sync::Weak;

use cuda_types::*;
use understudy_backend::{Access, Address, DeviceId, Placement};
use understudy_sanitizer::region::RegionKind;

use super::block::Block;
use super::host::Registration;
use super::ipc::Import;
use super::managed::Advice;
use super::pool::Pool;
use super::virtual_memory::Mapping;
use super::{GraphBlock, Memory, Table, unknown};
use crate::context::ContextId;
use crate::{Context, Error, Live, Result, check, require};

/// No system maps its first page, so a pointer into it is a null one with an offset.
const NULL_PAGE: Address = 4096;

pub struct Allocation {
    pub address: Address,
    /// As the program asked, since copies are checked to the byte.
    pub bytes: u64,
    pub id: u64,
    pub owner: Owner,
    pub sync_memops: bool,
    pub kind: Kind,
}

#[derive(Clone, Copy)]
pub struct Owner {
    pub device: DeviceId,
    /// Memory of pools, graphs and mappings outlives contexts and has none.
    pub context: Option<(ContextId, CUcontext)>,
}

impl Owner {
    #[inline]
    pub fn of(context: &Context) -> Self {
        Self { device: context.device_id(), context: Some((context.id(), context.handle())) }
    }

    pub fn device(device: DeviceId) -> Self {
        Self { device, context: None }
    }

    pub fn is(self, context: ContextId) -> bool {
        self.context.is_some_and(|(id, _)| id == context)
    }
}

pub enum Kind {
    Device(Block),
    Pinned {
        _block: Block,
        flags: u32,
    },
    Registered(Registration),
    /// Where kernels see the registered memory that starts at this address, if that is elsewhere.
    Alias(Address),
    Managed {
        _block: Block,
        advice: Advice,
    },
    Pooled {
        block: Block,
        pool: Live<Pool>,
        advice: Advice,
    },
    Imported(Box<Import>),
    Mapped(Mapping),
    /// A module's variable; a managed one has advice.
    Global(Option<Advice>),
    Graph(Weak<GraphBlock>),
}

/// Who can touch memory, which decides whether a copy may return before it is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Residence {
    /// The program's own, unknown to CUDA.
    Pageable,
    Pinned,
    Managed,
    Device,
}

impl Kind {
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
    pub fn is_lent(&self) -> bool {
        matches!(self, Self::Global(_) | Self::Graph(_) | Self::Alias(_))
    }

    #[inline]
    pub fn residence(&self) -> Residence {
        match self {
            Self::Pinned { .. } | Self::Registered(_) | Self::Alias(_) => Residence::Pinned,
            Self::Managed { .. } | Self::Global(Some(_)) => Residence::Managed,
            Self::Pooled { block, .. } if block.placement() == Placement::Pinned => Residence::Pinned,
            Self::Pooled { block, .. } if block.placement() == Placement::Managed => Residence::Managed,
            Self::Mapped(mapping) if mapping.is_on_host() => Residence::Pinned,
            _ => Residence::Device,
        }
    }

    /// What `--check` takes it for. A module's variable says what it is later.
    pub fn sort(&self) -> RegionKind {
        match (self, self.residence()) {
            (Self::Registered(_), _) => RegionKind::Registered,
            (Self::Imported(_), _) => RegionKind::Imported,
            (Self::Mapped(_), _) => RegionKind::Mapped,
            (Self::Global(_), _) => RegionKind::Internal,
            (Self::Graph(_), _) => RegionKind::Graph,
            (_, Residence::Device) => RegionKind::Device,
            (_, Residence::Managed) => RegionKind::Managed,
            (_, Residence::Pinned | Residence::Pageable) => RegionKind::Pinned,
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
        if let Kind::Registered(it) = &self.kind { it.on_device + (address - self.address) } else { address }
    }

    /// Where the host sees one.
    pub fn on_host(&self, address: Address) -> Address {
        if let Kind::Alias(start) = self.kind { start + (address - self.address) } else { address }
    }
}

/// What a call says of a pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// CUDA must know it, though it may be pinned.
    Device,
    /// It may also be pageable memory.
    Any,
}

#[cold]
fn refused(address: Address, bytes: u64, error: Error) -> Error {
    check::checking().into_iter().for_each(|sanitizer| sanitizer.refused_range(address, bytes));
    error
}

impl Table {
    /// Checks that a command may use the `bytes` bytes at `address`. What starts in an allocation must end in it.
    #[inline]
    pub fn reach(&self, address: Address, bytes: u64, claim: Claim, access: Access) -> Result<Residence> {
        require(address.checked_add(bytes).is_some(), "the range wraps round the address space")?;
        let Some(allocation) = self.allocations.get(address) else {
            let is_pageable = claim == Claim::Any && address >= NULL_PAGE && self.reservation(address).is_none();
            // Nothing lies at a disguised address, and a copy from there would crash.
            if is_pageable && check::reveal(address) == address {
                return Ok(Residence::Pageable);
            }
            return Err(refused(address, bytes, unknown(address)));
        };
        if let Kind::Mapped(_) = allocation.kind {
            self.reach_mapped(address..address + bytes, access)?;
        } else {
            require(address + bytes <= allocation.end(), "the range runs past the end of its allocation")
                .map_err(|error| refused(address, bytes, error))?;
        }
        Ok(allocation.kind.residence())
    }
}

impl Memory {
    /// Checks that devices can use the `bytes` bytes at `address` in the given way.
    pub fn check_reachable(&self, address: Address, bytes: u64, access: Access) -> Result {
        self.table.read().reach(address, bytes, Claim::Device, access).map(drop)
    }

    pub fn is_stream_ordered(&self, address: Address) -> bool {
        self.table.read().find(address).is_ok_and(|allocation| allocation.kind.is_stream_ordered())
    }

    /// What CUDA calls the memory at `address`. Memory that it does not know is the host's.
    pub fn memory_type(&self, address: Address) -> CUmemorytype {
        self.table.read().find(address).map_or(CU_MEMORYTYPE_HOST, |allocation| allocation.kind.residence().into())
    }
}

impl From<Residence> for CUmemorytype {
    fn from(residence: Residence) -> Self {
        match residence {
            Residence::Pageable | Residence::Pinned => CU_MEMORYTYPE_HOST,
            Residence::Managed | Residence::Device => CU_MEMORYTYPE_DEVICE,
        }
    }
}
