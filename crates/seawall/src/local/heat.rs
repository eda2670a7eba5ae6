//! Which keys are read most, estimated from a sample of the reads, one second at a time.
//!
//! The sample thins by half each time it has grown by [`PER_STEP`], so a second's work and memory
//! grow with the logarithm of the traffic.

use super::front::SAMPLE_EVERY;
use crate::{MAX_KEY_BYTES, clock::Time, stats::HotKey};
use foldhash::fast::RandomState;
use parking_lot::Mutex;
use std::{
    collections::HashMap,
    sync::atomic::{AtomicI64, AtomicU32, Ordering::Relaxed},
    time::Duration,
};

const WINDOW: Duration = Duration::from_secs(1);
const PER_STEP: u32 = 512;
/// A key that was sampled fewer times than this may be there by chance.
const LEAST_SAMPLES: u32 = 4;

/// Every thread reads the two atomics, so they keep clear of what hits write.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Heat {
    /// One sampled read in 2 to this power is counted.
    thinning: AtomicU32,
    ends: AtomicI64,
    window: Box<Mutex<Window>>,
}

#[derive(Default)]
struct Window {
    samples: u32,
    by_hash: HashMap<u64, Tally, RandomState>,
    /// What the window before this one found.
    hottest: Vec<HotKey>,
}

#[derive(Default)]
struct Tally {
    samples: u32,
    reads: u64,
    /// Spelled only once it may be hot.
    key: Option<String>,
}

impl Heat {
    /// Notes a sampled read. `luck` is random.
    #[inline]
    pub(super) fn note(&self, hash: u64, luck: u32, now: Time, spell: impl FnOnce() -> String) {
        let thinning = self.thinning.load(Relaxed);
        if luck.leading_zeros() >= thinning {
            self.count(hash, u64::from(SAMPLE_EVERY) << thinning, now, spell);
        } else if now.0 >= self.ends.load(Relaxed) {
            self.turn(&mut self.window.lock(), now);
        }
    }

    #[inline(never)]
    fn count(&self, hash: u64, reads: u64, now: Time, spell: impl FnOnce() -> String) {
        let mut window = self.window.lock();
        // Its weight is that of the last window's thinning.
        if self.turn(&mut window, now) && reads > SAMPLE_EVERY.into() {
            return;
        }
        window.samples += 1;
        if window.samples.is_multiple_of(PER_STEP) {
            self.thinning.fetch_add(1, Relaxed);
        }
        let tally = window.by_hash.entry(hash).or_default();
        tally.samples += 1;
        tally.reads += reads;
        if tally.samples == LEAST_SAMPLES {
            tally.key = Some(spell()).filter(|key| key.len() <= MAX_KEY_BYTES);
        }
    }

    /// Begins the next window if this one is over, and says whether it was.
    fn turn(&self, window: &mut Window, now: Time) -> bool {
        let ends = Time(self.ends.load(Relaxed));
        if now < ends {
            return false;
        }
        let tallies = window.by_hash.drain().filter(|_| now < ends + WINDOW);
        window.hottest = HotKey::top(tallies.filter_map(|(_, it)| Some((it.key?, it.reads))));
        window.samples = 0;
        self.thinning.store(0, Relaxed);
        self.ends.store((now + WINDOW).0, Relaxed);
        true
    }

    /// The key's reads in the last whole second, if it was among the hottest; else zero.
    pub fn rate(&self, key: &str, now: Time) -> u64 {
        let mut window = self.window.lock();
        self.turn(&mut window, now);
        let hot = window.hottest.iter().find(|hot| hot.key == key);
        hot.map_or(0, |hot| hot.reads_per_second)
    }

    /// The hottest keys of the last whole second.
    pub fn hottest(&self, now: Time) -> Vec<HotKey> {
        let mut window = self.window.lock();
        self.turn(&mut window, now);
        window.hottest.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::super::Local;
    use super::*;

    /// Reads `key(n)` for each `n` below `reads`, evenly over a second.
    fn second(local: &Local<u32, ()>, start: i64, reads: u32, key: impl Fn(u32) -> u32) {
        for n in 0..reads {
            let now = Time(start * 1_000_000_000 + i64::from(n) * 999_000_000 / i64::from(reads));
            local.hit(&key(n), now, |_| ());
        }
    }

    #[test]
    fn rates_are_close_in_little_memory_even_when_traffic_repeats_every_32_reads() {
        let local = Local::new(1 << 20, Default::default());
        second(&local, 0, 640_000, |n| match n % 32 {
            0..16 => 1,
            16..20 => 2,
            _ => n,
        });
        assert!(local.heat.window.lock().by_hash.len() < 2000);
        let hottest = local.heat.hottest(Time::from_millis(1100));
        let found: Vec<_> = hottest.iter().map(|it| it.key.as_str()).collect();
        assert_eq!(found, ["1", "2"]);
        assert!(hottest[0].reads_per_second.abs_diff(320_000) < 32_000);
        assert!(hottest[1].reads_per_second.abs_diff(80_000) < 16_000);
    }

    #[test]
    fn a_key_shows_within_two_seconds_and_goes_when_it_cools() {
        let local = Local::new(1 << 20, Default::default());
        second(&local, 0, 100_000, |_| 1);
        second(&local, 1, 1000, |_| 2);
        let hottest = local.heat.hottest(Time::from_millis(2100));
        assert_eq!((hottest.len(), hottest[0].key.as_str()), (1, "2"));
        assert_eq!(local.heat.hottest(Time::from_millis(3200)), []);
    }
}
