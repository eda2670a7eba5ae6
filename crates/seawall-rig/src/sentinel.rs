//! A primary and a replica under three sentinels.

use std::io;

use futures_util::future::try_join_all;
use redis::Value;

use crate::wait::{try_until, until};
use crate::{Redis, RedisBuilder, port};

const SENTINELS: usize = 3;

/// A primary and its replica, watched by three sentinels that call it down after one second.
#[derive(Debug)]
pub struct Sentinel {
    // First, so that they are dropped before they can react to the nodes' end.
    sentinels: Vec<Redis>,
    nodes: [Redis; 2],
}

impl Sentinel {
    /// The name by which the sentinels know the primary.
    pub const MASTER: &str = "shop";

    /// Starts a group with no password.
    pub async fn start() -> io::Result<Self> {
        Self::start_with(Redis::builder()).await
    }

    /// Starts a group whose nodes have `settings`. The sentinels share their password and TLS.
    pub async fn start_with(settings: RedisBuilder) -> io::Result<Self> {
        let primary = settings.start().await?;
        let replica = settings.clone().replica_of(primary.port()).start().await?;

        let name = Self::MASTER;
        let mut watching = settings.access_only().config(format!(
            "sentinel monitor {name} 127.0.0.1 {} 2\n\
             sentinel down-after-milliseconds {name} 1000\n\
             sentinel failover-timeout {name} 3000",
            primary.port()
        ));
        if let Some(password) = &settings.password {
            watching = watching.config(format!("sentinel auth-pass {name} {password:?}"));
        }
        let sentinels = try_join_all((0..SENTINELS).map(|_| launch(&watching))).await?;
        let group = Self {
            sentinels,
            nodes: [primary, replica],
        };

        // Sentinels meet through greetings, normally 2 s apart. The pace is then put back, because
        // it also sets how long a deposed primary goes on taking writes.
        group.tune("50").await?;
        for sentinel in &group.sentinels {
            try_until("the sentinels have met", || knows_everyone(sentinel)).await?;
        }
        group.tune("2000").await?;
        // A new replica gets no writes until its first acknowledgement, up to a second after its
        // sync. The greetings are writes, so once it has those, it is really following.
        group.nodes[1].catch_up(&group.nodes[0]).await;
        Ok(group)
    }

    async fn tune(&self, greeting_ms: &str) -> io::Result<()> {
        for sentinel in &self.sentinels {
            // By default a sentinel that a busy machine has stalled stands aside for 30 s.
            let tune = [
                "SENTINEL",
                "DEBUG",
                "tilt-period",
                "100",
                "publish-period",
                greeting_ms,
            ];
            sentinel.try_cmd::<()>(&tune).await?;
        }
        Ok(())
    }

    /// Starts a sentinel outside the group, as if cut off from it: it names today's primary for ever.
    pub async fn start_isolated_sentinel(&self) -> io::Result<Redis> {
        let (name, port) = (Self::MASTER, self.primary().await.port());
        let mut settings =
            Redis::builder().config(format!("sentinel monitor {name} 127.0.0.1 {port} 2"));
        for command in ["PUBLISH", "SUBSCRIBE", "INFO"] {
            settings = settings.config(format!("sentinel rename-command {name} {command} unheard"));
        }
        launch(&settings).await
    }

    /// The sentinels.
    pub fn sentinels(&self) -> &[Redis] {
        &self.sentinels
    }

    /// The sentinels' addresses, as `127.0.0.1:PORT`.
    pub fn addresses(&self) -> Vec<String> {
        self.sentinels.iter().map(Redis::address).collect()
    }

    /// The node that began as the primary, and the one that began as the replica.
    pub fn nodes(&self) -> &[Redis; 2] {
        &self.nodes
    }

    fn running(&self) -> impl Iterator<Item = &Redis> {
        self.sentinels
            .iter()
            .filter(|sentinel| sentinel.is_running())
    }

    fn spokesman(&self) -> &Redis {
        self.running().next().expect("a sentinel is running")
    }

    /// The node that the first running sentinel calls the primary.
    pub async fn primary(&self) -> &Redis {
        let port = primary_port(self.spokesman()).await;
        &self.nodes[usize::from(self.nodes[1].port() == port)]
    }

    /// The other node.
    pub async fn replica(&self) -> &Redis {
        let port = primary_port(self.spokesman()).await;
        &self.nodes[usize::from(self.nodes[0].port() == port)]
    }

    /// Promotes the replica and returns it. The old primary, if up, takes writes for some 10 s more.
    pub async fn fail_over(&self) -> &Redis {
        let (sentinel, replica) = (self.spokesman(), self.replica().await);
        let promoted = || async {
            let done = replica.info("role").await.as_deref() == Some("master");
            if !done {
                // Refused while one is under way, or the replica has not been heard from lately.
                let _ = sentinel
                    .try_cmd::<()>(&["SENTINEL", "FAILOVER", Self::MASTER])
                    .await;
            }
            done && primary_port(sentinel).await == replica.port()
        };
        until("the replica is promoted", promoted).await;
        self.promoted(replica).await;
        replica
    }

    /// Waits until every running sentinel calls `node` the primary, as after killing the other.
    pub async fn promoted(&self, node: &Redis) {
        for sentinel in self.running() {
            let agrees = || async { primary_port(sentinel).await == node.port() };
            until("the sentinels name the new primary", agrees).await;
        }
    }
}

async fn launch(settings: &RedisBuilder) -> io::Result<Redis> {
    port::retry_async(|| settings.launch("+monitor", &["--sentinel"])).await
}

async fn primary_port(sentinel: &Redis) -> u16 {
    let question = ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", Sentinel::MASTER];
    sentinel.cmd::<(String, u16)>(&question).await.1
}

async fn knows_everyone(sentinel: &Redis) -> bool {
    let count = |kind| async move {
        let known = sentinel
            .try_cmd::<Vec<Value>>(&["SENTINEL", kind, Sentinel::MASTER])
            .await;
        known.map_or(0, |known| known.len())
    };
    count("SENTINELS").await == SENTINELS - 1 && count("REPLICAS").await == 1
}
