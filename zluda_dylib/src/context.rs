//! Contexts, primary contexts and the thread's stack of them.

use cuda_types::*;
use understudy_ffi::{Out, write_optional};
use zluda_api::context::{ApiVersion, PrimaryContext};
use zluda_api::{Context, Device, Error, Result, require};

use crate::ApiCall;

fn refuse_affinity(count: i32) -> Result {
    require(count >= 0, "the number of affinity parameters is negative")?;
    if count == 0 {
        Ok(())
    } else {
        Err(Error::new(CUDA_ERROR_UNSUPPORTED_EXEC_AFFINITY, "the device has no execution affinity"))
    }
}

impl ApiCall {
    fn primary(self, device: &Device) -> Result<PrimaryContext> {
        Ok(PrimaryContext::of(self.driver()?, device.id()))
    }

    pub fn cuCtxCreate_v2(self, context: Out<CUcontext>, flags: u32, device: &'static Device) -> Result {
        context.put(Context::create(self.driver()?, device, flags, ApiVersion::V3020)?.handle())
    }

    pub fn cuCtxCreate_v3(
        self,
        context: Out<CUcontext>,
        affinity: Option<&CUexecAffinityParam>,
        count: i32,
        flags: u32,
        device: &'static Device,
    ) -> Result {
        refuse_affinity(affinity.map_or(0, |_| count))?;
        self.cuCtxCreate_v2(context, flags, device)
    }

    pub fn cuCtxCreate_v4(
        self,
        context: Out<CUcontext>,
        params: Option<&CUctxCreateParams>,
        flags: u32,
        device: &'static Device,
    ) -> Result {
        if let Some(params) = params {
            refuse_affinity(if params.execAffinityParams.is_null() { 0 } else { params.numExecAffinityParams })?;
            if !params.cigParams.is_null() {
                return Err(Error::unsupported("sharing a context with a graphics API"));
            }
        }
        self.cuCtxCreate_v2(context, flags, device)
    }

    pub fn cuCtxDestroy_v2(self, context: CUcontext) -> Result {
        Context::find(context)?.destroy()
    }

    pub fn cuCtxAttach(self, out: Out<CUcontext>, flags: u32) -> Result {
        require(flags == 0, "attaching takes no flags")?;
        let context = self.context()?;
        context.attach();
        out.put(context.handle())
    }

    pub fn cuCtxDetach(self, context: &'static Context) -> Result {
        if Context::top() != Some(context) {
            return Err(Error::new(CUDA_ERROR_INVALID_CONTEXT, "only the current context can be detached"));
        }
        context.detach()
    }

    pub fn cuCtxPushCurrent_v2(self, context: CUcontext) -> Result {
        Context::find(context)?.existing().map(Context::push)
    }

    pub fn cuCtxPopCurrent_v2(self, popped: Option<Out<CUcontext>>) -> Result {
        write_optional(&popped, Context::pop()?.handle());
        Ok(())
    }

    pub fn cuCtxSetCurrent(self, handle: CUcontext) -> Result {
        let context = if handle == CUcontext::NULL { None } else { Some(Context::find(handle)?.existing()?) };
        Context::set_current(context);
        Ok(())
    }

    pub fn cuCtxGetCurrent(self, context: Out<CUcontext>) -> Result {
        context.put(Context::top().map_or(CUcontext::NULL, Context::handle))
    }

    pub fn cuCtxGetDevice(self, device: Out<CUdevice>) -> Result {
        self.cuCtxGetDevice_v2(device, CUcontext::NULL)
    }

    pub fn cuCtxGetDevice_v2(self, device: Out<CUdevice>, context: CUcontext) -> Result {
        device.put(Context::find_or_top(context)?.device().ordinal())
    }

    pub fn cuCtxGetApiVersion(self, context: CUcontext, version: Out<u32>) -> Result {
        let context =
            Context::find_or_top(context)?.active().map_err(|error| error.with_code(CUDA_ERROR_INVALID_CONTEXT))?;
        version.put(context.api() as u32)
    }

    pub fn cuCtxGetId(self, context: CUcontext, id: Out<u64>) -> Result {
        id.put(Context::find_or_top(context)?.active()?.own_id().0)
    }

    pub fn cuCtxGetFlags(self, flags: Out<u32>) -> Result {
        flags.put(Context::find_or_top(CUcontext::NULL)?.existing()?.effective_flags())
    }

    pub fn cuCtxSetFlags(self, flags: u32) -> Result {
        Context::find_or_top(CUcontext::NULL)?.active()?.set_flags(flags)
    }

    pub fn cuCtxSynchronize(self) -> Result {
        self.context()?.synchronize()
    }

    pub fn cuCtxSynchronize_v2(self, context: CUcontext) -> Result {
        self.driver()?.check()?;
        Context::find_or_top(context)?.synchronize()
    }

    pub fn cuCtxGetLimit(self, value: Out<usize>, limit: CUlimit) -> Result {
        value.put(self.context()?.limit(limit)?)
    }

    pub fn cuCtxSetLimit(self, limit: CUlimit, value: usize) -> Result {
        self.context()?.set_limit(limit, value)
    }

    pub fn cuCtxGetCacheConfig(self, config: Out<CUfunc_cache>) -> Result {
        config.put(self.context()?.settings().cache)
    }

    pub fn cuCtxSetCacheConfig(self, config: CUfunc_cache) -> Result {
        self.context()?.set_cache_preference(config)
    }

    pub fn cuCtxGetSharedMemConfig(self, config: Out<CUsharedconfig>) -> Result {
        self.context()?;
        config.put(CU_SHARED_MEM_CONFIG_FOUR_BYTE_BANK_SIZE)
    }

    pub fn cuCtxSetSharedMemConfig(self, config: CUsharedconfig) -> Result {
        self.context()?;
        require(config.name().is_some(), "unknown bank size")
    }

    pub fn cuCtxResetPersistingL2Cache(self) -> Result {
        self.context().map(drop)
    }

    pub fn cuCtxGetStreamPriorityRange(self, least: Option<Out<i32>>, greatest: Option<Out<i32>>) -> Result {
        let priorities = &self.context()?.capabilities().priorities;
        write_optional(&least, *priorities.end());
        write_optional(&greatest, *priorities.start());
        Ok(())
    }

    pub fn cuCtxGetExecAffinity(self, affinity: Out<CUexecAffinityParam>, kind: CUexecAffinityType) -> Result {
        let count = CUexecAffinitySmCount { val: self.context()?.capabilities().multiprocessors };
        if kind != CU_EXEC_AFFINITY_TYPE_SM_COUNT {
            return Err(Error::new(CUDA_ERROR_UNSUPPORTED_EXEC_AFFINITY, "unknown kind of affinity"));
        }
        affinity.put(CUexecAffinityParam { type_: kind, param: CUexecAffinityParam_v1_param { smCount: count } })
    }

    pub fn cuDevicePrimaryCtxRetain(self, context: Out<CUcontext>, device: &'static Device) -> Result {
        context.put(self.primary(device)?.retain()?.handle())
    }

    /// The first form forgives one release too many.
    pub fn cuDevicePrimaryCtxRelease(self, device: &'static Device) -> Result {
        self.primary(device)?.release().or(Ok(()))
    }

    /// The first form also forgets who retained the context. The runtime relies on that.
    pub fn cuDevicePrimaryCtxReset(self, device: &'static Device) -> Result {
        self.primary(device)?.forget_retains();
        self.cuDevicePrimaryCtxReset_v2(device)
    }

    pub fn cuDevicePrimaryCtxRelease_v2(self, device: &'static Device) -> Result {
        self.primary(device)?.release()
    }

    pub fn cuDevicePrimaryCtxReset_v2(self, device: &'static Device) -> Result {
        self.primary(device)?.reset();
        Ok(())
    }

    pub fn cuDevicePrimaryCtxSetFlags(self, device: &'static Device, flags: u32) -> Result {
        if self.primary(device)?.context().is_active() {
            return Err(Error::new(CUDA_ERROR_PRIMARY_CONTEXT_ACTIVE, "the primary context has already started"));
        }
        self.cuDevicePrimaryCtxSetFlags_v2(device, flags)
    }

    pub fn cuDevicePrimaryCtxSetFlags_v2(self, device: &'static Device, flags: u32) -> Result {
        self.primary(device)?.set_flags(flags)
    }

    pub fn cuDevicePrimaryCtxGetState(self, device: &'static Device, flags: Out<u32>, active: Out<i32>) -> Result {
        let context = self.primary(device)?.context();
        flags.write(context.flags());
        active.put(context.is_active().into())
    }
}
