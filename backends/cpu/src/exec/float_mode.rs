//! The floating-point environment that kernels run in. They may run on a thread of the program's, which has its own.

use std::arch::asm;

/// While it lives, the thread rounds to nearest and masks exceptions. Then it has its own mode back.
pub struct FloatMode {
    /// MXCSR on x86-64, and FPCR on Arm.
    saved: u32,
}

#[cfg(target_arch = "x86_64")]
impl FloatMode {
    const DEFAULT: u32 = 0x1f80;
    /// FTZ and DAZ: subnormal results become zero, and subnormal operands count as zero.
    const FLUSH: u32 = 0x8040;

    pub fn set(flush_to_zero: bool) -> FloatMode {
        let mode = if flush_to_zero { Self::DEFAULT | Self::FLUSH } else { Self::DEFAULT };
        let mut saved = 0u32;
        // SAFETY: both operands are local words. The mode is the one that Rust assumes, unless the kernel flushes;
        // such a kernel calls no intrinsic, so the only floats that Rust then computes on are the kernel's own.
        unsafe { asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &mut saved, in(reg) &mode, options(nostack)) };
        FloatMode { saved }
    }
}

#[cfg(target_arch = "x86_64")]
impl Drop for FloatMode {
    fn drop(&mut self) {
        // SAFETY: it is the mode that the thread came with.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &self.saved, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
impl FloatMode {
    /// Arm flushes a result before rounding it and a GPU after, so no kernel is prepared for a CPU that flushes.
    pub fn set(flush_to_zero: bool) -> FloatMode {
        assert!(!flush_to_zero, "the kernel was prepared for another processor");
        let saved: u64;
        // SAFETY: zero is the mode that Rust assumes.
        unsafe { asm!("mrs {}, fpcr", "msr fpcr, xzr", out(reg) saved, options(nostack)) };
        // The upper half of the register is reserved, and reads as zero.
        FloatMode { saved: saved as u32 }
    }
}

#[cfg(target_arch = "aarch64")]
impl Drop for FloatMode {
    fn drop(&mut self) {
        // SAFETY: it is the mode that the thread came with.
        unsafe { asm!("msr fpcr, {}", in(reg) u64::from(self.saved), options(nostack)) };
    }
}
