//! Real Redis clients, on their default settings. `scripts/clients` installs them.

use std::path::{Path, PathBuf};

use redis::AsyncTypedCommands;
use tokio::process::Command;

use crate::harness::{Gateway, Outcome, PRODUCT, Shop, product};

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// A command that runs in the shop's folder, and finds the installed clients there.
pub fn client(shop: &Shop, words: &[&str]) -> Command {
    let installed = repository().join("target/clients");
    assert!(
        installed.join("versions").exists(),
        "run scripts/clients to install the clients"
    );
    _ = std::os::unix::fs::symlink(installed.join("node_modules"), shop.path("node_modules"));
    let mut command = Command::new(words[0]);
    command
        .args(&words[1..])
        .current_dir(shop.path(""))
        .env("PYTHONPATH", installed.join("python"));
    command
        .env("GO111MODULE", "off")
        .env("GOPATH", "/usr/share/gocode")
        .env("GOCACHE", installed.join("go"));
    command
}

/// Runs a script of `tests/clients` against a gateway with no token, and one with.
async fn passes(runner: &[&str], script: &str) {
    let shop = Shop::new().await;
    std::fs::copy(
        repository()
            .join("crates/seawall-cli/tests/clients")
            .join(script),
        shop.path(script),
    )
    .unwrap();
    for (gateway, url) in with_and_without_token(&shop).await {
        Outcome::of(client(&shop, runner).args([script, &url]))
            .await
            .expect(0, &[]);
        let stats = gateway
            .get("/stats\nAuthorization: Bearer sesame")
            .await
            .json();
        assert!(
            stats["caches"][0]["invalidations"].as_u64() > Some(0),
            "the script ran to its end"
        );
    }
}

async fn with_and_without_token(shop: &Shop) -> [(Gateway, String); 2] {
    let open = shop.serve(PRODUCT).await;
    let guarded = shop.serve(&format!("token = \"sesame\"\n{PRODUCT}")).await;
    [(open, ""), (guarded, "default:sesame@")].map(|(gateway, login)| {
        let url = format!("redis://{login}{}", gateway.resp);
        (gateway, url)
    })
}

#[tokio::test]
async fn redis_py() {
    passes(&["python3"], "redis_py.py").await;
}

#[tokio::test]
async fn ioredis_and_node_redis() {
    passes(&["node"], "node.mjs").await;
}

#[tokio::test]
async fn redigo() {
    passes(&["go", "run"], "redigo.go").await;
}

#[tokio::test]
async fn redis_rs() {
    let shop = Shop::new().await;
    for (_gateway, url) in with_and_without_token(&shop).await {
        for url in [format!("{url}?protocol=resp3"), url] {
            let patient = redis::AsyncConnectionConfig::new()
                .set_connection_timeout(None)
                .set_response_timeout(None);
            let client = redis::Client::open(url).unwrap();
            let mut gateway = client
                .get_multiplexed_async_connection_with_config(&patient)
                .await
                .unwrap();
            assert_eq!(
                gateway.mget(&["product:1", "product:0"]).await,
                Ok(vec![Some(product(1)), None])
            );
            let both = redis::pipe()
                .atomic()
                .del("product:2")
                .get("product:2")
                .query_async(&mut gateway)
                .await;
            assert_eq!(both, Ok((1, product(2))));
        }
    }
}

#[tokio::test]
async fn redis_cli_and_redis_benchmark() {
    let shop = Shop::new().await;
    for (gateway, url) in with_and_without_token(&shop).await {
        shop.write("commands", "GET product:1\nDEL product:1\n");
        for version in ["-2", "-3"] {
            let mut cli = client(&shop, &["redis-cli", version, "-u", &url]);
            let outcome =
                Outcome::of(cli.stdin(std::fs::File::open(shop.path("commands")).unwrap())).await;
            assert_eq!(
                outcome.expect(0, &[]).stdout,
                format!("{}\n1\n", product(1))
            );
        }
        let mut benchmark = client(&shop, &["redis-benchmark", "-u", &url]);
        benchmark.args("-q -c 2 -n 400 -P 4 -r 100 GET product:__rand_int__".split(' '));
        assert_eq!(
            Outcome::of(&mut benchmark)
                .await
                .expect(0, &["requests per second"])
                .stderr,
            ""
        );
        let stats = gateway
            .get("/stats\nAuthorization: Bearer sesame")
            .await
            .json();
        assert!(stats["caches"][0]["reads"]["local"].as_u64() > Some(100));
    }
}
