//! What the sanitizer knows of an instrumented kernel, and how a finding names one of its threads.

use std::fmt::{self, Display};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use understudy_ir::debug_info::{DebugInfo, ptx_line};
use understudy_ir::instrument::{AccessGroup, BarrierProperties, InstrumentationPoint, Metadata};
use understudy_options::message::Escaped;

use crate::report::{Finding, Rule};

/// A kernel after the last pass. A `line` here is an instruction's line, which `debug_info` maps to the source.
pub struct KernelInfo {
    /// Demangled and escaped.
    pub name: String,
    pub debug_info: DebugInfo,
    pub metadata: Metadata,
    pub static_shared_bytes: u32,
    /// One for each instrumentation point, though only those for coverage ever count.
    pub counters: Box<[LineCounter]>,
}

/// How many threads have passed a point on a line.
pub struct LineCounter {
    pub line: u32,
    pub threads: AtomicU64,
}

impl KernelInfo {
    #[inline(always)]
    pub fn point(&self, point: u32) -> &InstrumentationPoint {
        &self.metadata.points[point as usize]
    }

    /// The accesses of a point that is known to have some.
    #[inline]
    pub fn access_group(&self, point: u32) -> &AccessGroup {
        match self.point(point) {
            InstrumentationPoint::Access(group) => group,
            _ => unreachable!("the point was recorded as an access"),
        }
    }

    /// The facts of a point that is known to precede a barrier.
    #[inline]
    pub fn barrier_facts(&self, point: u32) -> &BarrierProperties {
        match self.point(point) {
            InstrumentationPoint::Barrier(facts) => facts,
            _ => unreachable!("the point was recorded as a barrier"),
        }
    }

    fn describe_line(&self, line: u32) -> String {
        let sources: Vec<String> = self.debug_info.own_sources(line).iter().map(|it| Escaped(it).to_string()).collect();
        match (&sources[..], ptx_line(line)) {
            ([], 0) => "an unknown line".into(),
            ([], line) => format!("PTX line {line}"),
            ([first], _) => first.clone(),
            ([first, calls @ ..], _) => format!("{first} (inlined at {})", calls.join(", at ")),
        }
    }
}

/// A kernel with the dimensions that it was launched with.
pub struct LaunchInfo {
    pub kernel: Arc<KernelInfo>,
    pub grid: [u32; 3],
    pub block: [u32; 3],
}

/// A thread of a launch, at a line. The block and the thread are linear indices.
#[derive(Clone, Copy)]
pub struct ThreadLocation<'a> {
    pub launch: &'a LaunchInfo,
    pub block: u64,
    pub thread: Option<u32>,
    pub line: u32,
}

impl ThreadLocation<'_> {
    /// Starts a finding that happened here.
    pub fn finding(&self, rule: Rule, summary: impl Display) -> Finding {
        let source = self.launch.kernel.debug_info.own_sources(self.line).first().cloned();
        Finding::new(rule, summary, self.to_string(), self.key(), source)
    }

    /// The kernel and the line, which are the same for every thread that repeats a mistake.
    pub fn key(&self) -> String {
        let kernel = &self.launch.kernel;
        format!("{} {}", kernel.name, kernel.describe_line(self.line))
    }
}

impl Display for ThreadLocation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let LaunchInfo { kernel, grid, block } = self.launch;
        let line = kernel.describe_line(self.line);
        write!(f, "{line} in kernel `{}`, block {}", kernel.name, coordinates(self.block, *grid))?;
        if let Some(thread) = self.thread {
            write!(f, ", thread {}", coordinates(thread.into(), *block))?;
        }
        Ok(())
    }
}

/// A linear index as `(x, y, z)`.
fn coordinates(index: u64, dimensions: [u32; 3]) -> String {
    let [width, height, _] = dimensions.map(u64::from);
    format!("({}, {}, {})", index % width, index / width % height, index / width / height)
}
