//! Contexts: what owns a program's streams, events, modules and memory on one device.
//!
//! A context's record is never freed, only emptied. NVIDIA's driver tells a destroyed context from an unknown one, and
//! threads keep destroyed contexts current; a few hundred bytes for each context ever made also let every call use the
//! current one without counting references.

mod current;
mod green;
mod id;
mod lifetime;
mod primary;
mod settings;
mod sm_resource;
mod storage;

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use cuda_types::*;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use understudy_backend::{self as backend, Capabilities, DeviceId, Placement, Timing};

use crate::handle::{self, HandleKind, HandleTable, Object};
use crate::memory::AllocationOwner;
use crate::stream::StreamList;
use crate::texture::DescriptorTable;
use crate::{Device, Driver, Error, Live, LiveCheck, Result, Stream, require};
pub use green::GreenContext;
pub(crate) use id::ContextKind;
pub use id::{ApiVersion, ContextId};
pub use primary::PrimaryContext;
pub use settings::Settings;
pub use sm_resource::SmResource;
pub use storage::{ContextStorage, Destructor};

static CONTEXTS: HandleTable<&'static Context> = HandleTable::new(HandleKind::Context as u8);

pub struct Context {
    handle: CUcontext,
    driver: &'static Driver,
    device: DeviceId,
    kind: ContextKind,
    api: ApiVersion,
    /// Zero while the context is destroyed or not yet started.
    id: AtomicU64,
    flags: AtomicU32,
    /// The count behind `cuCtxAttach` and `cuCtxDetach`.
    attachments: AtomicU32,
    /// How often a primary context is retained. The lock is held while the context starts or ends, but never while
    /// stored values are destroyed: their destructors take the runtime's locks, under which other threads retain.
    retains: Mutex<u64>,
    settings: Mutex<Settings>,
    legacy_stream: OnceLock<Live<Stream>>,
    pub(crate) streams: StreamList,
    /// Empty in a green context, which uses its resource owner's.
    pub(crate) descriptors: DescriptorTable,
    /// The handles that die with the context, and how to end each.
    owned: Mutex<FxHashMap<usize, fn(usize)>>,
    peers: Mutex<Vec<(ContextId, DeviceId)>>,
    green: OnceLock<(CUgreenCtx, SmResource)>,
    pub storage: ContextStorage,
}

impl Context {
    pub(crate) fn new_inactive(
        driver: &'static Driver,
        device: DeviceId,
        kind: ContextKind,
        api: ApiVersion,
    ) -> Result<&'static Self> {
        let make = |handle| -> &'static Self {
            Box::leak(Box::new(Self {
                handle: CUcontext(handle),
                driver,
                device,
                kind,
                api,
                id: AtomicU64::new(0),
                flags: AtomicU32::new(0),
                attachments: AtomicU32::new(1),
                retains: Mutex::new(0),
                settings: Mutex::default(),
                legacy_stream: OnceLock::new(),
                streams: StreamList::default(),
                descriptors: DescriptorTable::default(),
                owned: Mutex::default(),
                peers: Mutex::default(),
                green: OnceLock::new(),
                storage: ContextStorage::default(),
            }))
        };
        let context = CONTEXTS.register::<Error>(make)?;
        let legacy = Stream::legacy(context)?;
        context.legacy_stream.get_or_init(|| legacy);
        Ok(context)
    }

    /// The context that `handle` names, which may have been destroyed.
    #[inline]
    pub fn find(handle: CUcontext) -> Result<&'static Self> {
        let code = if handle == CUcontext::NULL { CUDA_ERROR_INVALID_VALUE } else { CUDA_ERROR_INVALID_CONTEXT };
        CONTEXTS.get(handle.0).ok_or_else(|| handle::unknown(code, HandleKind::Context, handle.0))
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
        if self.kind == ContextKind::Primary { Ok(self) } else { self.active() }
    }

    pub fn handle(&self) -> CUcontext {
        self.handle
    }

    /// The id of the context that owns this one's memory.
    #[inline]
    pub fn id(&self) -> ContextId {
        self.resource_owner().own_id()
    }

    /// What `cuCtxGetId` reports.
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
    pub fn resource_owner(&self) -> &Self {
        if self.kind == ContextKind::Green { self.driver.primary_context(self.device) } else { self }
    }

    pub fn capabilities(&self) -> &'static Capabilities {
        self.device().capabilities()
    }

    #[inline]
    pub fn api(&self) -> ApiVersion {
        self.api
    }

    /// Refuses a memory call of the other generation.
    #[inline]
    pub fn require_api(&self, api: ApiVersion) -> Result<&Self> {
        let reason = "32-bit and 64-bit memory calls each need a context of their own kind";
        if self.api == api { Ok(self) } else { Err(Error::new(CUDA_ERROR_INVALID_CONTEXT, reason)) }
    }

    /// Where the context's device memory goes. A context with 32-bit pointers needs addresses that fit them.
    #[inline]
    pub(crate) fn device_placement(&self) -> Placement {
        match self.api {
            ApiVersion::V3010 => Placement::Low(self.device),
            ApiVersion::V3020 => Placement::Device(self.device),
        }
    }

    pub(crate) fn pinned_placement(&self) -> Placement {
        match self.api {
            ApiVersion::V3010 => Placement::LowPinned,
            ApiVersion::V3020 => Placement::Pinned,
        }
    }

    #[inline]
    pub(crate) fn allocation_owner(&self) -> AllocationOwner {
        AllocationOwner { device: self.device, context: Some((self.id(), self.handle)) }
    }

    pub fn settings(&self) -> Settings {
        self.resource_owner().settings.lock().clone()
    }

    pub fn limit(&self, limit: CUlimit) -> Result<usize> {
        self.settings().limit(limit, self.capabilities())
    }

    pub fn set_limit(&self, limit: CUlimit, value: usize) -> Result {
        self.resource_owner().settings.lock().set_limit(limit, value, self.capabilities())
    }

    pub fn set_cache_preference(&self, cache: CUfunc_cache) -> Result {
        require(cache.name().is_some(), "unknown cache preference")?;
        self.resource_owner().settings.lock().cache = cache;
        Ok(())
    }

    /// The flags as they were set.
    pub fn flags(&self) -> u32 {
        self.flags.load(Ordering::Relaxed)
    }

    /// The flags in force. A primary context always maps host memory.
    pub fn effective_flags(&self) -> u32 {
        self.flags() | if self.kind == ContextKind::Created { 0 } else { CU_CTX_MAP_HOST.0 }
    }

    pub fn set_flags(&self, flags: u32) -> Result {
        check_flags(flags)?;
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

    /// The streams of this context and of the green contexts that use its resources.
    fn all_streams(&self) -> Vec<Live<Stream>> {
        let mut green = self.driver.active_contexts();
        green.retain(|other| *other != self && other.resource_owner() == self);
        let streams_of = |context: &Self| context.streams.all().into_iter().chain([context.legacy_stream().clone()]);
        streams_of(self).chain(green.into_iter().flat_map(streams_of)).collect()
    }

    /// `cuCtxSynchronize`: waits for all of the context's work.
    pub fn synchronize(&self) -> Result {
        self.driver.check()?;
        self.active()?.forbid_capture()?;
        self.drain()?;
        self.synchronized();
        Ok(())
    }

    /// To be called when the program has synchronised with the context, or one of its streams or events.
    #[inline]
    pub(crate) fn synchronized(&self) {
        self.resource_owner().descriptors.finish_uploads();
        self.driver.memory.synchronized();
    }

    /// Refuses a call that involves all of the context's streams if any is being captured, and invalidates that
    /// capture.
    pub(crate) fn forbid_capture(&self) -> Result {
        self.driver.captures.forbid_in(self.resource_owner().handle)
    }

    /// A new stream that waits for all the work that the context has now.
    pub(crate) fn after_all_work(&'static self) -> Result<Stream> {
        self.forbid_capture()?;
        let after = Stream::private(self)?;
        for stream in self.all_streams() {
            after.wait_for(stream.record(Timing::Untimed)?)?;
        }
        Ok(after)
    }

    /// Makes all later work wait for `point`, that of streams yet to be made too.
    pub(crate) fn make_all_work_wait(&self, point: &Arc<dyn backend::Event>) -> Result {
        self.streams.add_gate(point.clone());
        self.all_streams().iter().try_for_each(|stream| stream.wait_for(point.clone()))
    }

    /// The points after all of the context's unfinished work, without regard to captures.
    pub(crate) fn pending_work(&self) -> Result<Vec<Arc<dyn backend::Event>>> {
        if self.driver.backend().is_idle() {
            return Ok(Vec::new());
        }
        self.all_streams().iter().filter_map(|stream| stream.pending_work().transpose()).collect()
    }

    /// Waits for all of the context's work, without regard to captures.
    pub fn drain(&self) -> Result {
        if self.driver.try_elide_wait() {
            return Ok(());
        }
        self.all_streams().iter().try_for_each(|stream| stream.drain())
    }

    /// Lets this context's kernels use `peer`'s memory.
    pub fn enable_peer_access(&self, peer: &Self) -> Result {
        if !self.device().can_access(peer.device()) {
            return Err(Error::new(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, "the contexts' devices are not peers"));
        }
        let mut peers = self.peers.lock();
        if peers.iter().any(|&(id, _)| id == peer.id()) {
            return Err(Error::new(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, "peer access is already enabled"));
        }
        peers.push((peer.id(), peer.device));
        Ok(())
    }

    pub fn disable_peer_access(&self, peer: &Self) -> Result {
        let mut peers = self.peers.lock();
        let not_enabled = || Error::new(CUDA_ERROR_PEER_ACCESS_NOT_ENABLED, "peer access is not enabled");
        let position = peers.iter().position(|&(id, _)| id == peer.id()).ok_or_else(not_enabled)?;
        peers.swap_remove(position);
        Ok(())
    }

    pub fn has_peer_access(&self, peer: ContextId) -> bool {
        self.peers.lock().iter().any(|&(id, _)| id == peer)
    }

    /// A bit for each other device whose memory its kernels may use.
    #[inline]
    pub(crate) fn reachable_devices(&self) -> u32 {
        if self.driver().devices().len() == 1 {
            return 0;
        }
        let peers = self.resource_owner().peers.lock();
        peers.iter().fold(self.device().granted_peers(), |devices, (_, device)| devices | device.bit())
    }
}

impl PartialEq for Context {
    fn eq(&self, other: &Self) -> bool {
        self.handle == other.handle
    }
}

fn check_flags(flags: u32) -> Result {
    require(flags & !CU_CTX_FLAGS_MASK.0 == 0, "unknown context flags")?;
    require((flags & CU_CTX_SCHED_MASK.0).count_ones() <= 1, "more than one scheduling flag")
}
