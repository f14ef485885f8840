//! What the probes last saw.

use std::collections::BTreeSet;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Health {
    /// Canonical hosts. Any other host counts as up.
    pub down: BTreeSet<String>,
    /// Goes up each time that a mirror comes back.
    pub recoveries: u64,
}
