//! The rules. Their names appear in findings, SARIF reports and files of suppressions, so they must not change.

use understudy_options::checks::Check;

macro_rules! rules {
    ($($rule:ident $name:literal $check:ident,)*) => {
        /// Which bug a finding is.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Rule { $($rule),* }

        impl Rule {
            pub(super) const ALL: &[Rule] = &[$(Rule::$rule),*];

            pub fn name(self) -> &'static str {
                match self { $(Rule::$rule => $name),* }
            }

            /// The check that turns the rule on.
            pub fn check(self) -> Check {
                match self { $(Rule::$rule => Check::$check),* }
            }
        }
    };
}

rules! {
    OutOfBounds "out-of-bounds" Memory,
    InvalidAddress "invalid-address" Memory,
    UseAfterFree "use-after-free" Memory,
    Misaligned "misaligned" Memory,
    DoubleFree "double-free" Memory,
    InvalidFree "invalid-free" Memory,
    StaleHandle "stale-handle" Memory,
    FreedWhileRegistered "freed-while-registered" Memory,
    UninitialisedRead "uninitialised-read" Init,
    UninitialisedCopy "uninitialised-copy" Init,
    DataRace "data-race" Race,
    StreamRace "stream-race" Race,
    BufferChanged "buffer-changed" Race,
    DivergentBarrier "divergent-barrier" Sync,
    WarpMask "warp-mask" Sync,
    Deadlock "deadlock" Sync,
    Leak "leak" Leak,
    HostAccess "host-access" Host,
}
