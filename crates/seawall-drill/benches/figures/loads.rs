//! How few queries misses cost.

use crate::{
    Figure,
    shop::{MODEL, MS, RATE, SECOND, Shop, count},
};
use futures_util::future::try_join_all;
use seawall::Source;
use seawall_drill::{Ids, Traffic, most_at_once, percentile};
use tokio::time::Instant;

pub async fn stampede() -> Vec<Figure> {
    let (shop, _redis) = Shop::open().await;
    let (samples, queries) = shop
        .play(Traffic::default().burst(0.0, 5000, Ids::Among(0..1)))
        .await;
    vec![
        Figure::count(
            "queries for 5,000 concurrent reads of one cold key",
            queries.len(),
        )
        .at_most(1.0),
        Figure::count(
            "reads not answered in 1 s",
            count(&samples, |read| !read.answered()),
        )
        .at_most(0.0),
    ]
}

pub async fn cold_keys() -> Vec<Figure> {
    const READERS: u64 = 1000;
    let (shop, _redis) = Shop::open().await;
    let start = Instant::now();
    let readers = (0..READERS)
        .zip(shop.fleet.iter().cloned().cycle())
        .map(|(reader, products)| {
            tokio::spawn(async move {
                for id in (reader..10_000).step_by(READERS as usize) {
                    products.get(&id).await.unwrap().unwrap();
                }
            })
        });
    try_join_all(readers).await.unwrap();
    let queries = shop.database.queries_since(start);
    vec![
        Figure::count(
            "queries for 10,000 cold keys under 1,000 readers",
            queries.len(),
        )
        .at_most(250.0),
        Figure::count("most at once", most_at_once(&queries)).at_most(32.0),
        Figure::new(
            "ms until all are read",
            start.elapsed().div_duration_f64(MS),
        ),
    ]
}

pub async fn hot_key() -> Vec<Figure> {
    let ttl = 2 * SECOND;
    let (shop, _redis) = Shop::open_with(MODEL, |cache, _| cache.ttl(ttl)).await;
    let start = Instant::now();
    shop.warm(0..1).await;
    let (samples, _) = shop
        .play(Traffic::default().steady(0.0..10.0, RATE, Ids::Among(0..1)))
        .await;
    let queries = shop.database.queries_since(start);
    // Jitter takes up to a fifth off a lifetime, and its refresh comes in its last tenth.
    let shortest_lifetime = ttl.mul_f64(0.8 * 0.9) - MODEL.latency;
    let repeats = queries
        .windows(2)
        .filter(|pair| pair[1].sent - pair[0].sent < shortest_lifetime);
    let waited = count(&samples, |read| {
        !matches!(read.source, Some(Source::Local | Source::Redis))
    });
    let slowest = percentile(samples.iter().map(|read| read.took), 1.0);
    vec![
        Figure::count(
            "queries in 10 s with a 2 s ttl, the first load included",
            queries.len(),
        ),
        Figure::count("queries that were a lifetime's second", repeats.count()).at_most(0.0),
        Figure::count("reads that waited for a load", waited).at_most(0.0),
        Figure::new("slowest read, ms", slowest.div_duration_f64(MS)),
    ]
}
