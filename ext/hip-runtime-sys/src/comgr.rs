//! The linker in AMD's code object manager, which comes with HIP.

use std::ffi::{CStr, c_char, c_uint};

/// Each kind of handle is a structure of one such number.
type Handle = u64;

const AMD_COMGR_DATA_KIND_RELOCATABLE: c_uint = 7;
const AMD_COMGR_DATA_KIND_EXECUTABLE: c_uint = 8;

functions!(Comgr -> c_uint {
    amd_comgr_create_data(kind: c_uint, data: *mut Handle);
    amd_comgr_release_data(data: Handle);
    amd_comgr_set_data(data: Handle, size: usize, bytes: *const u8);
    amd_comgr_set_data_name(data: Handle, name: *const c_char);
    amd_comgr_get_data(data: Handle, size: *mut usize, bytes: *mut u8);
    amd_comgr_create_data_set(set: *mut Handle);
    amd_comgr_destroy_data_set(set: Handle);
    amd_comgr_data_set_add(set: Handle, data: Handle);
    amd_comgr_action_data_get_data(set: Handle, kind: c_uint, index: usize, data: *mut Handle);
    amd_comgr_create_action_info(info: *mut Handle);
    amd_comgr_destroy_action_info(info: Handle);
    amd_comgr_action_info_set_isa_name(info: Handle, name: *const c_char);
    amd_comgr_do_action(action: c_uint, info: Handle, input: Handle, output: Handle);
});

/// The number of `AMD_COMGR_ACTION_LINK_RELOCATABLE_TO_EXECUTABLE`. Version 3 dropped two actions before it.
fn link_action(major_version: usize) -> Option<c_uint> {
    match major_version {
        2 => Some(9),
        3 => Some(7),
        _ => None,
    }
}

/// C++ that compiles only if comgr's header, of this major version, agrees with these bindings.
pub fn assertions(major_version: usize) -> String {
    let constants = [
        ("DATA_KIND_RELOCATABLE", AMD_COMGR_DATA_KIND_RELOCATABLE),
        ("DATA_KIND_EXECUTABLE", AMD_COMGR_DATA_KIND_EXECUTABLE),
        ("ACTION_LINK_RELOCATABLE_TO_EXECUTABLE", link_action(major_version).unwrap_or(c_uint::MAX)),
    ];
    let claims = constants.map(|(name, value)| format!("AMD_COMGR_{name} == {value}"));
    crate::source("amd_comgr/amd_comgr.h", Comgr::assertions().chain(claims))
}

type Destructor = unsafe extern "C" fn(Handle) -> c_uint;

struct OwnedHandle {
    raw: Handle,
    destroy: Destructor,
}

impl OwnedHandle {
    /// # Safety
    /// If `create` succeeds, it has written a handle that `destroy` takes and that nobody else destroys.
    unsafe fn new(create: impl FnOnce(&mut Handle) -> c_uint, destroy: Destructor) -> Result<Self, String> {
        let mut raw = 0;
        check(create(&mut raw))?;
        Ok(Self { raw, destroy })
    }
}

impl Drop for OwnedHandle {
    fn drop(&mut self) {
        // SAFETY: this is the handle's one owner, and `destroy` is for handles of its kind.
        unsafe { (self.destroy)(self.raw) };
    }
}

fn check(status: c_uint) -> Result<(), String> {
    if status == 0 { Ok(()) } else { Err(format!("comgr failed with status {status}")) }
}

impl Comgr {
    /// The files of the versions that these bindings suit, the newest first.
    pub const FILES: [&str; 2] =
        if cfg!(windows) { ["amd_comgr_3.dll", "amd_comgr_2.dll"] } else { ["libamd_comgr.so.3", "libamd_comgr.so.2"] };

    fn major_version(&self) -> Result<usize, String> {
        let mut major = 0;
        let mut minor = 0;
        // SAFETY: this is the function's signature.
        unsafe {
            let function = self.library.get::<unsafe extern "C" fn(*mut usize, *mut usize)>(b"amd_comgr_get_version");
            function.map_err(|error| error.to_string())?(&mut major, &mut minor);
        }
        Ok(major)
    }

    /// Makes a code object that HIP can load. `isa` is a name such as `amdgcn-amd-amdhsa--gfx1100`.
    pub fn link(&self, relocatable: &[u8], isa: &CStr) -> Result<Vec<u8>, String> {
        let version = self.major_version()?;
        let action = link_action(version).ok_or_else(|| format!("comgr {version} is not supported, only 2 and 3"))?;
        // SAFETY: every handle is live and has the destructor of its kind, every string ends in a NUL, and each buffer
        // has the size that goes with it.
        unsafe {
            let set = || OwnedHandle::new(|set| (self.amd_comgr_create_data_set)(set), self.amd_comgr_destroy_data_set);
            let inputs = set()?;
            let outputs = set()?;
            let release = self.amd_comgr_release_data;
            let input =
                OwnedHandle::new(|data| (self.amd_comgr_create_data)(AMD_COMGR_DATA_KIND_RELOCATABLE, data), release)?;
            let info =
                OwnedHandle::new(|info| (self.amd_comgr_create_action_info)(info), self.amd_comgr_destroy_action_info)?;
            check((self.amd_comgr_set_data)(input.raw, relocatable.len(), relocatable.as_ptr()))?;
            check((self.amd_comgr_set_data_name)(input.raw, c"kernel.o".as_ptr()))?;
            check((self.amd_comgr_data_set_add)(inputs.raw, input.raw))?;
            check((self.amd_comgr_action_info_set_isa_name)(info.raw, isa.as_ptr()))?;
            check((self.amd_comgr_do_action)(action, info.raw, inputs.raw, outputs.raw))?;

            let first = |data: &mut _| {
                (self.amd_comgr_action_data_get_data)(outputs.raw, AMD_COMGR_DATA_KIND_EXECUTABLE, 0, data)
            };
            let output = OwnedHandle::new(first, release)?;
            let mut size = 0;
            check((self.amd_comgr_get_data)(output.raw, &mut size, std::ptr::null_mut()))?;
            let mut bytes = vec![0; size];
            check((self.amd_comgr_get_data)(output.raw, &mut size, bytes.as_mut_ptr())).map(|()| bytes)
        }
    }
}
