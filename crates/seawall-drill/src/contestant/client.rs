//! The Redis client of the two cache-aside contestants: seawall's timeout, and a quick reconnect.

use crate::servers::Servers;
use parking_lot::Mutex;
use redis::{
    Cmd, FromRedisValue, RedisResult,
    aio::MultiplexedConnection,
    cluster::ClusterClient,
    cluster_async::ClusterConnection,
    sentinel::{SentinelClient, SentinelServerType},
};
use seawall_rig::Sentinel;
use std::{
    io,
    sync::{Arc, Weak},
    time::Duration,
};
use tokio::time::{sleep, timeout};

const TIMEOUT: Duration = Duration::from_millis(250);
const RECONNECT_EVERY: Duration = Duration::from_millis(100);

/// Empty while the primary is away, so that commands fail at once.
type Slot = Mutex<Option<MultiplexedConnection>>;

#[derive(Clone)]
pub(crate) enum Client {
    Primary(Arc<Slot>),
    Cluster(ClusterConnection),
}

enum Finder {
    Address(redis::Client),
    Sentinels(SentinelClient),
}

impl Client {
    pub async fn connect(servers: &Servers) -> RedisResult<Self> {
        let mut finder = match servers {
            Servers::One(redis) => Finder::Address(redis::Client::open(redis.url())?),
            Servers::Sentinel(group) => {
                let urls = group
                    .sentinels()
                    .iter()
                    .map(|sentinel| sentinel.url())
                    .collect();
                let primary = SentinelServerType::Master;
                Finder::Sentinels(SentinelClient::build(
                    urls,
                    Sentinel::MASTER,
                    None,
                    primary,
                )?)
            }
            Servers::Cluster(nodes) => {
                let client = ClusterClient::new([nodes[0].url()])?;
                return Ok(Self::Cluster(client.get_async_connection().await?));
            }
        };
        let slot = Arc::new(Mutex::new(Some(finder.connect().await?)));
        tokio::spawn(finder.keep_connected(Arc::downgrade(&slot)));
        Ok(Self::Primary(slot))
    }

    pub async fn run<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        timeout(TIMEOUT, self.run_patiently(command))
            .await
            .map_err(io::Error::from)?
    }

    pub async fn run_patiently<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        match self {
            Self::Cluster(connection) => command.query_async(&mut connection.clone()).await,
            Self::Primary(slot) => {
                let connection = slot.lock().clone();
                let mut connection =
                    connection.ok_or_else(|| io::Error::from(io::ErrorKind::NotConnected))?;
                let reply = command.query_async(&mut connection).await;
                if reply
                    .as_ref()
                    .is_err_and(|error| error.is_unrecoverable_error())
                {
                    slot.lock().take();
                }
                reply
            }
        }
    }
}

impl Finder {
    async fn connect(&mut self) -> RedisResult<MultiplexedConnection> {
        let config = redis::AsyncConnectionConfig::new().set_response_timeout(None);
        let client = match self {
            Self::Address(client) => client.clone(),
            Self::Sentinels(sentinels) => sentinels.async_get_client().await?,
        };
        client
            .get_multiplexed_async_connection_with_config(&config)
            .await
    }

    async fn keep_connected(mut self, slot: Weak<Slot>) {
        loop {
            sleep(RECONNECT_EVERY).await;
            let Some(slot) = slot.upgrade() else { return };
            if slot.lock().is_none() {
                let connection = self.connect().await;
                *slot.lock() = connection.ok();
            }
        }
    }
}
