//! The functions that a program declares and the driver defines.

use super::{Context, Result, invalid, unsupported};
use crate::Type::{self, B32, B64};
use crate::{Op, Routine, Value, Values};

/// Each function's name, parameters and results.
const PROVIDED: &[(&str, Routine, &[Type], &[Type])] = &[
    ("vprintf", Routine::Print, &[B64, B64], &[B32]),
    ("__assertfail", Routine::AssertFail, &[B64, B64, B32, B64, B64], &[]),
];

pub(super) fn provides(name: &str) -> bool {
    PROVIDED.iter().any(|function| function.0 == name)
}

pub(super) fn call(cx: &mut Context, name: &str, arguments: &[Value], returns: &[Type]) -> Result<Values> {
    let Some(&(_, routine, params, results)) = PROVIDED.iter().find(|function| function.0 == name) else {
        // These are the names in NVIDIA's device runtime, which is left out of the link.
        return Err(if name.starts_with("cuda") || name.starts_with("__cuda") {
            unsupported(format!("dynamic parallelism (a call to `{name}` from device code)"))
        } else {
            invalid(format!("the function `{name}` is defined nowhere"))
        });
    };
    if cx.function.types(arguments)[..] != *params || returns != results {
        return Err(invalid(format!("`{name}` is declared with the wrong parameters or results")));
    }
    Ok(cx.emit(Op::Routine(routine), arguments, results))
}
