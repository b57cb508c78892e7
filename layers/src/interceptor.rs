//! The top layer, which intercepts every call.
//!
//! The function that is made for each entry point only gathers the addresses of its arguments, so that it is quick to
//! compile. All else works from the entry point's [`Role`].

use std::mem::offset_of;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering;

use cuda_types::*;

use crate::api::{Api, Below};
use crate::call::InterceptedCall;
use crate::config::config;
use crate::driver::CallStream;
use crate::entry_point::role::WorkOperands;
use crate::entry_point::{Operand, Role};
use crate::memory::{cache, ledger};
use crate::timing::{self, OpenSpan};
use crate::trace::{self, BeginRecord};
use crate::work::DeviceWork;
use crate::{kernels, summary, sys};

static BELOW: Below = Below::new();

macro_rules! intercept_all {
    ($($symbol:ident $columns:tt ($($parameter:ident: $ty:ty),*);)*) => {
        static INTERCEPTORS: Api = Api { $($symbol),* };

        $(unsafe extern "system" fn $symbol($($parameter: $ty),*) -> CUresult {
            let arguments: &[*const u8] = &[$(&raw const $parameter as _),*];
            // SAFETY: the pointers are to this call's arguments, and the offset is this entry point's.
            let mut interception = unsafe { Interception::begin(offset_of!(Api, $symbol), arguments) };
            loop {
                // SAFETY: the function below has the same contract as this one, and gets the same arguments.
                let result = unsafe { (BELOW.$symbol)($($parameter),*) };
                if interception.end(result) {
                    return result;
                }
            }
        })*
    };
}

entry_points!(intercept_all);

pub fn install(api: &mut Api) {
    BELOW.set(api);
    *api = INTERCEPTORS;
}

/// What the layer keeps from before a call until after it.
struct Interception<'a> {
    call: InterceptedCall<'a>,
    span: Option<OpenSpan>,
    begin_record: Option<BeginRecord>,
    /// The stream whose capture this call is to end.
    capturing_stream: Option<CallStream>,
    is_retry: bool,
}

impl<'a> Interception<'a> {
    /// # Safety
    /// For `'a`, `arguments` point to the arguments of a call that keeps the contract of the entry point at `offset` in
    /// [`Api`].
    #[inline(never)]
    unsafe fn begin(offset: usize, arguments: &'a [*const u8]) -> Self {
        // SAFETY: `Api` has one pointer for each row, so this is the row that the arguments are for.
        let call = unsafe { InterceptedCall::new(offset / size_of::<usize>(), arguments) };
        let mut this = Self { call, span: None, begin_record: None, capturing_stream: None, is_retry: false };
        // A bug in a layer has printed its message, and is no reason to fail the program's call.
        _ = catch_unwind(AssertUnwindSafe(|| this.before()));
        this
    }

    /// Says whether the result stands. If not, the cache has given up its memory and the call is to be made again.
    #[inline(never)]
    fn end(&mut self, result: CUresult) -> bool {
        if result == CUDA_ERROR_OUT_OF_MEMORY && config().cache && !self.is_retry && cache::evict_all() {
            self.is_retry = true;
            return false;
        }
        _ = catch_unwind(AssertUnwindSafe(|| self.after(result)));
        true
    }

    fn before(&mut self) {
        if config().cache {
            self.prepare_cache();
        }
        if config().times_calls() {
            self.open_span();
            self.call.began = sys::now();
            self.begin_record = trace::begin_call(&self.call);
        }
    }

    fn after(&mut self, result: CUresult) {
        let role = &self.call.info().role;
        let has_succeeded = result == CUDA_SUCCESS;
        if config().times_calls() {
            self.report(result);
        }
        if config().cache {
            let has_not_begun = matches!(role, Role::BeginCapture) && !has_succeeded;
            if has_not_begun || self.capturing_stream.is_some_and(|stream| !stream.is_capturing()) {
                cache::count_captures(-1);
            }
        }
        if has_succeeded && let Role::Work { operands: WorkOperands::Launch { .. } | WorkOperands::Graph(_), .. } = role
        {
            for counter in &config().launch_counters {
                counter.fetch_add(1, Ordering::Relaxed);
            }
        }
    }

    /// Keeps the program from noticing the cache, through a freed address or through an invalidated capture.
    fn prepare_cache(&mut self) {
        for address in self.call.arguments().device_addresses() {
            cache::evict_containing(address);
        }
        match &self.call.info().role {
            Role::BeginCapture => cache::count_captures(1),
            Role::EndCapture { stream } => {
                self.capturing_stream = Some(self.stream(Some(stream))).filter(|stream| stream.is_capturing());
            }
            _ => {}
        }
    }

    /// Starts to time the work that the call gives a stream, if it gives any.
    fn open_span(&mut self) {
        let Role::Work { stream, operands } = &self.call.info().role else { return };
        let function = match operands {
            WorkOperands::Launch { function, .. } => self.call.arguments().read(function),
            _ => None,
        };
        self.call.kernel = function.and_then(kernels::find);
        self.span = timing::open_span(self.stream(stream.as_ref()), |context| {
            if let (Some(kernel), Some(function)) = (self.call.kernel, function) {
                // SAFETY: the program is launching this handle.
                unsafe { kernel.load(function, context) };
            }
        });
    }

    fn report(&mut self, result: CUresult) {
        let ended = sys::now();
        let info = self.call.info();
        let has_succeeded = result == CUDA_SUCCESS;
        let span = self.span.take().and_then(|span| span.close(has_succeeded));
        if has_succeeded {
            self.learn_from_success();
        }
        summary::count_call(info, result, ended - self.call.began);
        trace::end_call(&self.call, result, ended, span.as_ref().map(|span| span.id), self.begin_record);
        ledger::report_changes(|location, bytes| trace::memory(location, bytes, ended));

        if let Some(span) = span
            && let Role::Work { stream, operands } = &info.role
        {
            let work = DeviceWork::read(operands, &self.call);
            let has_waited = stream.is_none() && work.writes_host_memory();
            span.submit(work, self.call.began..ended, has_waited);
        } else if matches!(info.role, Role::Synchronize) && result != CUDA_ERROR_NOT_READY {
            timing::collect();
        }
    }

    fn learn_from_success(&mut self) {
        let arguments = self.call.arguments();
        match &self.call.info().role {
            Role::Init => timing::collect_at_exit(),
            Role::Work { operands: WorkOperands::Launch { function, .. }, .. } => {
                if let Some(function) = arguments.read(function) {
                    // SAFETY: the driver has just launched this handle.
                    self.call.kernel = Some(unsafe { kernels::on_launch(function, self.call.kernel) });
                }
            }
            Role::GetKernel { name, handle, is_of_library } => {
                if let (Some(name), Some(handle)) = (arguments.read(name), arguments.read(handle)) {
                    // SAFETY: the driver has just read the name as a C string.
                    unsafe { kernels::on_lookup(handle, name as *const c_char, *is_of_library) };
                }
            }
            Role::GetFunctionOfKernel { kernel, function } => {
                if let (Some(kernel), Some(function)) = (arguments.read(kernel), arguments.read(function)) {
                    kernels::on_function_of_kernel(kernel, function);
                }
            }
            Role::Unload => kernels::forget_all(),
            _ => {}
        }
    }

    /// The stream that `operand` names, or the default stream without one.
    fn stream(&self, operand: Option<&Operand>) -> CallStream {
        let handle = operand.and_then(|operand| self.call.arguments().read(operand));
        let stream = handle.map_or(CUstream::NULL, |handle| CUstream(handle as usize));
        // SAFETY: this is the stream of the call that is under way, and `self` does not outlive that.
        unsafe { CallStream::new(stream, self.call.info().entry.stream) }
    }
}
