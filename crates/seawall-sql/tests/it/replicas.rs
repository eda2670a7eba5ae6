//! Which server a load goes to.

use seawall_rig::{MySql, until};
use seawall_sql::{Database, Declaration, ErrorKind, Source};
use serde_json::Value;

use crate::server::{SETTLE, Server, assert_fails, try_load};

/// A primary and its replica, read through a query that says which of them answered.
struct Pair {
    primary: Server,
    replica: Server,
    db: Database,
    source: Source,
}

impl Pair {
    async fn new(primary: Server) -> Pair {
        primary.products(1).await;
        let replica = primary.start_replica().await;
        let db = Database::builder(primary.url())
            .read_url(replica.url())
            .connect()
            .await
            .unwrap();
        let port = primary.pick("", "@@port", "inet_server_port()");
        let sql = format!("SELECT id, price, {port} AS port FROM products WHERE id IN (:keys)");
        let source = db.prepare(&Declaration::query(sql, ["id"])).await.unwrap();
        let pair = Pair {
            primary,
            replica,
            db,
            source,
        };
        pair.until_the_replica_answers().await;
        pair
    }

    /// Whether the replica answered, and the price.
    async fn read(&self, held: bool) -> (bool, i64) {
        let row: Value =
            serde_json::from_str(&try_load(&self.source, &["0"], held).await.unwrap()[0]).unwrap();
        (
            self.replica.url().contains(&format!(":{}/", row["port"])),
            row["price"].as_i64().unwrap(),
        )
    }

    async fn until_the_replica_answers(&self) {
        until("the replica answers", async || self.read(false).await.0).await;
    }

    /// Writes a price that the replica does not get. It must be read once the hold would be over.
    async fn assert_a_missed_write_is_read(&self, price: i64) {
        self.primary
            .sql(&format!("UPDATE products SET price = {price}"))
            .await;
        assert_eq!(self.read(true).await, (false, price));
        tokio::time::sleep(SETTLE).await;
        assert_eq!(self.read(false).await, (false, price));
    }
}

on!(a_replica_is_used_only_while_it_keeps_up: mysql, postgres);
async fn a_replica_is_used_only_while_it_keeps_up(primary: Server) {
    let pair = Pair::new(primary).await;
    pair.db.check_replica().await.unwrap();
    assert_eq!(pair.read(true).await, (false, 100));

    // An idle primary leaves no lag, even at the start of a new log file.
    pair.primary
        .sql(
            pair.primary
                .pick("", "FLUSH BINARY LOGS", "SELECT pg_switch_wal()"),
        )
        .await;
    pair.db.check_replica().await.unwrap();
    tokio::time::sleep(SETTLE).await;
    pair.until_the_replica_answers().await;

    pair.replica.pause_apply().await;
    pair.assert_a_missed_write_is_read(200).await;
    assert_fails(pair.db.check_replica().await, ErrorKind::Timeout, "behind");
    pair.replica.resume_apply().await;
    pair.until_the_replica_answers().await;
    assert_eq!(pair.read(false).await.1, 200);

    // Cut off, it has applied all that it received, and thinks itself up to date.
    let disconnect = "ALTER SYSTEM SET primary_conninfo = ''; SELECT pg_reload_conf()";
    pair.replica
        .sql(pair.replica.pick("", "STOP REPLICA IO_THREAD", disconnect))
        .await;
    let receivers = pair
        .replica
        .pick("", "SELECT 0", "SELECT count(*) FROM pg_stat_wal_receiver");
    until("it is cut off", async || {
        pair.replica.sql(receivers).await == "0"
    })
    .await;
    pair.assert_a_missed_write_is_read(300).await;
}

on!(no_load_fails_when_the_replica_dies: mysql, postgres);
async fn no_load_fails_when_the_replica_dies(primary: Server) {
    let pair = Pair::new(primary).await;
    pair.replica.kill();
    until("the primary answers", async || !pair.read(false).await.0).await;
    let db = Database::builder(pair.primary.url())
        .read_url(pair.replica.url())
        .connect()
        .await
        .unwrap();
    assert_fails(
        db.check_replica().await,
        ErrorKind::Unreachable,
        "no connection",
    );
    pair.replica.restart().await;
    pair.until_the_replica_answers().await;
}

on!(another_database_is_not_taken_for_a_replica: mysql, postgres);
async fn another_database_is_not_taken_for_a_replica(primary: Server) {
    primary.sql("CREATE DATABASE staging").await;
    let staging = primary.url().replace("/shop", "/staging");
    let db = Database::builder(primary.url())
        .read_url(staging)
        .connect()
        .await
        .unwrap();
    assert_fails(db.check_replica().await, ErrorKind::Url, "not a replica");
}

#[tokio::test]
async fn a_primary_with_no_positions_says_what_it_needs() {
    let primary = MySql::builder()
        .arg("--skip-log-bin")
        .start()
        .await
        .unwrap();
    let db = Database::builder(primary.url())
        .read_url(primary.url())
        .connect()
        .await
        .unwrap();
    assert_fails(
        db.check_replica().await,
        ErrorKind::Url,
        "log_bin on MariaDB, or gtid_mode = ON",
    );
}
