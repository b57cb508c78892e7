//! The kernel IR: lowering from PTX, analyses, passes and the kernel ABI.
