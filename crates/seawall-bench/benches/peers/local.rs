//! L1 hits, beside `moka::future` with a TTL and bare `quick_cache`, which has no expiry.

use crate::{
    report::{figure, medians, ratio, row, table},
    workload::{Product, TTL, zipf},
};
use seawall::{Key, Seawall};
use std::{convert::Infallible, hint::black_box, sync::Arc, time::Instant};
use tokio::runtime::Runtime;

const READS: usize = 500_000;

pub fn run() {
    table(
        "L1 hit, ns per `get`",
        &[
            "load",
            "threads",
            "seawall",
            "moka",
            "faster by",
            "quick_cache",
            "cost over it",
        ],
    );
    let runtime = Runtime::new().unwrap();
    let spelled = |id| format!("product-{id:08}");
    for (name, keys) in [
        ("Zipf over 100,000", 100_000),
        ("Zipf over 1,000,000", 1_000_000),
        ("one hot key of", 1),
    ] {
        compare(&runtime, &format!("{name} integers"), keys, |id| id);
        compare(&runtime, &format!("{name} strings"), keys, spelled);
    }
}

fn compare<K: Key>(runtime: &Runtime, name: &str, keys: usize, key: impl Fn(i64) -> K) {
    let all = || (0..keys as i64).map(&key);
    let product = || Product::new(1, 100);
    let ours = Seawall::local()
        .cache::<K, Product>("product")
        .ttl(TTL)
        .local_bytes(4 << 30);
    let ours = ours.load_many(move |keys| async move {
        Ok::<_, Infallible>(keys.into_iter().map(move |key| (key, product())))
    });
    let moka = moka::future::Cache::builder()
        .max_capacity(2 * keys as u64)
        .time_to_live(TTL)
        .build();
    let quick = quick_cache::sync::Cache::new(2 * keys + 64);
    runtime.block_on(async {
        ours.warm(all()).await.unwrap();
        for key in all() {
            moka.insert(key, Arc::new(product())).await;
        }
        moka.run_pending_tasks().await;
    });
    all().for_each(|key| quick.insert(key, Arc::new(product())));

    for threads in [1, 2] {
        let reads = |seed| {
            zipf(keys, 0.99, READS, seed)
                .into_iter()
                .map(&key)
                .collect()
        };
        let reads: Vec<Vec<K>> = (1..=threads).map(reads).collect();
        let [[ours], [moka], [quick]] = medians([
            &mut || time(runtime, &reads, async |key| ours.get(key).await.unwrap()),
            &mut || time(runtime, &reads, async |key| moka.get(key).await),
            &mut || time(runtime, &reads, async |key| quick.get(key)),
        ]);
        row(&[
            name.into(),
            threads.to_string(),
            figure(ours),
            figure(moka),
            ratio(moka, ours),
            figure(quick),
            ratio(ours, quick),
        ]);
    }
    assert_eq!(
        ours.stats().reads.total(),
        ours.stats().reads.local,
        "every read is a hit"
    );
}

/// Each thread reads its own sequence. Returns the mean time of a read on a thread.
fn time<K: Sync>(
    runtime: &Runtime,
    reads: &[Vec<K>],
    get: impl AsyncFn(&K) -> Option<Arc<Product>> + Sync,
) -> [f64; 1] {
    let start = std::sync::Barrier::new(reads.len());
    let read = |keys: &[K]| {
        start.wait();
        let began = Instant::now();
        runtime.block_on(async {
            for key in keys {
                black_box(get(key).await.unwrap().price);
            }
        });
        began.elapsed().as_nanos() as f64 / keys.len() as f64
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = reads
            .iter()
            .map(|keys| scope.spawn(|| read(keys)))
            .collect();
        [threads
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .sum::<f64>()
            / reads.len() as f64]
    })
}
