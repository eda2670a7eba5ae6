//! The three ways to cache that a drill compares.

mod careful;
mod client;
mod plain;
mod wall;

pub(crate) use careful::Careful;
pub(crate) use client::Client;
pub(crate) use plain::Plain;
pub use wall::{Products, start_fleet};

use crate::Product;
use seawall::{BoxError, Source};
use serde::Serialize;
use std::sync::Arc;

/// A way to cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Contestant {
    /// Cache-aside.
    Plain,
    /// Cache-aside with a lock, a null marker, jitter and a delayed double delete.
    Careful,
    /// This library, on its defaults.
    Seawall,
}

impl Contestant {
    pub(crate) const ALL: [Self; 3] = [Self::Plain, Self::Careful, Self::Seawall];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Careful => "careful",
            Self::Seawall => "seawall",
        }
    }
}

/// What a read returned.
pub struct Answer {
    /// `None` for "no such product".
    pub row: Option<Arc<Product>>,
    /// Where it came from.
    pub source: Source,
}

/// When a writer would drop the cached value, left to itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delete {
    /// Before its transaction, which is the classic mistake.
    First,
    /// After its commit.
    Last,
}

/// One application server: its cache code, with its own connections.
pub trait Instance: Send + Sync + 'static {
    /// Reads a product through the cache.
    fn read(&self, id: u64) -> impl Future<Output = Result<Answer, BoxError>> + Send;
    /// Runs `commit`, which changes the product, and keeps the cache in step.
    fn write(
        &self,
        id: u64,
        delete: Delete,
        commit: impl Future<Output = ()>,
    ) -> impl Future<Output = ()>;
    /// Caches these products before any traffic.
    fn preload(&self, ids: &[u64]) -> impl Future<Output = Result<(), BoxError>>;
}
