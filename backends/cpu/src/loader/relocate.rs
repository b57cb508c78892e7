//! The relocations of position-independent x86-64 code in the small code model.
//!
//! The C library may lie beyond the reach of a 32-bit offset, so calls to it go through a table at the start of the
//! code. Each entry holds an address, which also serves as a GOT slot, and a jump through that address.

use object::Architecture;
use object::elf::{R_X86_64_64, R_X86_64_PC32, R_X86_64_PC64, R_X86_64_PLT32};
use object::elf::{R_X86_64_GOTPCREL, R_X86_64_GOTPCRELX, R_X86_64_REX_GOTPCRELX};
use rustc_hash::FxHashMap;

use super::LoadError;

pub const ARCHITECTURE: Architecture = Architecture::X86_64;

const ENTRY_BYTES: usize = 16;
const SLOT_BYTES: usize = 8;
/// `jmp [rip - 14]`, which is the slot before it, and two `int3`.
const JUMP: [u8; ENTRY_BYTES - SLOT_BYTES] = [0xff, 0x25, 0xf2, 0xff, 0xff, 0xff, 0xcc, 0xcc];

pub struct Linker<'image> {
    table: &'image mut [u8],
    table_address: u64,
    /// The offset of each target's entry.
    entries: FxHashMap<u64, usize>,
}

impl<'image> Linker<'image> {
    /// Room for every symbol and the null one.
    pub fn table_bytes(symbols: usize) -> u64 {
        ((symbols + 1) * ENTRY_BYTES) as u64
    }

    pub fn new(table: &'image mut [u8], table_address: u64) -> Self {
        Self { table, table_address, entries: FxHashMap::default() }
    }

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
        let near = i32::try_from(near).map_err(|_| LoadError::malformed("a relocation's target is out of reach"))?;
        patch(field, &near.to_le_bytes())
    }

    fn slot(&mut self, target: u64) -> u64 {
        let next = self.entries.len() * ENTRY_BYTES;
        let offset = *self.entries.entry(target).or_insert(next);
        self.table[offset..][..ENTRY_BYTES].copy_from_slice([target.to_le_bytes(), JUMP].as_flattened());
        self.table_address + offset as u64
    }
}

fn patch(field: &mut [u8], value: &[u8]) -> Result<(), LoadError> {
    let field =
        field.get_mut(..value.len()).ok_or_else(|| LoadError::malformed("a relocation overruns its section"))?;
    field.copy_from_slice(value);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_far_call_goes_through_the_table() {
        let (mut table, mut field) = ([0; ENTRY_BYTES], [0; 4]);
        Linker::new(&mut table, 0x1000).apply(R_X86_64_PLT32, &mut field, 0x1100, 1 << 40, -4).unwrap();
        let jump = (0x1104 + i32::from_le_bytes(field) - 0x1000) as usize;
        assert_eq!(table[jump..jump + 2], [0xff, 0x25]);
        let slot = (jump as i32 + 6 + i32::from_le_bytes(*table[jump + 2..].first_chunk().unwrap())) as usize;
        assert_eq!(table[slot..slot + 8], (1u64 << 40).to_le_bytes());
    }
}
