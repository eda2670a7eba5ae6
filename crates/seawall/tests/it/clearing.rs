//! The epoch: `clear` ends every record of a cache at once, and they stay ended.

use crate::scene::*;
use crate::shop::price;
use futures_util::poll;
use seawall::{Invalidation, Source};
use seawall_rig::until;
use std::{convert::Infallible, pin::pin};

async fn has_dropped(instance: &Instance, id: u32) {
    until("it has dropped the key", || async {
        instance.get_local(&id).is_none()
    })
    .await;
}

#[tokio::test]
async fn clear_empties_one_cache_everywhere_and_leaves_the_rest_alone() {
    let scene = Scene::start().await;
    let [a, b] = scene.instances().await;
    let other = a.wall.cache::<u32, u32>("other");
    let other = other.load(|id| async move { Ok::<_, Infallible>(Some(id)) });
    other.get(&1).await.unwrap();
    all_read(&[&a, &b], 1, Some(10)).await;
    let untouched: String = scene.fleet.redis.cmd(&["GET", "other:1"]).await;

    scene.shop.set(1, 11);
    assert_eq!(a.clear().await, Invalidation::Confirmed);
    assert!(a.peek(&1).await.is_none());
    has_dropped(&b, 1).await;
    let [newcomer] = scene.instances().await;
    all_read(&[&newcomer, &b, &a], 1, Some(11)).await;
    assert_eq!(
        scene.fleet.redis.cmd::<String>(&["GET", "other:1"]).await,
        untouched
    );
}

#[tokio::test]
async fn a_load_that_overlaps_a_clear_is_never_served() {
    let scene = Scene::start().await;
    let [a, b] = scene.instances().await;
    for (id, clearer) in [(1, &a), (2, &b)] {
        price(&a, 3).await;
        let old = stalled_read(&scene.shop, &a, id).await;
        scene.shop.set(id, 1);
        clearer.clear().await;
        has_dropped(&a, 3).await;
        old.finish().await.unwrap();
        all_read(&[&a, &b], id, Some(1)).await;
    }
}

#[tokio::test]
async fn a_row_from_a_lagging_replica_ends_with_the_hold_of_a_clear() {
    let scene = Scene::start().await;
    let [a] = scene.instances().await;
    a.clear().await;
    let [b, c] = scene.instances().await;
    all_read(&[&b, &c], 1, Some(10)).await;
    scene.shop.set(1, 11);
    scene.advance(SETTLE + MARGIN);
    all_read(&[&a, &b, &c], 1, Some(11)).await;
}

#[tokio::test]
async fn cleared_records_stay_cleared_when_the_epoch_key_is_lost() {
    let scene = Scene::start().await;
    let [a] = scene.instances().await;
    price(&a, 1).await;
    scene.shop.set(1, 11);
    a.clear().await;
    // Nobody is left who remembers the clear.
    a.cut().await;
    scene.redis(&["DEL", EPOCH_KEY]).await;
    assert!(scene.is_filled(1).await);

    let [b, c] = scene.instances().await;
    assert_eq!(price(&b, 1).await, Some(11));
    assert_eq!(c.lookup(&1).await.unwrap().source, Source::Redis);
}

#[tokio::test]
async fn a_running_fleet_agrees_on_a_new_epoch_when_the_key_is_lost() {
    let scene = Scene::start().await;
    let [a, b] = scene.instances().await;
    all_read(&[&a, &b], 1, Some(10)).await;
    scene.redis(&["DEL", EPOCH_KEY]).await;
    has_dropped(&a, 1).await;
    has_dropped(&b, 1).await;
    all_read(&[&a, &b], 1, Some(10)).await;
    assert_eq!(scene.shop.queries().len(), 2);
}

#[tokio::test]
async fn a_clear_made_during_an_outage_is_delivered_after_it() {
    let scene = Scene::start().await;
    let [a, b] = scene.instances().await;
    all_read(&[&a, &b], 1, Some(10)).await;
    a.cut().await;
    scene.shop.set(1, 11);
    assert_eq!(a.clear().await, Invalidation::Queued);
    assert_eq!(price(&a, 1).await, Some(11));
    a.heal().await;
    has_dropped(&b, 1).await;
    all_read(&[&b, &a], 1, Some(11)).await;
}

#[tokio::test]
async fn a_process_that_missed_a_clear_serves_no_cleared_record_as_it_returns() {
    let scene = Scene::start().await;
    let [a, b] = scene.instances().await;
    price(&a, 1).await;
    b.cut().await;
    scene.shop.set(1, 11);
    a.clear().await;
    scene.advance(LOCAL_TTL * 2);

    // B is connected again, and has yet to learn the epoch.
    b.link.heal();
    b.link.hold_request(EPOCH_KEY).await;
    let mut read = pin!(price(&b, 1));
    assert!(poll!(&mut read).is_pending());
    b.link.release_requests();
    assert_eq!(read.await, Some(11));
}
