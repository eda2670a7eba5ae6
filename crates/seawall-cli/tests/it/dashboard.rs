//! The dashboard, in Chromium.

use seawall_rig::Redis;

use crate::clients::client;
use crate::harness::{Outcome, PRODUCT, Process, Shop, redis_section};
use crate::monitoring::followed_products;

async fn plays(shop: &Shop, scene: &str, address: &str, more: &[&str]) {
    shop.write("dashboard.mjs", include_str!("../clients/dashboard.mjs"));
    let url = format!("http://{address}/");
    Outcome::of(client(shop, &["node", "dashboard.mjs", scene, &url]).args(more))
        .await
        .expect(0, &[]);
}

#[tokio::test]
async fn an_operator_signs_in_looks_up_keys_that_hold_markup_and_throws_a_switch() {
    let (shop, redis) = (Shop::new().await, Redis::start().await.unwrap());
    shop.sql(
        r#"UPDATE products SET price = 9007199254740993 WHERE id = 1;
           INSERT INTO tags VALUES ('<img src=x onerror="document.title=''run''">&amp; a/b?c=d#e:f+%')"#,
    )
    .await;
    let big_tag = "[cache.tag]\nkey = \"name\"\n\
        query = \"SELECT name, hex(zeroblob(6000)) AS text FROM tags WHERE name IN (:keys)\"";
    let section = redis_section(&redis);
    let config = format!("token = \"sésame\"\n{section}{PRODUCT}{big_tag}");
    let gateway = shop.serve(&config).await;
    plays(&shop, "gateway", &gateway.http, &[&redis.url()]).await;
}

#[tokio::test]
async fn each_of_the_demos_buttons_starts_an_incident_that_the_page_names() {
    let shop = Shop::new().await;
    let demo = Process::start(shop.command("demo --port 0").env("TMPDIR", shop.path("")));
    let address = demo.logged(" at http://").await;
    plays(&shop, "demo", address.trim_end_matches('/'), &[]).await;
}

#[tokio::test]
async fn a_stalled_feed_is_named_and_its_lag_charted() {
    let (shop, redis) = (Shop::new().await, Redis::start().await.unwrap());
    let (database, followed) = followed_products().await;
    let config = redis_section(&redis) + &followed + "[feed]\nmax_lag = \"2s\"";
    let gateway = shop.serve(&config).await;
    database.kill();
    plays(&shop, "feed", &gateway.http, &[]).await;
}

#[tokio::test]
async fn a_link_from_elsewhere_opens_the_page_and_only_the_demo_has_incidents() {
    let shop = Shop::new().await;
    let gateway = shop.serve(PRODUCT).await;
    let page = gateway.get("/\nSec-Fetch-Site: cross-site").await;
    let policy = page.header("content-security-policy");
    assert!(page.status == 200 && policy.contains("frame-ancestors 'none'"));
    let stats = gateway.get("/stats\nSec-Fetch-Site: cross-site").await;
    stats.is_problem(403, "cross-site");
    let outage = gateway.send("POST /demo/outage").await;
    outage.is_problem(404, "unknown-route");
}
