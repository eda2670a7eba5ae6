//! The results, and the wording that the table and the page share.

mod chart;
mod html;
mod table;

use crate::{
    Contestant, Incident, Options, Score, Usage,
    database::{CONNECTIONS, FULL_SPEED, POOL_TIMEOUT},
    incident::{GRACE, Phase, Plan},
    score::STEP,
    servers::Topology,
    stage::KEY_COST,
    usage::cores,
};
use serde::Serialize;

/// Everything that a drill found. As JSON, it is what `--json` prints.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    options: Options,
    origin: String,
    cores: usize,
    load_step_ms: u128,
    incidents: Vec<Replay>,
}

/// The results of one incident.
#[derive(Clone, Debug, Serialize)]
pub struct Replay {
    name: &'static str,
    story: String,
    seconds: f64,
    ttl_seconds: u64,
    instances: u32,
    phase: Option<Phase>,
    /// Plain, careful, seawall.
    pub scores: Vec<Score>,
    /// What seawall promises and did not do, a line each.
    pub broken_promises: Vec<String>,
    /// On a Cluster: what stops each contestant from taking more, a line each.
    pub limits: Vec<String>,
}

impl Replay {
    pub(crate) fn new(incident: Incident, plan: Plan, scores: Vec<Score>) -> Self {
        let seawall = scores
            .iter()
            .filter(|score| score.contestant == Contestant::Seawall);
        let at_scale = scores
            .iter()
            .filter(|_| matches!(plan.topology, Topology::Cluster { .. }));
        Self {
            broken_promises: seawall
                .flat_map(|score| score.broken_promises(&plan))
                .collect(),
            limits: at_scale
                .filter_map(|score| Some(limit(score.contestant, score.usage.as_ref()?)))
                .collect(),
            name: incident.name(),
            story: plan.story,
            seconds: plan.seconds,
            ttl_seconds: plan.ttl.as_secs(),
            instances: plan.instances,
            phase: plan.phase,
            scores,
        }
    }
}

fn limit(contestant: Contestant, usage: &Usage) -> String {
    let advice = match usage.machine {
        0.8.. => {
            " The instances starved each other of CPU, so this run measures the machine: try a lower rate."
        }
        _ => "",
    };
    format!(
        "For {}, the tightest limit is {}. In use: {:.0}% of this machine's CPU, {:.0}% of the database, \
         {:.0}% of a core on the busiest shard, and {} Redis connections. \
         Redis looked up {} keys, {:.0}% of them on one shard.{advice}",
        contestant.name(),
        usage.tightest(),
        usage.machine * 100.0,
        usage.database * 100.0,
        usage.busiest_redis * 100.0,
        grouped(usage.redis_connections),
        grouped(usage.redis_reads),
        usage.busiest_redis_reads * 100.0,
    )
}

impl Report {
    /// Gathers incidents that were replayed with `options`.
    pub fn new(options: Options, incidents: Vec<Replay>) -> Self {
        let origin = format!(
            "Redis is real; the database is a model. A query takes {} ms, and {}% more for each further key. \
             Past {FULL_SPEED} at once, queries slow each other; past {CONNECTIONS}, they wait up to {} s for a connection.",
            options.origin_latency_ms,
            KEY_COST * 100.0,
            POOL_TIMEOUT.as_secs(),
        );
        Self {
            options,
            origin,
            cores: cores(),
            load_step_ms: STEP.as_millis(),
            incidents,
        }
    }

    /// Whether seawall kept its promises in every incident.
    pub fn promises_kept(&self) -> bool {
        self.incidents
            .iter()
            .all(|incident| incident.broken_promises.is_empty())
    }

    /// One line if all is well, else one for each broken promise.
    fn verdict(&self) -> Vec<String> {
        if self.promises_kept() {
            return vec!["seawall kept its promises.".into()];
        }
        let lines = self.incidents.iter().flat_map(|incident| {
            let line =
                |promise| format!("seawall broke a promise in {}: {promise}.", incident.name);
            incident.broken_promises.iter().map(line)
        });
        lines.collect()
    }

    /// The queries for one key that the healthy database can answer in a second.
    fn capacity(&self) -> usize {
        FULL_SPEED * 1000 / self.options.origin_latency_ms as usize
    }
}

const COLUMNS: [&str; 6] = [
    "queries", "at once", "answered", "wrong", "p50 ms", "p99 ms",
];

fn cells(score: &Score) -> [String; COLUMNS.len()] {
    // Rounded down, so that only all of them is 100%.
    let answered = match score.answered * 1000 / score.reads.max(1) {
        1000 => "100%".to_owned(),
        thousandths => format!("{}.{}%", thousandths / 10, thousandths % 10),
    };
    let time = |ms: f64| match ms {
        ..1.0 => format!("{ms:.2}"),
        ..10.0 => format!("{ms:.1}"),
        _ => grouped(ms.round()),
    };
    [
        grouped(score.queries),
        grouped(score.most_at_once),
        answered,
        grouped(score.wrong),
        time(score.p50_ms),
        time(score.p99_ms),
    ]
}

fn key_to_columns() -> String {
    format!(
        "At once: the most queries in progress or waiting. Answered: within 1 s. Wrong: a price that changed over {} s before, \
         or a false \"not found\". Times run from when each read was due.",
        GRACE.as_secs_f64()
    )
}

/// A whole number with commas.
pub(crate) fn grouped(number: impl ToString) -> String {
    let mut text = number.to_string();
    for at in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(at, ',');
    }
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn digits_are_grouped_in_threes() {
        let texts = [0, 999, 1000, 100_000, 1_234_567].map(super::grouped);
        assert_eq!(texts, ["0", "999", "1,000", "100,000", "1,234,567"]);
    }
}
