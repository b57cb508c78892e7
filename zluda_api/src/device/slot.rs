//! A device's place in the machine, from which its UUID and its PCI address follow.
//!
//! Unlike the ordinal, it does not depend on `CUDA_VISIBLE_DEVICES`, so processes and NVML can agree on a device.

use cuda_types::*;

use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot(pub u32);

impl Slot {
    pub fn uuid(self) -> [u8; 16] {
        let mut uuid = *b"Understudy\0\0\0\0\0\0";
        uuid[12..].copy_from_slice(&self.0.to_be_bytes());
        uuid
    }

    /// The UUID as NVML and `CUDA_VISIBLE_DEVICES` write it.
    pub fn uuid_text(self) -> String {
        let hex = format!("{:032x}", u128::from_be_bytes(self.uuid()));
        ["GPU", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
    }

    pub fn pci_address(self) -> PciAddress {
        PciAddress { domain: 0, bus: self.0 + 1, device: 0 }
    }

    /// Those of `count` slots that a `CUDA_VISIBLE_DEVICES` list names, in its order. It ends at its first bad entry.
    pub fn visible(list: &str, count: u32) -> Result<Vec<Self>> {
        let is_by_uuid = list.trim_start().starts_with("GPU-");
        let is_named_by = |slot: Self, entry: &str| {
            if is_by_uuid {
                return entry.len() > "GPU-".len() && slot.uuid_text().starts_with(entry);
            }
            let leading_digits = entry.split(|c: char| !c.is_ascii_digit()).next().unwrap_or_default();
            leading_digits.parse() == Ok(slot.0)
        };
        let mut slots = Vec::new();
        for entry in list.split(',') {
            let Some(slot) = (0..count).map(Self).find(|&slot| is_named_by(slot, entry.trim())) else { break };
            if slots.contains(&slot) {
                return Err(Error::new(CUDA_ERROR_INVALID_DEVICE, "CUDA_VISIBLE_DEVICES names a device twice"));
            }
            slots.push(slot);
        }
        Ok(slots)
    }
}

/// Where a device claims to sit. Programs use it to tell devices apart, and the runtime's handshake hashes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PciAddress {
    pub domain: u32,
    pub bus: u32,
    pub device: u32,
}

impl PciAddress {
    /// Reads `domain:bus:device.function`, of which the first and the last part are optional.
    pub fn parse(text: &str) -> Option<Self> {
        let (address, function) = text.split_once('.').unwrap_or((text, "0"));
        let hex = |part| u32::from_str_radix(part, 16).ok();
        hex(function)?;
        match address.split(':').map(hex).collect::<Option<Vec<_>>>()?[..] {
            [domain, bus, device] => Some(Self { domain, bus, device }),
            [bus, device] => Some(Self { domain: 0, bus, device }),
            _ => None,
        }
    }
}

impl std::fmt::Display for PciAddress {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{:04X}:{:02X}:{:02X}.0", self.domain, self.bus, self.device)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn visible(list: &str) -> Vec<u32> {
        Slot::visible(list, 3).unwrap().into_iter().map(|slot| slot.0).collect()
    }

    #[test]
    fn a_list_of_visible_devices_ends_at_its_first_bad_entry() {
        let slots = ["", "-1", "all", "0", "2, 0", "0,3,1", "1,x,0", "1x"].map(visible);
        assert_eq!(slots, [&[][..], &[], &[], &[0], &[2, 0], &[0], &[1], &[1]]);
    }

    #[test]
    fn a_uuid_or_its_start_names_a_device() {
        let last = "GPU-556e6465-7273-7475-6479-000000000002";
        assert_eq!(Slot(2).uuid_text(), last);
        let slots = [last, &format!("{last},0"), "GPU-556e", "GPU-", "GPU-ffff", &last[4..]].map(visible);
        assert_eq!(slots, [&[2][..], &[2], &[0], &[], &[], &[]]);
    }

    #[test]
    fn a_device_cannot_be_named_twice() {
        assert_eq!(Slot::visible("0,0", 1).unwrap_err().code(), CUDA_ERROR_INVALID_DEVICE);
    }
}
