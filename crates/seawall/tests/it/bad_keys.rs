//! One bad key or row fails alone.

use crate::gate::queued;
use crate::scene::*;
use crate::shop::{LONG, Prices, Shop, alone, patient};
use seawall::{Batch, BoxError, Loader, Origin, Rows, Suspect, testing::Clock};
use std::error::Error;

/// How the keys that are bad spoil a query.
#[derive(Clone, Copy, Debug)]
enum Spoil {
    Error,
    Panic,
    Suspects,
    StrayRow,
    OwnRow,
    TwoRows,
}

struct Spoiled(Spoil, fn(u32) -> bool);

impl Loader<u32, u32> for Spoiled {
    async fn load(&self, Batch { keys, .. }: Batch<u32>) -> Result<Rows<u32, u32>, BoxError> {
        let (bad, good): (Vec<u32>, Vec<u32>) = keys.iter().partition(|id| self.1(**id));
        let exists = |id: &u32| id % 10 != 5;
        let mut rows: Rows<_, _> = good
            .into_iter()
            .filter(exists)
            .map(|id| (id, Ok(id)))
            .collect();
        for id in bad {
            match self.0 {
                Spoil::Error => return Err("a bad key".into()),
                Spoil::Panic => panic!("a bad key"),
                Spoil::Suspects => {
                    let suspect = |id: &u32| (*id, Err(Suspect("a bad key".into()).into()));
                    return Ok(keys.iter().map(suspect).collect());
                }
                Spoil::StrayRow => rows.push((id + 1000, Ok(0))),
                Spoil::OwnRow => rows.push((id, Err("a bad row".into()))),
                Spoil::TwoRows => rows.extend([(id, Ok(0)), (id, Ok(1))]),
            }
        }
        Ok(rows)
    }
}

/// Those of `ids` that fail. The others must be right.
async fn failures(cache: Prices, ids: std::ops::Range<u32>) -> Vec<u32> {
    let mut failed = Vec::new();
    for (id, answer) in ids.clone().zip(cache.lookup_many(ids).await) {
        match answer {
            Ok(answer) => assert_eq!(answer.value.map(|it| *it), (id % 10 != 5).then_some(id)),
            Err(error) => {
                assert!(!error.source().unwrap().is::<Suspect>());
                failed.push(id);
            }
        }
    }
    failed
}

#[tokio::test]
async fn the_rest_of_the_batch_is_answered() {
    use Spoil::*;
    for (spoil, most_queries) in [
        (Error, 42),
        (Panic, 42),
        (Suspects, 42),
        (StrayRow, 25),
        (OwnRow, 1),
        (TwoRows, 1),
    ] {
        let loader = Spoiled(spoil, |id| [0, 37, 70].contains(&id));
        let cache = patient(&alone(&Clock::new()).await).loader(loader);
        assert_eq!(
            failures(cache.clone(), 0..100).await,
            [0, 37, 70],
            "{spoil:?}"
        );
        assert!(cache.stats().origin_queries <= most_queries, "{spoil:?}");
    }
}

#[tokio::test]
async fn an_origin_that_is_down_is_not_searched() {
    let shop = Shop::default();
    shop.set_down(true);
    let cache = shop.cache(&alone(&Clock::new()).await);
    assert_eq!(failures(cache, 0..100).await.len(), 100);
    assert_eq!(shop.queries()[1..], [[0], [99]]);
}

#[tokio::test]
async fn a_flood_of_suspects_costs_a_bounded_search_and_opens_no_breaker() {
    let wall = alone(&Clock::new()).await;
    let cache = patient(&wall).loader(Spoiled(Spoil::Suspects, |_| true));
    assert_eq!(failures(cache.clone(), 0..600).await.len(), 600);
    assert_eq!(cache.stats().origin_queries, 6 * 49);
    assert!(!wall.stats().origins[0].breaker_open);
}

#[tokio::test]
async fn the_search_keeps_to_the_rate() {
    let clock = Clock::new();
    let origin = Origin::builder("shop")
        .rate(1.0 / LONG.as_secs_f64())
        .build()
        .unwrap();
    let builder = patient(&alone(&clock).await).origin(&origin);
    let cache = builder.loader(Spoiled(Spoil::Suspects, |id| id == 0));
    let search = tokio::spawn(failures(cache, 0..2));
    for queries in 1..3 {
        seawall_rig::until("the next query", || async {
            origin.stats().queries >= queries
        })
        .await;
        queued(&origin, 1, 0).await;
        assert_eq!(origin.stats().queries, queries);
        clock.advance(LONG);
    }
    assert_eq!(soon(search).await.unwrap(), [0]);
}
