//! Reads the command line as NVIDIA's program does, which no argument parser would: `-lms` is one option, and the
//! errors have fixed words and statuses.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use understudy_options::message::Escaped;

use crate::csv::{Query, Subject};
use crate::failure::Failure;
use crate::report::Report;

const SEE_HELP: &str = "Please run 'nvidia-smi -h' for help.\n";
const DEFAULT_INTERVAL: Duration = Duration::from_secs(5);

/// NVIDIA's subcommands, and the options that change a card or ask for what only a card has.
const NOT_SUPPORTED: &str = "topo dmon pmon daemon replay drain nvlink c2c clocks vgpu mig boost-slider power-hint \
    conf-compute gpm pci power-smoothing power-profiles -pm --persistence-mode -e --ecc-config -p --reset-ecc-errors -c \
    --compute-mode -r --gpu-reset -lgc --lock-gpu-clocks -rgc --reset-gpu-clocks -lmc --lock-memory-clocks -rmc \
    --reset-memory-clocks -ac --applications-clocks -rac --reset-applications-clocks -pl --power-limit -am \
    --accounting-mode -mig --multi-instance-gpu --auto-boost-default --query-supported-clocks --query-accounted-apps \
    --query-retired-pages --query-remapped-rows";

pub struct Request {
    pub task: Task,
    pub ids: Option<String>,
    pub file: Option<PathBuf>,
    /// The pause before the answer is given again.
    pub interval: Option<Duration>,
}

pub enum Task {
    Help,
    Fields(Subject),
    Version,
    List,
    ListExcluded,
    Table,
    Report(Report),
    Csv(Query),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Flag {
    Help,
    HelpFields(Subject),
    Version,
    List,
    ListExcluded,
    Report,
    Xml,
    Unit,
    Display,
    Query(Subject),
    Format,
    Id,
    File,
    Loop,
    LoopMilliseconds,
}

impl Flag {
    fn named(name: &str) -> Option<Self> {
        Some(match name {
            "-h" | "--help" => Self::Help,
            "--help-query-gpu" => Self::HelpFields(Subject::Devices),
            "--help-query-compute-apps" => Self::HelpFields(Subject::Processes),
            "--version" => Self::Version,
            "-L" | "--list-gpus" => Self::List,
            "-B" | "--list-excluded-gpus" => Self::ListExcluded,
            "-q" | "--query" | "-a" => Self::Report,
            "-x" | "--xml-format" => Self::Xml,
            "-u" | "--unit" => Self::Unit,
            "-d" | "--display" => Self::Display,
            "--query-gpu" => Self::Query(Subject::Devices),
            "--query-compute-apps" => Self::Query(Subject::Processes),
            "--format" => Self::Format,
            "-i" | "--id" => Self::Id,
            "-f" | "--filename" => Self::File,
            "-l" | "--loop" => Self::Loop,
            "-lms" | "--loop-ms" => Self::LoopMilliseconds,
            _ => return None,
        })
    }

    fn needs_value(self) -> bool {
        matches!(self, Self::Display | Self::Query(_) | Self::Format | Self::Id | Self::File | Self::LoopMilliseconds)
    }

    /// Whether every kind of report takes it.
    fn is_common(self) -> bool {
        matches!(self, Self::Id | Self::File | Self::Loop | Self::LoopMilliseconds)
    }
}

/// An option on the command line.
struct GivenOption {
    flag: Flag,
    /// As it was written, for messages.
    word: String,
    value: Option<OsString>,
}

impl GivenOption {
    fn text(&self) -> String {
        self.value.as_deref().unwrap_or_default().to_string_lossy().into_owned()
    }
}

fn unrecognised(word: &str) -> Failure {
    Failure::other(format!("ERROR: Option {} is not recognized. Please run 'nvidia-smi -h'.\n", Escaped(word)))
}

fn split(arguments: impl Iterator<Item = OsString>) -> Result<Vec<GivenOption>, Failure> {
    let mut arguments = arguments.peekable();
    let mut all = Vec::new();
    while let Some(word) = arguments.next() {
        let word = word.to_string_lossy().into_owned();
        let (name, joined) = word.split_once('=').map_or((&*word, None), |(name, value)| (name, Some(value.into())));
        if NOT_SUPPORTED.split(' ').any(|known| known == name) {
            return Err(Failure::not_supported(format!("{name} is not supported by Understudy's devices.")));
        }
        let flag = Flag::named(name).ok_or_else(|| unrecognised(&word))?;
        let takes_value = flag.needs_value() || flag == Flag::Loop;
        let value =
            joined.or_else(|| arguments.next_if(|next| takes_value && !next.as_encoded_bytes().starts_with(b"-")));
        match value {
            Some(_) if !takes_value => return Err(unrecognised(&word)),
            None if flag.needs_value() => {
                return Err(Failure::other(format!("ERROR: Option {name} is missing its value. {SEE_HELP}")));
            }
            _ => all.push(GivenOption { flag, word, value }),
        }
    }
    Ok(all)
}

struct CommandLine(Vec<GivenOption>);

impl CommandLine {
    fn find(&self, flag: Flag) -> Option<&GivenOption> {
        self.0.iter().rfind(|given| given.flag == flag)
    }

    /// Refuses the first option that `is_allowed` does not take.
    fn allow(&self, complaint: &str, is_allowed: impl Fn(Flag) -> bool) -> Result<(), Failure> {
        let Some(GivenOption { word, .. }) = self.0.iter().find(|given| !is_allowed(given.flag)) else { return Ok(()) };
        Err(Failure::invalid_argument(format!("ERROR: Option {} is {complaint}. {SEE_HELP}", Escaped(word))))
    }

    fn task(&self) -> Result<Task, Failure> {
        for given in &self.0 {
            let alone = |task| self.allow("not valid for this command", |flag| flag == given.flag).map(|()| task);
            match given.flag {
                Flag::Help => return Ok(Task::Help),
                Flag::HelpFields(subject) => return Ok(Task::Fields(subject)),
                Flag::Version => return Ok(Task::Version),
                Flag::List => return alone(Task::List),
                Flag::ListExcluded => return alone(Task::ListExcluded),
                Flag::Query(subject) => {
                    self.allow("not recognized", |flag| {
                        flag == given.flag || flag == Flag::Format || flag.is_common()
                    })?;
                    let format = self.find(Flag::Format).map(GivenOption::text).unwrap_or_default();
                    return Query::new(subject, &given.text(), &format).map(Task::Csv);
                }
                _ => {}
            }
        }
        if let Some(format) = self.find(Flag::Format) {
            return Err(unrecognised(&format.word));
        }
        let is_xml = self.find(Flag::Xml).is_some();
        let of_units = self.find(Flag::Unit).is_some();
        let parts = self.find(Flag::Display).map(GivenOption::text);
        if self.find(Flag::Report).is_some() {
            return Report::new(is_xml, of_units, parts.as_deref()).map(Task::Report);
        }
        let needs_report = if is_xml {
            "-x/--xml-format to run an XML"
        } else if of_units {
            "-u/--unit to run a unit"
        } else if parts.is_some() {
            "-d/--display to run a filtered"
        } else {
            return Ok(Task::Table);
        };
        let advice = format!("Specify -q/--query and {needs_report} query.  {SEE_HELP}");
        Err(Failure::invalid_argument(format!("Invalid combination of input arguments. {advice}")))
    }

    fn interval(&self) -> Result<Option<Duration>, Failure> {
        let Some(given) = self.find(Flag::Loop).or(self.find(Flag::LoopMilliseconds)) else { return Ok(None) };
        let unit = if given.flag == Flag::Loop { Duration::from_secs } else { Duration::from_millis };
        if given.value.is_none() {
            return Ok(Some(DEFAULT_INTERVAL));
        }
        match given.text().parse() {
            Ok(count @ 1..) => Ok(Some(unit(count))),
            _ => Err(Failure::invalid_argument("The interval of a loop must be a whole number above zero.")),
        }
    }
}

impl Request {
    pub fn parse(arguments: impl Iterator<Item = OsString>) -> Result<Self, Failure> {
        let line = CommandLine(split(arguments)?);
        Ok(Self {
            task: line.task()?,
            ids: line.find(Flag::Id).map(GivenOption::text),
            file: line.find(Flag::File).and_then(|given| given.value.clone()).map(PathBuf::from),
            interval: line.interval()?,
        })
    }
}
