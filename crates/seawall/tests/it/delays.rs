//! What a slow link could break: it skews the estimate of Redis's time, and delays news of a clear.

use crate::scene::*;
use crate::shop::price;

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
