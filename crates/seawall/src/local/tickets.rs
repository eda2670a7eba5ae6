//! Whether a key was voided while its value was on the way.
//!
//! A reader takes a ticket before it asks Redis or the origin, and may put the answer in L1 only
//! if the key has not been voided since. Nothing is stored per reader: keys are spread over
//! stripes, and each stripe remembers its last few voids.

use crate::sync::{Mutex, MutexGuard};

const STRIPES: usize = 256;
/// A ticket that more voids than this have passed on its stripe is refused unseen. That takes
/// some thousands of invalidations during one read, and costs only a second read.
const REMEMBERED: u64 = 16;

#[derive(Clone, Copy, Debug)]
pub(super) struct Mark {
    hash: u64,
    voids: u64,
}

#[derive(Default)]
pub(super) struct Stripe {
    voids: u64,
    recent: [u32; REMEMBERED as usize],
}

impl Stripe {
    pub fn mark(&self, hash: u64) -> Mark {
        Mark {
            hash,
            voids: self.voids,
        }
    }

    pub fn void(&mut self, hash: u64) {
        self.recent[(self.voids % REMEMBERED) as usize] = hash as u32;
        self.voids += 1;
    }

    pub fn voided_since(&self, mark: Mark) -> bool {
        self.voids - mark.voids > REMEMBERED
            || (mark.voids..self.voids)
                .any(|n| self.recent[(n % REMEMBERED) as usize] == mark.hash as u32)
    }
}

/// A stripe's lock is held across each change of L1, which makes "check the ticket, then insert"
/// and "void, then remove" exclude each other.
pub(super) struct Stripes(Box<[Mutex<Stripe>]>);

impl Stripes {
    pub fn new() -> Self {
        Self((0..STRIPES).map(|_| Mutex::default()).collect())
    }

    pub fn lock(&self, hash: u64) -> MutexGuard<'_, Stripe> {
        self.0[(hash >> 32) as usize % STRIPES].lock()
    }
}

impl Mark {
    pub fn hash(self) -> u64 {
        self.hash
    }
}
