//! The relocations of position-independent x86-64 code in the small code model.

use object::Architecture;
use object::elf::{R_X86_64_64, R_X86_64_PC32, R_X86_64_PC64, R_X86_64_PLT32};
use object::elf::{R_X86_64_GOTPCREL, R_X86_64_GOTPCRELX, R_X86_64_REX_GOTPCRELX};

use super::error::LoadError;
use super::relocate::{Linker, SLOT_BYTES, out_of_reach, patch};

pub const ARCHITECTURE: Architecture = Architecture::X86_64;

/// `jmp [rip - 14]`, which is the slot before it, and two `int3`.
pub const JUMP: [u8; 8] = [0xff, 0x25, 0xf2, 0xff, 0xff, 0xff, 0xcc, 0xcc];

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
        let distance = |target: u64| target.wrapping_add_signed(addend).wrapping_sub(place) as i64;
        let near = match kind {
            R_X86_64_64 => return patch(field, &target.wrapping_add_signed(addend).to_le_bytes()),
            R_X86_64_PC64 => return patch(field, &distance(target).to_le_bytes()),
            R_X86_64_PC32 => distance(target),
            R_X86_64_PLT32 if i32::try_from(distance(target)).is_ok() => distance(target),
            R_X86_64_PLT32 => distance(self.slot(target) + SLOT_BYTES as u64),
            R_X86_64_GOTPCREL | R_X86_64_GOTPCRELX | R_X86_64_REX_GOTPCRELX => distance(self.slot(target)),
            _ => return Err(LoadError::UnknownRelocation(kind)),
        };
        let near = i32::try_from(near).map_err(|_| out_of_reach())?;
        patch(field, &near.to_le_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_far_call_goes_through_the_table() {
        let mut table = [0; 16];
        let mut field = [0; 4];
        Linker::new(&mut table, 0x1000).apply(R_X86_64_PLT32, &mut field, 0x1100, 1 << 40, -4).unwrap();
        let jump = (0x1104 + i32::from_le_bytes(field) - 0x1000) as usize;
        assert_eq!(table[jump..jump + 2], [0xff, 0x25]);
        let slot = (jump as i32 + 6 + i32::from_le_bytes(*table[jump + 2..].first_chunk().unwrap())) as usize;
        assert_eq!(table[slot..slot + 8], (1u64 << 40).to_le_bytes());
    }
}
