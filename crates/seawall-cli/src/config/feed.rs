//! The settings for following a change feed: the `[feed]` section, and each cache's `depends_on`.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use seawall_feed::Dependency;
use serde::Deserialize;

use super::values::{Names, Time};
use super::{Cache, Config, Filter};

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(deny_unknown_fields, expecting = "a [feed] section")]
pub struct Feed {
    pub name: Option<String>,
    pub stream: Option<String>,
    pub max_lag: Option<Time>,
}

/// By table: its columns that are the key, or a query for the keys.
pub type DependsOn = BTreeMap<String, Names>;

impl Cache {
    /// What it says, or else its own table.
    pub fn dependencies(&self) -> Vec<Dependency> {
        let Some(depends_on) = &self.depends_on else {
            let own = self.table.iter();
            return own.map(|it| Dependency::columns(it, &self.key.0)).collect();
        };
        let is_query = |text: &str| {
            let first = text.trim_start_matches('(').split_whitespace().next();
            let is = |word| first.is_some_and(|first| first.eq_ignore_ascii_case(word));
            is("select") || is("with")
        };
        let dependency = |(table, Names(names)): (&String, &Names)| match &names[..] {
            [sql] if is_query(sql) => Dependency::query(table, sql),
            columns => Dependency::columns(table, columns),
        };
        depends_on.iter().map(dependency).collect()
    }

    /// The names after each `FROM` and `JOIN` of its query, or else its table.
    pub fn tables_read(&self) -> Vec<String> {
        let Some(query) = &self.query else {
            return self.table.iter().cloned().collect();
        };
        let words = query.split(|c: char| c.is_whitespace() || "(),;".contains(c));
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        let starts_one = |word: &str| {
            ["from", "join"]
                .iter()
                .any(|it| it.eq_ignore_ascii_case(word))
        };
        let pairs = words.windows(2).filter(|pair| starts_one(pair[0]));
        pairs.map(|pair| pair[1].replace(['"', '`'], "")).collect()
    }

    /// A strict filter must hear of every insert.
    pub(super) fn check_strict(&self, follow: bool) -> Result<()> {
        let is_followed = follow && !self.dependencies().is_empty();
        ensure!(
            self.filter != Some(Filter::Strict) || self.inserts_announced || is_followed,
            "filter = \"strict\" answers \"absent\" for a row inserted behind its back. Use \
             \"lanes\"; or have the cache follow a change feed, with follow = true in [origin]; or, \
             if every insert is followed by an invalidation through seawall, set \
             inserts_announced = true"
        );
        Ok(())
    }
}

impl Config {
    pub(super) fn check_feed(&self) -> Result<()> {
        ensure!(
            self.origin.follow || self.feed == Feed::default(),
            "[feed] does nothing without follow = true in [origin]"
        );
        Ok(())
    }
}
