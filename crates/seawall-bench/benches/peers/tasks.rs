//! Many tasks that share out a range of keys.

use crate::report::quantile;
use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::Instant,
};
use tokio::runtime::Runtime;

/// Calls `call` once for each of `keys`. Returns calls a second, and the median and 99th percentile
/// latency in microseconds.
pub fn drive<F>(
    runtime: &Runtime,
    tasks: usize,
    keys: Range<i64>,
    call: impl Fn(i64) -> F + Send + Sync + 'static,
) -> [f64; 3]
where
    F: Future<Output = ()> + Send,
{
    let shared = Arc::new((call, AtomicI64::new(keys.start)));
    let began = Instant::now();
    let task = |_| {
        let shared = shared.clone();
        runtime.spawn(async move {
            let mut latencies = Vec::new();
            while let Some(key) = Some(shared.1.fetch_add(1, Relaxed)).filter(|key| *key < keys.end)
            {
                let sent = Instant::now();
                shared.0(key).await;
                latencies.push(sent.elapsed().as_secs_f64() * 1e6);
            }
            latencies
        })
    };
    let tasks: Vec<_> = (0..tasks).map(task).collect();
    let latencies: Vec<_> = tasks
        .into_iter()
        .flat_map(|task| runtime.block_on(task).unwrap())
        .collect();
    let rate = latencies.len() as f64 / began.elapsed().as_secs_f64();
    [
        rate,
        quantile(latencies.clone(), 0.5),
        quantile(latencies, 0.99),
    ]
}
