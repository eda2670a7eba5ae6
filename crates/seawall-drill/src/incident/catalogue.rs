//! Every incident.

use super::{Event, GRACE, Incident, PRODUCTS, Phase, Plan, Write};
use crate::{Delete, Ids, Options, Traffic, report::grouped, servers::Topology};
use std::{ops::Range, time::Duration};

pub(super) static DEFAULTS: [Incident; 8] = [
    Incident {
        name: "stampede",
        plan: stampede,
    },
    Incident {
        name: "penetration",
        plan: penetration,
    },
    Incident {
        name: "avalanche",
        plan: avalanche,
    },
    Incident {
        name: "cold-start",
        plan: cold_start,
    },
    Incident {
        name: "redis-down",
        plan: redis_down,
    },
    Incident {
        name: "slow-origin",
        plan: slow_origin,
    },
    Incident {
        name: "wrong-price",
        plan: wrong_price,
    },
    Incident {
        name: "hot-key",
        plan: hot_key,
    },
];

pub(super) const BY_NAME: [Incident; 2] = [
    Incident {
        name: "failover",
        plan: failover,
    },
    Incident {
        name: "sale",
        plan: sale,
    },
];

const POPULAR: Ids = Ids::Zipf(PRODUCTS);
const ANY: Ids = Ids::Among(0..PRODUCTS);
const ONE: Ids = Ids::Among(0..1);

fn phase(label: &'static str, seconds: Range<f64>) -> Option<Phase> {
    Some(Phase { label, seconds })
}

/// Normal traffic from start to end.
fn shop(options: &Options, seconds: f64, ids: Ids) -> Plan {
    Plan {
        traffic: Traffic::default().steady(0.0..seconds, options.rate, ids),
        ..Plan::calm(options, seconds)
    }
}

fn stampede(options: &Options) -> Plan {
    let readers = options.rate * 5 / 2;
    Plan {
        story: format!(
            "{} readers ask for one uncached product at the same instant.",
            grouped(readers)
        ),
        cached: Vec::new(),
        traffic: Traffic::default().burst(0.5, readers, ONE),
        in_turn: true,
        one_load: true,
        ..Plan::calm(options, 2.0)
    }
}

fn penetration(options: &Options) -> Plan {
    let (shop, flood) = (shop(options, 7.0, POPULAR), 1.0..6.0);
    Plan {
        story: format!(
            "Beside normal traffic, {} random ids a second ask for products that do not exist.",
            grouped(options.rate)
        ),
        traffic: shop
            .traffic
            .steady(flood.clone(), options.rate, Ids::Absent),
        phase: phase("flood", flood),
        ..shop
    }
}

fn avalanche(options: &Options) -> Plan {
    Plan {
        story: format!(
            "{} products that were cached together expire together, while all are being read.",
            grouped(PRODUCTS)
        ),
        ttl: Duration::from_secs(5),
        phase: phase("expiry", 4.0..5.0),
        ..shop(options, 9.0, ANY)
    }
}

fn cold_start(options: &Options) -> Plan {
    Plan {
        story: format!(
            "The shop opens with every cache empty, and reads all over its {} products.",
            grouped(PRODUCTS)
        ),
        cached: Vec::new(),
        ..shop(options, 6.0, ANY)
    }
}

fn redis_down(options: &Options) -> Plan {
    Plan {
        story: "Redis is killed under normal traffic, and comes back empty 5 seconds later.".into(),
        events: vec![(1.0, Event::KillRedis), (6.0, Event::RestartRedisEmpty)],
        phase: phase("Redis down", 1.0..6.0),
        ..shop(options, 10.0, POPULAR)
    }
}

fn slow_origin(options: &Options) -> Plan {
    Plan {
        story:
            "The database is ten times slower for 4 seconds, while popular products keep expiring."
                .into(),
        ttl: Duration::from_secs(3),
        cached: Vec::new(),
        events: vec![
            (3.0, Event::SlowDatabase(10.0)),
            (7.0, Event::SlowDatabase(1.0)),
        ],
        phase: phase("database slow", 3.0..7.0),
        ..shop(options, 9.0, POPULAR)
    }
}

/// The products take the three faults in turn. Each comes into demand shortly before its write.
fn wrong_price(options: &Options) -> Plan {
    const RACES: u32 = 60;
    const APART: f64 = 0.05;
    let mut plan = Plan {
        story: format!(
            "{RACES} prices change while being read: during a load that stalls for 0.5 to 2 seconds, \
             by a writer that deletes first, or with a replica 500 ms behind."
        ),
        cached: Vec::new(),
        phase: phase("writes", 0.5..0.5 + f64::from(RACES) * APART),
        ..Plan::calm(options, 7.0)
    };
    for race in 0..RACES {
        let (id, opens) = (u64::from(race), 0.25 + f64::from(race) * APART);
        let mut write = Write::quick(id);
        match race % 3 {
            0 => {
                let stall =
                    Duration::from_secs_f64(0.5 + 1.5 * f64::from(race) / f64::from(RACES - 3));
                plan.events.push((0.0, Event::Stall(id, stall)));
            }
            1 => (write.delete, write.takes) = (Delete::First, Duration::from_millis(200)),
            _ => write.lag = Duration::from_millis(500),
        }
        plan.events.push((opens + 0.25, Event::Write(write)));
        // Often enough that a read falls within each race.
        let rate = (options.rate / RACES).max(10);
        plan.traffic = plan
            .traffic
            .steady(opens..plan.seconds, rate, Ids::Among(id..id + 1));
    }
    plan
}

fn hot_key(options: &Options) -> Plan {
    let rate = options.rate * 10;
    Plan {
        story: format!(
            "One product is read {} times a second, and expires every 2 seconds.",
            grouped(rate)
        ),
        ttl: Duration::from_secs(2),
        cached: vec![0],
        traffic: Traffic::default().steady(0.0..5.0, rate, ONE),
        in_turn: true,
        ..Plan::calm(options, 5.0)
    }
}

fn failover(options: &Options) -> Plan {
    let writes = (0..100).map(|id| (1.0, Event::Write(Write::quick(id))));
    let faults = [(0.5, Event::PauseReplication), (2.5, Event::KillRedis)];
    Plan {
        story: "The 100 most popular prices change while Redis's replica is behind. \
                The primary then dies, and Sentinel promotes the replica."
            .into(),
        topology: Topology::Sentinel,
        events: writes.chain(faults).collect(),
        phase: phase("replica behind", 0.5..2.5),
        ..shop(options, 10.0, POPULAR)
    }
}

fn sale(options: &Options) -> Plan {
    const SHARDS: usize = 16;
    let (rate, instances, ttl) = (options.rate, options.instances * 50, Duration::from_secs(6));
    let (seconds, all) = (10.0, 0.0..10.0);
    let lagging = |id| Write {
        lag: Duration::from_millis(500),
        ..Write::quick(id)
    };
    let writes = (0..80).map(|id| (1.0 + id as f64 / 10.0, Event::Write(lagging(id))));
    let faults = [
        (2.0, Event::SlowDatabase(2.0)),
        (3.0, Event::SlowDatabase(1.0)),
        (7.0, Event::FreezeRedis),
        (8.5, Event::ThawRedis),
    ];
    Plan {
        story: format!(
            "{} reads a second on {instances} instances and {SHARDS} shards: a hot product, absent ids, \
             mass expiry, price changes behind a replica, a slow database and a frozen shard.",
            grouped(rate * 30)
        ),
        ttl,
        topology: Topology::Cluster { shards: SHARDS },
        instances,
        // The hot product is not, so the sale opens with a stampede.
        cached: (1..PRODUCTS).collect(),
        traffic: Traffic::default()
            .steady(all.clone(), rate * 20, POPULAR)
            .steady(all.clone(), rate * 19 / 2, ONE)
            .steady(all, rate / 2, Ids::Absent),
        events: writes.chain(faults).collect(),
        phase: phase("shard frozen", 7.0..8.5),
        in_turn: true,
        // An invalidation cannot reach a frozen shard, which leaves only the TTL to promise.
        longest_outdated: ttl + GRACE,
        ..Plan::calm(options, seconds)
    }
}
