//! Prometheus metrics, with the cargo feature `prometheus`.
//!
//! ```
//! use prometheus_client::{encoding::text::encode, registry::Registry};
//! use seawall::{Seawall, metrics::Collector};
//!
//! # #[tokio::main] async fn main() -> Result<(), seawall::BoxError> {
//! let wall = Seawall::local();
//! let mut registry = Registry::default();
//! registry.register_collector(Box::new(Collector::new(&wall)));
//!
//! let names = wall.cache::<i64, String>("name").load(|_| async { std::io::Result::Ok(None) });
//! names.get(&42).await?;
//!
//! let mut text = String::new();
//! encode(&mut text, &registry)?;
//! assert!(text.contains(r#"seawall_reads_total{cache="name",source="origin"} 1"#));
//! # Ok(()) }
//! ```
//!
//! Register a [`Servers`] too for Redis's own figures.

mod servers;

pub use servers::{ServerStats, Servers};

use crate::stats::{CacheStats, CounterStats, Histogram, NodeStats, OriginStats};
use crate::{Mode, Seawall};
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use std::{collections::BTreeMap, fmt};

/// Reads [`Seawall::stats`] at each scrape, so it adds nothing to the cost of a read.
pub struct Collector(Seawall);

impl Collector {
    /// Covers every cache of `wall`, those made later too.
    pub fn new(wall: &Seawall) -> Self {
        Self(wall.clone())
    }
}

impl fmt::Debug for Collector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Collector").finish_non_exhaustive()
    }
}

impl prometheus_client::collector::Collector for Collector {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        let stats = self.0.stats();
        encode(&mut out, CACHE, &stats.caches, |cache| {
            ("cache", &cache.name)
        })?;
        encode(&mut out, COUNTER, &stats.counters, |counter| {
            ("counter", &counter.name)
        })?;
        encode(&mut out, ORIGIN, &stats.origins, |origin| {
            ("origin", &origin.name)
        })?;
        encode(&mut out, NODE, &stats.redis, |node| ("node", &node.address))
    }
}

/// A metric's name after `seawall_`, its type, its help, and how to read it from a `T`.
type Metric<T> = (&'static str, MetricType, &'static str, Read<T>);

enum Read<T> {
    One(fn(&T) -> u64),
    /// No sample where there is no figure.
    Reported(fn(&T) -> Option<u64>),
    Timed(fn(&T) -> &Histogram),
    /// One sample for each value of a second label.
    By(&'static str, fn(&T) -> Vec<(&'static str, u64)>),
}
use Read::{By, One, Reported, Timed};

#[rustfmt::skip]
const CACHE: &[Metric<CacheStats>] = &[
    ("reads", Counter, "Reads that were answered", By("source", |CacheStats { reads, .. }| vec![
        ("local", reads.local), ("redis", reads.redis), ("origin", reads.origin),
        ("stale", reads.stale), ("fallback", reads.fallback), ("filter", reads.filter),
    ])),
    ("errors", Counter, "Reads that failed", By("kind", |CacheStats { errors, .. }| vec![
        ("overloaded", errors.overloaded), ("origin", errors.origin), ("timeout", errors.timeout),
        ("closed", errors.closed), ("invalid", errors.invalid),
    ])),
    ("mode", Gauge, "1 for the position of the degrade switch", By("mode", |c| {
        Mode::ALL.map(|mode| (mode.name(), u64::from(mode == c.mode))).into()
    })),
    ("miss_seconds", MetricType::Histogram, "Time taken by reads that missed process memory", Timed(|c| &c.miss_latency)),
    ("origin_query_seconds", MetricType::Histogram, "Time taken by queries", Timed(|c| &c.query_latency)),
    ("largest_value_bytes", Gauge, "The largest recent value, if it is 10 KB or more", One(|c| c.big_keys.first().map_or(0, |big| big.bytes))),
    ("origin_queries", Counter, "Queries that loaded keys", One(|c| c.origin_queries)),
    ("origin_keys", Counter, "Keys in those queries", One(|c| c.origin_keys)),
    ("absent_keys", Counter, "Keys for which the origin had no row", One(|c| c.absent_keys)),
    ("failed_keys", Counter, "Keys whose load failed", One(|c| c.failed_keys)),
    ("load_timeouts", Counter, "Queries that outlasted load_timeout", One(|c| c.load_timeouts)),
    ("unstorable_values", Counter, "Values returned but not cached", One(|c| c.unstorable_values)),
    ("foreign_values", Counter, "Reads that met another program's value in Redis", One(|c| c.foreign_values)),
    ("invalidations", Counter, "Keys that this process invalidated", One(|c| c.invalidations)),
    ("pending_invalidations", Gauge, "Invalidations that Redis has not confirmed", One(|c| c.pending_invalidations)),
    ("flooded", Gauge, "1 during a flood of absent keys", One(|c| c.flooded.into())),
    ("local_entries", Gauge, "Entries in this process's memory", One(|c| c.local_entries)),
    ("local_bytes", Gauge, "The size of those entries", One(|c| c.local_bytes)),
    ("local_evictions", Counter, "Values dropped from memory to make room", One(|c| c.local_evictions)),
    ("filter_keys", Gauge, "Keys that the key filter knows", One(|c| c.filter.as_ref().map_or(0, |f| f.keys))),
    ("filter_bytes", Gauge, "The key filter's memory", One(|c| c.filter.as_ref().map_or(0, |f| f.bytes))),
];

#[rustfmt::skip]
const COUNTER: &[Metric<CounterStats>] = &[
    ("counter_increments", Counter, "Increments that were acknowledged", One(|c| c.increments)),
    ("counter_failed_increments", Counter, "Increments that were not", One(|c| c.failed_increments)),
    ("counter_waiting", Gauge, "Increments that wait here for their answer", One(|c| c.waiting)),
    ("counter_pending", Gauge, "The fleet's increments that wait in Redis", One(|c| c.pending)),
    ("counter_fallbacks", Counter, "Increments that Redis could not take", One(|c| c.fallbacks)),
    ("counter_flushes", Counter, "Transactions that committed", One(|c| c.flushes)),
    ("counter_failed_flushes", Counter, "Transactions that failed", One(|c| c.failed_flushes)),
    ("counter_dropped_keys", Counter, "Keys whose pending increments were refused", One(|c| c.dropped_keys)),
];

#[rustfmt::skip]
const ORIGIN: &[Metric<OriginStats>] = &[
    ("origin_running_queries", Gauge, "Queries in progress", One(|o| o.running)),
    ("origin_max_queries", Gauge, "This process's limit on queries in progress", One(|o| o.max_queries)),
    ("origin_queued_keys", Gauge, "Keys that wait for a query", One(|o| o.queued)),
    ("origin_max_queued_keys", Gauge, "The limit on waiting keys", One(|o| o.queue)),
    ("origin_wait_seconds", MetricType::Histogram, "Time that batches waited for their query", Timed(|o| &o.waits)),
    ("origin_refused_keys", Counter, "Keys refused to protect the origin", One(|o| o.refused)),
    ("origin_instances", Gauge, "Processes that share the fleet's budget", One(|o| o.instances)),
    ("origin_breaker_open", Gauge, "1 while the origin's breaker is open", One(|o| o.breaker_open.into())),
];

#[rustfmt::skip]
const NODE: &[Metric<NodeStats>] = &[
    ("redis_up", Gauge, "1 while this primary is connected", One(|n| n.up.into())),
    ("redis_wait_seconds", MetricType::Histogram, "Time that requests for records waited for Redis", Timed(|n| &n.waits)),
    ("redis_tracking", Gauge, "1 if it pushes invalidations", One(|n| n.tracking.into())),
];

fn encode<T>(
    out: &mut DescriptorEncoder,
    metrics: &[Metric<T>],
    subjects: &[T],
    label: fn(&T) -> (&str, &str),
) -> fmt::Result {
    // A cache and its replacement share a name for a while. Prometheus rejects a scrape with both.
    let subjects: BTreeMap<_, _> = subjects
        .iter()
        .map(|subject| (label(subject), subject))
        .collect();
    for (name, kind, help, read) in metrics {
        let name = format!("seawall_{name}");
        let mut family = out.encode_descriptor(&name, help, None, *kind)?;
        let sample = |family: &mut MetricEncoder, labels: &[(&str, &str)], value: u64| {
            let mut sample = family.encode_family(&labels)?;
            match kind {
                Counter => sample.encode_counter::<NoLabelSet, _, u64>(&value, None),
                _ => sample.encode_gauge(&value),
            }
        };
        for (&label, subject) in &subjects {
            match read {
                One(read) => sample(&mut family, &[label], read(subject))?,
                Reported(read) => (read(subject).into_iter())
                    .try_for_each(|value| sample(&mut family, &[label], value))?,
                Timed(read) => {
                    let times = read(subject);
                    let (sum, buckets) =
                        (times.sum().as_secs_f64(), Vec::from_iter(times.buckets()));
                    family
                        .encode_family(&[label])?
                        .encode_histogram::<NoLabelSet>(sum, times.count(), &buckets, None)?;
                }
                By(second, read) => read(subject).into_iter().try_for_each(|(part, value)| {
                    sample(&mut family, &[label, (second, part)], value)
                })?,
            }
        }
    }
    Ok(())
}
