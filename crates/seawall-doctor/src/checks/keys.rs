//! Checks of the sampled keys.

use super::{Notes, percent, size};
use crate::Severity::{Critical, Warning};
use crate::census::{BigKey, Census, HUGE_BYTES};
use crate::node::{Node, Told};

/// Fails if the scan, or any of `questions`, was refused.
fn answered(census: &Census, questions: &[&Option<String>]) -> Told<()> {
    let mut refusals = [&census.refused.scan]
        .into_iter()
        .chain(questions.iter().copied());
    refusals.find_map(Option::clone).map_or(Ok(()), Err)
}

pub(super) fn big(census: &Census, notes: &mut Notes) -> Told<()> {
    let describe = |(bytes, key): &(u64, BigKey)| {
        let mut text = format!("{} ({}, {}", key.name, key.kind, size(*bytes as f64));
        text.extend(key.elements.map(|count| format!(", {count} elements")));
        text.extend((key.database != 0).then(|| format!(", in database {}", key.database)));
        text + ")"
    };
    for (top, what) in [
        (&census.heavy, "Keys that take 100 kB or more"),
        (&census.long, "Smaller keys with over 1,000 elements"),
    ] {
        let Some(&(largest, _)) = top.best.first() else {
            continue;
        };
        let worst: Vec<_> = top.best.iter().take(3).map(describe).collect();
        let finding = notes.add(
            if largest >= HUGE_BYTES { Critical } else { Warning },
            format!("{what}: {}. The largest: {}.", top.count, worst.join(", ")),
            "Every client waits while one is read or freed. Split or compress it, read collections with HSCAN, SSCAN or ranges, and remove it with UNLINK.",
        );
        finding.keys = top.items().map(|key| key.name.clone()).collect();
    }
    answered(census, &[&census.refused.size, &census.refused.kind])
}

/// A key is hot if it has had about 3,000 uses, 50 times the median key's, and 2 % of all.
pub(super) fn hot(nodes: &[Node], census: &Census, notes: &mut Notes) -> Told<()> {
    let factor = nodes[0].setting("lfu-log-factor").ok();
    let factor: f64 = factor.and_then(|text| text.parse().ok()).unwrap_or(10.0);
    // The counter starts at 5, and its nth step from there takes `factor * n + 1` uses on average.
    let uses = |counter: u64| {
        let steps = counter.saturating_sub(5) as f64;
        1.0 + steps + factor * steps * (steps - 1.0) / 2.0
    };
    let (mut all, mut below, mut median) = (0.0, 0, 0);
    for (counter, keys) in (0..).zip(census.frequencies) {
        all += uses(counter) * keys as f64;
        if below < census.hot.count.div_ceil(2) {
            (below, median) = (below + keys, counter);
        }
    }
    let enough = uses(u8::MAX.into()).min(3000.0);
    let least = enough.max(50.0 * uses(median)).max(all / 50.0);
    let mut hot = census.hot.best.clone();
    hot.retain(|(counter, _)| uses(*counter) >= least);
    if let Some((counter, key)) = hot.first() {
        let finding = notes.add(
            Warning,
            format!(
                "{key} has had roughly {} of all recent uses: its LFU counter is {counter}, and the median is {median}.",
                percent(uses(*counter), all)
            ),
            "One key is served by one thread of one node. Keep hot keys in each process's memory, as seawall's L1 does.",
        );
        finding.keys = hot.into_iter().map(|(_, key)| key).collect();
    }
    answered(census, &[&census.refused.frequency])
}

pub(super) fn expiry_cliff(census: &Census, notes: &mut Notes) -> Told<()> {
    if let Some(cliff) = census.expiry.cliff((census.examined / 50).max(200)) {
        let finding = notes.add(
            Warning,
            format!(
                "{} keys, {} of the sample, expire together, between {} and {} seconds from now.",
                cliff.keys,
                percent(cliff.keys as f64, census.examined as f64),
                cliff.seconds.start,
                cliff.seconds.end
            ),
            "Their misses will reach the database at once. Vary each TTL by 10 to 20 % at random, as seawall does.",
        );
        finding.keys = cliff.examples;
    }
    answered(census, &[&census.refused.ttl])
}

pub(super) fn no_ttl(census: &Census, notes: &mut Notes) -> Told<()> {
    let count = census.no_ttl.count;
    // Any program keeps a few for good.
    if count >= (census.examined / 10).max(20) {
        let finding = notes.add(
            Warning,
            format!(
                "{count} keys, {} of the sample, never expire. They take {}.",
                percent(count as f64, census.examined as f64),
                size(census.no_ttl_bytes as f64)
            ),
            "A cached value with no TTL stays wrong for good once an invalidation is lost. Write it with SET ... EX.",
        );
        finding.keys = census.no_ttl.items().cloned().collect();
    }
    answered(census, &[&census.refused.ttl])
}

pub(super) fn expired(census: &Census, notes: &mut Notes) -> Told<()> {
    let (expired, all) = (census.expired, census.expired + census.examined);
    // Redis itself aims to keep them under a tenth.
    if expired >= (all / 4).max(1000) {
        notes.add(
            Warning,
            format!(
                "{expired} keys, {} of those visited, had expired and still held memory.",
                percent(expired as f64, all as f64)
            ),
            "Keys expire faster than Redis removes them. Raise active-expire-effort or hz, and spread the TTLs.",
        );
    }
    answered(census, &[&census.refused.expired])
}

pub(super) fn java(census: &Census, notes: &mut Notes) -> Told<()> {
    if census.java.count > 0 {
        let finding = notes.add(
            Warning,
            "These keys, and probably others like them, hold Java-serialised objects.".into(),
            "The format is large, breaks when a class changes, and can run code when read. Use JSON, such as Spring's Jackson serializer.",
        );
        finding.keys = census.java.items().cloned().collect();
    }
    answered(census, &[&census.refused.kind, &census.refused.value])
}
