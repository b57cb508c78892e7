//! Green contexts and the resources that they are made from.

use cuda_types::*;
use understudy_ffi::{Out, write_optional};
use zluda_api::context::{GreenContext, SmResource};
use zluda_api::{Context, Device, Error, Event, Live, LiveCheck, Result, Stream, StreamRef, require};

use crate::ApiCall;
use crate::from_cuda::{from_handle, slice, write_array};

from_handle!(CUgreenCtx => GreenContext, CUdevResourceDesc => SmResource);

fn check_type(kind: CUdevResourceType) -> Result {
    let reason = "multiprocessors are the device's only resource";
    if kind == CU_DEV_RESOURCE_TYPE_SM { Ok(()) } else { Err(Error::new(CUDA_ERROR_INVALID_RESOURCE_TYPE, reason)) }
}

/// The record's private part holds the device.
fn describe(sms: SmResource) -> CUdevResource {
    let mut record = CUdevResource::default();
    if sms.multiprocessors > 0 {
        record.type_ = CU_DEV_RESOURCE_TYPE_SM;
        record._internal_padding[0] = sms.device as u8;
        record.inner.sm = CUdevSmResource {
            smCount: sms.multiprocessors,
            minSmPartitionSize: 1,
            smCoscheduledAlignment: 1,
            ..Default::default()
        };
    }
    record
}

fn read(record: &CUdevResource) -> Result<SmResource> {
    check_type(record.type_)?;
    // SAFETY: the type says that this is the member in use.
    Ok(SmResource { device: record._internal_padding[0].into(), multiprocessors: unsafe { record.inner.sm.smCount } })
}

fn write_resource(sms: SmResource, resource: Out<CUdevResource>, kind: CUdevResourceType) -> Result {
    check_type(kind)?;
    resource.put(describe(sms))
}

impl ApiCall {
    pub fn cuDeviceGetDevResource(
        self,
        device: &'static Device,
        resource: Out<CUdevResource>,
        kind: CUdevResourceType,
    ) -> Result {
        write_resource(SmResource::whole(device), resource, kind)
    }

    pub fn cuCtxGetDevResource(
        self,
        context: &'static Context,
        resource: Out<CUdevResource>,
        kind: CUdevResourceType,
    ) -> Result {
        write_resource(context.sm_resource(), resource, kind)
    }

    pub fn cuGreenCtxGetDevResource(
        self,
        green: Live<GreenContext>,
        resource: Out<CUdevResource>,
        kind: CUdevResourceType,
    ) -> Result {
        write_resource(green.context().sm_resource(), resource, kind)
    }

    pub fn cuStreamGetDevResource(
        self,
        stream: StreamRef,
        resource: Out<CUdevResource>,
        kind: CUdevResourceType,
    ) -> Result {
        write_resource(stream.context().sm_resource(), resource, kind)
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
        let mut rest = read(input)?;
        let size = size.max(1);
        // Refuses a size of which not even one group can be made.
        rest.clone().split_off(size)?;
        let possible = rest.multiprocessors / size;
        *count = if groups.is_null() { possible } else { possible.min(*count) };
        if !groups.is_null() {
            let parts: Vec<_> = (0..*count).map(|_| rest.split_off(size).map(describe)).collect::<Result<_>>()?;
            // SAFETY: the program gave the array's length in `count`, which has not grown.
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
        requests: *mut CU_DEV_SM_RESOURCE_GROUP_PARAMS,
    ) -> Result {
        require(flags == 0 && count > 0, "the flags must be zero, and the count must not")?;
        let mut rest = read(input)?;
        // SAFETY: the program gives `count` sets of parameters.
        let mut granted = unsafe { slice(requests, count as usize) }?.to_vec();
        let grant = |request: &mut CU_DEV_SM_RESOURCE_GROUP_PARAMS| {
            request.coscheduledSmCount = request.coscheduledSmCount.max(1);
            if request.smCount == 0 {
                request.smCount = rest.multiprocessors - rest.multiprocessors % request.coscheduledSmCount;
            }
            rest.split_off(request.smCount).map(describe)
        };
        let parts: Vec<_> = granted.iter_mut().map(grant).collect::<Result<_>>()?;
        write_optional(&remainder, describe(rest));
        // SAFETY: this is the array of `count` elements that they were read from.
        unsafe { write_array(requests, &granted) }?;
        if !groups.is_null() {
            // SAFETY: the program gives room for `count` groups.
            unsafe { write_array(groups, &parts) }?;
        }
        Ok(())
    }

    pub unsafe fn cuDevResourceGenerateDesc(
        self,
        descriptor: Out<CUdevResourceDesc>,
        resources: *mut CUdevResource,
        count: u32,
    ) -> Result {
        // SAFETY: the program gives `count` resources.
        let resources = unsafe { slice(resources, count as usize) }?;
        let (first, rest) = resources.split_first().ok_or_else(|| Error::invalid_value("there are no resources"))?;
        let sms = rest.iter().try_fold(read(first)?, |sms, next| sms.join(read(next)?))?;
        descriptor.put(LiveCheck::register(sms)?.handle())
    }

    pub fn cuGreenCtxCreate(
        self,
        green: Out<CUgreenCtx>,
        sms: Live<SmResource>,
        device: &'static Device,
        flags: u32,
    ) -> Result {
        green.put(GreenContext::create(self.driver()?, device, **sms, flags)?.handle())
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
        event.make_context_wait(green.context())
    }
}
