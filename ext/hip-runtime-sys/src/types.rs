//! HIP's types and constants. They are the same in versions 6 and 7.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::mem::offset_of;

pub type hipError_t = c_uint;
pub type hipDeviceAttribute_t = c_uint;
pub type hipHostFn_t = unsafe extern "C" fn(*mut c_void);
/// A pointer that only HIP may follow, or an address in a device's memory.
pub type Opaque = u64;

/// Declares constants and structures, and the claims about them for the C++ compiler to check. A field whose name
/// starts with an underscore stands for several that we don't use, and `as "name"` gives the C name where that differs.
macro_rules! declare {
    (
        $(const $constant:ident: $constant_type:ty = $value:expr;)*
        $(struct $name:ident { $($field:ident $(as $member:literal)?: $ty:ty),* })*
    ) => {
        $(pub const $constant: $constant_type = $value;)*

        $(#[repr(C)]
        #[derive(Clone, Copy)]
        pub struct $name { $(pub $field: $ty,)* }

        impl Default for $name {
            fn default() -> Self {
                // SAFETY: it holds only numbers.
                unsafe { std::mem::zeroed() }
            }
        })*

        pub(crate) fn assertions() -> impl Iterator<Item = String> {
            let mut claims = vec![$(format!("{} == {}", stringify!($constant), $constant)),*];
            $(claims.push(format!("sizeof({}) == {}", stringify!($name), size_of::<$name>()));
            $(let member = [$($member,)? stringify!($field)][0];
            if !member.starts_with('_') {
                claims.push(format!("offsetof({}, {member}) == {}", stringify!($name), offset_of!($name, $field)));
            })*)*
            claims.into_iter()
        }
    };
}

declare! {
    const hipSuccess: hipError_t = 0;
    const hipErrorInvalidValue: hipError_t = 1;
    const hipErrorOutOfMemory: hipError_t = 2;
    const hipErrorInvalidConfiguration: hipError_t = 9;
    const hipErrorInvalidDevicePointer: hipError_t = 17;
    const hipErrorNoDevice: hipError_t = 100;
    const hipErrorInvalidDevice: hipError_t = 101;
    const hipErrorNotReady: hipError_t = 600;
    const hipErrorIllegalAddress: hipError_t = 700;
    const hipErrorLaunchOutOfResources: hipError_t = 701;
    const hipErrorPeerAccessAlreadyEnabled: hipError_t = 704;
    const hipErrorAssert: hipError_t = 710;
    const hipErrorLaunchFailure: hipError_t = 719;
    const hipErrorCooperativeLaunchTooLarge: hipError_t = 720;
    const hipErrorNotSupported: hipError_t = 801;

    const hipDeviceAttributeCooperativeLaunch: hipDeviceAttribute_t = 10;
    const hipDeviceAttributeHostNativeAtomicSupported: hipDeviceAttribute_t = 15;
    const hipDeviceAttributeManagedMemory: hipDeviceAttribute_t = 24;
    const hipDeviceAttributeMultiprocessorCount: hipDeviceAttribute_t = 63;
    const hipDeviceAttributeMaxSharedMemoryPerBlock: hipDeviceAttribute_t = 74;
    const hipDeviceAttributeVirtualMemoryManagementSupported: hipDeviceAttribute_t = 89;
    const hipDeviceAttributeWallClockRate: hipDeviceAttribute_t = 10017;

    const hipMemcpyDefault: c_uint = 4;
    const hipHostMallocPortable: c_uint = 1;
    const hipHostMallocMapped: c_uint = 2;
    const hipHostMallocCoherent: c_uint = 0x4000_0000;
    const hipHostRegisterPortable: c_uint = 1;
    const hipHostRegisterMapped: c_uint = 2;
    const hipMemAttachGlobal: c_uint = 1;
    const hipIpcMemLazyEnablePeerAccess: c_uint = 1;
    const hipStreamNonBlocking: c_uint = 1;
    const hipEventDefault: c_uint = 0;
    const hipEventDisableTiming: c_uint = 2;

    const hipMemAllocationTypePinned: c_uint = 1;
    const hipMemLocationTypeDevice: c_uint = 1;
    const hipMemAllocationGranularityMinimum: c_uint = 0;
    const hipMemAccessFlagsProtNone: c_uint = 0;
    const hipMemAccessFlagsProtRead: c_uint = 1;
    const hipMemAccessFlagsProtReadWrite: c_uint = 3;

    struct hipDeviceProp_tR0600 {
        name: [c_char; 256],
        _identifiers: [u8; 32],
        totalGlobalMem: usize,
        _limits: [u8; 864],
        gcnArchName: [c_char; 256],
        _amd_limits: [u8; 56]
    }
    struct hipIpcMemHandle_t { reserved: [u8; 64] }
    struct hipMemLocation { type_ as "type": c_uint, id: c_int }
    struct hipMemAccessDesc { location: hipMemLocation, flags: c_uint }
    struct hipMemAllocationProp {
        type_ as "type": c_uint,
        requestedHandleType: c_uint,
        location: hipMemLocation,
        win32HandleMetaData: Opaque,
        allocFlags: [u16; 2]
    }
}
