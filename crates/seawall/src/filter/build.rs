//! The key filter's background work: building it from the origin, and following the insert stream.

use super::{Bloom, Filter, KeyFilter};
use crate::{
    Error, Key, Origin, Result, Settings,
    clock::Clock,
    loader::guarded,
    origin::{Class, Lane, QUERY},
    store::{Keyspace, Position},
};
use fastbloom::AtomicBloomFilter;
use std::{hash::BuildHasher, sync::Arc, time::Duration};

const FALSE_POSITIVES: f64 = 0.01;
/// 1.2 MB. A table with more keys is paged through twice at first: once to count them.
const LEAST_CAPACITY: u64 = 1_000_000;
const PAGE: usize = 10_000;
const SECOND: Duration = Duration::from_secs(1);

impl Bloom {
    fn new(keys: u64, gaps: u64) -> Self {
        let capacity = (keys + keys / 50).max(LEAST_CAPACITY);
        let bits = AtomicBloomFilter::with_false_pos(FALSE_POSITIVES)
            .seed(&0)
            .expected_items(capacity as usize);
        let (keys, known_absent, unknown_absent) = Default::default();
        Self {
            bits,
            capacity,
            gaps,
            keys,
            known_absent,
            unknown_absent,
        }
    }

    fn has_room_for(&self, keys: u64) -> bool {
        keys <= self.capacity + self.capacity / 10
    }

    /// It has filled up, or about a tenth of its keys have gone.
    fn is_worn(&self) -> bool {
        let by_chance = self.unknown_absent.get() / 25;
        !self.has_room_for(self.keys.get())
            || self.known_absent.get() > by_chance + (self.keys.get() / 10).max(100)
    }
}

impl<K: Key> KeyFilter<K> {
    pub async fn maintain(&self, keyspace: &Keyspace, origin: &Origin, settings: &Settings) {
        keyspace.ready().await;
        let mut position = Position::default();
        // Following begins before the build, so that no insert falls between the two.
        self.catch_up(keyspace, &mut position).await;
        let follow = async {
            let clock = &keyspace.store.clock;
            let every = (settings.local_ttl / 4).clamp(Duration::from_millis(20), SECOND);
            loop {
                clock
                    .before(clock.now() + every, self.announced.notified())
                    .await;
                self.catch_up(keyspace, &mut position).await;
            }
        };
        tokio::join!(follow, self.keep_built(keyspace, origin, settings));
    }

    async fn catch_up(&self, keyspace: &Keyspace, position: &mut Position) {
        let Some(link) = keyspace
            .store
            .link
            .as_ref()
            .filter(|_| self.kind == Filter::Strict)
        else {
            return;
        };
        while let Some(followed) = keyspace.follow_inserts(link, *position).await {
            if followed.gap {
                self.missed_inserts();
            }
            followed
                .keys
                .iter()
                .filter_map(|key| K::parse(key))
                .for_each(|key| self.add(&key));
            *position = followed.position;
            if let Some(caught_up) = followed.caught_up {
                self.state.write().caught_up = caught_up;
                return;
            }
        }
    }

    async fn keep_built(&self, keyspace: &Keyspace, origin: &Origin, settings: &Settings) {
        let clock = &keyspace.store.clock;
        let mut keys = 0;
        loop {
            let gaps = self.state.read().gaps;
            let bloom = Arc::new(Bloom::new(keys, gaps));
            self.state.write().building = Some(bloom.clone());
            if self.kind == Filter::Strict {
                // The pages may come from a replica, which must first get every earlier insert.
                clock.sleep(settings.settle).await;
            }
            let began = clock.now();
            keys = self.fill(&bloom, keyspace, origin, settings).await;
            if !bloom.has_room_for(keys) {
                continue;
            }
            {
                let mut state = self.state.write();
                (state.current, state.building, state.builds) =
                    (Some(bloom.clone()), None, state.builds + 1);
            }
            tracing::info!(cache = keyspace.name, keys, "the key filter is built");

            // Paging never takes more than half of the time, nor a tenth for mere wear.
            let (built, took) = (clock.now(), clock.now() - began);
            clock.sleep(took).await;
            let rested = built + (took * 10).max(10 * SECOND);
            while self.state.read().gaps == bloom.gaps
                && !(clock.now() >= rested && bloom.is_worn())
            {
                clock
                    .before(clock.now() + SECOND, self.outdated.notified())
                    .await;
            }
            keys = keys.max(bloom.keys.get());
        }
    }

    /// Pages through every key, and returns their number.
    async fn fill(
        &self,
        bloom: &Bloom,
        keyspace: &Keyspace,
        origin: &Origin,
        settings: &Settings,
    ) -> u64 {
        let clock = &keyspace.store.clock;
        let (mut count, mut after, mut pause) = (0, None, SECOND);
        loop {
            if !keyspace.mode().loads() {
                clock.sleep(SECOND).await;
                continue;
            }
            match self
                .page(&after, origin, clock, settings.load_timeout)
                .await
            {
                Ok(page) if page.is_empty() => return count,
                Ok(mut page) => {
                    count += page.len() as u64;
                    if bloom.has_room_for(count) {
                        page.iter()
                            .for_each(|key| bloom.add(self.hasher.hash_one(key)));
                    }
                    (after, pause) = (page.pop(), SECOND);
                    tokio::task::yield_now().await;
                }
                Err(error) => {
                    tracing::warn!(
                        cache = keyspace.name,
                        ?error,
                        "could not list keys for the filter; trying again"
                    );
                    clock.sleep(pause).await;
                    pause = (pause * 2).min(60 * SECOND);
                }
            }
        }
    }

    async fn page(
        &self,
        after: &Option<K>,
        origin: &Origin,
        clock: &Clock,
        timeout: Duration,
    ) -> Result<Vec<K>> {
        let mut permit = origin
            .permit(
                Class {
                    lane: Lane::Slow,
                    cost: QUERY,
                },
                clock,
            )
            .await?;
        permit.begin_query(clock).await;
        let page = guarded(async { (self.pages)(after.clone(), PAGE).await });
        let page = clock.before(clock.now() + timeout * 10, page).await;
        let page = page.ok_or_else(|| Error::origin("the query never returned"))??;
        if after.is_some() && page.last() == after.as_ref() {
            return Err(Error::origin(
                "a page must hold only keys that come after the given one",
            ));
        }
        Ok(page)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ten_million_keys_take_about_twelve_megabytes() {
        let bytes = Bloom::new(10_000_000, 0).bits.num_bits() / 8;
        assert!((11_900_000..12_500_000).contains(&bytes), "{bytes}");
    }

    #[test]
    fn it_wears_by_filling_up_or_losing_rows_and_not_by_chance() {
        let is_worn = |keys, known_absent, unknown_absent| {
            let bloom = Bloom::new(0, 0);
            bloom.keys.add(keys);
            bloom.known_absent.add(known_absent);
            bloom.unknown_absent.add(unknown_absent);
            bloom.is_worn()
        };
        assert!(!is_worn(1_100_000, 0, 0) && is_worn(1_100_001, 0, 0));
        assert!(!is_worn(5000, 500, 0) && is_worn(5000, 501, 0));
        assert!(!is_worn(5000, 10_000, 1_000_000));
    }
}
