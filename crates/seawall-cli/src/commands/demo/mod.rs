//! `seawall demo`: serves a sample shop from a temporary folder, and shows what its traffic costs.

mod incidents;
mod traffic;

use std::net::TcpListener;
use std::time::Duration;

use anyhow::Result;
use indicatif::HumanCount;
use seawall::Stats;
use sqlx::SqlitePool;
use sqlx::sqlite::SqliteConnectOptions;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Mutex;
use tokio::time::{Instant, interval_at, sleep};

use super::{Verdict, say, told_to_stop};
use crate::config::{Config, parse_duration};
use crate::server::Server;
use incidents::Incidents;

#[derive(clap::Args)]
pub struct Arguments {
    /// Stop after this long, such as 30s [default: at Ctrl-C]
    #[arg(long, value_parser = parse_duration, value_name = "TIME")]
    duration: Option<Duration>,
    /// The HTTP port; the Redis protocol takes the next. A free one stands in for one that is taken
    #[arg(long, default_value_t = 7600)]
    port: u16,
}

pub async fn run(arguments: Arguments) -> Result<Verdict> {
    // Caught before the folder exists, so that no signal leaves it behind.
    let (stop, mut hangup) = (told_to_stop()?, signal(SignalKind::hangup())?);
    let folder = tempfile::Builder::new().prefix("seawall-demo-").tempdir()?;
    let file = SqliteConnectOptions::new().filename(folder.path().join("shop.db"));
    let shop = SqlitePool::connect_with(file.create_if_missing(true)).await?;
    sqlx::raw_sql(include_str!("shop.sql"))
        .execute(&shop)
        .await?;

    let path = folder.path().join("seawall.toml");
    let next_port = if arguments.port == 0 {
        0
    } else {
        arguments.port.wrapping_add(1)
    };
    let (http, resp) = (or_any_port(arguments.port), or_any_port(next_port));
    let listen = format!("[server]\nhttp = \"127.0.0.1:{http}\"\nresp = \"127.0.0.1:{resp}\"\n\n");
    std::fs::write(&path, listen + include_str!("seawall.toml"))?;
    let incidents = Incidents::default();
    let server = Server::start(Config::load(&path)?, Some(incidents.routes())).await?;
    let (gateway, shop) = (server.shared.gateway.load_full(), Mutex::new(shop));

    say!(
        "A shop of 10,000 products on SQLite, behind seawall. Its config is {}",
        path.display()
    )?;
    say!("Shoppers read it, some ask for products that do not exist, and prices keep changing.\n")?;
    say!(
        "  Watch it, and make trouble for it, at http://{}/\n",
        server.http
    )?;
    say!("  curl -i http://{}/v1/product/42", server.http)?;
    say!(
        "  redis-cli -p {} GET product_page:42\n",
        server.resp.port()
    )?;
    say!("Ctrl-C stops it and removes the folder.\n")?;
    tokio::select! {
        failure = traffic::run(server.resp, &shop) => failure?,
        failure = incidents.run(&gateway, &shop) => failure?,
        failure = report(&server) => failure?,
        () = sleep(arguments.duration.unwrap_or(Duration::MAX)) => {}
        () = stop => {}
        _ = hangup.recv() => {}
    }

    let total = Counts::of(&server.shared.gateway.load().wall.stats());
    let clean = server.stop().await;
    shop.into_inner().close().await;
    say!(
        "\n{} reads cost {} database queries.",
        HumanCount(total.reads),
        HumanCount(total.queries)
    )?;
    Ok(Verdict::fine_if(clean))
}

fn or_any_port(port: u16) -> u16 {
    if TcpListener::bind(("127.0.0.1", port)).is_ok() {
        port
    } else {
        0
    }
}

#[derive(Clone, Copy, Default)]
struct Counts {
    reads: u64,
    hits: u64,
    queries: u64,
    invalidations: u64,
}

impl Counts {
    fn of(stats: &Stats) -> Self {
        stats
            .caches
            .iter()
            .fold(Self::default(), |sum, cache| Self {
                reads: sum.reads + cache.reads.total(),
                hits: sum.hits + cache.reads.local,
                queries: sum.queries + cache.origin_queries,
                invalidations: sum.invalidations + cache.invalidations,
            })
    }
}

/// Prints a line a second.
async fn report(server: &Server) -> Result<()> {
    const SECOND: Duration = Duration::from_secs(1);
    let (mut ticks, mut before) = (
        interval_at(Instant::now() + SECOND, SECOND),
        Counts::default(),
    );
    say!("second     reads   from memory   invalidations   database queries")?;
    for second in 1.. {
        ticks.tick().await;
        let now = Counts::of(&server.shared.gateway.load().wall.stats());
        let reads = now.reads - before.reads;
        say!(
            "{second:>6} {:>9} {:>11.1} % {:>15} {:>18}",
            HumanCount(reads).to_string(),
            100.0 * (now.hits - before.hits) as f64 / reads.max(1) as f64,
            now.invalidations - before.invalidations,
            now.queries - before.queries,
        )?;
        before = now;
    }
    Ok(())
}
