//! A Cluster: batches across slots, redirects, and shards that fail or move.

use crate::{
    fleet::{Instance, Pair, SHORT, at},
    shop::{LONG, Shop},
};
use futures_util::FutureExt;
use seawall::{Invalidation, Source};
use seawall_rig::{Cluster, Redis, until};
use std::convert::Infallible;

/// The first id from `from` on whose key is, or is not, on `node`.
async fn first_id(cluster: &Cluster, from: u32, node: &Redis, on_it: bool) -> u32 {
    let mut id = from;
    while (cluster.primary_of(&format!("price:{id}")).await.port() == node.port()) != on_it {
        id += 1;
    }
    id
}

#[tokio::test]
async fn one_call_spans_every_shard_and_a_clear_spares_the_rest() {
    let cluster = Cluster::start(3).await.unwrap();
    let pair = Pair::start(at(cluster.url()), 0..1000).await;
    let stock = Shop::with(0..1000);
    let stocks = |instance: &Instance| {
        stock.finish(
            instance
                .wall
                .cache("stock")
                .ttl(LONG)
                .deadline(LONG)
                .load_timeout(LONG),
        )
    };
    stocks(&pair.writer).get_many(0..1000).await.unwrap();
    let loads = stock.queries().len();
    let unrelated = cluster.primary_of("unrelated").await;
    unrelated.cmd::<()>(&["SET", "unrelated", "kept"]).await;

    pair.share().await;
    assert_eq!(pair.write(1).await, Invalidation::Confirmed);
    pair.reader.until_all_cost(1, 0..1000).await;

    (0..1000).for_each(|id| pair.shop.set(id, 2));
    assert_eq!(pair.writer.prices.clear().await, Invalidation::Confirmed);
    pair.reader.until_all_cost(2, 0..1000).await;

    stocks(&pair.reader).get_many(0..1000).await.unwrap();
    assert_eq!(stock.queries().len(), loads);
    assert_eq!(unrelated.cmd::<String>(&["GET", "unrelated"]).await, "kept");
    for node in cluster.nodes() {
        assert!(node.cmd::<u32>(&["DBSIZE"]).await > 500);
        assert_eq!(node.info("errorstat_CROSSSLOT").await, None);
        assert_eq!(node.info("errorstat_MOVED").await, None);
    }
}

#[tokio::test]
async fn keys_and_prefixes_may_hold_hash_tags() {
    let cluster = Cluster::start(3).await.unwrap();
    let keys = [
        "{a}1", "{a}2", "{b}1", "{}x", "{}{y}", "{{z}}", "}{", "{", "海{浪}", "",
    ]
    .map(String::from);
    for prefix in ["", "{shop}:", "{open:"] {
        let start = || async {
            let wall = at(cluster.url()).prefix(prefix).connect().await.unwrap();
            let echo = |key: String| async { Ok::<_, Infallible>(Some(key)) };
            wall.cache::<String, String>("echo")
                .local_ttl(LONG)
                .deadline(LONG)
                .load(echo)
        };
        let (writer, reader) = (start().await, start().await);
        writer.get_many(keys.clone()).await.unwrap();
        for (key, lookup) in keys.iter().zip(reader.lookup_many(keys.clone()).await) {
            let lookup = lookup.unwrap();
            assert_eq!(
                (lookup.value.as_deref(), lookup.source),
                (Some(key), Source::Redis)
            );
        }
        assert_eq!(
            writer.invalidate_many(keys.clone()).await,
            Invalidation::Confirmed
        );
        until("every push arrives", || async {
            keys.iter().all(|key| reader.get_local(key).is_none())
        })
        .await;
    }
    for node in cluster.nodes() {
        assert_eq!(node.info("errorstat_MOVED").await, None);
    }
}

#[tokio::test]
async fn a_half_moved_slot_is_served_from_both_sides_and_then_from_the_new_node() {
    let cluster = Cluster::start(2).await.unwrap();
    // One slot has every key, the fleet's own too.
    let pair = Pair::start(at(cluster.url()).prefix("{one}"), 0..4).await;
    pair.share().await;
    let (slot, target) = (cluster.slot("one").await, cluster.add_node().await.unwrap());
    let source = cluster.begin_move(slot, &target).await;
    cluster.move_key("{one}price:1", &target).await;

    pair.spread(1).await;
    pair.works(2).await;
    pair.shop.set(9, 90);
    assert_eq!(pair.writer.read(9).await, (90, Source::Origin));
    assert_eq!(pair.reader.read(9).await, (90, Source::Redis));
    assert_eq!(target.cmd::<u32>(&["DBSIZE"]).await, 2);
    assert!(source.info("errorstat_ASK").await.is_some());

    cluster.move_slot(slot, &target).await;
    pair.spread(3).await;
    pair.reader.until_connected_to(&target).await;
    pair.works(4).await;
}

#[tokio::test]
async fn a_frozen_or_dead_shard_does_not_hold_up_the_others() {
    let cluster = Cluster::start(3).await.unwrap();
    let pair = Pair::start(at(cluster.url()), 0..100).await;
    // The worst one to lose: it has the cache's epoch.
    let lost = cluster.primary_of("seawall:cache:price").await;
    let stuck = first_id(&cluster, 0, &lost, true).await;
    let mut healthy = 0;

    // No request times out here, so one that waited on the frozen shard would never end.
    lost.freeze();
    let mut waiting = Box::pin(pair.reader.read(stuck));
    assert!((&mut waiting).now_or_never().is_none());
    for killed in [false, true] {
        if killed {
            assert!((&mut waiting).now_or_never().is_none());
            lost.kill();
            assert_eq!((&mut waiting).await, (stuck * 10, Source::Origin));
            assert_eq!(
                pair.writer.prices.invalidate(&stuck).await,
                Invalidation::Queued
            );
        }
        healthy = first_id(&cluster, healthy + 1, &lost, false).await;
        assert_eq!(
            pair.writer.read(healthy).await,
            (healthy * 10, Source::Origin)
        );
        assert_eq!(
            pair.reader.read(healthy).await,
            (healthy * 10, Source::Redis)
        );
        pair.shop.set(healthy, 1);
        assert_eq!(
            pair.writer.prices.invalidate(&healthy).await,
            Invalidation::Confirmed
        );
        pair.reader.until_all_cost(1, healthy..healthy + 1).await;
    }

    lost.restart().await.unwrap();
    pair.works(2).await;
}

#[tokio::test]
async fn invalidations_follow_a_failover_and_a_new_node() {
    let cluster = Cluster::start_with(3, 1, Redis::builder()).await.unwrap();
    let pair = Pair::start(at(cluster.url()).redis_timeout(SHORT), 0..60).await;
    pair.share().await;

    // The one in the URL, so that the layout has to come from another.
    let frozen = &cluster.nodes()[0];
    let replica = cluster.replica_of(frozen).await;
    frozen.freeze();
    assert_eq!(pair.write(1).await, Invalidation::Queued);
    cluster.promoted(&replica).await;
    pair.reader.until_all_cost(1, 0..60).await;
    pair.works(2).await;
    assert!(pair.reader.is_connected_to(&replica));

    frozen.kill();
    pair.share().await;
    let added = cluster.add_node().await.unwrap();
    for id in 0..3 {
        cluster
            .move_slot(cluster.slot(&format!("price:{id}")).await, &added)
            .await;
    }
    pair.spread(3).await;
    pair.works(4).await;
    pair.reader.until_connected_to(&added).await;
}

#[tokio::test]
async fn a_cluster_that_is_down_at_the_start_is_recognised_later() {
    let cluster = Cluster::start(2).await.unwrap();
    let seed = &cluster.nodes()[0];
    seed.kill();
    let pair = Pair::start(at(cluster.url()), 0..20).await;
    assert_eq!(pair.reader.read(1).await, (10, Source::Origin));
    seed.restart().await.unwrap();
    pair.works(1).await;
    assert_eq!(pair.reader.wall.stats().redis.len(), 2);
}
