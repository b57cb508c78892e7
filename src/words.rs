//! Wording that several subcommands share.

/// "1 kernel", "2 kernels".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
