//! How soon, and how surely, an old price goes.

use crate::{
    Figure,
    shop::{INSTANCES, MODEL, MS, RATE, SECOND, Shop, count, key, records},
};
use futures_util::future::join_all;
use redis::AsyncTypedCommands;
use seawall::Seawall;
use seawall_drill::{Ids, Traffic, percentile};
use seawall_rig::{Proxy, Redis, Sentinel};
use std::{iter, ops::Range, time::Duration};
use tokio::time::{Instant, sleep, sleep_until};

const CHANGED: Range<u64> = 0..100;

pub async fn stalled_loads() -> Vec<Figure> {
    let mut figures = Vec::new();
    for how in ["invalidate", "a plain DEL"] {
        let (shop, redis) = Shop::open().await;
        let connection = redis.connection().await.unwrap();
        let race = async |id: u64| {
            let [reader, writer] = [id, id + 1].map(|n| &shop.fleet[n as usize % INSTANCES]);
            let stalled = shop.database.stall(id, 800 * MS);
            let write = async {
                stalled.await.unwrap();
                shop.database.change_price(id, Duration::ZERO);
                match how {
                    "invalidate" => drop(writer.invalidate(&id).await),
                    _ => drop(connection.clone().del(key(id)).await.unwrap()),
                }
            };
            let (row, ()) = tokio::join!(reader.get(&id), write);
            assert!(
                shop.is_old(&row.unwrap().unwrap()),
                "the load must have read the old row"
            );
        };
        join_all(CHANGED.map(race)).await;
        let wrong = shop.old_prices(CHANGED).await;
        figures.push(
            Figure::count(
                format!("wrong keys after 100 loads stalled 800 ms across {how}"),
                wrong,
            )
            .at_most(0.0),
        );
    }
    figures
}

/// Timed from before the `DEL` is sent, beside normal traffic on other keys.
pub async fn del() -> Vec<Figure> {
    let (shop, redis) = Shop::open().await;
    shop.warm(0..10_000).await;
    let mut connection = redis.connection().await.unwrap();
    let rounds = async {
        let mut times = Vec::new();
        for id in 0..1000 {
            shop.warm(id..id + 1).await;
            let serves_old = || {
                shop.fleet
                    .iter()
                    .filter_map(|products| products.get_local(&id)?)
                    .filter(|row| shop.is_old(row))
                    .count()
            };
            shop.database.change_price(id, Duration::ZERO);
            assert_eq!(serves_old(), INSTANCES);
            let sent = Instant::now();
            connection.del(key(id)).await.unwrap();
            while serves_old() > 0 {
                tokio::task::yield_now().await;
            }
            times.push(sent.elapsed());
            sleep(2 * MS).await;
        }
        times
    };
    let traffic = Traffic::default().steady(0.0..4.0, RATE, Ids::Among(1000..10_000));
    let (times, _) = tokio::join!(rounds, shop.play(traffic));
    let within = |share| percentile(times.iter().copied(), share).div_duration_f64(MS);
    vec![
        Figure::new(
            "ms from a plain DEL until no instance serves the old row, p50",
            within(0.5),
        ),
        Figure::new("the same, p99 of 1,000", within(0.99)).at_most(10.0),
        Figure::count("old rows afterwards", shop.old_prices(0..1000).await).at_most(0.0),
    ]
}

pub async fn cut() -> Vec<Figure> {
    let cases = [
        ("the writer's link cut", 1, Proxy::cut as fn(&Proxy)),
        ("the writer's link silent", 1, Proxy::freeze),
        ("every link cut", INSTANCES, Proxy::cut),
        ("every link silent", INSTANCES, Proxy::freeze),
    ];
    let figures = cases.map(async |(case, behind_proxy, fault)| {
        let lasted = old_after_cut(behind_proxy, fault)
            .await
            .div_duration_f64(MS);
        Figure::new(format!("ms of old answers after 15 s with {case}"), lasted).at_most(1000.0)
    });
    join_all(figures).await
}

/// Prices change all through the cut. Reads go on for longer than `local_ttl` after it.
async fn old_after_cut(behind_proxy: usize, fault: fn(&Proxy)) -> Duration {
    const CUT: Duration = Duration::from_secs(15);
    let redis = Redis::start().await.unwrap();
    let proxy = Proxy::start(redis.port()).await.unwrap();
    let urls = iter::repeat_n(redis.url_via(&proxy), behind_proxy).chain(iter::repeat(redis.url()));
    let walls = urls
        .take(INSTANCES)
        .map(|url| Seawall::builder().redis(url));
    let shop = Shop::connect(walls, MODEL, |cache, _| cache).await;
    shop.warm(CHANGED).await;

    let start = Instant::now();
    fault(&proxy);
    let writes = CHANGED.map(async |id| {
        sleep_until(start + CUT * id as u32 / CHANGED.end as u32).await;
        shop.database.change_price(id, Duration::ZERO);
        shop.fleet[0].invalidate(&id).await;
    });
    let heal = async {
        sleep_until(start + CUT).await;
        proxy.heal();
    };
    let traffic = Traffic::default().steady(0.0..22.0, RATE, Ids::Among(CHANGED));
    let ((samples, _), ..) = tokio::join!(shop.play_from(start, traffic), join_all(writes), heal);
    let old = samples.iter().filter(|read| read.outdated_by.is_some());
    old.map(|read| read.due + read.took)
        .max()
        .expect("the cut hides some writes")
        .saturating_sub(CUT)
}

pub async fn failover() -> Vec<Figure> {
    let figures = [("killed", true), ("deposed", false)].map(async |(case, kill)| {
        let old = old_after_failover(kill).await;
        Figure::count(
            format!("old answers after 100 DELs are lost with a primary that is {case}"),
            old,
        )
        .at_most(0.0)
    });
    join_all(figures).await
}

async fn old_after_failover(kill: bool) -> usize {
    let group = Sentinel::start().await.unwrap();
    let [primary, replica] = group.nodes();
    let wall = Seawall::builder().sentinels(group.addresses(), Sentinel::MASTER);
    let shop = Shop::connect(iter::repeat_n(wall, INSTANCES), MODEL, |cache, _| cache).await;
    shop.warm(CHANGED).await;
    replica.catch_up(primary).await;
    replica.pause_replication().await;
    for id in CHANGED {
        shop.database.change_price(id, Duration::ZERO);
        primary.cmd::<()>(&["DEL", &key(id)]).await;
    }
    sleep(SECOND / 10).await;
    assert_eq!(
        records(replica, CHANGED).await,
        CHANGED.count(),
        "the DELs must be lost"
    );

    let start = Instant::now();
    let fail_over = async {
        if kill {
            primary.kill();
            group.promoted(replica).await;
        } else {
            group.fail_over().await;
        }
        assert!(
            start.elapsed() < 9 * SECOND,
            "reads must outlast the failover by `local_ttl`"
        );
    };
    let traffic = Traffic::default().steady(0.0..15.0, RATE, Ids::Among(CHANGED));
    let ((samples, _), ()) = tokio::join!(shop.play_from(start, traffic), fail_over);
    count(&samples, |read| read.outdated_by.is_some())
}
