//! Checks of what clients have been asking, and how long it took.

use std::collections::BTreeSet;
use std::time::Duration;

use redis::{FromRedisValue, Value};

use super::{Notes, percent};
use crate::Options;
use crate::Severity::{Info, Warning};
use crate::census::{NAMED, name};
use crate::node::{CLIENT_NAME, Node, SlowCommand, Told};

/// Commands that can return all of a collection. The first argument of each is a key.
const WHOLE_READS: [&str; 12] = [
    "HGETALL",
    "HKEYS",
    "HVALS",
    "LRANGE",
    "SDIFF",
    "SINTER",
    "SMEMBERS",
    "SORT",
    "SUNION",
    "ZRANGE",
    "ZRANGEBYSCORE",
    "ZREVRANGE",
];
/// Other commands whose time depends on what they are given.
const UNBOUNDED: [&str; 8] = [
    "DEL",
    "EVAL",
    "EVALSHA",
    "FCALL",
    "FLUSHALL",
    "FLUSHDB",
    "LREM",
    "ZUNIONSTORE",
];
/// What the doctor, and `redis-cli --bigkeys`, ask of every key. Redis counts each as a hit.
const INSPECTIONS: [&str; 3] = ["pttl", "type", "object|freq"];

/// Whether something that happened at this Unix time did so within a day, by the server's clock.
fn is_recent(node: &Node, at: i64) -> bool {
    let now = node.info().and_then(|info| info.number("server_time_usec"));
    now.map_or(true, |now| now / 1e6 - (at as f64) < 86_400.0)
}

pub(super) fn slow(node: &Node, options: &Options, notes: &mut Notes) -> Told<()> {
    // Any command is logged if the system pauses Redis in it, so a cheap one must take a whole stall.
    let is_slow = |entry: &&SlowCommand| {
        let least = match entry.name.as_str() {
            "KEYS" => Duration::ZERO,
            name if WHOLE_READS.contains(&name) || UNBOUNDED.contains(&name) => options.stall / 10,
            _ => options.stall,
        };
        entry.took >= least && entry.client != CLIENT_NAME && is_recent(node, entry.at)
    };
    let slow: Vec<_> = node.slow_log.as_ref()?.iter().filter(is_slow).collect();
    if let Some(worst) = slow.iter().max_by_key(|entry| entry.took) {
        let names: BTreeSet<_> = slow.iter().map(|entry| entry.name.as_str()).collect();
        let finding = notes.add(
            Warning,
            format!(
                "Slow commands in the last day: {} ({}). The slowest, {}, held up every client for {:.1?}.",
                slow.len(),
                Vec::from_iter(names).join(", "),
                worst.name,
                worst.took
            ),
            "SLOWLOG GET names the clients. Work on collections in pages, keep scripts short, and use SCAN and UNLINK.",
        );
        // Other commands' arguments may be values or secrets.
        let reads = slow
            .iter()
            .filter(|entry| WHOLE_READS.contains(&entry.name.as_str()));
        let keys: BTreeSet<_> = reads.map(|entry| name(&entry.first_argument)).collect();
        finding.keys = keys.into_iter().take(NAMED).collect();
    }
    match node.setting("slowlog-log-slower-than") {
        Ok(limit) if limit.starts_with('-') => {
            Err("slowlog-log-slower-than turns the slow log off".into())
        }
        _ => Ok(()),
    }
}

pub(super) fn latency_events(node: &Node, options: &Options, notes: &mut Notes) -> Told<()> {
    let rows = node.latency.as_ref()?;
    let describe = |row: &Vec<Value>| {
        let [event, Value::Int(at), _, Value::Int(most), ..] = &row[..] else {
            return None;
        };
        let event = String::from_redis_value_ref(event).ok()?;
        (*most as u128 >= options.stall.as_millis() && is_recent(node, *at))
            .then(|| format!("{} (up to {most} ms)", event.escape_debug()))
    };
    let events: Vec<_> = rows.iter().filter_map(describe).collect();
    if !events.is_empty() {
        notes.add(
            Warning,
            format!("The server has stalled on: {}.", events.join(", ")),
            "LATENCY DOCTOR explains each kind of event.",
        );
    }
    if rows.is_empty() && node.setting("latency-monitor-threshold")? == "0" {
        return Err("latency-monitor-threshold is 0, so Redis records no events".into());
    }
    Ok(())
}

pub(super) fn keys(node: &Node, _: &Options, notes: &mut Notes) -> Told<()> {
    let info = node.info()?.with_command_statistics()?;
    let (calls, micros) = (
        info.calls("keys"),
        info.part("cmdstat_keys", "usec_per_call"),
    );
    if calls > 0.0 {
        notes.add(
            Warning,
            format!("Calls of KEYS: {calls}, at {:.1} ms each. It walks every key while all clients wait.", micros / 1000.0),
            "Use SCAN, and forbid KEYS with the ACL rule -keys.",
        );
    }
    Ok(())
}

pub(super) fn whole_reads(node: &Node, _: &Options, notes: &mut Notes) -> Told<()> {
    let info = node.info()?.with_command_statistics()?;
    for command in WHOLE_READS {
        let field = format!("cmdstat_{}", command.to_lowercase());
        let (calls, millis) = (
            info.part(&field, "calls"),
            info.part(&field, "usec_per_call") / 1000.0,
        );
        // On a small collection they take microseconds, and are the right command.
        if calls >= 5.0 && millis >= 1.0 {
            notes.add(
                Warning,
                format!("{command} has been called {calls} times, at {millis:.1} ms each, so it reads large collections."),
                "Read only the fields or the range that is needed, or page with HSCAN, SSCAN or ZSCAN.",
            );
        }
    }
    Ok(())
}

pub(super) fn hit_rate(node: &Node, _: &Options, notes: &mut Notes) -> Told<()> {
    let info = node.info()?;
    // Else one examination would hide a low rate from the next.
    let inspections: f64 = INSPECTIONS.iter().map(|command| info.calls(command)).sum();
    let hits = (info.number("keyspace_hits")? - inspections).max(0.0);
    let reads = hits + info.number("keyspace_misses")?;
    if reads >= 1000.0 && hits < 0.8 * reads {
        let (rate, evicted) = (percent(hits, reads), info.number("evicted_keys")?);
        let evidence = format!(
            "{rate} of {reads} reads found their key, since the statistics were last reset. Evicted keys: {evicted}."
        );
        if info.calls("client|tracking") > 0.0 {
            notes.add(
                Info,
                format!("{evidence} But clients keep keys in their own memory, and Redis does not see those hits."),
                "Judge by the clients' own hit rate, such as seawall_reads_total.",
            );
        } else {
            notes.add(
                Warning,
                evidence,
                "If keys are evicted, add memory. If not, lengthen TTLs, and cache the absence of rows that do not exist.",
            );
        }
    }
    Ok(())
}
