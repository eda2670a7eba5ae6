//! The Flight rule: per key, one running flight and at most one next.
//!
//! A reader joins only a flight that has not started. So nobody is handed a load that began before
//! a write they already know of, and any number of readers cost two flights at most, the second of
//! which usually finds the first one's value in L1.
//!
//! ```text
//!          join                  join (any number)
//! (none) -------> running ------------------------> running + next
//!    ^             |   ^                                 |
//!    +-- finish ---+   +------------- finish ------------+
//! ```
//!
//! After a failed load the flight stays "running" through its back-off, with its readers answered.

#[cfg(test)]
mod interleavings;

use crate::{Error, Key, Lookup, Result, sync::Mutex};
use foldhash::fast::RandomState;
use std::{
    collections::{HashMap, hash_map::Entry},
    hash::BuildHasher,
    sync::Arc,
};
use tokio::sync::{Notify, SetOnce};

const SHARDS: usize = 16;
/// Keys in flight per shard. The origin's queue fills long before; this bounds the flights that
/// wait on other processes or on a back-off.
const SHARD_LIMIT: usize = 16_384;

/// What would satisfy a flight, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Demand {
    /// Nobody waits: renew a value that is about to expire, unless another process is at it.
    Ahead,
    /// Any fresh value.
    Read,
    /// A new load.
    Force,
}

/// Where a flight's readers wait.
pub(crate) struct Landing<V> {
    pub outcome: SetOnce<Result<Lookup<V>>>,
    /// The key was voided, so its record is worth another look.
    pub poked: Notify,
}

pub(crate) enum Joined<V> {
    /// There was no flight: the caller must start this one, and `finish` it.
    First(Arc<Landing<V>>),
    /// This flight starts when the running one finishes.
    Next {
        landing: Arc<Landing<V>>,
        backing_off: bool,
    },
    /// A running flight already meets an `Ahead` demand.
    Needless,
}

struct Slot<V> {
    running: Arc<Landing<V>>,
    next: Option<(Arc<Landing<V>>, Demand)>,
    backing_off: bool,
}

type Shard<K, V> = Mutex<HashMap<K, Slot<V>, RandomState>>;

pub(crate) struct Flights<K, V> {
    shards: [Shard<K, V>; SHARDS],
    hasher: RandomState,
}

impl<K: Key, V> Flights<K, V> {
    pub fn new() -> Self {
        Self {
            shards: Default::default(),
            hasher: RandomState::default(),
        }
    }

    fn shard(&self, key: &K) -> &Shard<K, V> {
        &self.shards[self.hasher.hash_one(key) as usize % SHARDS]
    }

    pub fn join(&self, key: &K, demand: Demand) -> Result<Joined<V>> {
        let landing = || {
            Arc::new(Landing {
                outcome: SetOnce::new(),
                poked: Notify::new(),
            })
        };
        let mut shard = self.shard(key).lock();
        let full = shard.len() >= SHARD_LIMIT;
        match shard.entry(key.clone()) {
            Entry::Vacant(_) if full => Err(Error::overloaded("too many keys are being loaded")),
            Entry::Vacant(place) => {
                let slot = place.insert(Slot {
                    running: landing(),
                    next: None,
                    backing_off: false,
                });
                Ok(Joined::First(slot.running.clone()))
            }
            Entry::Occupied(place) => {
                let slot = place.into_mut();
                if demand == Demand::Ahead && !slot.backing_off {
                    return Ok(Joined::Needless);
                }
                let (next, most) = slot.next.get_or_insert_with(|| (landing(), demand));
                *most = demand.max(*most);
                Ok(Joined::Next {
                    landing: next.clone(),
                    backing_off: slot.backing_off,
                })
            }
        }
    }

    /// Ends the running flight. The caller must start the one that is returned.
    pub fn finish(&self, key: &K) -> Option<(Arc<Landing<V>>, Demand)> {
        let mut shard = self.shard(key).lock();
        let slot = shard.get_mut(key)?;
        let Some((landing, demand)) = slot.next.take() else {
            shard.remove(key);
            return None;
        };
        *slot = Slot {
            running: landing.clone(),
            next: None,
            backing_off: false,
        };
        Some((landing, demand))
    }

    pub fn back_off(&self, key: &K) {
        if let Some(slot) = self.shard(key).lock().get_mut(key) {
            slot.backing_off = true;
        }
    }

    pub fn poke(&self, key: &K) {
        if let Some(slot) = self.shard(key).lock().get(key) {
            slot.running.poked.notify_one();
        }
    }

    pub fn poke_all(&self) {
        for shard in &self.shards {
            shard
                .lock()
                .values()
                .for_each(|slot| slot.running.poked.notify_one());
        }
    }
}
