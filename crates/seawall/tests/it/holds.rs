//! The Hold rule: what is loaded around a write ends with the write's hold.
//!
//! A replica that lags is a shop whose price changes some time after the invalidation.

use crate::scene::*;
use crate::shop::{Prices, Shop, alone, patient, price};
use futures_util::poll;
use seawall::{Batch, BoxError, ErrorKind, Invalidation, Loader, Rows, testing::Clock};
use seawall_rig::until;
use std::{convert::Infallible, future::pending, time::Duration};
use tokio::{sync::oneshot, task::JoinHandle};

/// An `update` of key 1 whose write has begun, and never ends.
async fn endless_update(cache: &Prices) -> JoinHandle<Result<(), Infallible>> {
    let (cache, (tell, begun)) = (cache.clone(), oneshot::channel());
    let write = async {
        tell.send(()).unwrap();
        pending().await
    };
    let update = tokio::spawn(async move { cache.update(&1, write).await });
    begun.await.unwrap();
    update
}

#[tokio::test]
async fn a_row_from_a_lagging_replica_ends_with_the_hold_though_the_writer_is_dead() {
    let scene = Scene::start().await;
    let [writer, b, c] = scene.instances().await;
    writer.invalidate(&1).await;
    writer.cut().await;
    all_read(&[&b, &c], 1, Some(10)).await;
    assert_eq!(scene.shop.queries().len(), 1, "a held key is still cached");
    let life: u128 = scene.fleet.redis.cmd(&["PTTL", "price:1"]).await;
    assert!(life <= SETTLE.as_millis() + MARGIN.as_millis());

    scene.shop.set(1, 11);
    scene.advance(SETTLE + MARGIN);
    all_read(&[&b, &c], 1, Some(11)).await;
}

#[tokio::test]
async fn without_redis_a_row_from_a_lagging_replica_ends_with_the_hold() {
    let scene = Scene::start().await;
    let [cut_off] = scene.instances().await;
    cut_off.cut().await;
    let local = scene.shop.cache(&alone(&scene.fleet.clock).await);
    for (id, cache) in [(1, &local), (2, &*cut_off)] {
        cache.invalidate(&id).await;
        assert_eq!(price(cache, id).await, Some(id * 10));
        scene.shop.set(id, 1);
        scene.advance(SETTLE);
        assert_eq!(price(cache, id).await, Some(1));
    }
}

#[tokio::test]
async fn a_writer_that_dies_after_its_commit_leaves_a_hold() {
    let scene = Scene::start().await;
    let [writer, b] = scene.instances().await;
    price(&b, 1).await;
    let _update = endless_update(&writer).await;
    all_read(&[&b], 1, Some(10)).await;
    scene.shop.set(1, 11);
    writer.cut().await;

    scene.advance(HOLD + MARGIN);
    all_read(&[&b], 1, Some(11)).await;
}

#[tokio::test]
async fn another_writers_invalidation_keeps_the_longer_hold() {
    let scene = Scene::start().await;
    let [writer, b] = scene.instances().await;
    let _update = endless_update(&writer).await;
    writer.cut().await;
    b.invalidate(&1).await;
    all_read(&[&b], 1, Some(10)).await;

    // B's own write reaches the replica, and shows when B's hold ends.
    scene.shop.set(1, 11);
    scene.advance(SETTLE + MARGIN);
    all_read(&[&b], 1, Some(11)).await;
    // The other writer's last act.
    scene.shop.set(1, 12);
    scene.advance(HOLD - SETTLE);
    all_read(&[&b], 1, Some(12)).await;
}

#[tokio::test]
async fn a_long_update_renews_its_hold() {
    let scene = Scene::start().await;
    let [writer, b] = scene.instances().await;
    let _update = endless_update(&writer).await;
    for _ in 0..4 {
        let before = scene.header(1).await.holds;
        scene.advance(HOLD / 2);
        until("it is renewed", || async {
            scene.header(1).await.holds != before
        })
        .await;
    }
    all_read(&[&b], 1, Some(10)).await;
    scene.shop.set(1, 11);
    writer.cut().await;
    scene.advance(HOLD + MARGIN);
    all_read(&[&b], 1, Some(11)).await;
}

#[tokio::test]
async fn an_update_that_succeeds_ends_its_long_hold() {
    let scene = Scene::start().await;
    let [a] = scene.instances().await;
    a.update(&1, async { Ok::<_, Infallible>(()) })
        .await
        .unwrap();
    assert!(a.lookup(&1).await.unwrap().fresh_for <= SETTLE + MARGIN);
    scene.advance(SETTLE + MARGIN);
    assert!(a.lookup(&1).await.unwrap().fresh_for > TTL - MARGIN);
}

#[tokio::test]
async fn an_update_that_fails_panics_or_is_dropped_invalidates_and_keeps_its_hold() {
    for ending in ["fails", "panics", "is dropped"] {
        let scene = Scene::start().await;
        let [a, b] = scene.instances().await;
        let (cache, (tell, begun), (end, ended)) =
            (a.clone(), oneshot::channel(), oneshot::channel::<bool>());
        let write = async move {
            tell.send(()).unwrap();
            assert!(ended.await.unwrap(), "a bug in the write");
            Err::<(), _>("the commit's reply was lost")
        };
        let update = tokio::spawn(async move { cache.update(&1, write).await });
        begun.await.unwrap();
        all_read(&[&a, &b], 1, Some(10)).await;

        scene.shop.set(1, 11);
        match ending {
            "is dropped" => update.abort(),
            _ => end.send(ending == "fails").unwrap(),
        }
        assert!(!matches!(update.await, Ok(Ok(()))));
        assert_eq!(price(&a, 1).await, Some(11), "{ending}");
        a.heal().await;
        all_read(&[&b], 1, Some(11)).await;

        // The commit may land later still.
        scene.advance(SETTLE + MARGIN);
        all_read(&[&b], 1, Some(11)).await;
        scene.shop.set(1, 12);
        scene.advance(HOLD - SETTLE);
        all_read(&[&b, &a], 1, Some(12)).await;
    }
}

#[tokio::test]
async fn an_update_that_is_dropped_before_its_write_leaves_the_key_usable() {
    let scene = Scene::start().await;
    let [a] = scene.instances().await;
    let mut update = Box::pin(a.update(&1, pending::<Result<(), Infallible>>()));
    assert!(poll!(&mut update).is_pending());
    drop(update);
    a.heal().await;
    all_read(&[&a], 1, Some(10)).await;
    assert!(scene.is_filled(1).await);
}

#[tokio::test]
async fn any_process_may_release_a_hold() {
    let scene = Scene::start().await;
    let [a, b, c] = scene.instances().await;
    let id = a.hold(&1).await.to_string();
    all_read(&[&c], 1, Some(10)).await;
    scene.shop.set(1, 11);
    assert_eq!(
        b.release(&1, id.parse().unwrap()).await,
        Invalidation::Confirmed
    );
    all_read(&[&c], 1, Some(11)).await;
    scene.advance(SETTLE + MARGIN);
    assert!(c.lookup(&1).await.unwrap().fresh_for > TTL - MARGIN);
}

#[tokio::test]
async fn past_sixteen_holds_on_a_key_each_still_ends_what_was_loaded_under_it() {
    let scene = Scene::start().await;
    let fleet: [_; 3] = scene.instances().await;
    let mut random = fastrand::Rng::with_seed(7);
    // When each hold was due to end, as the record had it when the hold was new.
    let mut taken = Vec::new();
    for _ in 0..60 {
        scene.advance(Duration::from_millis(random.u64(1000..10_000)));
        fleet[random.usize(..3)].hold(&1).await;
        let holds = scene.header(1).await.holds;
        assert!(
            holds.len() <= 16 && holds.is_sorted_by_key(|hold| hold.1),
            "{holds:?}"
        );
        taken.push(holds.last().unwrap().1);
    }
    let ends: Vec<_> = scene
        .header(1)
        .await
        .holds
        .iter()
        .map(|hold| hold.1)
        .collect();
    let span = taken[59] - taken[0];
    for due in taken {
        let late = ends.iter().find_map(|end| end.checked_sub(due));
        assert!(
            late.is_some_and(|late| late <= span / 7),
            "{due} in {ends:?}"
        );
    }
}

#[tokio::test]
async fn what_was_loaded_during_a_hold_is_never_served_stale() {
    let scene = Scene::start().await;
    let [a, b] = scene.instances_with(with_stale).await;
    a.invalidate(&1).await;
    all_read(&[&a, &b], 1, Some(10)).await;
    a.cut().await;
    scene.advance(SETTLE + MARGIN);
    scene.shop.set_down(true);
    for instance in [&a, &b] {
        assert_eq!(
            instance.get(&1).await.unwrap_err().kind(),
            ErrorKind::Origin
        );
    }
}

/// Every price is 1 from the primary and 0 from the replica.
struct Routed;

impl Loader<u32, u32> for Routed {
    async fn load(&self, batch: Batch<u32>) -> Result<Rows<u32, u32>, BoxError> {
        Ok(batch
            .keys
            .iter()
            .map(|id| (*id, Ok(batch.held.into())))
            .collect())
    }
}

#[tokio::test]
async fn a_loader_learns_that_a_key_is_held() {
    let scene = Scene::start().await;
    let [writer] = scene.instances().await;
    let b = scene.instance(|wall| wall, |it| it.loader(Routed)).await;
    writer.invalidate(&1).await;
    assert_eq!((price(&b, 1).await, price(&b, 2).await), (Some(1), Some(0)));
    scene.advance(SETTLE + MARGIN);
    assert_eq!(price(&b, 1).await, Some(0));
}

#[tokio::test]
async fn without_redis_a_clear_holds_every_key() {
    let (clock, shop) = (Clock::new(), Shop::with([1]));
    let cache = shop.finish(patient(&alone(&clock).await));
    cache.clear().await;
    assert_eq!(price(&cache, 1).await, Some(10));
    shop.set(1, 11);
    clock.advance(SETTLE);
    assert_eq!(price(&cache, 1).await, Some(11));
}

#[tokio::test]
async fn a_hold_that_was_renewed_elsewhere_is_not_shortened_by_its_first_taker() {
    let scene = Scene::start().await;
    let [a, b, c] = scene.instances().await;
    let id = a.hold(&1).await;
    scene.advance(HOLD / 2);
    b.renew_hold(&1, id).await;
    a.invalidate(&1).await;

    scene.advance(HOLD / 2 + MARGIN);
    all_read(&[&c], 1, Some(10)).await;
    scene.shop.set(1, 11);
    scene.advance(HOLD / 2);
    all_read(&[&c], 1, Some(11)).await;
}

#[tokio::test]
async fn a_writers_own_fill_ends_with_its_hold_though_redis_has_lost_the_hold() {
    let scene = Scene::start().await;
    let [a, b] = scene.instances_with(with_stale).await;
    a.invalidate_many([1, 2]).await;
    scene.redis(&["DEL", "price:1", "price:2"]).await;
    a.get_many([1, 2]).await.unwrap();

    scene.shop.set(1, 11);
    scene.advance(SETTLE + MARGIN);
    all_read(&[&a, &b], 1, Some(11)).await;
    scene.shop.set_down(true);
    assert_eq!(b.get(&2).await.unwrap_err().kind(), ErrorKind::Origin);
}
