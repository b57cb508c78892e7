//! What NVML and `nvidia-smi` know of a device.

use std::error::Error;
use std::fmt;

use understudy_options::{Backend, ComputeCapability, Options};
use zluda_api::DRIVER_VERSION;
use zluda_api::device::{PciAddress, Slot};

/// The first number of the branch of NVIDIA's driver that has our version of CUDA. Scripts compare it with a minimum.
pub const DRIVER_RELEASE: &str = "615.00.00";
const _: () = assert!(DRIVER_VERSION == 13040, "DRIVER_RELEASE must follow the version of CUDA");

/// "13.4".
pub fn cuda_release() -> String {
    format!("{}.{}", DRIVER_VERSION / 1000, DRIVER_VERSION % 1000 / 10)
}

pub struct Device {
    pub slot: Slot,
    pub name: String,
    pub compute_capability: ComputeCapability,
    pub memory_bytes: u64,
}

/// The family of cards that has a compute capability, with NVML's number for it.
#[derive(Clone, Copy, Debug)]
pub enum Architecture {
    Pascal = 4,
    Volta = 5,
    Turing = 6,
    Ampere = 7,
    Ada = 8,
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Self::Ada = self { f.write_str("Ada Lovelace") } else { write!(f, "{self:?}") }
    }
}

impl Device {
    /// The devices that this process's settings describe. As with NVIDIA's, `CUDA_VISIBLE_DEVICES` hides no CPU.
    pub fn all() -> Result<Vec<Self>, Box<dyn Error>> {
        let options = Options::from_env()?;
        let devices = match options.backend {
            Backend::Cpu => vec![understudy_cpu::describe(&options); options.devices.get() as usize],
            Backend::Hip => understudy_hip::describe(&options)?.into_iter().map(|device| device.capabilities).collect(),
            Backend::Nvidia => return Err("with the back end `nvidia`, ask NVIDIA's own library".into()),
        };
        let devices = (0..).map(Slot).zip(devices).map(|(slot, device)| Self {
            slot,
            name: device.name,
            compute_capability: device.compute_capability,
            memory_bytes: device.memory_bytes,
        });
        Ok(devices.collect())
    }

    pub fn architecture(&self) -> Architecture {
        match self.compute_capability.sm() {
            ..70 => Architecture::Pascal,
            70..75 => Architecture::Volta,
            75..80 => Architecture::Turing,
            80..89 => Architecture::Ampere,
            89.. => Architecture::Ada,
        }
    }

    /// NVML gives the domain twice as many digits as the driver does.
    pub fn bus_id(&self) -> String {
        format!("0000{}", self.slot.pci_address())
    }

    /// The `GPU-` may be left out.
    pub fn has_uuid(&self, text: &str) -> bool {
        let own = self.slot.uuid_text();
        [&*own, own.trim_start_matches("GPU-")].iter().any(|form| form.eq_ignore_ascii_case(text))
    }

    pub fn has_bus_id(&self, text: &str) -> bool {
        PciAddress::parse(text) == Some(self.slot.pci_address())
    }
}
