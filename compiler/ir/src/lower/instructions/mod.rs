//! The one table of instructions, from which both dispatch and the list in the documentation come.
//!
//! Each submodule lowers one family and lists it in its `INSTRUCTIONS`. Operands are named as in the PTX manual: `d` is
//! the destination, and `a`, `b` and `c` are the sources.

mod arithmetic;
mod call;
mod control;
mod definition;
mod driver_functions;
mod memory;
mod surface;
mod tensor;
mod texture;
mod warp;

pub(super) use definition::InstructionDef;
pub(super) use driver_functions::provides as provides_function;

use std::cmp::Reverse;
use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use understudy_ptx::Instruction;

struct InstructionFamily {
    /// Its heading in the documentation.
    heading: &'static str,
    lists: &'static [&'static [InstructionDef]],
}

impl InstructionFamily {
    fn definitions(&self) -> impl Iterator<Item = &'static InstructionDef> {
        self.lists.iter().copied().flatten()
    }
}

const FAMILIES: &[InstructionFamily] = &[
    InstructionFamily { heading: "Arithmetic, logic and conversion", lists: arithmetic::INSTRUCTIONS },
    InstructionFamily { heading: "Data movement and memory", lists: memory::INSTRUCTIONS },
    InstructionFamily { heading: "Control flow", lists: &[control::INSTRUCTIONS, call::INSTRUCTIONS] },
    InstructionFamily { heading: "Barriers and warp operations", lists: &[warp::INSTRUCTIONS] },
    InstructionFamily { heading: "Tensor cores", lists: tensor::INSTRUCTIONS },
    InstructionFamily { heading: "Textures and surfaces", lists: &[texture::INSTRUCTIONS, surface::INSTRUCTIONS] },
];

/// The rest of PTX's instructions: each feature, and the names of the instructions that belong to it.
const UNSUPPORTED: &[(&str, &[&str])] = &[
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

/// The names that start with one opcode, each with its definition unless it is not supported.
type Candidates = Vec<(&'static str, Option<&'static InstructionDef>)>;

/// For each opcode, the names that start with it, longest first.
static BY_OPCODE: LazyLock<FxHashMap<&str, Candidates>> = LazyLock::new(|| {
    let definitions = FAMILIES.iter().flat_map(InstructionFamily::definitions);
    let supported = definitions.map(|definition| (definition.name, Some(definition)));
    let unsupported = UNSUPPORTED.iter().flat_map(|&(_, names)| names).map(|&name| (name, None));
    let mut table: FxHashMap<_, Vec<_>> = FxHashMap::default();
    for (name, lookup) in supported.chain(unsupported) {
        let opcode = name.split_once('.').map_or(name, |(opcode, _)| opcode);
        table.entry(opcode).or_default().push((name, lookup));
    }
    for candidates in table.values_mut() {
        candidates.sort_by_key(|(name, _)| Reverse(name.split('.').count()));
    }
    table
});

/// `None` if the instruction is not supported.
pub(super) fn look_up(instruction: &Instruction<'_>) -> Option<&'static InstructionDef> {
    let candidates = BY_OPCODE.get(instruction.opcode)?;
    let matches = |name: &str| name.split('.').skip(1).all(|modifier| instruction.modifiers.contains(&modifier));
    candidates.iter().find(|(name, _)| matches(name))?.1
}

/// The part of `docs/coverage.md` that lists the instructions.
pub fn instruction_list() -> String {
    let mut page = String::from(include_str!("introduction.md"));
    for family in FAMILIES {
        let mut definitions: Vec<&InstructionDef> = family.definitions().collect();
        definitions.sort_by_key(|definition| definition.name);
        let names = quoted(definitions.iter().map(|definition| definition.name));
        page += &format!("\n### {}\n\n{names}\n", family.heading);

        definitions.retain(|definition| !definition.note.is_empty());
        if !definitions.is_empty() {
            page += "\n| Instruction | Note |\n|---|---|\n";
        }
        for definition in definitions {
            page += &format!("| `{}` | {} |\n", definition.name, definition.note);
        }
    }
    page += &format!("\n### Functions that the driver provides\n\n{}\n", quoted(driver_functions::names()));
    page += "\n### Instructions that are not supported\n\n| Feature | Instructions |\n|---|---|\n";
    for (feature, names) in UNSUPPORTED {
        page += &format!("| {feature} | {} |\n", quoted(names.iter().copied()));
    }
    page
}

fn quoted<'n>(names: impl Iterator<Item = &'n str>) -> String {
    names.map(|name| format!("`{name}`")).collect::<Vec<_>>().join(" ")
}
