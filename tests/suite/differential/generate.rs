//! Makes a kernel from a seed: nested divergence, barriers and warp collectives, with no race and nothing undefined.
//!
//! Registers come in pools, so that uniform, affine and varying values all occur: `%u` is the same in a block, `%a` is
//! mostly affine and often about to wrap, `%p` holds widened offsets, and `%r` is anything.
//!
//! The recorded answers depend on the order in which random numbers are drawn. That includes the order of a macro's
//! arguments. Any change to what a recorded seed gives means recording the answers again.

use std::fmt::Write;

/// The grid.
pub const BLOCKS: [u32; 2] = [3, 2];
pub const INPUT_WORDS: u32 = 1024;
pub const OUTPUT_BYTES_PER_THREAD: u32 = 16 * (PLANES + 1);
/// The output has planes of 16 bytes for each thread. All but the last are written on the way.
pub const PLANES: u32 = 6;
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

/// A seeded generator of 48-bit numbers, after SplitMix64.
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

/// Which threads are known to be converged at a place.
#[derive(Clone, Copy, PartialEq)]
pub enum Converged {
    Block,
    /// The lanes in the register `%m` of this number.
    Lanes(u32),
    Unknown,
}

/// Where a statement stands among branches and loops.
#[derive(Clone, Copy)]
pub struct Scope {
    depth: u32,
    pub converged: Converged,
    /// The number of the loop that `break` and `continue` may leave.
    breakable: Option<u32>,
}

pub struct Generator {
    pub random: Random,
    pub text: String,
    labels: u32,
    statements_left: u32,
    threads: u32,
    /// Whether it may use recursion, irreducible loops and the like, which the vectorised form cannot all take.
    has_hard_control_flow: bool,
    /// Whether no answer is recorded for its seed, so that it may use more kinds of statement.
    is_unrecorded: bool,
    /// Whether it leaves out all that shows which threads are in one warp, so that it may be compiled narrower.
    pub is_warp_agnostic: bool,
}

macro_rules! emit {
    ($generator:expr, $($format:tt)*) => {{
        let line = format!($($format)*);
        writeln!($generator.text, "    {line}").unwrap()
    }};
}
pub(super) use emit;

/// A kernel that `is_unrecorded` varies in length and has more idioms. Its threads may also jump past barriers to code
/// that others run later. The engines let them exit first, but hardware can keep them waiting there, and hang.
pub fn kernel(seed: u64, is_unrecorded: bool) -> Kernel {
    let mut random = Random(seed);
    let is_small = is_unrecorded && random.below(8) == 0;
    let block = random.pick(if is_small { &SMALL_SHAPES } else { &SHAPES });
    let has_hard_control_flow = random.below(5) == 0;
    let threads = block.iter().product();
    let is_warp_agnostic = is_unrecorded && !has_hard_control_flow && random.below(4) == 0;
    let statements_left = if is_unrecorded { 4 + random.below(20) } else { 28 };
    let mut generator = Generator {
        random,
        text: String::new(),
        labels: 0,
        statements_left,
        threads,
        has_hard_control_flow,
        is_unrecorded,
        is_warp_agnostic,
    };
    while generator.statements_left > 0 {
        generator.statement(Scope { depth: 0, converged: Converged::Block, breakable: None });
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

    /// A register of any 32-bit pool.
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

    /// An operand that is probably affine.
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
        for _ in 0..1 + self.random.below(4) {
            self.statement(scope);
        }
    }

    fn statement(&mut self, scope: Scope) {
        self.statements_left = self.statements_left.saturating_sub(1);
        let nests = scope.depth < 3 && self.statements_left > 0;
        if self.is_unrecorded && self.random.below(8) == 0 {
            return self.idiom(scope);
        }
        match (self.random.below(32), scope.converged) {
            (10..12, _) | (7..10, Converged::Lanes(_)) if self.is_warp_agnostic => self.load(),
            (0..3, _) if nests => self.branch(scope),
            (3..6, _) if nests => self.counted_loop(scope),
            (6, _) => self.leave(scope),
            (7..10, Converged::Block) => self.exchange(),
            (10..12, Converged::Block) => self.warp_collective("-1"),
            (7..12, Converged::Lanes(mask)) => self.warp_collective(&format!("%m{mask}")),
            (12..14, Converged::Block) => {
                let op = self.random.pick(&["add.s32", "xor.b32", "mul.lo.s32", "max.s32"]);
                emit!(self, "{op} {}, {}, {};", self.register('u'), self.register('u'), self.uniform());
            }
            (14..18, _) => self.index_arithmetic(),
            (18..22, _) => self.load(),
            (22..24, _) => self.store(),
            (24..26, _) => self.private_memory(),
            (26, _) if self.has_hard_control_flow => self.hard_control_flow(),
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
        let n = self.label();
        let depth = scope.depth + 1;
        let mut inner = Scope { depth, ..scope };
        let mut mask = None;
        if !self.condition() {
            inner.converged = Converged::Unknown;
            if scope.converged == Converged::Block && !self.is_warp_agnostic && self.random.below(3) == 0 {
                // Lanes that leave later would be missing from the mask, unless they exit.
                inner = Scope { depth, converged: Converged::Lanes(depth), breakable: None };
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
            let converged = if mask.is_some() { Converged::Unknown } else { inner.converged };
            self.statements(Scope { converged, ..inner });
        }
        emit!(self, "end{n}:");
    }

    fn counted_loop(&mut self, scope: Scope) {
        let n = self.label();
        let depth = scope.depth + 1;
        let (bound, converged) = match self.random.below(3) {
            0 => (self.register('u'), scope.converged),
            1 => ("3".to_owned(), scope.converged),
            _ => (self.any(), Converged::Unknown),
        };
        let breakable = (converged == Converged::Unknown || self.random.below(4) == 0).then_some(n);
        let converged = if breakable.is_some() { Converged::Unknown } else { converged };
        emit!(self, "and.b32 %n{depth}, {bound}, 3; mov.b32 %i{depth}, 0; loop{n}:");
        self.statements(Scope { depth, converged, breakable });
        emit!(self, "next{n}: add.s32 %i{depth}, %i{depth}, 1; setp.le.s32 %c, %i{depth}, %n{depth}; @%c bra loop{n};");
        emit!(self, "end{n}:");
        self.mix(&format!("%i{depth}"));
    }

    /// A conditional `break`, `continue` or exit.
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
        let to = self.register('r');
        let offset = self.random.pick(&[0, 0, 1, 3]);
        let op = self.random.pick(&["add.s32", "sub.s32", "xor.b32", "and.b32", "mul.lo.s32"]);
        emit!(self, "{op} %s0, {}, {}; mov.b32 %s1, cells; mad.lo.s32 %s1, %s0, 4, %s1;", self.index(), self.uniform());
        emit!(self, "add.s32 %s0, %s0, {offset}; setp.lt.u32 %c, %s0, {}; mov.b32 %s0, 7;", self.threads);
        emit!(self, "@%c ld.shared.b32 %s0, [%s1+{}]; mad.lo.s32 {to}, {to}, 33, %s0;", 4 * offset);
        match self.random.below(if self.has_hard_control_flow { 3 } else { 1 }) {
            1 => emit!(self, "barrier.red.popc.u32 %s0, 0, %c; add.s32 {to}, {to}, %s0;"),
            _ => emit!(self, "barrier.sync 0;"),
        }
    }

    fn warp_collective(&mut self, mask: &str) {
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
        let a = self.register('a');
        let p = self.register('p');
        let index = self.index();
        let by = self.uniform();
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

    /// A recursion, a compare-and-swap loop, or a loop with two entries.
    fn hard_control_flow(&mut self) {
        let n = self.label();
        let value = self.any();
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
