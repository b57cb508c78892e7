//! What is kept of a form's results, and how results are judged against it.
//!
//! An exact form keeps a digest, and an approximate one every value.

use sha2::{Digest, Sha256};

use super::forms::{Form, Role, Tolerance};
use super::operands::{CASES, F64, FloatFormat, OperandKind};

/// A form's operands and results, one column for each register.
pub struct Results<'a> {
    pub form: &'a Form,
    pub inputs: &'a [Vec<u64>],
    pub outputs: Vec<Vec<u64>>,
}

impl Results<'_> {
    /// Whether an `f64` result of this case may be any NaN. One instruction passes on its one NaN operand, and a
    /// division its dividend. Otherwise the outcome follows the registers that NVIDIA's assembler happens to choose:
    /// `add d, a, b` and `add d, b, a` give the same one of two NaNs.
    fn any_nan_will_do(&self, case: usize) -> bool {
        let kinds = self.form.kinds(Role::Input);
        let is_nan = |(kind, column): &(&OperandKind, &Vec<u64>)| {
            **kind == OperandKind::Float(F64) && F64.value(column[case]).is_nan()
        };
        let nans = kinds.iter().zip(self.inputs).filter(is_nan).count();
        let is_matrix_product = matches!(kinds[0], OperandKind::Terms { .. });
        let has_no_rule = nans > 1 && !self.form.name.starts_with("div.");
        is_matrix_product || has_no_rule || nans > 0 && self.form.is_sequence()
    }

    pub fn digest(&self) -> String {
        let mut hash = Sha256::new();
        for (kind, column) in self.form.kinds(Role::Output).into_iter().zip(&self.outputs) {
            let mut bytes = Vec::with_capacity(CASES * 8);
            for (case, &bits) in column.iter().enumerate() {
                let any_nan = kind == OperandKind::Float(F64) && F64.value(bits).is_nan() && self.any_nan_will_do(case);
                bytes.extend_from_slice(&if any_nan { u64::MAX } else { bits }.to_le_bytes());
            }
            hash.update(bytes);
        }
        hash.finalize()[..6].iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// What a recording keeps.
    pub fn answer(&self) -> String {
        match self.form.tolerance {
            None => self.digest(),
            Some(_) => self.outputs[0].iter().map(|bits| format!("{bits:x}")).collect::<Vec<_>>().join(" "),
        }
    }

    /// One case's operands and results.
    pub fn describe(&self, case: usize) -> String {
        let row =
            |columns: &[Vec<u64>]| columns.iter().map(|column| format!(" {:#x}", column[case])).collect::<String>();
        format!("{} ->{}", row(self.inputs), row(&self.outputs))
    }

    /// How these results differ from the recorded `answer`, if they do.
    pub fn difference(&self, answer: &str) -> Option<String> {
        let Some(tolerance) = self.form.tolerance else {
            return (self.digest() != answer).then(|| "the results differ from the hardware's".to_owned());
        };
        let recorded: Vec<u64> = answer.split(' ').map(|bits| u64::from_str_radix(bits, 16).unwrap()).collect();
        let case = (0..CASES).find(|&case| !self.is_close(case, recorded[case], tolerance))?;
        Some(format!("{}, where the hardware gives {:#x}", self.describe(case), recorded[case]))
    }

    fn is_close(&self, case: usize, recorded: u64, tolerance: Tolerance) -> bool {
        let (format, count): (FloatFormat, u32) = match self.form.kinds(Role::Output)[0] {
            OperandKind::Float(format) => (format, 1),
            OperandKind::Pair(format) => (format, 2),
            _ => panic!("`{}` has a bound but no floating-point result", self.form.name),
        };
        let flushed = self.form.name.contains(".ftz") && format != F64;
        (0..count).all(|index| {
            let element = |bits: u64| bits >> (index * format.bits()) & (u64::MAX >> (64 - format.bits()));
            let ours = element(self.outputs[0][case]);
            let theirs = element(recorded);
            let is_special = |column: &Vec<u64>| {
                let value = format.value(element(column[case]));
                value == 0.0 || !value.is_finite()
            };
            if self.inputs.iter().any(is_special) || format.value(ours).is_nan() || format.value(theirs).is_nan() {
                return ours == theirs;
            }
            let ulps = format.rank(ours, flushed).abs_diff(format.rank(theirs, flushed));
            (ours ^ theirs) & format.sign() == 0 && ulps <= tolerance.ulps
                || (format.value(ours) - format.value(theirs)).abs() < tolerance.absolute
        })
    }
}
