//! Contexts: what owns a program's streams, events, modules and memory on one device.
//!
//! A context's record is never freed, only emptied. NVIDIA's driver tells a destroyed context from an unknown one, and
//! threads keep destroyed contexts current; a few hundred bytes for each context ever made also let every call use the
//! current one without counting references.

mod current;
mod green;
mod primary;
mod settings;
mod storage;

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use cuda_types::*;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use understudy_backend::{self as backend, Capabilities, DeviceId, Timing};

use crate::handle::{self, Kind, Object, Table};
use crate::stream::Streams;
use crate::{Device, Driver, Error, Live, LiveCheck, Result, Stream};
pub(crate) use current::{as_host_function, in_host_function};
pub use green::{GreenContext, Share};
pub use primary::Primary;
pub use settings::Settings;
pub use storage::{Destructor, Storage};

static CONTEXTS: Table<&'static Context> = Table::new(Kind::Context as u8);

/// Which generation of the memory calls a context serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    /// Made by the un-suffixed `cuCtxCreate`: sizes and device pointers have 32 bits.
    V3010 = 3010,
    V3020 = 3020,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Primary,
    Created,
    Green,
}

/// One life of a context. A primary context gets a new one each time that it is revived.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ContextId(pub u64);

pub struct Context {
    handle: CUcontext,
    driver: &'static Driver,
    device: DeviceId,
    role: Role,
    api: Api,
    /// Zero while the context is destroyed or not yet started.
    id: AtomicU64,
    flags: AtomicU32,
    /// The count behind `cuCtxAttach` and `cuCtxDetach`.
    attachments: AtomicU32,
    settings: Mutex<Settings>,
    legacy_stream: OnceLock<Live<Stream>>,
    pub(crate) streams: Streams,
    /// The handles that die with the context, and how to end each.
    owned: Mutex<FxHashMap<usize, fn(usize)>>,
    peers: Mutex<Vec<ContextId>>,
    green: OnceLock<(CUgreenCtx, Share)>,
    pub storage: Storage,
}

impl Context {
    /// Creates a context and pushes it on this thread's stack.
    pub fn create(device: &'static Device, flags: u32, api: Api) -> Result<&'static Self> {
        let driver = device.driver();
        driver.check()?;
        settings::check_flags(flags)?;
        let context = Self::dormant(driver, device.id(), Role::Created, api)?;
        context.set_flags(flags)?;
        context.start();
        context.push();
        Ok(context)
    }

    fn dormant(driver: &'static Driver, device: DeviceId, role: Role, api: Api) -> Result<&'static Self> {
        let make = |handle| -> &'static Self {
            Box::leak(Box::new(Self {
                handle: CUcontext(handle),
                driver,
                device,
                role,
                api,
                id: AtomicU64::new(0),
                flags: AtomicU32::new(0),
                attachments: AtomicU32::new(1),
                settings: Mutex::default(),
                legacy_stream: OnceLock::new(),
                streams: Streams::default(),
                owned: Mutex::default(),
                peers: Mutex::default(),
                green: OnceLock::new(),
                storage: Storage::default(),
            }))
        };
        let context = CONTEXTS.register(make)?;
        let legacy = Stream::legacy(context)?;
        context.legacy_stream.get_or_init(|| legacy);
        Ok(context)
    }

    fn start(&'static self) {
        self.id.store(self.driver.new_id(), Ordering::Release);
        self.device().contexts.lock().push(self);
    }

    /// The context that `handle` names, which may have been destroyed.
    #[inline]
    pub fn find(handle: CUcontext) -> Result<&'static Self> {
        let code = if handle == CUcontext::NULL { CUDA_ERROR_INVALID_VALUE } else { CUDA_ERROR_INVALID_CONTEXT };
        CONTEXTS.get(handle.0).ok_or_else(|| handle::unknown(code, Kind::Context, handle.0))
    }

    #[inline]
    pub fn is_active(&self) -> bool {
        self.id.load(Ordering::Acquire) != 0
    }

    #[inline]
    pub fn active(&self) -> Result<&Self> {
        if self.is_active() {
            Ok(self)
        } else {
            Err(Error::new(CUDA_ERROR_CONTEXT_IS_DESTROYED, "the context is destroyed"))
        }
    }

    /// Like [`Context::active`], but a primary context counts before it is retained and after it is reset.
    pub fn existing(&self) -> Result<&Self> {
        if self.role == Role::Primary { Ok(self) } else { self.active() }
    }

    pub fn handle(&self) -> CUcontext {
        self.handle
    }

    /// The id of the context's home, which is what owns memory.
    #[inline]
    pub fn id(&self) -> ContextId {
        self.home().own_id()
    }

    #[inline]
    pub fn own_id(&self) -> ContextId {
        ContextId(self.id.load(Ordering::Acquire))
    }

    #[inline]
    pub fn driver(&self) -> &'static Driver {
        self.driver
    }

    #[inline]
    pub fn device_id(&self) -> DeviceId {
        self.device
    }

    pub fn device(&self) -> &'static Device {
        &self.driver.devices()[self.device.index()]
    }

    /// The context whose memory, modules and events this one uses: for a green one the primary, otherwise itself.
    #[inline]
    pub fn home(&self) -> &Self {
        if self.role == Role::Green { self.device().primary.context() } else { self }
    }

    pub fn capabilities(&self) -> &'static Capabilities {
        &self.driver.backend().devices()[self.device.index()]
    }

    #[inline]
    pub fn api(&self) -> Api {
        self.api
    }

    /// Refuses a memory call of the other generation.
    #[inline]
    pub fn serving(&self, api: Api) -> Result<&Self> {
        let reason = "32-bit and 64-bit memory calls each need a context of their own kind";
        if self.api == api { Ok(self) } else { Err(Error::new(CUDA_ERROR_INVALID_CONTEXT, reason)) }
    }

    /// The flags as they were set.
    pub fn flags(&self) -> u32 {
        self.flags.load(Ordering::Relaxed)
    }

    /// The flags in force. A primary context always maps host memory.
    pub fn effective_flags(&self) -> u32 {
        self.flags() | if self.role == Role::Created { 0 } else { CU_CTX_MAP_HOST.0 }
    }

    pub fn set_flags(&self, flags: u32) -> Result {
        settings::check_flags(flags)?;
        self.flags.store(flags, Ordering::Relaxed);
        Ok(())
    }

    #[inline]
    pub fn legacy_stream(&self) -> &Live<Stream> {
        self.legacy_stream.get().expect("a context's handle is not given out before it has its stream")
    }

    /// Makes `object`'s handle die with the context, unless it is disowned first.
    pub fn adopt<T: Object>(&self, object: &LiveCheck<T>) {
        let abandon: fn(usize) = |handle| {
            if let Some(object) = T::table().get(handle) {
                object.abandon();
            }
        };
        self.owned.lock().insert(object.handle().into(), abandon);
    }

    pub fn disown<T: Object>(&self, object: &LiveCheck<T>) {
        self.owned.lock().remove(&object.handle().into());
    }

    /// The streams of this context and of those whose home it is.
    fn all_streams(&self) -> Vec<Live<Stream>> {
        let family = self.device().contexts().into_iter().filter(|other| *other != self && other.home() == self);
        let streams_of = |context: &Self| context.streams.all().into_iter().chain([context.legacy_stream().clone()]);
        streams_of(self).chain(family.flat_map(streams_of)).collect()
    }

    /// `cuCtxSynchronize`: waits for all of the context's work.
    pub fn synchronize(&self) -> Result {
        self.driver.check()?;
        self.driver.captures.forbid_in(self.active()?)?;
        self.drain().map(|()| self.driver.memory.synchronized())
    }

    /// A new stream that waits for all the work that the context has now.
    pub(crate) fn after_all_work(&'static self) -> Result<Stream> {
        self.driver.captures.forbid_in(self)?;
        let after = Stream::private(self)?;
        self.all_streams().iter().try_for_each(|stream| after.wait_for(stream.record(Timing::Untimed)?))?;
        Ok(after)
    }

    /// Makes all later work wait for `point`, that of streams yet to be made too.
    pub(crate) fn hold_all_work(&self, point: &Arc<dyn backend::Event>) -> Result {
        self.streams.add_gate(point.clone());
        self.all_streams().iter().try_for_each(|stream| stream.wait_for(point.clone()))
    }

    /// Waits for all of the context's work, without regard to captures.
    pub fn drain(&self) -> Result {
        if self.driver.is_settled() {
            return Ok(());
        }
        self.all_streams().iter().try_for_each(|stream| stream.drain())
    }

    pub fn attach(&self) {
        self.attachments.fetch_add(1, Ordering::Relaxed);
    }

    /// Undoes one attachment, or the creation. A primary context goes by its own count.
    pub fn detach(&'static self) -> Result {
        let last = self.active()?.attachments.fetch_sub(1, Ordering::Relaxed) == 1;
        if last && self.role == Role::Created { self.destroy() } else { Ok(()) }
    }

    pub fn destroy(&'static self) -> Result {
        if self.role != Role::Created {
            return Err(Error::new(CUDA_ERROR_INVALID_CONTEXT, "only a created context can be destroyed"));
        }
        self.active()?.prepare_to_end();
        self.end();
        if Self::top() == Some(self) {
            Self::pop()?;
        }
        Ok(())
    }

    /// The part of ending that runs the program's code and waits, while the context still works.
    fn prepare_to_end(&self) {
        self.storage.destroy_values();
        // A fault has already dropped all pending work, and stays on record for later calls.
        let _ = self.drain();
    }

    /// Frees all that the context owns. False if it was not active.
    fn end(&self) -> bool {
        let id = ContextId(self.id.swap(0, Ordering::AcqRel));
        if id.0 == 0 {
            return false;
        }
        // Other contexts may have work pending on this one's memory.
        let _ = (self.drain(), self.driver.synchronize());
        self.device().contexts.lock().retain(|other| *other != self);
        let owned = std::mem::take(&mut *self.owned.lock());
        owned.into_iter().for_each(|(handle, abandon)| abandon(handle));
        // The program destroys a green context's streams itself, afterwards if it likes.
        if self.role != Role::Green {
            self.streams.clear();
        }
        self.driver.memory.release_context(id);
        self.peers.lock().clear();
        *self.settings.lock() = Settings::default();
        true
    }

    /// Lets this context's kernels use `peer`'s memory.
    pub fn enable_peer_access(&self, peer: &Self) -> Result {
        if !self.device().can_access(peer.device()) {
            return Err(Error::new(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, "the contexts' devices are not peers"));
        }
        let mut peers = self.peers.lock();
        if peers.contains(&peer.id()) {
            return Err(Error::new(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, "peer access is already enabled"));
        }
        peers.push(peer.id());
        Ok(())
    }

    pub fn disable_peer_access(&self, peer: &Self) -> Result {
        let mut peers = self.peers.lock();
        let not_enabled = || Error::new(CUDA_ERROR_PEER_ACCESS_NOT_ENABLED, "peer access is not enabled");
        let position = peers.iter().position(|id| *id == peer.id()).ok_or_else(not_enabled)?;
        peers.swap_remove(position);
        Ok(())
    }

    pub fn has_peer_access(&self, peer: ContextId) -> bool {
        self.peers.lock().contains(&peer)
    }
}

impl PartialEq for Context {
    fn eq(&self, other: &Self) -> bool {
        self.handle == other.handle
    }
}
