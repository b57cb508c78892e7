//! The functions that a program declares and the driver defines.

use super::{Context, Result, invalid, unsupported};
use crate::Type::{self, B32, B64};
use crate::{Access, Op, Routine, Space, Value, Values};

struct Provided {
    name: &'static str,
    params: &'static [Type],
    results: &'static [Type],
    op: Op,
}

const fn routine(name: &'static str, params: &'static [Type], results: &'static [Type], routine: Routine) -> Provided {
    Provided { name, params, results, op: Op::Routine(routine) }
}

const PROVIDED: &[Provided] = &[
    routine("vprintf", &[B64, B64], &[B32], Routine::Print),
    routine("__assertfail", &[B64, B64, B32, B64, B64], &[], Routine::AssertFail),
    routine("malloc", &[B64], &[B64], Routine::Allocate),
    routine("free", &[B64], &[], Routine::Free),
    // The handle of a graph's condition is the address of its value.
    Provided {
        name: "cudaGraphSetConditional",
        params: &[B64, B32],
        results: &[],
        op: Op::Store(Access { space: Space::Global, order: crate::Order::Relaxed }),
    },
];

pub(super) fn provides(name: &str) -> bool {
    PROVIDED.iter().any(|function| function.name == name)
}

pub(super) fn call(cx: &mut Context, name: &str, arguments: &[Value], returns: &[Type]) -> Result<Values> {
    let Some(function) = PROVIDED.iter().find(|function| function.name == name) else {
        // These are the names in NVIDIA's device runtime, which is left out of the link.
        return Err(if name.starts_with("cuda") || name.starts_with("__cuda") {
            unsupported(format!("dynamic parallelism (a call to `{name}` from device code)"))
        } else {
            invalid(format!("the function `{name}` is defined nowhere"))
        });
    };
    if cx.function.types(arguments)[..] != *function.params || returns != function.results {
        return Err(invalid(format!("`{name}` is declared with the wrong parameters or results")));
    }
    Ok(cx.emit(function.op, arguments, returns))
}
