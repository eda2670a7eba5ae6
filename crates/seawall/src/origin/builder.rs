//! An origin's settings.

use super::{
    Origin, QUERY, Shared,
    budget::{Budget, Limits},
};
use crate::{Error, Result, check_name};
use parking_lot::Mutex;
use std::sync::Arc;

/// Builds an [`Origin`].
#[derive(Clone, Debug)]
#[must_use]
pub struct OriginBuilder {
    name: String,
    limits: Limits,
    fleet_max_queries: Option<u32>,
    batch_size: usize,
    single_cost: u32,
}

impl OriginBuilder {
    pub(super) fn new(name: String) -> Self {
        let limits = Limits {
            max_queries: 8,
            fleet_max_queries: 64,
            rate: None,
            instances: 1,
            queue: 10_000,
        };
        Self {
            name,
            limits,
            fleet_max_queries: None,
            batch_size: 100,
            single_cost: 1,
        }
    }

    /// Queries in progress in this process. Default 8.
    ///
    /// While neither this nor `fleet_max_queries` is set, a loader of one key may have four times
    /// as many. A limit that is set holds for every loader.
    pub fn max_queries(mut self, queries: u32) -> Self {
        self.limits.max_queries = queries;
        self.single_cost = QUERY;
        self
    }

    /// Queries in progress in the whole fleet. Each process takes an equal share, of at least one.
    /// Default 64, or `max_queries` if that is more.
    pub fn fleet_max_queries(mut self, queries: u32) -> Self {
        self.fleet_max_queries = Some(queries);
        self.single_cost = QUERY;
        self
    }

    /// Queries a second in the whole fleet, shared likewise. Default: no limit.
    pub fn rate(mut self, per_second: f64) -> Self {
        self.limits.rate = Some(per_second);
        self
    }

    /// The least number of processes to share the fleet's limits among. Processes also count each
    /// other through Redis; this covers those that start together, or while Redis is away.
    pub fn instances(mut self, instances: u32) -> Self {
        self.limits.instances = instances;
        self
    }

    /// Keys in one query. Default 100.
    pub fn batch_size(mut self, keys: usize) -> Self {
        self.batch_size = keys;
        self
    }

    /// Keys that may wait for a query; more are refused. Default 10,000.
    pub fn queue(mut self, keys: usize) -> Self {
        self.limits.queue = keys;
        self
    }

    /// Fails, naming the setting, if one is out of range.
    pub fn build(mut self) -> Result<Origin> {
        let default = self.limits.fleet_max_queries.max(self.limits.max_queries);
        self.limits.fleet_max_queries = self.fleet_max_queries.unwrap_or(default);
        check_name(&self.name)?;
        let limits = &self.limits;
        let counts = [
            ("max_queries", limits.max_queries as usize, 100_000),
            (
                "fleet_max_queries",
                limits.fleet_max_queries as usize,
                1_000_000,
            ),
            ("instances", limits.instances as usize, 1_000_000),
            ("batch_size", self.batch_size, 10_000),
            ("queue", limits.queue, 200_000),
        ];
        if let Some((name, value, most)) = counts
            .iter()
            .find(|(_, value, most)| !(1..=*most).contains(value))
        {
            return Err(Error::invalid(format!(
                "`{name}` must be from 1 to {most}, not {value}"
            )));
        }
        if let Some(rate) = limits.rate.filter(|rate| !(0.001..=1e9).contains(rate)) {
            return Err(Error::invalid(format!(
                "`rate` must be at least 0.001 queries a second, not {rate}"
            )));
        }
        Ok(Origin(Arc::new(Shared {
            name: self.name,
            batch_size: self.batch_size,
            single_cost: self.single_cost,
            budget: Mutex::new(Budget::new(self.limits)),
            changed: Default::default(),
            turnstiles: Default::default(),
            audience: Default::default(),
        })))
    }
}
