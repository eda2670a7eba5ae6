//! `drill`: its outputs, its refusals, and what it leaves behind.

use seawall_rig::until;
use serde_json::Value;

use crate::harness::{Outcome, Process, Shop};

#[tokio::test]
async fn a_drill_prints_json_and_writes_its_page() {
    let shop = Shop::new().await;
    let outcome = shop
        .run("drill Stampede --json --rate 40 --instances 2 --origin-latency 5ms")
        .await;
    let report: Value =
        serde_json::from_str(&outcome.expect(0, &["[1/1] stampede"]).stdout).unwrap();
    assert_eq!(report["options"]["origin_latency_ms"], 5);
    let seawall = &report["incidents"][0]["scores"][2];
    assert_eq!(seawall["contestant"], "seawall");
    assert_eq!(seawall["reads"], 100);
    let page = std::fs::read_to_string(shop.path("seawall-drill.html")).unwrap();
    assert!(page.contains("100 readers"), "{page}");
}

#[tokio::test]
async fn a_drill_that_cannot_run_says_why() {
    let shop = Shop::new().await;
    for (arguments, phrase) in [
        ("drill stamped", "cold-start"),
        ("drill --rate 0", "the rate must be from 10"),
        ("drill --instances 201", "instances must be from 1 to 200"),
        ("drill --origin-latency 2s", "to 500 ms, not 2000"),
        ("drill --html nowhere/report.html", "a folder that exists"),
    ] {
        shop.run(arguments).await.expect(2, &[phrase]);
    }
    let mut without_redis = shop.command("drill");
    without_redis
        .env("PATH", "")
        .env_remove("SEAWALL_REDIS_SERVER");
    Outcome::of(&mut without_redis)
        .await
        .expect(2, &["apt install redis-server"]);
    assert!(!shop.path("seawall-drill.html").exists());
}

#[tokio::test]
async fn ctrl_c_stops_the_drills_servers() {
    let (shop, temporary) = (Shop::new().await, tempfile::tempdir().unwrap());
    let mut drill = Process::start(
        shop.command("drill cold-start --rate 10")
            .env("TMPDIR", temporary.path()),
    );
    // A server's folder is removed only after its process has ended.
    let servers = || temporary.path().read_dir().unwrap().count();
    until("the servers have started", || async { servers() == 3 }).await;
    drill.signal("INT").await;
    assert_eq!(drill.exit_status().await, Some(2), "{}", drill.log());
    assert_eq!(servers(), 0);
}
