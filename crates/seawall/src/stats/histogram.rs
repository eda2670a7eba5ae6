//! How long things took, counted in fixed buckets.

use parking_lot::Mutex;
use serde::{Serialize, Serializer};
use std::time::Duration;
use thread_local::ThreadLocal;

/// Each bucket's upper bound, from a Redis on the same host to the default `load_timeout`.
const BOUNDS_IN_MICROSECONDS: [u64; 16] = [
    100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 2_500_000, 5_000_000, 10_000_000,
];

/// Durations, by size. It serializes as its [`buckets`](Self::buckets).
#[derive(Clone, Debug, Default)]
pub struct Histogram {
    /// The last is for what no bound covers.
    counts: [u64; BOUNDS_IN_MICROSECONDS.len() + 1],
    sum: Duration,
}

impl Histogram {
    /// Each bucket's upper bound in seconds, and how many durations are in it and in no lower one.
    /// The last bound is infinite.
    pub fn buckets(&self) -> impl Iterator<Item = (f64, u64)> {
        let bounds = BOUNDS_IN_MICROSECONDS.map(|bound| bound as f64 / 1e6);
        bounds.into_iter().chain([f64::INFINITY]).zip(self.counts)
    }

    /// How many durations there are.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// Their total.
    pub fn sum(&self) -> Duration {
        self.sum
    }

    pub(crate) fn record(&mut self, took: Duration, times: usize) {
        let bucket =
            BOUNDS_IN_MICROSECONDS.partition_point(|&bound| Duration::from_micros(bound) < took);
        self.counts[bucket] += times as u64;
        self.sum = self.sum.saturating_add(took.saturating_mul(times as u32));
    }
}

impl Serialize for Histogram {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.buckets())
    }
}

/// A histogram that many threads add to. Each has its own part, so only a scrape contends for it.
#[derive(Default)]
pub(crate) struct Timings(ThreadLocal<Mutex<Histogram>>);

impl Timings {
    pub fn record(&self, took: Duration, times: usize) {
        self.0.get_or_default().lock().record(took, times);
    }

    pub fn histogram(&self) -> Histogram {
        let mut total = Histogram::default();
        for part in &self.0 {
            let part = part.lock();
            total.sum = total.sum.saturating_add(part.sum);
            for (total, count) in total.counts.iter_mut().zip(part.counts) {
                *total += count;
            }
        }
        total
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_belongs_to_its_bucket_and_threads_add_up() {
        let (timings, millisecond) = (Timings::default(), Duration::from_millis(1));
        timings.record(millisecond, 2);
        std::thread::scope(|scope| {
            scope.spawn(|| timings.record(millisecond + Duration::from_nanos(1), 1));
            scope.spawn(|| timings.record(Duration::from_secs(11), 1));
        });
        let histogram = timings.histogram();
        let used: Vec<_> = histogram.buckets().filter(|bucket| bucket.1 > 0).collect();
        assert_eq!(used, [(0.001, 2), (0.0025, 1), (f64::INFINITY, 1)]);
        assert_eq!(histogram.count(), 4);
        assert_eq!(histogram.sum(), Duration::new(11, 3_000_001));
    }
}
