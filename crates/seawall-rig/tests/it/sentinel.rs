//! Redis Sentinel.

use seawall_rig::{Redis, Sentinel};

#[tokio::test]
async fn a_forced_failover_leaves_the_old_primary_taking_writes() {
    let group = Sentinel::start().await.unwrap();
    let [old, new] = group.nodes();
    assert_eq!(group.fail_over().await.port(), new.port());
    assert_eq!(group.primary().await.port(), new.port());
    old.cmd::<()>(&["SET", "key", "1"]).await;
    assert!(!new.cmd::<bool>(&["EXISTS", "key"]).await);
}

#[tokio::test]
async fn two_sentinels_replace_a_killed_primary() {
    let group = Sentinel::start_with(Redis::builder().tls().password("secret"))
        .await
        .unwrap();
    let [old, new] = group.nodes();
    old.cmd::<()>(&["SET", "key", "1"]).await;
    new.catch_up(old).await;
    old.kill();
    group.sentinels()[0].kill();
    group.promoted(new).await;
    assert_eq!(new.cmd::<u8>(&["INCR", "key"]).await, 2);
}
