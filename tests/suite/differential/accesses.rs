//! Statements that load and store: from the input, to the output, and in memory that only one thread uses.

use std::fmt::Write;

use super::generate::{Generator, INPUT_WORDS, PLANES, emit};

impl Generator {
    /// Reads the input where that is in bounds. As in nvcc's code, the address is computed before the test.
    pub fn load(&mut self) {
        let (bytes, load) = self.random.pick(&[
            (4, "b32 %s0"),
            (4, "b32 %s0"),
            (1, "u8 %s0"),
            (2, "s16 %s0"),
            (8, "v2.b32 {%s0, %s1}"),
            (16, "v4.b32 {%s2, %s1, %s3, %s0}"),
        ]);
        if self.random.below(3) == 0 {
            emit!(self, "mov.b64 %w0, {};", self.register('p'));
        } else {
            let index = if self.random.below(5) == 0 { self.any() } else { self.index() };
            emit!(
                self,
                "add.s32 %s0, {index}, {}; mul.wide.{}32 %w0, %s0, {bytes};",
                self.uniform(),
                self.random.pick(&['s', 'u'])
            );
        }
        // Moving the input's address by a wrap lets the lanes beyond the wrap be the ones in bounds.
        let bias: i64 = self.random.pick(&[0, 0, 0, (1 << 32) - 64, (1 << 31) - 64, -1 << 31]) * bytes;
        emit!(self, "sub.s64 %w1, %w0, {bias}; setp.lt.u64 %c, %w1, {}; add.s64 %w1, %in, %w1;", 4 * INPUT_WORDS);
        emit!(self, "mov.b32 %s0, 5; mov.b32 %s1, 9; @%c ld.global.{load}, [%w1]; xor.b32 %s0, %s0, %s1;");
        self.mix("%s0");
    }

    /// Writes the thread's own part of a plane, whose elements always have the same size.
    pub fn store(&mut self) {
        let plane = self.random.below(PLANES);
        let bytes = [1, 4, 4, 8, 16, 4][plane as usize];
        let a = self.any();
        let b = self.any();
        let start = self.plane(plane);
        emit!(self, "mad.wide.u32 %w0, %g, {}, %out;", if plane == 2 { 12 } else { bytes });
        match plane {
            0 => emit!(self, "st.global.u8 [%w0+{start}], {a};"),
            1 | 2 => emit!(self, "st.global.b32 [%w0+{start}], {a};"),
            3 => emit!(self, "st.global.v2.b32 [%w0+{start}], {{{a}, {b}}};"),
            4 => emit!(self, "st.global.v4.b32 [%w0+{start}], {{{a}, {b}, {b}, {a}}};"),
            _ => emit!(
                self,
                "and.b32 %s0, {b}, 3; mad.wide.u32 %w0, %s0, 4, %out; red.global.add.u32 [%w0+{start}], {a};"
            ),
        }
    }

    /// Reads or writes the thread's local array, or its own word of shared memory.
    pub fn private_memory(&mut self) {
        emit!(self, "and.b32 %s0, {}, 3; mov.b64 %w0, array; mad.wide.u32 %w0, %s0, 4, %w0;", self.any());
        match self.random.below(if self.is_warp_agnostic { 3 } else { 5 }) {
            0 => emit!(self, "st.local.b32 [%w0], {};", self.any()),
            1 => emit!(self, "st.local.u8 [%w0+1], {};", self.any()),
            2 => emit!(self, "ld.local.b32 %s0, [%w0];"),
            3 => emit!(self, "ld.shared.b32 %s0, [%own]; st.shared.b32 [%own], {};", self.any()),
            _ => emit!(self, "cvt.u64.u32 %w0, %own; cvta.shared.u64 %w0, %w0; ld.b32 %s0, [%w0];"),
        }
        self.mix("%s0");
    }
}
