//! Open-loop traffic: each read leaves when it is due, whatever became of those before it.

use crate::{Database, Instance};
use seawall::Source;
use std::{ops::Range, sync::Arc, thread, time::Duration};
use tokio::{
    runtime::Handle,
    sync::{Semaphore, mpsc},
    time::Instant,
};

/// Reads in progress. One more is not sent, and counts as failed.
const MOST_IN_PROGRESS: usize = 200_000;
const ZIPF_EXPONENT: f64 = 0.99;

/// Which ids a stream of reads asks for.
#[derive(Clone, Debug)]
pub enum Ids {
    /// Any of these, evenly.
    Among(Range<u64>),
    /// Those below this number, the low ones far more often.
    Zipf(u64),
    /// Ids that no table has, and that in practice never repeat.
    Absent,
}

/// A schedule of reads. It is seeded, so the same calls always make the same traffic.
#[derive(Clone, Debug)]
pub struct Traffic {
    reads: Vec<Read>,
    rng: fastrand::Rng,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Read {
    due: Duration,
    id: u64,
    /// Picks the instance, as a load balancer would.
    route: u32,
}

/// What became of one read.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// The product asked for.
    pub id: u64,
    /// From the start of the traffic.
    pub due: Duration,
    /// From when it was due until its answer or its error.
    pub took: Duration,
    /// `None` for an error.
    pub source: Option<Source>,
    /// If its price had been replaced before the read was due, how long before.
    pub outdated_by: Option<Duration>,
    /// It said that a product which exists does not, or gave another product.
    pub false_row: bool,
}

impl Default for Traffic {
    fn default() -> Self {
        Self {
            reads: Vec::new(),
            rng: fastrand::Rng::with_seed(0),
        }
    }
}

impl Traffic {
    /// Adds `rate` reads a second, evenly spaced over these `seconds`.
    pub fn steady(self, seconds: Range<f64>, rate: u32, ids: Ids) -> Self {
        let rate = f64::from(rate);
        let count = ((seconds.end - seconds.start) * rate).round() as u32;
        self.add((0..count).map(|n| seconds.start + f64::from(n) / rate), ids)
    }

    /// Adds `count` reads that are all due at this `second`.
    pub fn burst(self, second: f64, count: u32, ids: Ids) -> Self {
        self.add((0..count).map(|_| second), ids)
    }

    fn add(mut self, seconds: impl Iterator<Item = f64>, ids: Ids) -> Self {
        let mut pick = picker(ids, self.rng.fork());
        self.reads.extend(seconds.map(|second| Read {
            due: Duration::from_secs_f64(second),
            id: pick(),
            route: self.rng.u32(..),
        }));
        self
    }

    /// Sends every read, counting from `start`, and returns once all have ended.
    pub async fn play<I: Instance + Clone>(
        &self,
        fleet: &[I],
        database: &Arc<Database>,
        start: Instant,
    ) -> Vec<Sample> {
        let mut reads = self.reads.clone();
        reads.sort_by_key(|read| read.due);
        let mut samples = Vec::with_capacity(reads.len());
        let (sender, mut ended) = mpsc::unbounded_channel();
        let (fleet, database, runtime) = (fleet.to_vec(), database.clone(), Handle::current());
        let room = Arc::new(Semaphore::new(MOST_IN_PROGRESS));

        // A thread keeps the schedule: the runtime's timers would add a millisecond to every read.
        thread::spawn(move || {
            for read in reads.into_iter().take_while(|_| !sender.is_closed()) {
                thread::sleep(start + read.due - Instant::now());
                let instance = fleet[read.route as usize % fleet.len()].clone();
                let (database, sender) = (database.clone(), sender.clone());
                let place = room.clone().try_acquire_owned();
                runtime.spawn(async move {
                    let instance = place.is_ok().then_some(&instance);
                    sender
                        .send(read.send(instance, &database, start).await)
                        .ok();
                });
            }
        });
        while ended.recv_many(&mut samples, usize::MAX).await > 0 {}
        samples
    }
}

impl Read {
    async fn send(
        self,
        instance: Option<&impl Instance>,
        database: &Database,
        start: Instant,
    ) -> Sample {
        let answer = match instance {
            Some(instance) => instance.read(self.id).await.ok(),
            None => None,
        };
        let due = start + self.due;
        let row = answer.as_ref().and_then(|answer| answer.row.as_deref());
        let expected = database.has(self.id).then_some(self.id);
        Sample {
            id: self.id,
            due: self.due,
            took: due.elapsed(),
            source: answer.as_ref().map(|answer| answer.source),
            outdated_by: row
                .and_then(|row| due.checked_duration_since(database.outdated_since(row)?)),
            false_row: answer.is_some() && row.map(|row| row.id) != expected,
        }
    }
}

impl Sample {
    /// An answer after this is of no use to the person who waits for the page.
    const IN_TIME: Duration = Duration::from_secs(1);

    /// Whether it got an answer, right or not, within a second.
    pub fn answered(&self) -> bool {
        self.source.is_some() && self.took <= Self::IN_TIME
    }
}

/// The time that this `share` of `times` is within. Zero if there are none.
pub fn percentile(times: impl IntoIterator<Item = Duration>, share: f64) -> Duration {
    let mut times = Vec::from_iter(times);
    times.sort_unstable();
    let rank = (times.len() as f64 * share).ceil() as usize;
    times
        .get(rank.saturating_sub(1))
        .copied()
        .unwrap_or_default()
}

fn picker(ids: Ids, mut rng: fastrand::Rng) -> Box<dyn FnMut() -> u64> {
    match ids {
        Ids::Among(range) => Box::new(move || rng.u64(range.clone())),
        Ids::Absent => Box::new(move || rng.u64(1 << 40..1 << 53)),
        Ids::Zipf(count) => {
            let mut total = 0.0;
            let cumulative = Vec::from_iter((1..=count).map(|rank| {
                total += (rank as f64).powf(-ZIPF_EXPONENT);
                total
            }));
            Box::new(move || {
                let point = rng.f64() * total;
                cumulative.partition_point(|&sum| sum < point) as u64
            })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_same_calls_make_the_same_skewed_traffic() {
        let reads = || {
            Traffic::default()
                .steady(1.0..6.0, 2000, Ids::Zipf(10_000))
                .reads
        };
        assert_eq!(reads(), reads());
        assert_eq!(reads().len(), 10_000);
        // The most popular of 10,000 gets 9.8 % of the reads.
        let hottest = reads().iter().filter(|read| read.id == 0).count();
        assert!((880..1080).contains(&hottest), "{hottest}");
    }

    #[test]
    fn a_percentile_is_the_nearest_rank() {
        let times = || (1..=200).rev().map(Duration::from_millis);
        let found = [0.5, 0.99, 1.0].map(|share| percentile(times(), share).as_millis());
        assert_eq!(found, [100, 198, 200]);
        assert_eq!(percentile([], 0.5), Duration::ZERO);
    }
}
