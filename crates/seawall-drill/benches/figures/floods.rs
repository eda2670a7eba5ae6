//! What a flood of absent ids costs, and what the key filter does.

use crate::{
    Figure,
    shop::{MODEL, RATE, SECOND, Settings, Shop, count, percent, records, walls},
};
use futures_util::future::join_all;
use seawall::{Filter, Source};
use seawall_drill::{Database, Ids, Model, Products, Traffic};
use seawall_rig::Redis;
use std::sync::Arc;
use tokio::time::{Instant, sleep};

fn with_filter(cache: Settings, database: Arc<Database>, filter: Filter) -> Settings {
    cache.filter(filter, move |after, limit| {
        let database = database.clone();
        async move { database.page(after, limit).await }
    })
}

async fn built(products: &Products, filter: Filter) {
    while !products
        .stats()
        .filter
        .is_some_and(|built| built.answering || filter == Filter::Lanes)
    {
        sleep(SECOND / 100).await;
    }
}

/// On a table of a million rows, which fills the smallest filter.
pub async fn flood() -> Vec<Figure> {
    let cases = [
        ("no filter", None, 2500.0),
        ("lanes", Some(Filter::Lanes), 700.0),
        ("strict", Some(Filter::Strict), 250.0),
    ];
    let figures = cases.map(async |(case, filter, most)| {
        let set_up = |cache, database| match filter {
            Some(filter) => with_filter(cache, database, filter),
            None => cache,
        };
        let (shop, _redis) = Shop::open_with(MODEL, set_up).await;
        if let Some(filter) = filter {
            join_all(shop.fleet.iter().map(|products| built(products, filter))).await;
        }
        let (samples, queries) = shop
            .play(Traffic::default().steady(0.0..10.0, RATE, Ids::Absent))
            .await;
        [
            Figure::count(
                format!("queries for 20,000 absent ids at 2,000 a second, {case}"),
                queries.len(),
            )
            .at_most(most),
            Figure::count(
                "  of those ids, not answered in 1 s",
                count(&samples, |read| !read.answered()),
            ),
        ]
    });
    join_all(figures).await.into_iter().flatten().collect()
}

pub async fn eviction() -> Vec<Figure> {
    let mut figures = real_reads_in_flood(RATE).await;
    figures.extend(real_reads_in_flood(RATE * 10).await);
    figures
}

/// Real records fill nine tenths of L1's room for values, and of Redis's `maxmemory`.
async fn real_reads_in_flood(flood: u32) -> Vec<Figure> {
    const ROWS: u64 = 45_000;
    let model = Model {
        rows: ROWS,
        row_bytes: 1000,
        ..MODEL
    };
    let (shop, redis) = Shop::open_with(model, |cache, _| cache).await;
    shop.warm(0..ROWS).await;
    let used: u64 = redis.info("used_memory").await.unwrap().parse().unwrap();
    let limit = (used * 10 / 9).to_string();
    redis
        .cmd::<()>(&[
            "CONFIG",
            "SET",
            "maxmemory",
            &limit,
            "maxmemory-policy",
            "allkeys-lru",
        ])
        .await;
    let room_for_values = seawall::Settings::default().local_bytes * 9 / 10;
    let filled = percent(
        shop.fleet[0].stats().local_bytes as usize,
        room_for_values as usize,
    );

    let traffic = Traffic::default()
        .steady(0.0..15.0, RATE, Ids::Zipf(ROWS))
        .steady(0.0..15.0, flood, Ids::Absent);
    let (samples, queries) = shop.play(traffic).await;
    let cached = |source| matches!(source, Some(Source::Local | Source::Redis));
    let evicted: u64 = shop
        .fleet
        .iter()
        .map(|products| products.stats().local_evictions)
        .sum();
    vec![
        Figure::count(
            format!("queries in 15 s of {flood} absent ids a second"),
            queries.len(),
        ),
        Figure::count(
            "  of those ids, not answered in 1 s",
            count(&samples, |read| read.id >= ROWS && !read.answered()),
        ),
        Figure::new("  % of L1's room for values that real records fill", filled).at_least(89.0),
        Figure::count(
            "  real reads not answered from the cache in 1 s",
            count(&samples, |read| {
                read.id < ROWS && !(read.answered() && cached(read.source))
            }),
        )
        .at_most(0.0),
        Figure::count("  real records evicted from L1", evicted as usize).at_most(0.0),
        Figure::count(
            "  real records evicted from Redis",
            ROWS as usize - records(&redis, 0..ROWS).await,
        )
        .at_most(0.0),
    ]
}

pub async fn filter() -> Vec<Figure> {
    const ROWS: u64 = 10_000_000;
    const TRIED: u64 = 500_000;
    let redis = Redis::start().await.unwrap();
    let set_up = |cache, database| with_filter(cache, database, Filter::Strict);
    let start = Instant::now();
    let shop = Shop::connect(
        walls(redis.url()).take(1),
        Model {
            rows: ROWS,
            ..MODEL
        },
        set_up,
    )
    .await;
    let products = &shop.fleet[0];
    built(products, Filter::Strict).await;
    let (took, pages) = (start.elapsed(), shop.database.queries_since(start).len());

    let answers = products.lookup_many(ROWS..ROWS + TRIED).await;
    let passed = answers
        .into_iter()
        .filter(|answer| answer.as_ref().unwrap().source != Source::Filter);
    vec![
        Figure::new(
            "MB for 10 million keys",
            products.stats().filter.unwrap().bytes as f64 / 1e6,
        )
        .at_most(12.5),
        Figure::new(
            "% false positives, of 500,000 absent keys",
            percent(passed.count(), TRIED as usize),
        )
        .at_most(1.0),
        Figure::count("queries to build it", pages),
        Figure::new("s to build it", took.as_secs_f64()),
        Figure::new(
            "  of which the origin's",
            (MODEL.latency * pages as u32).as_secs_f64(),
        ),
    ]
}
