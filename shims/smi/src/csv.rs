//! `--query-gpu` and `--query-compute-apps`: chosen fields, separated by commas.
//!
//! A field is described by its header, whose first word is its name, and then by its other names.

use understudy_nvml::Device;
use understudy_options::message::Escaped;

use crate::failure::Failure;
use crate::value::Value;

const DEVICE_FIELDS: [(&str, Value); 18] = [
    ("timestamp", Value::Timestamp),
    ("driver_version", Value::DriverVersion),
    ("count", Value::Count),
    ("index", Value::Index),
    ("name, gpu_name", Value::Name),
    ("uuid, gpu_uuid", Value::Uuid),
    ("pci.bus_id, gpu_bus_id", Value::BusId),
    ("pci.domain", Value::PciDomain),
    ("pci.bus", Value::PciBus),
    ("pci.device", Value::PciDevice),
    ("display_attached", Value::DISPLAY_ATTACHED),
    ("display_active", Value::DISPLAY_ACTIVE),
    ("memory.total [MiB]", Value::AllMemory),
    ("memory.reserved [MiB]", Value::NoMemory),
    ("memory.used [MiB]", Value::NoMemory),
    ("memory.free [MiB]", Value::AllMemory),
    ("compute_mode", Value::COMPUTE_MODE),
    ("compute_cap", Value::ComputeCapability),
];

/// The other fields that NVIDIA's program knows, one on each line.
const UNAVAILABLE_FIELDS: &str = include_str!("unavailable.txt");

const PROCESS_FIELDS: &str = "\
timestamp
gpu_name
gpu_bus_id
gpu_serial
gpu_uuid
pid
process_name, name
used_gpu_memory [MiB], used_memory";

/// What a row stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    Devices,
    /// There never are any, since no other process uses this one's devices.
    Processes,
}

struct Field {
    description: &'static str,
    value: Value,
}

impl Field {
    fn header(&self) -> &'static str {
        self.description.split(", ").next().unwrap_or_default()
    }

    fn names(&self) -> impl Iterator<Item = &'static str> {
        self.description.split(", ").filter_map(|part| part.split(' ').next())
    }
}

impl Subject {
    fn fields(self) -> impl Iterator<Item = Field> {
        let (known, others) = match self {
            Self::Devices => (&DEVICE_FIELDS[..], UNAVAILABLE_FIELDS),
            Self::Processes => (&[][..], PROCESS_FIELDS),
        };
        let others = others.lines().map(|description| (description, Value::Unavailable));
        known.iter().copied().chain(others).map(|(description, value)| Field { description, value })
    }

    /// Lists the fields' names.
    pub fn help(self) -> String {
        self.fields().map(|field| format!("\"{}\"\n", field.names().collect::<Vec<_>>().join("\" or \""))).collect()
    }
}

pub struct Query {
    subject: Subject,
    fields: Vec<Field>,
    has_header: bool,
    has_units: bool,
}

impl Query {
    pub fn new(subject: Subject, names: &str, format: &str) -> Result<Self, Failure> {
        let field = |name: &str| {
            let found = subject.fields().find(|field| field.names().any(|known| known == name));
            found.ok_or_else(|| {
                Failure::invalid_argument(format!("Field \"{}\" is not a valid field to query.\n", Escaped(name)))
            })
        };
        let fields = names.split(',').filter(|name| !name.is_empty()).map(field).collect::<Result<_, _>>()?;
        let mut query = Self { subject, fields, has_header: true, has_units: true };
        for modifier in format.split(',').map(str::trim) {
            match modifier {
                "csv" | "" => {}
                "noheader" => query.has_header = false,
                "nounits" => query.has_units = false,
                _ => return Err(Failure::invalid_argument("Format modifier is not recognized.")),
            }
        }
        Ok(query)
    }

    fn line(&self, cell: impl Fn(&Field) -> String) -> String {
        self.fields.iter().map(cell).collect::<Vec<_>>().join(", ") + "\n"
    }

    pub fn header(&self) -> String {
        if self.has_header { self.line(|field| field.header().to_owned()) } else { String::new() }
    }

    pub fn rows(&self, devices: &[&Device], count: usize) -> String {
        let cell = |value: Value, device| match value.of(device, count) {
            Some(text) if self.has_units => text + value.unit(),
            Some(text) => text,
            None => "[N/A]".to_owned(),
        };
        match self.subject {
            Subject::Devices => devices.iter().map(|device| self.line(|field| cell(field.value, device))).collect(),
            Subject::Processes => String::new(),
        }
    }
}
