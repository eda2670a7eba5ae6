//! What the user may change about a drill.

use serde::Serialize;
use std::ops::RangeInclusive;

/// The size of the shop. Each incident scales its own traffic and fleet from these.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Options {
    /// Normal traffic, in reads a second.
    pub rate: u32,
    /// Application servers.
    pub instances: u32,
    /// What a query for one key takes on an idle database.
    pub origin_latency_ms: u32,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            rate: 2000,
            instances: 4,
            origin_latency_ms: 20,
        }
    }
}

impl Options {
    /// Names the first option that is out of range.
    pub fn check(&self) -> Result<(), String> {
        let within = |name, value, range: RangeInclusive<u32>, unit| match range.contains(&value) {
            true => Ok(()),
            false => Err(format!(
                "{name} must be from {} to {}{unit}, not {value}",
                range.start(),
                range.end()
            )),
        };
        within("the rate", self.rate, 10..=20_000, " reads a second")?;
        within("instances", self.instances, 1..=200, "")?;
        // The promise of one load needs a query to end within the lease.
        within(
            "the origin's latency",
            self.origin_latency_ms,
            1..=500,
            " ms",
        )
    }
}
