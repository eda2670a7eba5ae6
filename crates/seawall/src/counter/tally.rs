//! What the instance knows of a counter, whatever its key: its origin and its running counts.

use crate::{
    Error, Origin, Result,
    stats::{Count, CounterStats},
};
use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Increments of one counter that may wait in a process.
const MOST_WAITING: usize = 100_000;

pub(crate) struct Tally {
    pub name: String,
    pub origin: Origin,
    places: Arc<Semaphore>,
    pub(super) pending: AtomicU64,
    pub(super) increments: Count,
    pub(super) failed_increments: Count,
    pub(super) fallbacks: Count,
    pub(super) flushes: Count,
    pub(super) failed_flushes: Count,
    pub(super) dropped_keys: Count,
}

impl Tally {
    pub(super) fn new(name: String, origin: Origin) -> Self {
        Self {
            name,
            origin,
            places: Arc::new(Semaphore::new(MOST_WAITING)),
            pending: AtomicU64::new(0),
            increments: Count::default(),
            failed_increments: Count::default(),
            fallbacks: Count::default(),
            flushes: Count::default(),
            failed_flushes: Count::default(),
            dropped_keys: Count::default(),
        }
    }

    /// Goes into a queue with each increment, and so bounds the queues.
    pub(super) fn place(&self) -> Result<OwnedSemaphorePermit> {
        let place = self.places.clone().try_acquire_owned();
        place.map_err(|_| Error::overloaded("the counter's queue is full"))
    }

    pub fn stats(&self) -> CounterStats {
        CounterStats {
            name: self.name.clone(),
            increments: self.increments.get(),
            failed_increments: self.failed_increments.get(),
            waiting: (MOST_WAITING - self.places.available_permits()) as u64,
            pending: self.pending.load(Relaxed),
            fallbacks: self.fallbacks.get(),
            flushes: self.flushes.get(),
            failed_flushes: self.failed_flushes.get(),
            dropped_keys: self.dropped_keys.get(),
        }
    }
}
