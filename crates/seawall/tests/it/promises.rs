//! One test for each promise in `docs/promises.md`.

use crate::gate::{Gate, narrow, queued};
use crate::scene::*;
use crate::shop::{Prices, alone, price};
use futures_util::future::join_all;
use seawall::{ErrorKind, Mode, Source};
use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
};

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn own_writes() {
    let scene = Scene::start().await;
    let [connected, cut_off] = scene.instances().await;
    cut_off.cut().await;
    let local = scene.shop.cache(&alone(&scene.fleet.clock).await);

    for (id, cache, writes) in [(1, &*connected, 200), (2, &local, 200), (3, &*cut_off, 15)] {
        // The latest price whose invalidation has returned.
        let (floor, last) = (Arc::new(AtomicU32::new(0)), 100 + writes);
        let reader = |(cache, floor): (Prices, Arc<AtomicU32>)| async move {
            while floor.load(SeqCst) < last {
                let known = floor.load(SeqCst);
                assert!(price(&cache, id).await >= Some(known));
                tokio::task::yield_now().await;
            }
        };
        let readers = [(); 3].map(|()| tokio::spawn(reader((cache.clone(), floor.clone()))));
        for cost in 101..=last {
            let write = async {
                scene.shop.set(id, cost);
                Ok::<_, Infallible>(())
            };
            if cost % 2 == 0 {
                cache.update(&id, write).await.unwrap();
            } else {
                write.await.unwrap();
                cache.invalidate(&id).await;
            }
            floor.store(cost, SeqCst);
            assert_eq!(price(cache, id).await, Some(cost));
        }
        futures_util::future::try_join_all(readers).await.unwrap();
    }
}

#[tokio::test]
async fn others_writes() {
    let scene = Scene::start().await;
    let [writer, pushed, deaf] = scene.instances().await;
    for (id, plain_del) in [(1, false), (2, true)] {
        all_read(&[&pushed, &deaf], id, Some(id * 10)).await;
        deaf.link.hold_replies();
        scene.shop.set(id, 1);
        match plain_del {
            true => scene.del(id).await,
            false => _ = writer.invalidate(&id).await,
        }
        all_read(&[&pushed], id, Some(1)).await;

        assert_eq!(price(&deaf, id).await, Some(id * 10));
        scene.advance(LOCAL_TTL);
        assert_eq!(deaf.get_local(&id), None);
        deaf.link.release_replies();
        all_read(&[&deaf], id, Some(1)).await;
    }
}

#[tokio::test]
async fn ceiling() {
    let scene = Scene::start().await;
    let [a, b] = scene
        .instances_with(|cache| with_stale(cache).local_ttl(TTL * 9))
        .await;
    // The TTL runs from the start of the load, and reading a copy does not start it again.
    let slow = stalled_read(&scene.shop, &a, 1).await;
    scene.shop.set(1, 11);
    scene.advance(TTL / 4);
    slow.finish().await.unwrap();
    scene.advance(TTL / 2);
    for instance in [&a, &b] {
        let answer = instance.lookup(&1).await.unwrap();
        assert_eq!(answer.value.as_deref(), Some(&10));
        assert!(answer.age >= TTL * 3 / 4 && answer.fresh_for <= TTL / 4);
    }
    scene.advance(TTL / 4);
    assert_eq!((a.get_local(&1), b.get_local(&1)), (None, None));
    all_read(&[&b, &a], 1, Some(11)).await;

    // A process with a shorter TTL keeps to its own.
    let [hasty] = scene.instances_with(|cache| cache.ttl(TTL / 10)).await;
    scene.shop.set(1, 12);
    scene.advance(TTL / 10);
    all_read(&[&hasty], 1, Some(12)).await;
}

#[tokio::test]
async fn stale_is_honest() {
    let scene = Scene::start().await;
    let [a] = scene
        .instances_with(|cache| cache.stale_if_error(TTL))
        .await;
    let [strict] = scene
        .instances_with(|cache| cache.stale_if_error(std::time::Duration::ZERO))
        .await;
    a.get_many(1..=4).await.unwrap();
    scene.advance(TTL * 3 / 2);
    scene.shop.set_down(true);

    let answer = a.lookup(&1).await.unwrap();
    assert_eq!((answer.source, answer.is_fresh()), (Source::Stale, false));
    assert!(answer.age >= TTL * 3 / 2 && answer.fresh_for.is_zero());
    assert!(strict.get(&2).await.is_err());
    a.invalidate(&3).await;
    assert!(a.get(&3).await.is_err());
    // A failed load does not make the copy last longer.
    scene.advance(TTL / 2);
    assert!(a.get(&1).await.is_err() && a.get(&4).await.is_err());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn one_load() {
    let scene = Scene::start().await;
    let fleet: [_; 4] = scene.instances().await;
    let stampede = async |id, expected| {
        let before = scene.shop.queries().len();
        let readers = fleet.iter().cycle().take(400).map(|it| spawn_read(it, id));
        let readers: Vec<_> = readers.map(price_of).collect();
        assert_eq!(join_all(readers).await, [expected; 400]);
        scene.shop.queries().len() - before
    };
    assert_eq!(stampede(1, Some(10)).await, 1, "a cold key");
    assert_eq!(stampede(404, None).await, 1, "an absent key");
    scene.advance(TTL);
    assert_eq!(stampede(1, Some(10)).await, 1, "an expired key");
    fleet[0].invalidate(&1).await;
    join_all(fleet.iter().map(Instance::catch_up)).await;
    assert_eq!(stampede(1, Some(10)).await, 1, "an invalidated key");
    join_all(fleet.iter().map(Instance::cut)).await;
    assert_eq!(
        stampede(2, Some(20)).await,
        4,
        "one a process without Redis"
    );
}

#[tokio::test]
async fn budget() {
    let (scene, gate) = (Scene::start().await, Gate::default());
    let mut fleet = Vec::new();
    for _ in 0..3 {
        let origin = narrow(8).fleet_max_queries(6).build().unwrap();
        let cache = |it: seawall::CacheBuilder<_, _>| gate.before(&scene.shop, it.origin(&origin));
        fleet.push((scene.instance(|wall| wall, cache).await, origin));
    }
    let counted = || async { fleet.iter().all(|(_, it)| it.stats().instances == 3) };
    seawall_rig::until("each has seen the others", counted).await;

    for (first, redis_is_away) in [(1, false), (31, true)] {
        gate.close();
        let mut reads = Vec::new();
        for ((instance, origin), first) in fleet.iter().zip((first..).step_by(10)) {
            if redis_is_away {
                instance.cut().await;
            }
            reads.extend((first..first + 10).map(|id| (id, spawn_read(instance, id))));
            queued(origin, 2, 8).await;
        }
        gate.holds(6).await;
        gate.open();
        for (id, read) in reads {
            assert_eq!(price_of(read).await, Some(id * 10));
        }
        assert_eq!(gate.peak(), 6);
    }
}

#[tokio::test]
async fn absent_is_real() {
    let scene = Scene::start().await;
    let [a] = scene.instances_with(with_stale).await;
    let kind = async |id| a.get(&id).await.unwrap_err().kind();
    assert_eq!(price(&a, 404).await, None);
    assert_eq!(scene.shop.queries(), [[404]]);

    let late = stalled_read(&scene.shop, &a, 1).await;
    scene.advance(DEADLINE);
    assert_eq!(
        soon(late.read).await.unwrap().unwrap_err().kind(),
        ErrorKind::Timeout
    );
    // An expired "no such key" is not served stale.
    scene.shop.set_down(true);
    assert_eq!(
        (kind(2).await, kind(404).await),
        (ErrorKind::Origin, ErrorKind::Origin)
    );
    a.set_mode(Mode::CacheOnly).await;
    assert_eq!(kind(3).await, ErrorKind::Overloaded);
    a.wall.close().await.unwrap();
    assert_eq!(kind(4).await, ErrorKind::Closed);
}
