//! Runs one contestant through one incident, on servers and a database of its own.

use crate::{
    Contestant, Database, Instance, Model, Options, Score,
    contestant::{Careful, Client, Plain, start_fleet},
    incident::{Event, PRODUCTS, Plan},
    servers::{Servers, Topology},
    usage::Meters,
};
use futures_util::future::try_join_all;
use seawall::BoxError;
use std::{iter, sync::Arc, time::Duration};
use tokio::time::{Instant, sleep, sleep_until};

/// A query for 100 keys takes about twice as long as one for a single key.
pub(crate) const KEY_COST: f64 = 0.01;
const ROW_BYTES: usize = 300;
/// For listeners, logs and the like, beside the instances' connections.
const SPARE_FILES: u64 = 256;

struct Stage<'a> {
    contestant: Contestant,
    plan: &'a Plan,
    servers: Servers,
    database: Arc<Database>,
}

pub(crate) async fn run(
    contestant: Contestant,
    plan: &Plan,
    options: &Options,
) -> Result<Score, BoxError> {
    allow_connections(plan)?;
    let stage = Stage {
        contestant,
        plan,
        servers: Servers::start(plan.topology).await?,
        database: Database::new(Model {
            rows: PRODUCTS,
            row_bytes: ROW_BYTES,
            latency: Duration::from_millis(options.origin_latency_ms.into()),
            key_cost: KEY_COST,
        }),
    };
    match contestant {
        Contestant::Plain => stage.play(&stage.cache_aside(|plain| plain).await?).await,
        Contestant::Careful => stage.play(&stage.cache_aside(Careful).await?).await,
        Contestant::Seawall => {
            let walls = iter::repeat_n(stage.servers.seawall(), plan.instances as usize);
            stage
                .play(&start_fleet(walls, &stage.database, |cache| cache.ttl(plan.ttl)).await?)
                .await
        }
    }
}

fn allow_connections(plan: &Plan) -> Result<(), BoxError> {
    let each = match plan.topology {
        Topology::Cluster { shards } => shards + 1,
        // With its sentinels, for each of the contestants that run together.
        Topology::One | Topology::Sentinel => 4 * Contestant::ALL.len(),
    };
    let needed = u64::from(plan.instances) * each as u64 + SPARE_FILES;
    match rlimit::increase_nofile_limit(u64::MAX)? {
        allowed if allowed < needed => Err(format!(
            "{} instances need {needed} open files, and {allowed} are allowed: raise `ulimit -Hn`, or use fewer instances",
            plan.instances
        )
        .into()),
        _ => Ok(()),
    }
}

impl Stage<'_> {
    async fn cache_aside<I>(&self, recipe: fn(Plain) -> I) -> Result<Vec<I>, BoxError> {
        let mut fleet = Vec::new();
        for _ in 0..self.plan.instances {
            let redis = Client::connect(&self.servers).await?;
            fleet.push(recipe(Plain {
                redis,
                database: self.database.clone(),
                ttl: self.plan.ttl,
            }));
        }
        Ok(fleet)
    }

    async fn play<I: Instance + Clone>(&self, fleet: &[I]) -> Result<Score, BoxError> {
        let Self {
            plan,
            servers,
            database,
            ..
        } = self;
        self.preload(&fleet[0]).await?;
        // The meters cover the whole process, so they say nothing of contestants that run together.
        let meters = async || match plan.in_turn {
            true => Meters::read(servers, database).await,
            false => None,
        };
        let (before, start) = (meters().await, Instant::now());
        let at = |second| sleep_until(start + Duration::from_secs_f64(second));

        let events = plan.events.iter().zip(fleet.iter().cycle()).map(
            async |(&(second, event), instance)| {
                at(second).await;
                self.apply(event, instance).await
            },
        );
        let usage = async {
            at(plan.seconds).await;
            Some(meters().await?.since(&before?))
        };
        let (samples, events, usage) = tokio::join!(
            plan.traffic.play(fleet, database, start),
            try_join_all(events),
            usage
        );
        events?;
        Ok(Score::new(
            self.contestant,
            plan,
            &samples,
            &database.queries_since(start),
            start,
            usage,
        ))
    }

    /// With a database that takes no time, so that every contestant's keys are of an age.
    async fn preload(&self, instance: &impl Instance) -> Result<(), BoxError> {
        self.database.set_slowdown(0.0);
        instance.preload(&self.plan.cached).await?;
        self.database.set_slowdown(1.0);
        Ok(())
    }

    async fn apply(&self, event: Event, instance: &impl Instance) -> Result<(), BoxError> {
        let nodes = self.servers.nodes();
        match event {
            Event::KillRedis => nodes[0].kill(),
            Event::RestartRedisEmpty => nodes[0].restart_empty().await?,
            Event::FreezeRedis => nodes[0].freeze(),
            Event::ThawRedis => nodes[0].thaw(),
            Event::PauseReplication => nodes[1].pause_replication().await,
            Event::SlowDatabase(factor) => self.database.set_slowdown(factor),
            Event::Stall(id, stall) => drop(self.database.stall(id, stall)),
            Event::Write(write) => {
                let commit = async {
                    sleep(write.takes).await;
                    self.database.change_price(write.id, write.lag);
                };
                instance.write(write.id, write.delete, commit).await;
            }
        }
        Ok(())
    }
}
