//! Joins each exported symbol to the version at which `cuGetProcAddress` hands it out, and to its area of the API.
//!
//! `cuda.h` numbers a function's signatures (`cuCtxCreate`, `_v2`, `_v3`), while `cudaTypedefs.h` dates them
//! (`PFN_cuCtxCreate_v2000`, `_v3020`, `_v11040`). Both count upwards, so they pair off in order.

use super::parse::Function;
use anyhow::{Context, Result, ensure};
use std::collections::{BTreeMap, BTreeSet, HashMap};

pub struct EntryPoint<'a> {
    pub function: &'a Function,
    pub base: &'a str,
    /// The symbol without its per-thread suffix.
    pub plain: &'a str,
    pub since: u32,
    pub area: &'a str,
}

/// Splits `cuMemcpyHtoD_v2_ptds` into `cuMemcpyHtoD`, 2 and `_ptds`. No number counts as 1.
fn split(symbol: &str) -> (&str, u32, &str) {
    let suffix = ["_ptds", "_ptsz"].into_iter().find(|suffix| symbol.ends_with(suffix)).unwrap_or("");
    let plain = &symbol[..symbol.len() - suffix.len()];
    let numbered = plain.rsplit_once("_v").and_then(|(base, number)| Some((base, number.parse().ok()?)));
    let (base, number) = numbered.unwrap_or((plain, 1));
    (base, number, suffix)
}

fn leading_word(text: &str) -> &str {
    text.trim_start().split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().unwrap_or("")
}

/// The table, sorted by base name, then stream form, then version.
pub fn table<'a>(functions: &'a [Function], headers: &'a str, typedefs: &str) -> Result<Vec<EntryPoint<'a>>> {
    let mut versions: HashMap<_, BTreeSet<u32>> = HashMap::new();
    for line in typedefs.lines().filter(|line| line.trim_start().starts_with("typedef")) {
        if let Some((_, rest)) = line.split_once("PFN_") {
            let (base, version, suffix) = split(leading_word(rest));
            versions.entry((base, suffix)).or_default().insert(version);
        }
    }

    let mut areas = HashMap::new();
    for group in headers.split("\\defgroup CUDA_").skip(1) {
        for prototype in group.split("CUresult CUDAAPI").skip(1) {
            areas.entry(split(leading_word(prototype)).0).or_insert(leading_word(group));
        }
    }

    let mut families: BTreeMap<_, BTreeMap<u32, &Function>> = BTreeMap::new();
    for function in functions {
        let (base, number, suffix) = split(&function.symbol);
        families.entry((base, suffix)).or_default().insert(number, function);
    }

    let mut table = Vec::new();
    for ((base, suffix), forms) in families {
        let dates = versions.get(&(base, suffix)).with_context(|| format!("{base}{suffix} has no PFN typedef"))?;
        ensure!(dates.len() == forms.len(), "{base}{suffix} has {} symbols for versions {dates:?}", forms.len());
        // A function that a macro renames to its `WithFlags` successor is documented under the short name.
        let area = areas.get(base).or_else(|| areas.get(base.trim_end_matches("WithFlags")));
        let area = area.with_context(|| format!("{base} is in no documentation group"))?;
        for (function, &since) in forms.into_values().zip(dates) {
            let plain = &function.symbol[..function.symbol.len() - suffix.len()];
            table.push(EntryPoint { function, base, plain, since, area });
        }
    }
    Ok(table)
}
