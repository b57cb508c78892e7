//! The answer to the runtime's start-up challenge, without which it refuses the driver.

use hmac::{Hmac, Mac};
use md2::Md2;
use zluda_api::device::PciAddress;

const KEY: [u8; 16] = 0x146a_ddae_53a9_a752_aa08_4136_0bf5_5a9f_u128.to_be_bytes();

/// Of the three challenges, the first two have fixed answers.
const FIXED: [u128; 2] = [0x5c67_cb03_1c18_4133_e8d1_4c1f_aa83_d38e, 0x5c67_cb03_1c18_4118_e8d1_4c1f_aa83_d38e];

/// All that the answer depends on. The runtime works out the same from its own side.
pub struct Challenge {
    pub driver_version: u32,
    /// The runtime's version, plus the challenge's number.
    pub version: u32,
    pub process: u32,
    pub thread: u32,
    /// The addresses of two export tables, and of the function in the second that asks for this answer.
    pub runtime_table: u64,
    pub handshake_table: u64,
    pub function: u64,
    pub seconds: u64,
    pub devices: Vec<([u8; 16], PciAddress)>,
}

impl Challenge {
    pub fn answer(&self) -> [u8; 16] {
        if let Some(fixed) = FIXED.get(self.version as usize % 10) {
            return fixed.to_be_bytes();
        }
        let mut mac = Hmac::<Md2>::new(&KEY.into());
        mac.update([self.driver_version, self.version, self.process, self.thread].map(u32::to_le_bytes).as_flattened());
        mac.update([self.runtime_table, self.handshake_table, self.function].map(u64::to_le_bytes).as_flattened());
        mac.update(&self.seconds.to_le_bytes());
        for (uuid, pci) in &self.devices {
            mac.update(uuid);
            mac.update([pci.domain, pci.bus, pci.device].map(u32::to_le_bytes).as_flattened());
        }
        mac.finalize().into_bytes().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_answer_is_one_that_the_runtime_accepted() {
        let device = |n: u8| {
            (std::array::from_fn(|i| 16 * n + i as u8), PciAddress { domain: 3, bus: 1 + u32::from(n), device: 2 })
        };
        let challenge = Challenge {
            driver_version: 13000,
            version: 13002,
            process: 23314,
            thread: 0xdbcf_8000,
            runtime_table: 0x7f66_db57_4bd8,
            handshake_table: 0x7f66_db57_5e38,
            function: 0x7f66_db51_7b89,
            seconds: 1_798_178_354,
            devices: vec![device(0), device(1)],
        };
        assert_eq!(u128::from_be_bytes(challenge.answer()), 0x7d9f_7d3b_ab89_b25b_a509_1ac9_b5f9_a986);
    }
}
