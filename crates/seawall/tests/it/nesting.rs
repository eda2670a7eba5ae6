//! Loaders that read other caches on their own origin.

use crate::gate::{Gate, narrow, queued};
use crate::scene::*;
use crate::shop::{LONG, Prices, Shop, alone, patient};
use seawall::{Error, Origin, Seawall, testing::Clock};

/// A cache of one more than `inner` has, whose own query follows the read and passes `gate`.
fn on_top(wall: &Seawall, origin: &Origin, name: &str, inner: &Prices, gate: &Gate) -> Prices {
    let (inner, gate) = (inner.clone(), gate.clone());
    let builder = wall.cache(name).deadline(DEADLINE).load_timeout(DEADLINE);
    builder.origin(origin).load(move |id| {
        let (inner, gate) = (inner.clone(), gate.clone());
        async move {
            let prices = inner.get_many([id, id + 1]).await.unwrap_or_default();
            let price = prices.into_iter().next().flatten();
            gate.pass(async { Ok::<_, Error>(price.map(|price| *price + 1)) })
                .await
        }
    })
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn loaders_that_have_every_permit_can_still_read_other_caches() {
    for (origin, most) in [
        (Origin::builder("shop"), 32),
        (narrow(2), 2),
        (narrow(1), 1),
    ] {
        let (shop, gate) = (Shop::with(0..=100), Gate::default());
        let (wall, origin) = (alone(&Clock::new()).await, origin.build().unwrap());
        let prices = gate.before(&shop, patient(&wall).origin(&origin));
        let offers = on_top(&wall, &origin, "offer", &prices, &gate);
        let pages = on_top(&wall, &origin, "page", &offers, &gate);

        let answers = soon(pages.get_many(0..100)).await.unwrap();
        assert!(
            (0..)
                .zip(answers)
                .all(|(id, it)| *it.unwrap() == id * 10 + 2)
        );
        assert!(gate.peak() <= most, "{} at once", gate.peak());
    }
}

#[tokio::test]
async fn a_loader_that_gives_up_waiting_does_not_query_beside_its_borrower() {
    let (shop, gate, clock) = (Shop::with(1..=9), Gate::default(), Clock::new());
    let (wall, origin) = (alone(&clock).await, narrow(1).build().unwrap());
    let prices = gate.before(&shop, patient(&wall).deadline(LONG).origin(&origin));
    let offers = on_top(&wall, &origin, "offer", &prices, &gate);
    gate.close();
    let reads = [1, 5].map(|id| spawn_read(&offers, id));
    gate.holds(1).await;
    // The second offer may not borrow.
    queued(&origin, 2, 2).await;

    clock.advance(LONG);
    queued(&origin, 2, 1).await;
    gate.open();
    assert_eq!(
        futures_util::future::join_all(reads.map(price_of)).await,
        [None, Some(51)]
    );
    assert_eq!(gate.peak(), 1);
}
