//! Calls any entry point that is a query, with any arguments of the right types. It may refuse, but not crash or panic.

use std::sync::LazyLock;

use cuda_types::*;

use super::driver;
use super::model::{Model, RARE};

/// Gives the value of an argument, from the name of its type.
type Arguments<'a> = &'a mut dyn FnMut(&str) -> u64;
type Query = (&'static str, unsafe fn(Arguments) -> CUresult);

/// Room for the largest record, and for as many items as a count can ask for.
const SCRATCH_WORDS: usize = 512;

macro_rules! table {
    ($($symbol:ident $columns:tt ($($parameter:ident: $ty:ty),*);)*) => {
        vec![$((stringify!($symbol), (|_next| {
            // SAFETY: queries take only numbers, handles, records of numbers and pointers, and `_next` gives a valid
            // value of each type.
            unsafe { driver::$symbol($(std::mem::transmute_copy::<[u64; 8], $ty>(&[_next(stringify!($ty)); 8])),*) }
        }) as unsafe fn(Arguments) -> CUresult)),*]
    };
}

static QUERIES: LazyLock<Vec<Query>> = LazyLock::new(|| {
    let mut all: Vec<Query> = entry_points!(table);
    // Asking for a handle for other processes changes how memory is mapped.
    all.retain(|(name, _)| (name.contains("Get") || name.contains("Query")) && !name.contains("Ipc"));
    all
});

impl Model<'_> {
    pub fn query(&mut self) -> Option<()> {
        let (name, call) = QUERIES[(self.below(256) << 8 | self.below(256)) % QUERIES.len()];
        let mut scratch = Vec::new();
        // SAFETY: each pointer is null, a string or scratch that outlives the call.
        let result = unsafe { call(&mut |ty| self.argument(ty, &mut scratch).unwrap_or(0)) };
        assert!(result.name().is_some() && result != CUDA_ERROR_UNKNOWN, "{name} gave {result:?}");
        Some(())
    }

    /// The bits of an argument of the named type. A pointer leads into `scratch`.
    fn argument(&mut self, ty: &str, scratch: &mut Vec<Vec<u64>>) -> Option<u64> {
        let choice = self.below(256) as u64;
        Some(match ty {
            _ if ty.starts_with('*') && choice >= RARE as u64 => 0,
            "*const c_char" => [c"mix", c"seven", c"cuInit", c""][choice as usize % 4].as_ptr() as u64,
            _ if ty.starts_with('*') => {
                // It may be a count, or the first of some attributes.
                let is_number = ty.ends_with("usize") || ty.ends_with("32") || ty.ends_with("attribute");
                let mut words = vec![0; SCRATCH_WORDS];
                words[0] = if is_number { choice % 24 } else { 0 };
                scratch.push_mut(words).as_mut_ptr() as u64
            }
            "CUdeviceptr" => {
                self.pick(|model| &model.buffers).map(|at| self.buffers[at].handle + choice % 4 * choice)?
            }
            "CUstream" => self.pick(|model| &model.streams).map(|at| self.streams[at].handle.0)? as u64,
            "CUevent" => self.pick(|model| &model.events).map(|at| self.events[at].handle.0)? as u64,
            "CUmodule" => self.pick(|model| &model.modules).map(|at| self.modules[at].handle.0)? as u64,
            "CUfunction" | "CUkernel" => self.pick(|model| &model.modules).map(|at| self.modules[at].state.0)? as u64,
            "CUgraph" => self.pick(|model| &model.graphs).map(|at| self.graphs[at].handle.0)? as u64,
            "CUgraphNode" => self.pick(|model| &model.graphs).and_then(|at| self.last_node(at))?.0 as u64,
            "CUgraphExec" => self.pick(|model| &model.executables).map(|at| self.executables[at].handle.0)? as u64,
            // Rarely a device that does not exist.
            "CUdevice" => choice / RARE as u64,
            _ => choice,
        })
    }
}
