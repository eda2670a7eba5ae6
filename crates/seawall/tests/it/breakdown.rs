//! A hot key's expiry: refresh ahead, `stale_while_refresh`, the soft timeout and pinned keys.

use crate::gate::{Gate, narrow, queued};
use crate::scene::*;
use crate::shop::{LONG, Prices, Shop, alone, patient, price};
use seawall::{Source, testing::Clock};
use seawall_rig::until;
use std::time::Duration;

async fn has_in_memory(cache: &Prices, id: u32, price: u32) {
    let has = || async { cache.get_local(&id) == Some(Some(price.into())) };
    until("the price is in memory", has).await;
}

#[tokio::test]
async fn a_read_in_the_last_tenth_refreshes_and_does_not_wait() {
    let (shop, clock) = (Shop::with([1]), Clock::new());
    let cache = shop.cache(&alone(&clock).await);
    price(&cache, 1).await;
    shop.set(1, 11);
    clock.advance(TTL * 9 / 10);
    let mut stall = shop.stall_next_query();
    assert_eq!(soon(price(&cache, 1)).await, Some(10));
    soon(stall.reached()).await;
    assert_eq!(soon(price(&cache, 1)).await, Some(10));
    drop(stall);
    has_in_memory(&cache, 1, 11).await;
    assert_eq!(shop.queries().len(), 2);
}

#[tokio::test]
async fn stale_while_refresh_answers_at_once_and_the_fleet_loads_once() {
    let scene = Scene::start().await;
    let [a, b] = scene.instances_with(|it| it.stale_while_refresh(TTL)).await;
    price(&a, 1).await;
    scene.shop.set(1, 11);
    scene.advance(TTL + MARGIN);
    let mut stall = scene.shop.stall_next_query();
    assert_eq!(soon(a.lookup(&1)).await.unwrap().source, Source::Stale);
    soon(stall.reached()).await;
    let answer = soon(b.lookup(&1)).await.unwrap();
    assert_eq!(
        (answer.value, answer.source),
        (Some(10.into()), Source::Stale)
    );
    drop(stall);
    until("it is reloaded", || async {
        price(&b, 1).await == Some(11)
    })
    .await;
    assert_eq!(scene.shop.queries().len(), 2);

    scene.advance(TTL * 2);
    assert_eq!(b.lookup(&1).await.unwrap().source, Source::Origin);
}

#[tokio::test]
async fn the_soft_timeout_answers_stale_and_lets_the_load_finish() {
    let scene = Scene::start().await;
    let [a] = scene
        .instances_with(|it| with_stale(it).soft_timeout(LONG / 2))
        .await;
    price(&a, 1).await;
    scene.shop.set(1, 11);
    scene.advance(TTL);
    let Stalled { read, stall } = stalled_read(&scene.shop, &a, 1).await;
    let no_copy = stalled_read(&scene.shop, &a, 2).await;
    scene.advance(LONG / 2);
    assert_eq!(soon(read).await.unwrap().unwrap().source, Source::Stale);
    assert_eq!(no_copy.finish().await.unwrap().source, Source::Origin);
    drop(stall);
    has_in_memory(&a, 1, 11).await;
    assert_eq!(scene.shop.queries(), [[1], [1], [2]]);
}

#[tokio::test]
async fn pinned_keys_are_loaded_refreshed_and_reloaded_without_a_read() {
    let scene = Scene::start().await;
    let fleet: [_; 2] = scene.instances_with(|it| it.pinned([1])).await;
    // No hit, which could start a refresh by itself.
    let loaded = async |queries| {
        until("the key is loaded", || async {
            let entries = fleet.iter().map(|it| it.stats().local_entries);
            scene.shop.queries().len() == queries && entries.sum::<u64>() == 2
        })
        .await;
    };
    loaded(1).await;
    scene.advance(TTL - LONG);
    loaded(2).await;
    until("it is filled", || async {
        scene.header(1).await.token == "-"
    })
    .await;

    scene.shop.set(1, 11);
    scene.del(1).await;
    loaded(3).await;
    for instance in &fleet {
        has_in_memory(instance, 1, 11).await;
    }
}

#[tokio::test]
async fn a_pinned_key_is_never_evicted() {
    let shop = Shop::with(0..2000);
    let builder = patient(&alone(&Clock::new()).await).local_bytes(10_000);
    let cache = shop.finish(builder.pinned([0]));
    until("it is loaded", || async {
        cache.stats().local_entries == 1
    })
    .await;
    for id in 1..2000 {
        cache.get_many([id; 2]).await.unwrap();
        cache.get_local(&id);
    }
    assert!(cache.stats().local_evictions > 1000);
    assert!(cache.get_local(&0).is_some());
    assert_eq!(
        shop.queries()
            .concat()
            .iter()
            .filter(|id| **id == 0)
            .count(),
        1
    );
}

#[tokio::test]
async fn more_pinned_keys_than_the_queue_holds_leave_room_for_readers() {
    let (shop, gate) = (Shop::with(0..=100), Gate::default());
    let origin = narrow(1).queue(20).build().unwrap();
    let builder = patient(&alone(&Clock::new()).await).origin(&origin);
    gate.close();
    // A short `local_ttl` makes passes over the pinned keys frequent.
    let cache = gate.before(
        &shop,
        builder.local_ttl(Duration::from_secs(1)).pinned(1..=50),
    );
    gate.holds(1).await;
    until("pinned keys are shed", || async {
        origin.stats().refused >= 80
    })
    .await;
    assert_eq!(origin.stats().queued, 10);
    let read = spawn_read(&cache, 100);
    queued(&origin, 1, 11).await;
    gate.open();
    assert_eq!(price_of(read).await, Some(1000));
    until("all are loaded", || async {
        cache.stats().local_entries == 51
    })
    .await;
}
