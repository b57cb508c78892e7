//! `-q`: all that is known of each device, as indented text or as XML.
//!
//! Both forms come from one tree. Beside what our devices have, it holds the nodes that monitoring tools look for.

use std::fmt::Write;

use understudy_nvml::{DRIVER_RELEASE, Device, cuda_release};

use crate::failure::Failure;
use crate::sys;
use crate::value::Value;

/// The column of the colon in the text form.
const LABEL_WIDTH: usize = 55;

/// What `-d` can select.
const PARTS: &str = "MEMORY UTILIZATION ECC TEMPERATURE POWER CLOCK COMPUTE PIDS PERFORMANCE SUPPORTED_CLOCKS \
    PAGE_RETIREMENT ACCOUNTING ENCODER_STATS SUPPORTED_GPU_TARGET_TEMP VOLTAGE FBC_STATS ROW_REMAPPER \
    GSP_FIRMWARE_VERSION POWER_SMOOTHING POWER_PROFILES";

/// Each has its label in the text and its tag in XML.
enum ReportNode {
    Leaf(&'static str, &'static str, Value),
    Group(&'static str, &'static str, &'static [ReportNode]),
}

use ReportNode::{Group, Leaf};

const fn none(label: &'static str, tag: &'static str) -> ReportNode {
    Leaf(label, tag, Value::Unavailable)
}

/// The nodes in order, in runs that belong to one of [`PARTS`] or to none.
#[rustfmt::skip]
const TREE: &[(Option<&str>, &[ReportNode])] = &[
    (None, &[
        Leaf("Product Name", "product_name", Value::Name),
        Leaf("Product Brand", "product_brand", Value::Fixed("Unknown")),
        Leaf("Product Architecture", "product_architecture", Value::Architecture),
        none("Display Mode", "display_mode"),
        Leaf("Display Attached", "display_attached", Value::DISPLAY_ATTACHED),
        Leaf("Display Active", "display_active", Value::DISPLAY_ACTIVE),
        none("Persistence Mode", "persistence_mode"),
        Group("MIG Mode", "mig_mode", &[none("Current", "current_mig"), none("Pending", "pending_mig")]),
    ]),
    (Some("ACCOUNTING"), &[none("Accounting Mode", "accounting_mode")]),
    (None, &[
        Group("Driver Model", "driver_model", &[none("Current", "current_dm"), none("Pending", "pending_dm")]),
        none("Serial Number", "serial"),
        Leaf("GPU UUID", "uuid", Value::Uuid),
        none("Minor Number", "minor_number"),
        none("VBIOS Version", "vbios_version"),
        Leaf("MultiGPU Board", "multigpu_board", Value::Fixed("No")),
        none("Board ID", "board_id"),
    ]),
    (Some("GSP_FIRMWARE_VERSION"), &[none("GSP Firmware Version", "gsp_firmware_version")]),
    (None, &[
        Group("PCI", "pci", &[
            Leaf("Bus", "pci_bus", Value::PciBus),
            Leaf("Device", "pci_device", Value::PciDevice),
            Leaf("Domain", "pci_domain", Value::PciDomain),
            none("Device Id", "pci_device_id"),
            Leaf("Bus Id", "pci_bus_id", Value::BusId),
            none("Sub System Id", "pci_sub_system_id"),
            Group("GPU Link Info", "pci_gpu_link_info", &[
                Group("PCIe Generation", "pcie_gen", &[none("Max", "max_link_gen"), none("Current", "current_link_gen")]),
                Group("Link Width", "link_widths", &[none("Max", "max_link_width"), none("Current", "current_link_width")]),
            ]),
            none("Tx Throughput", "tx_util"),
            none("Rx Throughput", "rx_util"),
        ]),
        none("Fan Speed", "fan_speed"),
    ]),
    (Some("PERFORMANCE"), &[none("Performance State", "performance_state")]),
    (Some("MEMORY"), &[
        Group("FB Memory Usage", "fb_memory_usage", &[
            Leaf("Total", "total", Value::AllMemory),
            Leaf("Reserved", "reserved", Value::NoMemory),
            Leaf("Used", "used", Value::NoMemory),
            Leaf("Free", "free", Value::AllMemory),
        ]),
        Group("BAR1 Memory Usage", "bar1_memory_usage", &[none("Total", "total"), none("Used", "used"), none("Free", "free")]),
    ]),
    (Some("COMPUTE"), &[Leaf("Compute Mode", "compute_mode", Value::COMPUTE_MODE)]),
    (Some("UTILIZATION"), &[Group("Utilization", "utilization", &[
        none("GPU", "gpu_util"),
        none("Memory", "memory_util"),
        none("Encoder", "encoder_util"),
        none("Decoder", "decoder_util"),
    ])]),
    (Some("ECC"), &[Group("ECC Mode", "ecc_mode", &[none("Current", "current_ecc"), none("Pending", "pending_ecc")])]),
    (Some("TEMPERATURE"), &[Group("Temperature", "temperature", &[
        none("GPU Current Temp", "gpu_temp"),
        none("Memory Current Temp", "memory_temp"),
    ])]),
    (Some("POWER"), &[Group("GPU Power Readings", "gpu_power_readings", &[
        none("Average Power Draw", "average_power_draw"),
        none("Instantaneous Power Draw", "instant_power_draw"),
        none("Current Power Limit", "current_power_limit"),
        none("Default Power Limit", "default_power_limit"),
        none("Min Power Limit", "min_power_limit"),
        none("Max Power Limit", "max_power_limit"),
    ])]),
    (Some("CLOCK"), &[Group("Clocks", "clocks", CLOCKS), Group("Max Clocks", "max_clocks", CLOCKS)]),
    (Some("PIDS"), &[Group("Processes", "processes", &[])]),
];

const CLOCKS: &[ReportNode] = &[
    none("Graphics", "graphics_clock"),
    none("SM", "sm_clock"),
    none("Memory", "mem_clock"),
    none("Video", "video_clock"),
];

pub struct Report {
    is_xml: bool,
    /// Units are enclosures for cards. There are none, but tools ask for them as a quick way to the versions.
    of_units: bool,
    parts: Option<Vec<String>>,
}

impl Report {
    pub fn new(is_xml: bool, of_units: bool, parts: Option<&str>) -> Result<Self, Failure> {
        let parts: Option<Vec<_>> = parts.map(|parts| parts.split(',').map(str::to_ascii_uppercase).collect());
        match &parts {
            Some(parts) if !parts.iter().all(|part| PARTS.split(' ').any(|known| known == part)) => {
                Err(Failure::invalid_argument("Failed to parse --display/-d flags"))
            }
            Some(_) if is_xml => Err(Failure::invalid_argument(
                "Invalid combination of input arguments: --display/-d flags can not be combined with -x/--xml-format flags.",
            )),
            _ => Ok(Self { is_xml, of_units, parts }),
        }
    }

    pub fn print(&self, devices: &[&Device], count: usize) -> String {
        let mut writer = ReportWriter { text: String::new(), is_xml: self.is_xml, depth: 0 };
        if self.is_xml {
            let kind = if self.of_units { "unit" } else { "device" };
            writer
                .line(&format!("<?xml version=\"1.0\" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM \"nvsmi_{kind}_v13.dtd\">"));
            writer.line("<nvidia_smi_log>");
            writer.depth = 1;
        } else {
            writer.line("\n==============NVSMI LOG==============\n");
        }
        writer.leaf("Timestamp", "timestamp", &sys::time());
        writer.leaf("Driver Version", "driver_version", DRIVER_RELEASE);
        writer.leaf("CUDA Version", "cuda_version", &cuda_release());
        if !self.is_xml {
            writer.line("");
        }
        if self.of_units {
            writer.empty_group("HIC Info", "hic_info", "N/A");
            writer.leaf("Attached Units", "attached_units", "0");
            if !self.is_xml {
                writer.line("");
            }
        } else {
            writer.leaf("Attached GPUs", "attached_gpus", &count.to_string());
            for device in devices {
                self.print_device(&mut writer, device, count);
            }
        }
        if self.is_xml {
            writer.text += "</nvidia_smi_log>\n";
        }
        writer.text
    }

    fn print_device(&self, writer: &mut ReportWriter, device: &Device, count: usize) {
        let is_shown = |part: Option<&str>| {
            self.parts.as_ref().is_none_or(|parts| parts.iter().any(|chosen| Some(&**chosen) == part))
        };
        let nodes = TREE.iter().filter(|(part, _)| is_shown(*part)).flat_map(|(_, nodes)| *nodes);
        let id = device.bus_id();
        writer.group(&format!("GPU {id}"), "gpu", &format!(" id=\"{id}\""), |writer| {
            for node in nodes {
                writer.node(node, device, count);
            }
        });
        writer.text.push('\n');
    }
}

/// No text here comes from the user, so none needs escaping.
struct ReportWriter {
    text: String,
    is_xml: bool,
    depth: usize,
}

impl ReportWriter {
    fn line(&mut self, text: &str) {
        let _ = writeln!(self.text, "{}{text}", if self.is_xml { "\t" } else { "    " }.repeat(self.depth));
    }

    fn leaf(&mut self, label: &str, tag: &str, value: &str) {
        if self.is_xml {
            self.line(&format!("<{tag}>{}</{tag}>", value.trim_start_matches("0x")));
        } else {
            self.line(&format!("{label:0$}: {value}", LABEL_WIDTH - 4 * self.depth));
        }
    }

    fn group(&mut self, label: &str, tag: &str, attributes: &str, fill: impl FnOnce(&mut Self)) {
        self.line(&if self.is_xml { format!("<{tag}{attributes}>") } else { label.to_owned() });
        self.depth += 1;
        fill(self);
        self.depth -= 1;
        if self.is_xml {
            self.line(&format!("</{tag}>"));
        }
    }

    /// In the text form, `word` stands for the missing content.
    fn empty_group(&mut self, label: &str, tag: &str, word: &str) {
        if self.is_xml { self.group(label, tag, "", |_| {}) } else { self.leaf(label, tag, word) }
    }

    fn node(&mut self, node: &ReportNode, device: &Device, count: usize) {
        match *node {
            Leaf(label, tag, value) => {
                self.leaf(label, tag, &value.of(device, count).map_or("N/A".into(), |text| text + value.unit()));
            }
            Group(label, tag, []) => self.empty_group(label, tag, "None"),
            Group(label, tag, nodes) => {
                self.group(label, tag, "", |writer| {
                    for node in nodes {
                        writer.node(node, device, count);
                    }
                });
            }
        }
    }
}
