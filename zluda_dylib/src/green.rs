//! Green contexts and the resources that they are made from.

use cuda_types::*;
use zluda_api::context::{GreenContext, Share};
use zluda_api::{Context, Device, Error, Event, Live, LiveCheck, Result, Stream, StreamRef, require};

use crate::from_cuda::{from_handle, slice, write_array, write_optional};
use crate::{Call, Out};

from_handle!(CUgreenCtx => GreenContext, CUdevResourceDesc => Share);

fn check_type(kind: CUdevResourceType) -> Result {
    let reason = "multiprocessors are the device's only resource";
    if kind == CU_DEV_RESOURCE_TYPE_SM { Ok(()) } else { Err(Error::new(CUDA_ERROR_INVALID_RESOURCE_TYPE, reason)) }
}

/// The record's private part holds the device.
fn describe(share: Share) -> CUdevResource {
    let mut record = CUdevResource::default();
    if share.multiprocessors > 0 {
        record.type_ = CU_DEV_RESOURCE_TYPE_SM;
        record._internal_padding[0] = share.device as u8;
        record.inner.sm = CUdevSmResource {
            smCount: share.multiprocessors,
            minSmPartitionSize: 1,
            smCoscheduledAlignment: 1,
            ..Default::default()
        };
    }
    record
}

fn read(record: &CUdevResource) -> Result<Share> {
    check_type(record.type_)?;
    // SAFETY: the type says that this is the member in use.
    Ok(Share { device: record._internal_padding[0].into(), multiprocessors: unsafe { record.inner.sm.smCount } })
}

fn give(share: Share, resource: Out<CUdevResource>, kind: CUdevResourceType) -> Result {
    check_type(kind).and_then(|()| resource.put(describe(share)))
}

impl Call {
    pub fn cuDeviceGetDevResource(
        self,
        device: &'static Device,
        resource: Out<CUdevResource>,
        kind: CUdevResourceType,
    ) -> Result {
        give(Share::whole(device), resource, kind)
    }

    pub fn cuCtxGetDevResource(
        self,
        context: &'static Context,
        resource: Out<CUdevResource>,
        kind: CUdevResourceType,
    ) -> Result {
        give(context.share(), resource, kind)
    }

    pub fn cuGreenCtxGetDevResource(
        self,
        green: Live<GreenContext>,
        resource: Out<CUdevResource>,
        kind: CUdevResourceType,
    ) -> Result {
        give(green.context().share(), resource, kind)
    }

    pub fn cuStreamGetDevResource(
        self,
        stream: StreamRef,
        resource: Out<CUdevResource>,
        kind: CUdevResourceType,
    ) -> Result {
        give(stream.context().share(), resource, kind)
    }

    pub unsafe fn cuDevSmResourceSplitByCount(
        self,
        groups: *mut CUdevResource,
        count: &mut u32,
        input: &CUdevResource,
        remainder: Option<Out<CUdevResource>>,
        flags: u32,
        size: u32,
    ) -> Result {
        require(flags == 0 || CUdevSmResourceSplitByCount_flags(flags).name().is_some(), "unknown flags")?;
        let (mut rest, size) = (read(input)?, size.max(1));
        rest.clone().split_off(size)?;
        let possible = rest.multiprocessors / size;
        *count = if groups.is_null() { possible } else { possible.min(*count) };
        if !groups.is_null() {
            let parts: Vec<_> = (0..*count).map(|_| rest.split_off(size).map(describe)).collect::<Result<_>>()?;
            // SAFETY: the API's contract.
            unsafe { write_array(groups, &parts) }?;
            write_optional(&remainder, describe(rest));
        }
        Ok(())
    }

    pub unsafe fn cuDevSmResourceSplit(
        self,
        groups: *mut CUdevResource,
        count: u32,
        input: &CUdevResource,
        remainder: Option<Out<CUdevResource>>,
        flags: u32,
        wishes: *mut CU_DEV_SM_RESOURCE_GROUP_PARAMS,
    ) -> Result {
        require(flags == 0 && count > 0, "the flags must be zero, and the count must not")?;
        // SAFETY: the API's contract.
        let (mut rest, mut granted) = (read(input)?, unsafe { slice(wishes, count as usize) }?.to_vec());
        let grant = |wish: &mut CU_DEV_SM_RESOURCE_GROUP_PARAMS| {
            wish.coscheduledSmCount = wish.coscheduledSmCount.max(1);
            if wish.smCount == 0 {
                wish.smCount = rest.multiprocessors - rest.multiprocessors % wish.coscheduledSmCount;
            }
            rest.split_off(wish.smCount).map(describe)
        };
        let parts: Vec<_> = granted.iter_mut().map(grant).collect::<Result<_>>()?;
        write_optional(&remainder, describe(rest));
        // SAFETY: the API's contract.
        unsafe {
            write_array(wishes, &granted)
                .and_then(|()| write_array(groups, if groups.is_null() { &[] } else { &parts }))
        }
    }

    pub unsafe fn cuDevResourceGenerateDesc(
        self,
        descriptor: Out<CUdevResourceDesc>,
        resources: *mut CUdevResource,
        count: u32,
    ) -> Result {
        // SAFETY: the API's contract.
        let (first, rest) = unsafe { slice(resources, count as usize) }?
            .split_first()
            .ok_or_else(|| Error::invalid_value("there are no resources"))?;
        let share = rest.iter().try_fold(read(first)?, |share, next| share.join(read(next)?))?;
        descriptor.put(LiveCheck::register(share)?.handle())
    }

    pub fn cuGreenCtxCreate(
        self,
        green: Out<CUgreenCtx>,
        share: Live<Share>,
        device: &'static Device,
        flags: u32,
    ) -> Result {
        green.put(GreenContext::create(device, **share, flags)?.handle())
    }

    pub fn cuGreenCtxDestroy(self, green: Live<GreenContext>) -> Result {
        green.retire()
    }

    pub fn cuCtxFromGreenCtx(self, context: Out<CUcontext>, green: Live<GreenContext>) -> Result {
        context.put(green.context().handle())
    }

    pub fn cuGreenCtxGetId(self, green: CUgreenCtx, id: Out<u64>) -> Result {
        let green = if green == CUgreenCtx::NULL { self.context()?.green() } else { green };
        id.put(LiveCheck::<GreenContext>::find(green)?.context().own_id().0)
    }

    pub fn cuGreenCtxStreamCreate(
        self,
        stream: Out<CUstream>,
        green: Live<GreenContext>,
        flags: u32,
        priority: i32,
    ) -> Result {
        require(flags == CU_STREAM_NON_BLOCKING.0, "a green context's stream must be non-blocking")?;
        stream.put(Stream::create(green.context(), flags, priority)?.handle())
    }

    pub fn cuStreamGetGreenCtx(self, stream: StreamRef, green: Out<CUgreenCtx>) -> Result {
        green.put(stream.context().green())
    }

    pub fn cuGreenCtxRecordEvent(self, green: Live<GreenContext>, event: Live<Event>) -> Result {
        event.record_context(green.context())
    }

    pub fn cuGreenCtxWaitEvent(self, green: Live<GreenContext>, event: Live<Event>) -> Result {
        event.hold_context(green.context())
    }
}
