//! What each entry point does and where its arguments are, worked out from the table at its first call.
//!
//! Arguments are found by their names in the header, but only here and only once: an interceptor reads them through
//! [`Operand`]s. A name that an entry point lacks is an error, and a test resolves every entry point.

pub mod format;
mod operand;
pub mod role;
pub mod values;

use std::sync::OnceLock;

use cuda_types::shape::Field;
use cuda_types::*;

use crate::api::ROWS;
use format::Member;
pub use operand::Operand;
use operand::{MissingArgument, Signature};
pub use role::Role;

macro_rules! signatures {
    ($($symbol:ident $columns:tt ($($parameter:ident: $ty:ty),*);)*) => {
        static SIGNATURES: [&[Field]; ROWS] = [$(&[$(field!($parameter: $ty, 0)),*]),*];
    };
}

entry_points!(signatures);

pub struct EntryPointInfo {
    /// The index of `entry` in [`ENTRY_POINTS`].
    pub row: usize,
    pub entry: &'static EntryPoint,
    pub role: Role,
    pub parameters: Vec<Member>,
}

impl EntryPointInfo {
    #[inline]
    pub fn of(row: usize) -> &'static Self {
        static RESOLVED: [OnceLock<Box<EntryPointInfo>>; ROWS] = [const { OnceLock::new() }; ROWS];
        RESOLVED[row].get_or_init(|| Box::new(Self::resolve(row).expect("a test resolves every entry point")))
    }

    fn resolve(row: usize) -> Result<Self, MissingArgument> {
        let entry = &ENTRY_POINTS[row];
        let role = Role::resolve(entry.base, Signature(SIGNATURES[row]))?;
        Ok(Self { row, entry, role, parameters: format::parameters(SIGNATURES[row], entry.base) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_entry_point_has_the_arguments_that_its_role_reads() {
        for (row, entry) in ENTRY_POINTS.iter().enumerate() {
            assert_eq!(EntryPointInfo::resolve(row).err(), None, "{}", entry.symbol);
        }
    }

    #[test]
    fn an_argument_under_another_name_is_an_error() {
        let signature = Signature(&[field!(hGraph: CUgraphExec, 0), field!(stream: CUstream, 0)]);
        assert_eq!(Role::resolve("cuGraphLaunch", signature).err(), Some(MissingArgument("hStream".into())));
    }

    #[test]
    fn every_parameter_of_every_entry_point_has_a_member() {
        for (row, signature) in SIGNATURES.iter().enumerate() {
            assert_eq!(EntryPointInfo::of(row).parameters.len(), signature.len(), "{}", ENTRY_POINTS[row].symbol);
        }
    }

    #[test]
    fn work_names_its_stream_as_expected() {
        for info in (0..ROWS).map(EntryPointInfo::of) {
            if let Role::Work { stream: None, .. } = info.role {
                let has_stream = SIGNATURES[info.row].iter().any(|parameter| parameter.spelling == "CUstream");
                assert!(!has_stream, "{}", info.entry.symbol);
            }
        }
    }
}
