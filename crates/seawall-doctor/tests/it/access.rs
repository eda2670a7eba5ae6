//! What the doctor does to a server, and what it makes of one that is restricted or sharded.

use std::collections::BTreeSet;

use redis::{Client, TlsCertificates};
use seawall_doctor::Severity::Warning;
use seawall_rig::{Cluster, authority_pem};

use crate::*;

/// The user that the documentation gives.
fn documented_user() -> &'static str {
    let page = include_str!("../../../../docs/doctor.md");
    page.lines()
        .find_map(|line| line.strip_prefix("ACL SETUSER "))
        .unwrap()
}

#[tokio::test]
async fn it_only_reads_and_needs_only_the_documented_user() {
    let settings = sound()
        .user(documented_user())
        .config("latency-monitor-threshold 60000");
    let redis = settings.start().await.unwrap();
    fill(&redis, 2000).await;
    repeat(&redis, 2000, "'SADD', 'set', i").await;
    redis.cmd::<()>(&["CONFIG", "RESETSTAT"]).await;
    let report = visit_with(&redis.url_as("doctor", "PASSWORD"), &unpaced()).await;
    assert!(
        report
            .checks
            .values()
            .all(|&status| status != Status::NotRun),
        "{report}"
    );

    let statistics: String = redis.cmd(&["INFO", "commandstats"]).await;
    let lines = statistics
        .lines()
        .filter_map(|line| line.strip_prefix("cmdstat_"));
    let sent: BTreeSet<_> = lines.map(|line| line.split(':').next().unwrap()).collect();
    let harmless = "auth client|no-touch client|setinfo client|setname config|get config|resetstat \
        getrange info latency|latest memory|usage object|freq pttl readonly scan scard slowlog|get type";
    assert!(
        sent.contains("scan") && sent.is_subset(&harmless.split(' ').collect()),
        "{sent:?}"
    );
}

#[tokio::test]
async fn it_leaves_the_use_counts_of_keys_alone() {
    let redis = start("lfu-log-factor 0\nlfu-decay-time 0").await;
    fill(&redis, 2000).await;
    let uses = "local n = 0 for i = 1, 2000 do n = n + redis.call('OBJECT', 'FREQ', 'item:' .. i) end return n";
    let before: u64 = redis.cmd(&["EVAL", uses, "0"]).await;
    visit(&redis).await;
    let can_avoid = redis
        .try_cmd::<()>(&["CLIENT", "NO-TOUCH", "ON"])
        .await
        .is_ok();
    let after: u64 = redis.cmd(&["EVAL", uses, "0"]).await;
    assert_eq!(after - before, if can_avoid { 0 } else { 2 });
}

#[tokio::test]
async fn a_refused_check_is_not_run_and_never_passed() {
    let redis = sound()
        .user("blind on >pw ~* +@all -info -config -slowlog -latency")
        .user("keyless on >pw ~* +@all -scan")
        .user("partial on >pw ~item:1* +@all");
    let redis = redis.start().await.unwrap();
    fill(&redis, 100).await;
    let of_keys = "big-keys expiry-cliff hot-keys java-serialization no-ttl";
    let with = |report: &Report, status| -> String {
        let checks = report.checks.iter().filter(|(_, its)| **its == status);
        checks.map(|(name, _)| *name).collect::<Vec<_>>().join(" ")
    };
    let report = visit_with(&redis.url_as("blind", "pw"), &unpaced()).await;
    assert_eq!(
        with(&report, Status::Passed),
        format!("{of_keys} uneven-shards")
    );
    assert!(
        report
            .to_string()
            .contains("maxmemory: Check not run: the server refused INFO")
    );
    for user in ["keyless", "partial"] {
        let report = visit_with(&redis.url_as(user, "pw"), &unpaced()).await;
        for check in ["big-keys", "expiry-cliff", "hot-keys", "no-ttl"] {
            assert_eq!(report.checks[check], Status::NotRun, "{user} {check}");
        }
    }
}

#[tokio::test]
async fn a_server_that_lets_nobody_in_is_an_error_without_the_password() {
    let redis = sound().password("right").start().await.unwrap();
    for (login, cause) in [("", "NOAUTH"), (":hunter2@", "WRONGPASS")] {
        let server = format!("redis://{login}{}", redis.address()).into_connection_info();
        let error = examine(server.unwrap(), &unpaced(), |_, _| {})
            .await
            .unwrap_err()
            .to_string();
        assert!(
            error.contains(cause) && !error.contains("hunter2"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn every_shard_of_a_cluster_with_tls_and_a_password_is_examined() {
    let cluster = Cluster::start_with(3, 0, sound().tls().password("p@ss"))
        .await
        .unwrap();
    let certificates = TlsCertificates {
        client_tls: None,
        root_cert: Some(authority_pem().into()),
    };
    let client = Client::build_with_tls(cluster.url(), certificates).unwrap();
    let visit = async || {
        let server = client.get_connection_info().clone();
        examine(server, &unpaced(), |_, _| {}).await.unwrap()
    };
    let report = visit().await;
    assert_eq!((report.nodes.len(), report.problems()), (3, 0), "{report}");

    let crowded = cluster.primary_of("{a}").await;
    assert_ne!(crowded.port(), cluster.nodes()[0].port());
    let script =
        "for i = 1, 2000 do redis.call('SADD', '{a}', i) redis.call('SET', '{a}' .. i, i) end";
    crowded.cmd::<()>(&["EVAL", script, "1", "{a}"]).await;
    let report = visit().await;
    found(&report, "uneven-shards", Warning, &crowded.address());
    assert_eq!(found(&report, "big-keys", Warning, "").keys, ["{a}"]);

    crowded.kill();
    let report = visit().await;
    assert_eq!(report.findings[0].check, "unreachable");
    assert!(
        report
            .checks
            .values()
            .all(|&status| status != Status::Passed)
    );
}
