//! Statements that lead the compiler down its special paths: coroutines, scalarised loops, combined accesses and narrow
//! vectors.

use std::fmt::Write;

use super::generate::{Converged, Generator, Scope, emit};

impl Generator {
    pub fn idiom(&mut self, scope: Scope) {
        match (self.random.below(10), scope.converged) {
            (0, _) if !self.is_warp_agnostic => self.locked_sum(),
            (1, _) if !self.is_warp_agnostic => self.long_poll(),
            (2, Converged::Block) if !self.is_warp_agnostic => self.divergent_collective(),
            (3, _) if !self.is_warp_agnostic => self.adjacent_shared_words(),
            (..4, _) if self.is_warp_agnostic => self.high_pressure_loop(),
            (4 | 5, _) => self.loaded_ranges(),
            (6 | 7, _) => self.vector_fields(),
            _ => self.bumped_pointer(),
        }
    }

    /// Leaves `%w0` at one of the first 256 words of the input.
    fn input_word(&mut self) {
        emit!(self, "and.b32 %s0, {}, 255; mad.wide.u32 %w0, %s0, 4, %in;", self.any());
    }

    fn locked_sum(&mut self) {
        let n = self.label();
        let lock = self.plane(5) + 32;
        emit!(self, "lock{n}: atom.global.cas.b32 %s0, [%out+{lock}], 0, 1; setp.ne.s32 %c, %s0, 0; @%c bra lock{n};");
        emit!(self, "ld.volatile.global.b32 %s0, [%out+{}]; add.s32 %s0, %s0, {};", lock + 4, self.any());
        emit!(self, "st.volatile.global.b32 [%out+{}], %s0; membar.gl;", lock + 4);
        emit!(self, "atom.global.exch.b32 %s0, [%out+{lock}], 0;");
    }

    /// A loop that looks like polling, and ends within sixteen iterations.
    fn long_poll(&mut self) {
        let n = self.label();
        self.input_word();
        emit!(self, "mov.b32 %s1, 0; poll{n}: ld.volatile.global.b32 %s0, [%w0]; add.s32 %s1, %s1, 1;");
        emit!(self, "add.s32 %s0, %s0, %s1; and.b32 %s0, %s0, 15; setp.ne.s32 %c, %s0, 0; @%c bra poll{n};");
        self.mix("%s1");
    }

    /// A warp collective or a barrier whose members reach it in the two arms of a branch.
    fn divergent_collective(&mut self) {
        let n = self.label();
        let kind = self.random.below(3);
        let by = self.random.below(32);
        let [first, second] = [(); 2].map(|()| match kind {
            0 => format!("shfl.sync.bfly.b32 %s0, {}, {by}, 31, -1;", self.any()),
            1 => format!("redux.sync.add.s32 %s0, {}, -1;", self.any()),
            _ => format!("barrier.sync 0; mov.b32 %s0, {};", self.any()),
        });
        self.condition();
        emit!(self, "@%c bra other{n}; {first} bra end{n}; other{n}: {second} end{n}:");
        self.mix("%s0");
    }

    /// Writes words of the thread's own part of shared memory, and reads some of them back.
    fn adjacent_shared_words(&mut self) {
        let skipped = self.random.below(2);
        emit!(self, "mov.b32 %s0, strips; mad.lo.s32 %s0, %t, 20, %s0;");
        for word in 0..5 {
            emit!(self, "st.shared.b32 [%s0+{}], {};", 4 * word, self.any());
        }
        for word in 0..4 {
            emit!(self, "ld.shared.b32 %q{word}, [%s0+{}];", 4 * (word + skipped));
        }
        for word in 0..4 {
            self.mix(&format!("%q{word}"));
        }
    }

    /// A loop with high register pressure.
    fn high_pressure_loop(&mut self) {
        let n = self.label();
        for index in 0..9 {
            emit!(self, "mov.b64 %d{index}, {{%r{}, {}}};", index % 4, self.any());
        }
        emit!(self, "and.b32 %s0, {}, 1; crowd{n}:", self.any());
        for index in 0..9 {
            emit!(self, "add.s64 %d{index}, %d{index}, %d{};", (index + 1) % 9);
        }
        emit!(self, "sub.s32 %s0, %s0, 1; setp.ge.s32 %c, %s0, -1; @%c bra crowd{n}; mov.b64 {{%s0, %s1}}, %d8;");
        self.mix("%s1");
    }

    /// Loops over a range that each thread has loaded, as over a row of a sparse matrix, and perhaps over a second.
    fn loaded_ranges(&mut self) {
        self.input_word();
        emit!(self, "ld.global.b32 %s0, [%w0]; and.b32 %s0, %s0, 511; mad.wide.u32 %w0, %s0, 4, %in;");
        for _ in 0..1 + self.random.below(2) {
            let n = self.label();
            emit!(self, "and.b32 %s1, {}, 7; setp.eq.s32 %c, %s1, 0; @%c bra end{n}; walk{n}:", self.register('r'));
            emit!(self, "ld.global.b32 %s2, [%w0]; and.b32 %s2, %s2, 1023; mad.wide.u32 %w1, %s2, 4, %in;");
            emit!(self, "ld.global.b32 %s2, [%w1]; ld.global.b32 %s3, [%w0+4]; xor.b32 %s2, %s2, {};", self.index());
            match self.random.below(4) {
                0 => emit!(self, "setp.lt.u32 %c, %s3, 0x30000000; @%c bra end{n};"),
                1 => emit!(self, "red.global.add.u32 [%out+{}], %s3;", self.plane(5)),
                _ => emit!(self, "add.s32 %s2, %s2, %s3;"),
            }
            self.mix("%s2");
            emit!(self, "add.s64 %w0, %w0, 4; sub.s32 %s1, %s1, 1; setp.ne.s32 %c, %s1, 0; @%c bra walk{n}; end{n}:");
        }
    }

    /// Loads four fields, applies one operation to each, and stores them.
    fn vector_fields(&mut self) {
        let op = self.random.pick(&["add.s32", "xor.b32", "min.u32"]);
        let common = self.any();
        let is_alike = self.random.below(2) == 0;
        emit!(self, "mad.wide.u32 %w0, %t, 16, %in; ld.global.v4.b32 {{%q0, %q1, %q2, %q3}}, [%w0];");
        for field in 0..4 {
            emit!(self, "{op} %q{field}, %q{field}, {};", if is_alike { common.clone() } else { self.uniform() });
        }
        emit!(
            self,
            "mad.wide.u32 %w0, %g, 16, %out; st.global.v4.b32 [%w0+{}], {{%q0, %q1, %q2, %q3}};",
            self.plane(4)
        );
    }

    /// Reads through a pointer that a loop bumps, where that is in bounds.
    fn bumped_pointer(&mut self) {
        let n = self.label();
        let step = self.random.pick(&[4, 128, -16]);
        emit!(self, "add.s64 %w0, %in, {}; and.b32 %s1, {}, 3; bump{n}:", self.register('p'), self.any());
        emit!(self, "sub.s64 %w1, %w0, %in; setp.lt.u64 %c, %w1, 4096; mov.b32 %s0, 3; @%c ld.global.b32 %s0, [%w0];");
        self.mix("%s0");
        emit!(self, "add.s64 %w0, %w0, {step}; sub.s32 %s1, %s1, 1; setp.ge.s32 %c, %s1, 0; @%c bra bump{n};");
    }
}
