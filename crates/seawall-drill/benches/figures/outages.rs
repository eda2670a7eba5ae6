//! What readers and the database see when Redis or the database is away.

use crate::{
    Figure,
    shop::{MODEL, RATE, SECOND, Shop, count, percent},
};
use futures_util::future::join_all;
use seawall::Source;
use seawall_drill::{Ids, Sample, Traffic, queries_per};
use tokio::time::{Instant, sleep, sleep_until};

const KEYS: u64 = 10_000;

pub async fn redis_down() -> Vec<Figure> {
    let cases = [("frozen", false), ("killed", true)].map(|(case, kill)| outage(case, kill));
    join_all(cases).await.into_iter().flatten().collect()
}

/// Five seconds of normal traffic, five of outage, and thirty more.
async fn outage(case: &str, kill: bool) -> Vec<Figure> {
    let (shop, redis) = Shop::open().await;
    shop.warm(0..KEYS).await;
    let start = Instant::now();
    let fault = async {
        sleep_until(start + 5 * SECOND).await;
        if kill {
            redis.kill()
        } else {
            redis.freeze()
        }
        sleep_until(start + 10 * SECOND).await;
        if kill {
            redis.restart_empty().await.unwrap()
        } else {
            redis.thaw()
        }
    };
    let traffic = Traffic::default().steady(0.0..40.0, RATE, Ids::Zipf(KEYS));
    let ((samples, queries), ()) = tokio::join!(shop.play_from(start, traffic), fault);

    let mut seconds = queries_per(SECOND, &queries, start);
    seconds.resize(40, 0);

    let busiest = |seconds: &[usize]| seconds.iter().copied().max().unwrap_or(0);
    let during = |read: &Sample| (5..10).contains(&read.due.as_secs());
    let answered = percent(
        count(&samples, |read| during(read) && read.answered()),
        count(&samples, during),
    );
    let (outage, after) = (&seconds[5..10], &seconds[10..]);
    vec![
        Figure::count(
            format!("queries while Redis is {case} for 5 s"),
            outage.iter().sum(),
        )
        .at_most(800.0),
        Figure::new("  % of its reads answered in 1 s", answered).at_least(99.9),
        Figure::count("  queries in its busiest second", busiest(outage)),
        // A second wave is a second that is clearly busier than any in the outage.
        Figure::count(
            "  queries in the busiest of the 30 seconds after it",
            busiest(after),
        )
        .at_most((busiest(outage) * 11 / 10) as f64),
        Figure::count(
            "  reads after it not answered in 1 s",
            count(&samples, |read| read.due >= 10 * SECOND && !read.answered()),
        )
        .at_most(0.0),
    ]
}

/// Every warm key has expired. As many again exist, and were never cached.
pub async fn database_down() -> Vec<Figure> {
    let ttl = 3 * SECOND;
    let (shop, _redis) = Shop::open_with(MODEL, |cache, _| cache.ttl(ttl)).await;
    shop.fleet[0].warm(0..KEYS).await.unwrap();
    shop.database.go_down();
    sleep(ttl).await;
    let mut traffic = Traffic::default();
    for id in 0..KEYS {
        let second = id as f64 / f64::from(RATE);
        traffic = traffic.burst(second, 1, Ids::Among(id..id + 1)).burst(
            second,
            1,
            Ids::Among(KEYS..2 * KEYS),
        );
    }
    let (samples, queries) = shop.play(traffic).await;
    let stale = count(&samples, |read| {
        read.id < KEYS && read.answered() && read.source == Some(Source::Stale)
    });
    vec![
        Figure::count(
            "of 10,000 expired keys, answered in 1 s and marked stale",
            stale,
        )
        .at_least(KEYS as f64),
        Figure::count(
            "false `None`s, with 10,000 reads of uncached keys",
            count(&samples, |read| read.false_row),
        )
        .at_most(0.0),
        Figure::count("queries in those 5 s", queries.len()),
    ]
}
