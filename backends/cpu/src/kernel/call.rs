//! What a routine sees of the warp that called it: its arguments and results, and a safe way to use its addresses.

use std::ops::{Deref, DerefMut};

use understudy_backend::lanes::Operands;

use super::guard::Guard;
use super::machine::{Machine, Outcome};
use super::row::Row;
use super::site::Site;

pub struct Call<'a> {
    pub machine: &'a Machine<'a>,
    operands: Operands<'a>,
}

impl<'a> Deref for Call<'a> {
    type Target = Operands<'a>;

    fn deref(&self) -> &Operands<'a> {
        &self.operands
    }
}

impl DerefMut for Call<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.operands
    }
}

impl<'a> Call<'a> {
    /// # Safety
    /// `rows` must be of the site's types.
    pub unsafe fn new(machine: &'a Machine<'a>, site: &'a Site, mask: u32, rows: &'a [Row]) -> Call<'a> {
        // SAFETY: the rows have the site's types.
        Call { machine, operands: unsafe { Operands::new(&site.args, &site.results, rows, mask) } }
    }

    /// The bytes up to the first NUL, or `limit` of them.
    pub fn read_string(&self, address: u64, limit: usize) -> Outcome<Vec<u8>> {
        let mut text = Vec::new();
        while text.len() < limit {
            let mut byte = [0];
            self.read(address.wrapping_add(text.len() as u64), &mut byte)?;
            if byte == [0] {
                break;
            }
            text.extend(byte);
        }
        Ok(text)
    }

    /// Copies from a generic address, which may be bad.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Outcome {
        let guard = Guard::default();
        let address = self.machine.instrumented.map_or(address, |kernel| kernel.to_host(address));
        // SAFETY: the guard takes a fault, and a kernel may read whatever else its address reaches.
        let copy = || unsafe {
            (0..).zip(bytes).for_each(|(at, byte)| *byte = (address.wrapping_add(at) as *const u8).read_volatile())
        };
        guard.run(|| guard.touch(copy)).map_err(|_| self.machine.bad_address(address))
    }
}
