//! The relocations of position-independent code for 64-bit Arm in the small code model.

use object::Architecture;
use object::elf::*;

use super::error::LoadError;
use super::relocate::{Linker, SLOT_BYTES, out_of_reach, patch};

pub const ARCHITECTURE: Architecture = Architecture::Aarch64;

/// `ldr x16, . - 8`, which is the slot before it, and `br x16`.
pub const JUMP: [u8; 8] = [0xd0, 0xff, 0xff, 0x58, 0x00, 0x02, 0x1f, 0xd6];

impl Linker<'_> {
    /// Patches the start of `field`, which will be at address `place`, to refer to `target`.
    pub fn apply(
        &mut self,
        kind: u32,
        field: &mut [u8],
        place: u64,
        target: u64,
        addend: i64,
    ) -> Result<(), LoadError> {
        let target = target.wrapping_add_signed(addend);
        let distance = |to: u64| to.wrapping_sub(place) as i64;
        let branch = |to: u64| signed(distance(to) >> 2, 26);
        let page = |to: u64| {
            let pages = signed((to >> 12) as i64 - (place >> 12) as i64, 21)?;
            Some((pages & 3) << 29 | (pages >> 2) << 5)
        };
        // An access counts its offset in units of its own size.
        let within_page = |to: u64, size: u32| Some(((to as u32 & 0xfff) / size) << 10);
        let operand = match kind {
            R_AARCH64_ABS64 => return patch(field, &target.to_le_bytes()),
            R_AARCH64_PREL64 => return patch(field, &distance(target).to_le_bytes()),
            R_AARCH64_PREL32 => {
                return patch(field, &signed(distance(target), 32).ok_or_else(out_of_reach)?.to_le_bytes());
            }
            R_AARCH64_CALL26 | R_AARCH64_JUMP26 => {
                branch(target).or_else(|| branch(self.slot(target) + SLOT_BYTES as u64))
            }
            R_AARCH64_ADR_PREL_PG_HI21 => page(target),
            R_AARCH64_ADR_GOT_PAGE => page(self.slot(target)),
            R_AARCH64_LD64_GOT_LO12_NC => within_page(self.slot(target), 8),
            R_AARCH64_ADD_ABS_LO12_NC | R_AARCH64_LDST8_ABS_LO12_NC => within_page(target, 1),
            R_AARCH64_LDST16_ABS_LO12_NC => within_page(target, 2),
            R_AARCH64_LDST32_ABS_LO12_NC => within_page(target, 4),
            R_AARCH64_LDST64_ABS_LO12_NC => within_page(target, 8),
            R_AARCH64_LDST128_ABS_LO12_NC => within_page(target, 16),
            _ => return Err(LoadError::UnknownRelocation(kind)),
        };
        let instruction = field.first_chunk().map_or(0, |&bytes| u32::from_le_bytes(bytes));
        patch(field, &(instruction | operand.ok_or_else(out_of_reach)?).to_le_bytes())
    }
}

/// The low `bits` of `value`, if they hold all of it.
fn signed(value: i64, bits: u32) -> Option<u32> {
    matches!(value >> (bits - 1), -1 | 0).then_some(value as u32 & u32::MAX >> (32 - bits))
}
