//! Where memory lives or is wanted. The host counts as one NUMA node, and a device as one locality domain.

use cuda_types::*;
use understudy_backend::{Access, DeviceId};

use crate::{Device, Error, Result, require};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Location {
    Device(DeviceId),
    Host,
    /// The host, named as NUMA node 0. Queries answer in the form that was given.
    HostNode,
}

impl Location {
    /// A device that does not exist gives `CUDA_ERROR_INVALID_DEVICE`.
    pub fn parse(devices: &[Device], location: &CUmemLocation) -> Result<Self> {
        // SAFETY: both members are plain numbers, and the type says which of them the program has set.
        let (id, domain) = unsafe { (location.inner.id, location.inner.localized) };
        match location.type_ {
            CU_MEM_LOCATION_TYPE_DEVICE => Ok(Self::Device(Device::at_ordinal(devices, id)?.id())),
            CU_MEM_LOCATION_TYPE_DEVICE_LOCALITY_DOMAIN => {
                require(domain.localityDomainId == 0, "a device has one locality domain")?;
                Ok(Self::Device(Device::at_ordinal(devices, domain.deviceId.into())?.id()))
            }
            CU_MEM_LOCATION_TYPE_HOST => Ok(Self::Host),
            CU_MEM_LOCATION_TYPE_HOST_NUMA => require(id == 0, "the host has one NUMA node").map(|()| Self::HostNode),
            CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT => Ok(Self::HostNode),
            _ => Err(Error::invalid_value("unknown type of location")),
        }
    }

    /// The older calls' form: a device's ordinal or `CU_DEVICE_CPU`.
    pub fn from_ordinal(ordinal: CUdevice) -> CUmemLocation {
        let type_ = if ordinal == CU_DEVICE_CPU { CU_MEM_LOCATION_TYPE_HOST } else { CU_MEM_LOCATION_TYPE_DEVICE };
        CUmemLocation { type_, inner: CUmemLocation_v1_inner { id: ordinal } }
    }

    pub fn ordinal(self) -> CUdevice {
        self.device().map_or(CU_DEVICE_CPU, |device| device.0 as CUdevice)
    }

    pub fn device(self) -> Option<DeviceId> {
        match self {
            Self::Device(device) => Some(device),
            Self::Host | Self::HostNode => None,
        }
    }

    pub fn type_(self) -> CUmemLocationType {
        match self {
            Self::Device(_) => CU_MEM_LOCATION_TYPE_DEVICE,
            Self::Host => CU_MEM_LOCATION_TYPE_HOST,
            Self::HostNode => CU_MEM_LOCATION_TYPE_HOST_NUMA,
        }
    }

    pub fn id(self) -> i32 {
        self.device().map_or(0, |device| device.0 as i32)
    }

    pub fn to_cuda(self) -> CUmemLocation {
        CUmemLocation { type_: self.type_(), inner: CUmemLocation_v1_inner { id: self.id() } }
    }
}

/// What each location may do with some memory: every device by its index, and then the host.
#[derive(Clone)]
pub struct Permissions(Box<[Access]>);

impl Permissions {
    pub fn none(devices: &[Device]) -> Self {
        Self(vec![Access::None; devices.len() + 1].into())
    }

    pub fn get(&self, location: Location) -> Access {
        self.0[self.index(location)]
    }

    pub fn set(&mut self, location: Location, access: Access) {
        self.0[self.index(location)] = access;
    }

    pub fn all(&self) -> &[Access] {
        &self.0
    }

    fn index(&self, location: Location) -> usize {
        location.device().map_or(self.0.len() - 1, DeviceId::index)
    }
}

pub fn parse_grants(devices: &[Device], grants: &[CUmemAccessDesc]) -> Result<Vec<(Location, Access)>> {
    require(!grants.is_empty(), "no access is described")?;
    let parse = |grant: &CUmemAccessDesc| {
        let location = Location::parse(devices, &grant.location)?;
        let access = match grant.flags {
            CU_MEM_ACCESS_FLAGS_PROT_NONE => Access::None,
            CU_MEM_ACCESS_FLAGS_PROT_READ => Access::Read,
            CU_MEM_ACCESS_FLAGS_PROT_READWRITE => Access::ReadWrite,
            _ => return Err(Error::invalid_value("unknown access")),
        };
        Ok((location, access))
    };
    grants.iter().map(parse).collect()
}

pub fn flags(access: Access) -> CUmemAccess_flags {
    match access {
        Access::None => CU_MEM_ACCESS_FLAGS_PROT_NONE,
        Access::Read => CU_MEM_ACCESS_FLAGS_PROT_READ,
        Access::ReadWrite => CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
    }
}

/// Refuses every way of sharing but a file descriptor.
pub fn check_handle_types(types: CUmemAllocationHandleType) -> Result {
    match types {
        CU_MEM_HANDLE_TYPE_NONE | CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR => Ok(()),
        // Allocators try this first and expect to be refused, so it is not worth a message.
        _ if types.0 & !CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR.0 == CU_MEM_HANDLE_TYPE_FABRIC.0 => {
            Err(Error::new(CUDA_ERROR_NOT_SUPPORTED, "the device has no fabric"))
        }
        _ => Err(Error::invalid_value("this platform has no such type of handle")),
    }
}
