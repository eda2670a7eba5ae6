//! L1: a cache's entries in this process, bounded in bytes.
//!
//! Eviction is `quick_cache`'s. What is added here is the guarantee that nothing enters after it
//! was voided (see [`tickets`]), and generations, which end all entries in one step.

mod entry;
#[cfg(test)]
mod interleavings;
mod tickets;

pub(crate) use entry::{Entry, Loaded};

use crate::{
    Key,
    clock::Time,
    stats::Count,
    sync::{AtomicU32, Mutex},
};
use foldhash::fast::RandomState;
use quick_cache::{Lifecycle, OptionsBuilder, Weighter};
use std::{
    borrow::Borrow,
    collections::HashSet,
    hash::{BuildHasher, Hash},
    sync::{Arc, atomic::Ordering::SeqCst},
};
use tickets::{Mark, Stripes};

/// A generation that no entry has.
const DISABLED: u32 = 0;

pub(crate) type Pinned<K> = Arc<HashSet<K, RandomState>>;

type Map<K, V> = quick_cache::sync::Cache<K, Entry<V>, ByWeight, RandomState, Eviction<K>>;

/// Taken before a value is requested; lets it into L1 unless its key is voided meanwhile.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket {
    mark: Mark,
    generation: u32,
}

pub(crate) struct Local<K, V> {
    values: Map<K, V>,
    /// Apart from the values, so that a flood of absent keys evicts none of them.
    absent: Map<K, V>,
    /// The generation whose entries may be fresh, or `DISABLED`.
    live: AtomicU32,
    generations: Mutex<Generations>,
    stripes: Stripes,
    hasher: RandomState,
    evictions: Arc<Count>,
}

#[derive(Clone, Copy)]
struct Generations {
    current: u32,
    /// Entries from before this were invalidated, and are not even stale copies.
    void_below: u32,
    /// Entries from before this were read before Redis lost its records.
    orphaned_below: u32,
    enabled: bool,
}

impl<K: Key, V> Local<K, V> {
    pub fn new(bytes: u64, pinned: Pinned<K>) -> Self {
        let evictions = Arc::<Count>::default();
        Self {
            values: map(
                bytes - bytes / 10,
                Eviction {
                    pinned: pinned.clone(),
                    count: evictions.clone(),
                },
            ),
            absent: map(
                bytes / 10,
                Eviction {
                    pinned,
                    count: Arc::default(),
                },
            ),
            live: AtomicU32::new(1),
            generations: Mutex::new(Generations {
                current: 1,
                void_below: 0,
                orphaned_below: 0,
                enabled: true,
            }),
            stripes: Stripes::new(),
            hasher: RandomState::default(),
            evictions,
        }
    }

    /// The key's entry, if its generation is live. The caller judges its deadlines.
    #[inline]
    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<Entry<V>>
    where
        K: Borrow<Q>,
    {
        let entry = self.values.get(key).or_else(|| self.absent.get(key))?;
        (entry.generation == self.live.load(SeqCst)).then_some(entry)
    }

    /// The key's value however old, unless it is known to have been invalidated.
    pub fn copy(&self, key: &K) -> Option<Loaded<V>> {
        let entry = self.values.peek(key)?;
        (entry.generation >= self.generations.lock().void_below).then_some(entry.loaded)
    }

    /// Whether the key has an entry, however old.
    pub fn has(&self, key: &K) -> bool {
        self.values.contains_key(key) || self.absent.contains_key(key)
    }

    pub fn ticket(&self, key: &K) -> Ticket {
        let hash = self.hasher.hash_one(key);
        Ticket {
            mark: self.stripes.lock(hash).mark(hash),
            generation: self.live.load(SeqCst),
        }
    }

    pub fn is_valid(&self, ticket: Ticket) -> bool {
        let voided = self
            .stripes
            .lock(ticket.mark.hash())
            .voided_since(ticket.mark);
        !voided && ticket.generation == self.live.load(SeqCst)
    }

    /// Stores what was read from Redis or loaded without it, unless the ticket is void.
    pub fn insert(&self, key: K, entry: Entry<V>, ticket: Ticket) {
        self.store(key, entry, ticket, false);
    }

    /// Stores what this process filled, unless the ticket is void. Redis sends no push for a
    /// process's own fill, so this also voids the reads that may carry the value it replaces.
    pub fn replace(&self, key: K, entry: Entry<V>, ticket: Ticket) {
        self.store(key, entry, ticket, true);
    }

    fn store(&self, key: K, mut entry: Entry<V>, ticket: Ticket, voids: bool) {
        let mut stripe = self.stripes.lock(ticket.mark.hash());
        if stripe.voided_since(ticket.mark) || ticket.generation == DISABLED {
            return;
        }
        if voids {
            stripe.void(ticket.mark.hash());
        }
        // With the ticket's generation, an entry that was overtaken by a new one is born expired.
        entry.generation = ticket.generation;
        entry.weight = entry
            .weight
            .saturating_add((size_of::<(K, Entry<V>)>() + OVERHEAD) as u32);
        let (home, other) = self.maps_for(&entry);
        other.remove(&key);
        home.insert(key, entry);
    }

    /// Whether the caller is the one to renew this entry, which is due.
    pub fn begin_renewal(&self, key: &K, now: Time) -> bool {
        let _stripe = self.stripes.lock(self.hasher.hash_one(key));
        let Some(mut entry) = self.get(key).filter(|entry| entry.renew_at <= now) else {
            return false;
        };
        entry.postpone_renewal(now);
        self.maps_for(&entry)
            .0
            .replace(key.clone(), entry, true)
            .is_ok()
    }

    /// Removes the key, and refuses every value for it that is already on its way.
    pub fn void(&self, key: &K) {
        let hash = self.hasher.hash_one(key);
        let mut stripe = self.stripes.lock(hash);
        stripe.void(hash);
        self.values.remove(key);
        self.absent.remove(key);
    }

    /// Redis has no value for the key. That may be an invalidation whose push never came, so the
    /// stale copy goes too, unless Redis has since lost its records and that explains it.
    /// A record that is `held` leaves no such doubt.
    pub fn drop_copy(&self, key: &K, ticket: Ticket, held: bool) {
        let Some(entry) = self.values.peek(key) else {
            return;
        };
        let stripe = self.stripes.lock(ticket.mark.hash());
        let orphaned = !held && entry.generation < self.generations.lock().orphaned_below;
        if !orphaned && !stripe.voided_since(ticket.mark) {
            self.values.remove(key);
        }
    }

    /// Voids every key.
    pub fn void_all(&self) {
        self.next_generation(|generations| generations.void_below = generations.current);
        self.values.clear();
        self.absent.clear();
    }

    /// Leaves every entry as a stale copy only: pushes may have been missed.
    pub fn expire_all(&self, records_lost: bool) {
        self.next_generation(|generations| {
            if records_lost {
                generations.orphaned_below = generations.current;
            }
        });
    }

    /// While disabled, nothing is a hit. `enabled` is asked under the lock, so that the last of
    /// several calls at once has the latest answer.
    pub fn set_enabled(&self, enabled: impl FnOnce() -> bool) {
        let mut generations = self.generations.lock();
        generations.enabled = enabled();
        self.publish(&generations);
    }

    fn next_generation(&self, change: impl FnOnce(&mut Generations)) {
        let mut generations = self.generations.lock();
        generations.current += 1;
        change(&mut generations);
        self.publish(&generations);
    }

    fn publish(&self, generations: &Generations) {
        self.live.store(
            if generations.enabled {
                generations.current
            } else {
                DISABLED
            },
            SeqCst,
        );
    }

    fn maps_for(&self, entry: &Entry<V>) -> (&Map<K, V>, &Map<K, V>) {
        match entry.loaded.value {
            Some(_) => (&self.values, &self.absent),
            None => (&self.absent, &self.values),
        }
    }

    pub fn entries(&self) -> u64 {
        (self.values.len() + self.absent.len()) as u64
    }

    pub fn bytes(&self) -> u64 {
        self.values.weight() + self.absent.weight()
    }

    pub fn evictions(&self) -> u64 {
        self.evictions.get()
    }
}

/// Per entry: the map's links and index, an `Arc`'s counts, and the allocator's rounding.
const OVERHEAD: usize = 64;

fn map<K: Key, V>(bytes: u64, eviction: Eviction<K>) -> Map<K, V> {
    // A shard refuses an entry that would fill it, so each has room for several of the largest.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let shards = (bytes >> 22).clamp(1, 4 * cores as u64);
    let options = OptionsBuilder::new()
        .weight_capacity(bytes)
        .shards(1 << shards.ilog2())
        .build();
    let options = options.expect("a capacity is all that the options need");
    Map::with_options(options, ByWeight, RandomState::default(), eviction)
}

#[derive(Clone)]
struct ByWeight;

impl<K, V> Weighter<K, Entry<V>> for ByWeight {
    fn weight(&self, _: &K, entry: &Entry<V>) -> u64 {
        entry.weight.into()
    }
}

#[derive(Clone)]
struct Eviction<K> {
    pinned: Pinned<K>,
    count: Arc<Count>,
}

impl<K: Key, V> Lifecycle<K, Entry<V>> for Eviction<K> {
    /// The evicted entry, so that it is freed outside the shard's lock.
    type RequestState = Option<Entry<V>>;

    fn is_pinned(&self, key: &K, _: &Entry<V>) -> bool {
        self.pinned.contains(key)
    }

    fn on_evict(&self, state: &mut Self::RequestState, _: K, entry: Entry<V>) {
        self.count.add(1);
        *state = Some(entry);
    }
}
