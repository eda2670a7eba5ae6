//! The Token rule, as calls to Redis: claim keys before a load, and end the claims after it.

use super::{
    Keyspace,
    link::{Call, Link, Reply, View},
    packing::pack,
    random_id,
    record::Stamp,
    scripts,
};
use crate::{Settings, clock::Time};
use std::{io::Write, time::Duration};

/// Which value a claim is there to replace. Any other one is returned instead of being replaced.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Replace {
    /// The one with this id, or zero for none.
    Seen(i64),
    /// Any; loads in progress lose their token.
    Any,
}

/// The right to fill one key.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Claim {
    token: u64,
    /// Redis's time, no later than the load's start.
    at: i64,
    pub loaded_at: Time,
    pub held_until: Option<Time>,
}

pub(crate) enum Claimed {
    Won(Claim),
    /// What is at the key instead: a tracked read.
    Lost(Vec<u8>, View),
    Away,
}

/// How a claim ends.
pub(crate) enum Ending<'a> {
    Value {
        payload: &'a [u8],
        ttl: Duration,
        stale_for: Duration,
    },
    Absent {
        /// Empty, but for the version of its tags.
        payload: &'a [u8],
        ttl: Duration,
    },
    /// Starts the fleet's back-off.
    Failed,
    /// Lets the next process load at once.
    Unstorable,
}

impl Keyspace {
    pub async fn claim(
        &self,
        link: &Link,
        keys: Vec<(String, Replace)>,
        stamp: Stamp,
        settings: &Settings,
    ) -> Vec<Claimed> {
        // A token must outlive the load that it was taken for.
        let life = settings.load_timeout + Duration::from_secs(1);
        let shared = [
            format!("{:x}", stamp.epoch),
            stamp.schema.to_string(),
            format!("{:x}", stamp.fingerprint),
            format!("{:x}", random_id()),
            settings.lease.as_millis().to_string(),
            life.max(settings.lease).as_millis().to_string(),
        ];
        let now = self.store.clock.now();
        let call = |(key, replace): (String, _)| {
            let holds = self.holds.lock().spell(&key, now);
            match replace {
                Replace::Seen(id) => Call::new(key, format!("{id} {holds}")),
                Replace::Any => Call::new(key, format!("force {holds}")),
            }
        };
        let calls: Vec<_> = keys.into_iter().map(call).collect();
        let replies = link.run(&scripts::CLAIM, &shared, &calls).await;
        replies
            .into_iter()
            .map(|reply| reply.and_then(claimed).unwrap_or(Claimed::Away))
            .collect()
    }

    /// For each call that [`Claim::end`] made: `None` if Redis is away, else the view of a tracked
    /// read if it was accepted.
    pub async fn fill(&self, link: &Link, calls: &[Call]) -> Vec<Option<Option<View>>> {
        let accepted = |reply: Reply| (reply.value == redis::Value::Int(1)).then_some(reply.view);
        link.run(&scripts::FILL, &[], calls)
            .await
            .into_iter()
            .map(|reply| reply.map(accepted))
            .collect()
    }
}

fn claimed(reply: Reply) -> Option<Claimed> {
    let redis::Value::BulkString(bytes) = reply.value else {
        return None;
    };
    let Some(won) = bytes.strip_prefix(b"+") else {
        return Some(Claimed::Lost(bytes, reply.view));
    };
    let (token, held_until) = str::from_utf8(won).ok()?.split_once(' ')?;
    let held_until = Some(held_until.parse().ok()?).filter(|&end| end > 0);
    Some(Claimed::Won(Claim {
        token: u64::from_str_radix(token, 16).ok()?,
        at: reply.now,
        loaded_at: reply.view.local(reply.now),
        held_until: held_until.map(|end| reply.view.local(end)),
    }))
}

impl Claim {
    pub fn end(&self, redis_key: String, ending: Ending<'_>) -> Call {
        let none = Duration::ZERO;
        let (how, payload, ttl, stale_for) = match ending {
            Ending::Value {
                payload,
                ttl,
                stale_for,
            } => ("value", payload, ttl, stale_for),
            Ending::Absent { payload, ttl } => ("absent", payload, ttl, none),
            Ending::Failed => ("failed", &[][..], none, none),
            Ending::Unstorable => ("unstorable", &[][..], none, none),
        };
        let packed = pack(payload);
        let (how, payload) = packed.as_ref().map_or((how, payload), |it| ("packed", it));
        let fresh_until = self.at + ttl.as_millis() as i64;
        let life = (ttl + stale_for).as_millis().max(1);
        let mut request = Vec::with_capacity(80 + payload.len());
        writeln!(
            request,
            "{how} {:x} {} {fresh_until} {life}",
            self.token, self.at
        )
        .expect("a Vec grows");
        request.extend_from_slice(payload);
        Call::new(redis_key, request)
    }
}
