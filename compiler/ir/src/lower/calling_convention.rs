//! How device functions take parameters and give results.
//!
//! PTX passes them through `.param` variables, with loads and stores. Here each is split into *parts* of up to 64 bits,
//! which are the IR function's parameters and results. The parts follow from the size alone, so caller and callee agree
//! without seeing each other's declarations. An array without a size, which holds the further arguments of a variadic
//! function, is passed as a local address.
//!
//! A `.param` variable is one IR variable for each part (scalar replacement of aggregates), so that nothing is left of a
//! call once it is inlined. Only one whose address is taken lives in the frame. For example:
//!
//! ```text
//! .param .align 4 .b8 p[14];        the parts p0: b64 at offset 0, p1: b32 at 8, p2: b16 at 12
//! st.param.b32 [p+4], r;            p0 = (p0 & 0xffffffff) | (r << 32)
//! call f, (p);                      f(p0, p1, p2)
//! ld.param.b16 h, [q+10];           in f, whose parameter is q: h = q1 >> 16
//! ```

use rustc_hash::FxHashSet;
use understudy_ptx::{Body, Function, Operand, Prototype, Statement, Variable as Declaration};

use super::error::{Result, unexpected, unsupported};
use crate::{Builder, Space, Type, Value, Variable};

/// One parameter: about as much as a kernel may take.
const MAX_PARAMETER_BYTES: u64 = 32 << 10;
/// All of a function's parameters, or all of its results: as much as a thread has of local memory.
const MAX_TOTAL_BYTES: u64 = 512 << 10;

/// The offset and type of each part of a parameter: as many of 8 bytes as fit, and then smaller ones. An aligned access
/// never crosses from one to the next.
pub(super) fn part_layout(declaration: &Declaration) -> Result<Vec<(u32, Type)>> {
    let size = declaration.size();
    if size > MAX_PARAMETER_BYTES {
        return Err(unsupported(format!("a parameter of more than {MAX_PARAMETER_BYTES} bytes")));
    }
    if declaration.is_unsized() {
        return Ok(vec![(0, Space::Local.address_type())]);
    }
    let mut parts = Vec::new();
    let mut offset = 0;
    for ty in [Type::B64, Type::B32, Type::B16, Type::B8] {
        while offset + ty.bytes() <= size as u32 {
            parts.push((offset, ty));
            offset += ty.bytes();
        }
    }
    Ok(parts)
}

/// The types of all the parts of these parameters or results.
pub(super) fn part_types(declarations: &[Declaration]) -> Result<Vec<Type>> {
    if declarations.iter().map(Declaration::size).fold(0, u64::saturating_add) > MAX_TOTAL_BYTES {
        return Err(unsupported(format!("passing more than {MAX_TOTAL_BYTES} bytes to or from a function")));
    }
    let mut types = Vec::new();
    for declaration in declarations {
        types.extend(part_layout(declaration)?.into_iter().map(|(_, ty)| ty));
    }
    Ok(types)
}

/// The types of an IR function's parameters and results.
#[derive(Default, PartialEq, Eq)]
pub(super) struct FunctionType {
    pub params: Vec<Type>,
    pub returns: Vec<Type>,
}

impl FunctionType {
    pub fn of_prototype(prototype: &Prototype) -> Result<FunctionType> {
        Ok(FunctionType { params: part_types(&prototype.params)?, returns: part_types(&prototype.returns)? })
    }

    /// A kernel's entry has neither: it reads its parameters with [`Op::Parameter`](crate::Op::Parameter).
    pub fn of(function: &Function) -> Result<FunctionType> {
        if function.is_entry { Ok(FunctionType::default()) } else { FunctionType::of_prototype(&function.prototype) }
    }
}

/// Escape analysis by name: those of which `mov` or `cvta` may take the address, or that are indexed.
pub(super) fn address_taken_names<'a>(body: &'a Body<'a>) -> FxHashSet<&'a str> {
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

/// A `.param` variable that is held in IR variables.
pub(super) struct SplitParameter {
    /// In order of offset.
    pub parts: Vec<ParameterPart>,
}

#[derive(Clone, Copy)]
pub(super) struct ParameterPart {
    pub offset: u32,
    pub variable: Variable,
}

impl SplitParameter {
    pub fn new(builder: &mut Builder, declaration: &Declaration) -> Result<SplitParameter> {
        let part = |(offset, ty)| ParameterPart { offset, variable: builder.new_variable(ty) };
        Ok(SplitParameter { parts: part_layout(declaration)?.into_iter().map(part).collect() })
    }

    /// `ld.param`
    pub fn load(&self, builder: &mut Builder, offset: i64, ty: Type) -> Result<Value> {
        let (variable, shift) = self.locate(builder, offset, ty)?;
        let part = builder.get(variable);
        let shifted = if shift == 0 { part } else { builder.shr_u_imm(part, shift) };
        Ok(builder.resize(shifted, ty))
    }

    /// `st.param`
    pub fn store(&self, builder: &mut Builder, offset: i64, value: Value) -> Result<()> {
        let ty = builder.ty(value);
        let (variable, shift) = self.locate(builder, offset, ty)?;
        let part_type = builder.function.variables[variable];
        let part = if part_type == ty {
            value
        } else {
            let old = builder.get(variable);
            let widened = builder.resize(value, part_type);
            let kept = builder.and_imm(old, !(ty.ones() << shift));
            let inserted = builder.shl_imm(widened, shift);
            builder.or(kept, inserted)
        };
        builder.set(variable, part);
        Ok(())
    }

    /// The part that holds the `ty` at `offset`, and the bit at which it starts there.
    fn locate(&self, builder: &Builder, offset: i64, ty: Type) -> Result<(Variable, u64)> {
        let starting_before = self.parts.partition_point(|part| i64::from(part.offset) <= offset);
        if let Some(part) = self.parts[..starting_before].last() {
            let offset_in_part = offset as u64 - u64::from(part.offset);
            let part_bytes = builder.function.variables[part.variable].bytes();
            if offset_in_part + u64::from(ty.bytes()) <= part_bytes.into() {
                return Ok((part.variable, offset_in_part * 8));
            }
        }
        Err(unexpected("the access is misaligned or outside the parameter"))
    }
}
