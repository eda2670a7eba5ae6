//! Checks of a server's memory, persistence, clients and replicas.

use super::{Notes, percent, size};
use crate::Options;
use crate::Severity::{Critical, Info, Warning};
use crate::census::Census;
use crate::node::{Node, Told};

pub(super) fn maxmemory(node: &Node, _: &Options, notes: &mut Notes) -> Told<()> {
    let info = node.info()?;
    let (limit, used) = (info.number("maxmemory")?, info.number("used_memory")?);
    if limit == 0.0 {
        notes.add(
            Warning,
            format!(
                "maxmemory is not set, so Redis ({} now) can grow until the system kills it.",
                size(used)
            ),
            "Set maxmemory to about three quarters of the memory that Redis may have.",
        );
    } else if used >= 0.9 * limit && info.is("maxmemory_policy", "noeviction") {
        notes.add(
            Critical,
            format!(
                "{} of {} is in use, and at the limit writes are refused.",
                size(used),
                size(limit)
            ),
            "Raise maxmemory, or let Redis evict with maxmemory-policy allkeys-lfu.",
        );
    }
    Ok(())
}

pub(super) fn eviction_policy(node: &Node, _: &Options, notes: &mut Notes) -> Told<()> {
    let info = node.info()?;
    let policy = info.text("maxmemory_policy")?;
    let total = |part| info.databases(part).map(|(_, keys)| keys).sum::<u64>();
    let (keys, lasting) = (
        total("keys"),
        total("keys").saturating_sub(total("expires")),
    );
    let harm = if policy == "noeviction" {
        "a full Redis refuses writes".into()
    } else if policy.ends_with("random") {
        "hot keys are evicted as readily as cold ones".into()
    } else if policy.starts_with("volatile") && lasting >= (keys / 2).max(20) {
        format!("{lasting} of {keys} keys cannot be evicted, as they have no TTL")
    } else {
        return Ok(());
    };
    notes.add(
        Warning,
        format!("maxmemory-policy is {}: {harm}.", policy.escape_debug()),
        "For a cache, set maxmemory-policy to allkeys-lfu. Keep data that must not be evicted in another Redis.",
    );
    Ok(())
}

pub(super) fn fragmentation(node: &Node, _: &Options, notes: &mut Notes) -> Told<()> {
    let info = node.info()?;
    let ratio = info.number("mem_fragmentation_ratio")?;
    let wasted = info.number("mem_fragmentation_bytes")?;
    // A small Redis has a high ratio just from its code and stacks.
    if ratio >= 1.5 && wasted >= 64e6 {
        notes.add(
            Warning,
            format!(
                "The process holds {ratio} times the memory that it uses: {} more.",
                size(wasted)
            ),
            "Set activedefrag yes, run MEMORY PURGE, or fail over and restart the node.",
        );
    }
    Ok(())
}

pub(super) fn persistence(node: &Node, _: &Options, notes: &mut Notes) -> Told<()> {
    let info = node.info()?;
    for field in [
        "rdb_last_bgsave_status",
        "aof_last_write_status",
        "aof_last_bgrewrite_status",
    ] {
        if info.is(field, "err") {
            notes.add(
                Critical,
                format!("Redis cannot write to its disk ({field} is err), which can make it refuse writes."),
                "See the server's log. Free the disk, or repair the folder that `dir` names.",
            );
        }
    }
    if info.number("aof_enabled")? == 0.0 {
        if node.setting("save")?.is_empty() {
            notes.add(
                Info,
                "Neither snapshots nor the append-only file is on, so a restart begins empty.".into(),
                "That suits a cache whose database can take a cold start. Otherwise set `save`, or warm the cache first.",
            );
        }
    } else if node.setting("appendfsync")? == "always" {
        notes.add(
            Warning,
            "appendfsync is always, so every write waits for the disk.".into(),
            "For a cache, set appendfsync everysec.",
        );
    }
    Ok(())
}

pub(super) fn fork_time(node: &Node, options: &Options, notes: &mut Notes) -> Told<()> {
    let millis = node.info()?.number("latest_fork_usec")? / 1000.0;
    if millis > options.stall.as_secs_f64() * 1000.0 {
        notes.add(
            Warning,
            format!(
                "The last fork, for a snapshot or a replica, stopped the server for {millis:.1} ms."
            ),
            "Take snapshots on a replica, or use more and smaller shards.",
        );
    }
    Ok(())
}

pub(super) fn connections(node: &Node, _: &Options, notes: &mut Notes) -> Told<()> {
    let info = node.info()?;
    let (open, limit) = (
        info.number("connected_clients")?,
        info.number("maxclients")?,
    );
    if open >= 0.8 * limit {
        let rejected = info.number("rejected_connections")?;
        notes.add(
            if rejected > 0.0 { Critical } else { Warning },
            format!("{open} of {limit} connections are in use, and {rejected} have been rejected."),
            "Look for a leak in CLIENT LIST, shrink the clients' pools, or raise maxclients.",
        );
    }
    Ok(())
}

pub(super) fn blocked_clients(node: &Node, _: &Options, notes: &mut Notes) -> Told<()> {
    let info = node.info()?;
    let (blocked, open) = (
        info.number("blocked_clients")?,
        info.number("connected_clients")?,
    );
    if blocked > 0.0 {
        // A few are what a queue's idle workers look like.
        notes.add(
            if blocked >= (open / 2.0).max(10.0) { Warning } else { Info },
            format!("{blocked} of {open} clients wait in a blocking command, such as BLPOP or WAIT."),
            "Give blocking commands a timeout and a pool of their own, so that reads of the cache never wait for them.",
        );
    }
    Ok(())
}

pub(super) fn no_replica(node: &Node, _: &Options, notes: &mut Notes) -> Told<()> {
    let info = node.info()?;
    if info.is("master_link_status", "down") {
        notes.add(
            Warning,
            "This replica has lost its primary, so its data is growing old.".into(),
            "See both servers' logs, and the network between them.",
        );
    } else if info.text("role")? == "master" && info.number("connected_slaves")? == 0.0 {
        notes.add(
            Info,
            "There is no replica. If this server fails, its reads go to the database.".into(),
            "Add a replica under Sentinel or Cluster, or limit what the database can be sent, as seawall's budget does.",
        );
    }
    Ok(())
}

pub(super) fn uneven_shards(nodes: &[Node], _: &Census, notes: &mut Notes) -> Told<()> {
    if nodes.len() == 1 {
        return Ok(());
    }
    // The node with half as much again as the others' mean, and at least `margin` more.
    let outlier = |figures: Vec<f64>, margin: f64| {
        let all: f64 = figures.iter().sum();
        let (most, node) = figures
            .into_iter()
            .zip(nodes)
            .max_by(|a, b| a.0.total_cmp(&b.0))?;
        let mean = (all - most) / (nodes.len() - 1) as f64;
        (most >= (1.5 * mean).max(mean + margin)).then(|| (&node.link.address, percent(most, all)))
    };
    let keys = nodes.iter().map(|node| node.keys() as f64).collect();
    let bytes = nodes
        .iter()
        .map(|node| node.info()?.number("used_memory_dataset"));
    for (what, outlier) in [
        ("keys", outlier(keys, 1000.0)),
        ("data", outlier(bytes.collect::<Told<_>>()?, 32e6)),
    ] {
        if let Some((address, share)) = outlier {
            notes.add(
                Warning,
                format!("{address}, one of {} shards, has {share} of the {what}.", nodes.len()),
                "Look for a {hash tag} that many keys share, and for big keys. Then run redis-cli --cluster rebalance.",
            );
        }
    }
    Ok(())
}
