//! Declaring names, giving variables their storage, and looking names up.

use std::rc::Rc;

use understudy_ptx::{Space, Variable as Declaration};

use super::LoweringContext;
use crate::lower::calling_convention::SplitParameter;
use crate::lower::error::{Result, invalid, unexpected, unsupported};
use crate::lower::link::{StaticKey, Symbol};
use crate::lower::scope::{Binding, Register, ScopeLookup, VariableStorage};
use crate::lower::shared_layout::SharedKey;
use crate::{BasicBlock, Op, Type, Value};

/// The most local memory that CUDA gives a thread.
const MAX_FRAME_BYTES: u64 = 512 << 10;

impl<'a> LoweringContext<'a, '_> {
    /// Binds a declaration in the innermost scope.
    pub fn declare(&mut self, declaration: &'a Declaration) -> Result<()> {
        self.line = declaration.line;
        if declaration.range_length.is_some() {
            self.scopes.bind_range(declaration);
            return Ok(());
        }
        let binding = self.allocate(&declaration.name, declaration)?;
        self.scopes.bind(&declaration.name, binding)
    }

    /// Gives storage to `name`, which is the variable that `declaration` declares, or one of its range.
    fn allocate(&mut self, name: &str, declaration: &'a Declaration) -> Result<Binding<'a>> {
        let storage = match declaration.space {
            Space::Reg if declaration.elements != 1 => return Err(unexpected("a register cannot be an array")),
            Space::Reg => return Ok(Binding::Register(Register::new(self, declaration))),
            Space::Param if self.address_taken.contains(name) => {
                VariableStorage::FrameParameter(self.allocate_in_frame(declaration.size(), declaration.align)?)
            }
            Space::Param => VariableStorage::SplitParameter(Rc::new(SplitParameter::new(self, declaration)?)),
            Space::Local => {
                VariableStorage::Local(self.allocate_in_frame(declaration.size(), declaration.align)?, declaration)
            }
            Space::Shared => VariableStorage::Shared(self.kernel.shared.new_key(), declaration),
            space @ (Space::Global | Space::Const) => {
                // The linker has allocated these, under the name in the declaration.
                let key = StaticKey { function: self.index, line: declaration.line, name: name.to_owned() };
                let Some(&index) = self.program.statics.get(&key) else {
                    return Err(unsupported(format!("a range of {space} variables")));
                };
                VariableStorage::Global(index, space)
            }
        };
        Ok(Binding::Variable { storage, element_bytes: declaration.ty.bytes() })
    }

    /// Adds a slot to the function's stack frame, and gives its offset.
    pub(super) fn allocate_in_frame(&mut self, size: u64, align: u32) -> Result<u32> {
        let offset = u64::from(self.function.frame_bytes).next_multiple_of(align.into());
        if offset + size > MAX_FRAME_BYTES || u64::from(align) > MAX_FRAME_BYTES {
            return Err(unsupported(format!("more than {MAX_FRAME_BYTES} bytes of local memory for a thread")));
        }
        self.function.frame_bytes = (offset + size) as u32;
        self.function.frame_align = self.function.frame_align.max(align);
        Ok(offset as u32)
    }

    /// The local address of `offset` in the function's frame.
    pub(super) fn frame_address(&mut self, offset: u32) -> Value {
        let base = self.value(Op::FrameBase, &[], Type::B32);
        self.add_imm(base, offset.into())
    }

    /// What `name` stands for here, if it is declared in the function or in its module.
    pub fn look_up(&mut self, name: &'a str) -> Result<Option<Binding<'a>>> {
        match self.scopes.look_up(name) {
            Some(ScopeLookup::Bound(binding)) => Ok(Some(binding)),
            Some(ScopeLookup::InRange { depth, range }) => {
                let binding = self.allocate(name, range)?;
                self.scopes.bind_range_member(depth, name, binding.clone());
                Ok(Some(binding))
            }
            None => self.look_up_in_module(name),
        }
    }

    fn look_up_in_module(&self, name: &str) -> Result<Option<Binding<'a>>> {
        let Some(&symbol) = self.module.symbols.get(name) else { return Ok(None) };
        Ok(Some(match symbol {
            Symbol::Function(function) => Binding::Function(function),
            Symbol::Global(index) => {
                let global = &self.program.globals[index as usize];
                let storage = VariableStorage::Global(index, global.space);
                Binding::Variable { storage, element_bytes: global.ty.bytes() }
            }
            Symbol::Shared(index) => {
                let variable = self.program.shared_variable(index);
                let storage = VariableStorage::Shared(SharedKey::Module(index), variable);
                Binding::Variable { storage, element_bytes: variable.ty.bytes() }
            }
            Symbol::Undefined => return Err(invalid(format!("the variable `{name}` is defined nowhere"))),
        }))
    }

    /// What `name`, which must be declared, stands for.
    pub fn binding(&mut self, name: &'a str) -> Result<Binding<'a>> {
        self.look_up(name)?.ok_or_else(|| unexpected(format!("`{name}` is not declared")))
    }

    pub fn label(&mut self, name: &'a str) -> Result<BasicBlock> {
        match self.binding(name)? {
            Binding::Label(block) => Ok(block),
            _ => Err(unexpected(format!("`{name}` is not a label"))),
        }
    }

    pub(super) fn register(&mut self, name: &'a str) -> Result<Register> {
        match self.binding(name)? {
            Binding::Register(register) => Ok(register),
            _ => Err(unexpected(format!("`{name}` is not a register"))),
        }
    }
}
