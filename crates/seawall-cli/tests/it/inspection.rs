//! `seawall doctor` and `seawall audit`, and the gateway's own audit.

use seawall_rig::{Redis, until};
use serde_json::{Value, json};

use crate::harness::{Outcome, PRODUCT, Shop, priced, redis_section};
use crate::pages::{blocks, page};

fn json_of(outcome: &Outcome) -> Value {
    serde_json::from_str(&outcome.stdout).unwrap()
}

#[tokio::test]
async fn doctor_exits_by_what_it_finds() {
    let settings = Redis::builder().tls().password("hunter2");
    let settings = settings.config("maxmemory 1gb\nmaxmemory-policy allkeys-lfu");
    let (shop, redis) = (Shop::new().await, settings.start().await.unwrap());
    let doctor = format!(
        "doctor ${{URL}} --stall 1m --root-certificates {}",
        redis.authority_file().display()
    );
    let run = async |more, url: &str| {
        Outcome::of(shop.command(&format!("{doctor}{more}")).env("URL", url)).await
    };
    run("", &redis.url())
        .await
        .expect(0, &["Sampled 0 of 0 keys", "Problems: 0."]);

    redis.cmd::<()>(&["SETRANGE", "big", "2000000", "x"]).await;
    let report = json_of(run(" --json", &redis.url()).await.expect(1, &[]));
    let finding = &report["findings"][0];
    assert_eq!(
        [&finding["check"], &finding["severity"], &finding["keys"]],
        [&json!("big-keys"), &json!("critical"), &json!(["big"])]
    );
    assert!(finding["message"].is_string() && finding["fix"].is_string());

    let url = redis.url();
    redis.kill();
    for url in [url.clone(), url.replace("rediss", "http")] {
        assert!(
            !run("", &url)
                .await
                .expect(2, &["seawall: "])
                .stderr
                .contains("hunter2")
        );
    }
}

#[tokio::test]
async fn audit_catches_and_repairs_a_forgetful_writer_as_its_page_shows() {
    let (shop, redis) = (Shop::new().await, Redis::start().await.unwrap());
    shop.configure(PRODUCT);
    shop.run("audit product").await.expect(2, &["no [redis]"]);
    let section = redis_section(&redis);
    shop.configure(&format!(
        "[audit]\ngrace = \"1ms\"\n{section}prefix = \"[a]*:\"\n{PRODUCT}"
    ));
    shop.run("audit product")
        .await
        .expect(0, &["nothing was compared"]);
    shop.run("warm product").await.expect(0, &[]);
    shop.run("audit product --sample 50")
        .await
        .expect(0, &["0 of 50 "]);

    let page = page("audit.md");
    shop.sql(&blocks(&page, "sql")).await;
    assert_eq!(
        shop.run("audit product").await.expect(1, &[]).stdout,
        blocks(&page, "text")
    );
    let repaired = json_of(
        shop.run("audit product --repair --json")
            .await
            .expect(1, &[]),
    );
    assert_eq!(
        repaired,
        serde_json::from_str::<Value>(&blocks(&page, "json")).unwrap()
    );
    shop.run("audit product").await.expect(0, &["0 of 2997 "]);
}

#[tokio::test]
async fn the_gateway_audits_and_repairs_by_itself() {
    let (shop, redis) = (Shop::new().await, Redis::start().await.unwrap());
    let audit = blocks(&page("audit.md"), "toml")
        .replace("\"1m\"", "\"100ms\"")
        .replace("\"2s\"", "\"1ms\"");
    let gateway = shop
        .serve(&format!("{audit}{}{PRODUCT}", redis_section(&redis)))
        .await;
    let metric = async |line: &str| {
        until(line, || async {
            gateway.get("/metrics").await.body.contains(line)
        })
        .await;
    };
    gateway.get("/v1/product/42").await;
    metric("seawall_audit_wrong_ratio{cache=\"product\"} 0.0\n").await;
    shop.set_price(42, 1).await;
    metric("seawall_audit_keys_total{cache=\"product\",result=\"wrong\"} 1\n").await;
    metric("seawall_audit_repairs_total{cache=\"product\"} 1\n").await;
    gateway
        .until_it_serves("/v1/product/42", &priced(42, 1))
        .await;
}
