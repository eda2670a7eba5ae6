//! Notices a flood of absent keys.

use crate::clock::Time;
use parking_lot::Mutex;
use std::{
    sync::atomic::{AtomicI64, Ordering::Relaxed},
    time::Duration,
};

const SECOND: Duration = Duration::from_secs(1);
const KEYS_A_SECOND: u32 = 100;

#[derive(Debug)]
pub(crate) struct Flood {
    /// When the current second began, and its count.
    second: Mutex<(Time, u32)>,
    until: AtomicI64,
}

impl Default for Flood {
    fn default() -> Self {
        Self {
            second: Mutex::new((Time::LONG_AGO, 0)),
            until: AtomicI64::new(Time::LONG_AGO.0),
        }
    }
}

impl Flood {
    pub fn note(&self, new_absent_keys: u32, now: Time) {
        let mut second = self.second.lock();
        if now >= second.0 + SECOND {
            *second = (now, 0);
        }
        second.1 = second.1.saturating_add(new_absent_keys);
        if second.1 > KEYS_A_SECOND {
            // Lasts until the next second has had its whole count.
            self.until.store((now + 2 * SECOND).0, Relaxed);
        }
    }

    pub fn is_on(&self, now: Time) -> bool {
        now < Time(self.until.load(Relaxed))
    }
}
