//! The target that compiled code has on this machine.

use understudy_ir::Target;

/// The best target that this CPU can run, if any.
pub fn host_target() -> Option<Target> {
    #[cfg(target_arch = "x86_64")]
    {
        macro_rules! has {
            ($($feature:tt),*) => { $(std::arch::is_x86_feature_detected!($feature))&&* };
        }
        if has!("avx2", "fma", "f16c", "bmi1", "bmi2", "lzcnt", "movbe", "popcnt") {
            let has_avx512 = has!("avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl");
            return Some(if has_avx512 { Target::Avx512 } else { Target::Avx2 });
        }
    }
    cfg!(target_arch = "aarch64").then_some(Target::Neon)
}
