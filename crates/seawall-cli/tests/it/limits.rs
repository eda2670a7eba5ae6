//! The token, other sites' pages, and each stated limit.

use seawall_rig::until;

use crate::harness::{BIG, Gateway, PRODUCT, Shop, TAG, product};
use crate::wire::Wire;

async fn until_refused(gateway: &Gateway, reason: &str, count: usize) {
    let line = format!("seawall_gateway_refusals_total{{reason=\"{reason}\"}} {count}\n");
    until(&line, || async {
        gateway.get("/metrics").await.body.contains(&line)
    })
    .await;
}

#[tokio::test]
async fn the_token_guards_everything_but_healthz_and_the_dashboards_files() {
    let shop = Shop::new().await;
    shop.configure(&format!("token = \"open ${{WORD}}\"\n{PRODUCT}"));
    let gateway = Gateway::start(shop.command("serve").env("WORD", "sesame")).await;
    assert_eq!(gateway.get("/healthz").await.status, 200);
    for path in [
        "/v1/product/1",
        "/v1/product?key=1",
        "/metrics",
        "/stats",
        "/admin/product/record?key=1",
        "/openapi.json",
    ] {
        for wrong in [
            "",
            "\nAuthorization: Bearer open",
            "\nAuthorization: Basic open sesame",
        ] {
            let refused = gateway.get(&format!("{path}{wrong}")).await;
            assert_eq!(
                refused.is_problem(401, "token").header("www-authenticate"),
                "Bearer"
            );
        }
        let admitted = format!("{path}\nHost: cache.internal\nAuthorization: bearer open sesame");
        assert_eq!(gateway.get(&admitted).await.status, 200);
    }

    let mut wire = gateway.connect().await;
    for (command, reply) in [
        ("GET product:1", "-NOAUTH"),
        ("MULTI", "-NOAUTH"),
        ("HELLO 3", "-NOAUTH"),
        ("AUTH open", "-WRONGPASS"),
        ("HELLO 3 AUTH default ''", "-WRONGPASS"),
        ("DEL product:1", "-NOAUTH"),
        ("AUTH 'open sesame'", "+OK"),
        ("GET product:1", &product(1)),
        ("RESET", "+RESET"),
        ("GET product:1", "-NOAUTH"),
        (
            "*2\r\n$4\r\nAUTH\r\n$20000",
            "-ERR Protocol error: a command may be at most 16384",
        ),
    ] {
        assert!(wire.ask(command).await.starts_with(reply), "{command}");
    }
    assert!(!gateway.process.log().contains("sesame"));
}

#[tokio::test]
async fn another_sites_page_can_neither_read_nor_change_anything() {
    let shop = Shop::new().await;
    let gateway = shop.serve(PRODUCT).await;
    for header in [
        "Host: rebound.example",
        "Host: localhost.example:80",
        "Origin: https://other.example",
        "Origin: http://127.0.0.1:1",
        "Origin: null",
        "Sec-Fetch-Site: cross-site",
    ] {
        for request in [
            "GET /v1/product/1",
            "POST /admin/product/clear",
            "OPTIONS /v1/product/1",
        ] {
            let refused = gateway.send(&format!("{request}\n{header}")).await;
            assert_eq!(
                refused
                    .is_problem(403, "cross-site")
                    .header("access-control-allow-origin"),
                ""
            );
        }
    }
    for header in [
        "Host: LOCALHOST",
        "Host: [::1]:80",
        &format!("Origin: http://{}", gateway.http),
    ] {
        assert_eq!(
            gateway
                .get(&format!("/v1/product/1\n{header}"))
                .await
                .status,
            200,
            "{header}"
        );
    }

    let mut wire = gateway.connect().await;
    wire.send("POST / HTTP/1.1\r\nHost: localhost\r\n\r\nDEL product:1\r\n")
        .await;
    assert_eq!(wire.rest().await, "");
    assert_eq!(gateway.stats().await["invalidations"], 0);
}

#[tokio::test]
async fn what_is_too_large_is_refused_without_waiting_for_it() {
    let shop = Shop::new().await;
    let gateway = shop.serve(&format!("{PRODUCT}{TAG}")).await;
    let long = "k".repeat(1025);
    gateway
        .get(&format!("/v1/tag/{long}"))
        .await
        .is_problem(400, "invalid");
    assert_eq!(
        gateway
            .get(&format!("/v1/product?{}", "key=1&".repeat(1000)))
            .await
            .status,
        200
    );
    gateway
        .get(&format!("/v1/product?{}", "key=1&".repeat(1001)))
        .await
        .is_problem(400, "invalid");
    gateway
        .send("PUT /admin/product/mode\nContent-Length: 999999999")
        .await
        .is_problem(413, "too-large");
    assert_eq!(
        gateway
            .get(&format!("/healthz\nPadding: {}", long.repeat(200)))
            .await
            .status,
        431
    );

    let mut wire = gateway.connect().await;
    assert!(wire.ask(&format!("GET tag:{long}")).await.contains("1024"));
    assert!(
        wire.ask(&format!("MGET{}", " product:1".repeat(10_001)))
            .await
            .contains("at most 10000")
    );
    wire.send(format!("MULTI\r\n{}", "PING\r\n".repeat(10_001)))
        .await;
    for _ in 0..10_002 {
        assert!(wire.reply().await.starts_with('+'));
    }
    assert!(wire.ask("EXEC").await.starts_with("-EXECABORT"));
    wire.send("PING\r\n*2\r\n$3\r\nGET\r\n$2000000\r\n").await;
    assert_eq!(
        wire.rest().await,
        "+PONG\r\n-ERR Protocol error: a command may be at most 1048576 bytes\r\n"
    );
}

#[tokio::test]
async fn a_connection_past_the_limit_is_told_so_until_another_closes() {
    let shop = Shop::new().await;
    let gateway = shop.serve(&format!("max_connections = 1\n{PRODUCT}")).await;
    let (mut resp, mut http) = (gateway.connect().await, Wire::connect(&gateway.http).await);
    http.send("GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
        .await;
    assert_eq!(
        (&*resp.ask("PING").await, http.response(true).await.status),
        ("+PONG", 200)
    );
    assert_eq!(
        gateway.connect().await.rest().await,
        "-ERR max number of clients reached\r\n"
    );
    Wire::connect(&gateway.http)
        .await
        .response(true)
        .await
        .is_problem(503, "overloaded");
    drop(resp);
    until("there is room", || async {
        gateway.connect().await.ask("PING").await == "+PONG"
    })
    .await;
}

#[tokio::test]
async fn slow_clients_are_dropped_and_idle_ones_are_not() {
    let shop = Shop::new().await;
    let gateway = shop
        .serve(&format!("client_timeout = \"1s\"\n{PRODUCT}{BIG}"))
        .await;
    let (mut idle_resp, mut idle_http) =
        (gateway.connect().await, Wire::connect(&gateway.http).await);
    let request = "GET /v1/big/1 HTTP/1.1\r\nHost: localhost\r\n\r\n";
    idle_http.send(request).await;
    idle_http.response(true).await;

    let mut slow = Vec::new();
    for (address, bytes) in [
        (&gateway.resp, "*2\r\n$3\r\nGE".into()),
        (&gateway.http, "GET /healthz HT".into()),
        // These two never read their answers.
        (&gateway.resp, "GET big:1\r\n".repeat(500)),
        (&gateway.http, request.repeat(500)),
    ] {
        let mut wire = Wire::connect(address).await;
        wire.send(String::as_bytes(&bytes)).await;
        slow.push(wire);
    }
    until_refused(&gateway, "slow", 4).await;
    assert_eq!(slow[0].rest().await, "");
    idle_http.send(request).await;
    assert_eq!(
        (
            &*idle_resp.ask("PING").await,
            idle_http.response(true).await.status
        ),
        ("+PONG", 200)
    );
}

#[tokio::test]
async fn idle_clients_are_dropped_in_the_end() {
    let shop = Shop::new().await;
    let gateway = shop
        .serve(&format!(
            "idle_timeout = \"1s\"\nclient_timeout = \"1h\"\n{PRODUCT}"
        ))
        .await;
    let (mut resp, mut http) = (gateway.connect().await, Wire::connect(&gateway.http).await);
    http.send("GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
        .await;
    assert!(http.rest().await.ends_with("ok\n"));
    assert_eq!(resp.rest().await, "");
    until_refused(&gateway, "idle", 2).await;
}

#[tokio::test]
async fn a_long_pipeline_may_be_sent_whole_before_any_reply_is_read() {
    let shop = Shop::new().await;
    let gateway = shop
        .serve(&format!("client_timeout = \"1m\"\n{PRODUCT}"))
        .await;
    let mut wire = gateway.connect().await;
    // More, each way, than the sockets can hold.
    let text = "x".repeat(100_000);
    wire.send(format!("ECHO {text}\r\n").repeat(150)).await;
    for _ in 0..150 {
        assert_eq!(wire.reply().await, text);
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn large_replies_take_memory_only_as_they_are_read() {
    let shop = Shop::new().await;
    let gateway = shop
        .serve(&format!("client_timeout = \"1m\"\n{PRODUCT}{BIG}"))
        .await;
    let row = gateway.get("/v1/big/1").await.body;
    let before = gateway.process.peak_bytes();
    let gets = "GET big:1\r\n".repeat(1000);
    // Each asks for 100 MB.
    for (request, preamble) in [
        (gets.clone(), 0),
        (format!("MULTI\r\n{gets}EXEC\r\n"), 1002),
        (format!("MGET{}\r\n", " big:1".repeat(1000)), 1),
    ] {
        let mut wire = gateway.connect().await;
        wire.send(request).await;
        for _ in 0..preamble {
            wire.line().await;
        }
        for _ in 0..1000 {
            assert_eq!(wire.reply().await, row);
        }
    }
    // Spellings of one key: 30 MB.
    let keys: String = (1..=300)
        .map(|width| format!("key={:0width$}&", 1))
        .collect();
    assert!(gateway.get(&format!("/v1/big?{keys}")).await.body.len() > 300 * row.len());
    let growth = gateway.process.peak_bytes() - before;
    assert!(growth < 20 << 20, "{growth} bytes");
}
