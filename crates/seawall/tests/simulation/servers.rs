//! Two Redis servers, one of them the primary, and each instance's own link to it.
//!
//! A failover moves the links' target, as a managed Redis moves its name. Unlike Sentinel's, it
//! takes a fraction of a second, and its steps happen when the seed says.

use seawall_rig::{Proxy, Redis, until};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

pub struct Servers {
    nodes: [Redis; 2],
    primary: AtomicUsize,
    pub links: Vec<Proxy>,
}

impl Servers {
    pub async fn start(instances: u32) -> Self {
        let (first, second) = tokio::try_join!(Redis::start(), Redis::start()).unwrap();
        let mut links = Vec::new();
        for _ in 0..instances {
            links.push(Proxy::start(first.port()).await.unwrap());
        }
        Self {
            nodes: [first, second],
            primary: AtomicUsize::new(0),
            links,
        }
    }

    pub fn primary(&self) -> &Redis {
        &self.nodes[self.primary.load(SeqCst)]
    }

    pub fn spare(&self) -> &Redis {
        &self.nodes[1 - self.primary.load(SeqCst)]
    }

    pub fn url(&self, instance: usize) -> String {
        self.primary().url_via(&self.links[instance])
    }

    /// Makes the spare a replica of the primary. It is then up to date.
    pub async fn follow(&self) {
        let (spare, port) = (self.spare(), self.primary().port().to_string());
        spare.cmd::<()>(&["REPLICAOF", "127.0.0.1", &port]).await;
        until("the replica is in sync", || async {
            spare.info("master_link_status").await.as_deref() == Some("up")
        })
        .await;
    }

    /// Swaps the roles. Connections to the old primary stay open.
    pub async fn promote(&self) {
        let spare = self.spare();
        spare.cmd::<()>(&["REPLICAOF", "NO", "ONE"]).await;
        spare.resume_replication().await;
        self.primary.fetch_xor(1, SeqCst);
        for link in &self.links {
            link.retarget(spare.port());
        }
    }
}
