//! L1 under a flood of new keys: whatever is evicted, expired or invalidated is really freed.

use seawall::{Key, Seawall, testing::Clock};
use serde::{Deserialize, Serialize};
use std::{
    convert::Infallible,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    time::Duration,
};

const LIMIT: usize = 1 << 20;
const THREADS: u32 = 4;
const AT_ONCE: u32 = 20;

static KEYS: AtomicUsize = AtomicUsize::new(0);
static VALUE_BYTES: AtomicUsize = AtomicUsize::new(0);

/// A key that counts its live copies.
#[derive(Hash, PartialEq, Eq)]
struct Id(u32);

impl Id {
    fn new(id: u32) -> Self {
        KEYS.fetch_add(1, SeqCst);
        Self(id)
    }
}

impl Clone for Id {
    fn clone(&self) -> Self {
        Self::new(self.0)
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        KEYS.fetch_sub(1, SeqCst);
    }
}

impl Key for Id {
    fn write(&self, out: &mut String) {
        self.0.write(out);
    }

    fn parse(text: &str) -> Option<Self> {
        u32::parse(text).map(Self::new)
    }
}

/// Stands for a value of this many bytes, and counts them while it lives.
#[derive(Serialize, Deserialize)]
struct Blob(usize);

impl Drop for Blob {
    fn drop(&mut self) {
        VALUE_BYTES.fetch_sub(self.0, SeqCst);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn memory_levels_off_under_a_flood_of_new_keys() {
    let clock = Clock::new();
    let wall = Seawall::builder().clock(clock.clone()).connect().await;
    let row = |id: Id| {
        // From 1 byte to 64 KiB.
        let bytes = 1 << (id.0 % 17);
        VALUE_BYTES.fetch_add(bytes, SeqCst);
        (id, Blob(bytes))
    };
    let cache = wall
        .unwrap()
        .cache::<Id, Blob>("blob")
        .local_bytes(LIMIT as u64)
        .weigher(|blob| blob.0)
        .ttl(Duration::from_secs(2))
        .deadline(crate::shop::LONG)
        .load_many(move |ids| async move {
            Ok::<_, Infallible>(ids.into_iter().filter(|id| id.0 % 5 != 0).map(row))
        });

    for round in 0..10 {
        let flood = |thread| {
            let cache = cache.clone();
            tokio::spawn(async move {
                for step in 0..50 {
                    let first = ((round * THREADS + thread) * 50 + step) * AT_ONCE;
                    cache
                        .get_many((first..first + AT_ONCE).map(Id::new))
                        .await
                        .unwrap();
                    cache.invalidate(&Id::new(first + 1)).await;
                }
            })
        };
        futures_util::future::try_join_all((0..THREADS).map(flood))
            .await
            .unwrap();
        clock.advance(Duration::from_secs(1));
        seawall_rig::until("only what is in L1 is alive", || async {
            let stats = cache.stats();
            assert!(stats.local_bytes <= LIMIT as u64);
            VALUE_BYTES.load(SeqCst) <= LIMIT && KEYS.load(SeqCst) as u64 == stats.local_entries
        })
        .await;
    }
    assert!(cache.stats().local_evictions > 20_000);
}
