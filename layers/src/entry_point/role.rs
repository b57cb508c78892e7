//! What an entry point means to the layers, with the operands that they read from its calls.

use super::operand::{MissingArgument, Operand, Signature};

pub enum Role {
    /// It gives a stream something that takes time.
    Work {
        /// Missing in a synchronous call and in the oldest launches, which use the default stream.
        stream: Option<Operand>,
        operands: WorkOperands,
    },
    /// It tells the program that work has finished.
    Synchronize,
    Init,
    /// It looks a kernel up by name, and writes its `handle`.
    GetKernel {
        name: Operand,
        handle: Operand,
        /// Whether the handle is a `CUkernel` rather than a `CUfunction`.
        is_of_library: bool,
    },
    /// It writes the `CUfunction` of a `CUkernel`.
    GetFunctionOfKernel {
        kernel: Operand,
        function: Operand,
    },
    Unload,
    BeginCapture,
    EndCapture {
        stream: Operand,
    },
    Other,
}

pub enum WorkOperands {
    Launch {
        function: Operand,
        /// The oldest forms of a launch have none among their arguments.
        dimensions: Option<LaunchDimensions<Operand>>,
    },
    Graph(Operand),
    Memcpy(MemcpyOperands),
    Memset {
        /// Their product is the number of elements.
        extents: Vec<Operand>,
        element_bytes: u64,
    },
    Prefetch,
    HostFunction,
}

#[derive(Clone, Copy)]
pub struct LaunchDimensions<T> {
    pub grid: [T; 3],
    pub block: [T; 3],
}

/// In a batch, all operands but `batch_size` have an element for each copy.
pub struct MemcpyOperands {
    pub source: MemcpySide,
    pub destination: MemcpySide,
    /// Their product is the number of bytes.
    pub extents: Vec<Operand>,
    pub batch_size: Option<Operand>,
}

/// How to tell whether one side of a copy is on the host.
pub enum MemcpySide {
    /// The entry point's name says so.
    Fixed { is_host: bool },
    /// The driver knows from the address.
    Unified { address: Operand },
    /// A `CUmemorytype` says so, or leaves it to the address.
    ByMemoryType { memory_type: Operand, address: Operand },
    /// A `CUmemcpy3DOperandType` says whether it is an array or an address.
    ByOperandType { operand_type: Operand, address: Operand },
}

impl Role {
    pub fn resolve(base: &str, signature: Signature) -> Result<Self, MissingArgument> {
        if let Some(operands) = work_operands(base, signature)? {
            return Ok(Self::Work { stream: stream_of_work(base, signature)?, operands });
        }
        let get_kernel = |handle, is_of_library| {
            Ok(Self::GetKernel { name: signature.operand("name")?, handle: signature.operand(handle)?, is_of_library })
        };
        Ok(match base {
            "cuCtxSynchronize" | "cuStreamSynchronize" | "cuEventSynchronize" => Self::Synchronize,
            "cuStreamQuery" | "cuEventQuery" => Self::Synchronize,
            "cuInit" => Self::Init,
            "cuModuleGetFunction" => get_kernel("*hfunc", false)?,
            "cuLibraryGetKernel" => get_kernel("*pKernel", true)?,
            "cuKernelGetFunction" => Self::GetFunctionOfKernel {
                kernel: signature.operand("kernel")?,
                function: signature.operand("*pFunc")?,
            },
            "cuModuleUnload" | "cuLibraryUnload" => Self::Unload,
            _ if base.starts_with("cuStreamBegin") => Self::BeginCapture,
            _ if base.starts_with("cuStreamEndCapture") => Self::EndCapture { stream: signature.operand("hStream")? },
            _ => Self::Other,
        })
    }
}

fn stream_of_work(base: &str, signature: Signature) -> Result<Option<Operand>, MissingArgument> {
    match base {
        "cuLaunch" | "cuLaunchGrid" => Ok(None),
        "cuLaunchKernelEx" => signature.operand("config->hStream").map(Some),
        _ if base.starts_with("cuMem") && !base.ends_with("Async") => Ok(None),
        _ => signature.operand("hStream").map(Some),
    }
}

/// `None` if the entry point gives a stream no work.
fn work_operands(base: &str, signature: Signature) -> Result<Option<WorkOperands>, MissingArgument> {
    let launch = |dimensions| Ok(WorkOperands::Launch { function: signature.operand("f")?, dimensions });
    Ok(Some(match base {
        "cuLaunchKernel" | "cuLaunchCooperativeKernel" => launch(Some(launch_dimensions("", signature)?))?,
        "cuLaunchKernelEx" => launch(Some(launch_dimensions("config->", signature)?))?,
        "cuLaunch" | "cuLaunchGrid" | "cuLaunchGridAsync" => launch(None)?,
        // The header gives the parameter another name in the per-thread form.
        "cuGraphLaunch" => WorkOperands::Graph(signature.operand("hGraph").or(signature.operand("hGraphExec"))?),
        "cuMemPrefetchAsync" | "cuMemPrefetchBatchAsync" => WorkOperands::Prefetch,
        "cuLaunchHostFunc" | "cuStreamAddCallback" => WorkOperands::HostFunction,
        _ => {
            if let Some(form) = base.strip_prefix("cuMemcpy") {
                WorkOperands::Memcpy(memcpy_operands(form.trim_end_matches("Async"), signature)?)
            } else if let Some(form) = base.strip_prefix("cuMemset") {
                memset_operands(form.trim_end_matches("Async"), signature)?
            } else {
                return Ok(None);
            }
        }
    }))
}

fn launch_dimensions(prefix: &str, signature: Signature) -> Result<LaunchDimensions<Operand>, MissingArgument> {
    let axes = |name| {
        let axis = |axis| signature.operand(&format!("{prefix}{name}{axis}"));
        Ok([axis('X')?, axis('Y')?, axis('Z')?])
    };
    Ok(LaunchDimensions { grid: axes("gridDim")?, block: axes("blockDim")? })
}

/// `form` is such as `D8` or `D2D32`.
fn memset_operands(form: &str, signature: Signature) -> Result<WorkOperands, MissingArgument> {
    let extents = signature.operands(if form.starts_with("D2D") { &["Width", "Height"] } else { &["N"] })?;
    let element_bytes = match form.trim_start_matches("D2") {
        "D32" => 4,
        "D16" => 2,
        _ => 1,
    };
    Ok(WorkOperands::Memset { extents, element_bytes })
}

/// `form` is what stands between `cuMemcpy` and any `Async`.
fn memcpy_operands(form: &str, signature: Signature) -> Result<MemcpyOperands, MissingArgument> {
    match form {
        "" => unified_memcpy(signature, "src", "dst", "ByteCount"),
        "WithAttributes" => unified_memcpy(signature, "src", "dst", "size"),
        "Batch" => {
            let batch_size = Some(signature.operand("count")?);
            Ok(MemcpyOperands { batch_size, ..unified_memcpy(signature, "*srcs", "*dsts", "*sizes")? })
        }
        "2D" | "2DUnaligned" => pitched_memcpy(signature, &["pCopy->WidthInBytes", "pCopy->Height"]),
        "3D" | "3DPeer" => pitched_memcpy(signature, &["pCopy->WidthInBytes", "pCopy->Height", "pCopy->Depth"]),
        "3DWithAttributes" => batch_op_memcpy(signature, "op"),
        "3DBatch" => {
            let batch_size = Some(signature.operand("numOps")?);
            Ok(MemcpyOperands { batch_size, ..batch_op_memcpy(signature, "opList")? })
        }
        // Such as `HtoD`, `AtoH` or `Peer`.
        _ => Ok(MemcpyOperands {
            source: MemcpySide::Fixed { is_host: form.starts_with("Hto") },
            destination: MemcpySide::Fixed { is_host: form.ends_with("toH") },
            extents: signature.operands(&["ByteCount"])?,
            batch_size: None,
        }),
    }
}

fn unified_memcpy(
    signature: Signature,
    source: &str,
    destination: &str,
    bytes: &str,
) -> Result<MemcpyOperands, MissingArgument> {
    Ok(MemcpyOperands {
        source: MemcpySide::Unified { address: signature.operand(source)? },
        destination: MemcpySide::Unified { address: signature.operand(destination)? },
        extents: signature.operands(&[bytes])?,
        batch_size: None,
    })
}

/// A copy that a `CUDA_MEMCPY2D`, a `CUDA_MEMCPY3D` or a `CUDA_MEMCPY3D_PEER` describes.
fn pitched_memcpy(signature: Signature, extents: &[&str]) -> Result<MemcpyOperands, MissingArgument> {
    let side = |side| {
        Ok(MemcpySide::ByMemoryType {
            memory_type: signature.operand(&format!("pCopy->{side}MemoryType"))?,
            address: signature.operand(&format!("pCopy->{side}Device"))?,
        })
    };
    Ok(MemcpyOperands {
        source: side("src")?,
        destination: side("dst")?,
        extents: signature.operands(extents)?,
        batch_size: None,
    })
}

/// A copy that the `CUDA_MEMCPY3D_BATCH_OP` at `parameter` describes.
fn batch_op_memcpy(signature: Signature, parameter: &str) -> Result<MemcpyOperands, MissingArgument> {
    let side = |side| {
        Ok(MemcpySide::ByOperandType {
            operand_type: signature.operand(&format!("{parameter}->{side}.type_"))?,
            address: signature.operand(&format!("{parameter}->{side}.op.ptr.ptr"))?,
        })
    };
    let extent = |axis| signature.operand(&format!("{parameter}->extent.{axis}"));
    let extents = vec![extent("width")?, extent("height")?, extent("depth")?];
    Ok(MemcpyOperands { source: side("src")?, destination: side("dst")?, extents, batch_size: None })
}
