//! Resident memory per entry, each contestant in a process of its own.

use crate::{
    report::{figure, row, table},
    workload::TTL,
};
use seawall::Seawall;
use std::{convert::Infallible, process::Command, sync::Arc};

const ENTRIES: i64 = 1_000_000;

pub fn run() {
    let contestants = ["seawall", "moka", "quick_cache"];
    table(
        "Bytes per entry, a million integer keys and integer values",
        &contestants,
    );
    row(&contestants.map(|contestant| {
        let output = Command::new(std::env::current_exe().unwrap())
            .args(["--fill", contestant])
            .output()
            .unwrap();
        figure(
            String::from_utf8(output.stdout)
                .unwrap()
                .trim()
                .parse()
                .unwrap(),
        )
    }));
}

#[tokio::main(flavor = "current_thread")]
pub async fn fill(contestant: &str) {
    let before = resident_bytes();
    let report = || println!("{}", (resident_bytes() - before) / ENTRIES as f64);
    match contestant {
        "seawall" => {
            let cache = Seawall::local()
                .cache::<i64, i64>("number")
                .local_bytes(1 << 30);
            let cache = cache.load_many(|keys| async {
                Ok::<_, Infallible>(keys.into_iter().map(|key| (key, key)))
            });
            cache.warm(0..ENTRIES).await.unwrap();
            report();
        }
        "moka" => {
            let cache = moka::future::Cache::builder()
                .max_capacity(ENTRIES as u64)
                .time_to_live(TTL)
                .build();
            for key in 0..ENTRIES {
                cache.insert(key, Arc::new(key)).await;
            }
            cache.run_pending_tasks().await;
            report();
        }
        _ => {
            let cache = quick_cache::sync::Cache::new(ENTRIES as usize);
            (0..ENTRIES).for_each(|key| cache.insert(key, Arc::new(key)));
            report();
        }
    }
}

fn resident_bytes() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("this section needs Linux");
    let kilobytes = status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next())
        .unwrap();
    kilobytes.parse::<f64>().unwrap() * 1024.0
}
