//! Findings about keys.

use seawall_doctor::Severity::{Critical, Warning};

use crate::*;

#[tokio::test]
async fn a_healthy_server_has_no_problem_idle_or_busy() {
    let redis = start("").await;
    assert_eq!(visit(&redis).await.problems(), 0);
    fill(&redis, 5000).await;
    repeat(&redis, 1000, "'HSET', 'cart', i, i").await;
    let traffic = async {
        loop {
            repeat(&redis, 5000, "'GET', 'item:' .. i").await;
            repeat(&redis, 200, "'GET', 'absent:' .. i").await;
            repeat(&redis, 300, "'SET', 'lock:' .. i, 1, 'PX', 500").await;
        }
    };
    let visits = async {
        for _ in 0..3 {
            let report = visit_with(&redis.url(), &Options::default()).await;
            assert_eq!(report.problems(), 0, "{report}");
            assert!(report.sampled > 5000);
        }
    };
    tokio::select! { () = visits => {}, () = traffic => {} }
}

#[tokio::test]
async fn big_keys_are_found_in_any_database_and_named_safely() {
    let redis = start("").await;
    repeat(&redis, 1, r"'SET', 'huge\27\255', ('x'):rep(2e6)").await;
    repeat(&redis, 1, "'SET', 'big', ('x'):rep(1e5)").await;
    repeat(&redis, 1, "'SET', 'fine', ('x'):rep(5e4)").await;
    repeat(&redis, 1001, "'RPUSH', 'list', 1").await;
    repeat(&redis, 1001, "'SADD', 'set', i").await;
    repeat(&redis, 1001, "'HSET', 'hash', i, 1").await;
    repeat(&redis, 1001, "'ZADD', 'zset', i, i").await;
    redis.cmd::<()>(&["MOVE", "big", "3"]).await;
    let report = visit(&redis).await;
    let heavy = found(&report, "big-keys", Critical, "in database 3");
    assert_eq!(heavy.keys[0], r"huge\x1b\xff");
    found(&report, "big-keys", Warning, "1001 elements");
    let findings = report.findings.iter().filter(|it| it.check == "big-keys");
    let mut keys: Vec<_> = findings.flat_map(|it| &it.keys).skip(1).collect();
    keys.sort();
    assert_eq!(keys, ["big", "hash", "list", "set", "zset"]);

    let report = visit_with(&format!("{}/3", redis.url()), &unpaced()).await;
    assert_eq!(found(&report, "big-keys", Warning, "").keys, ["big"]);
}

#[tokio::test]
async fn hot_keys_are_found_under_lfu_and_otherwise_it_says_why_not() {
    let redis = start("").await;
    fill(&redis, 1000).await;
    repeat(&redis, 30_000, "'GET', 'item:7'").await;
    let report = visit(&redis).await;
    assert_eq!(found(&report, "hot-keys", Warning, "").keys, ["item:7"]);

    let lru = ["CONFIG", "SET", "maxmemory-policy", "allkeys-lru"];
    redis.cmd::<()>(&lru).await;
    let report = visit(&redis).await;
    assert_eq!(report.checks["hot-keys"], Status::NotRun);
    assert!(report.to_string().contains("only under an LFU"));
}

#[tokio::test]
async fn a_cliff_is_found_among_keys_that_are_spread() {
    let redis = start("").await;
    fill(&redis, 5000).await;
    repeat(&redis, 3000, "'SET', 'short:' .. i, i, 'EX', 300 - i % 60").await;
    passed(&visit(&redis).await, "expiry-cliff");
    repeat(&redis, 1000, "'SET', 'sale:' .. i, i, 'EX', 1800").await;
    let report = visit(&redis).await;
    let keys = &found(&report, "expiry-cliff", Warning, "1000 keys").keys;
    assert!(!keys.is_empty() && keys.iter().all(|key| key.starts_with("sale:")));
    let bands: Vec<_> = report.expiry.iter().map(|band| band.keys).collect();
    assert_eq!(bands, [0, 3000, 6000, 0, 0, 0, 0, 0]);
}

#[tokio::test]
async fn keys_with_no_ttl_and_java_objects_are_found() {
    let redis = start("maxmemory-policy volatile-lru").await;
    fill(&redis, 300).await;
    passed(&visit(&redis).await, "eviction-policy");
    repeat(&redis, 700, "'SET', 'user:' .. i, i").await;
    repeat(&redis, 1, r"'SET', 'session:1', '\172\237\0\5sr', 'EX', 99").await;
    let report = visit(&redis).await;
    assert!(found(&report, "no-ttl", Warning, "700 keys, 70 %").keys[0].starts_with("user:"));
    found(&report, "eviction-policy", Warning, "700 of 1001");
    let java = found(&report, "java-serialization", Warning, "");
    assert_eq!(java.keys, ["session:1"]);
}

#[tokio::test]
async fn expired_keys_that_hold_memory_are_found() {
    let redis = start("").await;
    redis.cmd::<()>(&["DEBUG", "SET-ACTIVE-EXPIRE", "0"]).await;
    repeat(&redis, 5000, "'SET', 'old:' .. i, i, 'PX', 1").await;
    fill(&redis, 3000).await;
    found(&visit(&redis).await, "expired-keys", Warning, "had expired");
}

#[tokio::test]
async fn the_sample_is_bounded_and_reported() {
    let redis = start("").await;
    fill(&redis, 10_000).await;
    let (sample, mut told) = (1000, Vec::new());
    let options = Options {
        sample,
        ..unpaced()
    };
    let server = redis.url().into_connection_info().unwrap();
    let report = examine(server, &options, |done, _| told.push(done))
        .await
        .unwrap();
    assert!((1000..1600).contains(&report.sampled), "{report}");
    assert_eq!((report.keys, told.last()), (10_000, Some(&report.sampled)));
}
