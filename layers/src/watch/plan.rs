//! What an entry point does and how to read its arguments, worked out from the table at its first call.
//!
//! C's types leave out which pointers are arrays, which integers are flags and which member of a union is in use. The
//! API's names are regular enough to tell.

use std::sync::OnceLock;

use cuda_types::shape::{Constants, Field, Shape, Shaped};
use cuda_types::*;

use super::SIGNATURES;
use crate::api::ROWS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Launch,
    Graph,
    Copy,
    Fill,
    Prefetch,
    HostFunction,
    /// It tells the program that work has finished.
    Wait,
    Start,
    NameKernel,
    Unload,
    BeginCapture,
    EndCapture,
    Other,
}

impl Role {
    fn of(base: &str) -> Self {
        match base {
            "cuLaunchKernel" | "cuLaunchKernelEx" | "cuLaunchCooperativeKernel" => Self::Launch,
            "cuLaunch" | "cuLaunchGrid" | "cuLaunchGridAsync" => Self::Launch,
            "cuGraphLaunch" => Self::Graph,
            "cuMemPrefetchAsync" | "cuMemPrefetchBatchAsync" => Self::Prefetch,
            "cuLaunchHostFunc" | "cuStreamAddCallback" => Self::HostFunction,
            "cuCtxSynchronize" | "cuStreamSynchronize" | "cuEventSynchronize" => Self::Wait,
            "cuStreamQuery" | "cuEventQuery" => Self::Wait,
            "cuInit" => Self::Start,
            "cuModuleGetFunction" | "cuLibraryGetKernel" | "cuKernelGetFunction" => Self::NameKernel,
            "cuModuleUnload" | "cuLibraryUnload" => Self::Unload,
            _ if base.starts_with("cuMemcpy") => Self::Copy,
            _ if base.starts_with("cuMemset") => Self::Fill,
            _ if base.starts_with("cuStreamBegin") => Self::BeginCapture,
            _ if base.starts_with("cuStreamEndCapture") => Self::EndCapture,
            _ => Self::Other,
        }
    }

    /// Whether it gives a stream something that takes time.
    pub fn is_work(self) -> bool {
        matches!(self, Self::Launch | Self::Graph | Self::Copy | Self::Fill | Self::Prefetch | Self::HostFunction)
    }
}

pub struct Plan {
    pub row: usize,
    pub entry: &'static EntryPoint,
    pub role: Role,
    pub has_stream: bool,
    pub parameters: Vec<Member>,
}

impl Plan {
    #[inline]
    pub fn of(row: usize) -> &'static Self {
        static PLANS: [OnceLock<Box<Plan>>; ROWS] = [const { OnceLock::new() }; ROWS];
        PLANS[row].get_or_init(|| {
            let entry = &ENTRY_POINTS[row];
            let has_stream = SIGNATURES[row].iter().any(|parameter| parameter.spelling == "CUstream");
            let parameters = members(SIGNATURES[row], Some(entry.base));
            Box::new(Self { row, entry, role: Role::of(entry.base), has_stream, parameters })
        })
    }
}

/// A parameter or a field.
pub struct Member {
    pub name: &'static str,
    /// A parameter's index, or a field's offset.
    pub place: usize,
    pub bytes: usize,
    pub kind: Kind,
}

/// How to show a value. A `count` or a `tag` is the index of another member.
pub enum Kind {
    Unsigned,
    Signed,
    Float,
    /// A handle, or a pointer that is not followed.
    Opaque,
    DeviceAddress,
    Kernel,
    /// The pointers to a launch's arguments, whose sizes the kernel knows.
    KernelArguments,
    Enumeration(Constants),
    Flags(Constants),
    Bytes,
    Text {
        is_const: bool,
        count: Option<usize>,
    },
    Pointer {
        is_const: bool,
        count: Option<usize>,
        to: Box<Member>,
    },
    Array(Box<Member>),
    Record(Vec<Member>),
    Union {
        tag: usize,
        arms: Vec<(u32, Member)>,
    },
}

/// Each count, and the arrays beside it that have so many elements.
const COUNTS: &[(&str, &[&str])] = &[
    ("accessDescCount", &["accessDescs"]),
    ("count", &["capabilities", "cliqueInfo", "desc", "dptrs", "dsts", "map", "mapInfoList", "operations"]),
    ("count", &["paramArray", "paramsArray", "resources", "sizes", "srcs"]),
    ("cudaDeviceCount", &["pCudaDevices"]),
    ("len", &["name", "pciBusId"]),
    ("nbGroups", &["groupParams", "result"]),
    ("nbResources", &["resources"]),
    ("numAttributes", &["attributes", "data", "dataSizes"]),
    ("numAttrs", &["attrs", "attrsIdxs"]),
    ("numDependencies", &["dependencies", "dependencyData", "edgeData", "from", "to"]),
    ("numDependentNodes", &["dependentNodes", "edgeData"]),
    ("numDevices", &["launchParamsList"]),
    ("numEdges", &["edgeData", "from", "to"]),
    ("numExtSems", &["extSemArray", "paramsArray"]),
    ("numFunctions", &["functions"]),
    ("numJitOptions", &["jitOptions", "jitOptionsValues"]),
    ("numKernels", &["kernels"]),
    ("numLibraryOptions", &["libraryOptions", "libraryOptionValues"]),
    ("numNodes", &["nodes"]),
    ("numOps", &["opList"]),
    ("numOptions", &["options", "optionValues"]),
    ("numParams", &["paramsArray"]),
    ("numPrefetchLocs", &["prefetchLocs", "prefetchLocIdxs"]),
    ("numRootNodes", &["rootNodes"]),
    ("tensorRank", &["boxDim", "elementStrides", "globalDim"]),
];

/// Arrays whose length no parameter gives.
const UNCOUNTED: [&str; 4] = ["extra", "globalStrides", "pixelBoxLowerCorner", "pixelBoxUpperCorner"];

macro_rules! defined {
    ($($name:ident)*) => { &Shape::Enumeration(&[$((stringify!($name), $name)),*]) };
}

/// The constants for an entry point's parameter `flags`.
fn flags_of(base: &str) -> Option<&'static Shape> {
    Some(match base {
        "cuCtxCreate" | "cuCtxSetFlags" | "cuDevicePrimaryCtxSetFlags" => CUctx_flags::SHAPE,
        "cuStreamCreate" | "cuStreamCreateWithPriority" | "cuGreenCtxStreamCreate" => CUstream_flags::SHAPE,
        "cuEventCreate" => CUevent_flags::SHAPE,
        "cuEventRecordWithFlags" => CUevent_record_flags::SHAPE,
        "cuStreamWaitEvent" => CUevent_wait_flags::SHAPE,
        "cuMemAllocManaged" | "cuStreamAttachMemAsync" => CUmemAttach_flags::SHAPE,
        "cuIpcOpenMemHandle" => CUipcMem_flags::SHAPE,
        "cuGetProcAddress" => CUdriverProcAddress_flags::SHAPE,
        "cuGraphInstantiateWithFlags" => CUgraphInstantiate_flags::SHAPE,
        "cuStreamWaitValue32" | "cuStreamWaitValue64" => CUstreamWaitValue_flags::SHAPE,
        "cuStreamWriteValue32" | "cuStreamWriteValue64" => CUstreamWriteValue_flags::SHAPE,
        "cuMemHostAlloc" => defined!(CU_MEMHOSTALLOC_PORTABLE CU_MEMHOSTALLOC_DEVICEMAP CU_MEMHOSTALLOC_WRITECOMBINED),
        "cuMemHostRegister" => defined!(
            CU_MEMHOSTREGISTER_PORTABLE CU_MEMHOSTREGISTER_DEVICEMAP CU_MEMHOSTREGISTER_IOMEMORY
            CU_MEMHOSTREGISTER_READ_ONLY
        ),
        _ => return None,
    })
}

fn is_padding(field: &Field) -> bool {
    ["reserved", "pad", "_", "asBytes"].iter().any(|start| field.name.starts_with(start))
}

/// The parameters of the entry point `base`, or else the fields of a struct.
fn members(fields: &[Field], base: Option<&str>) -> Vec<Member> {
    let shown: Vec<&Field> = fields.iter().filter(|field| fields.len() == 1 || !is_padding(field)).collect();
    let member = |(index, field): (usize, &&Field)| {
        let counts = COUNTS.iter().filter(|(_, arrays)| arrays.contains(&field.name));
        let count = counts.filter_map(|(count, _)| shown.iter().position(|other| other.name == *count)).next();
        let tag = shown[..index].iter().enumerate().rev().find_map(|(tag, other)| match other.shape {
            Shape::Enumeration(constants) => Some((tag, *constants)),
            _ => None,
        });
        let flags = base.filter(|_| field.name.eq_ignore_ascii_case("flags")).and_then(flags_of);
        let kind = match (field.shape, flags, tag) {
            (_, Some(Shape::Enumeration(constants)), _) => Kind::Flags(constants),
            (Shape::Record { is_union: true, fields, .. }, _, Some((tag, constants))) => union(fields, tag, constants),
            (Shape::Pointer { .. }, ..) if base.is_some() && field.name == "kernelParams" => Kind::KernelArguments,
            (Shape::Pointer { .. }, ..) if UNCOUNTED.contains(&field.name) => Kind::Opaque,
            (shape, ..) => kind(shape, field.spelling, count, base.is_some()),
        };
        let place = if base.is_some() { index } else { field.offset };
        Member { name: field.name.trim_end_matches('_'), place, bytes: field.shape.bytes(), kind }
    };
    shown.iter().enumerate().map(member).collect()
}

/// A pointer without a count is followed only if it is a parameter, since no other is known to be good.
fn kind(shape: &Shape, spelling: &str, count: Option<usize>, is_parameter: bool) -> Kind {
    let inner = |shape: &Shape, is_text| {
        Box::new(Member { name: "", place: 0, bytes: shape.bytes(), kind: kind(shape, spelling, None, is_text) })
    };
    let is_text = spelling.ends_with("c_char");
    match *shape {
        Shape::Unsigned(_) if spelling.contains("CUdeviceptr") => Kind::DeviceAddress,
        Shape::Unsigned(_) if spelling.contains("Handle") || spelling.contains("Object") => Kind::Opaque,
        Shape::Unsigned(_) => Kind::Unsigned,
        Shape::Signed(_) => Kind::Signed,
        Shape::Float => Kind::Float,
        Shape::Handle if spelling.ends_with("CUfunction") || spelling.ends_with("CUkernel") => Kind::Kernel,
        Shape::Void | Shape::Handle => Kind::Opaque,
        Shape::Enumeration(constants) => Kind::Enumeration(constants),
        Shape::Pointer { is_const, to } => match to() {
            _ if !is_parameter && count.is_none() => Kind::Opaque,
            Shape::Void => Kind::Opaque,
            // A buffer of unknown length may hold anything.
            to if is_text && to.bytes() == 1 && !is_const && count.is_none() => Kind::Opaque,
            to if is_text && to.bytes() == 1 => Kind::Text { is_const, count },
            to => Kind::Pointer { is_const, count, to: inner(to, is_text) },
        },
        Shape::Array { of, .. } if of.bytes() == 1 || spelling.contains("cuuint64_t") => Kind::Bytes,
        Shape::Array { of, .. } => Kind::Array(inner(of, false)),
        Shape::Record { is_union: true, .. } => Kind::Bytes,
        Shape::Record { fields, .. } => Kind::Record(members(fields, None)),
    }
}

/// Gives each value of the tag the member that is most like its name, or else a first member that is a plain number.
fn union(fields: &'static [Field], tag: usize, constants: Constants) -> Kind {
    let names: Vec<String> = constants.iter().map(|(name, _)| name.replace('_', "").to_lowercase()).collect();
    let is_shared = |length: &usize| names.iter().all(|name| name.get(..*length) == names[0].get(..*length));
    let shared = (0..names[0].len()).take_while(is_shared).last().unwrap_or(0);
    let arm = |name: &str| {
        let is_like = |field: &&Field| {
            let member = field.name.to_lowercase();
            !is_padding(field) && (name.contains(&member) || member.starts_with(name))
        };
        let plain = fields.first().filter(|field| matches!(field.shape, Shape::Signed(_) | Shape::Unsigned(_)));
        let field = fields.iter().filter(is_like).max_by_key(|field| field.name.len()).or(plain)?;
        members(std::slice::from_ref(field), None).pop()
    };
    let arms = names.iter().zip(constants).filter_map(|(name, (_, value))| Some((*value, arm(&name[shared..])?)));
    Kind::Union { tag, arms: arms.collect() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_parameter_of_every_entry_point_has_a_member() {
        for (row, signature) in SIGNATURES.iter().enumerate() {
            assert_eq!(Plan::of(row).parameters.len(), signature.len(), "{}", ENTRY_POINTS[row].symbol);
        }
    }

    #[test]
    fn work_names_its_stream_as_expected() {
        for plan in (0..ROWS).map(Plan::of).filter(|plan| plan.role.is_work() && plan.has_stream) {
            let names = ["hStream", "stream"];
            assert!(plan.parameters.iter().any(|member| names.contains(&member.name)), "{}", plan.entry.symbol);
        }
    }
}
