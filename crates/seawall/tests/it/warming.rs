//! Loading keys before they are read.

use crate::gate::{Gate, narrow};
use crate::scene::*;
use crate::shop::{Shop, alone, patient, price};
use seawall::{ErrorKind, Mode, Source, testing::Clock};
use std::collections::HashSet;

#[tokio::test]
async fn warm_fills_redis_once_and_each_key_has_its_own_jitter() {
    let scene = Scene::start().await;
    let [a, b] = scene.instances_with(|it| it.jitter(0.2)).await;
    for instance in [&a, &b] {
        let warmed = instance.warm(0..=100).await.unwrap();
        assert_eq!((warmed.values, warmed.absent, warmed.failed), (100, 1, 0));
    }
    assert_eq!(
        (scene.shop.queries().concat().len(), a.stats().reads.total()),
        (101, 0)
    );
    let answers = b.lookup_many(1..=100).await.into_iter();
    let lives: HashSet<_> = answers.map(|it| it.unwrap().fresh_for.as_secs()).collect();
    assert!(lives.len() > 90);
}

#[tokio::test]
async fn warm_never_overwrites_a_newer_write() {
    let scene = Scene::start().await;
    let [a, b] = scene.instances().await;
    let mut stall = scene.shop.stall_next_query();
    let write = async {
        stall.reached().await;
        scene.shop.set(1, 11);
        scene.del(1).await;
        assert_eq!(price(&b, 1).await, Some(11));
        drop(stall);
    };
    soon(async { tokio::join!(a.warm(1..=2), write) })
        .await
        .0
        .unwrap();
    all_read(&[&a, &b], 1, Some(11)).await;
    assert_eq!(b.lookup(&2).await.unwrap().source, Source::Redis);
}

#[tokio::test]
async fn warm_leaves_half_of_the_budget_to_readers() {
    let (shop, gate) = (Shop::with(0..50), Gate::default());
    let origin = narrow(8).build().unwrap();
    let cache = gate.before(&shop, patient(&alone(&Clock::new()).await).origin(&origin));
    gate.close();
    let open = async {
        gate.holds(4).await;
        gate.open();
    };
    assert_eq!(tokio::join!(cache.warm(0..50), open).0.unwrap().values, 50);
    assert_eq!(gate.peak(), 4);
}

#[tokio::test]
async fn a_bad_key_does_not_stop_warming() {
    let load = |id| async move {
        if id == 3 {
            Err("a bad row")
        } else {
            Ok(Some(id))
        }
    };
    let cache = patient(&alone(&Clock::new()).await).load(load);
    let warmed = cache.warm(0..100).await.unwrap();
    assert_eq!((warmed.values, warmed.failed), (99, 1));
    assert_eq!(cache.warm([3]).await.unwrap_err().kind(), ErrorKind::Origin);
}

#[tokio::test]
async fn warm_fails_if_the_origin_or_redis_is_away_or_the_mode_is_not_normal() {
    let scene = Scene::start().await;
    let [a] = scene.instances_with(|it| it.fallback(|_| 0)).await;
    let failure = async || soon(a.warm(0..u32::MAX)).await.unwrap_err().kind();
    scene.shop.set_down(true);
    assert_eq!(failure().await, ErrorKind::Origin);
    a.cut().await;
    assert_eq!(failure().await, ErrorKind::Overloaded);
    a.set_mode(Mode::Bypass).await;
    assert_eq!(failure().await, ErrorKind::Invalid);
}
