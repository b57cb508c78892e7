//! The position of one integer, handle or address among a call's arguments.

use std::ops::Range;

use cuda_types::shape::{Field, Shape};

#[derive(Clone)]
pub struct Operand {
    /// The index of the parameter that is the value, or that points to it.
    pub parameter: usize,
    /// If the parameter points to it, which bytes of the pointee hold the value.
    pub in_pointee: Option<Range<usize>>,
}

/// The path that was looked for.
#[derive(Debug, PartialEq)]
pub struct MissingArgument(pub String);

/// An entry point's parameters.
#[derive(Clone, Copy)]
pub struct Signature<'a>(pub &'a [Field]);

impl Signature<'_> {
    /// `path` is spelt as in C: `hStream` for a parameter, `*sizes` for what one points to, and `op->extent.width` for
    /// a field of that.
    pub fn operand(self, path: &str) -> Result<Operand, MissingArgument> {
        self.find(path).ok_or_else(|| MissingArgument(path.to_owned()))
    }

    pub fn operands(self, paths: &[&str]) -> Result<Vec<Operand>, MissingArgument> {
        paths.iter().map(|path| self.operand(path)).collect()
    }

    fn find(self, path: &str) -> Option<Operand> {
        if let Some(name) = path.strip_prefix('*') {
            return self.find_in_pointee(name, std::iter::empty());
        }
        if let Some((name, fields)) = path.split_once("->") {
            return self.find_in_pointee(name, fields.split('.'));
        }
        let parameter = self.index_of(path)?;
        is_scalar(self.0[parameter].shape).then_some(Operand { parameter, in_pointee: None })
    }

    fn find_in_pointee<'a>(self, name: &str, field_names: impl Iterator<Item = &'a str>) -> Option<Operand> {
        let parameter = self.index_of(name)?;
        let Shape::Pointer { to, .. } = self.0[parameter].shape else { return None };
        let mut shape = to();
        let mut offset = 0;
        for field_name in field_names {
            let Shape::Record { fields, .. } = shape else { return None };
            let field = fields.iter().find(|field| field.name == field_name)?;
            shape = field.shape;
            offset += field.offset;
        }
        is_scalar(shape).then(|| Operand { parameter, in_pointee: Some(offset..offset + shape.bytes()) })
    }

    fn index_of(self, name: &str) -> Option<usize> {
        self.0.iter().position(|parameter| parameter.name == name)
    }
}

fn is_scalar(shape: &Shape) -> bool {
    !matches!(shape, Shape::Void | Shape::Array { .. } | Shape::Record { .. })
}
