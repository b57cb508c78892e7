//! Makes a kernel from a seed: nested divergence, barriers and warp operations, with no race and nothing undefined.
//!
//! Registers come in pools, so that every class of value turns up: `%u` is the same in a whole block, `%a` is mostly
//! affine and often about to wrap, `%p` holds widened offsets, and `%r` is anything. Changing what a seed gives means
//! recording the answers again.

use std::fmt::Write;

pub const BLOCKS: [u32; 2] = [3, 2];
pub const INPUT_WORDS: u32 = 1024;
pub const OUTPUT_BYTES_PER_THREAD: u32 = 16 * (PLANES + 1);
/// The output has planes of 16 bytes for each thread. All but the last are written on the way.
const PLANES: u32 = 6;
const SHAPES: [[u32; 3]; 12] = [
    [32, 1, 1],
    [64, 1, 1],
    [128, 1, 1],
    [96, 1, 1],
    [50, 1, 1],
    [7, 1, 1],
    [16, 4, 1],
    [8, 8, 2],
    [32, 3, 1],
    [12, 7, 1],
    [4, 2, 9],
    [1, 64, 1],
];

const SMALL_SHAPES: [[u32; 3]; 3] = [[16, 1, 1], [4, 4, 1], [3, 1, 1]];

pub struct Random(pub u64);

impl Random {
    pub fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb) >> 16
    }

    pub fn below(&mut self, bound: u32) -> u32 {
        (self.next() % u64::from(bound)) as u32
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u32) as usize]
    }
}

pub struct Kernel {
    pub ptx: String,
    pub block: [u32; 3],
}

/// Which threads are known to be at a place together.
#[derive(Clone, Copy, PartialEq)]
pub enum Together {
    Block,
    /// The lanes in the register `%m` of this number.
    Lanes(u32),
    Unknown,
}

#[derive(Clone, Copy)]
pub struct Scope {
    depth: u32,
    pub together: Together,
    /// The number of the loop that `break` and `continue` may leave.
    breakable: Option<u32>,
}

pub struct Generator {
    pub random: Random,
    pub text: String,
    labels: u32,
    statements_left: u32,
    threads: u32,
    /// Whether it may use what rules out the fast form.
    is_unruly: bool,
    is_unrecorded: bool,
    /// Whether it leaves out all that shows which threads are in one warp.
    pub is_plain: bool,
}

macro_rules! emit {
    ($generator:expr, $($format:tt)*) => {{
        let line = format!($($format)*);
        writeln!($generator.text, "    {line}").unwrap()
    }};
}
pub(super) use emit;

/// A kernel that `is_unrecorded` varies in length and has more idioms. Its threads may also jump past barriers to code that
/// others run later. The engines let them exit first, but hardware can keep them waiting there, and hang.
pub fn kernel(seed: u64, is_unrecorded: bool) -> Kernel {
    let mut random = Random(seed);
    let is_small = is_unrecorded && random.below(8) == 0;
    let block = random.pick(if is_small { &SMALL_SHAPES } else { &SHAPES });
    let (is_unruly, threads) = (random.below(5) == 0, block.iter().product());
    let is_plain = is_unrecorded && !is_unruly && random.below(4) == 0;
    let statements_left = if is_unrecorded { 4 + random.below(20) } else { 28 };
    let mut generator = Generator {
        random,
        text: String::new(),
        labels: 0,
        statements_left,
        threads,
        is_unruly,
        is_unrecorded,
        is_plain,
    };
    while generator.statements_left > 0 {
        generator.statement(Scope { depth: 0, together: Together::Block, breakable: None });
    }
    let ptx = include_str!("frame.ptx").replace("LAST_PLANE", &generator.plane(PLANES).to_string());
    Kernel { ptx: ptx.replace("    BODY\n", &generator.text), block }
}

impl Generator {
    /// The offset of a plane in the output.
    pub fn plane(&self, plane: u32) -> u32 {
        plane * 16 * self.threads * BLOCKS[0] * BLOCKS[1]
    }

    pub fn register(&mut self, pool: char) -> String {
        format!("%{pool}{}", self.random.below(if pool == 'r' { 4 } else { 2 }))
    }

    pub fn any(&mut self) -> String {
        let pool = self.random.pick(&['r', 'r', 'a', 'a', 'u']);
        self.register(pool)
    }

    fn constant(&mut self) -> String {
        self.random.pick(&[0, 1, 2, 3, 4, 5, 8, 15, 16, 31, 32, 33, 64, -1, -3, -20, i32::MAX - 9]).to_string()
    }

    pub fn uniform(&mut self) -> String {
        if self.random.below(2) == 0 { self.constant() } else { self.register('u') }
    }

    pub fn index(&mut self) -> String {
        match self.random.below(3) {
            0 => self.register('a'),
            _ => self.random.pick(&["%x", "%x", "%y", "%t", "%t", "%g", "%lane"]).to_owned(),
        }
    }

    pub fn label(&mut self) -> u32 {
        self.labels += 1;
        self.labels
    }

    /// Sets `%c`, and gives whether it is the same in the whole block.
    pub fn condition(&mut self) -> bool {
        let test = self.random.pick(&["lt.s32", "lt.u32", "ge.s32", "gt.u32", "le.s32", "ne.s32", "ne.s32", "eq.s32"]);
        let kind = self.random.below(3);
        match kind {
            0 => emit!(self, "and.b32 %s0, {}, 7; setp.{test} %c, %s0, {};", self.register('u'), self.random.below(8)),
            1 => emit!(self, "setp.{test} %c, {}, {};", self.index(), self.uniform()),
            _ => emit!(self, "and.b32 %s0, {}, 7; setp.{test} %c, %s0, {};", self.any(), self.random.below(8)),
        }
        kind == 0
    }

    fn statements(&mut self, scope: Scope) {
        (0..1 + self.random.below(4)).for_each(|_| self.statement(scope));
    }

    fn statement(&mut self, scope: Scope) {
        self.statements_left = self.statements_left.saturating_sub(1);
        let nests = scope.depth < 3 && self.statements_left > 0;
        if self.is_unrecorded && self.random.below(8) == 0 {
            return self.idiom(scope);
        }
        match (self.random.below(32), scope.together) {
            (10..12, _) | (7..10, Together::Lanes(_)) if self.is_plain => self.load(),
            (0..3, _) if nests => self.branch(scope),
            (3..6, _) if nests => self.repeat(scope),
            (6, _) => self.leave(scope),
            (7..10, Together::Block) => self.exchange(),
            (10..12, Together::Block) => self.warp_operation("-1"),
            (7..12, Together::Lanes(mask)) => self.warp_operation(&format!("%m{mask}")),
            (12..14, Together::Block) => {
                let op = self.random.pick(&["add.s32", "xor.b32", "mul.lo.s32", "max.s32"]);
                emit!(self, "{op} {}, {}, {};", self.register('u'), self.register('u'), self.uniform());
            }
            (14..18, _) => self.index_arithmetic(),
            (18..22, _) => self.load(),
            (22..24, _) => self.store(),
            (24..26, _) => self.private_memory(),
            (26, _) if self.is_unruly => self.unruly(),
            _ => {
                let op =
                    self.random.pick(&["add.s32", "xor.b32", "mul.lo.s32", "min.u32", "div.s32", "rem.u32", "sub.s32"]);
                emit!(self, "or.b32 %s0, {}, 2; {op} %s0, {}, %s0;", self.any(), self.any());
                self.mix("%s0");
            }
        }
    }

    /// Makes the output depend on `value`.
    pub fn mix(&mut self, value: &str) {
        let to = self.register('r');
        emit!(self, "mad.lo.s32 {to}, {to}, 33, {value};");
    }

    fn branch(&mut self, scope: Scope) {
        let (n, depth) = (self.label(), scope.depth + 1);
        let mut inner = Scope { depth, ..scope };
        let mut mask = None;
        if !self.condition() {
            inner.together = Together::Unknown;
            if scope.together == Together::Block && !self.is_plain && self.random.below(3) == 0 {
                // Lanes that leave later would be missing from the mask, unless they exit.
                inner = Scope { depth, together: Together::Lanes(depth), breakable: None };
                mask = Some(depth);
            }
        }
        if let Some(mask) = mask {
            emit!(self, "vote.sync.ballot.b32 %m{mask}, %c, -1;");
        }
        emit!(self, "@!%c bra else{n};");
        self.statements(inner);
        emit!(self, "bra end{n}; else{n}:");
        if self.random.below(2) == 0 {
            self.statements(Scope {
                together: if mask.is_some() { Together::Unknown } else { inner.together },
                ..inner
            });
        }
        emit!(self, "end{n}:");
    }

    fn repeat(&mut self, scope: Scope) {
        let (n, depth) = (self.label(), scope.depth + 1);
        let (bound, together) = match self.random.below(3) {
            0 => (self.register('u'), scope.together),
            1 => ("3".to_owned(), scope.together),
            _ => (self.any(), Together::Unknown),
        };
        let breakable = (together == Together::Unknown || self.random.below(4) == 0).then_some(n);
        let together = if breakable.is_some() { Together::Unknown } else { together };
        emit!(self, "and.b32 %n{depth}, {bound}, 3; mov.b32 %i{depth}, 0; loop{n}:");
        self.statements(Scope { depth, together, breakable });
        emit!(self, "next{n}: add.s32 %i{depth}, %i{depth}, 1; setp.le.s32 %c, %i{depth}, %n{depth}; @%c bra loop{n};");
        emit!(self, "end{n}:");
        self.mix(&format!("%i{depth}"));
    }

    fn leave(&mut self, scope: Scope) {
        self.condition();
        match (scope.breakable, self.random.below(4)) {
            (Some(n), 0 | 1) => emit!(self, "@%c bra end{n};"),
            (Some(n), 2) => emit!(self, "@%c bra next{n};"),
            // Few threads should leave, or the rest of the kernel tests nothing.
            (_, how) => {
                emit!(self, "and.b32 %s0, {}, 3; setp.eq.and.s32 %c, %s0, 1, %c;", self.any());
                if how != 3 && self.is_unrecorded {
                    return emit!(self, "@%c bra finish;");
                }
                emit!(self, "mad.wide.u32 %w0, %g, 16, %out;");
                emit!(self, "@%c st.global.v4.b32 [%w0+{}], {{%r0, %r1, %r2, %r3}}; @%c exit;", self.plane(PLANES));
            }
        }
    }

    /// Passes values between the block's threads. A thread that has left keeps what it last wrote.
    fn exchange(&mut self) {
        emit!(self, "st.shared.b32 [%cell], {}; barrier.sync 0;", self.any());
        let (to, offset) = (self.register('r'), self.random.pick(&[0, 0, 1, 3]));
        let op = self.random.pick(&["add.s32", "sub.s32", "xor.b32", "and.b32", "mul.lo.s32"]);
        emit!(self, "{op} %s0, {}, {}; mov.b32 %s1, cells; mad.lo.s32 %s1, %s0, 4, %s1;", self.index(), self.uniform());
        emit!(self, "add.s32 %s0, %s0, {offset}; setp.lt.u32 %c, %s0, {}; mov.b32 %s0, 7;", self.threads);
        emit!(self, "@%c ld.shared.b32 %s0, [%s1+{}]; mad.lo.s32 {to}, {to}, 33, %s0;", 4 * offset);
        match self.random.below(if self.is_unruly { 3 } else { 1 }) {
            1 => emit!(self, "barrier.red.popc.u32 %s0, 0, %c; add.s32 {to}, {to}, %s0;"),
            _ => emit!(self, "barrier.sync 0;"),
        }
    }

    fn warp_operation(&mut self, mask: &str) {
        emit!(self, "setp.eq.s32 %c, 0, 0; vote.sync.ballot.b32 %s2, %c, {mask};");
        match self.random.below(6) {
            0 => {
                self.condition();
                emit!(self, "vote.sync.ballot.b32 %s0, %c, {mask};");
            }
            1 => emit!(self, "redux.sync.{} %s0, {}, {mask};", self.random.pick(&["add.s32", "min.u32"]), self.any()),
            2 => emit!(self, "and.b32 %s0, {}, 3; match.any.sync.b32 %s0, %s0, {mask};", self.any()),
            _ => {
                // What a lane that takes no part would give is undefined, so that is zeroed.
                let by = if self.random.below(3) == 0 { self.any() } else { self.constant() };
                let (mode, source) =
                    self.random.pick(&[("idx", "mov.b32 %s3, %s1"), ("bfly", "xor.b32 %s3, %s1, %lane")]);
                emit!(
                    self,
                    "and.b32 %s1, {by}, 31; shfl.sync.{mode}.b32 %s0, {}, %s1, 31, {mask}; {source};",
                    self.any()
                );
                emit!(self, "shr.u32 %s2, %s2, %s3; and.b32 %s2, %s2, 1; mul.lo.s32 %s0, %s0, %s2;");
            }
        }
        self.mix("%s0");
    }

    fn index_arithmetic(&mut self) {
        let (a, p, index, by) = (self.register('a'), self.register('p'), self.index(), self.uniform());
        match self.random.below(9) {
            0 | 1 => emit!(self, "add.s32 {a}, {index}, {by};"),
            2 => emit!(self, "mad.lo.s32 {a}, {}, {by}, {index};", self.index()),
            3 => {
                emit!(self, "{} {a}, {index}, {by};", self.random.pick(&["and.b32", "or.b32", "xor.b32", "mul.lo.s32"]))
            }
            4 => emit!(
                self,
                "{} {a}, {index}, {};",
                self.random.pick(&["shl.b32", "shr.u32", "shr.s32"]),
                self.random.below(6)
            ),
            5 | 6 => {
                emit!(self, "add.s32 %s0, {index}, {by}; mul.wide.{}32 {p}, %s0, 16;", self.random.pick(&['s', 'u']))
            }
            7 => emit!(self, "mul.wide.s32 %w0, {by}, 16; add.s64 {p}, {p}, %w0;"),
            _ => {
                self.condition();
                emit!(self, "selp.b32 {a}, {index}, {}, %c;", self.index());
            }
        }
    }

    /// Reads the input where that is in bounds. As in nvcc's code, the address is computed before the test.
    fn load(&mut self) {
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

    /// Writes the thread's own part of a plane, which has one size of element for good.
    fn store(&mut self) {
        let plane = self.random.below(PLANES);
        let (bytes, a, b) = ([1, 4, 4, 8, 16, 4][plane as usize], self.any(), self.any());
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

    fn private_memory(&mut self) {
        emit!(self, "and.b32 %s0, {}, 3; mov.b64 %w0, array; mad.wide.u32 %w0, %s0, 4, %w0;", self.any());
        match self.random.below(if self.is_plain { 3 } else { 5 }) {
            0 => emit!(self, "st.local.b32 [%w0], {};", self.any()),
            1 => emit!(self, "st.local.u8 [%w0+1], {};", self.any()),
            2 => emit!(self, "ld.local.b32 %s0, [%w0];"),
            3 => emit!(self, "ld.shared.b32 %s0, [%own]; st.shared.b32 [%own], {};", self.any()),
            _ => emit!(self, "cvt.u64.u32 %w0, %own; cvta.shared.u64 %w0, %w0; ld.b32 %s0, [%w0];"),
        }
        self.mix("%s0");
    }

    fn unruly(&mut self) {
        let (n, value) = (self.label(), self.any());
        match self.random.below(3) {
            0 => {
                emit!(self, "and.b32 %s1, {value}, 3; {{ .param .b32 n; .param .b32 sum; st.param.b32 [n], %s1;");
                emit!(self, "call (sum), descend, (n); ld.param.b32 %s0, [sum]; }}");
            }
            1 => {
                let at = format!("[%out+{}]", self.plane(5) + 16);
                emit!(self, "retry{n}: ld.volatile.global.b32 %s1, {at}; add.s32 %s2, %s1, {value};");
                emit!(
                    self,
                    "atom.global.cas.b32 %s2, {at}, %s1, %s2; setp.ne.s32 %c, %s1, %s2; @%c bra retry{n}; mov.b32 %s0, 1;"
                );
            }
            _ => {
                emit!(self, "and.b32 %s1, {value}, 7; setp.lt.s32 %c, %s1, 3; mov.b32 %s0, 1; @%c bra second{n};");
                emit!(self, "first{n}: mad.lo.s32 %s0, %s0, 3, %s1; second{n}: xor.b32 %s0, %s0, 21;");
                emit!(self, "sub.s32 %s1, %s1, 2; setp.gt.s32 %c, %s1, 0; @%c bra first{n};");
            }
        }
        self.mix("%s0");
    }
}
