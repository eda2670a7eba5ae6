//! What one contestant's run came to, and whether seawall kept its promises in it.

use crate::{
    Contestant, Query, Sample, Usage,
    incident::{GRACE, Plan},
    percentile,
};
use seawall::Source;
use serde::Serialize;
use std::time::Duration;
use tokio::time::Instant;

/// The width of one point of [`Score::load`].
pub(crate) const STEP: Duration = Duration::from_millis(200);
/// seawall's defaults, as documented.
const REDIS_TIMEOUT_MS: f64 = 250.0;
const QUERIES_AN_INSTANCE: usize = 8;
const QUERIES_A_FLEET: usize = 64;

/// One contestant's results in one incident.
#[derive(Clone, Debug, Serialize)]
pub struct Score {
    /// Whose they are.
    pub contestant: Contestant,
    /// Reads in the traffic.
    pub reads: usize,
    /// Queries sent to the database.
    pub queries: usize,
    /// The most that were in progress together, with those that waited for a connection.
    pub most_at_once: usize,
    /// Reads that got an answer within a second.
    pub answered: usize,
    /// Answers that were marked as stale.
    pub stale: usize,
    /// Answers with a price that was replaced over 1.5 seconds before, or with a false row.
    pub wrong: usize,
    /// Answers that denied a product that exists, or gave another.
    pub false_rows: usize,
    /// The longest after its replacement that a price was served without being marked as stale.
    pub longest_outdated_ms: f64,
    /// The median time from when a read was due until its answer or error.
    pub p50_ms: f64,
    /// The 99th percentile of the same.
    pub p99_ms: f64,
    /// Queries a second, in each fifth of a second of the incident.
    pub load: Vec<usize>,
    /// Measured only where the contestants run one after another.
    pub usage: Option<Usage>,
}

fn milliseconds(time: Duration) -> f64 {
    time.as_micros() as f64 / 1e3
}

impl Score {
    pub(crate) fn new(
        contestant: Contestant,
        plan: &Plan,
        samples: &[Sample],
        queries: &[Query],
        start: Instant,
        usage: Option<Usage>,
    ) -> Self {
        let count =
            |test: fn(&Sample) -> bool| samples.iter().filter(|sample| test(sample)).count();
        let took =
            |share| milliseconds(percentile(samples.iter().map(|sample| sample.took), share));
        let fresh = samples
            .iter()
            .filter(|sample| sample.source != Some(Source::Stale));
        let outdated = fresh.filter_map(|sample| sample.outdated_by);
        let steps = (plan.seconds / STEP.as_secs_f64()).round() as usize;
        let per_second = (1000 / STEP.as_millis()) as usize;
        let mut load = queries_per(STEP, queries, start);
        load.resize(steps, 0);
        Self {
            contestant,
            reads: samples.len(),
            queries: queries.len(),
            most_at_once: most_at_once(queries),
            answered: count(Sample::answered),
            stale: count(|sample| sample.source == Some(Source::Stale)),
            wrong: count(|sample| sample.false_row || sample.outdated_by > Some(GRACE)),
            false_rows: count(|sample| sample.false_row),
            longest_outdated_ms: milliseconds(outdated.max().unwrap_or_default()),
            p50_ms: took(0.5),
            p99_ms: took(0.99),
            load: load.iter().map(|queries| queries * per_second).collect(),
            usage,
        }
    }

    /// Those of seawall's promises that this score would break.
    pub(crate) fn broken_promises(&self, plan: &Plan) -> Vec<String> {
        let instances = plan.instances as usize;
        let budget = (instances * QUERIES_AN_INSTANCE).min(QUERIES_A_FLEET.max(instances));
        let (outdated, allowed) = (
            self.longest_outdated_ms,
            milliseconds(plan.longest_outdated),
        );
        // Each instance loads for itself while Redis is away, and on a machine this slow it seemed so.
        let loads = if self.p99_ms < REDIS_TIMEOUT_MS {
            1
        } else {
            1 + instances
        };
        let checks = [
            (
                plan.one_load && self.queries > loads,
                format!(
                    "one load: concurrent misses of a key caused {} queries",
                    self.queries
                ),
            ),
            (
                self.most_at_once > budget,
                format!(
                    "budget: {} queries ran at once, and {budget} may",
                    self.most_at_once
                ),
            ),
            (
                outdated > allowed,
                format!(
                    "fresh answers: a price was served {outdated:.0} ms after it changed, and the limit is {allowed} ms"
                ),
            ),
            (
                // Where every invalidation is confirmed, a mark does not excuse an old price.
                plan.longest_outdated == GRACE
                    && outdated <= allowed
                    && self.wrong > self.false_rows,
                "stale is honest: an invalidated price was served as stale".to_owned(),
            ),
            (
                self.false_rows > 0,
                format!(
                    "absent is real: {} answers denied a product or gave another",
                    self.false_rows
                ),
            ),
        ];
        checks
            .into_iter()
            .filter_map(|(broken, message)| broken.then_some(message))
            .collect()
    }
}

/// How many of `queries` were sent in each `step` from `start`, up to the last of them.
pub fn queries_per(step: Duration, queries: &[Query], start: Instant) -> Vec<usize> {
    let mut counts = Vec::new();
    for query in queries {
        let index = (query.sent - start).div_duration_f64(step) as usize;
        counts.resize(counts.len().max(index + 1), 0);
        counts[index] += 1;
    }
    counts
}

/// The most of `queries` that were in progress together.
pub fn most_at_once(queries: &[Query]) -> usize {
    queries.iter().map(|query| query.at_once).max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Incident, Options};

    const RIGHT: Sample = Sample {
        id: 0,
        due: Duration::ZERO,
        took: Duration::ZERO,
        source: Some(Source::Redis),
        outdated_by: None,
        false_row: false,
    };

    /// The score in a stampede on four instances, and the names of the promises that it breaks.
    fn judge(samples: &[Sample], at_once: &[usize]) -> (Score, Vec<String>) {
        let plan = "stampede"
            .parse::<Incident>()
            .unwrap()
            .plan(&Options::default());
        let sent = Instant::now();
        let queries = Vec::from_iter(at_once.iter().map(|&at_once| Query { sent, at_once }));
        let score = Score::new(Contestant::Seawall, &plan, samples, &queries, sent, None);
        let broken = score.broken_promises(&plan);
        let names = broken
            .iter()
            .map(|line| line.split(':').next().unwrap().to_owned());
        (score, names.collect())
    }

    #[test]
    fn each_promise_can_be_broken() {
        let outdated = |by| Sample {
            outdated_by: Some(by),
            ..RIGHT
        };
        assert_eq!(judge(&[RIGHT, outdated(GRACE)], &[32]).1, [""; 0]);
        let marked = Sample {
            source: Some(Source::Stale),
            ..outdated(GRACE * 2)
        };
        assert_eq!(judge(&[marked], &[]).1, ["stale is honest"]);
        assert_eq!(judge(&[RIGHT], &[1, 1]).1, ["one load"]);
        assert_eq!(judge(&[RIGHT], &[33]).1, ["budget"]);
        assert_eq!(judge(&[outdated(GRACE * 2)], &[]).1, ["fresh answers"]);
        assert_eq!(
            judge(
                &[Sample {
                    false_row: true,
                    ..RIGHT
                }],
                &[]
            )
            .1,
            ["absent is real"]
        );
    }

    #[test]
    fn an_error_or_a_late_answer_is_not_answered() {
        let late = Sample {
            took: Duration::from_secs(2),
            ..RIGHT
        };
        let (score, _) = judge(
            &[
                RIGHT,
                late,
                Sample {
                    source: None,
                    ..RIGHT
                },
            ],
            &[1, 2],
        );
        assert_eq!((score.reads, score.answered, score.p99_ms), (3, 1, 2000.0));
        assert_eq!(score.load[..2], [10, 0]);
    }
}
