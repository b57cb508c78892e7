//! What relocating takes on any processor.
//!
//! The C library may lie beyond the reach of a call, so calls to it go through a table (a PLT) at the start of
//! the code. Each entry holds an address, which also serves as a GOT slot, and a jump through that address.

use rustc_hash::FxHashMap;

use super::error::LoadError;
use super::processor::JUMP;

pub const SLOT_BYTES: usize = 8;
const ENTRY_BYTES: usize = SLOT_BYTES + JUMP.len();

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

    /// The address of the slot that holds `target`. The jump through it follows.
    pub fn slot(&mut self, target: u64) -> u64 {
        let next = self.entries.len() * ENTRY_BYTES;
        let offset = *self.entries.entry(target).or_insert(next);
        self.table[offset..][..ENTRY_BYTES].copy_from_slice([target.to_le_bytes(), JUMP].as_flattened());
        self.table_address + offset as u64
    }
}

pub fn out_of_reach() -> LoadError {
    LoadError::malformed("a relocation's target is out of reach")
}

pub fn patch(field: &mut [u8], value: &[u8]) -> Result<(), LoadError> {
    let field =
        field.get_mut(..value.len()).ok_or_else(|| LoadError::malformed("a relocation overruns its section"))?;
    field.copy_from_slice(value);
    Ok(())
}
