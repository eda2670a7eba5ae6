//! One `[counter.NAME]` section.

use std::time::Duration;

use anyhow::{Result, ensure};
use seawall::counter::{Acknowledge, CounterBuilder};
use seawall_sql::Declaration;
use serde::Deserialize;

use super::With;
use super::values::{Names, Time};

/// An integer column whose increments share transactions.
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields, expecting = "a [counter.NAME] section")]
pub struct Counter {
    table: String,
    key: Names,
    column: String,
    #[serde(default)]
    pub acknowledge: Acknowledge,
    flush_every: Option<Time>,
    deadline: Option<Time>,
}

impl Counter {
    pub fn declaration(&self) -> Declaration {
        Declaration::table(&self.table, &self.key.0, [&self.column])
    }

    pub fn configure(&self, builder: CounterBuilder) -> CounterBuilder {
        builder
            .with(self.flush_every, |builder, time| {
                builder.flush_every(time.0)
            })
            .with(self.deadline, |builder, time| builder.deadline(time.0))
    }

    /// Finds the mistakes that show without a database.
    pub(super) fn check(&self, has_redis: bool) -> Result<()> {
        ensure!(
            has_redis || self.acknowledge == Acknowledge::Commit,
            "acknowledge = \"redis\" needs a [redis] section"
        );
        let allowed = Duration::from_millis(10)..=Duration::from_secs(3600);
        for (name, time) in [
            ("flush_every", self.flush_every),
            ("deadline", self.deadline),
        ] {
            ensure!(
                time.is_none_or(|time| allowed.contains(&time.0)),
                "`{name}` must be from 10ms to 1h"
            );
        }
        Ok(())
    }
}
