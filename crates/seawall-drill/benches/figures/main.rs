//! Measures seawall alone against its targets: four instances, a real Redis and a 20 ms origin.
//!
//! `cargo bench -p seawall-drill --bench figures [-- NAME...]`. It exits with 1 if a figure misses.

mod answers;
mod floods;
mod loads;
mod outages;
mod shop;

use futures_util::{FutureExt, future::LocalBoxFuture};
use std::{fmt::Display, process::ExitCode};

type Measure = fn() -> LocalBoxFuture<'static, Vec<Figure>>;

const MEASURES: [(&str, Measure); 12] = [
    ("stampede", || loads::stampede().boxed_local()),
    ("cold-keys", || loads::cold_keys().boxed_local()),
    ("hot-key", || loads::hot_key().boxed_local()),
    ("stalled-loads", || answers::stalled_loads().boxed_local()),
    ("del", || answers::del().boxed_local()),
    ("cut", || answers::cut().boxed_local()),
    ("failover", || answers::failover().boxed_local()),
    ("flood", || floods::flood().boxed_local()),
    ("eviction", || floods::eviction().boxed_local()),
    ("filter", || floods::filter().boxed_local()),
    ("redis-down", || outages::redis_down().boxed_local()),
    ("database-down", || outages::database_down().boxed_local()),
];

/// One measured number, beside its target if it has one.
struct Figure {
    what: String,
    measured: f64,
    target: String,
    missed: bool,
}

impl Figure {
    fn new(what: impl Display, measured: f64) -> Self {
        Self {
            what: what.to_string(),
            measured,
            target: String::new(),
            missed: false,
        }
    }

    fn count(what: impl Display, measured: usize) -> Self {
        Self::new(what, measured as f64)
    }

    fn at_most(self, most: f64) -> Self {
        Self {
            target: format!("<= {most}"),
            missed: self.measured > most,
            ..self
        }
    }

    fn at_least(self, least: f64) -> Self {
        Self {
            target: format!(">= {least}"),
            missed: self.measured < least,
            ..self
        }
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    // Cargo adds `--bench`.
    let names = Vec::from_iter(
        std::env::args()
            .skip(1)
            .filter(|word| !word.starts_with('-')),
    );
    let known = MEASURES.map(|(name, _)| name);
    if let Some(name) = names.iter().find(|name| !known.contains(&name.as_str())) {
        eprintln!(
            "there is no figure {name:?}; choose from {}",
            known.join(", ")
        );
        return ExitCode::from(2);
    }

    let mut all_met = true;
    println!("{:<74}{:>10}  target", "", "measured");
    for (name, measure) in MEASURES {
        if !names.is_empty() && !names.iter().any(|chosen| chosen == name) {
            continue;
        }
        println!("{name}");
        for Figure {
            what,
            measured,
            target,
            missed,
        } in measure().await
        {
            let (measured, mark) = (
                (measured * 100.0).round() / 100.0,
                if missed { "MISSED" } else { "" },
            );
            println!(
                "{}",
                format!("  {what:<72}{measured:>10}  {target:<10}{mark}").trim_end()
            );
            all_met &= !missed;
        }
    }
    ExitCode::from(u8::from(!all_met))
}
