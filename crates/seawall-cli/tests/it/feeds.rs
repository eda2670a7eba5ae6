//! Gateways that follow a change feed, with the config that the documentation shows.

use seawall_rig::{Postgres, Redis, until};

use crate::harness::{Gateway, Outcome, PRODUCT, Shop};
use crate::pages::{blocks, page};

const TABLES: &str = "CREATE TABLE shops (id INT PRIMARY KEY, name TEXT);
    CREATE TABLE products (id INT PRIMARY KEY, name TEXT, price INT, shop_id INT);
    INSERT INTO shops VALUES (1, 'north'); INSERT INTO products VALUES (42, 'tea', 100, 1);";

#[tokio::test]
async fn a_fleet_follows_the_feed_through_a_death_a_reload_and_a_stall() {
    let (shop, redis) = (Shop::new().await, Redis::start().await.unwrap());
    let database = Postgres::start().await.unwrap();
    database.sql(TABLES).await;
    let urls = [("DATABASE_URL", database.url()), ("REDIS_URL", redis.url())];
    let command = |arguments: &str| {
        let mut command = shop.command(arguments);
        command.envs(urls.clone());
        command
    };
    // With no hold after a clear, only the feed can change an answer.
    let config = blocks(&page("feeds.md"), "toml").replace("\nttl", "\nsettle = 0\nttl");
    shop.configure(&config);
    Outcome::of(&mut command("check"))
        .await
        .expect(0, &["can be followed"]);
    let first = Gateway::start(&mut command("serve")).await;
    first.process.logged("reading the change feed").await;
    let mut second = Gateway::start(&mut command("serve")).await;
    let (row, page) = ("/v1/product/42", "/v1/product_page/42");
    second
        .until_it_serves(row, r#"{"id":42,"name":"tea","price":100}"#)
        .await;
    second
        .until_it_serves(page, r#"{"id":42,"name":"tea","shop":"north"}"#)
        .await;

    drop(first);
    database
        .sql("UPDATE shops SET name = 'south'; UPDATE products SET price = 101")
        .await;
    second
        .until_it_serves(row, r#"{"id":42,"name":"tea","price":101}"#)
        .await;
    second
        .until_it_serves(page, r#"{"id":42,"name":"tea","shop":"south"}"#)
        .await;
    let metrics = second.get("/metrics").await.body;
    assert!(metrics.contains("\nseawall_feed_reading 1"), "{metrics}");
    for line in metrics.lines() {
        let name = line
            .strip_prefix("# TYPE seawall_feed_")
            .and_then(|it| it.split(' ').next());
        assert!(name.is_none_or(|name| {
            crate::pages::page("feeds.md").contains(&format!("`seawall_feed_{name}"))
        }));
    }

    let strict = "[cache.shop]\ntable = \"shops\"\nkey = \"id\"\ncolumns = [\"name\"]\nfilter = \"strict\"\n";
    shop.configure(&format!("{config}{strict}[feed]\nmax_lag = \"2s\"\n"));
    second.process.signal("HUP").await;
    second.process.logged("reloaded the config").await;
    assert_eq!(second.get("/v1/shop/2").await.status, 404);
    database.sql("INSERT INTO shops VALUES (2, 'east')").await;
    second
        .until_it_serves("/v1/shop/2", r#"{"name":"east"}"#)
        .await;

    database.kill();
    let gateway = &second;
    let health_is = |status| async move { gateway.get("/healthz/feed").await.status == status };
    until("the stall shows", || health_is(503)).await;
    let health = second.get("/healthz").await;
    assert!(health.status == 200 && health.body.contains("feed: stalled"));
    assert!(
        second
            .get("/metrics")
            .await
            .body
            .contains("seawall_feed_stalled 1")
    );
    database.restart().await.unwrap();
    until("the stall is over", || health_is(200)).await;

    second.process.signal("TERM").await;
    assert_eq!(second.process.exit_status().await, Some(0));
    let idle = "SELECT slot_name FROM pg_replication_slots WHERE NOT active";
    until("the slot is idle", || async {
        !database.sql(idle).await.is_empty()
    })
    .await;
    let remove = format!("drop-slot {}", database.sql(idle).await);
    let unlisted =
        "[cache.names]\nquery = \"SELECT id FROM shops WHERE id IN (:keys)\"\nkey = \"id\"\n";
    let partial = config.lines().filter(|line| !line.starts_with("shops ="));
    shop.configure(&format!(
        "{}\n{unlisted}",
        partial.collect::<Vec<_>>().join("\n")
    ));
    let findings = [
        &remove,
        "names has no `depends_on`",
        "product_page reads shops",
    ];
    Outcome::of(&mut command("check"))
        .await
        .expect(1, &findings);
    Outcome::of(&mut command("drop-slot other"))
        .await
        .expect(2, &["no slot of seawall's"]);
    Outcome::of(&mut command(&remove))
        .await
        .expect(0, &["dropped"]);
    assert_eq!(database.sql(idle).await, "");
}

#[tokio::test]
async fn a_feed_that_cannot_be_followed_stops_the_start() {
    let shop = Shop::new().await;
    shop.configure(&PRODUCT.replace("[origin]\n", "[origin]\nfollow = true\n"));
    for command in ["check", "serve"] {
        shop.run(command)
            .await
            .expect(2, &["SQLite has no change feed"]);
    }
    shop.configure(&format!("{PRODUCT}[feed]\nstream = \"changes\"\n"));
    shop.run("serve")
        .await
        .expect(2, &["without follow = true"]);
}
