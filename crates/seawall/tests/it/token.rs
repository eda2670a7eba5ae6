//! The Token rule: a load that overlaps an invalidation is never stored.

use crate::scene::*;
use crate::shop::{Shop, price};
use futures_util::poll;
use redis::Value;
use seawall::{ErrorKind, Source};
use seawall_rig::until;
use std::{convert::Infallible, pin::pin};

#[tokio::test]
async fn a_load_that_overlaps_an_invalidation_is_not_stored() {
    let scene = Scene::start().await;
    let [a, b] = scene.instances().await;
    let old = stalled_read(&scene.shop, &a, 1).await;
    scene.shop.set(1, 11);
    b.invalidate(&1).await;
    a.catch_up().await;

    // Its own reader began before the write, and may have the old row.
    assert_eq!(old.finish().await.unwrap().value.as_deref(), Some(&10));
    assert!(!scene.is_filled(1).await);
    all_read(&[&a, &b], 1, Some(11)).await;
}

#[tokio::test]
async fn an_old_load_cannot_fill_under_a_later_claim() {
    let scene = Scene::start().await;
    let [a, b, c] = scene.instances().await;
    let old = stalled_read(&scene.shop, &a, 1).await;
    scene.shop.set(1, 11);
    b.invalidate(&1).await;
    let new = stalled_read(&scene.shop, &c, 1).await;

    old.finish().await.unwrap();
    assert!(b.peek(&1).await.is_none());
    new.finish().await.unwrap();
    all_read(&[&a, &b, &c], 1, Some(11)).await;
    assert_eq!(scene.shop.queries().len(), 2);
}

#[tokio::test]
async fn a_plain_del_voids_a_load_in_progress() {
    let scene = Scene::start().await;
    let [a, b] = scene.instances().await;
    let old = stalled_read(&scene.shop, &a, 1).await;
    scene.shop.set(1, 11);
    scene.del(1).await;
    a.catch_up().await;

    old.finish().await.unwrap();
    assert_eq!(scene.record(1).await, None);
    all_read(&[&a, &b], 1, Some(11)).await;
}

#[tokio::test]
async fn a_fill_that_is_sent_again_is_refused() {
    let scene = Scene::start().await;
    let [a, b] = scene.instances().await;
    // Redis now knows the scripts, so the next fill is one request.
    price(&a, 2).await;
    a.link.clear_transcripts();
    let applied = a.link.hold_reply_to(FILL);
    let read = spawn_read(&a, 1);
    applied.await;
    until("the fill is applied", || scene.is_filled(1)).await;
    let fill = command_with(FILL.trim_start(), &a.link.requests());
    a.cut().await;
    assert_eq!(price_of(read).await, Some(10));

    let mut resender = scene.fleet.redis.connection().await.unwrap();
    let mut is_accepted = async || {
        let (_era, _now, accepted): (Value, Value, bool) =
            fill.query_async(&mut resender).await.unwrap();
        accepted
    };
    assert!(!is_accepted().await, "the first fill used the token up");
    scene.shop.set(1, 11);
    b.invalidate(&1).await;
    assert!(!is_accepted().await);
    a.heal().await;
    assert_eq!(a.link.count_in_requests(FILL), 1);
    all_read(&[&b, &a], 1, Some(11)).await;
}

/// The command in `transcript` that has an argument which starts with `start`.
fn command_with(start: &str, mut transcript: &[u8]) -> redis::Cmd {
    let mut parser = redis::Parser::new();
    loop {
        let words = parser.parse_value(&mut transcript).unwrap();
        let words: Vec<String> = redis::from_redis_value(words).unwrap();
        if words.iter().any(|word| word.starts_with(start)) {
            return redis::Cmd::new().arg(words).clone();
        }
    }
}

#[tokio::test]
async fn a_loader_slower_than_the_lease_still_fills() {
    let scene = Scene::start().await;
    let [a, b, c, d] = scene.instances().await;
    let slowest = stalled_read(&scene.shop, &a, 1).await;
    scene.advance(LEASE + MARGIN);
    let second = stalled_read(&scene.shop, &b, 1).await;

    // The second lease is twice as long.
    scene.advance(LEASE + MARGIN);
    let mut third = scene.shop.stall_next_query();
    let waiting = spawn_read(&c, 1);
    c.is_waiting().await;
    assert_eq!(scene.shop.queries().len(), 2);
    scene.advance(LEASE);
    soon(third.reached()).await;

    slowest.finish().await.unwrap();
    assert_eq!(d.peek(&1).await.unwrap().source, Source::Redis);
    // Their own loads are still stalled.
    assert_eq!(price_of(second.read).await, Some(10));
    assert_eq!(price_of(waiting).await, Some(10));
    assert_eq!(scene.shop.queries().len(), 3);
}

#[tokio::test]
async fn absence_that_overlaps_an_insert_is_not_stored() {
    let scene = Scene::start().await;
    let [a, b] = scene.instances().await;
    let old = stalled_read(&scene.shop, &a, 404).await;
    scene.shop.set(404, 1);
    b.invalidate(&404).await;
    a.catch_up().await;

    assert_eq!(old.finish().await.unwrap().value, None);
    assert!(!scene.is_filled(404).await);
    all_read(&[&a, &b], 404, Some(1)).await;
}

#[tokio::test]
async fn a_load_that_fails_after_a_del_writes_no_back_off() {
    let (scene, broken) = (Scene::start().await, Shop::default());
    broken.set_down(true);
    let a = scene.instance(|wall| wall, |it| broken.finish(it)).await;
    let [b] = scene.instances().await;

    let failing = stalled_read(&broken, &a, 1).await;
    scene.del(1).await;
    let error = failing.finish().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Origin);
    assert_eq!(scene.record(1).await, None);

    // Nor does it shorten the lease of a later claim.
    let failing = stalled_read(&broken, &a, 2).await;
    scene.del(2).await;
    let _later = stalled_read(&scene.shop, &b, 2).await;
    let claimed = scene.record(2).await;
    failing.finish().await.unwrap_err();
    assert_eq!(scene.record(2).await, claimed);
}

#[tokio::test]
async fn a_refresh_ahead_that_overlaps_an_invalidation_is_not_stored() {
    for writer in 0..2 {
        let scene = Scene::start().await;
        let instances: [_; 2] = scene.instances().await;
        let [a, b] = &instances;
        price(a, 1).await;
        scene.advance(TTL - MARGIN * 2);
        let refresh = stalled_read(&scene.shop, a, 1).await;
        assert_eq!(price_of(refresh.read).await, Some(10));

        scene.shop.set(1, 11);
        instances[writer].invalidate(&1).await;
        a.catch_up().await;
        let mut second = pin!(price(a, 1));
        assert!(poll!(&mut second).is_pending());
        drop(refresh.stall);
        assert_eq!(soon(second).await, Some(11));
        all_read(&[a, b], 1, Some(11)).await;
    }
}

#[tokio::test]
async fn a_key_that_is_written_faster_than_it_loads_does_not_starve_its_readers() {
    let scene = Scene::start().await;
    let [a, b, c] = scene.instances().await;
    let _first = stalled_read(&scene.shop, &a, 1).await;
    let waiting = spawn_read(&b, 1);
    b.is_waiting().await;

    // Every time that B looks, the key is claimed.
    b.link.hold_requests();
    scene.shop.set(1, 11);
    a.invalidate(&1).await;
    let _second = stalled_read(&scene.shop, &c, 1).await;
    b.link.release_requests();
    assert_eq!(price_of(waiting).await, Some(11));
    assert!(!scene.is_filled(1).await && b.get_local(&1).is_none());
}

#[tokio::test]
async fn a_hundred_stalled_loads_across_a_write_leave_no_wrong_key() {
    let scene = Scene::start().await;
    let [a, b, newcomer] = scene.instances().await;
    for id in 1..=100 {
        let old = stalled_read(&scene.shop, &a, id).await;
        let write = async {
            scene.shop.set(id, 1);
            Ok::<_, Infallible>(())
        };
        if id % 4 == 0 {
            b.update(&id, write).await.unwrap();
        } else {
            write.await.unwrap();
            match id % 4 {
                1 => _ = a.invalidate(&id).await,
                2 => _ = b.invalidate(&id).await,
                _ => scene.del(id).await,
            }
        }
        assert_eq!(old.finish().await.unwrap().value, Some((id * 10).into()));
    }
    for instance in [&a, &b, &newcomer] {
        instance.catch_up().await;
        let prices = instance.get_many(1..=100).await.unwrap();
        let wrong = prices.iter().filter(|price| price.as_deref() != Some(&1));
        assert_eq!(wrong.count(), 0);
    }
}
