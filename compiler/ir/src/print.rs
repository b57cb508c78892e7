//! The IR's text form.

use crate::*;
use std::fmt::{self, Display, Formatter, Write};

/// `FloatToSigned` as `float_to_signed`, and `ThreadIndex(X)` as `thread_index.x`.
fn words(name: &dyn fmt::Debug) -> String {
    let mut text = String::new();
    for letter in format!("{name:?}").chars() {
        match letter {
            '(' => text.push('.'),
            ')' => {}
            _ if letter.is_uppercase() && !text.is_empty() && !text.ends_with('.') => {
                text.extend(['_', letter.to_ascii_lowercase()]);
            }
            _ => text.push(letter.to_ascii_lowercase()),
        }
    }
    text
}

impl Display for Type {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "b{}", self.bits())
    }
}

impl Display for Access {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match self.order {
            Order::Weak => out.write_str(&words(&self.space)),
            order => write!(out, "{}.{}", words(&self.space), words(&order)),
        }
    }
}

impl Display for Op {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match self {
            Op::Unary(op) => out.write_str(&words(op)),
            Op::Binary(op) => out.write_str(&words(op)),
            Op::Convert(op) => out.write_str(&words(op)),
            Op::Special(op) => out.write_str(&words(op)),
            Op::Float(op, mode) => {
                write!(out, "float.{}", words(op))?;
                if mode.rounding != Rounding::Nearest {
                    write!(out, ".{}", words(&mode.rounding))?;
                }
                out.write_str(if mode.flush { ".flush" } else { "" })?;
                out.write_str(if mode.fusable { ".fusable" } else { "" })
            }
            Op::Load(access) => write!(out, "load.{access}"),
            Op::Store(access) => write!(out, "store.{access}"),
            Op::Atomic(op, access) => write!(out, "atomic.{}.{access}", words(op)),
            _ => out.write_str(&words(self)),
        }
    }
}

impl Function {
    fn operands(&self, values: &[Value]) -> String {
        let text = |&value: &Value| match self.as_constant(value) {
            Some(bits) if self.ty(value) == Type::B1 => (bits != 0).to_string(),
            Some(bits) if self.ty(value).signed(bits).unsigned_abs() < 1 << 16 => {
                self.ty(value).signed(bits).to_string()
            }
            Some(bits) => format!("{bits:#x}"),
            None => value.to_string(),
        };
        values.iter().map(text).collect::<Vec<_>>().join(", ")
    }

    fn declarations(&self, values: &[Value]) -> String {
        values.iter().map(|&value| format!("{value}: {}", self.ty(value))).collect::<Vec<_>>().join(", ")
    }

    fn edge(&self, edge: &Edge) -> String {
        match *edge.args {
            [] => edge.block.to_string(),
            _ => format!("{}({})", edge.block, self.operands(&edge.args)),
        }
    }

    /// One instruction, as a line of the text form.
    pub fn show(&self, inst: &Instruction) -> String {
        let equals = if inst.results.is_empty() { "" } else { " = " };
        let text = format!("{}{equals}{} {}", self.declarations(&inst.results), inst.op, self.operands(&inst.args));
        text.trim_end().to_owned()
    }
}

impl Display for Function {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        writeln!(out, "function {:?} frame {} {{", self.name, self.frame_bytes)?;
        for block in self.order() {
            match *self[block].params {
                [] => writeln!(out, "{block}:")?,
                _ => writeln!(out, "{block}({}):", self.declarations(&self[block].params))?,
            }
            for inst in self.instructions(block) {
                writeln!(out, "    {}", self.show(inst))?;
            }
            match &self[block].terminator {
                Terminator::Jump(edge) => writeln!(out, "    jump {}", self.edge(edge)),
                Terminator::Branch(condition, [yes, no]) => {
                    writeln!(out, "    branch {}, {}, {}", self.operands(&[*condition]), self.edge(yes), self.edge(no))
                }
                Terminator::Return(values) => writeln!(out, "    return ({})", self.operands(values)),
                other => writeln!(out, "    {}", words(other)),
            }?;
        }
        out.write_char('}')
    }
}

impl Display for Kernel {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        writeln!(out, "kernel {:?} parameters {} shared {}", self.name, self.parameter_bytes, self.shared_bytes)?;
        self.functions.iter().try_for_each(|(id, function)| writeln!(out, "\n{id} = {function}"))
    }
}
