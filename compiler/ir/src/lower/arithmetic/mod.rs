//! Instructions that compute: integer, bit, floating-point, comparison and conversion.

use super::Row;

pub(super) const ROWS: &[&[Row]] = &[];
