//! Moves arguments and results between a function's variables and the parts in which the
//! [calling convention](crate::lower::calling_convention) passes them.
//!
//! Throughout, `formal` is the callee's declaration of the parameter or result.

use smallvec::smallvec;
use understudy_ptx::{Operand, Space as PtxSpace, Variable as Declaration};

use super::LoweringContext;
use crate::lower::calling_convention::{part_layout, part_types};
use crate::lower::error::{Result, unexpected};
use crate::lower::scope::{Binding, VariableStorage};
use crate::{Access, Op, Space, Terminator, Type, Value, Values, Variable};

/// The least alignment of the array of a variadic call: that of the most aligned argument that it could hold.
const VARIADIC_ALIGN: u32 = 16;

impl<'a> LoweringContext<'a, '_> {
    /// Declares the function's own parameters and results, and gives the parameters their values.
    pub fn bind_parameters(&mut self) -> Result<()> {
        let prototype = &self.source.prototype;
        if self.source.is_entry {
            for (formal, &parameter) in prototype.params.iter().zip(&self.kernel_info.parameters) {
                self.bind_parameter(formal, VariableStorage::KernelParameter(parameter))?;
            }
            return Ok(());
        }
        for formal in &prototype.returns {
            self.declare(formal)?;
        }
        let mut parts = self.function.params().to_vec().into_iter();
        for formal in &prototype.params {
            if formal.is_unsized()
                && let Some(address) = parts.next()
            {
                self.bind_parameter(formal, VariableStorage::VariadicParameter(address))?;
            } else {
                self.declare(formal)?;
                self.write_parts(&formal.name, formal, &mut parts)?;
            }
        }
        self.results = prototype.returns.iter().map(|formal| self.binding(&formal.name)).collect::<Result<_>>()?;
        Ok(())
    }

    fn bind_parameter(&mut self, formal: &'a Declaration, storage: VariableStorage<'a>) -> Result<()> {
        self.scopes.bind(&formal.name, Binding::Variable { storage, element_bytes: formal.ty.bytes() })
    }

    /// Ends the basic block with a return of the function's results.
    pub fn emit_return(&mut self) -> Result<()> {
        let mut parts = Values::new();
        for (binding, formal) in self.results.clone().into_iter().zip(&self.source.prototype.returns) {
            parts.extend(self.read_parts(binding, formal)?);
        }
        self.terminate(Terminator::Return(parts));
        Ok(())
    }

    /// The parts of a call's argument.
    pub fn read_argument(&mut self, operand: &'a Operand<'a>, formal: &Declaration) -> Result<Values> {
        let Operand::Name(name) = operand else {
            let value = self.read(operand, formal.ty)?;
            return self.repack_as_parts(&[value], formal);
        };
        match self.binding(name)? {
            Binding::Variable { storage, .. } if formal.is_unsized() => {
                Ok(smallvec![self.variadic_address(storage, formal.align)?])
            }
            binding => self.read_parts(binding, formal),
        }
    }

    /// The local address of a `.param` variable, or of a copy of it in the frame.
    fn variadic_address(&mut self, storage: VariableStorage<'a>, align: u32) -> Result<Value> {
        match storage {
            VariableStorage::FrameParameter(start) | VariableStorage::Local(start, _) => Ok(self.frame_address(start)),
            VariableStorage::VariadicParameter(address) => Ok(address),
            VariableStorage::SplitParameter(parameter) => {
                let size = parameter.parts.len() as u64 * u64::from(Type::B64.bytes());
                let start = self.allocate_in_frame(size, align.max(VARIADIC_ALIGN))?;
                for part in &parameter.parts {
                    let address = self.frame_address(start + part.offset);
                    let value = self.get(part.variable);
                    self.store(Access::weak(Space::Local), address, &[value]);
                }
                Ok(self.frame_address(start))
            }
            _ => Err(unexpected("an array without a size must be given a .param variable")),
        }
    }

    /// The contents of a register or variable, as the parts of `formal`.
    fn read_parts(&mut self, binding: Binding<'a>, formal: &Declaration) -> Result<Values> {
        use VariableStorage::{FrameParameter, KernelParameter, Local, SplitParameter};
        let values: Values = match binding {
            Binding::Register(register) => register.parts.iter().map(|&part| self.get(part)).collect(),
            Binding::Variable { storage: SplitParameter(parameter), .. } => {
                parameter.parts.iter().map(|part| self.get(part.variable)).collect()
            }
            Binding::Variable { storage: FrameParameter(start) | Local(start, _), .. } => {
                self.load_from_frame(start, formal)
            }
            Binding::Variable { storage: KernelParameter(parameter), .. }
                if u64::from(parameter.size) == formal.size() =>
            {
                let read = |(offset, ty)| self.value(Op::Parameter(parameter.offset + offset), &[], ty);
                part_layout(formal)?.into_iter().map(read).collect()
            }
            _ => return Err(unexpected("an argument must be a register, a constant or a .param variable")),
        };
        self.repack_as_parts(&values, formal)
    }

    /// Takes the parts of `formal` off the front of `parts`, and puts them in the register or variable `name`.
    pub fn write_parts(
        &mut self,
        name: &'a str,
        formal: &Declaration,
        parts: &mut impl Iterator<Item = Value>,
    ) -> Result<()> {
        use VariableStorage::{FrameParameter, Local, SplitParameter};
        let parts: Values = parts.take(part_layout(formal)?.len()).collect();
        let variables: Vec<Variable> = match self.binding(name)? {
            Binding::Register(register) => register.parts.to_vec(),
            Binding::Variable { storage: SplitParameter(parameter), .. } => {
                parameter.parts.iter().map(|part| part.variable).collect()
            }
            Binding::Variable { storage: FrameParameter(start) | Local(start, _), .. } => {
                self.store_in_frame(start, formal, &parts);
                return Ok(());
            }
            _ => return Err(unexpected("a result must go to a register or a .param variable")),
        };
        let types: Vec<Type> = variables.iter().map(|&variable| self.function.variables[variable]).collect();
        for (variable, value) in variables.into_iter().zip(self.repack(&parts, &types)?) {
            self.set(variable, value);
        }
        Ok(())
    }

    fn load_from_frame(&mut self, start: u32, formal: &Declaration) -> Values {
        let unit = frame_access_type(formal);
        let mut values = Values::new();
        for offset in (0..formal.size() as u32).step_by(unit.bytes() as usize) {
            let address = self.frame_address(start + offset);
            values.push(self.load(Access::weak(Space::Local), address, unit));
        }
        values
    }

    fn store_in_frame(&mut self, start: u32, formal: &Declaration, parts: &[Value]) {
        let unit = frame_access_type(formal);
        let values: Vec<Value> = parts.iter().flat_map(|&part| self.unpack(part, unit)).collect();
        for (value, offset) in values.into_iter().zip((start..).step_by(unit.bytes() as usize)) {
            let address = self.frame_address(offset);
            self.store(Access::weak(Space::Local), address, &[value]);
        }
    }

    fn repack_as_parts(&mut self, values: &[Value], formal: &Declaration) -> Result<Values> {
        self.repack(values, &part_types(std::slice::from_ref(formal))?)
    }

    /// The same bytes as values of other types. A predicate counts as a byte.
    fn repack(&mut self, values: &[Value], to: &[Type]) -> Result<Values> {
        let from = self.function.types(values);
        if from[..] == *to {
            return Ok(values.into());
        }
        let bytes = |types: &[Type]| types.iter().map(|ty| ty.bytes()).sum::<u32>();
        if bytes(&from) != bytes(to) {
            return Err(unexpected(format!("{} bytes are passed where {} are declared", bytes(&from), bytes(to))));
        }
        // Cut everything into the narrowest type on either side, and join it up again.
        let unit = from.iter().chain(to).copied().min().unwrap_or(Type::B8).max(Type::B8);
        let units: Vec<Value> = values.iter().flat_map(|&value| self.unpack(value, unit)).collect();
        let mut remaining = &units[..];
        let mut repacked = Values::new();
        for &ty in to {
            let (taken, rest) = remaining.split_at((ty.bytes() / unit.bytes()) as usize);
            repacked.push(self.pack(taken, ty));
            remaining = rest;
        }
        Ok(repacked)
    }
}

/// The widest access that can move a parameter to or from the frame: it divides both the alignment and the size.
fn frame_access_type(formal: &Declaration) -> Type {
    let align = if formal.space == PtxSpace::Param { formal.align } else { formal.ty.bytes() };
    let divides_both = |ty: &Type| align.is_multiple_of(ty.bytes()) && formal.size().is_multiple_of(ty.bytes().into());
    [Type::B64, Type::B32, Type::B16].into_iter().find(divides_both).unwrap_or(Type::B8)
}
