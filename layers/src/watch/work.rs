//! What a call has given a stream to do, read from its arguments in whichever of the many forms it has.

use cuda_types::*;

use super::Call;
use super::plan::Role;
use super::values::Values;
use crate::DRIVER;
use crate::api::call;

#[derive(Clone, Copy)]
pub enum Work {
    /// The oldest forms of a launch have no shape among their arguments.
    Kernel {
        name: &'static str,
        grid_and_block: Option<[u64; 6]>,
    },
    Graph(u64),
    Copy {
        from_host: bool,
        to_host: bool,
        bytes: u64,
    },
    Fill {
        bytes: u64,
    },
    Prefetch,
    HostFunction,
}

impl Work {
    /// The call has succeeded.
    pub fn of(call: &Call) -> Self {
        let (arguments, base) = (call.arguments, call.plan.entry.base);
        match call.plan.role {
            Role::Launch => {
                let shape = arguments.record("config").unwrap_or(arguments);
                let grid_and_block = shape.numbers_from("gridDimX");
                Self::Kernel { name: call.kernel.map_or("kernel", |kernel| kernel.name()), grid_and_block }
            }
            Role::Graph => Self::Graph(arguments.number("hGraphExec").or(arguments.number("hGraph")).unwrap_or(0)),
            Role::Copy => copy(base, arguments),
            Role::Fill => {
                let element = if base.contains("D32") { 4 } else { 1 + u64::from(base.contains("D16")) };
                Self::Fill { bytes: product(arguments, &["N", "Width", "Height"]).saturating_mul(element) }
            }
            Role::Prefetch => Self::Prefetch,
            _ => Self::HostFunction,
        }
    }

    /// Safe between quotes.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Kernel { name, .. } => name,
            Self::Graph(_) => "Graph",
            Self::Copy { from_host: true, to_host: true, .. } => "Copy host to host",
            Self::Copy { from_host: true, to_host: false, .. } => "Copy host to device",
            Self::Copy { from_host: false, to_host: true, .. } => "Copy device to host",
            Self::Copy { from_host: false, to_host: false, .. } => "Copy device to device",
            Self::Fill { .. } => "Memset",
            Self::Prefetch => "Prefetch",
            Self::HostFunction => "Host function",
        }
    }

    pub fn category(&self) -> &'static str {
        match self {
            Self::Kernel { .. } => "kernel",
            Self::Graph(_) => "graph",
            Self::Copy { .. } | Self::Prefetch => "copy",
            Self::Fill { .. } => "memset",
            Self::HostFunction => "host",
        }
    }

    pub fn bytes(&self) -> Option<u64> {
        if let Self::Copy { bytes, .. } | Self::Fill { bytes } = self { Some(*bytes) } else { None }
    }

    pub fn reaches_host(&self) -> bool {
        matches!(self, Self::Copy { to_host: true, .. })
    }
}

/// The product of those of the named values that exist.
fn product(values: Values, names: &[&str]) -> u64 {
    names.iter().filter_map(|name| values.number(name)).fold(1, u64::saturating_mul)
}

fn is_host(address: u64) -> bool {
    let (mut attribute, mut kind) = (CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CUmemorytype(0));
    let mut place = (&raw mut kind).cast();
    call!(DRIVER.cuPointerGetAttributes(1, &mut attribute, &mut place, address));
    kind != CU_MEMORYTYPE_DEVICE
}

/// A batch counts as one copy, in the direction of its first.
fn copy(base: &str, arguments: Values) -> Work {
    let sum = |count: u64, bytes: &dyn Fn(usize) -> Option<u64>| {
        (0..count as usize).filter_map(bytes).fold(0, u64::saturating_add)
    };
    let ([from_host, to_host], bytes) =
        if let Some(bytes) = arguments.number("ByteCount").or_else(|| arguments.number("size")) {
            // Such as `HtoD`, if the name has a direction.
            let named = base.as_bytes().get("cuMemcpy".len()..).unwrap_or_default();
            let from_host = arguments.number("src").map_or(named.starts_with(b"Hto"), is_host);
            ([from_host, arguments.number("dst").map_or(named.get(1..4) == Some(b"toH"), is_host)], bytes)
        } else if let Some(copy) = arguments.record("pCopy") {
            let side = |(kind, address)| match CUmemorytype(copy.number(kind).unwrap_or(0) as u32) {
                CU_MEMORYTYPE_UNIFIED => copy.number(address).is_some_and(is_host),
                kind => kind == CU_MEMORYTYPE_HOST,
            };
            let sides = [("srcMemoryType", "srcDevice"), ("dstMemoryType", "dstDevice")].map(side);
            (sides, product(copy, &["WidthInBytes", "Height", "Depth"]))
        } else if let Some(count) = arguments.number("count").filter(|count| *count > 0) {
            let sides = ["srcs", "dsts"].map(|list| arguments.number_at(list, 0).is_some_and(is_host));
            (sides, sum(count, &|index| arguments.number_at("sizes", index)))
        } else if let Some(list) = ["opList", "op"].into_iter().find(|list| arguments.number(list).is_some()) {
            let count = arguments.number("numOps").unwrap_or(1);
            let operation = |index| (count > 0).then(|| arguments.record_at(list, index))?;
            let side = |name| {
                let operand = operation(0)?.record(name)?;
                let is_pointer = operand.number("type")? == u64::from(CU_MEMCPY_OPERAND_TYPE_POINTER.0);
                let address = operand.bytes(operand.members.last()?).first_chunk()?;
                Some(is_pointer && is_host(u64::from_ne_bytes(*address)))
            };
            let bytes = |index| Some(product(operation(index)?.record("extent")?, &["width", "height", "depth"]));
            (["src", "dst"].map(|name| side(name) == Some(true)), sum(count, &bytes))
        } else {
            ([false; 2], 0)
        };
    Work::Copy { from_host, to_host, bytes }
}
