//! Graphs and allocations in growing numbers.

use std::ptr::{null, null_mut};

use cuda_types::*;
use understudy_testkit::Driver;

use crate::calls::{EMPTY_KERNEL, cu};
use crate::workload::{Workload, timed, workload};

pub const WORKLOADS: &[Workload] = &[
    workload("Capture a chain and run it: kernels", 2000, chain),
    workload("Build a fan, run it and take it apart: nodes", 2000, fan),
    workload("Allocate and free: allocations", 50_000, |cu, count| allocations(cu, count, None)),
    workload("Allocate and free in a stream: allocations", 50_000, |cu, count| {
        allocations(cu, count, Some(CUstream::NULL))
    }),
];

/// Instantiates, updates and launches a graph.
fn run(driver: &Driver, graph: CUgraph) {
    let mut executable = CUgraphExec::NULL;
    cu!(driver.cuGraphInstantiateWithFlags(&mut executable, graph, 0));
    cu!(driver.cuGraphExecUpdate_v2(executable, graph, &mut Default::default()));
    cu!(driver.cuGraphLaunch(executable, CUstream::NULL));
    cu!(driver.cuCtxSynchronize());
    cu!(driver.cuGraphExecDestroy(executable));
}

fn chain(driver: &Driver, count: usize) -> f64 {
    let mut module = CUmodule::NULL;
    let mut kernel = CUfunction::NULL;
    let mut stream = CUstream::NULL;
    let mut graph = CUgraph::NULL;
    cu!(driver.cuModuleLoadData(&mut module, EMPTY_KERNEL.as_ptr().cast()));
    cu!(driver.cuModuleGetFunction(&mut kernel, module, c"empty".as_ptr()));
    cu!(driver.cuStreamCreate(&mut stream, 0));
    timed(|| {
        cu!(driver.cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        for _ in 0..count {
            cu!(driver.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, null_mut(), null_mut()));
        }
        cu!(driver.cuStreamEndCapture(stream, &mut graph));
        run(driver, graph);
        cu!(driver.cuGraphDestroy(graph));
    })
}

/// A graph that fans out from its first node to all others, and in again to its last.
fn fan(driver: &Driver, count: usize) -> f64 {
    let mut graph = CUgraph::NULL;
    cu!(driver.cuGraphCreate(&mut graph, 0));
    let add = |_| {
        let mut node = CUgraphNode::NULL;
        cu!(driver.cuGraphAddEmptyNode(&mut node, graph, null(), 0));
        node
    };
    timed(|| {
        let nodes: Vec<CUgraphNode> = (0..count).map(add).collect();
        for node in &nodes[1..count - 1] {
            cu!(driver.cuGraphAddDependencies_v2(graph, &nodes[0], node, null(), 1));
            cu!(driver.cuGraphAddDependencies_v2(graph, node, &nodes[count - 1], null(), 1));
        }
        run(driver, graph);
        for node in nodes {
            cu!(driver.cuGraphDestroyNode(node));
        }
        cu!(driver.cuGraphDestroy(graph));
    })
}

/// Allocations of mixed sizes, which are freed in another order than they were made in.
fn allocations(driver: &Driver, count: usize, stream: Option<CUstream>) -> f64 {
    let mut addresses = vec![0; count];
    timed(|| {
        for (index, address) in addresses.iter_mut().enumerate() {
            match stream {
                None => cu!(driver.cuMemAlloc_v2(address, 64 << (index % 7))),
                Some(stream) => cu!(driver.cuMemAllocAsync(address, 64 << (index % 7), stream)),
            }
        }
        for &address in (0..3).flat_map(|first| addresses[first..].iter().step_by(3)) {
            match stream {
                None => cu!(driver.cuMemFree_v2(address)),
                Some(stream) => cu!(driver.cuMemFreeAsync(address, stream)),
            }
        }
        cu!(driver.cuCtxSynchronize());
    })
}
