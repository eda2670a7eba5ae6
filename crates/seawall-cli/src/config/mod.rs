//! The config file: its sections, and the mistakes that show without asking any server.

mod cache;
mod counter;
mod feed;
#[cfg(test)]
mod tests;
mod values;

use std::collections::BTreeMap;
use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use seawall::OriginBuilder;
use serde::Deserialize;
use toml::Spanned;

pub use cache::{Cache, Filter, Pinned};
use counter::Counter;
use values::Time;
pub use values::{Secret, parse_duration};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    #[serde(default)]
    pub server: Server,
    pub redis: Option<Redis>,
    pub origin: Origin,
    #[serde(default)]
    pub feed: feed::Feed,
    #[serde(default, rename = "cache")]
    pub caches: BTreeMap<Spanned<String>, Cache>,
    pub audit: Option<Audit>,
    #[serde(default, rename = "counter")]
    pub counters: BTreeMap<Spanned<String>, Counter>,
    /// Where the file is. Relative paths in it start here.
    #[serde(skip)]
    pub folder: PathBuf,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields, expecting = "a [server] section")]
pub struct Server {
    pub http: Address,
    pub resp: Address,
    pub token: Option<Secret>,
    pub max_connections: NonZeroUsize,
    pub client_timeout: Time,
    pub idle_timeout: Time,
}

impl Default for Server {
    fn default() -> Self {
        Self {
            http: Address(([127, 0, 0, 1], 7600).into()),
            resp: Address(([127, 0, 0, 1], 7601).into()),
            token: None,
            max_connections: const { NonZeroUsize::new(10_000).unwrap() },
            client_timeout: Time(Duration::from_secs(10)),
            // Long, because many connection pools fail the first command on a closed connection.
            idle_timeout: Time(Duration::from_secs(3600)),
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(try_from = "String")]
pub struct Address(pub SocketAddr);

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // The least, so that a name with addresses of both kinds always gives IPv4.
        let address = text.to_socket_addrs().ok().and_then(Iterator::min);
        address
            .map(Self)
            .ok_or_else(|| format!("{text:?} is not an address such as \"127.0.0.1:7600\""))
    }
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields, expecting = "a [redis] section")]
pub struct Redis {
    pub url: Option<Secret>,
    #[serde(default)]
    pub sentinels: Vec<Secret>,
    pub master: Option<String>,
    #[serde(default)]
    pub prefix: String,
    pub timeout: Option<Time>,
    #[serde(default)]
    pub keep_after_failover: bool,
    pub invalidation_log: Option<NonZeroUsize>,
    pub root_certificates: Option<PathBuf>,
    pub copies_url: Option<Secret>,
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields, expecting = "an [origin] section")]
pub struct Origin {
    pub url: Secret,
    name: Option<String>,
    pub read_url: Option<Secret>,
    pub max_queries: Option<u32>,
    fleet_max_queries: Option<u32>,
    rate: Option<f64>,
    instances: Option<u32>,
    batch_size: Option<usize>,
    queue: Option<usize>,
    #[serde(default)]
    pub follow: bool,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an [audit] section")]
pub struct Audit {
    pub every: Time,
    pub sample: NonZeroUsize,
    pub grace: Time,
    pub repair: bool,
}

impl Default for Audit {
    fn default() -> Self {
        Self {
            every: Time(Duration::from_secs(60)),
            sample: const { NonZeroUsize::new(100).unwrap() },
            grace: Time(Duration::from_secs(2)),
            repair: false,
        }
    }
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path).with_context(|| {
            format!(
                "cannot read the config {} (`seawall init` prints one)",
                path.display()
            )
        })?;
        let (text, _, garbled) = encoding_rs::UTF_8.decode(&bytes);
        ensure!(
            !garbled,
            "{}: this is not UTF-8 text; save it as UTF-8",
            path.display()
        );
        let mut config = Self::parse(&text).with_context(|| path.display().to_string())?;
        config.folder = path.parent().unwrap_or(path).to_owned();
        Ok(config)
    }

    fn parse(text: &str) -> Result<Self> {
        let line_at = |offset| {
            text.bytes()
                .take(offset)
                .filter(|&byte| byte == b'\n')
                .count()
                + 1
        };
        let config: Self = toml::from_str(text).map_err(|error| {
            let message = without_value(error.message()).replace(" field `", " setting `");
            match error.span() {
                Some(span) => anyhow!("line {}: {message}", line_at(span.start)),
                None => anyhow!(message),
            }
        })?;
        config.server.check().context("[server]")?;
        config
            .redis
            .iter()
            .try_for_each(Redis::check)
            .context("[redis]")?;
        config.origin.budget().context("[origin]")?;
        config.check_feed()?;
        ensure!(
            config.audit.is_none() || config.redis.is_some(),
            "[audit] reads Redis, and there is no [redis]"
        );
        ensure!(
            !config.caches.is_empty() || !config.counters.is_empty(),
            "there is no cache; add a [cache.NAME] section"
        );
        for (name, cache) in &config.caches {
            let place = || format!("line {}: [cache.{name}]", line_at(name.span().start));
            seawall::check_name(name.get_ref()).with_context(place)?;
            cache.check().with_context(place)?;
            cache
                .check_strict(config.origin.follow)
                .with_context(place)?;
        }
        for (name, counter) in &config.counters {
            let place = || format!("line {}: [counter.{name}]", line_at(name.span().start));
            seawall::check_name(name.get_ref()).with_context(place)?;
            counter.check(config.redis.is_some()).with_context(place)?;
            ensure!(
                !config.caches.contains_key(name),
                "{}: a cache has the same name",
                place()
            );
        }
        Ok(config)
    }

    /// For commands: pinned keys are the gateways' to keep, and their file need not be here.
    pub fn without_pinned(mut self) -> Self {
        self.caches
            .values_mut()
            .for_each(|cache| cache.pinned = None);
        self
    }

    pub fn cache(&self, name: &str) -> Result<&Cache> {
        self.caches
            .get(name)
            .ok_or_else(|| anyhow!(self.no_such_cache(name)))
    }

    pub fn no_such_cache(&self, name: &str) -> String {
        let names: Vec<&str> = self
            .caches
            .keys()
            .map(|name| name.get_ref().as_str())
            .collect();
        let name: String = name.chars().take(64).collect();
        format!(
            "no cache is named {name:?}; the caches are {}",
            names.join(", ")
        )
    }
}

/// Drops the text that a type error quotes: a URL in the wrong place still holds its password.
fn without_value(message: &str) -> String {
    match message.rsplit_once(", expected ") {
        Some((found, expected)) if found.starts_with("invalid type: string") => {
            format!("found text, expected {expected}")
        }
        _ => message.to_owned(),
    }
}

impl Server {
    fn check(&self) -> Result<()> {
        for (name, Address(address)) in [("http", self.http), ("resp", self.resp)] {
            ensure!(
                address.ip().is_loopback() || self.token.is_some(),
                "{name} = \"{address}\" can be reached from other machines, so it needs a `token`"
            );
        }
        let times = [
            ("client_timeout", self.client_timeout),
            ("idle_timeout", self.idle_timeout),
        ];
        for (name, Time(time)) in times {
            ensure!(
                time >= Duration::from_millis(100),
                "`{name}` must be at least 100ms"
            );
        }
        Ok(())
    }
}

impl Origin {
    /// The budget that all the caches share.
    pub fn budget(&self) -> Result<seawall::Origin> {
        let builder = seawall::Origin::builder(self.name.as_deref().unwrap_or("database"));
        let builder = builder
            .with(self.max_queries, OriginBuilder::max_queries)
            .with(self.fleet_max_queries, OriginBuilder::fleet_max_queries)
            .with(self.rate, OriginBuilder::rate)
            .with(self.instances, OriginBuilder::instances)
            .with(self.batch_size, OriginBuilder::batch_size)
            .with(self.queue, OriginBuilder::queue);
        Ok(builder.build()?)
    }
}

/// Passes a setting to a builder if it was given, so that defaults stay with the library.
pub trait With: Sized {
    fn with<T>(self, setting: Option<T>, set: impl FnOnce(Self, T) -> Self) -> Self {
        match setting {
            Some(value) => set(self, value),
            None => self,
        }
    }
}

impl<Builder> With for Builder {}

impl Redis {
    fn check(&self) -> Result<()> {
        ensure!(
            self.sentinels.is_empty() == self.master.is_none(),
            "`sentinels` and `master` go together"
        );
        ensure!(
            self.url.is_some() || self.master.is_some(),
            "give a `url` or `sentinels`, or leave the section out to cache in this process alone"
        );
        Ok(())
    }
}
