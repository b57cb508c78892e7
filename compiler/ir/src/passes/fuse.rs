//! Fuses a multiplication into the addition that uses it, where `ptxas` would.
