//! The demo's shoppers and its price changes, which reach the gateway as any Redis client would.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, AsyncTypedCommands};
use sqlx::SqlitePool;
use tokio::sync::Mutex;
use tokio::time::{MissedTickBehavior, interval};

pub const PRODUCTS: u32 = 10_000;
const SHOPS: u32 = 20;

/// Runs until it is dropped, or something fails.
pub async fn run(gateway: SocketAddr, shop: &Mutex<SqlitePool>) -> Result<()> {
    let patient = AsyncConnectionConfig::new()
        .set_connection_timeout(None)
        .set_response_timeout(None);
    let client = redis::Client::open(format!("redis://{gateway}"))?;
    let connection = client
        .get_multiplexed_async_connection_with_config(&patient)
        .await?;
    tokio::try_join!(browse(connection.clone()), change_prices(connection, shop)).map(drop)
}

/// 10,000 reads a second, one in 500 of them for a product that does not exist.
async fn browse(mut gateway: MultiplexedConnection) -> Result<()> {
    let mut ticks = interval(Duration::from_millis(50));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let mut reads = redis::pipe();
        reads.get(format!("product:{}", PRODUCTS + fastrand::u32(1..=50)));
        reads.get(format!("catalog:{}", fastrand::u32(1..=SHOPS)));
        for _ in 2..500 {
            reads.get(format!("product:{}", popular_product()));
        }
        // A refusal is the gateway's to count. Only a lost connection ends the demo.
        gateway.send_packed_commands(&reads, 0, reads.len()).await?;
    }
}

/// Twice a second: writes the database, then invalidates.
async fn change_prices(mut gateway: MultiplexedConnection, shop: &Mutex<SqlitePool>) -> Result<()> {
    let mut ticks = interval(Duration::from_millis(500));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let id = popular_product();
        sqlx::query("UPDATE products SET price = ? WHERE id = ?")
            .bind(fastrand::u32(5..100) * 100 - 1)
            .bind(id)
            .execute(&*shop.lock().await)
            .await?;
        gateway
            .del(&[format!("product:{id}"), format!("product_page:{id}")])
            .await?;
    }
}

/// Zipf's law: the product of rank n is asked for about 1/n as often as the first.
fn popular_product() -> u32 {
    f64::from(PRODUCTS + 1).powf(fastrand::f64()) as u32
}
