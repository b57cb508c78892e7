//! The parameters and results of device functions.
//!
//! PTX passes them through `.param` variables, with loads and stores. Here such a variable is a few IR variables, its
//! *pieces*, so that nothing is left of a call once it is inlined; only one whose address is taken lives in the frame.
//! The pieces follow from the size alone, so caller and callee agree without seeing each other's declarations. An array
//! without a size, which holds the further arguments of a variadic function, is passed as a local address.

use std::rc::Rc;

use rustc_hash::FxHashSet;
use understudy_ptx::{Body, Function, Operand, Space as PtxSpace, Statement, Variable as Declaration};

use super::scope::{Binding, Storage};
use super::{Context, Result, invalid, unsupported};
use crate::{Access, Op, Space, Terminator, Type, Value, Values, Variable};

/// No more than a kernel may take.
const MAX_BYTES: u64 = 32 << 10;
/// All of a function's parameters, or all of its results: as much as a thread has of local memory.
const MAX_TOTAL_BYTES: u64 = 512 << 10;

/// The offset and variable of each piece, in order.
pub(super) struct Pieces(Vec<(u32, Variable)>);

/// Cuts a parameter into 8-byte pieces, and then smaller ones. An aligned access never crosses from one to the next.
fn layout(declaration: &Declaration) -> Result<Vec<(u32, Type)>> {
    let size = declaration.size();
    if size > MAX_BYTES {
        return Err(unsupported(format!("a parameter of more than {MAX_BYTES} bytes")));
    }
    if declaration.elements == 0 {
        return Ok(vec![(0, Space::Local.address_type())]);
    }
    let (mut pieces, mut offset) = (Vec::new(), 0);
    for ty in [Type::B64, Type::B32, Type::B16, Type::B8] {
        while offset + ty.bytes() <= size as u32 {
            pieces.push((offset, ty));
            offset += ty.bytes();
        }
    }
    Ok(pieces)
}

/// The IR types that carry these parameters or results.
pub(super) fn types(declarations: &[Declaration]) -> Result<Vec<Type>> {
    if declarations.iter().map(Declaration::size).fold(0, u64::saturating_add) > MAX_TOTAL_BYTES {
        return Err(unsupported(format!("passing more than {MAX_TOTAL_BYTES} bytes to or from a function")));
    }
    let layouts = declarations.iter().map(layout).collect::<Result<Vec<_>>>()?;
    Ok(layouts.into_iter().flatten().map(|(_, ty)| ty).collect())
}

/// The types of an IR function's parameters and results. A kernel has neither.
pub(super) fn signature(function: &Function) -> Result<(Vec<Type>, Vec<Type>)> {
    let params = if function.is_entry { &[] } else { &function.prototype.params[..] };
    Ok((types(params)?, types(&function.prototype.returns)?))
}

/// The names of which `mov` or `cvta` may take the address, or that are indexed.
pub(super) fn escaping<'a>(body: &'a Body<'a>) -> FxHashSet<&'a str> {
    let mut names = FxHashSet::default();
    for statement in &body.statements {
        let Statement::Instruction(instruction) = statement else { continue };
        let takes_address = matches!(instruction.opcode, "mov" | "cvta");
        names.extend(instruction.operands.iter().filter_map(|operand| match operand {
            Operand::Name(name) | Operand::Offset(name, _) if takes_address => Some(*name),
            Operand::Element(name, _) => Some(*name),
            _ => None,
        }));
    }
    names
}

impl<'a> Context<'a, '_> {
    pub(super) fn new_pieces(&mut self, declaration: &Declaration) -> Result<Rc<Pieces>> {
        let pieces = layout(declaration)?.into_iter().map(|(offset, ty)| (offset, self.new_variable(ty)));
        Ok(Rc::new(Pieces(pieces.collect())))
    }

    /// Declares the function's own parameters and results, and gives the parameters their values.
    pub(super) fn bind_parameters(&mut self) -> Result<()> {
        let prototype = &self.source.prototype;
        if self.source.is_entry {
            return prototype.params.iter().zip(&self.info.parameters).try_for_each(|(declaration, &place)| {
                let binding = Binding::Variable(Storage::KernelParameter(place), declaration.ty.bytes());
                self.scopes.bind(&declaration.name, binding)
            });
        }
        prototype.returns.iter().try_for_each(|declaration| self.declare(declaration))?;
        let mut values = self.function.params().to_vec().into_iter();
        for declaration in &prototype.params {
            if declaration.elements == 0
                && let Some(address) = values.next()
            {
                let binding = Binding::Variable(Storage::Variadic(address), declaration.ty.bytes());
                self.scopes.bind(&declaration.name, binding)?;
                continue;
            }
            self.declare(declaration)?;
            self.scatter(&declaration.name, declaration, &mut values)?;
        }
        self.results = prototype.returns.iter().map(|result| self.binding(&result.name)).collect::<Result<_>>()?;
        Ok(())
    }

    /// Returns from the function.
    pub(super) fn leave(&mut self) -> Result<()> {
        let mut values = Values::new();
        for (binding, formal) in self.results.clone().into_iter().zip(&self.source.prototype.returns) {
            values.extend(self.gather(binding, formal)?);
        }
        self.terminate(Terminator::Return(values));
        Ok(())
    }

    /// The pieces of a call's argument.
    pub(super) fn argument(&mut self, operand: &'a Operand<'a>, formal: &Declaration) -> Result<Values> {
        if let Operand::Name(name) = operand {
            let binding = self.binding(name)?;
            return match binding {
                Binding::Variable(storage, _) if formal.elements == 0 => {
                    self.in_frame(storage, formal.align).map(|address| Values::from_slice(&[address]))
                }
                binding => self.gather(binding, formal),
            };
        }
        let value = self.read(operand, formal.ty)?;
        self.recut(&[value], formal)
    }

    /// The local address of a `.param` variable, or of a copy of it.
    fn in_frame(&mut self, storage: Storage<'a>, align: u32) -> Result<Value> {
        match storage {
            Storage::Frame(start) | Storage::Local(start, _) => Ok(self.frame_address(start)),
            Storage::Variadic(address) => Ok(address),
            Storage::Pieces(pieces) => {
                let start = self.reserve(8 * pieces.0.len() as u64, align.max(16))?;
                for &(offset, variable) in &pieces.0 {
                    let (address, value) = (self.frame_address(start + offset), self.get(variable));
                    self.store(Access::weak(Space::Local), address, &[value]);
                }
                Ok(self.frame_address(start))
            }
            _ => Err(invalid("an array without a size must be given a .param variable")),
        }
    }

    fn gather(&mut self, binding: Binding<'a>, formal: &Declaration) -> Result<Values> {
        let values: Values = match binding {
            Binding::Register(register) => register.parts.iter().map(|&part| self.get(part)).collect(),
            Binding::Variable(Storage::Pieces(pieces), _) => pieces.0.iter().map(|piece| self.get(piece.1)).collect(),
            Binding::Variable(Storage::Frame(start) | Storage::Local(start, _), _) => {
                let units = frame_units(formal);
                let offsets = (0..formal.size() as u32).step_by(units.bytes() as usize);
                let load = |offset| {
                    let address = self.frame_address(start + offset);
                    self.load(Access::weak(Space::Local), address, units)
                };
                offsets.map(load).collect()
            }
            Binding::Variable(Storage::KernelParameter(place), _) if u64::from(place.size) == formal.size() => {
                let read = |(offset, ty)| self.value(Op::Parameter(place.offset + offset), &[], ty);
                layout(formal)?.into_iter().map(read).collect()
            }
            _ => return Err(invalid("an argument must be a register, a constant or a .param variable")),
        };
        self.recut(&values, formal)
    }

    /// Gives the variable or register `name` the next pieces out of `values`.
    pub(super) fn scatter(
        &mut self,
        name: &'a str,
        formal: &Declaration,
        values: &mut impl Iterator<Item = Value>,
    ) -> Result<()> {
        let values: Values = values.take(layout(formal)?.len()).collect();
        let variables: Vec<Variable> = match self.binding(name)? {
            Binding::Register(register) => register.parts.to_vec(),
            Binding::Variable(Storage::Pieces(pieces), _) => pieces.0.iter().map(|piece| piece.1).collect(),
            Binding::Variable(Storage::Frame(start) | Storage::Local(start, _), _) => {
                let units = frame_units(formal);
                let parts: Vec<Value> = values.iter().flat_map(|&value| self.unpack(value, units)).collect();
                for (part, offset) in parts.into_iter().zip((start..).step_by(units.bytes() as usize)) {
                    let address = self.frame_address(offset);
                    self.store(Access::weak(Space::Local), address, &[part]);
                }
                return Ok(());
            }
            _ => return Err(invalid("a result must go to a register or a .param variable")),
        };
        let types: Vec<Type> = variables.iter().map(|&variable| self.function.variables[variable]).collect();
        let values = self.regroup(&values, &types)?;
        variables.into_iter().zip(values).for_each(|(variable, value)| self.set(variable, value));
        Ok(())
    }

    fn recut(&mut self, values: &[Value], formal: &Declaration) -> Result<Values> {
        self.regroup(values, &types(std::slice::from_ref(formal))?)
    }

    /// The same bytes as values of other types. A predicate counts as a byte.
    fn regroup(&mut self, values: &[Value], types: &[Type]) -> Result<Values> {
        let have = self.function.types(values);
        if have[..] == *types {
            return Ok(values.into());
        }
        let bytes = |types: &[Type]| types.iter().map(|ty| ty.bytes()).sum::<u32>();
        if bytes(&have) != bytes(types) {
            return Err(invalid(format!("{} bytes are passed where {} are declared", bytes(&have), bytes(types))));
        }
        let unit = have.iter().chain(types).copied().min().unwrap_or(Type::B8).max(Type::B8);
        let mut parts = values.iter().flat_map(|&value| self.unpack(value, unit)).collect::<Vec<_>>().into_iter();
        let join =
            |&ty: &Type| self.pack(&parts.by_ref().take((ty.bytes() / unit.bytes()) as usize).collect::<Values>(), ty);
        Ok(types.iter().map(join).collect())
    }

    /// The piece that the `ty` at `offset` lies in, and the bit at which it starts there.
    fn overlap(&self, pieces: &Pieces, offset: i64, ty: Type) -> Result<(Variable, u64)> {
        let after = pieces.0.partition_point(|piece| i64::from(piece.0) <= offset);
        let piece = after.checked_sub(1).map(|at| pieces.0[at]).filter(|&(start, variable)| {
            offset - i64::from(start) <= i64::from(self.function.variables[variable].bytes()) - i64::from(ty.bytes())
        });
        let (start, variable) = piece.ok_or_else(|| invalid("the access is misaligned or outside the parameter"))?;
        Ok((variable, (offset as u64 - u64::from(start)) * 8))
    }

    pub(super) fn load_piece(&mut self, pieces: &Pieces, offset: i64, ty: Type) -> Result<Value> {
        let (variable, shift) = self.overlap(pieces, offset, ty)?;
        let whole = self.get(variable);
        let moved = if shift == 0 { whole } else { self.shr_u_imm(whole, shift) };
        Ok(self.resize(moved, ty))
    }

    pub(super) fn store_piece(&mut self, pieces: &Pieces, offset: i64, mut value: Value) -> Result<()> {
        let ty = self.ty(value);
        let (variable, shift) = self.overlap(pieces, offset, ty)?;
        let whole = self.function.variables[variable];
        if whole != ty {
            let (old, wide) = (self.get(variable), self.resize(value, whole));
            let (kept, moved) = (self.and_imm(old, !(ty.ones() << shift)), self.shl_imm(wide, shift));
            value = self.or(kept, moved);
        }
        self.set(variable, value);
        Ok(())
    }

    /// The [`Space::Local`] address of `offset` in the function's frame.
    pub(super) fn frame_address(&mut self, offset: u32) -> Value {
        let base = self.value(Op::FrameBase, &[], Type::B32);
        self.add_imm(base, offset.into())
    }
}

/// The widest accesses that can move a parameter to or from the frame.
fn frame_units(formal: &Declaration) -> Type {
    let align = if formal.space == PtxSpace::Param { formal.align } else { formal.ty.bytes() };
    let bytes = 1 << (u64::from(align) | formal.size() | 8).trailing_zeros();
    Type::with_bits(bytes * 8).unwrap_or(Type::B8)
}
