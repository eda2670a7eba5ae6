//! How much of the machine, of Redis and of the database a run used.

use crate::{Database, servers::Servers};
use futures_util::future::join_all;
use redis::InfoDict;
use rustix::time::{ClockId, clock_gettime};
use seawall_rig::Redis;
use serde::Serialize;
use std::time::{Duration, Instant};

/// Averages over a run. A share is from 0 to 1.
#[derive(Clone, Debug, Serialize)]
pub struct Usage {
    /// The share of this machine's cores that the traffic, the instances and Redis took together.
    pub machine: f64,
    /// The share of one core that the busiest Redis took; it cannot use more than one.
    pub busiest_redis: f64,
    /// The share of the database's capacity.
    pub database: f64,
    /// Keys that Redis looked up, for clients and in scripts.
    pub redis_reads: u64,
    /// The share of those that the busiest Redis had.
    pub busiest_redis_reads: f64,
    /// Connections open to Redis at the end.
    pub redis_connections: u64,
}

/// Running totals at one moment.
pub(crate) struct Meters {
    at: Instant,
    own_cpu: Duration,
    database: Duration,
    nodes: Vec<NodeMeters>,
}

struct NodeMeters {
    cpu_seconds: f64,
    reads: f64,
    connections: f64,
}

impl NodeMeters {
    async fn read(node: &Redis) -> Option<Self> {
        let info: InfoDict = node.try_cmd(&["INFO"]).await.ok()?;
        let number = |field| info.get::<f64>(field);
        Some(Self {
            cpu_seconds: number("used_cpu_user")? + number("used_cpu_sys")?,
            reads: number("keyspace_hits")? + number("keyspace_misses")?,
            // Less the one that asks.
            connections: number("connected_clients")? - 1.0,
        })
    }
}

impl Meters {
    pub async fn read(servers: &Servers, database: &Database) -> Option<Self> {
        let nodes = join_all(servers.nodes().into_iter().map(NodeMeters::read)).await;
        Some(Self {
            at: Instant::now(),
            own_cpu: clock_gettime(ClockId::ProcessCPUTime).try_into().ok()?,
            database: database.busy_time(),
            nodes: nodes.into_iter().collect::<Option<_>>()?,
        })
    }

    pub fn since(&self, start: &Self) -> Usage {
        let seconds = (self.at - start.at).as_secs_f64();
        let total_and_most = |meter: fn(&NodeMeters) -> f64| {
            let used = self
                .nodes
                .iter()
                .zip(&start.nodes)
                .map(|(end, start)| meter(end) - meter(start));
            (used.clone().sum::<f64>(), used.fold(0.0, f64::max))
        };
        let (redis_cpu, most_cpu) = total_and_most(|node| node.cpu_seconds);
        let (reads, most_reads) = total_and_most(|node| node.reads);
        let cpu = (self.own_cpu - start.own_cpu).as_secs_f64() + redis_cpu;
        Usage {
            machine: cpu / seconds / cores() as f64,
            busiest_redis: most_cpu / seconds,
            database: (self.database - start.database).as_secs_f64() / seconds,
            redis_reads: reads as u64,
            busiest_redis_reads: most_reads / reads.max(1.0),
            redis_connections: self.nodes.iter().map(|node| node.connections as u64).sum(),
        }
    }
}

impl Usage {
    /// The resource that is nearest to its end.
    pub(crate) fn tightest(&self) -> &'static str {
        let others = [
            ("the busiest Redis's core", self.busiest_redis),
            ("the database", self.database),
        ];
        let tighter = |a: (_, f64), b: (_, f64)| if b.1 > a.1 { b } else { a };
        others
            .into_iter()
            .fold(("this machine's CPU", self.machine), tighter)
            .0
    }
}

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
