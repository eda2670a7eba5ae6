//! The HTTP routes of one gateway.

use seawall_rig::until;
use serde_json::json;

use crate::harness::{PRODUCT, Shop, TAG, priced, product};

#[tokio::test]
async fn a_row_is_loaded_once_and_then_a_hit() {
    let shop = Shop::new().await;
    let gateway = shop.serve(PRODUCT).await;
    let miss = gateway.get("/v1/product/42").await;
    assert_eq!((miss.status, &miss.body), (200, &product(42)));
    assert_eq!(miss.header("content-type"), "application/json");
    assert_eq!(miss.header("cache-status"), "seawall; fwd=miss");

    let hit = gateway.get("/v1/product/042").await;
    assert_eq!(
        (&hit.body, hit.header("etag")),
        (&miss.body, miss.header("etag"))
    );
    assert_eq!(hit.header("cache-status"), "seawall; hit; detail=local");
    assert!(hit.header("age").parse::<u64>().is_ok());
    assert_eq!(
        gateway.send("HEAD /v1/product/42").await.header("etag"),
        hit.header("etag")
    );

    let metrics = gateway.get("/metrics").await.body;
    for line in [
        r#"seawall_reads_total{cache="product",source="local"} 2"#,
        r#"seawall_errors_total{cache="product",kind="origin"} 0"#,
        r#"seawall_origin_queries_total{cache="product"} 1"#,
    ] {
        assert!(
            metrics.lines().any(|other| other == line),
            "{line} in {metrics}"
        );
    }
}

#[tokio::test]
async fn a_missing_row_is_told_from_a_wrong_request() {
    let shop = Shop::new().await;
    let gateway = shop.serve(PRODUCT).await;
    for status in ["seawall; fwd=miss", "seawall; hit; detail=local"] {
        let absent = gateway.get("/v1/product/9999").await;
        assert_eq!(
            absent.is_problem(404, "absent").header("cache-status"),
            status
        );
    }
    gateway
        .get("/v1/prodcut/1")
        .await
        .is_problem(404, "unknown-cache");
    gateway
        .get("/v1/product/1/2/3")
        .await
        .is_problem(404, "unknown-route");
    for path in [
        "/v1/product/1abc",
        "/v1/product/%ff",
        "/v1/product",
        "/v1/product?id=1",
    ] {
        gateway.get(path).await.is_problem(400, "invalid");
    }
    let put = gateway.send("PUT /v1/product/1").await;
    assert_eq!(
        put.is_problem(405, "method").header("allow"),
        "GET,HEAD,DELETE,PATCH,POST"
    );
}

#[tokio::test]
async fn text_keys_are_percent_decoded() {
    let shop = Shop::new().await;
    let gateway = shop.serve(&format!("{PRODUCT}{TAG}")).await;
    for (path, name) in [
        ("a%2Fb%20c+d", "a/b c+d"),
        ("%E8%8C%B6", "茶"),
        ("hold", "hold"),
    ] {
        assert_eq!(
            gateway.get(&format!("/v1/tag/{path}")).await.json(),
            json!({ "name": name })
        );
    }
    let many = gateway.get("/v1/tag?key=a/b+c%2Bd&key=%22").await;
    assert_eq!(
        many.json(),
        json!({ "a/b c+d": { "name": "a/b c+d" }, "\"": null })
    );
}

#[tokio::test]
async fn several_keys_are_one_query_and_a_bad_one_keeps_the_others() {
    let shop = Shop::new().await;
    let gateway = shop.serve(PRODUCT).await;
    let many = gateway.get("/v1/product?key=2&key=9999&key=10&key=2").await;
    assert_eq!(
        many.body,
        format!(r#"{{"2":{},"9999":null,"10":{}}}"#, product(2), product(10))
    );
    assert_eq!(many.header("cache-status"), "seawall; fwd=miss");
    assert_eq!(gateway.stats().await["origin_queries"], 1);

    let partly = gateway
        .get("/v1/product?key=x&key=2")
        .await
        .is_problem(400, "invalid")
        .json();
    assert_eq!(
        (
            &partly["failed"]["x"]["kind"],
            &partly["values"]["2"]["price"]
        ),
        (&json!("invalid"), &json!(200))
    );
}

#[tokio::test]
async fn a_known_etag_saves_the_body_and_no_cache_forces_a_load() {
    let shop = Shop::new().await;
    let gateway = shop.serve(PRODUCT).await;
    for (price, path) in [(1, "/v1/product/7"), (2, "/v1/product?key=7")] {
        let tag = gateway.get(path).await.header("etag").to_owned();
        let again = format!("GET {path}\nIf-None-Match: \"other\", W/{tag}");
        shop.set_price(7, price).await;
        let same = gateway.send(&again).await;
        assert_eq!(
            (same.status, same.header("etag"), &*same.body),
            (304, &*tag, "")
        );

        let forced = gateway
            .send(&format!("{again}\nCache-Control: max-age=0, No-Cache"))
            .await;
        assert_eq!(
            (forced.status, forced.header("cache-status")),
            (200, "seawall; fwd=request")
        );
        assert!(forced.body.contains(&priced(7, price)));
    }
}

#[tokio::test]
async fn each_way_to_invalidate_brings_the_new_row() {
    let shop = Shop::new().await;
    let gateway = shop.serve(&format!("{PRODUCT}settle = 0")).await;
    let ways = [
        ("DELETE /v1/product/7", 204),
        ("DELETE /v1/product?key=6&key=7", 204),
        ("POST /admin/product/clear", 204),
        ("DELETE /v1/product?key=x&key=7", 400),
        ("DELETE /v1/product/7?hold=nonsense", 400),
    ];
    for (price, (request, status)) in (1..).zip(ways) {
        let old = gateway.get("/v1/product/7").await.body;
        shop.set_price(7, price).await;
        assert_eq!(gateway.get("/v1/product/7").await.body, old);
        assert_eq!(gateway.send(request).await.status, status, "{request}");
        assert_eq!(
            gateway.get("/v1/product/7").await.body,
            priced(7, price),
            "{request}"
        );
    }
    gateway
        .send("DELETE /v1/product")
        .await
        .is_problem(400, "invalid");
}

#[tokio::test]
async fn a_hold_covers_a_writer_that_dies_before_it_invalidates() {
    let shop = Shop::new().await;
    let gateway = shop
        .serve(&format!("{PRODUCT}hold = \"3s\"\nttl = \"1h\"\nsettle = 0"))
        .await;
    let hold = gateway.send("POST /v1/product/7/hold").await.json();
    assert_eq!(hold["expires_in"], 3.0);
    let renew = format!(
        "POST /v1/product/7/hold?hold={}",
        hold["id"].as_str().unwrap()
    );
    assert_eq!(gateway.send(&renew).await.json(), hold);
    assert_eq!(gateway.get("/v1/product/7").await.body, product(7));
    shop.set_price(7, 1).await;
    gateway
        .until_it_serves("/v1/product/7", &priced(7, 1))
        .await;
}

#[tokio::test]
async fn a_failing_database_gives_a_stale_row_or_an_error_never_absent() {
    let shop = Shop::new().await;
    let gateway = shop.serve(&format!("{PRODUCT}ttl = \"100ms\"")).await;
    gateway.get("/v1/product/7").await;
    shop.sql("DROP TABLE products").await;
    let failed = gateway.get("/v1/product/8").await;
    assert!(
        failed
            .is_problem(502, "origin")
            .body
            .contains("no such table")
    );
    assert!(
        gateway
            .connect()
            .await
            .ask("MGET product:7 product:9")
            .await
            .starts_with("-ORIGIN ")
    );
    until("the row is stale", || async {
        let kept = gateway.get("/v1/product/7").await;
        assert_eq!(kept.body, product(7));
        kept.header("cache-status").ends_with("detail=stale")
    })
    .await;
}

#[tokio::test]
async fn a_slow_database_is_a_timeout() {
    let shop = Shop::new().await;
    let slow = "[cache.slow]\nkey = \"id\"\ndeadline = \"50ms\"\nload_timeout = \"1s\"\nquery = \"\
        SELECT p.id, count(*) AS n FROM products p, products a, products b, products c \
        WHERE p.id IN (:keys) GROUP BY p.id\"";
    let gateway = shop.serve(&format!("{PRODUCT}{slow}")).await;
    gateway.get("/v1/slow/1").await.is_problem(504, "timeout");
    assert!(
        gateway
            .connect()
            .await
            .ask("GET slow:2")
            .await
            .starts_with("-TIMEOUT ")
    );
}

#[tokio::test]
async fn the_degrade_switch_refuses_or_falls_back() {
    let shop = Shop::new().await;
    let gateway = shop
        .serve(&format!(
            "{PRODUCT}fallback = {{ name = \"Back soon\" }}\n{TAG}"
        ))
        .await;
    gateway.get("/v1/product/7").await;
    for cache in ["product", "tag"] {
        let switch = format!(
            "PUT /admin/{cache}/mode\n\n{}",
            json!({ "mode": "cache-only" })
        );
        assert_eq!(gateway.send(&switch).await.status, 204);
    }
    assert_eq!(
        gateway.get("/admin/tag/mode").await.json()["mode"],
        "cache-only"
    );
    assert_eq!(gateway.get("/v1/product/7").await.body, product(7));
    let fallback = gateway.get("/v1/product/8").await;
    assert_eq!(
        (&*fallback.body, fallback.header("cache-status")),
        (r#"{"name":"Back soon"}"#, "seawall; detail=fallback")
    );
    assert_eq!(
        gateway
            .get("/v1/tag/hold")
            .await
            .is_problem(503, "overloaded")
            .header("retry-after"),
        "1"
    );
    assert!(
        gateway
            .connect()
            .await
            .ask("GET tag:hold")
            .await
            .starts_with("-OVERLOADED ")
    );
    gateway
        .send("PUT /admin/tag/mode\n\n{\"mode\": \"off\"}")
        .await
        .is_problem(400, "invalid");
}

#[tokio::test]
async fn a_strict_filter_answers_for_absent_keys_and_learns_of_inserts() {
    let shop = Shop::new().await;
    let gateway = shop
        .serve(&format!(
            "{PRODUCT}filter = \"strict\"\ninserts_announced = true"
        ))
        .await;
    until("the filter is built", || async {
        gateway.stats().await["filter"]["answering"] == true
    })
    .await;
    let absent = gateway.get("/v1/product/5000").await;
    assert_eq!(
        absent.is_problem(404, "absent").header("cache-status"),
        "seawall; hit; detail=filter"
    );
    shop.sql("INSERT INTO products VALUES (5000, 'product 5000', 1)")
        .await;
    gateway.send("DELETE /v1/product/5000").await;
    assert_eq!(gateway.get("/v1/product/5000").await.body, priced(5000, 1));
}

#[tokio::test]
async fn the_openapi_description_has_exactly_the_routes_that_exist() {
    let shop = Shop::new().await;
    let gateway = shop.serve(PRODUCT).await;
    let description = gateway.get("/openapi.json").await.json();
    let paths = description["paths"].as_object().unwrap();
    let routes = include_str!("../../src/http/mod.rs")
        .split(".route(\"")
        .skip(1);
    let mut routes: Vec<_> = routes
        .map(|route| route.split('"').next().unwrap())
        .collect();
    routes.sort_unstable();
    assert_eq!(paths.keys().collect::<Vec<_>>(), routes);
    for (path, operations) in paths {
        let url = path.replace("{cache}", "product").replace("{key}", "1");
        for method in ["get", "post", "put", "patch", "delete"] {
            let status = gateway
                .send(&format!("{} {url}", method.to_uppercase()))
                .await
                .status;
            assert_eq!(
                status != 405,
                operations.get(method).is_some(),
                "{method} {path}"
            );
        }
    }
}
