//! Getting memory from a device. Sizes are never zero; which allocation holds an address is the driver's to remember.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use crate::{DeviceId, Error, Result};

/// An address in the one space that the host and all devices share.
pub type Address = u64;

/// The kind of memory that an allocation asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    Device(DeviceId),
    /// Device memory that the program has not allocated, such as a module's variables. A GPU keeps that apart.
    DriverData(DeviceId),
    /// Device memory whose every address fits 32 bits.
    Low(DeviceId),
    /// Host memory that every device reaches at the same address.
    Pinned,
    /// Pinned memory whose every address fits 32 bits.
    LowPinned,
    /// Memory that the host and every device reach at the same address.
    Managed,
}

/// Names an allocation to another process. The layout is the back end's; the size is CUDA's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IpcHandle(pub [u8; 64]);

pub trait Memory: Send + Sync {
    /// The address is a multiple of 512, and the contents are arbitrary.
    fn allocate(&self, placement: Placement, bytes: u64) -> Result<Address>;

    /// # Safety
    /// The arguments are those of one live allocation, which no unfinished command uses.
    unsafe fn free(&self, placement: Placement, address: Address, bytes: u64);

    /// Addresses at which the host has no memory of its own, whether or not they are allocated. It may be empty.
    fn device_addresses(&self) -> Range<Address> {
        0..0
    }

    /// Where the host can use the allocation that holds `address`, without a copy, until it is freed.
    fn map_for_host(&self, _address: Address) -> Result<Address> {
        Err(Error::Unsupported("mapping device memory for the host"))
    }

    /// Lets devices reach the program's own memory. Ranges never overlap, but may share pages.
    /// False if the process has no such memory.
    fn register_host(&self, address: Address, bytes: u64) -> Result<bool>;

    /// Where kernels see an address of registered memory. Commands take either address.
    fn device_address(&self, address: Address) -> Address {
        address
    }

    /// Undoes one [`Memory::register_host`].
    fn unregister_host(&self, address: Address, bytes: u64);

    /// Makes a device allocation available to other processes until it is freed. Asking again gives the same handle.
    ///
    /// # Safety
    /// The arguments are those of one live allocation. Commands may be using it.
    unsafe fn export(&self, address: Address, bytes: u64) -> Result<IpcHandle>;

    /// Maps another process's allocation, and gives its address here and its size.
    fn import(&self, device: DeviceId, handle: &IpcHandle) -> Result<(Address, u64)>;

    /// # Safety
    /// The arguments are the result of one [`Memory::import`], which no unfinished command uses.
    unsafe fn close_import(&self, address: Address, bytes: u64);
}

/// What a device or the host may do in a mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    None,
    Read,
    ReadWrite,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    Private,
    /// [`Physical::export`] may be called.
    Exportable,
}

/// The operating system's name for shareable memory: a file descriptor on Linux.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SharedHandle(pub isize);

/// Memory that has no address of its own. It goes back to the device when dropped, so the driver keeps it while mapped.
pub trait Physical: Any + Send + Sync {
    fn bytes(&self) -> u64;

    /// A new handle, which the program then owns.
    fn export(&self) -> Result<SharedHandle>;
}

/// Addresses that are reserved first, and get memory mapped into them later. All addresses and sizes are multiples of
/// the granularity.
pub trait VirtualMemory: Send + Sync {
    fn granularity(&self) -> u64;

    /// Reserves addresses: at `hint` if that is not zero and is free. `alignment` is a power of two.
    fn reserve(&self, bytes: u64, alignment: u64, hint: Address) -> Result<Address>;

    /// # Safety
    /// The arguments are those of one reservation, in which nothing is mapped.
    unsafe fn release(&self, address: Address, bytes: u64);

    /// Creates memory on a device or, with `None`, on the host.
    fn create(&self, device: Option<DeviceId>, bytes: u64, sharing: Sharing) -> Result<Arc<dyn Physical>>;

    /// Opens what [`Physical::export`] gave, in any process. The program keeps the handle.
    fn import(&self, handle: SharedHandle) -> Result<Arc<dyn Physical>>;

    /// Maps `bytes` of `memory` from `offset`, with [`Access::None`].
    ///
    /// # Safety
    /// The range is reserved, nothing is mapped in it, and the memory is large enough.
    unsafe fn map(&self, address: Address, bytes: u64, memory: &dyn Physical, offset: u64) -> Result<()>;

    /// # Safety
    /// The range is that of one mapping, which no unfinished command uses.
    unsafe fn unmap(&self, address: Address, bytes: u64) -> Result<()>;

    /// Says what each device, by index, and last of all the host may do in a range. A back end may allow more.
    ///
    /// # Safety
    /// The range is mapped.
    unsafe fn set_access(&self, address: Address, bytes: u64, access: &[Access]) -> Result<()>;
}
