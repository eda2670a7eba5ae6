//! A share of L1's keys behind one lock, and whether a key was voided while its value was on the way.
//!
//! A reader takes a mark before it asks Redis or the origin, and may store the answer only if the
//! key has not been voided since. Nothing is kept per reader: the shard counts its voids and
//! remembers the last few. The one lock makes "check the mark, then insert" and "remove, then count
//! the void" exclude each other.

use super::table::Table;
use crate::sync::{AtomicU64, RwLock};
use std::sync::atomic::Ordering::{Release, SeqCst};

#[derive(Clone, Copy, Debug)]
pub(super) struct Mark {
    hash: u64,
    voids: u64,
}

impl Mark {
    pub fn hash(self) -> u64 {
        self.hash
    }
}

pub(super) struct Shard<K, V> {
    pub state: RwLock<State<K, V>>,
    // Both are written under the write lock, and apart from its cache line, which every hit writes.
    voids: Apart<AtomicU64>,
    /// Any change to the table, after which a thread's copy of an entry is no longer to be trusted.
    changes: Apart<AtomicU64>,
}

#[repr(align(128))]
struct Apart<T>(T);

pub(super) struct State<K, V> {
    pub table: Table<K, V>,
    /// A ring of the hashes last voided. A mark that more voids than these have passed is refused
    /// unseen, which costs only a second read.
    recent: Box<[u32]>,
}

impl<K, V> Shard<K, V> {
    pub fn new(table: Table<K, V>, remembered: usize) -> Self {
        let state = RwLock::new(State {
            table,
            recent: vec![0; remembered].into(),
        });
        Self {
            state,
            voids: Apart(AtomicU64::new(0)),
            changes: Apart(AtomicU64::new(0)),
        }
    }

    pub fn mark(&self, hash: u64) -> Mark {
        Mark {
            hash,
            voids: self.voids.0.load(SeqCst),
        }
    }

    #[inline]
    pub fn changes(&self) -> u64 {
        self.changes.0.load(SeqCst)
    }

    /// Call after the change, so that whoever reads the new count finds it.
    pub fn count_change(&self, _locked: &mut State<K, V>) {
        self.changes.0.store(self.changes() + 1, Release);
    }

    pub fn voided_since(&self, state: &State<K, V>, mark: Mark) -> bool {
        let (voids, remembered) = (self.voids.0.load(SeqCst), state.recent.len() as u64);
        voids - mark.voids > remembered
            || (mark.voids..voids)
                .any(|n| state.recent[(n & (remembered - 1)) as usize] == mark.hash as u32)
    }

    pub fn count_void(&self, state: &mut State<K, V>, hash: u64) {
        let voids = self.voids.0.load(SeqCst);
        state.recent[voids as usize & (state.recent.len() - 1)] = hash as u32;
        self.voids.0.store(voids + 1, SeqCst);
    }
}
