//! Replays cache incidents against plain cache-aside, the careful recipe and seawall.
//!
//! Each contestant gets the same [`Traffic`], real Redis servers that are started for it alone, and
//! its own [`Database`], which is a model. [`replay`] runs one [`Incident`], and a [`Report`] shows
//! the results. The `figures` benchmark measures seawall alone with the same parts.

mod contestant;
mod database;
mod incident;
mod options;
mod report;
mod score;
mod servers;
mod stage;
mod traffic;
mod usage;

pub use contestant::{Answer, Contestant, Delete, Instance, Products, start_fleet};
pub use database::{Database, Model, Product, Query};
pub use incident::Incident;
pub use options::Options;
pub use report::{Replay, Report};
pub use score::{Score, most_at_once, queries_per};
pub use traffic::{Ids, Sample, Traffic, percentile};
pub use usage::Usage;

use futures_util::future::try_join_all;
use seawall::BoxError;

/// Takes all three contestants through `incident`.
///
/// It fails if an option is out of range, or if Redis cannot be started.
pub async fn replay(incident: Incident, options: &Options) -> Result<Replay, BoxError> {
    options.check()?;
    let plan = incident.plan(options);
    let together = if plan.in_turn {
        1
    } else {
        Contestant::ALL.len()
    };
    let mut scores = Vec::new();
    for contestants in Contestant::ALL.chunks(together) {
        let runs = contestants
            .iter()
            .map(|&contestant| stage::run(contestant, &plan, options));
        scores.extend(try_join_all(runs).await?);
    }
    Ok(Replay::new(incident, plan, scores))
}
