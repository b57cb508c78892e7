//! Joins each exported symbol to the version at which `cuGetProcAddress` hands it out, and to its area of the API.
//!
//! `cuda.h` numbers a function's signatures (`cuCtxCreate`, `_v2`, `_v3`), while `cudaTypedefs.h` dates them
//! (`PFN_cuCtxCreate_v2000`, `_v3020`, `_v11040`). Both count upwards, so they pair off in order. The dates and the
//! areas are searched for in the headers' text, since the areas are only in comments.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Context, Result, ensure};

use crate::c::declarations::Function;
use crate::emit;

pub struct EntryPoint<'a> {
    function: &'a Function,
    family: Family<'a>,
    since: u32,
    area: &'a str,
}

/// The symbols that differ only in their number.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Family<'a> {
    base: &'a str,
    /// `_ptds` or `_ptsz` for the per-thread default stream, and otherwise empty.
    suffix: &'a str,
}

/// Splits `cuMemcpyHtoD_v2_ptds` into the family of `cuMemcpyHtoD` and `_ptds`, and 2. No number counts as 1.
fn split(symbol: &str) -> (Family<'_>, u32) {
    let suffix = ["_ptds", "_ptsz"].into_iter().find(|suffix| symbol.ends_with(suffix)).unwrap_or("");
    let plain = &symbol[..symbol.len() - suffix.len()];
    let numbered = plain.rsplit_once("_v").and_then(|(base, number)| Some((base, number.parse().ok()?)));
    let (base, number) = numbered.unwrap_or((plain, 1));
    (Family { base, suffix }, number)
}

fn leading_word(text: &str) -> &str {
    text.trim_start().split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().unwrap_or("")
}

fn versions_by_family(typedefs: &str) -> BTreeMap<Family<'_>, BTreeSet<u32>> {
    let mut versions: BTreeMap<_, BTreeSet<u32>> = BTreeMap::new();
    for line in typedefs.lines().filter(|line| line.trim_start().starts_with("typedef")) {
        if let Some((_, rest)) = line.split_once("PFN_") {
            let (family, version) = split(leading_word(rest));
            versions.entry(family).or_default().insert(version);
        }
    }
    versions
}

/// The documentation group in which each base name is first declared.
fn areas_by_base(headers: &str) -> HashMap<&str, &str> {
    let mut areas = HashMap::new();
    for group in headers.split("\\defgroup CUDA_").skip(1) {
        for prototype in group.split("CUresult CUDAAPI").skip(1) {
            let (family, _) = split(leading_word(prototype));
            areas.entry(family.base).or_insert(leading_word(group));
        }
    }
    areas
}

/// The table, sorted by base name, then stream form, then version. A symbol's last declaration names its parameters.
pub fn table<'a>(functions: &'a [Function], headers: &'a str, typedefs: &'a str) -> Result<Vec<EntryPoint<'a>>> {
    let versions = versions_by_family(typedefs);
    let areas = areas_by_base(headers);

    let mut families: BTreeMap<Family, BTreeMap<u32, &Function>> = BTreeMap::new();
    for function in functions {
        ensure!(function.result.as_deref() == Some("CUresult"), "{} does not return CUresult", function.symbol);
        let (family, number) = split(&function.symbol);
        families.entry(family).or_default().insert(number, function);
    }

    let mut table = Vec::new();
    for (family, forms) in families {
        let Family { base, suffix } = family;
        let dates = versions.get(&family).with_context(|| format!("{base}{suffix} has no PFN typedef"))?;
        ensure!(dates.len() == forms.len(), "{base}{suffix} has {} symbols for versions {dates:?}", forms.len());
        // A function that a macro renames to its `WithFlags` successor is documented under the short name.
        let area = areas.get(base).or_else(|| areas.get(base.trim_end_matches("WithFlags")));
        let area = area.with_context(|| format!("{base} is in no documentation group"))?;
        for (function, &since) in forms.into_values().zip(dates) {
            table.push(EntryPoint { function, family, since, area });
        }
    }
    Ok(table)
}

/// The definition of the macro `entry_points!`.
pub fn print(table: &[EntryPoint]) -> String {
    let mut text = String::from(
        "/// Hands the table of entry points to the macro `$callback`. The crate's documentation gives the form of a row.\n\
         #[macro_export]\nmacro_rules! entry_points { ($callback:ident) => { $callback! {\n",
    );
    for EntryPoint { function, family: Family { base, suffix }, since, area } in table {
        let symbol = &function.symbol;
        let stream = if suffix.is_empty() { "Legacy" } else { "PerThread" };
        let plain = &symbol[..symbol.len() - suffix.len()];
        let parameters = emit::members(&function.parameters);
        text += &format!("    {symbol} [{base}, {since}, {stream}, {plain}, {area}] ({parameters});\n");
    }
    text + "} } }\n"
}
