//! The instructions that the runtime executes for both engines, a warp at a time.

use std::panic::{AssertUnwindSafe, catch_unwind};

use smallvec::SmallVec;
use understudy_backend::FaultKind;
use understudy_ir::{Function, Instruction, Op, Trap, Type, abi};

use super::call::Call;
use super::machine::{Machine, Outcome};
use super::row::{Row, lanes_of, with_lane};
use super::{access, routines, warp};

/// Takes the lanes, and rows of the site's arguments followed by its results. It may write results in idle lanes too.
pub type Handler = unsafe fn(&Machine, &Site, u32, &[Row]) -> Outcome;

pub struct Site {
    pub op: Op,
    pub args: SmallVec<[Type; 8]>,
    pub results: SmallVec<[Type; 8]>,
    pub line: u32,
    handler: Handler,
}

impl Site {
    pub fn new(function: &Function, inst: &Instruction) -> Site {
        let (args, results) = (function.types(&inst.args), function.types(&inst.results));
        let handler = match inst.op {
            Op::Intrinsic(_) => routine,
            Op::Warp(_) => warp::execute,
            op => access::handler(op, if results.is_empty() { &args[1..] } else { &results }),
        };
        Site { op: inst.op, args, results, line: inst.line, handler }
    }

    pub fn rows(&self) -> usize {
        self.args.len() + self.results.len()
    }

    /// # Safety
    /// `rows` must be of the site's types, with results apart from arguments, and the machine's guard must be running.
    #[inline]
    pub unsafe fn execute(&self, machine: &mut Machine, mask: u32, rows: &[Row]) -> Outcome {
        machine.line = self.line;
        // SAFETY: the caller's promise.
        unsafe { (self.handler)(machine, self, mask, rows) }?;
        machine.line = 0;
        Ok(())
    }
}

unsafe fn routine(machine: &Machine, site: &Site, mask: u32, rows: &[Row]) -> Outcome {
    let Op::Intrinsic(routine) = site.op else { unreachable!("this handler is for routines") };
    // SAFETY: the rows are those of the site.
    routines::call(routine, &mut unsafe { Call::new(machine, site, mask, rows) })
}

/// [`abi::Context::execute`]
pub unsafe extern "C" fn execute_for_compiled(machine: &mut Machine, site: u32, mask: u32, places: *const u32) {
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        let Some(site) = machine.sites.get(site as usize) else {
            let trap = Trap::ALL.iter().find(|&&trap| abi::trap_site(trap) == site).expect("the site exists");
            return Err(machine.trap(*trap, mask));
        };
        let first = machine.context.rows as *mut u8;
        let row = |index: usize| Row(first.wrapping_add(index * abi::LANE_VECTOR_BYTES as usize));
        // SAFETY: compiled code has put the site's arguments in these rows, names places within the stage, and runs
        // under the guard.
        unsafe {
            match site.rows() {
                ..=9 => site.execute(machine, mask, &std::array::from_fn::<_, 9, _>(row)[..site.rows()]),
                count => site.execute(machine, mask, &(0..count).map(row).collect::<SmallVec<[Row; 64]>>()),
            }?;
            if !places.is_null() {
                let stage = first.add(abi::BOUNCE_BUFFER as usize);
                with_lane!(site.results[0], T => for index in 0..site.results.len() {
                    let values = row(site.args.len() + index).lanes::<T>();
                    let place = |lane: usize| stage.add(*places.add(lane) as usize).cast::<T>().add(index);
                    lanes_of(mask).for_each(|lane| place(lane).write(values[lane]));
                });
            }
        }
        Ok(())
    }));
    if let Err(fault) =
        outcome.unwrap_or_else(|_| Err(machine.fault(FaultKind::LaunchFailed, None, "met a bug in Understudy")))
    {
        machine.fault = Some(fault);
        // SAFETY: compiled code runs under this guard, and its frames own nothing.
        unsafe { machine.guard.escape() }
    }
}
