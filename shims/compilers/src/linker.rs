//! nvJitLink.
//!
//! The linked cubin gets one PTX text for the result of link-time optimisation and one for each PTX input, and keeps
//! those of its input cubins. From a fatbin, an object or an archive nvJitLink would take the machine code, so it is
//! given their PTX instead. `libcudadevrt` passes as it is and leaves no text: the driver provides its functions.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::{fs, slice};

use understudy_ptx::{Module, image};

use crate::option_list::OptionList;
use crate::originals::original;
use crate::sys::loader;

type Link = *mut c_void;
type Create = unsafe extern "C" fn(*mut Link, u32, *const *const c_char) -> c_int;
type AddData = unsafe extern "C" fn(Link, InputType, *const u8, usize, *const c_char) -> c_int;
type AddFile = unsafe extern "C" fn(Link, InputType, *const c_char) -> c_int;

const SUCCESS: c_int = 0;

/// `nvJitLinkInputType`
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct InputType(c_int);

impl InputType {
    const PTX: Self = Self(2);
    const FATBIN: Self = Self(4);
    const OBJECT: Self = Self(5);
    const LIBRARY: Self = Self(6);
    const ANY: Self = Self(10);
    /// Those that may hold fatbins.
    const CONTAINERS: [Self; 4] = [Self::FATBIN, Self::OBJECT, Self::LIBRARY, Self::ANY];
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
    kind: InputType,
    data: *const u8,
    size: usize,
    name: *const c_char,
) -> c_int {
    // SAFETY: the slot holds `nvJitLinkAddData`, whose contract the program keeps.
    unsafe {
        let add: AddData = original(SLOT).function();
        if let Some(architecture) = unpacking_for(link, kind)
            && !data.is_null()
            && let Some(texts) = ptx_in(slice::from_raw_parts(data, size), architecture)
        {
            return add_ptx(add, link, &texts, name);
        }
        add(link, kind, data, size, name)
    }
}

pub unsafe extern "C" fn add_file<const SLOT: usize>(link: Link, kind: InputType, name: *const c_char) -> c_int {
    let original = original(SLOT);
    // SAFETY: the slot holds `nvJitLinkAddFile`, whose contract the program keeps: `name` is null or a C string. Its
    // sibling is `nvJitLinkAddData`, which takes the same link.
    unsafe {
        if let Some(architecture) = unpacking_for(link, kind)
            && !name.is_null()
            && let Some(texts) = ptx_in_file(loader::path(CStr::from_ptr(name)), architecture)
            && let Some(add_data) = original.sibling("AddFile", "AddData")
        {
            return add_ptx(add_data.function(), link, &texts, name);
        }
        original.function::<AddFile>()(link, kind, name)
    }
}

/// What is read from a pipe would be lost to nvJitLink, so only a regular file is read.
fn ptx_in_file(path: &Path, architecture: u32) -> Option<Vec<CString>> {
    if !path.is_file() {
        return None;
    }
    ptx_in(&fs::read(path).ok()?, architecture)
}

/// The link's architecture, if an input of this kind should give way to its PTX.
fn unpacking_for(link: Link, kind: InputType) -> Option<u32> {
    if !InputType::CONTAINERS.contains(&kind) {
        return None;
    }
    *ARCHITECTURES.lock().unwrap_or_else(PoisonError::into_inner).get(&link.addr())?
}

/// The PTX of every fatbin in `file`, if all have some that nvJitLink can compile. Anything else is left to nvJitLink,
/// which also reports a damaged file.
fn ptx_in(file: &[u8], architecture: u32) -> Option<Vec<CString>> {
    let images = image::in_file(file).ok()?.concat();

    if !images.iter().all(|image| image::is_fatbin(image)) {
        return None;
    }
    let usable = |source: image::Source| {
        let target = Module::parse(source.text.clone()).ok()?.target.architecture;
        if target <= architecture { CString::new(source.text).ok() } else { None }
    };
    let texts: Vec<_> =
        image::extract_objects(&images, architecture).ok()?.into_iter().map(usable).collect::<Option<_>>()?;
    Some(texts).filter(|texts| !texts.is_empty())
}

/// # Safety
/// `link` is a live link of the library that `add` is from, and `name` is null or a C string.
unsafe fn add_ptx(add: AddData, link: Link, texts: &[CString], name: *const c_char) -> c_int {
    // SAFETY: the link and the name are valid, the size is the text's with its NUL, and nvJitLink keeps
    // no pointer to its input.
    let add = |text: &CString| unsafe { add(link, InputType::PTX, text.as_ptr().cast(), text.count_bytes() + 1, name) };
    texts.iter().map(add).find(|&result| result != SUCCESS).unwrap_or(SUCCESS)
}
