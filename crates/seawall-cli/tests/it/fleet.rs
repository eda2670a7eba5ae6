//! Several gateways that share a Redis.

use futures_util::future::join_all;
use seawall_rig::{Cluster, Redis, Sentinel};

use crate::harness::{Gateway, PRODUCT, Shop, priced, product, redis_section, redis_section_at};

/// With lifetimes so long that only an invalidation can bring a new row.
async fn pair(shop: &Shop, redis: &str) -> [Gateway; 2] {
    let config = format!(
        "{redis}{PRODUCT}ttl = \"1h\"\nlocal_ttl = \"1h\"\nsettle = 0\nlease = \"1m\"\nhold = \"1h\""
    );
    [shop.serve(&config).await, shop.serve(&config).await]
}

async fn until_both_serve(gateways: &[Gateway; 2], body: &str) {
    for gateway in gateways {
        gateway.until_it_serves("/v1/product/7", body).await;
    }
}

#[tokio::test]
async fn a_stampede_on_two_gateways_is_one_query() {
    let (shop, redis) = (Shop::new().await, Redis::start().await.unwrap());
    let gateways = pair(&shop, &redis_section(&redis)).await;
    let reads = gateways
        .iter()
        .cycle()
        .take(200)
        .map(|gateway| gateway.get("/v1/product/7"));
    assert!(
        join_all(reads)
            .await
            .iter()
            .all(|response| response.body == product(7))
    );
    let stats = join_all(gateways.iter().map(Gateway::stats)).await;
    assert_eq!(
        stats
            .iter()
            .map(|stats| stats["origin_queries"].as_u64().unwrap())
            .sum::<u64>(),
        1
    );
}

#[tokio::test]
async fn any_invalidation_reaches_both_gateways() {
    let (shop, redis) = (Shop::new().await, Redis::start().await.unwrap());
    let gateways = pair(
        &shop,
        &format!("{}prefix = \"sw:\"\n", redis_section(&redis)),
    )
    .await;
    let [one, other] = &gateways;
    until_both_serve(&gateways, &product(7)).await;
    for price in 1..=5 {
        shop.set_price(7, price).await;
        match price {
            1 => assert_eq!(one.send("DELETE /v1/product/7").await.status, 204),
            2 => assert_eq!(one.connect().await.ask("DEL product:7").await, ":1"),
            3 => assert_eq!(redis.cmd::<u8>(&["DEL", "sw:product:7"]).await, 1),
            4 => assert_eq!(one.send("POST /admin/product/clear").await.status, 204),
            _ => {
                let hold = one.send("POST /v1/product/7/hold").await.json();
                let release = format!("DELETE /v1/product/7?hold={}", hold["id"].as_str().unwrap());
                assert_eq!(other.send(&release).await.status, 204);
            }
        }
        until_both_serve(&gateways, &priced(7, price)).await;
    }
}

async fn shares_rows_and_invalidations(shop: &Shop, redis: &str) {
    let gateways = pair(shop, redis).await;
    gateways[0].get("/v1/product/7").await;
    assert_eq!(
        gateways[1]
            .get("/v1/product/7")
            .await
            .header("cache-status"),
        "seawall; hit; detail=redis"
    );
    shop.set_price(7, 1).await;
    gateways[0].send("DELETE /v1/product/7").await;
    until_both_serve(&gateways, &priced(7, 1)).await;
    shop.run("check")
        .await
        .expect(0, &["no other program's values"]);
}

#[tokio::test]
async fn sentinels_need_no_url() {
    let group = Sentinel::start().await.unwrap();
    let (addresses, master) = (group.addresses(), Sentinel::MASTER);
    let section =
        format!("[redis]\nsentinels = {addresses:?}\nmaster = {master:?}\ntimeout = \"20s\"\n");
    shares_rows_and_invalidations(&Shop::new().await, &section).await;
}

#[tokio::test]
async fn a_cluster_node_is_recognised() {
    let cluster = Cluster::start(2).await.unwrap();
    shares_rows_and_invalidations(&Shop::new().await, &redis_section_at(&cluster.url())).await;
}

#[tokio::test]
async fn tls_trusts_the_certificates_that_the_config_names() {
    let (shop, redis) = (
        Shop::new().await,
        Redis::builder().tls().password("pw").start().await.unwrap(),
    );
    shop.write("ca.pem", seawall_rig::authority_pem());
    shares_rows_and_invalidations(
        &shop,
        &format!("{}root_certificates = \"ca.pem\"\n", redis_section(&redis)),
    )
    .await;
}
