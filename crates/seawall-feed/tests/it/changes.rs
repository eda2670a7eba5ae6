//! Each kind of change reaches the keys that it touches, and no others.

use seawall::Seawall;
use seawall_feed::Dependency;
use seawall_rig::Redis;
use seawall_sql::Declaration;

use crate::scene::{Process, Server, says, write};

on_both!(
    a_change_invalidates_its_old_and_new_keys,
    dependencies_carry_a_change_into_a_join,
    a_change_to_a_whole_table_clears_its_caches,
);

async fn a_change_invalidates_its_old_and_new_keys(server: Server) {
    server
        .either("DO 0", "ALTER TABLE products REPLICA IDENTITY FULL")
        .await;
    let redis = Redis::start().await.unwrap();
    let (a, b) = (
        Process::new(&server, &redis).await,
        Process::new(&server, &redis).await,
    );
    let (by_id, by_sku) = (&a.product, &a.prices("products", &["sku"]).await);
    let by_both = &a.prices("products", &["shop_id", "sku"]).await;
    let feed = a.follow(&[by_sku, by_both]).await;
    assert_eq!(by_id.read("1 2 3 4 5").await, "100 200 300 - -");
    assert_eq!(b.product.read("1 2 3 4 5").await, "100 200 300 - -");

    let changes = "UPDATE products SET price = 101 WHERE id = 1; DELETE FROM products WHERE id = 2;
        INSERT INTO products VALUES (4, NULL, 1, 400);
        BEGIN; UPDATE products SET price = 0 WHERE id = 3; ROLLBACK;";
    assert_eq!(write(&server, &feed, changes).await, 0);
    assert!(by_id.is_cached("3").await);
    assert_eq!(by_id.read("1 2 3 4").await, "101 - 300 400");
    b.product.until("1 2 3 4", "101 - 300 400").await;

    assert_eq!(
        write(&server, &feed, "UPDATE products SET id = 5 WHERE id = 1").await,
        0
    );
    assert_eq!(by_id.read("1 5").await, "- 101");

    assert_eq!(by_sku.read("tea A:é oil").await, "101 - 300");
    assert_eq!(by_both.read("1:tea 1:A%3Aé").await, "101 -");
    assert_eq!(
        write(
            &server,
            &feed,
            "UPDATE products SET sku = 'A:é' WHERE id = 5"
        )
        .await,
        0
    );
    assert_eq!(by_sku.read("tea A:é").await, "- 101");
    assert_eq!(by_both.read("1:tea 1:A%3Aé").await, "- 101");

    // Many batches long, with the keys that matter at each end.
    let digits = (0..10)
        .map(|n| format!("SELECT {n} AS n"))
        .collect::<Vec<_>>()
        .join(" UNION ");
    assert_eq!(by_id.read("10000 19999").await, "- -");
    let (rows, huge) = (feed.status().rows, format!(
        "INSERT INTO products (id, price) WITH d AS ({digits})
        SELECT 10000 + a.n * 1000 + b.n * 100 + c.n * 10 + e.n, 7 FROM d a, d b, d c, d e ORDER BY 1"
    ));
    assert_eq!(write(&server, &feed, &huge).await, 0);
    assert_eq!(by_id.read("10000 19999").await, "7 7");
    assert_eq!(feed.status().rows - rows, 10_000);
    assert!(by_id.is_cached("3").await && by_sku.is_cached("oil").await);
}

async fn dependencies_carry_a_change_into_a_join(server: Server) {
    let a = Process::at(&server.url(), Seawall::local()).await;
    let join = "SELECT p.id, s.name FROM products p JOIN shops s ON s.id = p.shop_id WHERE p.id IN (:keys)";
    let of_shop = "SELECT id FROM products WHERE shop_id = :id AND ':id' <> '';";
    let depends_on = [
        Dependency::columns("products", ["id"]),
        Dependency::query("shops", of_shop),
    ];
    let mut page = a
        .cache("page", Declaration::query(join, ["id"]), &depends_on)
        .await;
    let feed = a.follow(&[&page]).await;
    assert_eq!(page.read("1 2 3").await, "north north south");

    assert_eq!(
        write(
            &server,
            &feed,
            "UPDATE shops SET name = 'west' WHERE id = 1"
        )
        .await,
        0
    );
    assert!(page.is_cached("3").await);
    assert_eq!(page.read("1 2 3").await, "west west south");
    assert_eq!(
        write(
            &server,
            &feed,
            "UPDATE products SET shop_id = 2 WHERE id = 1"
        )
        .await,
        0
    );
    assert_eq!(page.read("1 2").await, "south west");

    server
        .sql("CREATE VIEW cheap AS SELECT id FROM products")
        .await;
    for (wrong, why) in [
        (Dependency::columns("cheap", ["id"]), "a view"),
        (
            Dependency::columns("shops", ["colour"]),
            "no column \"colour\"",
        ),
        (
            Dependency::columns("shops", ["id", "name"]),
            "1 columns, not 2",
        ),
        (
            Dependency::query("shops", "SELECT id, sku FROM products"),
            "no others",
        ),
        (
            Dependency::query("shops", "SELECT id FROM products WHERE id = :size"),
            "size",
        ),
    ] {
        page.depends_on = vec![wrong];
        says(
            &a.check(&[&page]).await.unwrap_err(),
            &["cache page depends on", why],
        );
    }
}

async fn a_change_to_a_whole_table_clears_its_caches(server: Server) {
    server
        .sql("CREATE TABLE fees (id INT PRIMARY KEY, price INT); INSERT INTO fees VALUES (1, 5)")
        .await;
    let redis = Redis::start().await.unwrap();
    let a = Process::new(&server, &redis).await;
    let (product, fee) = (&a.product, &a.prices("fees", &["id"]).await);
    let feed = a.follow(&[fee]).await;
    assert_eq!(
        (product.read("1").await, fee.read("1").await),
        ("100".into(), "5".into())
    );

    // The values change, and no row is logged. On MySQL not even the statement is.
    let mysql = "SET sql_log_bin = 0;
        ALTER TABLE products DROP price, ADD price INT DEFAULT 200 FIRST, MODIFY id BIGINT";
    server
        .either(
            mysql,
            "ALTER TABLE products ALTER price TYPE INT USING price * 2",
        )
        .await;
    product.until("1", "200").await;
    assert_eq!(
        write(&server, &feed, "UPDATE products SET price = 9 WHERE id = 1").await,
        0
    );
    assert_eq!(product.read("1").await, "9");

    assert!(write(&server, &feed, "TRUNCATE products").await > 0);
    assert_eq!(product.read("1").await, "-");
    assert!(fee.is_cached("1").await);

    let swap = "CREATE TABLE next (id INT PRIMARY KEY, price INT); INSERT INTO next VALUES (1, 6);
        ALTER TABLE fees RENAME TO former; ALTER TABLE next RENAME TO fees";
    server.sql(swap).await;
    fee.until("1", "6").await;
    server.sql("UPDATE fees SET price = 7").await;
    fee.until("1", "7").await;
}
