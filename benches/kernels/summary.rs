//! The statistics that sum up a ratio over all kernels.
//!
//! A geometric mean alone would mislead: one kernel's ratio is far above the rest. So every summary also has the
//! median, and the mean without that kernel.

/// The kernel at which both peers are unusually slow, since neither has a quick shuffle.
pub const OUTLIER: &str = "shuffle_reduction";

/// One kernel's name and ratio.
pub type KernelRatio = (&'static str, f64);

pub struct Summary {
    pub geometric_mean: f64,
    /// The geometric mean without [`OUTLIER`].
    pub mean_without_outlier: f64,
    pub median: f64,
}

impl Summary {
    /// `ratios` must not be empty.
    pub fn of(ratios: &[KernelRatio]) -> Summary {
        let all: Vec<f64> = ratios.iter().map(|&(_, ratio)| ratio).collect();
        let others: Vec<f64> = ratios.iter().filter(|&&(name, _)| name != OUTLIER).map(|&(_, ratio)| ratio).collect();
        Summary {
            geometric_mean: geometric_mean(&all),
            mean_without_outlier: geometric_mean(&others),
            median: median(all),
        }
    }

    /// The statistics' titles, in the order of [`Self::values`].
    pub fn titles() -> [String; 3] {
        ["Geometric mean".into(), format!("Without {OUTLIER}"), "Median".into()]
    }

    pub fn values(&self) -> [f64; 3] {
        [self.geometric_mean, self.mean_without_outlier, self.median]
    }
}

fn geometric_mean(values: &[f64]) -> f64 {
    let sum_of_logarithms: f64 = values.iter().map(|value| value.ln()).sum();
    (sum_of_logarithms / values.len() as f64).exp()
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    // With an odd count, both are the middle value.
    let lower = values[(values.len() - 1) / 2];
    let upper = values[values.len() / 2];
    f64::midpoint(lower, upper)
}
