//! What a slow link could break: it skews the estimate of Redis's time, and delays news of a clear.

use crate::scene::*;
use crate::shop::price;
use seawall::{Mode, SeawallBuilder};
use seawall_rig::until;
use std::time::Duration;
use tokio::time::sleep;

#[tokio::test]
async fn a_writers_own_hold_ends_on_time_though_redis_has_it_end_late() {
    let scene = Scene::start().await;
    let [writer, b] = scene.instances().await;
    writer.invalidate(&1).await;
    // From a replica that is behind.
    assert_eq!(price(&b, 1).await, Some(10));
    scene.shop.set(1, 11);
    // As when the writer sampled Redis's time over a slow link.
    let end = scene.header(1).await.holds[0].1;
    let late = end + SETTLE.as_millis() as u64;
    let record = scene.record(1).await.unwrap();
    let record = record.replace(&format!("@{end}"), &format!("@{late}"));
    scene.redis(&["SET", "price:1", &record]).await;

    assert_eq!(price(&writer, 1).await, Some(10));
    scene.advance(SETTLE);
    // Adding a hold forgets those that have ended.
    writer.invalidate_many(2..2000).await;
    assert_eq!(price(&writer, 1).await, Some(11));
}

#[tokio::test]
async fn the_hold_of_a_clear_is_not_cut_short_by_a_slow_request_for_the_epoch() {
    let scene = Scene::start().await;
    let [a, b] = scene.instances().await;
    let held = b.link.hold_request(EPOCH_KEY);
    let clear = async {
        held.await;
        // Real time, because a request carries the test's clock with it.
        sleep(Duration::from_millis(100)).await;
        let (seconds, micros): (u64, u64) = scene.fleet.redis.cmd(&["TIME"]).await;
        a.clear().await;
        b.link.release_requests();
        seconds * 1000 + micros / 1000
    };
    let (_, cleared_after) = tokio::join!(b.set_mode(Mode::Normal), clear);

    price(&b, 1).await;
    let end = scene.header(1).await.holds[0].1;
    assert!(end >= cleared_after + SETTLE.as_millis() as u64);
}

#[tokio::test]
async fn a_process_that_is_told_of_a_clear_and_cannot_read_the_epoch_serves_no_record() {
    let scene = Scene::start().await;
    let redis = &scene.fleet.redis;
    let user = ["ACL", "SETUSER", "b", "on", ">secret", "~*", "+@all"];
    scene.redis(&user).await;
    let [a] = scene.instances().await;
    let login = |wall: SeawallBuilder| wall.redis(redis.url_as("b", "secret"));
    let b = scene.instance(login, |it| scene.shop.finish(it)).await;
    price(&a, 1).await;

    // B's reads of records go on working, as when only its request for the epoch times out.
    let only_records = ["ACL", "SETUSER", "b", "resetkeys", "~price:*"];
    scene.redis(&only_records).await;
    scene.shop.set(1, 11);
    a.clear().await;
    assert_eq!(price(&b, 1).await, Some(11));

    scene.redis(&user).await;
    price(&a, 2).await;
    let is_back = || async { b.peek(&2).await.is_some() };
    until("it reads records again", is_back).await;
}
