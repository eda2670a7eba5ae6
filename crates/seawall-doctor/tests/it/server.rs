//! Findings about a server and its clients.

use std::time::Duration;

use seawall_doctor::Severity::{Critical, Info, Warning};
use seawall_rig::until;

use crate::*;

async fn until_info(redis: &Redis, field: &str, holds: impl Fn(&str) -> bool) {
    until(field, || async {
        redis.info(field).await.is_some_and(|is| holds(&is))
    })
    .await;
}

#[tokio::test]
async fn memory_settings() {
    let redis = Redis::start().await.unwrap();
    let report = visit(&redis).await;
    found(&report, "maxmemory", Warning, "not set");
    found(&report, "eviction-policy", Warning, "noeviction");
    redis
        .cmd::<()>(&["CONFIG", "SET", "maxmemory", "500kb"])
        .await;
    found(&visit(&redis).await, "maxmemory", Critical, "refused");
    let random = start("maxmemory-policy allkeys-random").await;
    found(
        &visit(&random).await,
        "eviction-policy",
        Warning,
        "hot keys",
    );
}

#[tokio::test]
async fn fragmentation() {
    let redis = start("").await;
    repeat(&redis, 100_000, "'SETRANGE', i, 1000, 'x'").await;
    repeat(&redis, 100_000, "i % 8 == 0 and 'EXISTS' or 'DEL', i").await;
    until_info(&redis, "mem_fragmentation_bytes", |is| {
        is.parse::<f64>().unwrap() > 7e7
    })
    .await;
    found(
        &visit(&redis).await,
        "fragmentation",
        Warning,
        "times the memory",
    );
}

#[tokio::test]
async fn persistence_and_forks() {
    let always = start("appendonly yes\nappendfsync always").await;
    found(&visit(&always).await, "persistence", Warning, "always");

    let redis = start("").await;
    found(&visit(&redis).await, "persistence", Info, "begins empty");
    let (_, folder): (String, String) = redis.cmd(&["CONFIG", "GET", "dir"]).await;
    std::fs::create_dir(format!("{folder}/dump.rdb")).unwrap();
    redis.cmd::<()>(&["BGSAVE"]).await;
    until_info(&redis, "rdb_last_bgsave_status", |is| is == "err").await;
    let stall = Duration::from_micros(1);
    let report = visit_with(&redis.url(), &Options { stall, ..unpaced() }).await;
    found(&report, "persistence", Critical, "rdb_last_bgsave_status");
    found(&report, "fork-time", Warning, "stopped the server");
}

#[tokio::test]
async fn connections_and_blocked_clients() {
    let redis = start("maxclients 16").await;
    for _ in 0..12 {
        let mut client = redis.connection().await.unwrap();
        tokio::spawn(async move {
            redis::cmd("BLPOP")
                .arg("jobs")
                .arg(0)
                .exec_async(&mut client)
                .await
        });
    }
    until_info(&redis, "blocked_clients", |is| is == "12").await;
    let report = visit(&redis).await;
    found(&report, "connections", Warning, "of 16 connections");
    found(&report, "blocked-clients", Warning, "12 of");
}

#[tokio::test]
async fn replicas() {
    let primary = start("").await;
    found(&visit(&primary).await, "no-replica", Info, "no replica");
    let replica = sound().replica_of(primary.port()).start().await.unwrap();
    passed(&visit(&primary).await, "no-replica");
    passed(&visit(&replica).await, "no-replica");
    primary.kill();
    until_info(&replica, "master_link_status", |is| is == "down").await;
    found(
        &visit(&replica).await,
        "no-replica",
        Warning,
        "lost its primary",
    );
}

#[tokio::test]
async fn slow_commands_and_latency_events() {
    let redis = start("slowlog-log-slower-than 0\nlatency-monitor-threshold 100").await;
    // The doctor's own commands, all logged here, are never held against the server. Valkey
    // logs some of its own as it starts, so the log is emptied in the doctor's name.
    let mut reset = redis::pipe();
    reset.cmd("CLIENT").arg(&["SETNAME", "seawall-doctor"]);
    reset.cmd("SLOWLOG").arg("RESET");
    let mut connection = redis.connection().await.unwrap();
    reset.exec_async(&mut connection).await.unwrap();
    let eager = Options {
        stall: Duration::ZERO,
        ..unpaced()
    };
    passed(&visit_with(&redis.url(), &eager).await, "slow-commands");

    repeat(&redis, 100_000, "'HSET', 'wide', i, i").await;
    repeat(&redis, 5, "'HGETALL', 'wide'").await;
    redis.cmd::<()>(&["KEYS", "secret*"]).await;
    redis.cmd::<()>(&["DEBUG", "SLEEP", "0.15"]).await;
    let report = visit_with(&redis.url(), &eager).await;
    assert_eq!(
        found(&report, "slow-commands", Warning, "KEYS").keys,
        ["wide"]
    );
    let report = visit(&redis).await;
    found(&report, "slow-commands", Warning, "DEBUG");
    found(&report, "latency-events", Warning, "command");
    found(&report, "keys-command", Warning, "KEYS: 1,");
    found(
        &report,
        "whole-reads",
        Warning,
        "HGETALL has been called 5 times",
    );
    assert!(!report.to_string().contains("secret"));
}

#[tokio::test]
async fn a_low_hit_rate_is_not_hidden_by_earlier_examinations() {
    let redis = start("").await;
    fill(&redis, 5000).await;
    repeat(&redis, 10_000, "'GET', 'item:' .. i").await;
    for _ in 0..2 {
        found(&visit(&redis).await, "hit-rate", Warning, "50 %");
    }
    redis.cmd::<()>(&["CLIENT", "TRACKING", "ON"]).await;
    found(&visit(&redis).await, "hit-rate", Info, "their own memory");
}
