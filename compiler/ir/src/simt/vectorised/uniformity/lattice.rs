//! The lattice of the analysis.

use super::affine::Affine;

/// How a value differs between lanes. The analysis only ever moves a value down this list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Uniformity {
    /// The analysis has not reached the value yet.
    #[default]
    Unknown,
    /// A uniform value is an affine one whose strides are all zero.
    Affine(Affine),
    Varying,
}

impl Uniformity {
    pub fn affine(self) -> Option<Affine> {
        if let Uniformity::Affine(affine) = self { Some(affine) } else { None }
    }

    /// The same in all active lanes.
    pub fn is_uniform(self) -> bool {
        self.affine().is_some_and(|affine| affine.is_uniform())
    }

    /// The same in all active threads of the block.
    pub fn is_block_uniform(self) -> bool {
        self.affine().is_some_and(|affine| affine.is_uniform() && !affine.per_warp)
    }

    /// The uniformity of a value that is, for a whole warp at a time, one or the other.
    pub(super) fn join(self, other: Uniformity) -> Uniformity {
        match (self, other) {
            (Uniformity::Unknown, known) | (known, Uniformity::Unknown) => known,
            (Uniformity::Affine(a), Uniformity::Affine(b)) => Uniformity::Affine(a.join(b)),
            _ => Uniformity::Varying,
        }
    }

    /// Joins `other` into this, and gives whether that changed it.
    pub(super) fn widen(&mut self, other: Uniformity) -> bool {
        let joined = self.join(other);
        std::mem::replace(self, joined) != joined
    }

    /// The same within a warp, but possibly different between warps if `condition` holds.
    pub(super) fn per_warp_if(mut self, condition: bool) -> Uniformity {
        if let Uniformity::Affine(affine) = &mut self {
            affine.per_warp |= condition;
        }
        self
    }
}

/// What is not affine is varying.
impl From<Option<Affine>> for Uniformity {
    fn from(affine: Option<Affine>) -> Uniformity {
        affine.map_or(Uniformity::Varying, Uniformity::Affine)
    }
}
