//! Many keys missing at once: the origin is down, or Redis has lost its records.

use crate::scene::*;
use crate::shop::{Shop, alone, patient, price};
use seawall::{Source, testing::Clock};
use seawall_rig::until;
use std::time::{Duration, Instant};

#[tokio::test]
async fn with_the_origin_down_every_warm_key_is_answered_stale_and_no_key_is_absent() {
    let scene = Scene::start().await;
    let [a, b] = scene.instances_with(|it| it.stale_if_error(TTL)).await;
    a.get_many(0..=50).await.unwrap();
    scene.shop.set_down(true);
    scene.advance(TTL);
    // One key at a time, so that the breaker opens on the way.
    for id in 1..=50 {
        let answer = soon(b.lookup(&id)).await.unwrap();
        assert_eq!(
            (answer.value, answer.source),
            (Some((id * 10).into()), Source::Stale)
        );
    }
    assert!(b.wall.stats().origins[0].breaker_open);
    assert!(
        soon(b.lookup_many([0, 51]))
            .await
            .iter()
            .all(Result::is_err)
    );

    scene.advance(TTL);
    assert!(soon(b.get(&1)).await.is_err(), "past stale_if_error");
}

#[tokio::test]
async fn the_fallback_comes_after_a_stale_copy_and_is_never_cached() {
    let (shop, clock) = (Shop::with(1..=2), Clock::new());
    let cache = shop.finish(with_stale(patient(&alone(&clock).await)).fallback(|id| id + 500));
    assert_eq!(
        (price(&cache, 1).await, price(&cache, 3).await),
        (Some(10), None)
    );
    shop.set_down(true);
    clock.advance(TTL);
    assert_eq!(cache.lookup(&1).await.unwrap().source, Source::Stale);
    let answer = cache.lookup(&2).await.unwrap();
    assert_eq!(
        (answer.value, answer.source),
        (Some(502.into()), Source::Fallback)
    );
    assert!(cache.refresh(&2).await.is_err());
    shop.set_down(false);
    assert_eq!(price(&cache, 2).await, Some(20));
}

#[tokio::test]
async fn part_full_batches_are_paced_while_redis_is_away_and_after_it_returns_empty() {
    let scene = Scene::start().await;
    let [a] = scene.instances().await;
    // A slow machine only adds to the time.
    let assert_paced = async |ids: std::ops::Range<u32>| {
        let began = Instant::now();
        for id in ids {
            assert_eq!(price(&a, id).await, Some(id * 10));
        }
        assert!(began.elapsed() >= 9 * Duration::from_millis(50));
    };
    scene.fleet.redis.kill();
    until("Redis is away", || async { !a.is_up() }).await;
    assert_paced(1..11).await;
    scene.fleet.redis.restart_empty().await.unwrap();
    until("Redis is back", || async { a.is_up() }).await;
    assert_paced(11..21).await;
    assert!(scene.is_filled(20).await);
}
