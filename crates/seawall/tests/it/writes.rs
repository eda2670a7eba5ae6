//! Write-through and the version check.

use crate::{
    scene::{Scene, all_read, soon, stalled_read, with_stale},
    shop::{Shop, alone, patient},
};
use parking_lot::Mutex;
use seawall::{
    Batch, BoxError, ErrorKind, Loader, Mode, Origin, Rows, Source, Versioned, testing::Clock,
};
use std::{convert::Infallible, sync::Arc, time::Duration};

async fn set(shop: Shop, id: u32, price: u32) -> Result<(), Infallible> {
    shop.set(id, price);
    Ok(())
}

/// Each price is its own version.
fn versioned(prices: &seawall::Cache<u32, u32>, shop: &Shop) -> Versioned<u32, u32> {
    let shop = shop.clone();
    prices.versioned(|price| *price, move |ids| shop.clone().query(ids))
}

#[tokio::test]
async fn a_write_through_leaves_the_new_value_cached_for_the_fleet() {
    let scene = Scene::start().await;
    let [a, b] = scene.instances().await;
    all_read(&[&a, &b], 1, Some(10)).await;
    let written = a.write_through(&1, set(scene.shop.clone(), 1, 11)).await;
    assert_eq!(written.unwrap().value.unwrap().value, Some(11.into()));
    let queries = scene.shop.queries().len();
    all_read(&[&a, &b], 1, Some(11)).await;
    assert_eq!(scene.shop.queries().len(), queries);
}

#[tokio::test]
async fn of_two_writers_the_one_that_committed_first_is_not_cached_last() {
    let scene = Scene::start().await;
    let [a, b] = scene.instances().await;
    let mut stall = scene.shop.stall_next_query();
    let (slow, write) = ((*a).clone(), set(scene.shop.clone(), 1, 11));
    let slow = tokio::spawn(async move { slow.write_through(&1, write).await });
    soon(stall.reached()).await;
    let write = set(scene.shop.clone(), 1, 12);
    soon(b.write_through(&1, write)).await.unwrap();
    drop(stall);
    soon(slow).await.unwrap().unwrap();
    all_read(&[&a, &b], 1, Some(12)).await;
}

#[tokio::test]
async fn a_write_that_the_budget_has_no_room_for_is_not_run() {
    let (shop, clock) = (Shop::with(1..=2), Clock::new());
    let origin = Origin::builder("shop").max_queries(1).build().unwrap();
    let builder = patient(&alone(&clock).await).origin(&origin);
    let prices = shop.finish(builder.deadline(Duration::from_secs(600)));
    let _busy = stalled_read(&shop, &prices, 1).await;
    let pass_the_deadline = async { clock.advance(Duration::from_secs(601)) };
    let write = prices.write_through(&2, set(shop.clone(), 2, 21));
    let (refused, ()) = soon(async { tokio::join!(biased; write, pass_the_deadline) }).await;
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::Overloaded);
    assert_eq!(shop.query(vec![2]).await.unwrap(), [(2, 20)]);
}

#[tokio::test]
async fn a_version_check_sees_writes_that_nobody_invalidated() {
    let scene = Scene::start().await;
    let [a] = scene.instances().await;
    let checked = versioned(&a, &scene.shop);
    checked.lookup_many((1..=100).chain([200])).await;
    scene.shop.set(1, 11);
    scene.shop.set(200, 2000);

    let before = scene.shop.queries().len();
    let answers = checked.lookup_many((1..=99).chain([200])).await;
    let answers: Vec<_> = answers.into_iter().map(Result::unwrap).collect();
    let seen = |at: usize| (*answers[at].value.clone().unwrap(), answers[at].source);
    assert_eq!(seen(0), (11, Source::Origin));
    assert_eq!(seen(1), (20, Source::Local));
    assert_eq!(seen(99), (2000, Source::Origin));
    // One check of them all, and the loads of the two that changed.
    assert!(scene.shop.queries().len() - before <= 3);
}

#[tokio::test]
async fn a_read_does_not_share_a_check_that_began_before_it() {
    let shop = Shop::with([1]);
    let checked = versioned(&shop.cache(&alone(&Clock::new()).await), &shop);
    checked.get(&1).await.unwrap();
    let (mut stall, early) = (shop.stall_next_query(), checked.clone());
    tokio::spawn(async move { early.get(&1).await });
    soon(stall.reached()).await;
    shop.set(1, 11);
    let (late, ()) = tokio::join!(biased; checked.get(&1), async { drop(stall) });
    assert_eq!(late.unwrap(), Some(11.into()));
}

#[tokio::test]
async fn a_version_that_cannot_be_checked_is_an_error() {
    let shop = Shop::with([1]);
    let builder = with_stale(patient(&alone(&Clock::new()).await));
    let prices = shop.finish(builder.fallback(|_| 0));
    let checked = versioned(&prices, &shop);
    checked.get(&1).await.unwrap();
    shop.set_down(true);
    for id in [1, 2] {
        let error = checked.get(&id).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Origin);
    }
    prices.set_mode(Mode::CacheOnly).await;
    let error = checked.get(&1).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Overloaded);
}

#[tokio::test]
async fn a_versioned_read_never_loads_from_a_replica() {
    struct WithReplica(Arc<Mutex<u32>>);
    impl Loader<u32, u32> for WithReplica {
        async fn load(&self, batch: Batch<u32>) -> Result<Rows<u32, u32>, BoxError> {
            Ok(vec![(1, Ok(if batch.held { *self.0.lock() } else { 10 }))])
        }
    }
    let primary = Arc::new(Mutex::new(11));
    let prices = patient(&alone(&Clock::new()).await).loader(WithReplica(primary.clone()));
    let versions = move |_| std::future::ready(Ok::<_, Infallible>([(1, *primary.lock())]));
    let checked = prices.versioned(|price| *price, versions);
    assert_eq!(checked.get(&1).await.unwrap(), Some(11.into()));
}
