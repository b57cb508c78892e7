//! The layer that every call passes.
//!
//! The function that is made for each entry point only gathers the addresses of its arguments, so that it is quick to
//! compile. All else works from the entry point's [`Plan`], which says what the arguments are and what the call does.

pub mod kernels;
pub mod plan;
pub mod spans;
pub mod values;
pub mod work;

use std::mem::offset_of;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering;

use cuda_types::shape::Field;
use cuda_types::*;

use crate::api::{Api, Below, ROWS, ask, call};
use crate::memory::{cache, ledger};
use crate::{contexts, summary, sys, trace, wanted};
use kernels::Kernel;
use plan::{Plan, Role};
use values::Values;
use work::Work;

static BELOW: Below = Below::new();

macro_rules! watched {
    ($($symbol:ident $columns:tt ($($parameter:ident: $ty:ty),*);)*) => {
        static SIGNATURES: [&[Field]; ROWS] = [$(&[$(field!($parameter: $ty, 0)),*]),*];

        static WATCHED: Api = Api { $($symbol),* };

        $(unsafe extern "system" fn $symbol($($parameter: $ty),*) -> CUresult {
            let arguments: &[*const u8] = &[$(&raw const $parameter as _),*];
            let mut watched = Call::begin(offset_of!(Api, $symbol), arguments);
            loop {
                let result = call!(BELOW.$symbol($($parameter),*));
                if watched.end(result) {
                    return result;
                }
            }
        })*
    };
}

entry_points!(watched);

pub fn install(api: &mut Api) {
    BELOW.set(api);
    *api = WATCHED;
}

/// A call that is under way.
pub struct Call<'a> {
    pub plan: &'static Plan,
    pub arguments: Values<'a>,
    pub began: u64,
    /// What a launch runs.
    pub kernel: Option<&'static Kernel>,
    span: Option<spans::Started>,
    unfinished: Option<trace::Unfinished>,
    /// Whether this call is to end a capture.
    was_capturing: bool,
    is_repeated: bool,
}

impl<'a> Call<'a> {
    /// `arguments` point to those of the entry point at `offset` in [`Api`].
    #[inline(never)]
    fn begin(offset: usize, arguments: &'a [*const u8]) -> Self {
        let plan = Plan::of(offset / size_of::<usize>());
        // SAFETY: the plan was made from the signature that the arguments have.
        let arguments = unsafe { Values::of_arguments(&plan.parameters, arguments) };
        let (began, kernel, span, unfinished, was_capturing, is_repeated) = Default::default();
        let mut call = Self { plan, arguments, began, kernel, span, unfinished, was_capturing, is_repeated };
        // A bug in a layer has printed its message, and is no reason to fail the program's call.
        _ = catch_unwind(AssertUnwindSafe(|| call.before()));
        call
    }

    /// Says whether the result stands. If not, the call is to be made again.
    #[inline(never)]
    fn end(&mut self, result: CUresult) -> bool {
        if result == CUDA_ERROR_OUT_OF_MEMORY && wanted().cache && !self.is_repeated && cache::empty() {
            self.is_repeated = true;
            return false;
        }
        _ = catch_unwind(AssertUnwindSafe(|| self.after(result)));
        true
    }

    fn before(&mut self) {
        if wanted().cache {
            self.arguments.device_addresses().for_each(cache::mention);
            match self.plan.role {
                Role::BeginCapture => cache::count_captures(1),
                Role::EndCapture => self.was_capturing = self.is_capturing(),
                _ => {}
            }
        }
        if wanted().times() {
            if self.plan.role == Role::Launch {
                self.kernel = kernels::find(self.function());
            }
            if self.plan.role.is_work() {
                let load = |context| self.kernel.into_iter().for_each(|kernel| kernel.load(self.function(), context));
                self.span = spans::start(self.stream(), load);
            }
            self.began = sys::now();
            self.unfinished = trace::entering(self);
        }
    }

    fn after(&mut self, result: CUresult) {
        let (role, succeeded) = (self.plan.role, result == CUDA_SUCCESS);
        if wanted().times() {
            self.report(result);
        }
        let has_ended = || self.was_capturing && !self.is_capturing();
        if wanted().cache && (role == Role::BeginCapture && !succeeded || has_ended()) {
            cache::count_captures(-1);
        }
        if succeeded && matches!(role, Role::Launch | Role::Graph) {
            wanted().launch_counters.iter().for_each(|counter| _ = counter.fetch_add(1, Ordering::Relaxed));
        }
    }

    fn report(&mut self, result: CUresult) {
        let (ended, succeeded) = (sys::now(), result == CUDA_SUCCESS);
        let stopped = self.span.take().and_then(|span| span.stop(succeeded));
        if succeeded {
            match self.plan.role {
                Role::Start => spans::collect_at_exit(),
                Role::Launch => self.kernel = Some(kernels::launched(self.function(), self.kernel)),
                Role::NameKernel => kernels::named(self.arguments),
                Role::Unload => kernels::forget(),
                _ => {}
            }
        }
        summary::count_call(self.plan, result, ended - self.began);
        trace::call(self, result, ended, stopped.as_ref().map(|span| span.id), self.unfinished);
        ledger::report_changes(|place, bytes| trace::memory(place, bytes, ended));
        if let Some(span) = stopped {
            let work = Work::of(self);
            let has_waited = !self.plan.has_stream && work.reaches_host();
            span.submit(work, [self.began, ended], has_waited);
        } else if self.plan.role == Role::Wait && result != CUDA_ERROR_NOT_READY {
            spans::collect();
        }
    }

    fn function(&self) -> u64 {
        self.arguments.number("f").unwrap_or(0)
    }

    /// The stream that the call works in.
    fn stream(&self) -> CUstream {
        let holder = self.arguments.record("config").unwrap_or(self.arguments);
        let stream = holder.number("hStream").or_else(|| holder.number("stream")).unwrap_or(0);
        contexts::explicit(CUstream(stream as usize), self.plan.entry.stream)
    }

    fn is_capturing(&self) -> bool {
        ask!(cuStreamIsCapturing(self.stream(), _)).is_some_and(|status| CU_STREAM_CAPTURE_STATUS_NONE != status)
    }
}
