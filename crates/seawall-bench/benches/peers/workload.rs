//! The values and the sequences of keys that every contestant gets.

use serde::{Deserialize, Serialize};
use std::time::Duration;

/// Nothing expires during a run.
pub const TTL: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Product {
    pub id: i64,
    pub name: String,
    pub price: i64,
    pub stock: i64,
    pub description: String,
}

impl Product {
    /// One whose JSON is about `bytes` long.
    pub fn new(id: i64, bytes: usize) -> Self {
        let words = [
            "sturdy ",
            "oak ",
            "frame ",
            "with ",
            "brass ",
            "fittings ",
            "and ",
            "a ",
            "linen ",
            "cover ",
        ];
        let (mut random, mut description) = (fastrand::Rng::with_seed(id as u64), String::new());
        while description.len() + 85 < bytes {
            description.push_str(words[random.usize(..words.len())]);
        }
        description.shrink_to_fit();
        Self {
            id,
            name: format!("Product {id}"),
            price: 999 + id % 1000,
            stock: id % 50,
            description,
        }
    }
}

/// `count` draws from `keys` keys, the nth most popular in proportion to 1 / n^`skew`.
pub fn zipf(keys: usize, skew: f64, count: usize, seed: u64) -> Vec<i64> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut sum = 0.0;
    let sums: Vec<f64> = (1..=keys)
        .map(|rank| {
            sum += (rank as f64).powf(-skew);
            sum
        })
        .collect();
    // Popular keys are not neighbours, in memory or in the order of insertion.
    let mut ids: Vec<i64> = (0..keys as i64).collect();
    fastrand::Rng::with_seed(0).shuffle(&mut ids);
    let draw = |_| {
        let point = random.f64() * sum;
        ids[sums.partition_point(|sum| *sum < point)]
    };
    (0..count).map(draw).collect()
}
