//! The text form of a plan.

use std::fmt::{self, Display, Formatter};

use super::VectorisedPlan;

impl Display for VectorisedPlan {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        writeln!(out, "vectorised form: {:?}, {} lanes", self.mode, self.width)?;
        for (number, region) in self.regions.iter().enumerate() {
            writeln!(out, "\nregion{number} = {}", region.function)?;
        }
        Ok(())
    }
}
