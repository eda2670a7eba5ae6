//! Calling the loader, and keeping one bad key from failing the others in its batch.

use super::core::Core;
use crate::{
    Batch, Error, Key, Result,
    clock::Time,
    loader::{Matched, Row, guarded, match_rows},
    origin::{Outcome, Permit},
};

/// The most queries spent on finding a batch's bad keys: enough for several among a hundred.
const MOST_RETRIES: usize = 48;

impl<K: Key, V: Send + Sync + 'static> Core<K, V> {
    /// One row per key. A batch of keys that all failed last time is a `retry`, whose failure is
    /// not held against the origin.
    ///
    /// Keys that may have failed through another's fault are halved until the bad ones stand alone.
    /// But if the first query fails outright, its first and last key are tried before that, and if
    /// both fail too, the origin is taken to be down. All of it runs under the one permit and the
    /// rate, and stops at `give_up`.
    pub async fn query(
        &self,
        batch: Batch<K>,
        mut permit: Permit,
        retry: bool,
        give_up: Time,
    ) -> Vec<Row<V>> {
        let (count, began) = (batch.keys.len(), self.clock.now());
        let mut rows = vec![Err(Error::overloaded("the key was not queried")); count];
        let mut parts = vec![Vec::from_iter(0..count)];
        let mut answered = false;
        for retries in 0..=MOST_RETRIES {
            let Some(part) = parts.pop() else { break };
            let result = self.call(&batch, &part, &mut permit).await;
            answered |= result.is_ok();
            let matched = result.unwrap_or_else(|error| Matched::failed(part.len(), error));
            for (&place, row) in part.iter().zip(matched.rows) {
                rows[place] = row;
            }
            if self.clock.now() >= give_up || (!answered && retries == 2) {
                break;
            }
            let suspects: Vec<_> = matched.suspects.iter().map(|&at| part[at]).collect();
            if part.len() > 1 {
                parts.extend(split(&suspects, answered));
            }
        }
        // Past `give_up` it has been reported as failed, and a late answer must not undo that.
        let now = self.clock.now();
        if now < give_up && answered {
            self.origin.report(Outcome::Answered, began, now);
        } else if now < give_up && !retry {
            self.origin.report(Outcome::Failed, began, now);
        }
        rows
    }

    async fn call(
        &self,
        batch: &Batch<K>,
        part: &[usize],
        permit: &mut Permit,
    ) -> Result<Matched<V>> {
        let keys = part.iter().map(|&place| &batch.keys[place]);
        permit.begin_query(&self.clock).await;
        self.counters.origin_queries.add(1);
        self.counters.origin_keys.add(part.len());
        let asked = Batch {
            keys: keys.clone().cloned().collect(),
            held: batch.held,
        };
        let began = self.clock.now();
        let rows = guarded(permit.lendable_in(async { (self.load)(asked).await })).await;
        let took = self.clock.now() - began;
        self.counters.query_latency.record(took, 1);
        Ok(match_rows(keys, rows?))
    }
}

/// The parts in which to ask for `suspects` again, the last one first.
fn split(suspects: &[usize], origin_answers: bool) -> impl Iterator<Item = Vec<usize>> {
    let (front, back) = suspects.split_at(suspects.len() / 2);
    let parts = match suspects {
        [_, middle @ .., _] if !origin_answers => [middle, &back[back.len() - 1..], &front[..1]],
        _ => [back, front, &[]],
    };
    parts
        .into_iter()
        .filter(|part| !part.is_empty())
        .map(Vec::from)
}
