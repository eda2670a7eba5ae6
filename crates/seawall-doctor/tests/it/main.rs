//! Provokes each finding on a real server, and shows that a healthy one has none.

mod access;
mod keys;
mod server;

use redis::IntoConnectionInfo;
use seawall_doctor::{Finding, Options, Report, Severity, Status, examine};
use seawall_rig::{Redis, RedisBuilder};

/// Set up as a cache should be. The slow log ignores the pauses of a loaded machine.
fn sound() -> RedisBuilder {
    Redis::builder().config(
        "maxmemory 1gb\nmaxmemory-policy allkeys-lfu\nslowlog-log-slower-than 60000000\n\
         enable-debug-command yes",
    )
}

async fn start(config: &str) -> Redis {
    sound().config(config).start().await.unwrap()
}

fn unpaced() -> Options {
    Options {
        paced: false,
        timeout: std::time::Duration::from_secs(60),
        ..Options::default()
    }
}

async fn visit_with(url: &str, options: &Options) -> Report {
    let server = url.into_connection_info().unwrap();
    examine(server, options, |_, _| {}).await.unwrap()
}

async fn visit(redis: &Redis) -> Report {
    visit_with(&redis.url(), &unpaced()).await
}

/// Calls `command`, written as Lua arguments, for `i` from 1 to `count`.
async fn repeat(redis: &Redis, count: u32, command: &str) {
    let script = format!("for i = 1, {count} do redis.call({command}) end");
    redis.cmd::<()>(&["EVAL", &script, "0"]).await;
}

/// Keys with a TTL of an hour, less up to 20 %.
async fn fill(redis: &Redis, count: u32) {
    repeat(redis, count, "'SET', 'item:' .. i, i, 'EX', 3600 - i % 720").await;
}

#[track_caller]
fn found<'a>(report: &'a Report, check: &str, severity: Severity, phrase: &str) -> &'a Finding {
    assert_eq!(report.checks[check], Status::Found, "{report}");
    let mut findings = report.findings.iter();
    findings
        .find(|it| (it.check, it.severity) == (check, severity) && it.message.contains(phrase))
        .unwrap_or_else(|| panic!("no {severity:?} {check} with {phrase:?}: {report}"))
}

#[track_caller]
fn passed(report: &Report, check: &str) {
    assert_eq!(report.checks[check], Status::Passed, "{check}: {report}");
}
