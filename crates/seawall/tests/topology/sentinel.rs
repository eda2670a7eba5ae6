//! Following Sentinel to the primary.

use crate::fleet::{Pair, SHORT, behind};
use seawall_rig::{Redis, Sentinel};

async fn assert_moves_to(primary: &Redis, pair: &Pair) {
    pair.writer.until_connected_to(primary).await;
    pair.reader.until_connected_to(primary).await;
    pair.spread(1).await;
    pair.works(2).await;
    let record: String = primary.cmd(&["GET", "price:1"]).await;
    assert!(record.starts_with("seawall/"), "{record}");
}

#[tokio::test]
async fn a_forced_failover_is_followed_while_the_old_primary_stays_up() {
    let group = Sentinel::start().await.unwrap();
    let pair = Pair::start(behind(&group), 0..20).await;
    pair.share().await;
    assert_moves_to(group.fail_over().await, &pair).await;
}

#[tokio::test]
async fn the_primary_and_the_first_sentinel_die_together() {
    let group = Sentinel::start().await.unwrap();
    let pair = Pair::start(behind(&group), 0..20).await;
    pair.share().await;
    group.nodes()[0].kill();
    group.sentinels()[0].kill();
    assert_moves_to(&group.nodes()[1], &pair).await;
}

#[tokio::test]
async fn the_primary_and_the_first_sentinel_freeze_together() {
    let group = Sentinel::start().await.unwrap();
    let pair = Pair::start(behind(&group).redis_timeout(SHORT), 0..20).await;
    pair.share().await;
    group.nodes()[0].freeze();
    group.sentinels()[0].freeze();
    assert_moves_to(&group.nodes()[1], &pair).await;
}

#[tokio::test]
async fn a_sentinel_that_missed_the_failover_is_not_believed() {
    let group = Sentinel::start().await.unwrap();
    let isolated = group.start_isolated_sentinel().await.unwrap();
    let listed = |sentinels: [&Redis; 2]| {
        behind(&group).sentinels(sentinels.map(Redis::address), Sentinel::MASTER)
    };
    let informed = &group.sentinels()[0];
    let pair = Pair::start_apart(
        listed([&isolated, informed]),
        listed([informed, &isolated]),
        0..20,
    )
    .await;
    pair.share().await;
    assert_moves_to(group.fail_over().await, &pair).await;
}

#[tokio::test]
async fn the_primary_is_kept_while_every_sentinel_is_down_and_found_when_one_returns() {
    let group = Sentinel::start().await.unwrap();
    let early = Pair::start(behind(&group), 0..20).await;
    group.sentinels().iter().for_each(Redis::kill);
    early.works(3).await;

    let late = Pair::start(behind(&group), 0..20).await;
    assert!(late.reader.wall.stats().redis.is_empty());
    group.sentinels()[2].restart().await.unwrap();
    assert_moves_to(&group.nodes()[0], &late).await;
}
