//! nvJitLink.
//!
//! The linked cubin gets one PTX text for the result of link-time optimisation and one for each PTX input, and keeps
//! those of its input cubins. From a fatbin, an object or an archive nvJitLink would take the machine code, so it is
//! given their PTX instead. `libcudadevrt` passes as it is and leaves no text: the driver provides its functions.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::{Mutex, PoisonError};
use std::{fs, slice};

use understudy_ptx::{Module, image};

use crate::option_list::OptionList;
use crate::route::original;
use crate::sys;

type Link = *mut c_void;
type Create = unsafe extern "C" fn(*mut Link, u32, *const *const c_char) -> c_int;
type AddData = unsafe extern "C" fn(Link, Input, *const u8, usize, *const c_char) -> c_int;
type AddFile = unsafe extern "C" fn(Link, Input, *const c_char) -> c_int;

const SUCCESS: c_int = 0;

/// `nvJitLinkInputType`
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Input(c_int);

impl Input {
    const PTX: Self = Self(2);
    /// A fatbin, an object, a library, and "whichever it is".
    const CONTAINERS: [Self; 4] = [Self(4), Self(5), Self(6), Self(10)];
}

/// The architecture of each link that makes a cubin. A later link at the same address replaces the entry.
static ARCHITECTURES: Mutex<BTreeMap<usize, Option<u32>>> = Mutex::new(BTreeMap::new());

pub unsafe extern "C" fn create<const SLOT: usize>(
    link: *mut Link,
    count: u32,
    options: *const *const c_char,
) -> c_int {
    // SAFETY: the slot holds `nvJitLinkCreate`, whose contract the program keeps. On success it has written `link`.
    unsafe {
        let create: Create = original(SLOT).function();
        let list = OptionList::read(count as usize, options).filter(|list| !list.has("-ptx"));
        let result = match list.as_ref().map(|list| list.keeping_ptx(c"-Xptxas=-lineinfo")) {
            Some(options) => create(link, options.len() as u32, options.as_ptr()),
            None => create(link, count, options),
        };
        if result == SUCCESS {
            let architecture = list.and_then(|list| list.real_architecture());
            ARCHITECTURES.lock().unwrap_or_else(PoisonError::into_inner).insert(link.read().addr(), architecture);
        }
        result
    }
}

pub unsafe extern "C" fn add_data<const SLOT: usize>(
    link: Link,
    kind: Input,
    data: *const u8,
    size: usize,
    name: *const c_char,
) -> c_int {
    // SAFETY: the slot holds `nvJitLinkAddData`, whose contract the program keeps.
    unsafe {
        let add: AddData = original(SLOT).function();
        let architecture = unpacking_for(link, kind).filter(|_| !data.is_null());
        match architecture.and_then(|architecture| ptx_in(slice::from_raw_parts(data, size), architecture)) {
            Some(texts) => add_ptx(add, link, &texts, name),
            None => add(link, kind, data, size, name),
        }
    }
}

pub unsafe extern "C" fn add_file<const SLOT: usize>(link: Link, kind: Input, name: *const c_char) -> c_int {
    let unpacked = || {
        let architecture = unpacking_for(link, kind).filter(|_| !name.is_null())?;
        // SAFETY: the program passes a C string.
        let path = Some(sys::path(unsafe { CStr::from_ptr(name) })).filter(|path| path.is_file())?;
        Some((ptx_in(&fs::read(path).ok()?, architecture)?, original(SLOT).sibling("AddFile", "AddData")?))
    };
    // SAFETY: the slot holds `nvJitLinkAddFile`, whose contract the program keeps.
    unsafe {
        match unpacked() {
            Some((texts, add)) => add_ptx(add.function(), link, &texts, name),
            None => original(SLOT).function::<AddFile>()(link, kind, name),
        }
    }
}

/// The link's architecture, if an input of this kind should give way to its PTX.
fn unpacking_for(link: Link, kind: Input) -> Option<u32> {
    let architectures = ARCHITECTURES.lock().unwrap_or_else(PoisonError::into_inner);
    architectures.get(&link.addr()).copied().flatten().filter(|_| Input::CONTAINERS.contains(&kind))
}

/// The PTX of every fatbin in `file`, if all have some that nvJitLink can compile. Anything else is left to nvJitLink,
/// which also has the words for a damaged file.
fn ptx_in(file: &[u8], architecture: u32) -> Option<Vec<CString>> {
    let images = image::in_file(file).ok()?.concat();

    if !images.iter().all(|image| image::is_fatbin(image)) {
        return None;
    }
    let usable = |source: image::Source| {
        let target = Module::parse(source.text.clone()).ok()?.target.architecture;
        CString::new(source.text).ok().filter(|_| target <= architecture)
    };
    let texts: Vec<_> =
        image::extract_objects(&images, architecture).ok()?.into_iter().map(usable).collect::<Option<_>>()?;
    Some(texts).filter(|texts| !texts.is_empty())
}

/// # Safety
/// `link` and `name` are fit for `add`.
unsafe fn add_ptx(add: AddData, link: Link, texts: &[CString], name: *const c_char) -> c_int {
    // SAFETY: the caller's promise, and nvJitLink keeps no pointer to its input.
    let add = |text: &CString| unsafe { add(link, Input::PTX, text.as_ptr().cast(), text.count_bytes() + 1, name) };
    texts.iter().map(add).find(|&result| result != SUCCESS).unwrap_or(SUCCESS)
}
