//! The types of the settings' values, and their spellings. Parsers here take trimmed, lower-case text.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::Duration;

/// What runs the kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Cpu,
    /// An AMD GPU.
    Hip,
    /// NVIDIA's own driver, to which every call is passed.
    Nvidia,
}

/// How the CPU runs a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    /// Interpret a kernel until it is hot, then compile it.
    Auto,
    /// Always compile, and fail where that is impossible.
    Jit,
    Interpreter,
}

/// Sets of the processor's instructions, each of which includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CpuFeatures {
    /// Too little for the JIT.
    Baseline,
    Avx2,
    Avx512,
}

/// Gives an enum its names in both directions. The parser's error lists the good names.
macro_rules! names {
    ($type:ty { $($variant:ident = $name:literal),+ }) => {
        impl Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $name),+ })
            }
        }

        impl FromStr for $type {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match text {
                    $($name => Ok(Self::$variant),)+
                    _ => Err(alternatives(&[$($name),+])),
                }
            }
        }
    };
}

names!(Backend { Cpu = "cpu", Hip = "hip", Nvidia = "nvidia" });
names!(Engine { Auto = "auto", Jit = "jit", Interpreter = "interpreter" });
names!(CpuFeatures { Baseline = "baseline", Avx2 = "avx2", Avx512 = "avx512" });

/// "a, b or c".
pub(crate) fn alternatives(choices: &[impl Display]) -> String {
    let mut names: Vec<String> = choices.iter().map(ToString::to_string).collect();
    let last = names.pop().unwrap_or_default();
    if names.is_empty() { last } else { format!("{} or {last}", names.join(", ")) }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ComputeCapability {
    pub major: u32,
    pub minor: u32,
}

impl ComputeCapability {
    pub const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor }
    }

    /// The number in the architecture's name: 86 for `sm_86`.
    pub const fn sm(self) -> u32 {
        self.major * 10 + self.minor
    }

    /// Whether `text` is a spelling of this one, such as `8.6`, `86` or `sm_86`.
    pub(crate) fn is_spelt(self, text: &str) -> bool {
        let number = ["sm_", "sm", "compute_"].iter().find_map(|prefix| text.strip_prefix(prefix)).unwrap_or(text);
        number == self.to_string() || number == self.sm().to_string()
    }
}

impl Display for ComputeCapability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// A number and its unit.
fn quantity(text: &str) -> Option<(f64, &str)> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    Some((number.parse().ok()?, unit.trim_start()))
}

/// Rounded up.
const SECONDS_IN_A_YEAR: f64 = 3.2e7;

/// From a millisecond to a year.
pub(crate) fn duration(text: &str) -> Option<Duration> {
    let (number, unit) = quantity(text)?;
    let seconds = match unit {
        "ms" => number / 1e3,
        "" | "s" | "sec" => number,
        "m" | "min" => number * 60.0,
        "h" => number * 3600.0,
        _ => return None,
    };
    (1e-3..SECONDS_IN_A_YEAR).contains(&seconds).then(|| Duration::from_secs_f64(seconds))
}

/// A size. Every unit is a power of 1024 however it is spelt, as on a graphics card's box.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bytes(pub u64);

impl Bytes {
    /// More than any address space that we run in can hold.
    const LIMIT: f64 = (1u64 << 47) as f64;

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (number, unit) = quantity(text)?;
        let power = match unit {
            "" | "b" => 0,
            "k" | "kb" | "ki" | "kib" => 1,
            "m" | "mb" | "mi" | "mib" => 2,
            "g" | "gb" | "gi" | "gib" => 3,
            "t" | "tb" | "ti" | "tib" => 4,
            _ => return None,
        };
        let bytes = number * 1024f64.powi(power);
        (bytes <= Self::LIMIT).then_some(Self(bytes as u64))
    }
}

impl Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];
        let power = (self.0.max(1).ilog2() as usize / 10).min(UNITS.len() - 1);
        let unit = 1u64 << (10 * power);
        let decimals = usize::from(!self.0.is_multiple_of(unit));
        f.pad(&format!("{:.decimals$} {}", self.0 as f64 / unit as f64, UNITS[power]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_take_the_usual_units() {
        let milliseconds = |text| duration(text).map(|time| time.as_millis());
        assert_eq!(
            ["250ms", "2", "1.5 s", "2m", "1h"].map(milliseconds),
            [250, 2000, 1500, 120_000, 3_600_000].map(Some)
        );
        assert_eq!(["0", "-1", "s", "3 days", "99999h"].map(milliseconds), [None; 5]);
    }

    #[test]
    fn sizes_print_in_their_largest_unit() {
        let printed = [0, 1023, 1536, 8 << 30].map(|bytes| Bytes(bytes).to_string());
        assert_eq!(printed, ["0 B", "1023 B", "1.5 KiB", "8 GiB"]);
    }
}
