//! One Redis server.

use std::time::Duration;

use seawall_rig::{Redis, until};
use tokio::time::timeout;

#[tokio::test]
async fn a_restart_keeps_only_what_was_saved() {
    let redis = Redis::start().await.unwrap();
    redis.cmd::<()>(&["SET", "saved", "1"]).await;
    redis.save_and_kill().await;
    assert!(redis.connection().await.is_err());
    redis.restart().await.unwrap();
    redis.cmd::<()>(&["SET", "unsaved", "1"]).await;
    redis.restart().await.unwrap();
    assert_eq!(redis.cmd::<Vec<String>>(&["KEYS", "*"]).await, ["saved"]);
    redis.restart_empty().await.unwrap();
    assert_eq!(redis.cmd::<u64>(&["DBSIZE"]).await, 0);
}

#[tokio::test]
async fn a_frozen_server_answers_once_thawed() {
    let redis = Redis::start().await.unwrap();
    redis.freeze();
    let mut ping = Box::pin(redis.cmd::<String>(&["PING"]));
    assert!(
        timeout(Duration::from_millis(100), &mut ping)
            .await
            .is_err()
    );
    redis.thaw();
    assert_eq!(ping.await, "PONG");
}

#[tokio::test]
async fn a_replica_follows_over_tls_with_a_password() {
    let settings = Redis::builder().tls().password("p@ss \"word\"/#");
    let primary = settings.start().await.unwrap();
    let replica = settings.replica_of(primary.port()).start().await.unwrap();
    assert!(primary.url().starts_with("rediss://:"));
    primary.cmd::<()>(&["SET", "key", "1"]).await;
    until("the write arrives", || replica.cmd(&["EXISTS", "key"])).await;
}

#[tokio::test]
async fn an_acl_user_may_do_only_what_its_rules_say() {
    let redis = Redis::builder()
        .user("reader on >pw ~* +get")
        .start()
        .await
        .unwrap();
    let client = redis::Client::open(redis.url_as("reader", "pw")).unwrap();
    let mut connection = client.get_connection().unwrap();
    redis::cmd("GET").arg("key").exec(&mut connection).unwrap();
    let refusal = redis::cmd("DEL")
        .arg("key")
        .exec(&mut connection)
        .unwrap_err();
    assert_eq!(refusal.code(), Some("NOPERM"));
}

#[tokio::test]
async fn a_bad_setting_is_an_error_that_quotes_it() {
    let error = Redis::builder()
        .config("no-such-setting 1")
        .start()
        .await
        .unwrap_err();
    assert!(error.to_string().contains("no-such-setting"), "{error}");
}
