//! Calling the loader, and keeping one bad key from failing the others in its batch.

use super::core::Core;
use crate::{
    Batch, Key, Result,
    clock::Time,
    loader::{Row, guarded, match_rows},
    origin::{Outcome, Permit},
};
use std::ops::Range;

/// The most queries spent on finding a batch's bad keys: enough for several among a hundred.
const MOST_RETRIES: usize = 48;

impl<K: Key, V: Send + Sync + 'static> Core<K, V> {
    /// One row per key. A batch of keys that all failed last time is a `retry`, whose failure is
    /// not held against the origin.
    ///
    /// When a query fails, its first and last key are tried alone. If both fail too, the origin is
    /// taken to be down. If not, the rest is halved until the bad keys stand alone. All of it runs
    /// under the one permit, and stops at `give_up`.
    pub async fn query(
        &self,
        batch: Batch<K>,
        mut permit: Permit,
        retry: bool,
        give_up: Time,
    ) -> Vec<Row<V>> {
        let (count, began) = (batch.keys.len(), self.clock.now());
        let error = match self.call(&batch, 0..count, &mut permit).await {
            Ok(rows) => {
                self.origin
                    .report(Outcome::Answered, began, self.clock.now());
                return rows;
            }
            Err(error) => error,
        };

        let mut rows = vec![Err(error); count];
        let mut parts = if count > 1 {
            vec![1..count - 1, count - 1..count, 0..1]
        } else {
            Vec::new()
        };
        let mut answered = false;
        for tried in 0..MOST_RETRIES {
            let go_on = (answered || tried < 2) && self.clock.now() < give_up;
            let Some(part) = parts.pop().filter(|part| go_on && !part.is_empty()) else {
                break;
            };
            match self.call(&batch, part.clone(), &mut permit).await {
                Ok(found) => {
                    answered = true;
                    rows.splice(part, found);
                }
                Err(error) if part.len() == 1 => rows[part.start] = Err(error),
                Err(_) => {
                    let middle = part.start.midpoint(part.end);
                    parts.extend([middle..part.end, part.start..middle]);
                }
            }
        }
        if answered || !retry {
            self.origin.report(
                if answered {
                    Outcome::Answered
                } else {
                    Outcome::Failed
                },
                began,
                self.clock.now(),
            );
        }
        rows
    }

    async fn call(
        &self,
        batch: &Batch<K>,
        part: Range<usize>,
        permit: &mut Permit,
    ) -> Result<Vec<Row<V>>> {
        let keys = &batch.keys[part];
        permit.begin_query(&self.clock).await;
        self.counters.origin_queries.add(1);
        self.counters.origin_keys.add(keys.len());
        let rows = guarded(async {
            (self.load)(Batch {
                keys: keys.to_vec(),
                held: batch.held,
            })
            .await
        })
        .await?;
        Ok(match_rows(keys, rows))
    }
}
