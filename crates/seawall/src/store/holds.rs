//! The Hold rule's times: when what is loaded now must be dropped, because a write may have been
//! in progress or not yet replicated.
//!
//! The process keeps its own holds, for when Redis is away or not configured. They are also what an
//! invalidation sends to Redis, so one that is delivered late ends its hold at the original time.

use crate::{Error, clock::Time};
use foldhash::fast::RandomState;
use std::{collections::HashMap, fmt, str::FromStr};

/// Per key. `lua/record.lua` has the same limit.
const MOST_HOLDS: usize = 16;
/// Past this many held keys, the whole cache is held instead.
const MOST_KEYS: usize = 200_000;

/// Names a hold, so that any process can renew or end it. It prints and parses as hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HoldId(u64);

impl HoldId {
    pub(crate) fn random() -> Self {
        Self(super::random_id())
    }
}

impl fmt::Display for HoldId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}", self.0)
    }
}

impl FromStr for HoldId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        u64::from_str_radix(text, 16)
            .map(Self)
            .map_err(|_| Error::invalid(format!("{text:?} is not a hold's id")))
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Hold {
    pub id: HoldId,
    pub ends: Time,
}

#[derive(Debug, Default)]
struct List {
    /// Earliest first.
    holds: Vec<Hold>,
    /// The end of the latest hold that has run out and been removed.
    ended: Option<Time>,
}

impl List {
    fn expire(&mut self, now: Time) {
        let over = self.holds.partition_point(|hold| hold.ends <= now);
        let last = self.holds.drain(..over).next_back();
        self.ended = self.ended.max(last.map(|hold| hold.ends));
    }

    fn add(&mut self, hold: Hold, now: Time) {
        self.expire(now);
        let holds = &mut self.holds;
        holds.retain(|other| other.id != hold.id);
        holds.insert(holds.partition_point(|other| other.ends <= hold.ends), hold);
        if holds.len() > MOST_HOLDS {
            // Folds one hold into the next, which takes a new id so that it cannot be ended early.
            let gap = |&i: &usize| holds[i + 1].ends - holds[i - 1].ends;
            let least = (1..MOST_HOLDS).min_by_key(gap).unwrap_or(1);
            holds.remove(least);
            holds[least].id = HoldId::random();
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Holds {
    by_key: HashMap<Box<str>, List, RandomState>,
    whole_cache: List,
    sweep_at: usize,
}

impl Holds {
    pub fn add(&mut self, key: &str, hold: Hold, release: Option<HoldId>, now: Time) {
        if self.by_key.len() >= self.sweep_at {
            self.sweep(now);
        }
        let list = self.by_key.entry(key.into()).or_default();
        list.holds.retain(|other| Some(other.id) != release);
        list.add(hold, now);
    }

    pub fn add_to_all(&mut self, ends: Time, now: Time) {
        self.whole_cache.add(
            Hold {
                id: HoldId::random(),
                ends,
            },
            now,
        );
    }

    /// Runs when the map has doubled, so its cost is constant per hold.
    fn sweep(&mut self, now: Time) {
        self.by_key.retain(|_, list| {
            list.expire(now);
            self.whole_cache.ended = self.whole_cache.ended.max(list.ended);
            !list.holds.is_empty()
        });
        if self.by_key.len() >= MOST_KEYS / 2 {
            for hold in std::mem::take(&mut self.by_key)
                .into_values()
                .flat_map(|list| list.holds)
            {
                self.add_to_all(hold.ends, now);
            }
        }
        self.sweep_at = (self.by_key.len() * 2).max(1024);
    }

    /// The key's holds, and those on the whole cache.
    fn lists(&self, key: &str) -> impl Iterator<Item = &List> {
        self.by_key.get(key).into_iter().chain([&self.whole_cache])
    }

    fn on(&self, key: &str, now: Time) -> impl Iterator<Item = &Hold> {
        self.lists(key)
            .flat_map(|list| &list.holds)
            .filter(move |hold| hold.ends > now)
    }

    pub fn first_end(&self, key: &str, now: Time) -> Option<Time> {
        self.on(key, now).map(|hold| hold.ends).min()
    }

    /// When a held value that was `loaded` then must end, which may be in the past.
    pub fn end_for(&self, key: &str, loaded: Time) -> Option<Time> {
        let ended = self.lists(key).filter_map(|list| list.ended);
        let ended = ended.filter(|&end| end > loaded);
        ended.chain(self.first_end(key, loaded)).min()
    }

    /// As the scripts take them.
    pub fn spell(&self, key: &str, now: Time) -> String {
        self.on(key, now)
            .map(|hold| format!("{}@{},", hold.id, hold.ends.millis()))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::time::Duration;

    proptest! {
        #![proptest_config(crate::seeded::cases(300))]

        /// Each step waits, takes or renews a hold, and may release another.
        #[test]
        fn a_key_is_held_until_its_last_hold_ends_and_exactly_so_up_to_the_limit(
            steps in prop::collection::vec((0..20u64, 1..60u64, 1..2000u64, 1..200u64), 1..100),
        ) {
            let (mut holds, mut model) = (Holds::default(), HashMap::new());
            let (mut now, mut folded) = (Time(0), false);
            for (wait, id, length, release) in steps {
                now = now + Duration::from_millis(wait);
                let ends = now + Duration::from_millis(length);
                holds.add("key", Hold { id: HoldId(id), ends }, Some(HoldId(release)), now);
                model.retain(|id, ends| *ends > now && *id != release);
                model.insert(id, ends);
                folded |= model.len() > MOST_HOLDS;

                let kept: Vec<_> = holds.on("key", now).map(|hold| hold.ends).collect();
                let mut wanted: Vec<_> = model.values().copied().collect();
                wanted.sort();
                prop_assert!(kept.len() <= MOST_HOLDS && kept.is_sorted());
                prop_assert!(kept.last() >= wanted.last() && (folded || kept == wanted));
                prop_assert_eq!(holds.first_end("key", now), kept.first().copied());
                prop_assert_eq!(holds.first_end("other", now), None);
            }
        }
    }

    #[test]
    fn past_the_limit_of_keys_the_whole_cache_is_held_instead() {
        let (mut holds, id, now) = (Holds::default(), HoldId(1), Time(0));
        for key in 1..=MOST_KEYS {
            holds.add(
                &key.to_string(),
                Hold {
                    id,
                    ends: Time(key as i64),
                },
                None,
                now,
            );
        }
        assert!(holds.by_key.len() < MOST_KEYS / 2);
        for key in (1..=MOST_KEYS).step_by(997) {
            assert!(
                holds
                    .first_end(&key.to_string(), Time(key as i64 - 1))
                    .is_some()
            );
        }
        assert_eq!(holds.first_end("1", Time(MOST_KEYS as i64)), None);
    }
}
