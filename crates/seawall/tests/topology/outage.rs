//! A standalone Redis that is down, frozen or out of reach.

use crate::{
    fleet::{Instance, Pair, SHORT, at},
    shop::{LONG, Shop, patient},
};
use futures_util::future::join_all;
use seawall::{ErrorKind, Invalidation, Origin, Source, testing::Clock};
use seawall_rig::{Proxy, Redis, until};

/// A pair whose reader reaches Redis through a proxy.
async fn reader_behind_proxy(
    tune: impl FnOnce(seawall::SeawallBuilder) -> seawall::SeawallBuilder,
) -> (Redis, Proxy, Pair) {
    let redis = Redis::start().await.unwrap();
    let proxy = Proxy::start(redis.port()).await.unwrap();
    let writer = tune(at(redis.url()));
    let pair = Pair::start_apart(writer.clone(), writer.redis(redis.url_via(&proxy)), 1..2).await;
    pair.share().await;
    (redis, proxy, pair)
}

async fn until_away(instance: &Instance, redis: &Proxy) {
    let address = format!("127.0.0.1:{}", redis.port());
    let away = || async {
        instance
            .wall
            .stats()
            .redis
            .iter()
            .any(|node| node.address == address && !node.up)
    };
    until("the breaker is open", away).await;
}

#[tokio::test]
async fn a_push_lost_with_its_connection_is_made_up_for() {
    let (_redis, proxy, pair) = reader_behind_proxy(|settings| settings).await;
    proxy.hold_replies();
    assert_eq!(pair.write(1).await, Invalidation::Confirmed);
    proxy.cut();
    proxy.heal();
    pair.reader.until_all_cost(1, 1..2).await;
    pair.works(2).await;
}

#[tokio::test]
async fn an_idle_instance_notices_a_silent_link_and_keeps_to_local_ttl() {
    let clock = Clock::new();
    let (_redis, proxy, pair) =
        reader_behind_proxy(|settings| settings.redis_timeout(SHORT).clock(clock.clone())).await;
    proxy.freeze();
    pair.write(1).await;
    until_away(&pair.reader, &proxy).await;
    clock.advance(LONG * 10);
    assert_eq!(pair.reader.read(1).await, (1, Source::Origin));

    proxy.heal();
    pair.works(2).await;
}

#[tokio::test]
async fn a_read_pays_one_timeout_and_none_once_the_breaker_is_open() {
    let (_redis, proxy, pair) = reader_behind_proxy(|settings| settings.redis_timeout(SHORT)).await;
    (100..200).for_each(|id| pair.shop.set(id, 7));
    proxy.hold_replies();
    for id in 100..103 {
        assert_eq!(pair.reader.read(id).await, (7, Source::Origin));
        assert!(proxy.count_in_requests(format!("price:{id}")) <= 1);
    }
    until_away(&pair.reader, &proxy).await;
    assert_eq!(pair.reader.read(199).await, (7, Source::Origin));
    assert_eq!(
        pair.reader.prices.invalidate(&199).await,
        Invalidation::Queued
    );
    assert_eq!(proxy.count_in_requests("price:199"), 0);

    proxy.heal();
    pair.works(1).await;
    assert!(
        proxy.count_in_requests("price:199") > 0,
        "the invalidation was dropped"
    );
}

/// Starts an instance during an outage, and overwhelms its budget of one query and ten waiting keys.
async fn start_and_overload(redis: &Redis) {
    let shop = Shop::with(0..200);
    let wall = at(redis.url())
        .redis_timeout(SHORT)
        .connect()
        .await
        .unwrap();
    let origin = Origin::builder("db")
        .max_queries(1)
        .batch_size(10)
        .queue(10)
        .build()
        .unwrap();
    let prices = shop.finish(patient(&wall).origin(&origin));

    let mut stall = shop.stall_next_query();
    let crowd = async {
        stall.reached().await;
        let reads = join_all((1..200).map(|id| {
            let prices = &prices;
            async move { prices.get(&id).await }
        }));
        let release = async {
            until("the excess is refused", || async {
                prices.stats().errors.overloaded >= 189
            })
            .await;
            assert_eq!(shop.queries().len(), 1);
            drop(stall);
        };
        tokio::join!(reads, release).0
    };
    let (first, others) = tokio::join!(prices.get(&0), crowd);
    assert_eq!(first.unwrap().as_deref(), Some(&0));
    for (id, answer) in (1..).zip(others) {
        match answer {
            Ok(price) => assert_eq!(price.as_deref(), Some(&(id * 10))),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Overloaded),
        }
    }
}

#[tokio::test]
async fn the_budget_holds_and_caching_resumes_when_redis_was_killed() {
    let redis = Redis::start().await.unwrap();
    let pair = Pair::start(at(redis.url()), 0..20).await;
    pair.share().await;
    redis.kill();
    start_and_overload(&redis).await;
    assert_eq!(pair.write(1).await, Invalidation::Queued);
    redis.restart().await.unwrap();
    pair.reader.until_all_cost(1, 0..20).await;
    pair.works(2).await;
}

#[tokio::test]
async fn the_budget_holds_and_caching_resumes_when_redis_was_frozen() {
    let redis = Redis::start().await.unwrap();
    let pair = Pair::start(at(redis.url()).redis_timeout(SHORT), 0..20).await;
    pair.share().await;
    redis.freeze();
    start_and_overload(&redis).await;
    assert_eq!(pair.write(1).await, Invalidation::Queued);
    redis.thaw();
    pair.reader.until_all_cost(1, 0..20).await;
    pair.works(2).await;
}

#[tokio::test]
async fn an_invalidation_made_before_redis_was_ever_reached_is_delivered() {
    let redis = Redis::start().await.unwrap();
    let proxy = Proxy::start(redis.port()).await.unwrap();
    proxy.cut();
    let pair = Pair::start_apart(at(redis.url_via(&proxy)), at(redis.url()), 1..2).await;
    assert_eq!(pair.reader.read(1).await, (10, Source::Origin));
    assert_eq!(pair.writer.read(1).await, (10, Source::Origin));
    assert_eq!(pair.write(1).await, Invalidation::Queued);
    proxy.heal();
    pair.reader.until_all_cost(1, 1..2).await;
    pair.works(2).await;
}

#[tokio::test]
async fn a_primary_that_is_made_a_replica_is_left_until_it_is_one_again() {
    let (redis, other) = (Redis::start().await.unwrap(), Redis::start().await.unwrap());
    let pair = Pair::start(at(redis.url()), 1..2).await;
    pair.share().await;
    redis
        .cmd::<()>(&["REPLICAOF", "127.0.0.1", &other.port().to_string()])
        .await;
    assert_eq!(pair.write(1).await, Invalidation::Queued);
    until("the replica is left", || async {
        !pair.reader.is_connected_to(&redis)
    })
    .await;
    redis.cmd::<()>(&["REPLICAOF", "NO", "ONE"]).await;
    pair.reader.until_all_cost(1, 1..2).await;
    pair.works(2).await;
}
