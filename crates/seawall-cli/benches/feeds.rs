//! Measures three gateways that follow MariaDB's feed, and then PostgreSQL's.
//!
//! `cargo bench -p seawall-cli --bench feeds [-- ROWS]`, where `ROWS` is the size of the large
//! transaction. It needs Linux, for the reader's memory.

use std::process::Stdio;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use redis::aio::MultiplexedConnection;
use redis::{AsyncCommands, AsyncConnectionConfig};
use seawall_rig::{MySql, Port, Postgres, Redis, until};
use seawall_sql::Database;
use tempfile::NamedTempFile;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use tokio::time::sleep;

const TIMED_COMMITS: u32 = 1000;
/// The rows that are written during the faults follow the timed ones.
const FAULT_ROWS: u32 = 5000;

#[tokio::main]
async fn main() -> Result<()> {
    let rows = std::env::args().find_map(|word| word.parse::<u32>().ok());
    let rows = rows.unwrap_or(1_000_000).max(TIMED_COMMITS + FAULT_ROWS);
    let table = "CREATE TABLE products (id INT PRIMARY KEY, price INT); INSERT INTO products";

    let server = MySql::start().await?;
    server
        .sql(&format!("{table} SELECT seq, 0 FROM seq_1_to_{rows}"))
        .await;
    let change_all = server.sql("UPDATE products SET price = -1");
    measure(&server.url(), rows, change_all, server.restart()).await?;
    drop(server);

    let server = Postgres::start().await?;
    server
        .sql(&format!("{table} SELECT generate_series(1, {rows}), 0"))
        .await;
    let change_all = server.sql("UPDATE products SET price = -1");
    measure(&server.url(), rows, change_all, server.restart()).await
}

async fn measure(
    url: &str,
    rows: u32,
    change_all: impl Future,
    kill_and_restart: impl Future<Output = std::io::Result<()>>,
) -> Result<()> {
    let (redis, database) = (Redis::start().await?, Database::connect(url).await?);
    println!("{}", database.product());
    let mut fleet = Vec::new();
    for _ in 0..3 {
        fleet.push(Gateway::start(url, &redis).await?);
    }
    latency(&database, &fleet).await?;
    faults(&database, &redis, &mut fleet, kill_and_restart).await?;
    large_transaction(&fleet, rows, change_all).await
}

async fn set_price(database: &Database, id: u32) -> Result<()> {
    let update = format!("UPDATE products SET price = 1 WHERE id = {id}");
    Ok(database.texts::<0>(&update, &[]).await.map(drop)?)
}

/// From a commit's return until every gateway has answered with the new row.
async fn latency(database: &Database, fleet: &[Gateway]) -> Result<()> {
    let mut times = Vec::new();
    for id in 1..=TIMED_COMMITS {
        try_join_all(fleet.iter().map(|gateway| gateway.until(id, 0))).await?;
        set_price(database, id).await?;
        let committed = Instant::now();
        try_join_all(fleet.iter().map(|gateway| gateway.until(id, 1))).await?;
        times.push(committed.elapsed());
    }
    times.sort();
    let [p50, p99, max] = [50, 99, 100].map(|share| times[times.len() * share / 100 - 1]);
    println!("  commit to new row everywhere: p50 {p50:.1?}, p99 {p99:.1?}, max {max:.1?}");
    Ok(())
}

/// Each row is written once, just after it is cached, so no later write can repair a miss. Keys are
/// compared after each fault, since the next may clear them.
async fn faults(
    database: &Database,
    redis: &Redis,
    fleet: &mut Vec<Gateway>,
    kill_database: impl Future<Output = std::io::Result<()>>,
) -> Result<()> {
    let mut reader = fleet.remove(reader_of(fleet).await?);
    let (first, next) = (TIMED_COMMITS + 1, AtomicU32::new(TIMED_COMMITS + 1));
    let write = async {
        for id in first..first + FAULT_ROWS {
            // Errors are expected while a server is down.
            _ = try_join_all(fleet.iter().map(|gateway| gateway.price(id))).await;
            while set_price(database, id).await.is_err() {
                sleep(Duration::from_millis(50)).await;
            }
            next.store(id + 1, Relaxed);
            sleep(Duration::from_millis(10)).await;
        }
    };
    let compare = async |fault: &str| {
        sleep(Duration::from_secs(2)).await;
        let (written, since) = (first..next.load(Relaxed), Instant::now());
        for gateway in fleet.iter() {
            let is_past =
                async || gateway.metric("lag_seconds").await < since.elapsed().as_secs_f64() - 0.1;
            until("the feed has caught up", is_past).await;
        }
        // A row that was loaded as its commit was logged lasts for `settle`.
        sleep(Duration::from_secs(1)).await;
        let ids = Vec::from_iter(written);
        let wrong = count_old(fleet, &ids).await?;
        println!(
            "  after killing {fault}: {wrong} wrong of {} keys",
            ids.len()
        );
        if wrong > 0 {
            sleep(seawall::Settings::default().local_ttl).await;
            println!(
                "    after local_ttl more: {}",
                count_old(fleet, &ids).await?
            );
        }
        anyhow::Ok(())
    };
    let kill_in_turn = async {
        sleep(Duration::from_secs(1)).await;
        reader.process.kill().await?;
        compare("the reader").await?;
        // It comes back with rows and a position that are a second old.
        redis.cmd::<()>(&["SAVE"]).await;
        sleep(Duration::from_secs(1)).await;
        redis.kill();
        sleep(Duration::from_secs(2)).await;
        redis.restart().await?;
        compare("Redis").await?;
        kill_database.await?;
        compare("the database").await
    };
    tokio::select! {
        () = write => anyhow::bail!("the writes ended before the faults did"),
        outcome = kill_in_turn => outcome,
    }
}

async fn count_old(fleet: &[Gateway], ids: &[u32]) -> Result<usize> {
    let mut old = 0;
    for ids in ids.chunks(100) {
        for gateway in fleet {
            let prices = try_join_all(ids.iter().map(|&id| gateway.price(id))).await?;
            old += prices.iter().filter(|&&price| price != 1).count();
        }
    }
    Ok(old)
}

/// From the commit's return until the reader has invalidated every row's key.
async fn large_transaction(fleet: &[Gateway], rows: u32, change_all: impl Future) -> Result<()> {
    sleep(Duration::from_secs(1)).await;
    let reader = &fleet[reader_of(fleet).await?];
    let (keys, clears) = (
        reader.metric("keys_total").await,
        reader.metric("clears_total").await,
    );
    let before = reader.peak_memory()?;
    change_all.await;
    let (committed, early) = (Instant::now(), reader.metric("keys_total").await - keys);
    while reader.metric("keys_total").await - keys < rows.into() {
        ensure!(
            reader.metric("clears_total").await == clears,
            "the cache was cleared"
        );
        ensure!(
            committed.elapsed() < Duration::from_secs(600),
            "it takes too long"
        );
        sleep(Duration::from_millis(50)).await;
    }
    let rate = (f64::from(rows) - early) / committed.elapsed().as_secs_f64();
    let after = reader.peak_memory()?;
    println!(
        "  {rows} rows in one transaction: {rate:.0} a second; peak memory {before} -> {after}"
    );
    Ok(())
}

async fn reader_of(fleet: &[Gateway]) -> Result<usize> {
    for (at, gateway) in fleet.iter().enumerate() {
        if gateway.metric("reading").await == 1.0 {
            return Ok(at);
        }
    }
    anyhow::bail!("no gateway reads the feed")
}

struct Gateway {
    process: Child,
    ports: [Port; 2],
    connection: MultiplexedConnection,
}

impl Gateway {
    async fn start(url: &str, redis: &Redis) -> Result<Gateway> {
        let (ports, config) = ([Port::reserve()?, Port::reserve()?], NamedTempFile::new()?);
        let ([http, resp], redis) = (ports.each_ref().map(Port::number), redis.url());
        // Nothing expires, and no stall clears the cache: only the feed can change an answer.
        let text = format!(
            "server = {{ http = '127.0.0.1:{http}', resp = '127.0.0.1:{resp}' }}
            redis.url = '{redis}'
            origin = {{ url = '{url}', follow = true }}
            feed.max_lag = '1h'
            cache.product = {{ table = 'products', key = 'id', columns = 'price', ttl = '1h' }}"
        );
        std::fs::write(&config, text)?;
        let mut command = Command::new(env!("CARGO_BIN_EXE_seawall"));
        command
            .args(["serve", "--log", "error", "--config"])
            .arg(config.path());
        let process = command.stdin(Stdio::null()).kill_on_drop(true).spawn()?;
        let listens = async || TcpStream::connect(("127.0.0.1", resp)).await.is_ok();
        until("the gateway listens", listens).await;
        let client = redis::Client::open(format!("redis://127.0.0.1:{resp}"))?;
        let patient = AsyncConnectionConfig::new().set_response_timeout(None);
        let connection = client
            .get_multiplexed_async_connection_with_config(&patient)
            .await?;
        Ok(Gateway {
            process,
            ports,
            connection,
        })
    }

    async fn price(&self, id: u32) -> Result<i64> {
        let row: String = self.connection.clone().get(format!("product:{id}")).await?;
        let row: serde_json::Value = serde_json::from_str(&row)?;
        row["price"].as_i64().context("no price")
    }

    async fn until(&self, id: u32, price: i64) -> Result<()> {
        let began = Instant::now();
        while self.price(id).await? != price {
            ensure!(
                began.elapsed() < Duration::from_secs(60),
                "the old row stays"
            );
        }
        Ok(())
    }

    async fn metric(&self, name: &str) -> f64 {
        let scrape = async {
            let mut http = TcpStream::connect(("127.0.0.1", self.ports[0].number())).await?;
            http.write_all(b"GET /metrics HTTP/1.0\r\nHost: localhost\r\n\r\n")
                .await?;
            let mut text = String::new();
            http.read_to_string(&mut text).await?;
            anyhow::Ok(line_after(&text, &format!("seawall_feed_{name} "))?.parse()?)
        };
        scrape.await.expect("the gateway has that metric")
    }

    fn peak_memory(&self) -> Result<String> {
        let status = format!(
            "/proc/{}/status",
            self.process.id().context("it has ended")?
        );
        Ok(line_after(&std::fs::read_to_string(status)?, "VmHWM:")?.into())
    }
}

fn line_after<'a>(text: &'a str, start: &str) -> Result<&'a str> {
    let rest = text.lines().find_map(|line| line.strip_prefix(start));
    rest.map(str::trim).with_context(|| format!("no {start}"))
}
