//! The set-up that every figure starts from.

use futures_util::future::join_all;
use seawall::{CacheBuilder, Seawall, SeawallBuilder};
use seawall_drill::{Database, Model, Product, Products, Query, Sample, Traffic, start_fleet};
use seawall_rig::Redis;
use std::{iter, ops::Range, sync::Arc, time::Duration};
use tokio::time::Instant;

pub const INSTANCES: usize = 4;
/// Normal traffic, in reads a second.
pub const RATE: u32 = 2000;
pub const MS: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);

/// Every query takes 20 ms, whatever its size.
pub const MODEL: Model = Model {
    rows: 1_000_000,
    row_bytes: 300,
    latency: Duration::from_millis(20),
    key_cost: 0.0,
};

pub type Settings = CacheBuilder<u64, Product>;

pub struct Shop {
    pub fleet: Vec<Products>,
    pub database: Arc<Database>,
}

pub fn walls(url: String) -> impl Iterator<Item = SeawallBuilder> {
    iter::repeat_n(Seawall::builder().redis(url), INSTANCES)
}

impl Shop {
    pub async fn open() -> (Self, Redis) {
        Self::open_with(MODEL, |cache, _| cache).await
    }

    pub async fn open_with(
        model: Model,
        set_up: impl Fn(Settings, Arc<Database>) -> Settings,
    ) -> (Self, Redis) {
        let redis = Redis::start().await.unwrap();
        (
            Self::connect(walls(redis.url()), model, set_up).await,
            redis,
        )
    }

    pub async fn connect(
        walls: impl IntoIterator<Item = SeawallBuilder>,
        model: Model,
        set_up: impl Fn(Settings, Arc<Database>) -> Settings,
    ) -> Self {
        let database = Database::new(model);
        let fleet = start_fleet(walls, &database, |cache| set_up(cache, database.clone()));
        Self {
            fleet: fleet.await.unwrap(),
            database,
        }
    }

    /// Puts these products in Redis and in every instance's memory.
    pub async fn warm(&self, ids: Range<u64>) {
        for products in &self.fleet {
            products.warm(ids.clone()).await.unwrap();
        }
    }

    pub async fn play(&self, traffic: Traffic) -> (Vec<Sample>, Vec<Query>) {
        self.play_from(Instant::now(), traffic).await
    }

    pub async fn play_from(&self, start: Instant, traffic: Traffic) -> (Vec<Sample>, Vec<Query>) {
        let samples = traffic.play(&self.fleet, &self.database, start).await;
        (samples, self.database.queries_since(start))
    }

    pub fn is_old(&self, row: &Product) -> bool {
        self.database.outdated_since(row).is_some()
    }

    /// How many of `ids` have an old price on any instance.
    pub async fn old_prices(&self, ids: Range<u64>) -> usize {
        let reads = self
            .fleet
            .iter()
            .map(async |products| products.get_many(ids.clone()).await.unwrap());
        let rows = join_all(reads).await;
        let is_old = |n: usize| {
            rows.iter()
                .any(|rows| self.is_old(rows[n].as_ref().unwrap()))
        };
        (0..ids.count()).filter(|&n| is_old(n)).count()
    }
}

pub fn key(id: u64) -> String {
    format!("product:{id}")
}

/// How many of these products have a record in `redis`.
pub async fn records(redis: &Redis, ids: Range<u64>) -> usize {
    let keys = Vec::from_iter(ids.map(key));
    let words = iter::once("EXISTS").chain(keys.iter().map(String::as_str));
    redis.cmd(&Vec::from_iter(words)).await
}

pub fn count(samples: &[Sample], test: impl Fn(&Sample) -> bool) -> usize {
    samples.iter().filter(|sample| test(sample)).count()
}

pub fn percent(part: usize, whole: usize) -> f64 {
    100.0 * part as f64 / whole as f64
}
