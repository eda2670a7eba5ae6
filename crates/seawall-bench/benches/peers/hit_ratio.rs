//! L1's hit ratio beside moka's, with room for the same number of entries.
//!
//! It runs on made-up loads, and on every file in the folder that `SEAWALL_TRACES` names: one
//! integer key a line, as text or compressed with `xz`.

use crate::{
    report::{row, table},
    workload::{TTL, zipf},
};
use seawall::{Seawall, Source};
use std::{collections::HashSet, convert::Infallible, path::Path, process::Command};

pub fn run() {
    table(
        "L1 hit ratio, %",
        &["trace", "entries", "seawall", "moka", "difference"],
    );
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let mut differences = Vec::new();
    for (name, trace) in recorded().into_iter().chain(made_up()) {
        let distinct = trace.iter().collect::<HashSet<_>>().len();
        for entries in [distinct / 50, distinct / 10, distinct / 3] {
            let percent = |hits: usize| 100.0 * hits as f64 / trace.len() as f64;
            let ours = percent(runtime.block_on(seawall_hits(&trace, entries as u64)));
            let moka = percent(runtime.block_on(moka_hits(&trace, entries as u64)));
            differences.push(ours - moka);
            row(&[
                name.clone(),
                entries.to_string(),
                format!("{ours:.1}"),
                format!("{moka:.1}"),
                format!("{:+.1}", ours - moka),
            ]);
        }
    }
    let mean = differences.iter().sum::<f64>() / differences.len() as f64;
    println!(
        "\nMean difference {mean:+.1}; worst {:+.1}.",
        differences.into_iter().fold(f64::MAX, f64::min)
    );
}

async fn seawall_hits(trace: &[i64], entries: u64) -> usize {
    let cache = |bytes| {
        let builder = Seawall::local()
            .cache::<i64, ()>("trace")
            .ttl(TTL)
            .local_bytes(bytes)
            .weigher(|()| 300);
        builder.load(|_| async { Ok::<_, Infallible>(Some(())) })
    };
    let probe = cache(1 << 20);
    probe.get(&0).await.unwrap();
    // A tenth of L1 is kept for absent keys.
    let cache = cache(entries * probe.stats().local_bytes * 10 / 9);
    let mut hits = 0;
    for key in trace {
        hits += usize::from(cache.lookup(key).await.unwrap().source == Source::Local);
    }
    assert!(cache.stats().local_entries <= entries);
    hits
}

async fn moka_hits(trace: &[i64], entries: u64) -> usize {
    let cache = moka::future::Cache::builder()
        .max_capacity(entries)
        .time_to_live(TTL)
        .build();
    let mut hits = 0;
    for &key in trace {
        if cache.get(&key).await.is_some() {
            hits += 1;
        } else {
            cache.insert(key, ()).await;
            // Or it would hold more than its capacity between two of its sweeps.
            cache.run_pending_tasks().await;
        }
    }
    hits
}

fn recorded() -> Vec<(String, Vec<i64>)> {
    let Some(folder) = std::env::var_os("SEAWALL_TRACES") else {
        return Vec::new();
    };
    let mut paths: Vec<_> = std::fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    paths.sort();
    let read = |path: &Path| {
        let bytes = match path.extension()?.to_str()? {
            "xz" => {
                Command::new("xz")
                    .arg("-dc")
                    .arg(path)
                    .output()
                    .expect("xz runs")
                    .stdout
            }
            "txt" => std::fs::read(path).unwrap(),
            _ => return None,
        };
        let keys = String::from_utf8(bytes)
            .unwrap()
            .split_whitespace()
            .map(|key| key.parse().unwrap())
            .collect();
        Some((path.file_prefix()?.to_string_lossy().into_owned(), keys))
    };
    paths.iter().filter_map(|path| read(path)).collect()
}

/// Loads that each defeat some eviction policy.
fn made_up() -> Vec<(String, Vec<i64>)> {
    const READS: usize = 300_000;
    let popular = zipf(20_000, 0.9, READS, 1);
    let each = |key: &dyn Fn(i64, i64) -> i64| {
        popular
            .iter()
            .zip(0..)
            .map(|(&popular, n)| key(n, popular))
            .collect()
    };
    let mut random = fastrand::Rng::with_seed(1);
    let recent = (0..READS as i64)
        .map(|n| n / 10 - (random.f64().powi(4) * 3000.0) as i64)
        .collect();
    [
        ("Zipf 0.9", popular.clone()),
        ("Zipf 0.6", zipf(20_000, 0.6, READS, 2)),
        (
            "Zipf with scans",
            each(&|n, popular| if n / 5000 % 4 == 3 { -n } else { popular }),
        ),
        (
            "Zipf that shifts",
            each(&|n, popular| popular + n / 60_000 * 20_000),
        ),
        ("a loop", each(&|n, _| n % 10_000)),
        (
            "Zipf and a loop",
            each(&|n, popular| if n % 2 == 0 { -(n / 2 % 5000) } else { popular }),
        ),
        ("newest are read most", recent),
    ]
    .map(|(name, trace)| (name.to_owned(), trace))
    .into()
}
