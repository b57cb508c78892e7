//! Reads and writes the arrays of nodes and edges that the graph calls take.

use cuda_types::*;
use zluda_api::graph::{Dependency, Edge};
use zluda_api::{Error, Result, require};

use crate::from_cuda::{slice, write_array};

/// # Safety
/// `nodes` has `count` elements, and so has `data` unless it is null.
pub unsafe fn read_dependencies(
    nodes: *const CUgraphNode,
    data: *const CUgraphEdgeData,
    count: usize,
) -> Result<Vec<Dependency>> {
    // SAFETY: `nodes` has `count` elements.
    let nodes = unsafe { slice(nodes, count) }?;
    if data.is_null() {
        return Ok(nodes.iter().copied().map(Dependency::plain).collect());
    }
    // SAFETY: `data` is not null, so it has `count` elements.
    let data = unsafe { slice(data, count) }?;
    Ok(nodes.iter().zip(data).map(|(&node, &data)| Dependency { node, data }).collect())
}

/// # Safety
/// As for [`read_dependencies`], and `to` has `count` elements too.
pub unsafe fn read_edges(
    from: *const CUgraphNode,
    to: *const CUgraphNode,
    data: *const CUgraphEdgeData,
    count: usize,
) -> Result<Vec<Edge>> {
    // SAFETY: `from` has `count` elements, and so has `data` unless it is null.
    let from = unsafe { read_dependencies(from, data, count) }?;
    // SAFETY: `to` has `count` elements.
    let to = unsafe { slice(to, count) }?;
    Ok(from.into_iter().zip(to).map(|(from, &to)| Edge { from, to }).collect())
}

/// Answers a query for a list. With no array it gives the length; otherwise it fills the array's `count` places, with
/// zeroes after the list's end, and gives how many it took from the list.
///
/// # Safety
/// `out` is null or has room for `count` elements.
pub unsafe fn write_list<T: Copy + Default>(mut list: Vec<T>, out: *mut T, count: &mut usize) -> Result {
    if out.is_null() {
        *count = list.len();
        return Ok(());
    }
    require((1..=u32::MAX as usize).contains(count), "the array's length is zero or absurd")?;
    let given = list.len().min(*count);
    list.resize(*count, T::default());
    *count = given;
    // SAFETY: the list now has the length that the array has room for.
    unsafe { write_array(out, &list) }
}

pub fn lossy_query() -> Error {
    Error::new(CUDA_ERROR_LOSSY_QUERY, "an edge has data, which the call has no place for")
}

/// # Safety
/// Each array is null or has room for `count` elements.
pub unsafe fn write_dependencies(
    list: &[Dependency],
    nodes: *mut CUgraphNode,
    data: *mut CUgraphEdgeData,
    count: &mut usize,
) -> Result {
    require(data.is_null() || !nodes.is_null(), "edge data is asked for without its nodes")?;
    if !nodes.is_null() && data.is_null() && !list.iter().all(Dependency::is_plain) {
        return Err(lossy_query());
    }
    // SAFETY: each array is null or has room for `count` elements, and only the second call changes that.
    unsafe {
        write_list(list.iter().map(|dependency| dependency.data).collect(), data, &mut count.clone())?;
        write_list(list.iter().map(|dependency| dependency.node).collect(), nodes, count)
    }
}
