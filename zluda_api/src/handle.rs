//! Objects that the program names by handle.
//!
//! A handle is looked up, never followed, so one that is destroyed, forged or of another kind gives an error code. A
//! look-up returns shared ownership: a call that is under way keeps its object while another thread destroys it.

use std::ops::Deref;
use std::sync::Arc;

use cuda_types::*;
pub use understudy_ffi::HandleTable;

use crate::hooks::Hooks;
use crate::{Error, Result};

/// The tag that each type's handles carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HandleKind {
    Context,
    Stream,
    Event,
    Module,
    Function,
    Library,
    Kernel,
    Linker,
    Graph,
    GraphNode,
    ExecutableGraph,
    UserObject,
    GreenContext,
    ResourceDescriptor,
    LogCallback,
    Notification,
    Array,
    MipmappedArray,
    Pool,
    PhysicalMemory,
    ImageObject,
    ImageReference,
}

impl HandleKind {
    /// What the sanitizer's reports call an object. Only the kinds that programs destroy themselves have a noun.
    fn noun(self) -> Option<&'static str> {
        Some(match self {
            Self::Stream => "a stream",
            Self::Event => "an event",
            Self::Module => "a module",
            Self::Graph => "a graph",
            Self::ExecutableGraph => "an executable graph",
            Self::Array => "an array",
            Self::MipmappedArray => "a mipmapped array",
            Self::Pool => "a memory pool",
            Self::ImageObject => "a texture or surface object",
            _ => return None,
        })
    }
}

/// A type with handles. Implement it with [`object!`].
pub trait Object: Sized + Send + Sync + 'static {
    type Handle: Copy + From<usize> + Into<usize>;
    const KIND: HandleKind;
    /// What a null or dead handle of this kind gives. NVIDIA's choice differs from kind to kind.
    const INVALID: CUresult;

    fn table() -> &'static HandleTable<Live<Self>>;

    /// Runs once, when the handle dies. Calls that are under way may still hold the object.
    fn retired(_object: &LiveCheck<Self>) {}
}

/// Implements [`Object`]: `object!(Event, CUevent, HandleKind::Event, CUDA_ERROR_INVALID_HANDLE)`, optionally followed
/// by `, retired = FUNCTION`.
macro_rules! object {
    ($type:ty, $handle:ty, $kind:expr, $invalid:expr $(, retired = $retired:expr)?) => {
        impl $crate::handle::Object for $type {
            type Handle = $handle;
            const KIND: $crate::handle::HandleKind = $kind;
            const INVALID: cuda_types::CUresult = $invalid;

            #[inline]
            fn table() -> &'static $crate::handle::HandleTable<$crate::Live<Self>> {
                static TABLE: $crate::handle::HandleTable<$crate::Live<$type>> =
                    $crate::handle::HandleTable::new($kind as u8);
                &TABLE
            }

            $(fn retired(object: &$crate::LiveCheck<Self>) {
                $retired(object)
            })?
        }
    };
}
pub(crate) use object;

/// An object together with the handle that names it until [`LiveCheck::retire`].
pub struct LiveCheck<T> {
    handle: usize,
    object: T,
}

/// Shared ownership of an object that has, or once had, a handle.
pub type Live<T> = Arc<LiveCheck<T>>;

impl<T: Object> LiveCheck<T> {
    pub fn register(object: T) -> Result<Live<T>> {
        T::table().register(|handle| Arc::new(Self { handle, object }))
    }

    #[inline]
    pub fn find(handle: T::Handle) -> Result<Live<T>> {
        T::table().get(handle.into()).ok_or_else(|| unknown(T::INVALID, T::KIND, handle.into()))
    }

    pub fn handle(&self) -> T::Handle {
        self.handle.into()
    }

    /// Tells the sanitizer that the program has asked for this object, and leaks it unless it destroys it.
    #[inline]
    pub(crate) fn report_created(&self, hooks: &Hooks) {
        self.report_created_as(hooks, self.handle as u64);
    }

    /// The same, where the program knows the object by another value than its handle.
    #[inline]
    pub(crate) fn report_created_as(&self, hooks: &Hooks, value: u64) {
        if let Some(noun) = T::KIND.noun() {
            hooks.handle_created(self.handle, value, noun);
        }
    }

    pub fn is_live(&self) -> bool {
        T::table().get(self.handle).is_some()
    }

    /// Ends the handle. Of several threads that try, exactly one succeeds.
    pub fn retire(&self) -> Result {
        T::table().remove(self.handle).ok_or_else(|| unknown(T::INVALID, T::KIND, self.handle))?;
        if T::KIND.noun().is_some() {
            Hooks::for_handles().handle_destroyed(self.handle);
        }
        T::retired(self);
        Ok(())
    }

    /// Ends the handle because its owner is going, whether or not the program got there first.
    pub fn abandon(&self) {
        if T::table().remove(self.handle).is_some() {
            Hooks::for_handles().handle_abandoned(self.handle);
            T::retired(self);
        }
    }
}

impl<T> Deref for LiveCheck<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.object
    }
}

impl<T> PartialEq for LiveCheck<T> {
    fn eq(&self, other: &Self) -> bool {
        self.handle == other.handle
    }
}

#[cold]
pub(crate) fn unknown(code: CUresult, kind: HandleKind, handle: usize) -> Error {
    if let Some(noun) = kind.noun() {
        Hooks::for_handles().handle_refused(handle, noun);
    }
    Error::new(code, format!("{handle:#x} is not the handle of a live {kind:?}"))
}
