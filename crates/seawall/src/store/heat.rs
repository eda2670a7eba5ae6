//! The fleet's hot keys: each process reports its own to Redis, and a reader adds the reports up.

use super::{
    Keyspace,
    link::{Call, Link},
    random_id, scripts,
};
use crate::{Error, Result, stats::HotKey};
use std::{collections::HashMap, time::Duration};

/// How soon a new second's figures are reported.
const EVERY: Duration = Duration::from_millis(500);

impl Keyspace {
    fn own_hot_keys(&self) -> Vec<HotKey> {
        sum(self.members().iter().map(|member| member.hot_keys()))
    }

    /// A process that has no hot keys sends nothing.
    pub(super) async fn report_hot_keys(&self, link: &Link) {
        let process = random_id();
        loop {
            tokio::time::sleep(EVERY).await;
            let keys = self.own_hot_keys();
            if !keys.is_empty() {
                let report = format!("{process:x} {}", serde_json::json!(keys));
                link.run_one(&scripts::HEAT, &[], self.heat_call(report))
                    .await;
            }
        }
    }

    pub async fn fleet_hot_keys(&self) -> Result<Vec<HotKey>> {
        let Some(link) = &self.store.link else {
            return Ok(self.own_hot_keys());
        };
        let call = self.heat_call(String::new());
        let reports: Vec<String> = (link.run_one(&scripts::HEAT, &[], call).await)
            .and_then(|reply| redis::from_redis_value(reply.value).ok())
            .ok_or_else(|| Error::overloaded("Redis, which has the fleet's hot keys, is away"))?;
        let latest: HashMap<_, _> = reports.iter().filter_map(|it| it.split_once(' ')).collect();
        let parse = |json| serde_json::from_str(json).ok();
        Ok(sum(latest.into_values().filter_map(parse)))
    }

    fn heat_call(&self, report: String) -> Call {
        Call::new(self.store.own_key("hot", &self.name), report)
    }
}

fn sum(lists: impl Iterator<Item = Vec<HotKey>>) -> Vec<HotKey> {
    let mut rates = HashMap::new();
    for hot in lists.flatten() {
        let rate = rates.entry(hot.key).or_default();
        *rate = hot.reads_per_second.saturating_add(*rate);
    }
    HotKey::top(rates)
}
