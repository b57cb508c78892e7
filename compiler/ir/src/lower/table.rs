//! The one table of instructions, from which both dispatch and the list in the documentation come.

use std::fmt::Write;
use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use understudy_ptx::Instruction;

use super::{Context, Result, arithmetic, call, control, memory, runtime, tensor, texture, warp};

pub(super) type Lower = for<'a, 'k> fn(&mut Context<'a, 'k>) -> Result<()>;

/// One instruction.
pub(super) struct Row {
    /// The opcode, perhaps with modifiers that make it another instruction: `cp.async.wait_all`. Of the rows whose
    /// words an instruction has, the longest counts, and those words are not among the modifiers that it reads.
    pub name: &'static str,
    pub lower: Lower,
    /// It only computes registers from registers, so under a guard it can run anyway and keep or drop its results.
    pub is_pure: bool,
    /// What the documentation says of it, if anything.
    pub note: &'static str,
}

impl Row {
    pub const fn pure(name: &'static str, lower: Lower) -> Row {
        Row { name, lower, is_pure: true, note: "" }
    }

    /// An instruction that touches memory, other threads or the flow of control. A guard branches round it.
    pub const fn effect(name: &'static str, lower: Lower) -> Row {
        Row { name, lower, is_pure: false, note: "" }
    }

    pub const fn note(self, note: &'static str) -> Row {
        Row { note, ..self }
    }
}

/// A heading of the documentation, and the rows of the files that come under it.
type Family = (&'static str, &'static [&'static [Row]]);

const FAMILIES: &[Family] = &[
    ("Arithmetic, logic and conversion", arithmetic::ROWS),
    ("Data movement and memory", memory::ROWS),
    ("Control cfg", &[control::ROWS, call::ROWS]),
    ("Barriers and warp operations", &[warp::ROWS]),
    ("Tensor cores", tensor::ROWS),
    ("Textures and surfaces", &[texture::ROWS]),
];

/// The rest of PTX's instructions, named like rows, with what they belong to.
const MISSING: &[(&str, &[&str])] = &[
    ("Telling textures from samplers and surfaces", &["istypep"]),
    (
        "Tensor maps, and bulk reductions and stores (9.0 and later)",
        &["cp.async.bulk.tensor", "cp.reduce.async.bulk", "st.bulk", "tensormap"],
    ),
    (
        "Clusters (9.0 and later)",
        &["barrier.cluster", "mapa", "getctarank", "st.async", "red.async", "clusterlaunchcontrol"],
    ),
    ("Warp groups and tensor memory (9.0 and later)", &["wgmma", "setmaxnreg", "tcgen05"]),
    ("Memory of several devices (9.0 and later)", &["multimem"]),
];

pub(super) enum Found {
    Row(&'static Row),
    Missing,
    Unknown,
}

/// A row's name, or the name of a missing instruction.
type Candidate = (&'static str, Option<&'static Row>);

static BY_OPCODE: LazyLock<FxHashMap<&str, Vec<Candidate>>> = LazyLock::new(|| {
    let rows = FAMILIES.iter().flat_map(rows).map(|row| (row.name, Some(row)));
    let missing = MISSING.iter().flat_map(|group| group.1).map(|&name| (name, None));
    let mut table: FxHashMap<_, Vec<Candidate>> = FxHashMap::default();
    for candidate in rows.chain(missing) {
        table.entry(candidate.0.split('.').next().unwrap_or_default()).or_default().push(candidate);
    }
    table.values_mut().for_each(|list| list.sort_by_key(|it| std::cmp::Reverse(it.0.split('.').count())));
    table
});

fn rows(family: &Family) -> impl Iterator<Item = &'static Row> {
    family.1.iter().copied().flatten()
}

pub(super) fn find(instruction: &Instruction<'_>) -> Found {
    let Some(candidates) = BY_OPCODE.get(instruction.opcode) else { return Found::Unknown };
    let matches = |name: &str| name.split('.').skip(1).all(|word| instruction.modifiers.contains(&word));
    candidates.iter().find(|candidate| matches(candidate.0)).and_then(|it| it.1).map_or(Found::Missing, Found::Row)
}

/// The part of `docs/coverage.md` that lists the instructions.
pub fn instruction_list() -> String {
    let quoted =
        |names: &mut dyn Iterator<Item = &str>| names.map(|name| format!("`{name}`")).collect::<Vec<_>>().join(" ");
    let mut page = String::from(include_str!("instructions.md"));
    for family in FAMILIES {
        let mut rows: Vec<&Row> = rows(family).collect();
        rows.sort_by_key(|row| row.name);
        let _ = write!(page, "\n### {}\n\n{}\n", family.0, quoted(&mut rows.iter().map(|row| row.name)));
        rows.retain(|row| !row.note.is_empty());
        if !rows.is_empty() {
            page += "\n| Instruction | Note |\n|---|---|\n";
        }
        page.extend(rows.iter().map(|row| format!("| `{}` | {} |\n", row.name, row.note)));
    }
    page += &format!("\n### Functions that the driver provides\n\n{}\n", quoted(&mut runtime::names()));
    page += "\n### Instructions that are not supported\n\n| Feature | Instructions |\n|---|---|\n";
    page.extend(MISSING.iter().map(|(what, names)| format!("| {what} | {} |\n", quoted(&mut names.iter().copied()))));
    page
}
