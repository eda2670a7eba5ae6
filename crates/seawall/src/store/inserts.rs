//! The insert stream: how a strict filter learns of the keys that other processes have written.

use super::{
    Keyspace,
    link::{Call, Link},
    scripts,
};
use crate::clock::Time;
use futures_util::future::join_all;
use std::sync::{Arc, atomic::Ordering::SeqCst};

const KEYS_PER_ENTRY: usize = 64;

/// A place in the stream. A failover can lose the stream's tail, so the era is part of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Position {
    era: u64,
    birth: u64,
    count: u64,
}

pub(crate) struct Followed {
    pub keys: Vec<String>,
    pub position: Position,
    /// Entries were missed. `position` is then the stream's end.
    pub gap: bool,
    /// When the stream was known to have nothing more.
    pub caught_up: Option<Time>,
}

impl Keyspace {
    pub fn announce_invalidations(&self) {
        self.announces.store(true, SeqCst);
    }

    pub(super) async fn announce(&self, link: &Link, redis_keys: &[Arc<str>]) -> bool {
        let entries = redis_keys.chunks(KEYS_PER_ENTRY).map(|keys| async move {
            let fields: Vec<_> = keys
                .iter()
                .flat_map(|key| ["key", self.spelling(key)])
                .map(String::from)
                .collect();
            let call = Call::new(self.store.own_key("inserts", &self.name), "");
            link.run_one(&scripts::ANNOUNCE, &fields, call)
                .await
                .is_some()
        });
        let announced = join_all(entries)
            .await
            .into_iter()
            .all(|announced| announced);
        // This write ended the connection's tracking of the stream, and may have hidden a push.
        self.tell(super::Notice::Announced);
        announced
    }

    /// Reads on from `from`. `None` if Redis is away.
    pub async fn follow_inserts(&self, link: &Link, from: Position) -> Option<Followed> {
        let call = Call::new(
            self.store.own_key("inserts", &self.name),
            format!("{}-{}", from.birth, from.count),
        );
        let reply = link.run_one(&scripts::FOLLOW, &[], call).await?;
        let position = |id: &str| {
            let (birth, count) = id.split_once('-')?;
            Some(Position {
                era: reply.era,
                birth: birth.parse().ok()?,
                count: count.parse().ok()?,
            })
        };
        let redis::Value::Array(parts) = &reply.value else {
            return None;
        };
        let [last, redis::Value::Array(entries)] = &parts[..] else {
            return None;
        };
        let last = position(&redis::from_redis_value_ref::<String>(last).ok()?)?;

        let mut followed = Followed {
            keys: Vec::new(),
            position: from,
            gap: false,
            caught_up: None,
        };
        for entry in entries {
            let (id, fields): (String, Vec<String>) = redis::from_redis_value_ref(entry).ok()?;
            let next = Position {
                count: followed.position.count + 1,
                ..followed.position
            };
            followed.gap |= position(&id)? != next;
            followed.position = next;
            followed.keys.extend(fields.into_iter().skip(1).step_by(2));
        }
        if followed.gap || (entries.is_empty() && last != from) {
            (followed.gap, followed.position) = (true, last);
        }
        followed.caught_up = (followed.position == last).then_some(reply.view.sent);
        Some(followed)
    }
}
