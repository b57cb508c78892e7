//! Runs the file tests in `compiler/ir/filetests`. A test of a pass is a new text file there:
//!
//! ```text
//! // Why the result is right.
//! // pass: local-cse
//! kernel "k" ...
//! // expect:
//! kernel "k" ...
//! ```
//!
//! | Directive | Means |
//! |---|---|
//! | `// pass: NAME, ...` | Run these passes on the kernel above `// expect:` |
//! | `// target: avx2`, `neon`, `baseline` or an AMD GPU | What they are run for. The default is `avx2` |
//! | `// instrument: bounds, events, definedness` | Give the kernel metadata that asks for these |
//! | `// show: entry` | Expect the entry function alone |
//! | `// plan: X, Y, Z` | Expect the plan of regions for that block, and not the kernel |
//!
//! `UPDATE=1 cargo test -p understudy_ir filetests` rewrites what is expected; read the difference.

use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::amd::pipeline::{AmdLowering, AmdPass};
use crate::instrument::{Instrumentation, Metadata};
use crate::passes::{dead_code, loops, peephole};
use crate::pipeline::{PASSES, Pass};
use crate::simt::vectorised::{VectorisedPlan, induction, specialise};
use crate::text::parse_kernel;
use crate::{BlockShape, Kernel, LANES, PipelineOptions, Target, amd, verify};

const EXPECT: &str = "// expect:\n";

/// The passes that only other passes and the planner run.
const INNER_PASSES: &[Pass] = &[
    Pass::on_functions("dead-code", dead_code::run),
    Pass::on_functions("peephole", peephole::run),
    Pass::on_functions("close-loops", loops::form_lcssa),
    Pass::on_functions("induction", induction::run),
    Pass::on_functions("specialise", |function| specialise::run(function, BLOCK, LANES as u32)),
];

/// What the passes that specialise on a block's shape take it for.
const BLOCK: BlockShape = BlockShape::Exact([16, 4, 1]);

fn common_passes() -> impl Iterator<Item = &'static Pass> {
    PASSES.iter().chain(INNER_PASSES)
}

fn amd_passes() -> impl Iterator<Item = &'static AmdPass> {
    amd::pipeline::PASSES.iter().chain([&amd::pipeline::LINK_BUILTINS])
}

struct FileTest {
    path: PathBuf,
    input: String,
    expected: String,
}

impl FileTest {
    fn all() -> Vec<FileTest> {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("filetests");
        let mut paths: Vec<PathBuf> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        paths.into_iter().map(FileTest::read).collect()
    }

    fn read(path: PathBuf) -> FileTest {
        let text = fs::read_to_string(&path).unwrap().replace("\r\n", "\n");
        let (input, expected) = text.split_once(EXPECT).unwrap_or((&text, ""));
        FileTest { path, input: input.to_owned(), expected: expected.to_owned() }
    }

    /// The words after `// NAME:`.
    fn directive(&self, name: &str) -> Vec<&str> {
        let prefix = format!("// {name}:");
        let lists = self.input.lines().filter_map(|line| line.strip_prefix(&prefix));
        lists.flat_map(|list| list.split(',')).map(str::trim).collect()
    }

    fn target(&self) -> Option<Target> {
        match self.directive("target")[..] {
            [] | ["avx2"] => Some(Target::Avx2),
            ["neon"] => Some(Target::Neon),
            ["baseline"] => None,
            [gpu] => Some(Target::Amd(gpu.parse().unwrap())),
            _ => panic!("{} names several targets", self.path.display()),
        }
    }

    fn kernel(&self) -> Kernel {
        let mut kernel = parse_kernel(&self.input).unwrap_or_else(|error| panic!("{}: {error}", self.path.display()));
        let wanted = self.directive("instrument");
        if !wanted.is_empty() {
            let instrumentation = Instrumentation {
                bounds: wanted.contains(&"bounds"),
                events: wanted.contains(&"events"),
                definedness: wanted.contains(&"definedness"),
                ..Instrumentation::default()
            };
            kernel.metadata = Some(Box::new(Metadata { instrumentation, ..Metadata::default() }));
        }
        self.verify(&kernel);
        kernel
    }

    fn verify(&self, kernel: &Kernel) {
        verify(kernel).unwrap_or_else(|error| panic!("{}: {error}", self.path.display()));
    }

    /// What its passes make of its kernel, if the one that is named is switched off.
    fn run_passes(&self, switched_off: Option<&str>) -> Kernel {
        let mut kernel = self.kernel();
        let options = PipelineOptions::new(self.target());
        let mut amd_lowering = AmdLowering::new(&kernel, BLOCK);
        for name in self.directive("pass").into_iter().filter(|&name| switched_off != Some(name)) {
            if let Some(pass) = common_passes().find(|pass| pass.name == name) {
                if (pass.applies)(&options) {
                    pass.run(&mut kernel, &options);
                }
            } else if let Some(pass) = amd_passes().find(|pass| pass.name == name) {
                pass.run(&mut kernel, &mut amd_lowering, &mut ());
            } else {
                panic!("{}: there is no pass `{name}`", self.path.display());
            }
            self.verify(&kernel);
        }
        kernel
    }

    fn output(&self, switched_off: Option<&str>) -> String {
        let kernel = self.run_passes(switched_off);
        if self.directive("show") == ["entry"] {
            return format!("{}\n", kernel.entry());
        }
        let block: Vec<u32> = self.directive("plan").iter().map(|size| size.parse().unwrap()).collect();
        match block.try_into() {
            Ok(block) => match VectorisedPlan::for_target(&kernel, BlockShape::Exact(block), Target::Avx2) {
                Ok(plan) => format!("{}\n", plan.to_string().trim_end()),
                Err(bailout) => format!("not vectorised: {bailout}\n"),
            },
            Err(_) => kernel.to_string(),
        }
    }
}

#[test]
fn each_file_gives_what_it_expects() {
    let mut failures = Vec::new();
    for test in FileTest::all() {
        let output = test.output(None);
        if env::var_os("UPDATE").is_some() {
            fs::write(&test.path, format!("{}{EXPECT}{output}", test.input)).unwrap();
        } else if output != test.expected {
            failures.push(format!("{} gives:\n{output}", test.path.display()));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn each_pass_has_a_file_that_fails_without_it() {
    let tests = FileTest::all();
    let is_tested = |name: &&str| {
        let mut users = tests.iter().filter(|test| test.directive("pass").contains(name));
        users.any(|test| test.output(Some(name)) != test.output(None))
    };
    let names = common_passes().map(|pass| pass.name).chain(amd_passes().map(|pass| pass.name));
    let untested: Vec<&str> = names.filter(|name| !is_tested(name)).collect();
    assert!(untested.is_empty(), "no file test shows what these passes do: {untested:?}");
}

#[test]
fn printed_kernels_parse_to_the_same_text() {
    for test in FileTest::all() {
        let printed = test.run_passes(None).to_string();
        let without_comments: String = printed.split_inclusive('\n').filter(|line| !line.starts_with("//")).collect();
        assert_eq!(parse_kernel(&printed).unwrap().to_string(), without_comments, "{}", test.path.display());
    }
}
