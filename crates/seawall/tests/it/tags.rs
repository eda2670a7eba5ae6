//! Tags, under the same races as single keys. A price's tags are its tens and its parity.

use crate::scene::*;
use crate::shop::{LONG, Shop, alone, patient, price};
use seawall::{
    Batch, BoxError, CacheBuilder, ErrorKind, Invalidation, Loader, Rows, Seawall, Source,
    testing::Clock,
};
use seawall_rig::{Cluster, until};

fn tagged(builder: CacheBuilder<u32, u32>) -> CacheBuilder<u32, u32> {
    with_stale(builder).tags(|id| [format!("tens:{}", id / 10), format!("odd:{}", id % 2)])
}

#[tokio::test]
async fn a_tag_takes_its_own_keys_everywhere_and_touches_none_of_their_records() {
    let scene = Scene::start().await;
    let [a, b] = scene.instances_with(tagged).await;
    // 101 to 109 are absent.
    for instance in [&a, &b] {
        instance.get_many(90..110).await.unwrap();
    }
    assert_eq!(scene.shop.queries().len(), 1);
    let record = scene.record(100).await;
    (90..110).for_each(|id| scene.shop.set(id, 1));

    assert_eq!(
        a.invalidate_tag("tens:10").await.unwrap(),
        Invalidation::Confirmed
    );
    assert_eq!(scene.record(100).await, record);
    assert!(a.peek(&100).await.is_none());
    all_read(&[&a, &b], 100, Some(1)).await;
    all_read(&[&b, &a], 105, Some(1)).await;
    assert_eq!(b.lookup(&99).await.unwrap().source, Source::Local);
    assert_eq!(scene.shop.queries().len(), 3);

    b.invalidate_tag("odd:1").await.unwrap();
    all_read(&[&a, &b], 99, Some(1)).await;
    all_read(&[&a, &b], 98, Some(980)).await;

    // An audit leaves out what a tag has removed or holds, and finds the write that nobody invalidated.
    let audit = a
        .audit([97, 98, 99], std::time::Duration::ZERO)
        .await
        .unwrap();
    assert_eq!((audit.wrong, audit.skipped), (vec![98], 2));
}

#[tokio::test]
async fn a_load_that_overlaps_its_tags_invalidation_is_never_served_again() {
    let scene = Scene::start().await;
    let [a, b] = scene.instances_with(tagged).await;
    for (id, writer) in [(1, &a), (12, &b)] {
        let old = stalled_read(&scene.shop, &a, id).await;
        scene.shop.set(id, 7);
        writer
            .invalidate_tag(&format!("tens:{}", id / 10))
            .await
            .unwrap();
        a.catch_up().await;
        let second = spawn_read(&a, id);
        old.finish().await.unwrap();
        assert_eq!(price_of(second).await, Some(7));
        all_read(&[&a, &b], id, Some(7)).await;
    }
}

#[tokio::test]
async fn a_value_removed_by_its_tag_is_not_a_stale_copy() {
    let scene = Scene::start().await;
    let [a, b] = scene.instances_with(tagged).await;
    for instance in [&a, &b] {
        instance.get_many([1, 11]).await.unwrap();
    }
    scene.advance(TTL + MARGIN);
    scene.shop.set_down(true);
    assert_eq!(b.lookup(&11).await.unwrap().source, Source::Stale);

    // The read has the stale copy in hand when its tag is invalidated.
    let failing = stalled_read(&scene.shop, &a, 1).await;
    b.invalidate_tag("tens:0").await.unwrap();
    a.catch_up().await;
    assert_eq!(
        failing.finish().await.unwrap_err().kind(),
        ErrorKind::Origin
    );
    assert!(b.peek(&1).await.is_none());
}

#[tokio::test]
async fn tags_work_without_redis_and_leave_no_stale_copy() {
    let (shop, wall) = (Shop::with([1, 11]), alone(&Clock::new()).await);
    let prices = shop.finish(tagged(patient(&wall)));
    prices.get_many([1, 11]).await.unwrap();
    shop.set_down(true);
    prices.invalidate_tag("tens:0").await.unwrap();
    assert_eq!(prices.get(&1).await.unwrap_err().kind(), ErrorKind::Origin);
    assert_eq!(prices.lookup(&11).await.unwrap().source, Source::Local);

    let untagged = shop.cache(&Seawall::local()).invalidate_tag("tens:0").await;
    assert_eq!(untagged.unwrap_err().kind(), ErrorKind::Invalid);
}

#[tokio::test]
async fn a_queued_tag_holds_here_at_once_and_reaches_the_others_later() {
    let scene = Scene::start().await;
    let [a, b] = scene.instances_with(tagged).await;
    all_read(&[&a, &b], 1, Some(10)).await;
    a.cut().await;
    scene.shop.set(1, 11);
    assert_eq!(
        a.invalidate_tag("tens:0").await.unwrap(),
        Invalidation::Queued
    );
    assert_eq!(price(&a, 1).await, Some(11));

    a.heal().await;
    assert_eq!(price(&a, 1).await, Some(11));
    until("it arrives", || async { price(&b, 1).await == Some(11) }).await;
}

#[tokio::test]
async fn an_evicted_tag_brings_no_old_value_back() {
    let scene = Scene::start().await;
    let [a, b] = scene.instances_with(tagged).await;
    all_read(&[&a], 1, Some(10)).await;
    scene.shop.set(1, 11);
    a.invalidate_tag("tens:0").await.unwrap();
    scene.redis(&["DEL", "price#tags:tens:0"]).await;
    all_read(&[&b, &a], 1, Some(11)).await;
}

#[tokio::test]
async fn a_tag_that_a_restart_from_a_snapshot_brings_back_is_drawn_again() {
    let scene = Scene::start().await;
    let [a] = scene.instances_with(tagged).await;
    all_read(&[&a], 1, Some(10)).await;
    scene.redis(&["SAVE"]).await;
    scene.shop.set(1, 11);
    a.invalidate_tag("tens:0").await.unwrap();
    a.cut().await;
    scene.fleet.redis.kill();
    scene.fleet.redis.restart().await.unwrap();
    assert!(scene.is_filled(1).await);
    let [b] = scene.instances_with(tagged).await;
    all_read(&[&b], 1, Some(11)).await;
}

#[tokio::test]
async fn what_a_lagging_replica_gives_ends_with_the_tags_hold() {
    let scene = Scene::start().await;
    let [a, b] = scene.instances_with(tagged).await;
    let write = async { Ok::<_, ()>(price(&b, 1).await) };
    assert_eq!(a.update_tag("tens:0", write).await.unwrap(), Ok(Some(10)));
    a.cut().await;
    all_read(&[&b], 1, Some(10)).await;
    scene.shop.set(1, 11);
    scene.advance(SETTLE + MARGIN);
    all_read(&[&b], 1, Some(11)).await;
}

#[tokio::test]
async fn a_loader_is_told_that_a_tag_is_held() {
    struct SaysIfHeld;
    impl Loader<u32, u32> for SaysIfHeld {
        async fn load(&self, batch: Batch<u32>) -> Result<Rows<u32, u32>, BoxError> {
            Ok(vec![(batch.keys[0], Ok(batch.held.into()))])
        }
    }
    let scene = Scene::start().await;
    let a = scene
        .instance(|it| it, |it| tagged(it).loader(SaysIfHeld))
        .await;
    assert_eq!(price(&a, 1).await, Some(0));
    a.invalidate_tag("tens:0").await.unwrap();
    assert_eq!(price(&a, 1).await, Some(1));
}

#[tokio::test]
async fn a_tag_covers_every_shard() {
    let (cluster, shop) = (Cluster::start(3).await.unwrap(), Shop::with(0..200));
    let mut caches = Vec::new();
    for _ in 0..2 {
        let wall = Seawall::builder().redis(cluster.url()).redis_timeout(LONG);
        let prices = shop.finish(tagged(patient(&wall.connect().await.unwrap())));
        prices.get_many(0..200).await.unwrap();
        caches.push(prices);
    }
    (0..200).for_each(|id| shop.set(id, 1));
    caches[0].invalidate_tag("odd:1").await.unwrap();
    until("it arrives", || async { caches[1].get_local(&1).is_none() }).await;
    for prices in caches {
        for (id, found) in (0..).zip(prices.get_many(0..200).await.unwrap()) {
            assert_eq!(*found.unwrap(), if id % 2 == 1 { 1 } else { id * 10 });
        }
    }
}
