//! Sharing a Redis key with others: other versions, other programs, and a twin in this process.

use crate::scene::*;
use crate::shop::{Shop, patient, price};
use seawall::{Invalidation, Source};

async fn source(instance: &Instance, id: u32) -> Source {
    instance.lookup(&id).await.unwrap().source
}

#[tokio::test]
async fn in_a_rolling_deploy_the_higher_schema_owns_the_key() {
    let (scene, reshaped) = (Scene::start().await, Shop::default());
    reshaped.set(1, 1000);
    let [old] = scene.instances_with(with_stale).await;
    let new = scene
        .instance(|wall| wall, |it| reshaped.finish(it.schema(1)))
        .await;
    all_read(&[&old], 1, Some(10)).await;
    all_read(&[&new], 1, Some(1000)).await;

    let owned = scene.record(1).await;
    all_read(&[&old], 1, Some(10)).await;
    assert_eq!(source(&old, 1).await, Source::Local);
    old.refresh(&1).await.unwrap();
    assert_eq!(scene.record(1).await, owned);

    // Either version's invalidation reaches both.
    for (writer, cost) in [(&old, 11), (&new, 12)] {
        scene.shop.set(1, cost);
        reshaped.set(1, cost * 100);
        writer.invalidate(&1).await;
        all_read(&[&new], 1, Some(cost * 100)).await;
        all_read(&[&old], 1, Some(cost)).await;
    }
}

#[tokio::test]
async fn a_lower_schemas_load_cannot_fill_a_key_that_a_higher_one_has_claimed() {
    let scene = Scene::start().await;
    let [old] = scene.instances().await;
    let [new] = scene.instances_with(|cache| cache.schema(1)).await;
    let lower = stalled_read(&scene.shop, &old, 1).await;
    let _higher = stalled_read(&scene.shop, &new, 1).await;
    lower.finish().await.unwrap();
    assert_eq!(scene.header(1).await.kind, "empty");
}

#[tokio::test]
async fn a_record_of_another_fingerprint_or_schema_is_not_even_a_stale_copy() {
    let (scene, broken) = (Scene::start().await, Shop::default());
    broken.set_down(true);
    let [a] = scene
        .instances_with(|cache| with_stale(cache).schema(1))
        .await;
    for (id, schema, fingerprint) in [(1, 1, 7), (2, 0, 0), (3, 2, 0)] {
        price(&a, id).await;
        let other = |it| broken.finish(with_stale(it).schema(schema).fingerprint(fingerprint));
        let b = scene.instance(|wall| wall, other).await;
        for _ in 0..2 {
            assert!(b.get(&id).await.is_err(), "{id}");
        }
    }
}

#[tokio::test]
async fn a_prefix_keeps_fleets_apart() {
    let (scene, other) = (Scene::start().await, Shop::default());
    other.set(1, 1);
    let [plain] = scene.instances().await;
    let prefixed = || scene.instance(|wall| wall.prefix("sw:"), |it| other.finish(it));
    let (a, b) = (prefixed().await, prefixed().await);
    all_read(&[&plain], 1, Some(10)).await;
    all_read(&[&a, &b], 1, Some(1)).await;

    other.set(1, 2);
    scene.redis(&["DEL", "sw:price:1"]).await;
    all_read(&[&a, &b], 1, Some(2)).await;
    a.clear().await;
    plain.catch_up().await;
    assert_eq!(source(&plain, 1).await, Source::Local);
    let mut keys: Vec<String> = scene.fleet.redis.cmd(&["KEYS", "sw:*"]).await;
    keys.sort();
    assert_eq!(
        keys,
        [
            "sw:price:1",
            "sw:seawall:cache:price",
            "sw:seawall:origin:default"
        ]
    );
}

#[tokio::test]
async fn another_programs_value_is_never_served_overwritten_or_deleted() {
    let scene = Scene::start().await;
    let [a] = scene.instances().await;
    let theirs: [&[&str]; 5] = [
        &["SET", "price:1", "999"],
        &["SET", "price:2", ""],
        &["SET", "price:3", "+1f 0"],
        &["HSET", "price:4", "price", "999"],
        &["RPUSH", "price:5", "999"],
    ];
    for (command, id) in theirs.into_iter().zip(1..) {
        scene.redis(command).await;
        let dump = async || {
            scene
                .fleet
                .redis
                .cmd::<Vec<u8>>(&["DUMP", command[1]])
                .await
        };
        let (before, counted) = (dump().await, a.stats().foreign_values);
        assert_eq!(price(&a, id).await, Some(id * 10));
        assert_eq!(source(&a, id).await, Source::Local);
        scene.shop.set(id, 1);
        assert_eq!(a.invalidate(&id).await, Invalidation::Confirmed);
        assert_eq!(price(&a, id).await, Some(1));
        a.refresh(&id).await.unwrap();

        assert_eq!(dump().await, before, "{command:?}");
        assert_eq!(scene.fleet.redis.cmd::<i64>(&["TTL", command[1]]).await, -1);
        assert!(a.stats().foreign_values > counted);
    }
}

#[tokio::test]
async fn a_value_that_another_program_writes_during_a_load_is_left_alone() {
    let scene = Scene::start().await;
    let [a] = scene.instances().await;
    let load = stalled_read(&scene.shop, &a, 1).await;
    scene.redis(&["SET", "price:1", "999"]).await;
    load.finish().await.unwrap();
    assert_eq!(scene.record(1).await.unwrap(), "999");
}

#[tokio::test]
async fn a_record_of_a_later_format_is_left_alone_until_it_is_invalidated() {
    let scene = Scene::start().await;
    let [a] = scene.instances().await;
    scene
        .redis(&["SET", "price:1", "seawall/2 who knows"])
        .await;
    assert_eq!(price(&a, 1).await, Some(10));
    assert_eq!(scene.record(1).await.unwrap(), "seawall/2 who knows");
    a.invalidate(&1).await;
    assert!(!scene.is_filled(1).await);
}

#[tokio::test]
async fn a_payload_that_does_not_decode_is_a_miss_and_is_replaced() {
    let scene = Scene::start().await;
    let [a, b] = scene.instances().await;
    price(&a, 1).await;
    scene.redis(&["APPEND", "price:1", "}"]).await;
    assert_eq!(source(&b, 1).await, Source::Origin);
    all_read(&[&a, &b], 1, Some(10)).await;
    assert_eq!(scene.shop.queries().len(), 2);
}

#[tokio::test]
async fn two_caches_of_one_name_in_one_instance_share_invalidations_and_loads() {
    let scene = Scene::start().await;
    let [a] = scene.instances().await;
    let twin = scene.shop.finish(patient(&a.wall));
    assert_eq!(
        (price(&a, 1).await, price(&twin, 1).await),
        (Some(10), Some(10))
    );
    assert_eq!(scene.shop.queries().len(), 1);

    scene.shop.set(1, 11);
    a.invalidate(&1).await;
    assert_eq!(price(&twin, 1).await, Some(11));
    scene.shop.set(1, 12);
    a.clear().await;
    assert_eq!(
        (price(&twin, 1).await, price(&a, 1).await),
        (Some(12), Some(12))
    );

    a.cut().await;
    scene.shop.set(1, 13);
    assert_eq!(twin.invalidate(&1).await, Invalidation::Queued);
    drop(twin);
    assert_eq!(price(&a, 1).await, Some(13));
    a.heal().await;
    all_read(&[&a], 1, Some(13)).await;
}
