//! The key filter, in lanes and strict.

use crate::gate::{Gate, narrow, queued};
use crate::scene::*;
use crate::shop::{LONG, Prices, Shop, alone, patient, price};
use seawall::{CacheBuilder, ErrorKind, Filter, Source, testing::Clock};
use seawall_rig::until;
use std::{convert::Infallible, future::ready, time::Duration};

type Builder = CacheBuilder<u32, u32>;

const STREAM: &str = "seawall:inserts:price";

/// With no `settle`, which a strict filter's build would wait out, and so no holds.
fn filtered(builder: Builder, filter: Filter, shop: &Shop) -> Builder {
    let shop = shop.clone();
    let page = move |after, limit| ready(Ok::<_, Infallible>(shop.ids(after, limit)));
    builder.settle(Duration::ZERO).filter(filter, page)
}

async fn built(cache: &Prices, times: u64) {
    let done = || async { cache.stats().filter.is_some_and(|it| it.builds >= times) };
    until("the filter is built", done).await;
}

async fn answering(cache: &Prices) {
    let answers = || async { cache.stats().filter.is_some_and(|it| it.answering) };
    until("the filter answers", answers).await;
}

async fn strict_pair(scene: &Scene) -> [Instance; 2] {
    let pair = scene
        .instances_with(|it| filtered(it, Filter::Strict, &scene.shop))
        .await;
    for instance in &pair {
        answering(instance).await;
    }
    pair
}

async fn insert(shop: &Shop, cache: &Prices, id: u32) {
    shop.set(id, 7);
    cache.invalidate(&id).await;
}

async fn finds(cache: &Prices, id: u32) {
    until("it finds the row", || async {
        price(cache, id).await == Some(7)
    })
    .await;
}

#[tokio::test]
async fn lanes_find_a_row_that_was_inserted_behind_the_filters_back() {
    let shop = Shop::with(1..=100);
    let cache = shop.finish(filtered(
        patient(&alone(&Clock::new()).await),
        Filter::Lanes,
        &shop,
    ));
    built(&cache, 1).await;
    shop.set(200, 7);
    assert_eq!(price(&cache, 200).await, Some(7));
    assert_eq!(cache.stats().filter.unwrap().keys, 101);
}

#[tokio::test]
async fn unknown_keys_get_a_quarter_of_the_queries_and_are_shed_first() {
    let (shop, gate) = (Shop::with(1..=100), Gate::default());
    let origin = narrow(8).queue(10).build().unwrap();
    let builder = patient(&alone(&Clock::new()).await).origin(&origin);
    let cache = gate.before(&shop, filtered(builder, Filter::Lanes, &shop));
    built(&cache, 1).await;
    gate.close();
    let mut unknown = Vec::new();
    for (id, count) in (1000..).zip(1..=7) {
        unknown.push(spawn_read(&cache, id));
        queued(&origin, count.min(2), count.saturating_sub(2)).await;
    }
    assert_eq!(
        soon(cache.get(&2000)).await.unwrap_err().kind(),
        ErrorKind::Overloaded
    );

    let known = spawn_read(&cache, 1);
    gate.holds(3).await;
    gate.open();
    assert_eq!(price_of(known).await, Some(10));
    for read in unknown {
        assert_eq!(price_of(read).await, None);
    }
}

#[tokio::test]
async fn strict_answers_with_no_query_and_learns_of_another_process_insert() {
    let scene = Scene::start().await;
    let [a, b] = strict_pair(&scene).await;
    for answer in b.lookup_many(200..300).await {
        let answer = answer.unwrap();
        assert_eq!((answer.value, answer.source), (None, Source::Filter));
    }
    assert!(scene.shop.queries().is_empty() && scene.record(200).await.is_none());

    insert(&scene.shop, &a, 200).await;
    finds(&b, 200).await;
    insert(&scene.shop, &a, 201).await;
    assert_eq!(price(&a, 201).await, Some(7));
    assert_eq!(b.stats().filter.unwrap().builds, 1);
}

#[tokio::test]
async fn an_insert_made_while_redis_is_away_is_announced_when_it_returns() {
    let scene = Scene::start().await;
    let [a, b] = strict_pair(&scene).await;
    a.cut().await;
    insert(&scene.shop, &a, 200).await;
    assert_eq!(price(&a, 200).await, Some(7));
    a.heal().await;
    finds(&b, 200).await;
}

#[tokio::test]
async fn a_strict_filter_that_lags_the_stream_uses_lanes() {
    let scene = Scene::start().await;
    let [a, b] = strict_pair(&scene).await;
    b.cut().await;
    insert(&scene.shop, &a, 200).await;
    scene.advance(LOCAL_TTL);
    assert_eq!(price(&b, 200).await, Some(7));
    assert_eq!(b.lookup(&201).await.unwrap().source, Source::Origin);
    b.heal().await;
    answering(&b).await;
}

#[tokio::test]
async fn a_gap_in_the_stream_rebuilds_the_filter() {
    for loss in [&["XTRIM", STREAM, "MAXLEN", "1"][..], &["DEL", STREAM]] {
        let scene = Scene::start().await;
        let [a, b] = strict_pair(&scene).await;
        b.cut().await;
        insert(&scene.shop, &a, 200).await;
        insert(&scene.shop, &a, 201).await;
        scene.redis(loss).await;
        scene.advance(LOCAL_TTL);
        b.heal().await;
        answering(&b).await;
        assert_eq!(price(&b, 200).await, Some(7), "{loss:?}");
    }
}

#[tokio::test]
async fn after_a_clear_strict_knows_the_rows_of_a_bulk_insert() {
    let scene = Scene::start().await;
    let [a, b] = strict_pair(&scene).await;
    scene.shop.set(200, 7);
    a.clear().await;
    assert_eq!(price(&a, 200).await, Some(7));
    built(&b, 2).await;
}

#[tokio::test]
async fn reads_do_not_wait_for_a_build_and_an_insert_during_it_is_kept() {
    let (shop, gate) = (Shop::with(1..=100), Gate::default());
    let (listed, pages) = (shop.clone(), gate.clone());
    let page = move |after, limit| {
        pages
            .clone()
            .pass(ready(Ok::<_, Infallible>(listed.ids(after, limit))))
    };
    gate.close();
    let builder = patient(&alone(&Clock::new()).await).settle(Duration::ZERO);
    let cache = shop.finish(builder.filter(Filter::Strict, page));
    gate.holds(1).await;
    assert_eq!(soon(price(&cache, 1)).await, Some(10));

    // The pages have passed this key.
    insert(&shop, &cache, 0).await;
    gate.open();
    answering(&cache).await;
    assert_eq!(price(&cache, 0).await, Some(7));
}

#[tokio::test]
async fn a_table_that_overfills_the_first_filter_gets_a_larger_one() {
    const LAST: u32 = 1_110_000;
    let page = |after: Option<u32>, limit| {
        ready(Ok::<_, Infallible>(
            (after.unwrap_or(0) + 1..=LAST).take(limit).collect(),
        ))
    };
    let builder = patient(&alone(&Clock::new()).await).settle(Duration::ZERO);
    let cache = Shop::with([LAST]).finish(builder.filter(Filter::Strict, page));
    answering(&cache).await;
    assert_eq!(price(&cache, LAST).await, Some(LAST * 10));
    cache.get_many(LAST + 1..LAST + 5001).await.unwrap();
    assert!(cache.stats().reads.filter > 4900, "about 1 % get through");
}

#[tokio::test]
async fn the_filter_is_rebuilt_once_many_rows_have_gone() {
    let (shop, clock) = (Shop::with(1..=1000), Clock::new());
    let cache = shop.finish(filtered(
        patient(&alone(&clock).await),
        Filter::Strict,
        &shop,
    ));
    answering(&cache).await;
    (1..=200).for_each(|id| shop.remove(id));
    cache.get_many(1..200).await.unwrap();
    clock.advance(LONG);
    built(&cache, 2).await;
    assert_eq!(cache.lookup(&200).await.unwrap().source, Source::Filter);
}
