//! The trouble that the dashboard's buttons make for the demo's shop.

use std::time::Duration;

use anyhow::{Result, anyhow};
use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::{StreamExt, stream};
use seawall_sql::RowKey;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sqlx::SqlitePool;
use tokio::sync::{Mutex, watch};
use tokio::time::sleep;

use super::traffic::PRODUCTS;
use crate::gateway::{Gateway, Served};

const LASTS: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Incident {
    Stampede,
    Flood,
    Expiry,
    Outage,
}

/// The incident in progress. A new one takes its place.
#[derive(Default)]
pub struct Incidents(watch::Sender<Option<Incident>>);

impl Incidents {
    /// `GET /demo` names the incident, and `POST /demo/INCIDENT` starts one.
    pub fn routes(&self) -> Router {
        let (current, next) = (self.0.subscribe(), self.0.clone());
        let name = async move || Json(json!({ "incident": *current.borrow() }));
        let start = async move |Path(incident)| {
            next.send_replace(Some(incident));
            StatusCode::NO_CONTENT
        };
        Router::new()
            .route("/demo", get(name))
            .route("/demo/{incident}", post(start))
    }

    /// Runs until it is dropped, or something fails.
    pub async fn run(&self, gateway: &Gateway, shop: &Mutex<SqlitePool>) -> Result<()> {
        let products = gateway.cache("product").map_err(|error| anyhow!(error))?;
        let mut current = self.0.subscribe();
        loop {
            let incident = *current.wait_for(Option::is_some).await?;
            let end = async {
                tokio::select! {
                    () = sleep(LASTS) => self.0.send_modify(|incident| *incident = None),
                    _ = current.changed() => {}
                }
            };
            match incident {
                Some(Incident::Stampede) => repeat(end, || stampede(products)).await,
                Some(Incident::Flood) => repeat(end, || flood(products)).await,
                Some(Incident::Expiry) => {
                    products.cache.clear().await;
                    repeat(end, || crawl(products)).await;
                }
                Some(Incident::Outage) => {
                    // Held throughout, so that prices do not change meanwhile.
                    let shop = shop.lock().await;
                    let alter = |sql: &'static str| sqlx::raw_sql(sql).execute(&*shop);
                    alter("ALTER TABLE products RENAME TO away").await?;
                    end.await;
                    alter("ALTER TABLE away RENAME TO products").await?;
                }
                None => {}
            }
        }
    }
}

/// Starts a `wave` five times a second until the `end`, whether or not the last has been answered.
async fn repeat<F: Future<Output = ()>>(end: impl Future<Output = ()>, wave: impl Fn() -> F) {
    const MOST_AT_ONCE: usize = 4;
    stream::repeat(Duration::from_millis(200))
        .then(sleep)
        .take_until(end)
        .for_each_concurrent(MOST_AT_ONCE, |()| wave())
        .await;
}

/// The best seller is invalidated, and 1,000 shoppers ask for it at once.
async fn stampede(products: &Served) {
    let key = key(products, 1);
    products.cache.invalidate(&key).await;
    products.cache.lookup_many(vec![key; 1000]).await;
}

/// 1,000 ids that do not exist, and are never asked for again.
async fn flood(products: &Served) {
    let ids = (0..1000).map(|_| key(products, fastrand::u32(2 * PRODUCTS..)));
    products.cache.lookup_many(ids).await;
}

/// 1,000 products of any popularity.
async fn crawl(products: &Served) {
    let ids = (0..1000).map(|_| key(products, fastrand::u32(1..=PRODUCTS)));
    products.cache.lookup_many(ids).await;
}

fn key(products: &Served, id: u32) -> RowKey {
    let key = products.key(&id.to_string());
    key.expect("products have integer keys")
}
