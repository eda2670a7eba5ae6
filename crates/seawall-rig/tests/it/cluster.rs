//! Redis Cluster.

use seawall_rig::{Cluster, Redis};

async fn refusal(node: &Redis, key: &str) -> String {
    let mut connection = node.connection().await.unwrap();
    let error = redis::cmd("GET")
        .arg(key)
        .exec_async(&mut connection)
        .await
        .unwrap_err();
    error.code().unwrap().to_owned()
}

#[tokio::test]
async fn a_slot_moves_to_a_new_node_in_steps() {
    let settings = Redis::builder().tls().password("secret");
    let cluster = Cluster::start_with(2, 0, settings).await.unwrap();
    let source = cluster.primary_of("{a}1").await;
    source.cmd::<()>(&["MSET", "{a}1", "1", "{a}2", "2"]).await;
    let (slot, target) = (cluster.slot("a").await, cluster.add_node().await.unwrap());

    cluster.begin_move(slot, &target).await;
    cluster.move_key("{a}1", &target).await;
    assert_eq!(refusal(&source, "{a}1").await, "ASK");
    assert_eq!(source.cmd::<u8>(&["GET", "{a}2"]).await, 2);

    cluster.move_slot(slot, &target).await;
    assert_eq!(refusal(&source, "{a}2").await, "MOVED");
    assert_eq!(
        target.cmd::<[u8; 2]>(&["MGET", "{a}1", "{a}2"]).await,
        [1, 2]
    );
    assert_eq!(cluster.primaries().await.len(), 3);
}

#[tokio::test]
async fn a_paused_replica_takes_over_without_the_last_write() {
    let cluster = Cluster::start_with(3, 1, Redis::builder()).await.unwrap();
    let primary = cluster.primary_of("key").await;
    let replica = cluster.replica_of(&primary).await;
    primary.cmd::<()>(&["SET", "key", "1"]).await;
    replica.catch_up(&primary).await;
    replica.pause_replication().await;
    primary.cmd::<()>(&["DEL", "key"]).await;
    primary.kill();
    cluster.promoted(&replica).await;
    assert_eq!(
        cluster
            .primary_of("key")
            .await
            .cmd::<u8>(&["GET", "key"])
            .await,
        1
    );
}
