//! One shard's entries, and which of them to evict. It has no lock of its own.
//!
//! ```text
//! new value --> window (in order of use) --> duel with a victim sampled from main --> main
//! absent key --> its own queue and budget                 the loser --> history
//! ```
//!
//! The window serves keys that are read in bursts, and the duel keeps a scan out of main. The
//! window grows or shrinks by which side's evictions are regretted. A hit moves nothing: it notes
//! its use in the slot, once a tick at most, so readers need only share the lock.

use super::{
    Entry,
    history::{History, Side, TICKS_PER_TURNOVER, Tick, Usage},
};
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use std::{
    borrow::Borrow,
    collections::{HashSet, VecDeque},
    hash::{BuildHasher, Hash},
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

const SAMPLE: usize = 8;
/// The gauge of a scan rises by one for each key that is turned away, and falls by `RETURN` for each
/// that comes back. So it reaches `SCAN` only while fewer than one in 16 do.
const SCAN: u32 = 256;
const RETURN: u32 = 16;
/// Counts are halved every eight turnovers.
const HALVE_EVERY: Tick = 8 * TICKS_PER_TURNOVER as Tick;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    Window,
    Absent,
    Main,
    Pinned,
}

/// In this order, what a hit reads comes first and mostly shares one cache line.
#[repr(C)]
struct Slot<K, V> {
    key: K,
    usage: AtomicU32,
    place: Place,
    entry: Entry<V>,
}

impl<K, V> Slot<K, V> {
    #[inline]
    fn usage(&self) -> Usage {
        Usage::unpack(self.usage.load(Relaxed))
    }

    /// Two threads may do this at once and count one use, which is all that a tick counts.
    #[inline]
    fn touch(&self, now: Tick) {
        let usage = self.usage();
        if usage.last != now {
            self.usage.store(usage.again(now).pack(), Relaxed);
        }
    }
}

/// A key's place in a queue. It stays when the key is removed, and is skipped when its turn comes.
#[derive(Clone, Copy)]
struct Turn {
    hash: u64,
    since: Tick,
    /// When the key was used before that.
    previous: Option<Tick>,
}

#[derive(Clone, Copy, Default)]
struct Total {
    entries: usize,
    bytes: u64,
}

pub(super) struct Table<K, V> {
    slots: HashTable<Slot<K, V>>,
    now: Tick,
    hasher: RandomState,
    /// For values, and for absent keys.
    capacity: (u64, u64),
    window_target: u64,
    /// By [`Place`].
    totals: [Total; 4],
    /// For the window and for absent keys.
    queues: [VecDeque<Turn>; 2],
    /// The bucket at which the next sample starts.
    hand: usize,
    inserted_this_tick: usize,
    history: History,
    scan: u32,
    pub evictions: u64,
}

impl<K: Hash + Eq, V> Table<K, V> {
    /// What an entry costs beyond its value: its slot in a table that is two thirds full, its
    /// history, an `Arc`'s counts, and the allocator's rounding.
    pub const OVERHEAD: u32 = size_of::<Slot<K, V>>() as u32 * 3 / 2 + 48;

    pub fn new(bytes: u64, hasher: RandomState) -> Self {
        Self {
            slots: HashTable::new(),
            now: 0,
            hasher,
            capacity: (bytes - bytes / 10, bytes / 10),
            window_target: bytes / 100,
            totals: Default::default(),
            queues: Default::default(),
            hand: 0,
            inserted_this_tick: 0,
            history: History::default(),
            scan: 0,
            evictions: 0,
        }
    }

    /// Counts as a use.
    #[inline]
    pub fn get<Q: Eq + ?Sized>(&self, hash: u64, key: &Q) -> Option<&Entry<V>>
    where
        K: Borrow<Q>,
    {
        let slot = self.slots.find(hash, |slot| slot.key.borrow() == key)?;
        slot.touch(self.now);
        Some(&slot.entry)
    }

    pub fn peek(&self, hash: u64, key: &K) -> Option<&Entry<V>> {
        Some(&self.slots.find(hash, |slot| slot.key == *key)?.entry)
    }

    /// The caller must leave the weight as it is.
    pub fn peek_mut(&mut self, hash: u64, key: &K) -> Option<&mut Entry<V>> {
        Some(&mut self.slots.find_mut(hash, |slot| slot.key == *key)?.entry)
    }

    /// Entries that leave go to `left`, so that the caller can free them outside its lock.
    pub fn insert(
        &mut self,
        hash: u64,
        key: K,
        entry: Entry<V>,
        pinned: bool,
        left: &mut Vec<Entry<V>>,
    ) {
        let place = match entry.loaded.value {
            _ if pinned => Place::Pinned,
            // While the shard is filling there is nothing to decide.
            Some(_) if self.evictions == 0 && !self.overfull_with(entry.weight.into()) => {
                Place::Main
            }
            Some(_) => Place::Window,
            None => Place::Absent,
        };
        let too_heavy = !pinned && u64::from(entry.weight) > self.capacity.0;
        match self.slots.find_mut(hash, |slot| slot.key == key) {
            Some(slot)
                if !too_heavy && (slot.place == Place::Absent) == (place == Place::Absent) =>
            {
                let total = &mut self.totals[slot.place as usize];
                total.bytes = total.bytes + u64::from(entry.weight) - u64::from(slot.entry.weight);
                left.push(std::mem::replace(&mut slot.entry, entry));
            }
            found => {
                if found.is_some() {
                    left.extend(self.remove(hash, &key));
                }
                if !too_heavy {
                    self.add(hash, key, entry, place);
                }
            }
        }
        self.make_room(hash, left);
    }

    /// Whether the key is new here, at a time when new keys are not being read again.
    pub fn is_passing(&self, hash: u64, key: &K) -> bool {
        self.scan >= SCAN
            && self.overfull_with(self.bytes() / self.entries().max(1) as u64 * 2)
            && !self.history.knows(hash)
            && self.peek(hash, key).is_none()
    }

    /// Notes a key that is not being stored, so that it is if it comes back.
    pub fn pass(&mut self, hash: u64) {
        self.history
            .remember(hash, Usage::first(self.now), None, self.now);
        self.scan = (self.scan + 1).min(2 * SCAN);
    }

    pub fn remove(&mut self, hash: u64, key: &K) -> Option<Entry<V>> {
        let index = self
            .slots
            .find_bucket_index(hash, |slot| slot.key == *key)?;
        self.take(index, None)
    }

    /// Empties the table, and returns what it was, to be freed outside the lock.
    pub fn clear(&mut self) -> Self {
        let empty = Self::new(self.capacity.0 + self.capacity.1, self.hasher.clone());
        std::mem::replace(
            self,
            Self {
                evictions: self.evictions,
                ..empty
            },
        )
    }

    pub fn entries(&self) -> usize {
        self.slots.len()
    }

    pub fn bytes(&self) -> u64 {
        self.totals.iter().map(|total| total.bytes).sum()
    }

    fn total(&self, place: Place) -> Total {
        self.totals[place as usize]
    }

    fn values(&self) -> usize {
        self.entries() - self.total(Place::Absent).entries
    }

    fn overfull(&self) -> bool {
        self.overfull_with(0)
    }

    fn overfull_with(&self, more: u64) -> bool {
        self.bytes() - self.total(Place::Absent).bytes + more > self.capacity.0
    }

    fn count(&mut self, place: Place, weight: u32, sign: i8) {
        let total = &mut self.totals[place as usize];
        total.entries = total.entries.strict_add_signed(sign.into());
        total.bytes = total
            .bytes
            .strict_add_signed(i64::from(sign) * i64::from(weight));
    }

    fn add(&mut self, hash: u64, key: K, entry: Entry<V>, place: Place) {
        let before = matches!(place, Place::Window | Place::Main)
            .then(|| self.note_newcomer(hash, entry.weight))
            .flatten();
        let usage = before.map_or(Usage::first(self.now), |usage| usage.again(self.now));
        self.count(place, entry.weight, 1);
        let rehash = |slot: &Slot<K, V>| self.hasher.hash_one(&slot.key);
        if self.slots.len() < self.slots.num_buckets() / 8 {
            self.slots.shrink_to(self.slots.len() * 2, rehash);
        }
        self.slots.insert_unique(
            hash,
            Slot {
                key,
                usage: usage.pack().into(),
                place,
                entry,
            },
            rehash,
        );
        if matches!(place, Place::Window | Place::Absent) {
            self.enqueue(
                place,
                Turn {
                    hash,
                    since: self.now,
                    previous: before.map(|usage| usage.last),
                },
            );
        }
    }

    /// Moves time on, and returns the key's earlier usage if it is remembered.
    fn note_newcomer(&mut self, hash: u64, weight: u32) -> Option<Usage> {
        self.inserted_this_tick += 1;
        if self.inserted_this_tick * TICKS_PER_TURNOVER >= self.values() {
            (self.now, self.inserted_this_tick) = (self.now.wrapping_add(1), 0);
            if self.now.is_multiple_of(HALVE_EVERY) {
                self.history.halve();
                self.slots
                    .iter_mut()
                    .for_each(|slot| slot.usage = slot.usage().halved().pack().into());
            }
        }
        let (usage, regret) = self.history.recall(hash)?;
        self.scan = self.scan.saturating_sub(RETURN);
        let target = match regret {
            Some(Side::Window) => self.window_target + u64::from(weight),
            Some(Side::Main) => self.window_target.saturating_sub(weight.into()),
            None => self.window_target,
        };
        self.window_target =
            target.clamp(self.capacity.0 / 100, self.capacity.0 - self.capacity.0 / 8);
        Some(usage)
    }

    fn index_of(&self, turn: &Turn, place: Place) -> Option<usize> {
        let is_it =
            |slot: &Slot<K, V>| slot.place == place && self.hasher.hash_one(&slot.key) == turn.hash;
        self.slots.find_bucket_index(turn.hash, is_it)
    }

    fn enqueue(&mut self, place: Place, turn: Turn) {
        if self.queues[place as usize].len() > 2 * self.total(place).entries + 32 {
            let (mut queue, mut seen) = (
                std::mem::take(&mut self.queues[place as usize]),
                HashSet::new(),
            );
            queue.retain(|turn| self.index_of(turn, place).is_some() && seen.insert(turn.hash));
            self.queues[place as usize] = queue;
        }
        self.queues[place as usize].push_back(turn);
    }

    /// The `newest` key goes last whatever its turn: its readers are about to look for it.
    fn dequeue(&mut self, place: Place, newest: u64) -> Option<(Turn, usize)> {
        loop {
            let turn = self.queues[place as usize].pop_front()?;
            match self.index_of(&turn, place) {
                Some(_) if turn.hash == newest && self.total(place).entries > 1 => {
                    self.queues[place as usize].push_back(turn);
                }
                Some(index) => return Some((turn, index)),
                None => {}
            }
        }
    }

    fn make_room(&mut self, newest: u64, left: &mut Vec<Entry<V>>) {
        while self.total(Place::Absent).bytes > self.capacity.1
            && let Some((_, index)) = self.dequeue(Place::Absent, newest)
        {
            left.extend(self.take(index, None));
        }
        while self.total(Place::Window).bytes > self.window_target
            && self.total(Place::Window).entries > 1
            && let Some((turn, index)) = self.dequeue(Place::Window, newest)
        {
            self.leave_window(turn, index, left);
        }
        while self.overfull() {
            let victim = self.victim().map(|(index, _)| (index, Side::Main));
            let Some((index, side)) =
                victim.or_else(|| Some((self.dequeue(Place::Window, newest)?.1, Side::Window)))
            else {
                break;
            };
            left.extend(self.take(index, Some(side)));
        }
    }

    fn leave_window(&mut self, turn: Turn, index: usize, left: &mut Vec<Entry<V>>) {
        let Some(usage) = self.slots.get_bucket(index).map(Slot::usage) else {
            return;
        };
        if self.overfull() && usage.idle(self.now) < self.now.wrapping_sub(turn.since) {
            return self.enqueue(
                Place::Window,
                Turn {
                    since: self.now,
                    previous: Some(turn.since),
                    ..turn
                },
            );
        }
        while self.overfull() {
            match self
                .victim()
                .filter(|(_, victim)| usage.beats(turn.previous, *victim, self.now))
            {
                Some((victim, _)) => left.extend(self.take(victim, Some(Side::Main))),
                None => {
                    self.scan = (self.scan + 1).min(2 * SCAN);
                    return left.extend(self.take(index, Some(Side::Window)));
                }
            }
        }
        if let Some(slot) = self.slots.get_bucket_mut(index) {
            slot.place = Place::Main;
            let weight = slot.entry.weight;
            self.count(Place::Window, weight, -1);
            self.count(Place::Main, weight, 1);
        }
    }

    /// The least worth keeping of the next few entries of main. Buckets are in the order of hashes,
    /// so those are a random sample, and close together in memory.
    fn victim(&mut self) -> Option<(usize, Usage)> {
        let wanted = SAMPLE.min(self.total(Place::Main).entries);
        let (mut least, mut found, mut passed) = (None::<(usize, Usage)>, 0, 0);
        // Where main is a small part of the table, a smaller sample will do.
        while found < wanted && (found == 0 || passed < 16 * SAMPLE) {
            self.hand = (self.hand + 1) & (self.slots.num_buckets() - 1);
            passed += 1;
            if let Some(slot) = self
                .slots
                .get_bucket(self.hand)
                .filter(|slot| slot.place == Place::Main)
            {
                found += 1;
                if least
                    .is_none_or(|(_, least)| slot.usage().worth(self.now) < least.worth(self.now))
                {
                    least = Some((self.hand, slot.usage()));
                }
            }
        }
        least
    }

    /// Removal moves no other slot, so indices stay valid until the next `add`.
    fn take(&mut self, index: usize, evicted_from: Option<Side>) -> Option<Entry<V>> {
        let (slot, _) = self.slots.get_bucket_entry(index).ok()?.remove();
        self.count(slot.place, slot.entry.weight, -1);
        if evicted_from.is_some() {
            self.evictions += 1;
            self.history.fit(self.values());
        }
        // An invalidated key keeps its standing too.
        if slot.place != Place::Absent {
            self.history.remember(
                self.hasher.hash_one(&slot.key),
                slot.usage(),
                evicted_from,
                self.now,
            );
        }
        Some(slot.entry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{clock::Time, local::Loaded};
    use proptest::prelude::*;
    use std::{sync::Arc, time::Duration};

    fn put(table: &mut Table<u32, u32>, key: u32, value: Option<u32>, weight: usize) {
        let loaded = Loaded {
            value: value.map(Arc::new),
            loaded_at: Time(0),
            fresh_until: Time(0),
            held: false,
            version: Default::default(),
        };
        let entry = Entry::new(loaded, Time(0), Duration::ZERO, weight);
        table.insert(
            table.hasher.hash_one(key),
            key,
            entry,
            key == 0,
            &mut Vec::new(),
        );
    }

    fn read(table: &Table<u32, u32>, key: u32) -> Option<Option<u32>> {
        Some(
            table
                .get(table.hasher.hash_one(key), &key)?
                .loaded
                .value
                .as_deref()
                .copied(),
        )
    }

    #[test]
    fn neither_a_scan_nor_a_flood_pushes_out_keys_that_are_in_use() {
        let mut table = Table::new(100_000, RandomState::default());
        (1..=100).for_each(|key| put(&mut table, key, Some(key), 100));
        for step in 1000..100_000 {
            assert!(read(&table, step % 100 + 1).is_some(), "at {step}");
            put(&mut table, step, (step % 2 == 0).then_some(step), 100);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded::cases(48))]

        #[test]
        fn it_stays_within_its_bounds_and_returns_only_the_last_value(
            steps in prop::collection::vec((0..4u8, 0..150u32, prop_oneof![9 => 1..200usize, 1 => 1..6000usize]), 1..1500),
        ) {
            let mut table = Table::new(5000, RandomState::default());
            let mut last = std::collections::HashMap::new();
            for ((action, key, weight), step) in steps.into_iter().zip(0..) {
                match action {
                    0 => drop((table.remove(table.hasher.hash_one(key), &key), last.remove(&key))),
                    1 => prop_assert!(read(&table, key).is_none_or(|value| Some(&value) == last.get(&key))),
                    _ => {
                        let value = (action == 2).then_some(step);
                        let is_new = value.is_some() && weight < 4400 && read(&table, key).is_none();
                        put(&mut table, key, value, if key == 0 { 10 } else { weight });
                        last.insert(key, value);
                        prop_assert!(!is_new || read(&table, key) == Some(value), "the newest value stays");
                    }
                }
                prop_assert_eq!(read(&table, 0).is_some(), last.contains_key(&0), "key 0 is pinned");
                prop_assert!(!table.overfull() && table.total(Place::Absent).bytes <= 500);
                prop_assert!(table.queues.iter().all(|queue| queue.len() <= 2 * 150 + 33));
                for place in [Place::Window, Place::Absent, Place::Main, Place::Pinned] {
                    let weights = table.slots.iter().filter(|slot| slot.place == place).map(|slot| u64::from(slot.entry.weight));
                    prop_assert_eq!(weights.sum::<u64>(), table.total(place).bytes);
                }
            }
        }
    }
}
