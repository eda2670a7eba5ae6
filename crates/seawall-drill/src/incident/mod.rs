//! Incidents as data: the traffic, what is cached beforehand, and what goes wrong when.

mod catalogue;

use crate::{Delete, Options, Traffic, servers::Topology};
use serde::Serialize;
use std::{fmt, ops::Range, str::FromStr, time::Duration};

/// How long after a commit the old price is forgiven: the second that the delayed delete and
/// seawall's hold both last, and half as much again for them to take effect.
pub(crate) const GRACE: Duration = Duration::from_millis(1500);
/// The size of the catalogue.
pub(crate) const PRODUCTS: u64 = 10_000;

/// Something that happens to caches. Parse one from its name.
#[derive(Clone, Copy)]
pub struct Incident {
    name: &'static str,
    plan: fn(&Options) -> Plan,
}

impl Incident {
    /// Those that run when none is named.
    pub fn defaults() -> &'static [Self] {
        &catalogue::DEFAULTS
    }

    /// The defaults, then those that run only by name.
    pub fn all() -> impl Iterator<Item = Self> {
        catalogue::DEFAULTS.into_iter().chain(catalogue::BY_NAME)
    }

    /// Its name, such as `stampede`.
    pub fn name(&self) -> &'static str {
        self.name
    }

    pub(crate) fn plan(&self, options: &Options) -> Plan {
        (self.plan)(options)
    }
}

impl FromStr for Incident {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::all()
            .find(|incident| incident.name.eq_ignore_ascii_case(name))
            .ok_or_else(|| {
                let names = Vec::from_iter(Self::all().map(|incident| incident.name));
                format!(
                    "there is no incident {name:?}; choose from {}",
                    names.join(", ")
                )
            })
    }
}

impl fmt::Debug for Incident {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// One incident at one size. Every contestant gets the same.
pub(crate) struct Plan {
    pub story: String,
    pub seconds: f64,
    pub ttl: Duration,
    pub topology: Topology,
    pub instances: u32,
    pub cached: Vec<u64>,
    pub traffic: Traffic,
    /// Each with its second.
    pub events: Vec<(f64, Event)>,
    pub phase: Option<Phase>,
    /// The traffic is heavy enough that contestants running together would slow each other.
    pub in_turn: bool,
    /// All reads are concurrent misses of one key, for which seawall promises one load.
    pub one_load: bool,
    /// seawall's promise of how long a replaced price can be served.
    pub longest_outdated: Duration,
}

impl Plan {
    /// The whole catalogue is cached for longer than the run, and nothing happens.
    fn calm(options: &Options, seconds: f64) -> Self {
        Self {
            story: String::new(),
            seconds,
            ttl: Duration::from_secs(30),
            topology: Topology::One,
            instances: options.instances,
            cached: (0..PRODUCTS).collect(),
            traffic: Traffic::default(),
            events: Vec::new(),
            phase: None,
            in_turn: false,
            one_load: false,
            longest_outdated: GRACE,
        }
    }
}

/// The stretch of an incident that a chart shades.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Phase {
    pub label: &'static str,
    pub seconds: Range<f64>,
}

/// Redis's faults strike the first primary.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Event {
    KillRedis,
    RestartRedisEmpty,
    FreezeRedis,
    ThawRedis,
    PauseReplication,
    SlowDatabase(f64),
    /// The next query for this product reads its row, and answers this much later.
    Stall(u64, Duration),
    Write(Write),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Write {
    pub id: u64,
    pub delete: Delete,
    /// How long the transaction takes.
    pub takes: Duration,
    /// How long after the commit queries still see the old price.
    pub lag: Duration,
}

impl Write {
    fn quick(id: u64) -> Self {
        Self {
            id,
            delete: Delete::Last,
            takes: Duration::ZERO,
            lag: Duration::ZERO,
        }
    }
}
