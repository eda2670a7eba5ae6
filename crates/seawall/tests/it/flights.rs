//! The Flight rule, and shared loads whose callers, loaders or processes drop out.

use crate::scene::*;
use crate::shop::{LONG, Prices, Shop, patient, price};
use futures_util::{future::join_all, poll};
use seawall::{Batch, BoxError, ErrorKind, Loader, Rows, Seawall, Source};
use seawall_rig::{Proxy, until};
use std::{
    convert::Infallible,
    pin::pin,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::Duration,
};

/// Readers of key 1, all of which have joined a flight.
async fn crowd(instance: &Instance) -> Vec<Read> {
    let readers = (0..100).map(|_| spawn_read(instance, 1)).collect();
    tokio::task::yield_now().await;
    instance.catch_up().await;
    readers
}

#[tokio::test]
async fn a_reader_never_joins_a_load_that_began_before_it() {
    let scene = Scene::start().await;
    let [a] = scene.instances().await;
    for (id, elsewhere) in [(1, true), (2, false)] {
        let old = stalled_read(&scene.shop, &a, id).await;
        scene.shop.set(id, 1);
        match elsewhere {
            true => scene.del(id).await,
            false => _ = a.invalidate(&id).await,
        }
        let mut new = pin!(price(&a, id));
        assert!(poll!(&mut new).is_pending());
        a.catch_up().await;
        assert!(poll!(&mut new).is_pending());

        old.finish().await.unwrap();
        assert_eq!(new.await, Some(1));
    }
}

#[tokio::test]
async fn the_others_get_the_value_when_the_first_caller_is_cancelled() {
    let scene = Scene::start().await;
    let [a] = scene.instances().await;
    let first = stalled_read(&scene.shop, &a, 1).await;
    let others = crowd(&a).await;
    first.read.abort();
    assert!(first.read.await.unwrap_err().is_cancelled());
    drop(first.stall);
    assert_eq!(
        join_all(others.into_iter().map(price_of)).await,
        [Some(10); 100]
    );
    assert_eq!(scene.shop.queries(), [[1]]);
}

#[tokio::test]
async fn the_others_get_the_value_when_the_first_caller_is_no_longer_polled() {
    let scene = Scene::start().await;
    let [a] = scene.instances().await;
    let (mut stall, mut first) = (scene.shop.stall_next_query(), pin!(a.get(&1)));
    tokio::select! {
        _ = &mut first => panic!("the query is stalled"),
        () = stall.reached() => {}
    }
    let others = crowd(&a).await;
    drop(stall);
    assert_eq!(
        join_all(others.into_iter().map(price_of)).await,
        [Some(10); 100]
    );
    assert_eq!(scene.shop.queries(), [[1]]);
}

#[tokio::test]
async fn a_loader_that_panics_or_fails_strands_nobody() {
    for panics in [true, false] {
        let scene = Scene::start().await;
        let (shop, first_call) = (scene.shop.clone(), AtomicBool::new(true));
        let load = move |ids| {
            let (shop, fails) = (shop.clone(), first_call.swap(false, SeqCst));
            async move {
                let rows = shop.query(ids).await;
                assert!(!(fails && panics), "a bug in the loader");
                if fails { Err("no connection") } else { rows }
            }
        };
        let a = scene.instance(|wall| wall, |it| it.load_many(load)).await;
        let first = stalled_read(&scene.shop, &a, 1).await;
        let others = crowd(&a).await;

        assert_eq!(first.finish().await.unwrap_err().kind(), ErrorKind::Origin);
        assert_eq!(
            join_all(others.into_iter().map(price_of)).await,
            [Some(10); 100]
        );
        assert_eq!(scene.shop.queries().len(), 2);
    }
}

#[tokio::test]
async fn a_load_that_never_returns_is_timed_out_and_replaced() {
    let scene = Scene::start().await;
    let hasty = |cache| with_stale(cache).deadline(LONG).load_timeout(LONG * 3);
    let [a] = scene.instances_with(hasty).await;
    price(&a, 1).await;
    scene.advance(TTL);
    let with_copy = stalled_read(&scene.shop, &a, 1).await;
    let without = stalled_read(&scene.shop, &a, 2).await;

    scene.advance(LONG);
    let answer = soon(with_copy.read).await.unwrap().unwrap();
    assert_eq!(
        (answer.source, answer.value),
        (Source::Stale, Some(10.into()))
    );
    let error = soon(without.read).await.unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Timeout);

    scene.shop.set(1, 11);
    scene.advance(LONG * 2);
    until("new loads have taken over", || async {
        let prices = a.get_many([1, 2]).await;
        prices.is_ok_and(|prices| prices == [Some(11.into()), Some(20.into())])
    })
    .await;
    assert_eq!(a.stats().load_timeouts, 2);
    // The hung queries keep their permits, which is what stops them piling up, but not for ever.
    let running = || a.wall.stats().origins[0].running;
    until("only they run", || async { running() == 2 }).await;
    scene.advance(LONG * 30);
    until("they are abandoned", || async { running() == 0 }).await;
}

#[tokio::test]
async fn a_waiter_goes_on_at_once_when_the_claimant_fails_or_cannot_store() {
    for fails in [true, false] {
        let (scene, other) = (Scene::start().await, Shop::with([1]));
        other.set_down(fails);
        let tiny = |it: seawall::CacheBuilder<_, _>| other.finish(it.max_value_bytes(1));
        let a = scene.instance(|wall| wall, tiny).await;
        let [b] = scene.instances().await;
        let claimant = stalled_read(&other, &a, 1).await;
        let waiter = spawn_read(&b, 1);
        b.is_waiting().await;

        assert_eq!(claimant.finish().await.is_err(), fails);
        assert_eq!(price_of(waiter).await, Some(10));
        assert_eq!(scene.shop.queries(), [[1]]);
    }
}

#[tokio::test]
async fn a_dead_claimant_costs_one_lease() {
    let scene = Scene::start().await;
    let [a, b] = scene.instances().await;
    let _never = stalled_read(&scene.shop, &a, 1).await;
    a.cut().await;
    let waiter = spawn_read(&b, 1);
    scene.advance(LEASE - MARGIN);
    b.is_waiting().await;
    assert_eq!(scene.shop.queries().len(), 1);
    scene.advance(MARGIN);
    assert_eq!(price_of(waiter).await, Some(10));
}

/// Fails every row, and so never opens the origin's breaker.
struct BadRows;

impl Loader<u32, u32> for BadRows {
    async fn load(&self, batch: Batch<u32>) -> Result<Rows<u32, u32>, BoxError> {
        let bad = |id| (id, Err("a bad row".into()));
        Ok(batch.keys.into_iter().map(bad).collect())
    }
}

#[tokio::test]
async fn failed_loads_leave_no_key_without_an_expiry() {
    let scene = Scene::start().await;
    let cache = patient(&scene.fleet.instance().await).loader(BadRows);
    assert!(
        cache
            .lookup_many(0..10_000)
            .await
            .iter()
            .all(Result::is_err)
    );
    let keyspace = scene.fleet.redis.info("db0").await.unwrap();
    let counts = keyspace.split([',', '=']).filter_map(|it| it.parse().ok());
    let [keys, expiring, ..] = counts.collect::<Vec<u64>>()[..] else {
        panic!("{keyspace}")
    };
    assert!(keys >= 10_000 && keys == expiring, "{keyspace}");
}

#[tokio::test]
async fn a_fleet_loads_once_per_miss_and_refresh_and_nobody_waits_needlessly() {
    let scene = Scene::start().await;
    let fleet: [_; 5] = scene.instances().await;
    let loads = || {
        scene
            .shop
            .queries()
            .iter()
            .filter(|it| it.contains(&1))
            .count()
    };
    let read_all = |id| fleet.iter().map(move |it| spawn_read(it, id)).map(price_of);

    let mut miss = scene.shop.stall_next_query();
    let readers: Vec<_> = read_all(1).collect();
    miss.reached().await;
    for id in 2..22 {
        assert_eq!(join_all(read_all(id)).await, [Some(id * 10); 5]);
    }
    drop(miss);
    assert_eq!(join_all(readers).await, [Some(10); 5]);
    assert_eq!(scene.shop.queries().len(), 21);

    scene.shop.set(1, 11);
    scene.advance(TTL - MARGIN * 2);
    let mut refresh = scene.shop.stall_next_query();
    for _ in 0..10 {
        assert_eq!(join_all(read_all(1)).await, [Some(10); 5]);
    }
    soon(refresh.reached()).await;
    drop(refresh);
    until("all have the new price", || async {
        join_all(read_all(1)).await == [Some(11); 5]
    })
    .await;
    assert_eq!(loads(), 2);
}

#[tokio::test]
async fn a_reply_that_comes_after_its_caller_left_goes_to_nobody_else() {
    const KEYS: u32 = 300;
    let scene = Scene::start().await;
    let own_key = |wall: &Seawall| -> Prices {
        let rows =
            |ids: Vec<u32>| async { Ok::<_, Infallible>(ids.into_iter().map(|id| (id, id))) };
        patient(wall)
            .local_ttl(Duration::ZERO)
            .lease(Duration::from_millis(20))
            .load_many(rows)
    };
    let link = Proxy::start(scene.fleet.redis.port()).await.unwrap();
    let wall = scene
        .fleet
        .builder()
        .redis(scene.fleet.redis.url_via(&link));
    let wall = wall.redis_timeout(Duration::from_millis(40));
    let cache = own_key(&wall.connect().await.unwrap());
    until("Redis is in use", || async {
        cache.refresh(&0).await.is_ok() && scene.is_filled(0).await
    })
    .await;
    link.delay_randomly(Duration::ZERO..=Duration::from_millis(25), 1);

    let reader = async |seed| {
        let (mut random, mut answered) = (fastrand::Rng::with_seed(seed), 0);
        while answered < 20 {
            let (id, patience) = (random.u32(..KEYS), random.u64(..8).pow(3));
            let read = tokio::time::timeout(Duration::from_millis(patience), price(&cache, id));
            if let Ok(answer) = read.await {
                assert_eq!(answer, Some(id));
                answered += 1;
            }
        }
    };
    join_all((0..50).map(reader)).await;
    let stored = own_key(&scene.fleet.instance().await);
    for (price, id) in stored.get_many(0..KEYS).await.unwrap().into_iter().zip(0..) {
        assert_eq!(price.as_deref(), Some(&id));
    }
}
