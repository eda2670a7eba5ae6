//! A gate at which every query can be kept in progress, and counted.

use crate::shop::{Prices, Shop};
use seawall::{CacheBuilder, Origin, OriginBuilder};
use seawall_rig::until;
use tokio::sync::watch;

/// Open at first.
#[derive(Clone, Default)]
pub struct Gate(watch::Sender<State>);

#[derive(Default)]
struct State {
    closed: bool,
    running: u32,
    peak: u32,
}

impl Gate {
    pub fn close(&self) {
        self.0.send_modify(|state| state.closed = true);
    }

    pub fn open(&self) {
        self.0.send_modify(|state| state.closed = false);
    }

    /// The most queries that have been in progress at once.
    pub fn peak(&self) -> u32 {
        self.0.borrow().peak
    }

    pub async fn holds(&self, queries: u32) {
        until("the queries are at the gate", || async {
            self.0.borrow().running == queries
        })
        .await;
    }

    /// Runs `query`, and keeps its result back while the gate is closed.
    pub async fn pass<T>(self, query: impl Future<Output = T>) -> T {
        self.0.send_modify(|state| {
            state.running += 1;
            state.peak = state.peak.max(state.running);
        });
        let result = query.await;
        tokio::task::yield_now().await;
        self.0
            .subscribe()
            .wait_for(|state| !state.closed)
            .await
            .unwrap();
        self.0.send_modify(|state| state.running -= 1);
        result
    }

    /// A cache whose queries of `shop` pass this gate.
    pub fn before(&self, shop: &Shop, builder: CacheBuilder<u32, u32>) -> Prices {
        let (gate, shop) = (self.clone(), shop.clone());
        builder.load_many(move |ids| gate.clone().pass(shop.clone().query(ids)))
    }
}

/// An origin on which each key is a query of its own.
pub fn narrow(max_queries: u32) -> OriginBuilder {
    Origin::builder("shop")
        .max_queries(max_queries)
        .batch_size(1)
}

/// Returns once so many permits are taken, and so many keys wait for one.
pub async fn queued(origin: &Origin, running: u64, queued: u64) {
    until("the origin is that full", || async {
        let stats = origin.stats();
        (stats.running, stats.queued) == (running, queued)
    })
    .await;
}
