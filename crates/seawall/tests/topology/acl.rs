//! The ACL lines in the manual, exactly as printed, are enough and have nothing to spare.

use crate::{
    fleet::{Pair, at, behind},
    shop::{Shop, patient},
};
use redis::Value;
use seawall::{Filter, Invalidation, Mode, counter::Acknowledge};
use seawall_rig::{Cluster, Redis, Sentinel, until};
use std::convert::Infallible;

/// The words of the line for servers, and of the one for sentinels.
fn documented() -> [Vec<&'static str>; 2] {
    let lines = include_str!("../../../../docs/redis.md").lines();
    let lines = lines.filter(|line| line.starts_with("ACL SETUSER"));
    let lines: Vec<_> = lines.map(|line| line.split(' ').collect()).collect();
    lines.try_into().unwrap()
}

fn url(node: &Redis) -> String {
    node.url_as("seawall", "PASSWORD")
}

/// Everything that the library does with Redis.
async fn exercise(pair: &Pair) {
    pair.works(1).await;
    let prices = &pair.writer.prices;
    prices
        .update(&0, async { Ok::<_, Infallible>(()) })
        .await
        .unwrap();

    // A flood of absent keys, which are then read untracked.
    for first in (1000..).step_by(200) {
        let flooded = prices.stats().flooded;
        prices.get_many(first..first + 200).await.unwrap();
        if flooded && prices.stats().flooded {
            break;
        }
    }

    // With no `settle`, an invalidation deletes; and a strict filter uses the insert stream.
    let no_keys = |_, _| async { Ok::<_, Infallible>(Vec::new()) };
    let settings = patient(&pair.reader.wall).settle(std::time::Duration::ZERO);
    let strict = Shop::default().finish(settings.filter(Filter::Strict, no_keys));
    let answers = || async { strict.stats().filter.is_some_and(|filter| filter.answering) };
    until("the filter answers", answers).await;
    assert_eq!(strict.invalidate(&900).await, Invalidation::Confirmed);

    assert_eq!(prices.expire(&1).await, Invalidation::Confirmed);
    prices.fleet_hot_keys().await.unwrap();
    let counter = pair.writer.wall.counter("likes");
    let counts = |_| async { Ok::<_, Infallible>(vec![(1, Ok(0))]) };
    let apply = |_| async { Ok::<_, Infallible>(vec![(1, Ok(1))]) };
    let counter = counter.acknowledge(Acknowledge::Redis).build(counts, apply);
    assert_eq!(counter.add(&1u32, 1).await.unwrap(), Some(1));
    counter.flush().await.unwrap();

    assert_eq!(prices.clear().await, Invalidation::Confirmed);
    assert_eq!(prices.set_mode(Mode::Normal).await, Invalidation::Confirmed);
}

/// Asserts that nothing was refused, and that each command in `rules` ran on one of `nodes`.
async fn assert_exact(rules: &[&str], nodes: &[&Redis]) {
    let mut unused: Vec<_> = rules
        .iter()
        .filter_map(|rule| rule.strip_prefix('+'))
        .collect();
    for node in nodes {
        assert_eq!(node.cmd::<Vec<Value>>(&["ACL", "LOG"]).await, []);
        let counts: String = node.cmd(&["INFO", "commandstats"]).await;
        unused.retain(|command| !counts.contains(&format!("cmdstat_{command}:")));
    }
    assert!(unused.is_empty(), "never used: {unused:?}");
}

#[tokio::test]
async fn the_documented_acl_is_the_least_that_works() {
    let [rules, _] = documented();
    let (redis, cluster) = (
        Redis::start().await.unwrap(),
        Cluster::start(2).await.unwrap(),
    );
    let shards = cluster.nodes();
    let nodes = [&redis, &shards[0], &shards[1]];
    for node in nodes {
        node.cmd::<()>(&rules).await;
    }
    exercise(&Pair::start(at(url(&redis) + "/1"), 0..20).await).await;

    let source = cluster.primary_of("price:1").await;
    let target = shards
        .iter()
        .find(|node| node.port() != source.port())
        .unwrap();
    cluster
        .begin_move(cluster.slot("price:1").await, target)
        .await;
    exercise(&Pair::start(at(url(&source)), 0..20).await).await;
    assert_exact(&rules, &nodes).await;
}

#[tokio::test]
async fn the_documented_acl_for_sentinels_follows_a_failover() {
    let [server_rules, sentinel_rules] = documented();
    let group = Sentinel::start().await.unwrap();
    for node in group.nodes() {
        node.cmd::<()>(&server_rules).await;
    }
    for sentinel in group.sentinels() {
        sentinel.cmd::<()>(&sentinel_rules).await;
    }
    let sentinels = group.sentinels().iter().map(url);
    let settings = behind(&group)
        .redis(url(&group.nodes()[0]))
        .sentinels(sentinels, Sentinel::MASTER);
    let pair = Pair::start(settings, 0..20).await;
    let promoted = group.fail_over().await;
    pair.writer.until_connected_to(promoted).await;
    pair.reader.until_connected_to(promoted).await;
    pair.works(1).await;
    for node in group.sentinels().iter().chain(group.nodes()) {
        assert_eq!(node.cmd::<Vec<Value>>(&["ACL", "LOG"]).await, []);
    }
}
