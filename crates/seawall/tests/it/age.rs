//! The Age rule: what may enter L1, and how long it is trusted there.
//!
//! A future that is polled once has sent its request and goes no further until it is awaited, which
//! is how these tests keep a reply "in hand".

use crate::scene::*;
use crate::shop::{patient, price};
use futures_util::poll;
use seawall::{Source, testing::Clock};
use std::{pin::pin, time::Duration};

#[tokio::test]
async fn a_reply_that_an_invalidation_overtook_does_not_enter_memory() {
    let scene = Scene::start().await;
    let [a, b] = scene.instances().await;
    for (id, writer) in [(1, &b), (2, &a)] {
        price(&b, id).await;
        let mut read = pin!(price(&a, id));
        assert!(poll!(&mut read).is_pending());
        a.catch_up().await;

        scene.shop.set(id, 1);
        writer.invalidate(&id).await;
        a.catch_up().await;
        assert_eq!(read.await, Some(id * 10), "the reply was in hand");
        all_read(&[&a, &b], id, Some(1)).await;
    }
}

#[tokio::test]
async fn a_key_that_was_filled_and_never_read_back_is_still_pushed() {
    let scene = Scene::start().await;
    let [a] = scene.instances().await;
    assert_eq!(a.lookup(&1).await.unwrap().source, Source::Origin);
    assert!(a.get_local(&1).is_some());
    scene.shop.set(1, 11);
    scene.del(1).await;
    all_read(&[&a], 1, Some(11)).await;
}

#[tokio::test]
async fn a_key_that_is_being_refreshed_is_still_pushed() {
    let scene = Scene::start().await;
    let [a] = scene.instances().await;
    price(&a, 1).await;
    scene.advance(TTL - MARGIN * 2);
    let _refresh = stalled_read(&scene.shop, &a, 1).await;
    assert!(a.get_local(&1).is_some());
    scene.del(1).await;
    a.catch_up().await;
    assert_eq!(a.get_local(&1), None);
}

#[tokio::test]
async fn behind_a_silent_link_memory_is_trusted_for_local_ttl_only() {
    let scene = Scene::start().await;
    let [a, b] = scene.instances().await;
    price(&a, 1).await;
    a.link.freeze();
    scene.shop.set(1, 11);
    b.invalidate(&1).await;

    scene.advance(LOCAL_TTL - MARGIN);
    assert_eq!(a.get_local(&1), Some(Some(10.into())));
    scene.advance(MARGIN);
    assert_eq!(a.get_local(&1), None);
}

#[tokio::test]
async fn local_ttl_counts_from_when_the_request_was_sent() {
    let scene = Scene::start().await;
    let [a, b] = scene.instances().await;
    price(&b, 1).await;
    let mut read = pin!(price(&a, 1));
    assert!(poll!(&mut read).is_pending());
    a.catch_up().await;
    scene.advance(LOCAL_TTL);
    assert_eq!(read.await, Some(10));
    assert_eq!(a.get_local(&1), None);
}

#[tokio::test]
async fn a_refill_from_redis_just_before_the_invalidation_lands_does_not_survive_it() {
    let scene = Scene::start().await;
    let [a, b] = scene.instances().await;
    price(&b, 1).await;
    scene.shop.set(1, 11);
    // Redis turns the first attempt down, which lets the read in ahead of the second.
    scene.redis(&["SCRIPT", "FLUSH"]).await;
    let mut invalidation = pin!(a.invalidate(&1));
    assert!(poll!(&mut invalidation).is_pending());
    assert_eq!(price(&a, 1).await, Some(10));

    invalidation.await;
    assert_eq!(price(&a, 1).await, Some(11));
}

#[tokio::test]
async fn memory_is_not_trusted_across_a_reconnection() {
    let scene = Scene::start().await;
    let [a, b] = scene.instances().await;
    price(&a, 1).await;
    a.cut().await;
    scene.shop.set(1, 11);
    b.invalidate(&1).await;
    a.heal().await;
    assert_eq!(price(&a, 1).await, Some(11));
}

/// No process's wall clock is ever read. This is harsher: the test clocks also move the time that
/// each process's scripts see.
#[tokio::test]
async fn clocks_that_disagree_neither_lose_an_invalidation_nor_repeat_it() {
    let skew = Duration::from_secs(15 * 60);
    for ahead in 0..2 {
        let (scene, clocks) = (Scene::start().await, [Clock::new(), Clock::new()]);
        clocks[ahead].advance(skew);
        let on = |clock: &Clock| {
            let clock = clock.clone();
            scene.instance(|wall| wall.clock(clock), |it| scene.shop.finish(it))
        };
        let (a, b) = (on(&clocks[0]).await, on(&clocks[1]).await);
        all_read(&[&b, &a], 1, Some(10)).await;
        scene.shop.set(1, 11);
        a.invalidate(&1).await;
        all_read(&[&b, &a], 1, Some(11)).await;

        clocks.iter().for_each(|it| it.advance(skew + SETTLE * 2));
        all_read(&[&b, &a], 1, Some(11)).await;
        let loads = scene.shop.queries().len();
        for _ in 0..3 {
            clocks.iter().for_each(|it| it.advance(LOCAL_TTL));
            a.cut().await;
            a.heal().await;
            all_read(&[&b, &a], 1, Some(11)).await;
        }
        assert_eq!(scene.shop.queries().len(), loads);
    }
}

#[tokio::test]
async fn a_records_times_are_redis_own() {
    let scene = Scene::start().await;
    let cache = scene.shop.finish(patient(&scene.fleet.instance().await));
    let time = async || {
        let (seconds, micros): (u64, u64) = scene.fleet.redis.cmd(&["TIME"]).await;
        seconds * 1000 + micros / 1000
    };
    let before = time().await;
    price(&cache, 1).await;
    assert!((before..=time().await).contains(&scene.header(1).await.loaded_at));
}

#[tokio::test]
async fn a_slow_load_is_kept_however_many_others_end_meanwhile() {
    let shop = crate::shop::Shop::with(0..=20_000);
    let cache = shop.cache(&seawall::Seawall::local());
    let slow = stalled_read(&shop, &cache, 0).await;
    cache.get_many(1..=20_000).await.unwrap();
    slow.finish().await.unwrap();
    assert_eq!(cache.get_local(&0), Some(Some(0.into())));
}

#[tokio::test]
async fn a_load_that_was_queued_while_redis_was_away_does_not_enter_l1_once_it_is_back() {
    let scene = Scene::start().await;
    let [b] = scene.instances().await;
    let origin = seawall::Origin::builder("shop")
        .max_queries(1)
        .build()
        .unwrap();
    let [a] = scene.instances_with(|cache| cache.origin(&origin)).await;
    let busy = stalled_read(&scene.shop, &a, 1).await;
    a.cut().await;
    let read = spawn_read(&a, 2);
    let is_queued = || async { a.wall.stats().origins.iter().any(|it| it.queued > 0) };
    seawall_rig::until("the read is queued", is_queued).await;
    a.heal().await;
    a.catch_up().await;
    busy.finish().await.unwrap();
    scene.advance(Duration::from_millis(100));
    assert_eq!(price_of(read).await, Some(20));

    scene.shop.set(2, 21);
    b.invalidate(&2).await;
    all_read(&[&a], 2, Some(21)).await;
}
