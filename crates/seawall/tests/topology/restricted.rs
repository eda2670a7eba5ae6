//! Servers that refuse commands, forget scripts or have no room.

use crate::{
    fleet::{Instance, Pair, at},
    logs,
    shop::{LONG, Shop},
};
use seawall::{Invalidation, Source, testing::Clock};
use seawall_rig::{Proxy, Redis, RedisBuilder};

/// As a managed service hides them.
fn without(commands: &[&str]) -> RedisBuilder {
    let hide =
        |settings: RedisBuilder, command| settings.config(format!("rename-command {command} \"\""));
    commands.iter().fold(Redis::builder(), hide)
}

#[tokio::test]
async fn config_keys_scan_and_script_are_not_needed() {
    let redis = without(&["CONFIG", "KEYS", "SCAN", "SCRIPT", "FLUSHDB"])
        .start()
        .await
        .unwrap();
    let pair = Pair::start(at(redis.url()), 1..2).await;
    pair.works(1).await;
    pair.shop.set(1, 2);
    assert_eq!(pair.writer.prices.clear().await, Invalidation::Confirmed);
    pair.reader.until_all_cost(2, 1..2).await;
    assert!(!logs::text().contains("WARN"), "{}", logs::text());
}

#[tokio::test]
async fn without_tracking_an_invalidation_or_a_clear_spreads_within_local_ttl() {
    let by_acl = Redis::builder().user("default on nopass ~* +@all -client|tracking");
    for settings in [without(&["CLIENT"]), by_acl] {
        let (redis, clock) = (settings.start().await.unwrap(), Clock::new());
        let shop = Shop::with([1]);
        let start = || async {
            let wall = at(redis.url())
                .clock(clock.clone())
                .connect()
                .await
                .unwrap();
            let prices = shop.finish(
                crate::shop::patient(&wall)
                    .local_ttl(LONG)
                    .settle(LONG * 10),
            );
            prices.ready().await;
            Instance { wall, prices }
        };
        let (writer, reader) = (start().await, start().await);
        assert!(!reader.wall.stats().redis[0].tracking);
        assert_eq!(writer.read(1).await, (10, Source::Origin));
        assert_eq!(reader.read(1).await, (10, Source::Redis));

        shop.set(1, 11);
        assert_eq!(writer.prices.invalidate(&1).await, Invalidation::Confirmed);
        clock.advance(LONG);
        assert_eq!(reader.read(1).await, (11, Source::Origin));

        shop.set(1, 12);
        assert_eq!(writer.prices.clear().await, Invalidation::Confirmed);
        clock.advance(LONG);
        reader.until_all_cost(12, 1..2).await;
    }
    assert!(logs::text().contains("CLIENT TRACKING"));
}

#[tokio::test]
async fn losing_tracking_on_a_later_connection_is_logged() {
    let redis = Redis::start().await.unwrap();
    let _instance = Instance::start(at(redis.url()), &Shop::default()).await;
    redis
        .cmd::<()>(&["ACL", "SETUSER", "default", "-client|tracking"])
        .await;
    redis.cmd::<()>(&["CLIENT", "KILL", "TYPE", "normal"]).await;
    logs::until_it_warns("CLIENT TRACKING").await;
}

#[tokio::test]
async fn a_server_that_was_only_busy_is_not_taken_to_refuse_tracking() {
    let redis = Redis::builder()
        .config("busy-reply-threshold 1")
        .start()
        .await
        .unwrap();
    let proxy = Proxy::start(redis.port()).await.unwrap();
    let instance = Instance::start(at(redis.url_via(&proxy)), &Shop::default()).await;

    let asking = proxy.hold_request("TRACKING");
    proxy.close_connections();
    asking.await;
    let busy_for_one_request = async {
        let is_busy = || async { redis.try_cmd::<()>(&["PING"]).await.is_err() };
        seawall_rig::until("Redis is busy", is_busy).await;
        proxy.hold_replies();
        proxy.release_requests();
        let refused = || async {
            redis.try_cmd::<()>(&["PING"]).await.is_err()
                && proxy.count_in_requests("TRACKING") == 2
        };
        seawall_rig::until("the request has passed", refused).await;
        redis.cmd::<()>(&["SCRIPT", "KILL"]).await;
    };
    let spin = redis.try_cmd::<()>(&["EVAL", "while true do end", "0"]);
    tokio::join!(spin, busy_for_one_request).0.unwrap_err();
    proxy.heal();

    let up = || async { instance.wall.stats().redis[0].up };
    seawall_rig::until("the instance is connected", up).await;
    assert!(instance.wall.stats().redis[0].tracking);
}

#[tokio::test]
async fn without_info_everything_but_eras_works() {
    let by_acl = Redis::builder().user("default on nopass ~* +@all -info");
    for settings in [without(&["INFO"]), by_acl] {
        let redis = settings.start().await.unwrap();
        let pair = Pair::start(at(redis.url()), 1..2).await;
        pair.works(1).await;
        assert!(!pair.reader.wall.stats().redis[0].era);

        // The snapshot lacks an invalidation, which the writer repeats on reconnecting.
        redis.cmd::<()>(&["SAVE"]).await;
        pair.spread(2).await;
        redis.restart().await.unwrap();
        pair.writer.until_connected_to(&redis).await;
        let repeated = || async {
            !redis
                .cmd::<String>(&["GET", "price:1"])
                .await
                .ends_with("\n1")
        };
        seawall_rig::until("the invalidation is repeated", repeated).await;
    }
    assert!(logs::text().contains("refuses INFO"));
}

#[tokio::test]
async fn a_server_that_refuses_scripts_is_an_error_at_the_start() {
    let by_acl = Redis::builder().user("default on nopass ~* +@all -@scripting");
    for settings in [without(&["EVAL", "EVALSHA"]), by_acl] {
        let redis = settings.start().await.unwrap();
        let error = at(redis.url()).connect().await.unwrap_err().to_string();
        assert!(error.to_uppercase().contains("EVAL"), "{error}");
    }
}

#[tokio::test]
async fn forgotten_scripts_are_sent_again() {
    let redis = Redis::start().await.unwrap();
    let pair = Pair::start(at(redis.url()), 0..300).await;
    pair.share().await;
    redis.cmd::<()>(&["SCRIPT", "FLUSH"]).await;
    assert_eq!(pair.write(1).await, Invalidation::Confirmed);
    pair.reader.until_all_cost(1, 0..300).await;
    assert!(pair.writer.all_come_from(Source::Redis, 0..300).await);

    redis.restart().await.unwrap();
    pair.works(2).await;
    assert!(redis.info("errorstat_NOSCRIPT").await.is_some());
}

#[tokio::test]
async fn a_full_redis_still_serves_and_takes_invalidations() {
    let redis = Redis::builder()
        .config("maxmemory-policy noeviction")
        .start()
        .await
        .unwrap();
    let pair = Pair::start(at(redis.url()), 1..3).await;
    pair.share().await;
    redis.cmd::<()>(&["CONFIG", "SET", "maxmemory", "1"]).await;
    assert!(redis.try_cmd::<()>(&["SET", "room", "none"]).await.is_err());

    pair.shop.set(3, 30);
    let newcomer = Instance::start(at(redis.url()), &pair.shop).await;
    assert_eq!(newcomer.read(1).await, (10, Source::Redis));
    assert_eq!(newcomer.read(3).await, (30, Source::Origin));
    assert!(
        newcomer.is_connected_to(&redis),
        "a refusal opened the breaker"
    );

    assert_eq!(pair.write(1).await, Invalidation::Confirmed);
    pair.reader.until_all_cost(1, 1..3).await;
    pair.shop.set(3, 2);
    assert_eq!(pair.writer.prices.clear().await, Invalidation::Confirmed);
    newcomer.until_all_cost(2, 3..4).await;

    redis.cmd::<()>(&["CONFIG", "SET", "maxmemory", "0"]).await;
    pair.works(3).await;
}
