//! A product page that reads SQLite through seawall, with a form that changes the price.
//!
//! ```sh
//! cargo run --example product-page      # then open http://127.0.0.1:3000/products/1
//! ```
//!
//! It keeps its rows in `product-page.db`, in the working folder. `REDIS_URL` adds Redis, and `PORT`
//! moves the server: start two on one Redis, and a price changed on one shows on the other.

#[cfg(test)]
mod tests;

use axum::{
    Form, Router,
    extract::{Path, State},
    http::StatusCode,
    response::{Html, Redirect},
    routing::get,
};
use seawall::{BoxError, Cache, ErrorKind, Seawall};
use serde::{Deserialize, Serialize};
use sqlx::{QueryBuilder, SqlitePool, sqlite::SqliteConnectOptions};
use std::{env, time::Duration};
use tokio::net::TcpListener;

const SAMPLE: &str = "
    CREATE TABLE IF NOT EXISTS products (id INTEGER PRIMARY KEY, name TEXT NOT NULL, cents INTEGER NOT NULL);
    INSERT OR IGNORE INTO products VALUES (1, 'Kettle', 2499), (2, 'Cup & saucer', 850)";

#[derive(Serialize, Deserialize)]
struct Product {
    name: String,
    cents: u32,
}

#[derive(Deserialize)]
struct NewPrice {
    cents: u32,
}

#[derive(Clone)]
struct Shop {
    db: SqlitePool,
    products: Cache<i64, Product>,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let wall = match env::var("REDIS_URL") {
        Ok(url) => Seawall::connect(&url).await?,
        Err(_) => Seawall::local(),
    };
    let app = app(&wall, open("product-page.db".as_ref()).await?);

    let port = env::var("PORT").unwrap_or("3000".into());
    let listener = TcpListener::bind(format!("127.0.0.1:{port}")).await?;
    println!("http://{}/products/1", listener.local_addr()?);
    let interrupted = async { tokio::signal::ctrl_c().await.unwrap_or_default() };
    axum::serve(listener, app)
        .with_graceful_shutdown(interrupted)
        .await?;
    // Delivers the invalidations that still wait for Redis.
    Ok(wall.close().await?)
}

async fn open(file: &std::path::Path) -> sqlx::Result<SqlitePool> {
    let options = SqliteConnectOptions::new()
        .filename(file)
        .create_if_missing(true);
    let db = SqlitePool::connect_with(options).await?;
    sqlx::raw_sql(SAMPLE).execute(&db).await?;
    Ok(db)
}

fn app(wall: &Seawall, db: SqlitePool) -> Router {
    let pool = db.clone();
    let products = wall
        .cache("product")
        .ttl(Duration::from_secs(1800))
        .load_many(move |ids| fetch_products(pool.clone(), ids));
    Router::new()
        .route("/products/{id}", get(show).post(set_price))
        .with_state(Shop { db, products })
}

/// One query for all the ids that missed together. An id with no row is cached as absent.
async fn fetch_products(db: SqlitePool, ids: Vec<i64>) -> sqlx::Result<Vec<(i64, Product)>> {
    let mut query = QueryBuilder::new("SELECT id, name, cents FROM products WHERE id IN (");
    let mut list = query.separated(", ");
    for id in ids {
        list.push_bind(id);
    }
    let rows = query.push(")").build_query_as().fetch_all(&db).await?;
    let product = |(id, name, cents)| (id, Product { name, cents });
    Ok(rows.into_iter().map(product).collect())
}

async fn show(State(shop): State<Shop>, Path(id): Path<i64>) -> Result<Html<String>, StatusCode> {
    // `get` would do, but for the page's last line.
    let answer = shop.products.lookup(&id).await.map_err(|error| {
        eprintln!("product {id}: {error:?}");
        match error.kind() {
            ErrorKind::Overloaded => StatusCode::SERVICE_UNAVAILABLE,
            ErrorKind::Timeout => StatusCode::GATEWAY_TIMEOUT,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        }
    })?;
    let product = answer.value.ok_or(StatusCode::NOT_FOUND)?;
    let (name, cents) = (html_escape::encode_text(&product.name), product.cents);
    Ok(Html(format!(
        r#"<!doctype html><html lang="en"><title>{name}</title>
<h1>{name}: ${}.{:02}</h1>
<form method="post">
  <label>Price in cents <input name="cents" type="number" min="0" value="{cents}" required></label>
  <button>Save</button>
</form>
<p>Source: {:?}</p>"#,
        cents / 100,
        cents % 100,
        answer.source
    )))
}

async fn set_price(
    State(shop): State<Shop>,
    Path(id): Path<i64>,
    Form(price): Form<NewPrice>,
) -> Result<Redirect, StatusCode> {
    let write = sqlx::query("UPDATE products SET cents = ? WHERE id = ?")
        .bind(price.cents)
        .bind(id);
    // Holds the key, writes, and invalidates: the page that follows has the new price.
    match shop.products.update(&id, write.execute(&shop.db)).await {
        Ok(done) if done.rows_affected() == 0 => Err(StatusCode::NOT_FOUND),
        Ok(_) => Ok(Redirect::to(&format!("/products/{id}"))),
        Err(error) => {
            eprintln!("product {id}: {error}");
            Err(StatusCode::INTERNAL_SERVER_ERROR)
        }
    }
}
