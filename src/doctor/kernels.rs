//! The self-test's kernels. Each leans on one thing that a back end has to get right.

use anyhow::Result;
use cuda_types::*;

use super::driver::{BLOCK, Driver};

pub struct KernelCase {
    pub name: &'static str,
    /// Sets `%r0`. `%t` is the thread's number in its block, and `%g` in the grid.
    body: &'static str,
    /// The result of the thread with this number in the grid.
    result: fn(u32) -> u32,
    pub prints: &'static str,
}

const fn case(name: &'static str, body: &'static str, result: fn(u32) -> u32) -> KernelCase {
    KernelCase { name, body, result, prints: "" }
}

/// A module whose kernel runs `body`, and stores each thread's `%r0` at `%out`.
pub fn module(body: &str) -> String {
    include_str!("frame.ptx").replace("BODY", body)
}

pub const SQUARES: &str = "mul.lo.u32 %r0, %g, %g;";

pub const CASES: &[KernelCase] = &[
    case("indices", SQUARES, |g| g * g),
    case(
        "floats",
        "cvt.rn.f32.u32 %r1, %g; sqrt.rn.f32 %r2, %r1; div.rn.f32 %r2, %r2, 0f40400000; fma.rn.f32 %r0, %r2, %r2, %r1;",
        |g| ((g as f32).sqrt() / 3.0).mul_add((g as f32).sqrt() / 3.0, g as f32).to_bits(),
    ),
    case("subnormals", "add.rn.f32 %r0, %g, %g; add.rn.ftz.f32 %r1, %g, %g; add.u32 %r0, %r0, %r1;", |g| 2 * g),
    case(
        "doubles",
        "cvt.rn.f64.u32 %d0, %g; div.rn.f64 %d0, %d0, 0d401c000000000000; sqrt.rn.f64 %d0, %d0; cvt.u32.u64 %r0, %d0;",
        |g| (f64::from(g) / 7.0).sqrt().to_bits() as u32,
    ),
    case("shuffles", "shfl.sync.bfly.b32 %r0, %g, 17, 31, -1;", |g| g ^ 17),
    case("votes", "rem.u32 %r1, %g, 3; setp.eq.u32 %p0, %r1, 0; vote.sync.ballot.b32 %r0, %p0, -1;", |g| {
        (0..32).filter(|lane| (g / 32 * 32 + lane) % 3 == 0).map(|lane| 1 << lane).sum()
    }),
    case("matches", "shr.u32 %r1, %g, 2; match.any.sync.b32 %r0, %r1, -1;", |g| 0xf << (g % 32 / 4 * 4)),
    case(
        "parted lanes",
        "and.b32 %r1, %g, 1; setp.eq.u32 %p0, %r1, 0; @%p0 bra EVEN;
         add.u32 %r1, %g, 1000; shfl.sync.bfly.b32 %r0, %r1, 1, 31, -1; bra END;
         EVEN: shfl.sync.bfly.b32 %r0, %g, 1, 31, -1; add.u32 %r0, %r0, 7;",
        |g| if g % 2 == 0 { g + 1008 } else { g - 1 },
    ),
    case("barriers", "st.shared.u32 [%own], %g; bar.sync 0; ld.shared.u32 %r0, [%mirror];", |g| {
        g / BLOCK * BLOCK + (BLOCK - 1 - g % BLOCK)
    }),
    case(
        "counting barrier",
        "setp.lt.u32 %p0, %g, 100; bar.red.popc.u32 %r0, 0, %p0;",
        |g| if g < BLOCK { 96 } else { 4 },
    ),
    case(
        "named barriers",
        "shr.u32 %r1, %t, 5; setp.eq.u32 %p0, %r1, 1; @%p0 bra END; setp.eq.u32 %p0, %r1, 0; @%p0 bra TAKE;
         st.shared.u32 [%own], %t; bar.arrive 1, 64; bra END;
         TAKE: bar.sync 1, 64; ld.shared.u32 %r0, [%mirror];",
        |g| if g % BLOCK < 32 { BLOCK - 1 - g % BLOCK } else { 0 },
    ),
    case(
        "atomics",
        "st.shared.u32 [%own], 0; bar.sync 0; red.shared.add.u32 [cells], %t; red.shared.add.f32 [cells+4], 0f3f800000;
         bar.sync 0; ld.shared.v2.u32 {%r1, %r2}, [cells]; add.u32 %r0, %r1, %r2;",
        |_| BLOCK * (BLOCK - 1) / 2 + (BLOCK as f32).to_bits(),
    ),
    // Each holder of the lock draws a number, and stores its result at that place.
    case(
        "spin lock",
        "SPIN: atom.acquire.gpu.global.cas.b32 %r1, [lock], 0, 1; setp.ne.u32 %p0, %r1, 0; @%p0 bra SPIN;
         ld.volatile.global.u32 %r1, [lock+4]; add.u32 %r2, %r1, 1; st.volatile.global.u32 [lock+4], %r2;
         st.release.gpu.global.u32 [lock], 0;
         mad.wide.u32 %out, %r1, 4, %first; mov.u32 %r0, %r2;",
        |g| g + 1,
    ),
    case(
        "generic pointers",
        "cvt.u64.u32 %d0, %own; cvta.shared.u64 %d0, %d0; cvta.local.u64 %d1, slot; and.b32 %r1, %g, 1;
         setp.eq.u32 %p0, %r1, 0; selp.b64 %d0, %d0, %d1, %p0; st.volatile.u32 [%d0], %g;
         @%p0 ld.volatile.shared.u32 %r0, [%own]; @!%p0 ld.local.u32 %r0, [slot];",
        |g| g,
    ),
    case("recursion", "rem.u32 %r1, %g, 7; call (%r0), triangle, (%r1);", |g| (g % 7) * (g % 7 + 1) / 2),
    KernelCase {
        prints: "thread 100\n",
        ..case(
            "printf",
            "setp.ne.u32 %p0, %g, 100; @%p0 bra END; st.local.u32 [slot], %g; cvta.local.u64 %d1, slot;
             cvta.global.u64 %d0, format;
             { .param .b64 text, list; .param .b32 count; st.param.b64 [text], %d0; st.param.b64 [list], %d1;
               call (count), vprintf, (text, list); ld.param.b32 %r0, [count]; }",
            |g| (g == 100).into(),
        )
    },
];

impl KernelCase {
    pub fn run(&self, cu: &Driver) -> Result<()> {
        let words = cu.words()?;
        // SAFETY: every kernel here has the frame's one parameter, and stores one word.
        unsafe { cu.launch(module(self.body), words, CUstream::NULL) }?;
        cu.expect(words, self.result)
    }
}
