//! A copy of a record, on a node with another clock.
//!
//! ```text
//! READ_AT LEAD
//! RECORD
//! ```
//!
//! `READ_AT` is the copy's node's time, from before the record was read. `LEAD` is the most by which
//! the clock of the record's node is ahead of that one. Both err so that deadlines come early.

use super::{
    Store,
    link::{Call, Link, Reply, View},
    scripts,
};
use crate::clock::Time;
use std::{sync::Arc, time::Duration};

/// What was at a copy's key, and its node's time.
pub(crate) struct Fetched {
    link: Arc<Link>,
    key: String,
    reply: Reply,
    received: Time,
}

impl Fetched {
    /// Reads copy `number` of a record. `None` if its node is away.
    pub async fn from(home: &Store, redis_key: &str, number: u16) -> Option<Self> {
        // A hash tag in the key would put all its copies in one slot.
        let name = redis_key.replace('%', "%25").replace('{', "%7B");
        let key = home.own_key("copy", &format!("{number}:{name}"));
        let link = home.link.clone()?;
        let call = Call::new(key.clone(), "");
        Some(Self {
            reply: link.run_one(&scripts::COPY, &[], call).await?,
            received: home.clock.now(),
            link,
            key,
        })
    }

    /// The record, as if its request had been sent when the copy's maker sent theirs.
    pub fn record(&self) -> Option<(&[u8], View)> {
        let redis::Value::BulkString(bytes) = &self.reply.value else {
            return None;
        };
        let end = bytes.iter().position(|byte| *byte == b'\n')?;
        let (read_at, lead) = str::from_utf8(&bytes[..end]).ok()?.split_once(' ')?;
        let here = &self.reply.view;
        let view = View {
            // Its maker checked the era.
            era: None,
            offset: here.offset.checked_add(lead.parse().ok()?)?,
            sent: here.local(read_at.parse().ok()?),
            pushes: false,
        };
        Some((&bytes[end + 1..], view))
    }

    /// Writes the copy in the background. `record` must have been requested after this was fetched.
    pub fn replace(&self, record: &[u8], view: &View, life: Duration) {
        let read_at = self.reply.now;
        let lead = view.offset - (read_at - self.received.millis() - 1);
        let head = format!("{}\n{read_at} {lead}\n", read_at + life.as_millis() as i64);
        let call = Call::new(self.key.clone(), [head.as_bytes(), record].concat());
        let link = self.link.clone();
        self.link
            .spawn(async move { drop(link.run_one(&scripts::COPY, &[], call).await) });
    }
}
