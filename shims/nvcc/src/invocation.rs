//! What one call of nvcc asks for, as far as that decides whether its product has PTX.

use std::ffi::OsString;
use std::fs;

/// Files of options may name each other, or themselves.
const MAX_OPTION_FILES: u32 = 64;

/// The options with which nvcc stops before it makes machine code.
const NO_MACHINE_CODE: &[&str] = &[
    "-ptx",
    "--ptx",
    "-optix-ir",
    "--optix-ir",
    "-ltoir",
    "--ltoir",
    "-E",
    "--preprocess",
    "-M",
    "--generate-dependencies",
    "-MM",
    "--generate-nonsystem-dependencies",
];

#[derive(Clone, Copy, Default)]
pub enum Product {
    /// An object, a library, a program or a fatbin by itself.
    #[default]
    Fatbin,
    Cubin,
    /// Something without machine code for a device, such as PTX or a list of dependencies.
    Other,
}

/// The `90a` of `compute_90a`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Architecture {
    pub number: u32,
    pub suffix: &'static str,
}

impl Architecture {
    fn plain(number: u32) -> Self {
        Self { number, suffix: "" }
    }

    fn parse(name: &str, prefix: &str) -> Option<Self> {
        let name = name.strip_prefix(prefix)?;
        let suffix = ["a", "f", ""].into_iter().find(|suffix| name.ends_with(suffix))?;
        Some(Self { number: name.strip_suffix(suffix)?.parse().ok()?, suffix })
    }
}

#[derive(Default)]
pub struct Invocation {
    pub product: Product,
    /// Whether it compiles device code, and does not only link.
    pub has_source: bool,
    /// Whether its cubins hold their PTX as text.
    pub keeps_text: bool,
    pub optimises_at_link: bool,
    /// The value of `-arch`.
    architecture: String,
    /// Whether `-code` says what is made of `architecture`.
    has_code: bool,
    /// The virtual architectures of `-gencode`.
    compiled: Vec<Architecture>,
    /// Those whose PTX `-gencode` or `-code` keeps.
    kept: Vec<Architecture>,
    files_read: u32,
}

pub fn names_architecture(option: &str) -> bool {
    matches!(option, "-arch" | "--gpu-architecture")
}

/// Whether the option takes options for another tool, which must not be read as nvcc's own.
fn forwards(option: &str) -> bool {
    option.starts_with("-X") || option.ends_with("-options") || option.ends_with("-run-args")
}

impl Invocation {
    /// `before` and `after` are what nvcc's variables put round its arguments.
    pub fn read(before: &str, arguments: &[OsString], after: &str) -> Self {
        let mut this = Self::default();
        let arguments = arguments.iter().map(|argument| argument.to_string_lossy().into_owned()).collect();
        this.read_words([words(before), arguments, words(after)].concat());
        this
    }

    fn read_words(&mut self, words: Vec<String>) {
        let mut words = words.into_iter();
        while let Some(word) = words.next() {
            let (option, joined) = word.split_once('=').map_or((&*word, None), |(option, value)| (option, Some(value)));
            let mut value = || joined.map(str::to_owned).or_else(|| words.next()).unwrap_or_default();
            match option {
                "-cubin" | "--cubin" => self.product = Product::Cubin,
                _ if NO_MACHINE_CODE.contains(&option) => self.product = Product::Other,
                "-G" | "--device-debug" | "-lineinfo" | "--generate-line-info" => self.keeps_text = true,
                "-dlto" | "--dlink-time-opt" | "-lto" | "--lto" => self.optimises_at_link = true,
                "-x" | "--x" => self.has_source |= value() == "cu",
                "-optf" | "--options-file" => {
                    for file in value().split(',') {
                        self.read_file(file);
                    }
                }
                "-gencode" | "--generate-code" => self.read_codes(&value()),
                "-code" | "--gpu-code" => {
                    self.has_code = true;
                    self.read_codes(&value());
                }
                "-Xptxas" | "--ptxas-options" => {
                    self.keeps_text |= value().split([',', ' ']).any(|part| matches!(part, "-g" | "--device-debug"));
                }
                _ if names_architecture(option) => self.architecture = value(),
                _ if option.starts_with('-') && forwards(option) => drop(value()),
                _ => self.has_source |= word.ends_with(".cu") || word.ends_with(".ptx"),
            }
        }
    }

    fn read_file(&mut self, name: &str) {
        self.files_read += 1;
        // What is read from a pipe would be lost to nvcc.
        if self.files_read <= MAX_OPTION_FILES && fs::metadata(name).is_ok_and(|found| found.is_file()) {
            self.read_words(words(&String::from_utf8_lossy(&fs::read(name).unwrap_or_default())));
        }
    }

    /// Reads `arch=compute_80,code=[sm_80,compute_80]`, or a bare list of codes.
    fn read_codes(&mut self, specification: &str) {
        for part in specification.replace(['[', ']', '"', '\'', '\\', ' '], "").split(',') {
            self.compiled.extend(Architecture::parse(part, "arch=compute_"));
            self.kept.extend(Architecture::parse(part.trim_start_matches("code="), "compute_"));
        }
    }

    pub fn is_native(&self) -> bool {
        self.architecture == "native"
    }

    /// The compiled architecture that the driver would choose for `device`, if its PTX is not kept.
    pub fn missing_ptx(&self, device: u32) -> Option<Architecture> {
        let named = |prefix| Architecture::parse(&self.architecture, prefix);
        // The architecture that `-arch` compiles, and whether it keeps that one's PTX.
        let (implied, is_kept) = match &*self.architecture {
            "native" => (Some(Architecture::plain(device)), false),
            // Every nvcc that knows these words knows these architectures.
            "all" if device >= 80 => (Some(Architecture::plain(device.min(86))), false),
            "all-major" if device >= 80 => (Some(Architecture::plain(80)), false),
            _ => match named("sm_").or(named("compute_")) {
                Some(architecture) => (Some(architecture), !self.has_code),
                None => (named("lto_"), false),
            },
        };
        // The newest that the device can run comes first, and otherwise the oldest.
        let distance = |found: &Architecture| (found.number > device, found.number.abs_diff(device), found.suffix);
        let chosen = self.compiled.iter().copied().chain(implied).min_by_key(distance)?;
        let has_ptx = self.kept.contains(&chosen) || (is_kept && implied == Some(chosen));
        (!has_ptx).then_some(chosen)
    }
}

/// Splits at blanks outside double quotes.
fn words(text: &str) -> Vec<String> {
    let mut is_quoted = false;
    let ends_word = |c: char| {
        is_quoted ^= c == '"';
        c.is_whitespace() && !is_quoted
    };
    text.split(ends_word).filter(|word| !word.is_empty()).map(|word| word.replace('"', "")).collect()
}
