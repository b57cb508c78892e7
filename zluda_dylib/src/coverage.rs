//! Writes `docs/coverage.md` from the table of entry points, which of them have a method, and the compiler's table of
//! instructions.

use std::collections::BTreeMap;
use std::fmt::Write;

use cuda_types::*;

use crate::exports;

/// Entry points that check their arguments and succeed, because there is nothing more for them to mean here. A name
/// that ends in `*` stands for all that start so.
const NO_OPS: &[(&[&str], &str)] = &[
    (
        &["cuMemAdvise", "cuMemPrefetch*", "cuMemDiscard*", "cuStreamAttachMemAsync"],
        "The host and the device share one memory, so nothing moves. Advice and prefetches can be read back.",
    ),
    (
        &["cuFuncSetCacheConfig", "cuKernelSetCacheConfig", "cuCtxResetPersistingL2Cache"],
        "The device has no cache that a program can steer.",
    ),
    (
        &["cuCtxSetSharedMemConfig", "cuFuncSetSharedMemConfig"],
        "Banks have a fixed size, as on all of NVIDIA's current devices.",
    ),
    (&["cuGraphUpload"], "An executable graph is ready as soon as it exists."),
    (&["cuDeviceGraphMemTrim"], "An allocation node keeps its memory for as long as it exists, and none is cached."),
    (&["cuParamSetTexRef"], "A module's kernels see its texture references anyway."),
    (&["cuProfilerStart", "cuProfilerStop"], "No profiler is attached."),
    (
        &["cuDeviceRegisterAsyncNotification", "cuDeviceUnregisterAsyncNotification"],
        "The only notification says that the memory budget was exceeded, and ours cannot be.",
    ),
];

/// The sections of the page, and the areas of NVIDIA's reference that each gathers.
const SECTIONS: &[(&str, &[&str])] = &[
    ("Initialisation and errors", &["INITIALIZE", "VERSION", "ERROR", "DRIVER_ENTRY_POINT", "LOGS"]),
    ("Devices", &["DEVICE", "PEER_ACCESS", "CLIQUE"]),
    ("Contexts", &["CTX", "PRIMARY_CTX", "GREEN_CONTEXTS"]),
    ("Memory", &["MEM", "VA", "MALLOC_ASYNC", "UNIFIED"]),
    ("Streams and events", &["STREAM", "EVENT", "MEMOP"]),
    ("Graphs", &["GRAPH"]),
    ("Modules and libraries", &["MODULE", "LIBRARY"]),
    ("Launches and occupancy", &["EXEC", "OCCUPANCY"]),
    ("Textures and surfaces", &["TEXOBJECT", "SURFOBJECT", "TEXREF", "SURFREF"]),
    ("Fabrics and tensor maps", &["MULTICAST", "LOGICAL_ENDPOINT", "TENSOR_MEMORY"]),
    ("Profilers, core dumps and checkpoints", &["PROFILER", "COREDUMP", "CHECKPOINT"]),
    (GRAPHICS, &["GRAPHICS", "GL", "EGL", "VDPAU", "EXTRES_INTEROP"]),
];

const GRAPHICS: &str = "Graphics interop";

/// Names that the reference files elsewhere, but that only take a Direct3D or Vulkan object.
const GRAPHICS_WORDS: &[&str] = &["ExternalSemaphores", "ToCig"];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Implemented,
    NoOp,
    Unsupported,
}

/// What the page says of one name.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Listing {
    section: &'static str,
    status: Status,
}

fn matches(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start))
}

fn section(entry: &EntryPoint) -> &'static str {
    let area = match entry.base {
        "cuGetExportTable" => "DRIVER_ENTRY_POINT",
        name if GRAPHICS_WORDS.iter().any(|word| name.contains(word)) => "GRAPHICS",
        _ => entry.area.trim_end_matches("_DEPRECATED"),
    };
    let found = SECTIONS.iter().find(|(_, areas)| areas.contains(&area));
    let (title, _) = found.unwrap_or_else(|| panic!("{area} has no section"));
    title
}

/// Each name without its suffixes, with its section. It is unsupported if any of its forms is.
fn names() -> BTreeMap<&'static str, Listing> {
    let mut names = BTreeMap::new();
    for (entry, is_missing) in ENTRY_POINTS.iter().zip(exports::missing()) {
        let is_no_op = NO_OPS.iter().flat_map(|(patterns, _)| *patterns).any(|pattern| matches(pattern, entry.base));
        let status = if is_no_op { Status::NoOp } else { Status::Implemented };
        let listing = names.entry(entry.base).or_insert(Listing { section: section(entry), status });
        if is_missing {
            listing.status = Status::Unsupported;
        }
    }
    names
}

/// How many names outside graphics interop work, and how many there are.
fn score() -> (usize, usize) {
    let counted: Vec<_> = names().into_values().filter(|listing| listing.section != GRAPHICS).collect();
    (counted.iter().filter(|listing| listing.status != Status::Unsupported).count(), counted.len())
}

fn quoted<'a>(names: impl Iterator<Item = &'a &'a str>) -> String {
    names.map(|name| format!("`{name}`")).collect::<Vec<_>>().join(" ")
}

fn page() -> Result<String, std::fmt::Error> {
    let names = names();
    let (working, all) = score();
    let with = |section, status| -> Vec<_> {
        names.iter().filter(|(_, listing)| **listing == Listing { section, status }).map(|(name, _)| *name).collect()
    };
    let mut page = format!(
        "# Coverage\n\n\
         The library exports all {} symbols of CUDA 13.4. Leaving out graphics interop, **{working} of {all} names \
         ({:.1}%) work**. External memory and semaphores count as graphics interop, with the graph nodes for them.\n\n\
         A name stands for all of its forms (`_v2`, `_ptds`, `_ptsz`). An unsupported one returns \
         `CUDA_ERROR_NOT_SUPPORTED` and says so once. [driver.md](driver.md) has the limits of those that work, and \
         the [PTX instructions](#ptx-instructions) follow the entry points.\n\n\
         `UPDATE=1 cargo test -p zluda_dylib coverage` writes this page.\n\n\
         | Area | Implemented | No-op by design | Unsupported |\n|---|--:|--:|--:|\n",
        ENTRY_POINTS.len(),
        100.0 * working as f64 / all as f64,
    );
    for &(section, _) in SECTIONS {
        let [implemented, no_ops, unsupported] =
            [Status::Implemented, Status::NoOp, Status::Unsupported].map(|status| with(section, status).len());
        writeln!(page, "| {section} | {implemented} | {no_ops} | {unsupported} |")?;
    }
    page += "\n## No-ops by design\n\nThese check their arguments and succeed.\n\n| Names | Reason |\n|---|---|\n";
    for (patterns, reason) in NO_OPS {
        writeln!(
            page,
            "| {} | {reason} |",
            quoted(names.keys().filter(|name| patterns.iter().any(|pattern| matches(pattern, name))))
        )?;
    }
    for &(section, _) in SECTIONS {
        writeln!(page, "\n## {section}")?;
        for (status, title) in [(Status::Implemented, "Implemented"), (Status::Unsupported, "Unsupported")] {
            let listed = with(section, status);
            if !listed.is_empty() {
                writeln!(page, "\n**{title}:** {}", quoted(listed.iter()))?;
            }
        }
    }
    Ok(page + "\n" + &understudy_ir::lower::instruction_list())
}

#[test]
fn the_page_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/coverage.md");
    let page = page().unwrap();
    if std::env::var_os("UPDATE").is_some() {
        std::fs::write(path, &page).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).is_ok_and(|old| old == page),
        "run this test with UPDATE=1 to rewrite {path}"
    );
}

#[test]
fn at_least_85_percent_of_the_names_work() {
    let (working, all) = score();
    assert!(working * 100 >= all * 85, "{working} of {all}");
}

#[test]
fn the_core_areas_are_complete() {
    let core = ["Contexts", "Streams and events", "Graphs", "Modules and libraries"];
    let lacking: Vec<_> = names()
        .into_iter()
        .filter(|(_, listing)| core.contains(&listing.section) && listing.status == Status::Unsupported)
        .collect();
    assert!(lacking.is_empty(), "{}", quoted(lacking.iter().map(|(name, _)| name)));
}

#[test]
fn every_no_op_exists() {
    let names = names();
    for pattern in NO_OPS.iter().flat_map(|(patterns, _)| *patterns) {
        assert!(
            names.iter().any(|(name, listing)| matches(pattern, name) && listing.status == Status::NoOp),
            "{pattern}"
        );
    }
}
