//! The promises about what the origin sees: 5 and 6.

use super::{Promise, Verdict, Violation};
use crate::{
    history::{History, ProcessId, Query},
    setup::{FLEET_MAX_QUERIES, LEASE, LOAD_TIMEOUT, MAX_QUERIES, REDIS_TIMEOUT},
};
use std::collections::HashMap;

/// The token bucket holds this many seconds' worth.
const BURST: f64 = 0.1;

/// Judged on stampedes only. A lease starts at the claim, which is unseen and may be long before the
/// query on a slow machine; only for a key that nobody has read before is there a time it must follow.
pub fn check_one_load(history: &History, verdict: &mut Verdict) {
    for stampede in &history.stampedes {
        let queries = &history.queries;
        let queries = &queries[queries.partition_point(|query| query.began < stampede.began)..];
        let fleet_wide_until = stampede.began + LEASE.min(REDIS_TIMEOUT);
        for key in &stampede.keys {
            let loads: Vec<_> = (queries.iter())
                .take_while(|query| query.began < stampede.began + LOAD_TIMEOUT)
                .filter(|query| query.keys.contains(key))
                .collect();
            let fleet_wide = |load: &Query| stampede.undisturbed && load.began < fleet_wide_until;
            match loads.first() {
                Some(load) if fleet_wide(load) => verdict
                    .coverage
                    .add("promise 5: stampeded keys, one load a fleet", 1),
                Some(_) => verdict
                    .coverage
                    .add("promise 5: stampeded keys, one load a process", 1),
                None => {}
            }
            for (place, second) in loads.iter().enumerate() {
                for first in &loads[..place] {
                    let overlap = second.began < first.ended;
                    let what = if overlap && first.process == second.process {
                        "a process loaded a key twice at once"
                    } else if fleet_wide(second) && (overlap || first.answered) {
                        "the fleet loaded a key twice within its lease"
                    } else {
                        continue;
                    };
                    let violation = Violation::new(Promise::OneLoad, what)
                        .with(stampede.began, stampede)
                        .with(first.began, first)
                        .with(second.began, second);
                    verdict.violations.push(violation);
                }
            }
        }
    }
}

pub fn check_budget(history: &History, verdict: &mut Verdict) {
    let setup = &history.setup;
    let share = (FLEET_MAX_QUERIES / setup.instances).clamp(1, MAX_QUERIES) as usize;
    let mut running: Vec<&Query> = Vec::new();
    // Per process, a leaky bucket of its queries, and when the last went in.
    let mut buckets: HashMap<ProcessId, (f64, f64)> = HashMap::new();
    for query in &history.queries {
        running.retain(|other| other.ended > query.began);
        running.push(query);
        let own = running.iter().filter(|it| it.process == query.process);
        let own = own.count();

        let too_fast = setup.rate.is_some_and(|rate| {
            let (rate, now) = (rate / f64::from(setup.instances), query.began.as_secs_f64());
            let (level, then) = buckets.entry(query.process).or_default();
            (*level, *then) = ((*level - (now - *then) * rate).max(0.0) + 1.0, now);
            // A batch has its token before it claims its keys, so each permit can be one query late.
            *level > (rate * BURST).max(1.0) + share as f64
        });
        let what = if own > share {
            Some("a process ran more queries than its share")
        } else if running.len() > FLEET_MAX_QUERIES as usize {
            Some("the fleet ran too many queries")
        } else {
            too_fast.then_some("a process went over its share of the rate")
        };
        verdict.violations.extend(what.map(|what| {
            let violation = Violation::new(Promise::Budget, what);
            (running.iter()).fold(violation, |violation, it| violation.with(it.began, it))
        }));

        let coverage = &mut verdict.coverage;
        coverage.add("promise 6: queries", 1);
        coverage.add(
            "promise 6: queries that took the last permit",
            usize::from(own == share),
        );
        coverage.add(
            "queries that failed, panicked or were dropped",
            usize::from(!query.answered && !query.keys.is_empty()),
        );
    }
}
