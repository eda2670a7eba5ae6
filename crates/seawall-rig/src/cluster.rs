//! A Redis Cluster that can fail over, grow and move slots.

use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;

use futures_util::future::try_join_all;
use parking_lot::Mutex;

use crate::wait::{try_until, until};
use crate::{Redis, RedisBuilder};

const SLOTS: usize = 16_384;

/// Failures are noticed quickly, a dead shard leaves the others serving, any replica may take
/// over, and no node changes its role unasked.
const NODE_CONFIG: &str = "cluster-enabled yes
cluster-node-timeout 2000
cluster-require-full-coverage no
cluster-replica-validity-factor 0
cluster-allow-replica-migration no
";

/// A running Redis Cluster. Redis keeps a new one closed for its first two seconds.
#[derive(Debug)]
pub struct Cluster {
    settings: RedisBuilder,
    nodes: Mutex<Vec<Arc<Redis>>>,
}

impl Cluster {
    /// Starts `shards` primaries that share the slots evenly, with no replicas.
    pub async fn start(shards: usize) -> io::Result<Self> {
        Self::start_with(shards, 0, Redis::builder()).await
    }

    /// Starts `shards` primaries, each with `replicas` replicas, all with `settings`.
    pub async fn start_with(
        shards: usize,
        replicas: usize,
        settings: RedisBuilder,
    ) -> io::Result<Self> {
        if !(1..=SLOTS).contains(&shards) {
            let message = format!("a cluster has 1 to {SLOTS} shards, not {shards}");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let cluster = Self {
            settings: settings.cluster_node(NODE_CONFIG),
            nodes: Mutex::default(),
        };
        let nodes =
            try_join_all((0..shards * (1 + replicas)).map(|_| cluster.settings.start())).await?;
        for (shard, node) in nodes[..shards].iter().enumerate() {
            let [first, last] = [shard * SLOTS / shards, (shard + 1) * SLOTS / shards - 1]
                .map(|slot| slot.to_string());
            node.try_cmd::<()>(&["CLUSTER", "SET-CONFIG-EPOCH", &(shard + 1).to_string()])
                .await?;
            node.try_cmd::<()>(&["CLUSTER", "ADDSLOTSRANGE", &first, &last])
                .await?;
        }
        for node in nodes {
            cluster.introduce(node).await?;
        }
        cluster.formed().await?;

        let nodes = cluster.nodes();
        let pairs = || nodes[shards..].iter().zip(nodes[..shards].iter().cycle());
        for (replica, primary) in pairs() {
            replica
                .try_cmd::<()>(&["CLUSTER", "REPLICATE", &id(primary).await])
                .await?;
        }
        for (replica, _) in pairs() {
            try_until("the replicas are in sync", || replica.is_in_sync()).await?;
        }
        // A primary votes only for a node that it knows to be a replica.
        for node in &nodes {
            let knows = || async {
                view(node)
                    .await
                    .iter()
                    .filter(|member| member.primary.is_some())
                    .count()
                    == shards * replicas
            };
            try_until("every node knows the replicas", knows).await?;
        }
        Ok(cluster)
    }

    /// Has `node` meet every other directly, which is quicker than gossip.
    async fn introduce(&self, node: Redis) -> io::Result<Arc<Redis>> {
        for other in self.running() {
            let bus = other
                .bus
                .as_ref()
                .expect("a cluster node")
                .number()
                .to_string();
            node.try_cmd::<()>(&[
                "CLUSTER",
                "MEET",
                "127.0.0.1",
                &other.port().to_string(),
                &bus,
            ])
            .await?;
        }
        let node = Arc::new(node);
        self.nodes.lock().push(Arc::clone(&node));
        Ok(node)
    }

    async fn formed(&self) -> io::Result<()> {
        let nodes = self.nodes().len();
        for node in self.running() {
            let formed = || async {
                let members = view(&node).await;
                let slots = members
                    .iter()
                    .flat_map(|member| &member.slots)
                    .map(ExactSizeIterator::len);
                let state = node.try_cmd::<String>(&["CLUSTER", "INFO"]).await;
                (members.len(), slots.sum()) == (nodes, SLOTS)
                    && state.is_ok_and(|state| state.contains("cluster_state:ok"))
            };
            try_until("the cluster has formed", formed).await?;
        }
        Ok(())
    }

    /// The URL of the first node.
    pub fn url(&self) -> String {
        self.nodes.lock()[0].url()
    }

    /// Every node in the order started: the first primaries, their replicas, then those added.
    pub fn nodes(&self) -> Vec<Arc<Redis>> {
        self.nodes.lock().clone()
    }

    fn running(&self) -> impl Iterator<Item = Arc<Redis>> + use<> {
        self.nodes().into_iter().filter(|node| node.is_running())
    }

    fn spokesman(&self) -> Arc<Redis> {
        self.running().next().expect("a node is running")
    }

    /// The nodes that pass `test`, as the first running node sees them.
    async fn select(&self, test: impl Fn(&Member) -> bool) -> Vec<Arc<Redis>> {
        let members = view(&self.spokesman()).await;
        let mut nodes = self.nodes();
        nodes.retain(|node| {
            members
                .iter()
                .any(|member| member.port == node.port() && test(member))
        });
        nodes
    }

    /// The slot of `key`.
    pub async fn slot(&self, key: &str) -> u16 {
        self.spokesman().cmd(&["CLUSTER", "KEYSLOT", key]).await
    }

    /// The nodes that own slots now.
    pub async fn primaries(&self) -> Vec<Arc<Redis>> {
        self.select(|member| !member.slots.is_empty()).await
    }

    /// The node that owns `key` now.
    pub async fn primary_of(&self, key: &str) -> Arc<Redis> {
        self.owner(self.slot(key).await).await
    }

    async fn owner(&self, slot: u16) -> Arc<Redis> {
        self.select(|member| member.owns(slot))
            .await
            .pop()
            .expect("the slot has an owner")
    }

    /// A replica of `primary`, which must be running.
    pub async fn replica_of(&self, primary: &Redis) -> Arc<Redis> {
        let id = Some(id(primary).await);
        self.select(|member| member.primary == id)
            .await
            .pop()
            .expect("the primary has a replica")
    }

    /// Promotes `replica` at once, with no vote and without waiting for its primary's last writes.
    pub async fn fail_over(&self, replica: &Redis) {
        replica
            .cmd::<()>(&["CLUSTER", "FAILOVER", "TAKEOVER"])
            .await;
        self.promoted(replica).await;
    }

    /// Waits until every running node sees `node` own slots, as after killing its primary.
    pub async fn promoted(&self, node: &Redis) {
        self.agree("the replica has taken over", node, |member| {
            !member.slots.is_empty()
        })
        .await;
    }

    async fn agree(&self, what: &str, about: &Redis, test: impl Fn(&Member) -> bool) {
        for node in self.running() {
            let agrees = || async {
                view(&node)
                    .await
                    .iter()
                    .any(|member| member.port == about.port() && test(member))
            };
            until(what, agrees).await;
        }
    }

    /// Adds a primary that owns no slots.
    pub async fn add_node(&self) -> io::Result<Arc<Redis>> {
        let node = self.introduce(self.settings.start().await?).await?;
        self.formed().await?;
        Ok(node)
    }

    /// Moves `slot` and its keys to `target`. It also ends a move that [`begin_move`](Self::begin_move) began.
    pub async fn move_slot(&self, slot: u16, target: &Redis) {
        let source = self.begin_move(slot, target).await;
        let (number, id) = (slot.to_string(), id(target).await);
        loop {
            let keys: Vec<String> = source
                .cmd(&["CLUSTER", "GETKEYSINSLOT", &number, "1000"])
                .await;
            if keys.is_empty() {
                break;
            }
            self.migrate(&source, &keys, target).await;
        }
        // The target first, or a client would be sent back and forth between the two.
        target
            .cmd::<()>(&["CLUSTER", "SETSLOT", &number, "NODE", &id])
            .await;
        for node in self.running() {
            // Replicas refuse, and hear of it from the target.
            let _ = node
                .try_cmd::<()>(&["CLUSTER", "SETSLOT", &number, "NODE", &id])
                .await;
        }
        self.agree("the slot has moved", target, |member| member.owns(slot))
            .await;
    }

    /// Leaves `slot` half moved: its owner, which is returned, answers `ASK` for keys it lacks.
    pub async fn begin_move(&self, slot: u16, target: &Redis) -> Arc<Redis> {
        let (source, number) = (self.owner(slot).await, slot.to_string());
        target
            .cmd::<()>(&[
                "CLUSTER",
                "SETSLOT",
                &number,
                "IMPORTING",
                &id(&source).await,
            ])
            .await;
        source
            .cmd::<()>(&[
                "CLUSTER",
                "SETSLOT",
                &number,
                "MIGRATING",
                &id(target).await,
            ])
            .await;
        source
    }

    /// Moves one key of a half-moved slot.
    pub async fn move_key(&self, key: &str, target: &Redis) {
        self.migrate(&*self.primary_of(key).await, &[key.to_owned()], target)
            .await;
    }

    async fn migrate(&self, source: &Redis, keys: &[String], target: &Redis) {
        let port = target.port().to_string();
        let mut words = vec!["MIGRATE", "127.0.0.1", &port, "", "0", "60000"];
        words.extend(
            self.settings
                .password
                .iter()
                .flat_map(|password| ["AUTH", password]),
        );
        words.push("KEYS");
        words.extend(keys.iter().map(String::as_str));
        source.cmd::<()>(&words).await;
    }
}

/// One line of `CLUSTER NODES`.
struct Member {
    port: u16,
    /// The id of the node that it replicates.
    primary: Option<String>,
    slots: Vec<RangeInclusive<u16>>,
}

impl Member {
    fn parse(line: &str) -> Option<Self> {
        let fields: Vec<_> = line.split(' ').collect();
        let [_id, address, flags, primary, _, _, _, _, slots @ ..] = fields.as_slice() else {
            return None;
        };
        let range = |text: &&str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            Some(first.parse().ok()?..=last.parse().ok()?)
        };
        let member = Self {
            port: address.split([':', '@']).nth(1)?.parse().ok()?,
            primary: (*primary != "-").then(|| (*primary).to_owned()),
            slots: slots.iter().filter_map(range).collect(),
        };
        (!flags.contains("handshake")).then_some(member)
    }

    fn owns(&self, slot: u16) -> bool {
        self.slots.iter().any(|slots| slots.contains(&slot))
    }
}

async fn view(node: &Redis) -> Vec<Member> {
    let lines: String = node
        .try_cmd(&["CLUSTER", "NODES"])
        .await
        .unwrap_or_default();
    lines.lines().filter_map(Member::parse).collect()
}

async fn id(node: &Redis) -> String {
    node.cmd(&["CLUSTER", "MYID"]).await
}
