//! Notices a flood of absent keys, and bounds the room that they take in Redis.

use crate::clock::Time;
use parking_lot::Mutex;
use std::{
    sync::atomic::{AtomicI64, Ordering::Relaxed},
    time::Duration,
};

const SECOND: Duration = Duration::from_secs(1);
const KEYS_A_SECOND: u32 = 100;
/// About how many of a flood's records one process keeps alive, however fast they come.
const MOST_RECORDS: u32 = 500;
/// Long enough for the other processes that wait on a load to see its answer.
const LEAST_LIFE: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub(crate) struct Flood {
    seconds: Mutex<Seconds>,
    until: AtomicI64,
}

#[derive(Debug)]
struct Seconds {
    began: Time,
    current: u32,
    previous: u32,
}

impl Default for Flood {
    fn default() -> Self {
        Self {
            seconds: Mutex::new(Seconds {
                began: Time::LONG_AGO,
                current: 0,
                previous: 0,
            }),
            until: AtomicI64::new(Time::LONG_AGO.0),
        }
    }
}

impl Flood {
    pub fn note(&self, new_absent_keys: u32, now: Time) {
        let mut seconds = self.seconds.lock();
        if now >= seconds.began + SECOND {
            let previous = if self.is_on(now) { seconds.current } else { 0 };
            *seconds = Seconds {
                began: now,
                current: 0,
                previous,
            };
        }
        seconds.current = seconds.current.saturating_add(new_absent_keys);
        if seconds.current > KEYS_A_SECOND {
            // Lasts until the next second has had its whole count.
            self.until.store((now + 2 * SECOND).0, Relaxed);
        }
    }

    pub fn is_on(&self, now: Time) -> bool {
        now < Time(self.until.load(Relaxed))
    }

    /// In a flood, the TTL of an absent key whose load ran from `loaded_at` until `now`.
    pub fn absent_ttl(&self, familiar: bool, loaded_at: Time, now: Time) -> Duration {
        if familiar {
            return SECOND;
        }
        let seconds = self.seconds.lock();
        let rate = seconds.current.max(seconds.previous).max(1);
        let life = (SECOND * MOST_RECORDS / rate).max(LEAST_LIFE);
        SECOND.min((now - loaded_at) + life)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    /// Just after a whole second at `rate`, for a load of 20 ms.
    fn ttl_at(rate: u32) -> Duration {
        let (flood, now) = (Flood::default(), Time(0) + SECOND);
        flood.note(rate, Time(0));
        flood.note(1, now);
        assert_eq!(flood.absent_ttl(true, now, now), SECOND);
        flood.absent_ttl(false, now - 20 * MS, now)
    }

    #[test]
    fn the_faster_the_flood_the_shorter_its_records_live() {
        let ttls = [200, 1000, 5000, 1_000_000].map(ttl_at);
        assert_eq!(ttls, [1000, 520, 120, 70].map(|ms| ms * MS));
    }
}
