//! Packs forms into PTX kernels, in which each thread computes one case.
//!
//! A kernel takes one buffer of columns, inputs first. Single instructions with the same kinds of input share a
//! kernel, which keeps the number of compiles low. A sequence gets its own, so that no compiler can share a product
//! between two forms and change what fuses.

use std::fmt::Write;

use super::forms::{Form, Register, Role};
use super::operands::{CASES, OperandKind};

/// Bytes from one column to the next.
pub const COLUMN_BYTES: usize = CASES * 8;
pub const BLOCK: u32 = 128;
const FORMS_PER_KERNEL: usize = 48;

/// The forms of one kernel.
pub struct Batch<'a> {
    pub inputs: Vec<OperandKind>,
    pub forms: Vec<&'a Form>,
}

pub fn batches(forms: &[Form]) -> Vec<Batch<'_>> {
    let mut batches: Vec<Batch> = Vec::new();
    for form in forms {
        let inputs = form.kinds(Role::Input);
        let has_room = |batch: &&mut Batch| {
            !form.is_sequence()
                && !batch.forms[0].is_sequence()
                && batch.inputs == inputs
                && batch.forms.len() < FORMS_PER_KERNEL
        };
        match batches.iter_mut().find(has_room) {
            Some(batch) => batch.forms.push(form),
            None => batches.push(Batch { inputs, forms: vec![form] }),
        }
    }
    batches
}

fn register_type(kind: OperandKind) -> String {
    if kind == OperandKind::Predicate { "pred".to_owned() } else { format!("b{}", kind.bits()) }
}

fn address(kind: OperandKind, column: usize) -> String {
    format!("[%at{}+{}]", kind.bits(), column * COLUMN_BYTES)
}

impl Batch<'_> {
    /// A module with one kernel, named `sweep`.
    pub fn ptx(&self) -> String {
        let is_newer = self.forms.iter().any(|form| form.stand_in.is_some());
        let mut text =
            String::from(if is_newer { ".version 8.8\n.target sm_100\n" } else { ".version 8.7\n.target sm_90\n" });
        text.push_str(
            ".address_size 64\n.visible .entry sweep(.param .u64 columns)\n{\n\
             .reg .b16 %flag;\n.reg .b32 %block, %thread, %case;\n.reg .b64 %base, %at16, %at32, %at64;\n\
             ld.param.u64 %base, [columns];\ncvta.to.global.u64 %base, %base;\n\
             mov.u32 %block, %ctaid.x;\nmov.u32 %thread, %tid.x;\n",
        );
        let mut line = |line: String| writeln!(text, "{line}").unwrap();
        line(format!("mad.lo.u32 %case, %block, {BLOCK}, %thread;"));
        for bytes in [2, 4, 8] {
            line(format!("mad.wide.u32 %at{}, %case, {bytes}, %base;", bytes * 8));
        }
        for (column, &kind) in self.inputs.iter().enumerate() {
            line(format!(".reg .{} %in{column};", register_type(kind)));
            let from = address(kind, column);
            line(match kind {
                OperandKind::Predicate => format!("ld.global.b16 %flag, {from}; setp.ne.b16 %in{column}, %flag, 0;"),
                _ => format!("ld.global.b{} %in{column}, {from};", kind.bits()),
            });
        }
        let mut columns = self.inputs.len()..;
        for form in &self.forms {
            line("{".to_owned());
            for Register { name, kind, .. } in &form.registers {
                line(format!(".reg .{} %{name};", register_type(*kind)));
            }
            for (column, Register { name, kind, .. }) in form.with_role(Role::Input).enumerate() {
                line(format!("mov.{} %{name}, %in{column};", register_type(*kind)));
            }
            line(format!("{};", form.code));
            for (Register { name, kind, .. }, column) in form.with_role(Role::Output).zip(&mut columns) {
                let to = address(*kind, column);
                line(match kind {
                    OperandKind::Predicate => format!("selp.b16 %flag, 1, 0, %{name}; st.global.b16 {to}, %flag;"),
                    _ => format!("st.global.b{} {to}, %{name};", kind.bits()),
                });
            }
            line("}".to_owned());
        }
        text + "ret;\n}\n"
    }
}
