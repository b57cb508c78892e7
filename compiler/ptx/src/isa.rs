//! The versions and targets of PTX, and what a feature requires of them.

use std::fmt;

/// `.version`
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub major: u32,
    pub minor: u32,
}

/// `.target`
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Target {
    /// 86 for `sm_86`; 90 for `sm_90a`.
    pub architecture: u32,
    pub features: FeatureSet,
}

/// The suffix of a target. Each set includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum FeatureSet {
    /// No suffix: what all later architectures have too.
    #[default]
    Baseline,
    /// `f`: what the later architectures of its family have too.
    Family,
    /// `a`: all that this architecture has.
    Architecture,
}

/// A module's version and target, which decide what it may use.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Isa {
    pub version: Version,
    pub target: Target,
}

/// The last minor version of each major one, from 1.
const LAST_MINOR_VERSIONS: [u32; 9] = [5, 3, 2, 3, 1, 5, 8, 8, 0];

/// The architectures that `ptxas` knows, after the first version in which it takes them.
const ARCHITECTURES: &[(Version, &[u32])] = &[
    (Version::new(1, 0), &[10, 11, 12, 13]),
    (Version::new(2, 0), &[20, 21]),
    (Version::new(3, 0), &[30]),
    (Version::new(3, 1), &[35]),
    (Version::new(4, 0), &[32, 50]),
    (Version::new(4, 1), &[37, 52]),
    (Version::new(4, 2), &[53]),
    (Version::new(5, 0), &[60, 61, 62]),
    (Version::new(5, 1), &[70]),
    (Version::new(6, 1), &[72]),
    (Version::new(6, 2), &[82]),
    (Version::new(6, 3), &[75]),
    (Version::new(7, 0), &[80]),
    (Version::new(7, 1), &[86]),
    (Version::new(7, 3), &[88]),
    (Version::new(7, 4), &[87]),
    (Version::new(7, 8), &[89, 90]),
    (Version::new(8, 6), &[100, 101]),
    (Version::new(8, 7), &[120]),
    (Version::new(8, 8), &[103, 121]),
    (Version::new(9, 0), &[110]),
];

impl Version {
    /// The newest version whose rules are known. What looks like a mistake in a later one may be valid.
    const NEWEST_KNOWN: Version = Version::new(9, 0);

    pub const fn new(major: u32, minor: u32) -> Version {
        Version { major, minor }
    }

    /// `8.0`
    pub(crate) fn parse(text: &str) -> Option<Version> {
        let (major, minor) = text.split_once('.')?;
        Some(Version { major: major.parse().ok()?, minor: minor.parse().ok()? })
    }

    pub(crate) fn exists(self) -> bool {
        let last_minor = self.major.checked_sub(1).and_then(|index| LAST_MINOR_VERSIONS.get(index as usize));
        last_minor.is_some_and(|&last| self.minor <= last)
    }
}

impl Target {
    /// What follows `sm_`: `86`, `90a` or `100f`.
    pub(crate) fn parse(text: &str) -> Option<Target> {
        let number = text.strip_suffix(['a', 'f']).unwrap_or(text);
        let features = match &text[number.len()..] {
            "a" => FeatureSet::Architecture,
            "f" => FeatureSet::Family,
            _ => FeatureSet::Baseline,
        };
        Some(Target { architecture: number.parse().ok()?, features })
    }

    /// The first version that has this target, if any known one does.
    pub(crate) fn first_version(self) -> Option<Version> {
        let &(version, _) = ARCHITECTURES.iter().find(|(_, numbers)| numbers.contains(&self.architecture))?;
        match (self.features, self.architecture) {
            (FeatureSet::Baseline, _) => Some(version),
            (FeatureSet::Architecture, 90..) => Some(version.max(Version::new(8, 0))),
            (FeatureSet::Family, 100..) => Some(version.max(Version::new(8, 8))),
            _ => None,
        }
    }

    /// How much shared memory a kernel may declare. Only code for one architecture may count on more than 48 KiB.
    pub fn max_static_shared_bytes(self) -> u64 {
        match (self.features, self.architecture) {
            (FeatureSet::Architecture, 120..) => 99 << 10,
            (FeatureSet::Architecture, _) => 227 << 10,
            _ => 48 << 10,
        }
    }

    /// Whether it has all the features of `other`.
    fn includes(self, other: Target) -> bool {
        // `sm_101` is the old name of `sm_110`.
        let architecture = if self.architecture == 101 { 110 } else { self.architecture };
        let is_related = match other.features {
            FeatureSet::Baseline => true,
            FeatureSet::Family => architecture / 10 == other.architecture / 10,
            FeatureSet::Architecture => architecture == other.architecture,
        };
        is_related && architecture >= other.architecture && self.features >= other.features
    }
}

impl Isa {
    /// Whether a module is held to the rules of `ptxas`.
    pub fn is_known(self) -> bool {
        self.version <= Version::NEWEST_KNOWN
    }
}

/// The least version for a feature, and the targets of which a module must include one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Requirement {
    version: Version,
    /// The table makes many copies, so this is no `Vec`.
    targets: [Option<Target>; 4],
}

impl Requirement {
    /// `7.0/80`, `7.0`, `/80` or `8.6/100f+120a`. Panics at anything else: the text is never a user's.
    pub fn new(text: &str) -> Requirement {
        let (version, targets) = text.split_once('/').unwrap_or((text, ""));
        let version = if version.is_empty() { Some(Version::default()) } else { Version::parse(version) };
        let mut requirement = Requirement { version: version.expect("a version"), targets: Default::default() };
        for (index, target) in targets.split_terminator('+').enumerate() {
            requirement.targets[index] = Some(Target::parse(target).expect("a target"));
        }
        requirement
    }

    fn allows_target(&self, target: Target) -> bool {
        self.targets[0].is_none() || self.targets.iter().flatten().any(|&needed| target.includes(needed))
    }

    pub fn is_met_by(&self, isa: Isa) -> bool {
        isa.version >= self.version && self.allows_target(isa.target)
    }

    /// The error says what `feature` needs.
    pub fn check(&self, isa: Isa, feature: impl fmt::Display) -> Result<(), String> {
        if !self.allows_target(isa.target) {
            let names: Vec<String> = self.targets.iter().flatten().map(Target::to_string).collect();
            let later = if self.targets[0].is_some_and(|first| first.features == FeatureSet::Baseline) {
                " or later"
            } else {
                ""
            };
            return Err(format!("{feature} needs `.target` {}{later}, not {}", names.join(" or "), isa.target));
        }
        if isa.version < self.version {
            return Err(format!("{feature} needs `.version` {} or later, not {}", self.version, isa.version));
        }
        Ok(())
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = match self.features {
            FeatureSet::Baseline => "",
            FeatureSet::Family => "f",
            FeatureSet::Architecture => "a",
        };
        write!(f, "sm_{}{suffix}", self.architecture)
    }
}
