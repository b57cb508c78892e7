//! Makes PTX modules of any size in nvcc's manner, with the right answers of their kernels.
//!
//! Every kernel is different, and has a long mangled name, branches, loads and inline assembly. Copies of one kernel
//! would compress far better than a real library does, and so be too quick to unpack.

use std::fmt::Write;

/// The threads of a launch, and the length of its input and its output.
pub const THREADS: u32 = 256;

const HEADER: &str = "//\n// Generated for a benchmark\n//\n\n.version 8.0\n.target sm_80\n.address_size 64\n\n";

/// A few lines of PTX, and what they compute. They set `{d}` from `{a}`, `{b}` and the constant `{k}`. `{n}` and `{m}`
/// number their other registers, and `{l}` is a label.
struct Template {
    ptx: &'static str,
    /// Gives `d` from `a`, `b` and `k`.
    compute: fn(u32, u32, u32) -> u32,
}

const fn template(ptx: &'static str, compute: fn(u32, u32, u32) -> u32) -> Template {
    Template { ptx, compute }
}

const TEMPLATES: [Template; 9] = [
    template("mad.lo.s32 \t{d}, {a}, {k}, {b};", |a, b, k| a.wrapping_mul(k).wrapping_add(b)),
    template("add.s32 \t{d}, {a}, {k};", |a, _, k| a.wrapping_add(k)),
    template("shr.u32 \t{d}, {b}, 7;\n\txor.b32  \t{d}, {d}, {a};", |a, b, _| a ^ b >> 7),
    template("mul.hi.u32 \t{d}, {b}, {k};\n\tsub.s32 \t{d}, {a}, {d};", |a, b, k| {
        a.wrapping_sub(((u64::from(b) * u64::from(k)) >> 32) as u32)
    }),
    template(
        "setp.lt.u32 \t%p{n}, {a}, {b};\n\tselp.b32 \t{d}, {k}, {b}, %p{n};\n\tadd.s32 \t{d}, {d}, {a};",
        |a, b, k| a.wrapping_add(if a < b { k } else { b }),
    ),
    template(
        "cvt.rn.f32.u32 \t%f{n}, {a};\n\tfma.rn.f32 \t%f{m}, %f{n}, 0f3F200000, 0f42C80000;\n\tcvt.rzi.u32.f32 \t{d}, %f{m};",
        |a, _, _| (a as f32).mul_add(0.625, 100.0) as u32,
    ),
    template(
        "and.b32  \t{d}, {b}, 255;\n\tmul.wide.u32 \t%rd{n}, {d}, 4;\n\tadd.s64 \t%rd{m}, %rd1, %rd{n};\n\t\
         ld.global.nc.u32 \t{d}, [%rd{m}];\n\txor.b32  \t{d}, {d}, {a};",
        |a, b, _| a ^ input(b & 255),
    ),
    template(
        "setp.gt.s32 \t%p{n}, {b}, {k};\n\tmov.u32 \t{d}, {a};\n\t@%p{n} bra \t{l};\n\n\tadd.s32 \t{d}, {a}, {b};\n\n{l}:",
        |a, b, k| if b as i32 > k as i32 { a } else { a.wrapping_add(b) },
    ),
    template("// begin inline asm\n\t{ shf.l.wrap.b32 {d}, {a}, {a}, 5; }\n\t// end inline asm", |a, _, _| {
        a.rotate_left(5)
    }),
];

/// The word at an index of the input.
pub fn input(index: u32) -> u32 {
    index.wrapping_mul(2654435761)
}

/// A template with its operands. The kernel's value 0 is the thread's number, and statement `i` computes value `i + 1`
/// with value `i` as its `a`.
struct Statement {
    template: &'static Template,
    /// The number of the value that is `b`.
    b: usize,
    k: u32,
}

/// The instructions that every kernel has besides its statements.
const FIXED_INSTRUCTIONS: usize = 9;
/// How many values back a statement may reach for its `b`.
const REACH: usize = 12;

/// A kernel that takes its input and its output. The same number gives the same kernel.
pub struct Kernel {
    number: usize,
    statements: Vec<Statement>,
}

impl Kernel {
    /// Has at least `instructions`, and a few more at most.
    pub fn new(number: usize, instructions: usize) -> Kernel {
        let mut state = number as u64;
        let mut below = |limit: usize| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (state >> 33) as usize % limit
        };
        let mut statements = Vec::new();
        let mut count = FIXED_INSTRUCTIONS;
        while count < instructions {
            let template = &TEMPLATES[below(TEMPLATES.len())];
            let b = statements.len() - below(statements.len().min(REACH) + 1);
            let k = 1 + 2 * below(64) as u32;
            statements.push(Statement { template, b, k });
            count += template.ptx.matches(';').count();
        }
        Kernel { number, statements }
    }

    pub fn name(&self) -> String {
        format!("_ZN7library6detail9transformINS0_6policyILi{}ELi256EEEPKjPjEEvT0_T1_", self.number)
    }

    pub fn answer(&self, thread: u32) -> u32 {
        let mut values = vec![thread];
        for (index, &Statement { template, b, k }) in self.statements.iter().enumerate() {
            values.push((template.compute)(values[index], values[b], k));
        }
        values[self.statements.len()]
    }

    fn write(&self, to: &mut String) -> std::fmt::Result {
        let name = self.name();
        let last = self.statements.len();
        let registers = 2 * self.statements.len() + 8;
        writeln!(to, "\t// .globl\t{name}\n.visible .entry {name}(")?;
        writeln!(to, "\t.param .u64 {name}_param_0,\n\t.param .u64 {name}_param_1\n)\n.maxntid {THREADS}, 1, 1\n{{")?;
        for kind in ["pred \t%p", "f32 \t%f", "b32 \t%r", "b64 \t%rd"] {
            writeln!(to, "\t.reg .{kind}<{registers}>;")?;
        }
        for (register, parameter) in [(1, 0), (2, 1)] {
            writeln!(
                to,
                "\tld.param.u64 \t%rd0, [{name}_param_{parameter}];\n\tcvta.to.global.u64 \t%rd{register}, %rd0;"
            )?;
        }
        writeln!(to, "\tmov.u32 \t%r0, %tid.x;")?;
        for (index, &Statement { template, b, k }) in self.statements.iter().enumerate() {
            to.push('\t');
            let mut rest = template.ptx;
            while let Some(at) = rest.as_bytes().windows(3).position(|three| matches!(three, [b'{', _, b'}'])) {
                to.push_str(&rest[..at]);
                match rest.as_bytes()[at + 1] {
                    b'd' => write!(to, "%r{}", index + 1),
                    b'a' => write!(to, "%r{index}"),
                    b'b' => write!(to, "%r{b}"),
                    b'k' => write!(to, "{k}"),
                    b'n' => write!(to, "{}", 2 * index + 5),
                    b'm' => write!(to, "{}", 2 * index + 6),
                    _ => write!(to, "$L__BB{}_{index}", self.number),
                }?;
                rest = &rest[at + 3..];
            }
            writeln!(to, "{rest}")?;
        }
        writeln!(to, "\tmul.wide.u32 \t%rd3, %r0, 4;\n\tadd.s64 \t%rd4, %rd2, %rd3;")?;
        writeln!(to, "\tst.global.u32 \t[%rd4], %r{last};\n\tret;\n\n}}")
    }
}

/// A module of at least `bytes`. It starts with `first`, and goes on with kernels of 50 to 1,000 instructions.
pub fn module(first: &Kernel, bytes: usize) -> String {
    let mut text = HEADER.to_owned();
    first.write(&mut text).expect("a string takes any text");
    for number in first.number + 1.. {
        if text.len() >= bytes {
            break;
        }
        Kernel::new(number, 50 + number * 131 % 950).write(&mut text).expect("a string takes any text");
    }
    text
}
