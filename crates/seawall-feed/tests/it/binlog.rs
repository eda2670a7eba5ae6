//! What is particular to MySQL and MariaDB.

use seawall::Seawall;
use seawall_rig::{MySql, Redis};

use crate::scene::{Process, Server, says, write};

#[tokio::test]
async fn keys_of_every_type_are_spelled_as_readers_spell_them() {
    let server = Server::mysql(&["--binlog-row-metadata=MINIMAL"]).await;
    let uuid = "123e4567-e89b-12d3-a456-426614170000";
    let (binary, own) = (format!("x'{}'", uuid.replace('-', "")), format!("'{uuid}'"));
    let columns = [
        ("TINYINT UNSIGNED", "200", "200"),
        ("MEDIUMINT", "-5", "-5"),
        ("MEDIUMINT UNSIGNED", "16777215", "16777215"),
        (
            "BIGINT UNSIGNED",
            "18446744073709551615",
            "18446744073709551615",
        ),
        ("VARCHAR(9) CHARSET latin1", "'Caf€É'", "caf€é"),
        ("VARCHAR(9) CHARSET gbk", "'茶'", "茶"),
        ("CHAR(9) CHARSET utf16", "'Tea '", "TEA"),
        ("ENUM('small', 'Large')", "'Large'", "large"),
        ("VARBINARY(9)", "'Raw'", "Raw"),
        ("BINARY(16)", &binary, uuid),
        ("/*M! UUID */ /*!80000 CHAR(36) */", &own, uuid),
    ];
    let types = columns
        .iter()
        .enumerate()
        .map(|(at, it)| format!("k{at} {}", it.0));
    let (types, values) = (
        types.collect::<Vec<_>>().join(", "),
        columns.map(|it| it.1).join(", "),
    );
    server
        .sql(&format!(
            "CREATE TABLE odd (y YEAR, j JSON, d DECIMAL(9, 2), t DATETIME(3), {types}, price INT);
        INSERT INTO odd VALUES (2020, '[1]', 1.5, NOW(), {values}, 1)"
        ))
        .await;
    let a = Process::at(&server.url(), Seawall::local()).await;
    let mut tables = Vec::new();
    for (at, (.., key)) in columns.iter().enumerate() {
        tables.push((a.prices("odd", &[&format!("k{at}")]).await, key));
    }
    let feed = a
        .follow(&tables.iter().map(|it| &it.0).collect::<Vec<_>>())
        .await;
    for price in ["1", "2"] {
        for (table, key) in &tables {
            assert_eq!(table.read(key).await, price, "{}", table.cache.name());
        }
        assert_eq!(write(&server, &feed, "UPDATE odd SET price = 2").await, 0);
    }
}

#[tokio::test]
async fn what_the_binlog_hides_is_named_and_clears() {
    let (server, redis) = (Server::mysql(&[]).await, Redis::start().await.unwrap());
    server.sql("CREATE TABLE owners (id INT PRIMARY KEY, age INT); INSERT INTO owners VALUES (1, 1), (2, 1);
        ALTER TABLE shops ADD FOREIGN KEY (id) REFERENCES owners (id) ON DELETE CASCADE;
        ALTER TABLE products ADD FOREIGN KEY (shop_id) REFERENCES shops (id) ON DELETE CASCADE").await;
    let a = Process::new(&server, &redis).await;
    let (product, by_sku) = (&a.product, &a.prices("products", &["sku"]).await);
    says(
        &a.check(&[]).await.unwrap(),
        &["from shops to products", "from owners to shops"],
    );
    let feed = a.follow(&[by_sku]).await;
    assert_eq!(product.read("1 3").await, "100 300");
    assert_eq!(write(&server, &feed, "UPDATE owners SET age = 2").await, 0);
    write(&server, &feed, "DELETE FROM owners WHERE id = 2").await;
    assert_eq!(product.read("1 3").await, "100 -");

    let long = "x".repeat(300);
    for (price, setting, clears) in [
        ("101", "SET binlog_row_image = MINIMAL", 1),
        ("102", "SET binlog_format = STATEMENT", 2),
        (
            "103",
            "SET /*M! GLOBAL log_bin_compress_min_len = 10, GLOBAL log_bin_compress */ \
            /*!80000 binlog_transaction_compression */ = ON",
            2,
        ),
    ] {
        _ = (product.read("1").await, by_sku.read("tea").await);
        let change = format!(
            "{setting}; UPDATE products SET price = {price} WHERE id = 1 AND sku <> '{long}'"
        );
        assert!(write(&server, &feed, &change).await <= clears, "{setting}");
        assert_eq!(
            [product.read("1").await, by_sku.read("tea").await],
            [price; 2]
        );
    }

    server
        .sql("SET @a = 0 /*M! , GLOBAL log_bin_compress = OFF */")
        .await;
    let prepare =
        "XA START 'x'; UPDATE products SET price = 104 WHERE id = 1; XA END 'x'; XA PREPARE 'x'";
    write(&server, &feed, prepare).await;
    assert_eq!(product.read("1").await, "103");
    write(&server, &feed, "XA COMMIT 'x'").await;
    assert_eq!(product.read("1").await, "104");

    server.sql("SET GLOBAL binlog_row_image = MINIMAL").await;
    says(
        &a.check(&[by_sku]).await.unwrap(),
        &["products.sku", "binlog_row_image = FULL"],
    );
}

#[tokio::test]
async fn each_setting_that_must_change_is_named() {
    let server = Server::mysql(&[
        "--binlog-format=MIXED",
        "--binlog-ignore-db=shop",
        "--read-only",
        "--log-slave-updates=OFF",
    ])
    .await;
    let a = Process::at(&server.url(), Seawall::local()).await;
    says(
        &a.check(&[]).await.unwrap_err(),
        &[
            "binlog_format = ROW",
            "binlog_ignore_db",
            "the primary's URL",
        ],
    );
}

#[tokio::test]
async fn a_purged_binlog_clears_over_verified_tls() {
    let mysql = MySql::builder().tls().start().await.unwrap();
    let authority = mysql.authority_file().display().to_string();
    let url = format!(
        "{}?ssl-mode=verify_identity&ssl-ca={authority}",
        mysql.url()
    );
    let (server, redis) = (
        Server::MySql(mysql).stocked().await,
        Redis::start().await.unwrap(),
    );
    let a = Process::at(&url, crate::scene::wall(&redis.url()).await).await;
    a.follow(&[]).await.stop().await;
    assert_eq!(a.product.read("1").await, "100");
    server.set_price(1, 101).await;
    server.sql("FLUSH BINARY LOGS").await;
    seawall_rig::until("the file is purged", || async {
        let logs = server.sql("SHOW BINARY LOGS").await;
        let last = logs.lines().last().unwrap().split('\t').next().unwrap();
        server.sql(&format!("PURGE BINARY LOGS TO '{last}'")).await;
        logs.lines().count() == 1
    })
    .await;
    assert_eq!(a.follow(&[]).await.status().clears, 1);
    assert_eq!(a.product.read("1").await, "101");
}
