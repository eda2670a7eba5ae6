//! The Redis servers that one run starts for itself.

use seawall::{Seawall, SeawallBuilder};
use seawall_rig::{Cluster, Redis, Sentinel};
use std::{io, sync::Arc};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Topology {
    One,
    Sentinel,
    Cluster { shards: usize },
}

pub(crate) enum Servers {
    One(Box<Redis>),
    Sentinel(Box<Sentinel>),
    Cluster(Vec<Arc<Redis>>),
}

impl Servers {
    pub async fn start(topology: Topology) -> io::Result<Self> {
        Ok(match topology {
            Topology::One => Self::One(Redis::start().await?.into()),
            Topology::Sentinel => Self::Sentinel(Sentinel::start().await?.into()),
            Topology::Cluster { shards } => {
                let nodes = Cluster::start(shards).await?.nodes();
                // Redis's own default, so that a busy machine does not look like a dead shard.
                // It is set only now, because it also slows the forming of a cluster.
                for node in &nodes {
                    node.try_cmd::<()>(&["CONFIG", "SET", "cluster-node-timeout", "15000"])
                        .await?;
                }
                Self::Cluster(nodes)
            }
        })
    }

    /// Those that hold data. The first is a primary, and under Sentinel the second is its replica.
    pub fn nodes(&self) -> Vec<&Redis> {
        match self {
            Self::One(redis) => vec![redis],
            Self::Sentinel(group) => group.nodes().iter().collect(),
            Self::Cluster(nodes) => nodes.iter().map(Arc::as_ref).collect(),
        }
    }

    pub fn seawall(&self) -> SeawallBuilder {
        match self {
            Self::Sentinel(group) => {
                Seawall::builder().sentinels(group.addresses(), Sentinel::MASTER)
            }
            _ => Seawall::builder().redis(self.nodes()[0].url()),
        }
    }
}
