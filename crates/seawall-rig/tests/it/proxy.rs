//! The proxy's faults, on a link to Redis.

use std::time::{Duration, Instant};

use seawall_rig::{Proxy, Redis};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

async fn link() -> (Redis, Proxy, TcpStream) {
    let redis = Redis::start().await.unwrap();
    let proxy = Proxy::start(redis.port()).await.unwrap();
    let client = connect(&proxy).await;
    (redis, proxy, client)
}

async fn connect(proxy: &Proxy) -> TcpStream {
    TcpStream::connect(("127.0.0.1", proxy.port()))
        .await
        .unwrap()
}

/// The next reply, or nothing if the connection was closed.
async fn reply(client: &mut TcpStream) -> String {
    let mut buffer = [0; 64];
    let length = client.read(&mut buffer).await.unwrap_or(0);
    String::from_utf8_lossy(&buffer[..length]).trim().to_owned()
}

async fn is_silent(client: &mut TcpStream) -> bool {
    timeout(Duration::from_millis(50), reply(client))
        .await
        .is_err()
}

#[tokio::test]
async fn a_cut_drops_what_was_held_and_refuses_until_healed() {
    let (redis, proxy, mut client) = link().await;
    let held = proxy.hold_request("INCR");
    client.write_all(b"INCR n\r\n").await.unwrap();
    held.await;
    proxy.cut();
    proxy.release_requests();
    assert_eq!(reply(&mut client).await, "");
    assert_eq!(reply(&mut connect(&proxy).await).await, "");
    assert!(!redis.cmd::<bool>(&["EXISTS", "n"]).await);

    proxy.heal();
    let mut client = connect(&proxy).await;
    client.write_all(b"INCR n\r\n").await.unwrap();
    assert_eq!(reply(&mut client).await, ":1");
    assert_eq!(proxy.requests(), b"INCR n\r\n");
    assert_eq!(proxy.replies(), b":1\r\n");
}

#[tokio::test]
async fn a_held_reply_is_of_a_request_that_took_effect() {
    let (redis, proxy, mut client) = link().await;
    let held = proxy.hold_reply_to("INCR");
    client.write_all(b"IN").await.unwrap();
    seawall_rig::until("half has passed", || async {
        proxy.count_in_requests("IN") == 1
    })
    .await;
    client.write_all(b"CR n\r\n").await.unwrap();
    held.await;
    assert_eq!(redis.cmd::<u8>(&["GET", "n"]).await, 1);
    assert!(is_silent(&mut client).await);
    proxy.release_replies();
    assert_eq!(reply(&mut client).await, ":1");
}

#[tokio::test]
async fn a_frozen_link_hides_even_the_servers_death() {
    let (redis, proxy, mut client) = link().await;
    client.write_all(b"PING\r\n").await.unwrap();
    assert_eq!(reply(&mut client).await, "+PONG");
    proxy.freeze();
    redis.kill();
    assert!(is_silent(&mut client).await);
    proxy.heal();
    assert_eq!(reply(&mut client).await, "");
}

#[tokio::test]
async fn a_delay_applies_each_way() {
    let (_redis, proxy, mut client) = link().await;
    proxy.delay(Duration::from_millis(30));
    let sent = Instant::now();
    client.write_all(b"PING\r\n").await.unwrap();
    assert_eq!(reply(&mut client).await, "+PONG");
    assert!(sent.elapsed() >= Duration::from_millis(60));
}

#[tokio::test]
async fn a_new_target_takes_only_new_connections() {
    let (_first, proxy, mut old) = link().await;
    old.write_all(b"INCRBY n 10\r\n").await.unwrap();
    assert_eq!(reply(&mut old).await, ":10");

    let second = Redis::start().await.unwrap();
    proxy.retarget(second.port());
    let mut new = connect(&proxy).await;
    for (client, count) in [(&mut old, ":11"), (&mut new, ":1")] {
        client.write_all(b"INCR n\r\n").await.unwrap();
        assert_eq!(reply(client).await, count);
    }
}
