//! Turns a batch of events into invalidations, and sees them confirmed.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use seawall::Invalidation;
use seawall_sql::{ColumnValue, RowKey};
use tokio::time::{Instant, sleep};
use tracing::{debug, warn};

use crate::feed::Shared;
use crate::log::{Event, Image, Place};
use crate::plan::{Followed, MOST_KEYS_OF_A_ROW};
use crate::routes::{Effect, Routes, Rule};

/// How long one batch's queries for a cache may hold up the feed, before a clear replaces the rest.
const QUERY_TIME: Duration = Duration::from_secs(2);
const RETRY_EVERY: Duration = Duration::from_millis(100);

/// What a batch asks of one cache.
#[derive(Default)]
struct Work {
    /// Why the whole cache has to go.
    clear: Option<&'static str>,
    keys: HashSet<RowKey>,
    /// An input, and the parameters for its query.
    queries: HashSet<(usize, Vec<ColumnValue>)>,
}

/// Returns once Redis has confirmed all that `events` call for, with the last place among them.
pub(crate) async fn apply(shared: &Shared, routes: &Routes, events: Vec<Event>) -> Option<Place> {
    let caches = &shared.caches;
    let mut work: Vec<_> = caches.iter().map(|_| Work::default()).collect();
    let (mut reached, mut rows) = (None, 0);
    for event in events {
        match event {
            Event::Reached(place) => reached = Some(place),
            Event::Table(table) => {
                for rule in &routes.tables[table].rules {
                    work[rule.cache].clear = Some("one of its tables changed as a whole");
                }
            }
            Event::Row {
                table,
                before,
                mut after,
            } => {
                rows += 1;
                if let (Some(before), Some(after)) = (&before, &mut after) {
                    let left_out = after.iter_mut().zip(before).filter(|it| it.0.is_none());
                    left_out.for_each(|(new, old)| new.clone_from(old));
                }
                for rule in &routes.tables[table].rules {
                    work[rule.cache].add(&caches[rule.cache], rule, &before, &after);
                }
            }
        }
    }
    let work = work.into_iter().zip(caches);
    join_all(work.map(|(work, cache)| work.deliver(shared, cache))).await;
    shared.count(|counts| counts.rows += rows);
    reached
}

impl Work {
    fn add(
        &mut self,
        cache: &Followed,
        rule: &Rule,
        before: &Option<Image>,
        after: &Option<Image>,
    ) {
        fn values<'a>(rule: &Rule, image: &'a Image) -> Option<Vec<&'a ColumnValue>> {
            let columns = rule.columns.as_ref()?.iter();
            columns.map(|&at| image[at].as_ref()).collect()
        }
        let [before, after] = [before, after].map(|it| it.as_ref().map(|it| values(rule, it)));
        let input = match rule.effect {
            Effect::Input(input) => input,
            Effect::Cascade {
                on_delete,
                on_update,
                ..
            } => {
                let cascades = match (before, after) {
                    (None, _) => false,
                    (Some(_), None) => on_delete,
                    (Some(old), Some(new)) => on_update && (old.is_none() || old != new),
                };
                if cascades {
                    self.clear = Some("a foreign key may have cascaded");
                }
                return;
            }
        };
        let after = after.filter(|new| before.as_ref() != Some(new));
        for values in [before, after].into_iter().flatten() {
            let Some(values) = values else {
                self.clear = Some("the feed lacks a value that it depends on");
                return;
            };
            if cache.inputs[input].query.is_some() {
                let values = values.into_iter().cloned().collect();
                self.queries.insert((input, values));
            } else if let Ok(key) = cache.source.key_of(&values) {
                self.keys.extend(key);
            } else {
                self.clear = Some("a changed row has a value that is no key");
            }
        }
    }

    async fn deliver(self, shared: &Shared, cache: &Followed) {
        if let Some(why) = self.clear {
            return clear(shared, cache, why).await;
        }
        invalidate(shared, cache, self.keys).await;
        let (mut keys, deadline) = (HashSet::new(), Instant::now() + QUERY_TIME);
        for (input, values) in self.queries {
            let Some(query) = &cache.inputs[input].query else {
                continue;
            };
            if Instant::now() > deadline {
                return clear(shared, cache, "its queries cannot keep up").await;
            }
            match query.keys(&values).await {
                Ok(found) if found.len() < MOST_KEYS_OF_A_ROW => {
                    keys.extend(found.into_iter().flatten());
                }
                Ok(_) => return clear(shared, cache, "a row touches too many keys").await,
                Err(why) => {
                    let name = cache.target.name();
                    warn!("clearing {name}, since the query for its changed keys failed: {why}");
                    return clear(shared, cache, "a query failed").await;
                }
            }
            if keys.len() >= MOST_KEYS_OF_A_ROW {
                invalidate(shared, cache, std::mem::take(&mut keys)).await;
            }
        }
        invalidate(shared, cache, keys).await;
    }
}

async fn invalidate(shared: &Shared, cache: &Followed, keys: HashSet<RowKey>) {
    if !keys.is_empty() {
        confirm(|| cache.target.invalidate(keys.iter().cloned().collect())).await;
        shared.count(|counts| counts.keys += keys.len() as u64);
    }
}

pub(crate) async fn clear(shared: &Shared, cache: &Followed, why: &str) {
    debug!("clearing {}: {why}", cache.target.name());
    confirm(|| cache.target.clear()).await;
    shared.count(|counts| counts.clears += 1);
}

/// A queued invalidation would die with this process, so the position must not pass it.
async fn confirm<'a>(send: impl Fn() -> BoxFuture<'a, Invalidation>) {
    while send().await == Invalidation::Queued {
        sleep(RETRY_EVERY).await;
    }
}
