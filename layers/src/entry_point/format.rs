//! How each parameter and field is to be shown, worked out from its C type and its name.
//!
//! C's types leave out which pointers are arrays, which integers are flags and which member of a union is in use. The
//! API's names are regular enough to tell. A wrong guess here only makes a trace less informative.

use cuda_types::shape::{Constants, Field, Shape, Shaped};
use cuda_types::*;

/// A parameter or a field.
pub struct Member {
    pub name: &'static str,
    /// A parameter's index, or a field's offset.
    pub position: usize,
    pub bytes: usize,
    pub format: Format,
}

/// How to show a value. A `count` or a `tag` is the index of a sibling member.
pub enum Format {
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
    Struct(Vec<Member>),
    Union {
        tag: usize,
        /// The member that each value of the tag selects.
        arms: Vec<(u32, Member)>,
    },
}

/// The name of each count, and the names of the sibling arrays that have so many elements.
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

/// Flags that the header defines as macros, in the form of an enum.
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

/// The parameters of the entry point `base`.
pub fn parameters(signature: &[Field], base: &str) -> Vec<Member> {
    members(signature, Some(base))
}

fn struct_members(fields: &[Field]) -> Vec<Member> {
    members(fields, None)
}

/// `entry_point` is the base name of the function whose parameters these are, if they are not a struct's fields.
fn members(fields: &[Field], entry_point: Option<&str>) -> Vec<Member> {
    let shown: Vec<&Field> = fields.iter().filter(|field| fields.len() == 1 || !is_padding(field)).collect();
    let member = |(index, field): (usize, &&Field)| Member {
        name: field.name.trim_end_matches('_'),
        position: if entry_point.is_some() { index } else { field.offset },
        bytes: field.shape.bytes(),
        format: format_of_member(&shown, index, entry_point),
    };
    shown.iter().enumerate().map(member).collect()
}

fn format_of_member(siblings: &[&Field], index: usize, entry_point: Option<&str>) -> Format {
    let field = siblings[index];
    if field.name.eq_ignore_ascii_case("flags")
        && let Some(Shape::Enumeration(constants)) = entry_point.and_then(flags_of)
    {
        return Format::Flags(constants);
    }
    // A union's tag is the nearest enum before it.
    if let Shape::Record { is_union: true, fields, .. } = field.shape
        && let Some((tag, constants)) = last_enumeration(&siblings[..index])
    {
        return tagged_union(fields, tag, constants);
    }
    let is_parameter = entry_point.is_some();
    match field.shape {
        Shape::Pointer { .. } if is_parameter && field.name == "kernelParams" => Format::KernelArguments,
        Shape::Pointer { .. } if UNCOUNTED.contains(&field.name) => Format::Opaque,
        shape => format_of_type(shape, field.spelling, count_of(field, siblings), is_parameter),
    }
}

fn last_enumeration(fields: &[&Field]) -> Option<(usize, Constants)> {
    fields.iter().enumerate().rev().find_map(|(index, field)| match field.shape {
        Shape::Enumeration(constants) => Some((index, *constants)),
        _ => None,
    })
}

/// The index of the sibling that gives the length of `array`.
fn count_of(array: &Field, siblings: &[&Field]) -> Option<usize> {
    let mut counts = COUNTS.iter().filter(|(_, arrays)| arrays.contains(&array.name));
    counts.find_map(|(count, _)| siblings.iter().position(|sibling| sibling.name == *count))
}

/// A pointer without a count is followed only if `is_followable`: only a parameter, or a string that a parameter points
/// to, is known to be valid.
fn format_of_type(shape: &Shape, spelling: &str, count: Option<usize>, is_followable: bool) -> Format {
    let element = |shape: &Shape, is_followable| {
        let format = format_of_type(shape, spelling, None, is_followable);
        Box::new(Member { name: "", position: 0, bytes: shape.bytes(), format })
    };
    let is_text = spelling.ends_with("c_char");
    match *shape {
        Shape::Unsigned(_) if spelling.contains("CUdeviceptr") => Format::DeviceAddress,
        Shape::Unsigned(_) if spelling.contains("Handle") || spelling.contains("Object") => Format::Opaque,
        Shape::Unsigned(_) => Format::Unsigned,
        Shape::Signed(_) => Format::Signed,
        Shape::Float => Format::Float,
        Shape::Handle if spelling.ends_with("CUfunction") || spelling.ends_with("CUkernel") => Format::Kernel,
        Shape::Void | Shape::Handle => Format::Opaque,
        Shape::Enumeration(constants) => Format::Enumeration(constants),
        Shape::Pointer { .. } if !is_followable && count.is_none() => Format::Opaque,
        Shape::Pointer { is_const, to } => match to() {
            Shape::Void => Format::Opaque,
            // A buffer of unknown length may hold anything.
            to if is_text && to.bytes() == 1 && !is_const && count.is_none() => Format::Opaque,
            to if is_text && to.bytes() == 1 => Format::Text { is_const, count },
            to => Format::Pointer { is_const, count, to: element(to, is_text) },
        },
        Shape::Array { of, .. } if of.bytes() == 1 || spelling.contains("cuuint64_t") => Format::Bytes,
        Shape::Array { of, .. } => Format::Array(element(of, false)),
        Shape::Record { is_union: true, .. } => Format::Bytes,
        Shape::Record { fields, .. } => Format::Struct(struct_members(fields)),
    }
}

/// Pairs each value of the tag with a member by name. For example, the constants of `CUresourcetype` share the prefix
/// `CU_RESOURCE_TYPE_`, and what is left of `CU_RESOURCE_TYPE_PITCH2D` is the name of the member `pitch2D`.
fn tagged_union(fields: &'static [Field], tag: usize, constants: Constants) -> Format {
    let names: Vec<String> = constants.iter().map(|(name, _)| name.replace('_', "").to_lowercase()).collect();
    let is_common_prefix = |length: &usize| names.iter().all(|name| name.get(..*length) == names[0].get(..*length));
    let prefix = (0..names[0].len()).take_while(is_common_prefix).last().unwrap_or(0);

    let mut arms = Vec::new();
    for (name, (_, value)) in names.iter().zip(constants) {
        if let Some(field) = field_named_like(fields, &name[prefix..])
            && let Some(member) = struct_members(std::slice::from_ref(field)).pop()
        {
            arms.push((*value, member));
        }
    }
    Format::Union { tag, arms }
}

/// The field with the longest name that is like `name`, or else a first field that is a plain integer.
fn field_named_like<'a>(fields: &'a [Field], name: &str) -> Option<&'a Field> {
    let is_like = |field: &&Field| {
        let member = field.name.to_lowercase();
        !is_padding(field) && (name.contains(&member) || member.starts_with(name))
    };
    let integer = fields.first().filter(|field| matches!(field.shape, Shape::Signed(_) | Shape::Unsigned(_)));
    fields.iter().filter(is_like).max_by_key(|field| field.name.len()).or(integer)
}
