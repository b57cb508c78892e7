//! What a routine sees of the warp that called it: its arguments and results, and a safe way to use its addresses.

use understudy_ir::LANES;
use understudy_sanitizer::device_va;

use super::guard::Guard;
use super::machine::{Machine, Outcome};
use super::row::{Lane, Row, lanes_of, with_lane};
use super::site::Site;

pub struct Call<'a> {
    pub machine: &'a Machine<'a>,
    site: &'a Site,
    mask: u32,
    rows: &'a [Row],
}

impl<'a> Call<'a> {
    /// # Safety
    /// `rows` must be of the site's types.
    pub unsafe fn new(machine: &'a Machine<'a>, site: &'a Site, mask: u32, rows: &'a [Row]) -> Call<'a> {
        Call { machine, site, mask, rows }
    }

    /// The lanes that made the call.
    pub fn lanes(&self) -> impl Iterator<Item = usize> + use<> {
        lanes_of(self.mask)
    }

    /// The same lanes, a bit for each.
    pub fn mask(&self) -> u32 {
        self.mask
    }

    /// How many arguments there are.
    pub fn args(&self) -> usize {
        self.site.args.len()
    }

    pub fn results(&self) -> usize {
        self.site.results.len()
    }

    /// An argument's bits, zero-extended.
    pub fn arg(&self, index: usize, lane: usize) -> u64 {
        // SAFETY: `new`'s promise.
        unsafe { self.rows[index].get(self.site.args[index], lane) }
    }

    pub fn set_result(&mut self, index: usize, lane: usize, bits: u64) {
        // SAFETY: `new`'s promise.
        unsafe { self.rows[self.site.args.len() + index].set(self.site.results[index], lane, bits) }
    }

    /// An argument in every lane. Idle lanes hold rubbish.
    #[inline(always)]
    pub fn row<T: Lane>(&self, index: usize) -> &'a [T; LANES] {
        assert_eq!(self.site.args[index], T::TYPE);
        // SAFETY: `new`'s promise, for the type just checked.
        unsafe { self.rows[index].lanes() }
    }

    /// The same of any type but a predicate, zero-extended.
    #[inline(always)]
    pub fn widened_row(&self, index: usize) -> [u64; LANES] {
        let mut wide = [0; LANES];
        with_lane!(self.site.args[index], T => wide.iter_mut().zip(self.row::<T>(index)).for_each(|(to, from)| *to = from.bits()));
        wide
    }

    /// A result in every lane. A handler may write its results in idle lanes too.
    #[inline(always)]
    pub fn result_row<T: Lane>(&mut self, index: usize) -> &mut [T; LANES] {
        assert_eq!(self.site.results[index], T::TYPE);
        // SAFETY: as in `row`.
        unsafe { self.rows[self.site.args.len() + index].lanes_mut() }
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
        let address = if self.machine.watching.is_some() { device_va::to_host(address) } else { address };
        // SAFETY: the guard takes a fault, and a kernel may read whatever else its address reaches.
        let copy = || unsafe {
            (0..).zip(bytes).for_each(|(at, byte)| *byte = (address.wrapping_add(at) as *const u8).read_volatile())
        };
        guard.run(|| guard.touch(copy)).map_err(|_| self.machine.bad_address(address))
    }
}
