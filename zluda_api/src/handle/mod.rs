//! Objects that the program names by handle.
//!
//! A handle is looked up, never followed, so one that is destroyed, forged or of another kind gives an error code. A
//! look-up returns shared ownership: a call that is under way keeps its object while another thread destroys it.

#[cfg(test)]
mod races;
mod table;

use std::ops::Deref;
use std::sync::Arc;

use cuda_types::*;

use crate::{Error, Result, check};
pub use table::Table;

/// The cookie that each type's handles carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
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

/// A type with handles. Implement it with [`object!`].
pub trait Object: Sized + Send + Sync + 'static {
    type Handle: Copy + From<usize> + Into<usize>;
    const KIND: Kind;
    /// What a null or dead handle of this kind gives. NVIDIA's choice differs from kind to kind.
    const INVALID: CUresult;

    fn table() -> &'static Table<Live<Self>>;

    /// Runs once, when the handle dies. Calls that are under way may still hold the object.
    fn retired(_object: &LiveCheck<Self>) {}
}

/// `object!(Event, CUevent, Kind::Event, CUDA_ERROR_INVALID_HANDLE)`, optionally followed by `, retired = FUNCTION`.
macro_rules! object {
    ($type:ty, $handle:ty, $kind:expr, $invalid:expr $(, retired = $retired:expr)?) => {
        impl $crate::handle::Object for $type {
            type Handle = $handle;
            const KIND: $crate::handle::Kind = $kind;
            const INVALID: cuda_types::CUresult = $invalid;

            #[inline]
            fn table() -> &'static $crate::handle::Table<$crate::Live<Self>> {
                static TABLE: $crate::handle::Table<$crate::Live<$type>> = $crate::handle::Table::new($kind as u8);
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

    pub fn is_live(&self) -> bool {
        T::table().get(self.handle).is_some()
    }

    /// Ends the handle. Of several threads that try, exactly one succeeds.
    pub fn retire(&self) -> Result {
        T::table().remove(self.handle).ok_or_else(|| unknown(T::INVALID, T::KIND, self.handle))?;
        check::destroyed(T::KIND, self.handle);
        T::retired(self);
        Ok(())
    }

    /// Ends the handle because its owner is going, whether or not the program got there first.
    pub fn abandon(&self) {
        if T::table().remove(self.handle).is_some() {
            check::checking().into_iter().for_each(|sanitizer| sanitizer.abandoned_handle(self.handle));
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
pub(crate) fn unknown(code: CUresult, kind: Kind, handle: usize) -> Error {
    check::refused(kind, handle);
    Error::new(code, format!("{handle:#x} is not the handle of a live {kind:?}"))
}

impl<V: Clone> Table<V> {
    /// Stores what `make` builds from its new handle.
    pub fn register(&self, make: impl FnOnce(usize) -> V) -> Result<V> {
        self.insert(make)
            .ok_or_else(|| Error::new(CUDA_ERROR_OUT_OF_MEMORY, "the program holds too many handles").loud())
    }
}
