//! Prints the text form.

use std::fmt::{self, Display, Formatter, Write};

use super::mnemonic::to_mnemonic;
use super::operands::implied_type;
use crate::{Access, BasicBlock, Edge, Function, Instruction, Kernel, Op, Terminator, Type, Value};

/// A constant this far from zero is mostly a mask or a float, and is printed in hexadecimal.
const SMALLEST_HEXADECIMAL: u64 = 1 << 16;
/// Where the comments on a line start, if it is not longer.
const COMMENT_COLUMN: usize = 44;

impl Display for Type {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "b{}", self.bits())
    }
}

impl Display for Access {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        out.write_str(&to_mnemonic(self))
    }
}

impl Display for Op {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        out.write_str(&to_mnemonic(self))
    }
}

fn comma_separated(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

impl Function {
    /// `implied` is the type that the parser would give a bare number here.
    fn show_operand(&self, value: Value, implied: Type) -> String {
        let Some(bits) = self.as_constant(value) else { return value.to_string() };
        let ty = self.ty(value);
        if ty == Type::B1 {
            return (bits != 0).to_string();
        }
        let signed = ty.signed(bits);
        let number =
            if signed.unsigned_abs() < SMALLEST_HEXADECIMAL { signed.to_string() } else { format!("{bits:#x}") };
        if ty == implied { number } else { format!("{number}:{ty}") }
    }

    /// The arguments of an edge or a return, where the receiver gives each its type.
    fn show_passed(&self, values: &[Value]) -> String {
        comma_separated(values.iter().map(|&value| self.show_operand(value, self.ty(value))))
    }

    fn show_definitions(&self, values: &[Value]) -> String {
        comma_separated(values.iter().map(|&value| format!("{value}: {}", self.ty(value))))
    }

    fn show_edge(&self, edge: &Edge) -> String {
        match *edge.args {
            [] => edge.block.to_string(),
            _ => format!("{}({})", edge.block, self.show_passed(&edge.args)),
        }
    }

    fn show_terminator(&self, terminator: &Terminator) -> String {
        match terminator {
            Terminator::Jump(edge) => format!("jump {}", self.show_edge(edge)),
            Terminator::Branch(condition, [if_true, if_false]) => {
                let condition = self.show_operand(*condition, Type::B1);
                format!("branch {condition}, {}, {}", self.show_edge(if_true), self.show_edge(if_false))
            }
            Terminator::Return(values) => format!("return ({})", self.show_passed(values)),
            Terminator::Exit => "exit".to_owned(),
            Terminator::Trap(trap) => format!("trap.{}", to_mnemonic(trap)),
            Terminator::Missing => "missing".to_owned(),
        }
    }

    /// One instruction, as a line of the text form.
    pub fn show(&self, inst: &Instruction) -> String {
        let mut text = self.show_definitions(&inst.results);
        if !text.is_empty() {
            text += " = ";
        }
        text += &inst.op.to_string();
        if !inst.args.is_empty() {
            let other_args = inst.args.iter().filter(|&&arg| self.as_constant(arg).is_none()).map(|&arg| self.ty(arg));
            let implied = implied_type(other_args, inst.results.first().map(|&result| self.ty(result)));
            text += " ";
            text += &comma_separated(inst.args.iter().map(|&arg| self.show_operand(arg, implied)));
        }
        text
    }

    /// The text form, with comments on the lines that define values and on those that start blocks.
    pub fn display_with(
        &self,
        value_note: impl Fn(Value) -> Option<String>,
        block_note: impl Fn(BasicBlock) -> Option<String>,
    ) -> impl Display {
        fmt::from_fn(move |out| {
            self.write_header(out)?;
            for block in self.order() {
                let params = &self[block].params;
                let label = match **params {
                    [] => format!("{block}:"),
                    _ => format!("{block}({}):", self.show_definitions(params)),
                };
                let param_notes = params.iter().filter_map(|&param| Some(format!("{param} {}", value_note(param)?)));
                write_line(out, &label, block_note(block).into_iter().chain(param_notes).collect())?;
                for inst in self.instructions(block) {
                    let mut notes: Vec<String> = inst.results.iter().filter_map(|&result| value_note(result)).collect();
                    notes.dedup();
                    write_line(out, &format!("    {}", self.show(inst)), notes)?;
                }
                writeln!(out, "    {}", self.show_terminator(&self[block].terminator))?;
            }
            out.write_char('}')
        })
    }

    fn write_header(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "function {:?} frame {}", self.name, self.frame_bytes)?;
        if self.frame_align > 1 {
            write!(out, " align {}", self.frame_align)?;
        }
        if !self.returns.is_empty() {
            write!(out, " returns ({})", comma_separated(self.returns.iter().map(Type::to_string)))?;
        }
        writeln!(out, " {{")
    }
}

fn write_line(out: &mut Formatter, code: &str, notes: Vec<String>) -> fmt::Result {
    if notes.is_empty() {
        writeln!(out, "{code}")
    } else {
        writeln!(out, "{code:COMMENT_COLUMN$} // {}", notes.join("; "))
    }
}

impl Display for Function {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        self.display_with(|_| None, |_| None).fmt(out)
    }
}

impl Display for Kernel {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "kernel {:?} parameters {} shared {}", self.name, self.parameter_bytes, self.shared_bytes)?;
        let requirements = to_mnemonic(&self.requirements);
        if !requirements.is_empty() {
            write!(out, " requires {requirements}")?;
        }
        writeln!(out)?;
        for (id, function) in &self.functions {
            writeln!(out, "\n{id} = {function}")?;
        }
        for (number, point) in self.metadata.iter().flat_map(|metadata| metadata.points.iter().enumerate()) {
            writeln!(out, "// instrumentation point {number}: {point}")?;
        }
        Ok(())
    }
}
