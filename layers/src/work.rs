//! What a call has given a stream to do, in one form for all the entry points that can do so.

use cuda_types::*;

use crate::call::InterceptedCall;
use crate::driver::is_host_address;
use crate::entry_point::Operand;
use crate::entry_point::role::{LaunchDimensions, MemcpyOperands, MemcpySide, WorkOperands};
use crate::entry_point::values::Values;

#[derive(Clone, Copy)]
pub enum DeviceWork {
    Kernel { name: &'static str, dimensions: Option<LaunchDimensions<u64>> },
    Graph { handle: u64 },
    Memcpy { from_host: bool, to_host: bool, bytes: u64 },
    Memset { bytes: u64 },
    Prefetch,
    HostFunction,
}

impl DeviceWork {
    /// The call has succeeded, so none of its operands is behind a null pointer.
    pub fn read(operands: &WorkOperands, call: &InterceptedCall) -> Self {
        let arguments = call.arguments();
        let read = |operand: &Operand| arguments.read(operand).unwrap_or_default();
        match operands {
            WorkOperands::Launch { dimensions, .. } => Self::Kernel {
                name: call.kernel.map_or("kernel", |kernel| kernel.name()),
                dimensions: dimensions.as_ref().map(|LaunchDimensions { grid, block }| LaunchDimensions {
                    grid: grid.each_ref().map(read),
                    block: block.each_ref().map(read),
                }),
            },
            WorkOperands::Graph(graph) => Self::Graph { handle: read(graph) },
            WorkOperands::Memcpy(operands) => read_memcpy(operands, arguments),
            WorkOperands::Memset { extents, element_bytes } => {
                Self::Memset { bytes: extents.iter().map(read).fold(*element_bytes, u64::saturating_mul) }
            }
            WorkOperands::Prefetch => Self::Prefetch,
            WorkOperands::HostFunction => Self::HostFunction,
        }
    }

    /// It needs no escaping between quotes.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Kernel { name, .. } => name,
            Self::Graph { .. } => "Graph",
            Self::Memcpy { from_host: true, to_host: true, .. } => "Copy host to host",
            Self::Memcpy { from_host: true, to_host: false, .. } => "Copy host to device",
            Self::Memcpy { from_host: false, to_host: true, .. } => "Copy device to host",
            Self::Memcpy { from_host: false, to_host: false, .. } => "Copy device to device",
            Self::Memset { .. } => "Memset",
            Self::Prefetch => "Prefetch",
            Self::HostFunction => "Host function",
        }
    }

    pub fn category(&self) -> &'static str {
        match self {
            Self::Kernel { .. } => "kernel",
            Self::Graph { .. } => "graph",
            Self::Memcpy { .. } | Self::Prefetch => "copy",
            Self::Memset { .. } => "memset",
            Self::HostFunction => "host",
        }
    }

    pub fn bytes(&self) -> Option<u64> {
        match self {
            Self::Memcpy { bytes, .. } | Self::Memset { bytes } => Some(*bytes),
            _ => None,
        }
    }

    pub fn writes_host_memory(&self) -> bool {
        matches!(self, Self::Memcpy { to_host: true, .. })
    }
}

/// A batch counts as one copy, in the direction of its first.
fn read_memcpy(operands: &MemcpyOperands, arguments: Values) -> DeviceWork {
    let copies = operands.batch_size.as_ref().and_then(|size| arguments.read(size)).unwrap_or(1);
    let bytes_of_copy = |index| {
        let mut extents = operands.extents.iter().map(|extent| arguments.read_element(extent, index));
        extents.try_fold(1, |bytes: u64, extent| Some(bytes.saturating_mul(extent?)))
    };
    DeviceWork::Memcpy {
        from_host: is_on_host(&operands.source, arguments),
        to_host: is_on_host(&operands.destination, arguments),
        bytes: (0..copies as usize).filter_map(bytes_of_copy).fold(0, u64::saturating_add),
    }
}

fn is_on_host(side: &MemcpySide, arguments: Values) -> bool {
    let is_host = |address| arguments.read(address).is_some_and(is_host_address);
    match side {
        MemcpySide::Fixed { is_host } => *is_host,
        MemcpySide::Unified { address } => is_host(address),
        MemcpySide::ByMemoryType { memory_type, address } => {
            match arguments.read(memory_type).map(|value| CUmemorytype(value as u32)) {
                Some(CU_MEMORYTYPE_UNIFIED) => is_host(address),
                memory_type => memory_type == Some(CU_MEMORYTYPE_HOST),
            }
        }
        MemcpySide::ByOperandType { operand_type, address } => {
            arguments.read(operand_type) == Some(CU_MEMCPY_OPERAND_TYPE_POINTER.0.into()) && is_host(address)
        }
    }
}
