//! The invalidation log: what Redis has yet to confirm, and what it confirmed so lately that a
//! failover could lose it. No I/O, and the time is an argument.
//!
//! ```text
//!              Redis confirms                    30 s pass
//! pending ------------------------> recent ------------------> forgotten
//!    ^                                 |
//!    +----------- a new era -----------+
//! ```
//!
//! A pending key bypasses Redis in this process. When either list overflows, the whole cache is
//! cleared instead.

use crate::clock::Time;
use foldhash::fast::RandomState;
use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

/// Longer than Sentinel or Cluster lets an old primary go on answering.
const REPLAY_WINDOW: Duration = Duration::from_secs(30);

/// Taken before an invalidation is sent. Its confirmation covers only what was logged before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position(u64);

#[derive(Debug)]
pub(super) struct Log {
    limit: usize,
    position: Position,
    era_began: Position,
    pending: HashMap<Arc<str>, Position, RandomState>,
    /// The keys of `pending`, in the order in which to try them, among some that are confirmed.
    turns: VecDeque<Arc<str>>,
    pending_clear: Option<Position>,
    recent: VecDeque<(Arc<str>, Time)>,
    /// Until then, `recent` lacks keys that a new era would need.
    recent_incomplete_until: Time,
}

impl Log {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            position: Position::default(),
            era_began: Position::default(),
            pending: HashMap::default(),
            turns: VecDeque::new(),
            pending_clear: None,
            recent: VecDeque::new(),
            recent_incomplete_until: Time::LONG_AGO,
        }
    }

    pub fn position(&self) -> Position {
        self.position
    }

    fn advance(&mut self) -> Position {
        self.position.0 += 1;
        self.position
    }

    pub fn queue(&mut self, key: Arc<str>) {
        let position = self.advance();
        // A pending clear covers the key, once it is known to come after it.
        if self.pending_clear.is_some()
            || (self.pending.len() >= self.limit && !self.pending.contains_key(&key))
        {
            self.queue_clear();
        } else if self.pending.insert(key.clone(), position).is_none() {
            self.turns.push_back(key);
        }
    }

    pub fn queue_clear(&mut self) {
        self.pending_clear = Some(self.advance());
        self.pending = HashMap::default();
        self.turns = VecDeque::new();
    }

    /// Up to `most` pending keys. They go to the back, so that a dead shard's keys do not keep
    /// those of the others waiting.
    pub fn next_keys(&mut self, most: usize) -> Vec<Arc<str>> {
        let mut keys = Vec::new();
        while keys.len() < most
            && let Some(key) = self.turns.pop_front()
        {
            keys.extend(self.pending.contains_key(&key).then_some(key));
        }
        self.turns.extend(keys.iter().cloned());
        keys
    }

    /// Redis confirmed an invalidation that was `sent` at that position. Says whether that counts:
    /// not if the era has changed since, because the old primary may have taken it alone.
    pub fn confirm(&mut self, key: &Arc<str>, sent: Position, now: Time) -> bool {
        if sent < self.era_began {
            return false;
        }
        if self.pending.get(key).is_some_and(|&queued| queued <= sent) {
            self.pending.remove(key);
            if self.turns.len() > 2 * self.pending.len() {
                self.turns = self.pending.keys().cloned().collect();
            }
        }
        self.forget_old(now);
        if self.recent.len() >= self.limit {
            self.recent.pop_front();
            self.recent_incomplete_until = now + REPLAY_WINDOW;
        }
        self.recent.push_back((key.clone(), now));
        true
    }

    pub fn confirm_clear(&mut self, sent: Position) {
        self.pending_clear.take_if(|queued| *queued <= sent);
    }

    /// The Era rule: what the old primary confirmed lately is pending again.
    pub fn begin_era(&mut self, now: Time) {
        self.era_began = self.advance();
        self.forget_old(now);
        if now < std::mem::replace(&mut self.recent_incomplete_until, Time::LONG_AGO) {
            self.queue_clear();
        }
        for (key, _) in std::mem::take(&mut self.recent) {
            self.queue(key);
        }
    }

    pub fn forget_old(&mut self, now: Time) {
        while self
            .recent
            .pop_front_if(|(_, confirmed)| *confirmed + REPLAY_WINDOW < now)
            .is_some()
        {}
    }

    pub fn blocks(&self, key: &str) -> bool {
        self.wants_clear() || self.pending.contains_key(key)
    }

    pub fn wants_clear(&self) -> bool {
        self.pending_clear.is_some()
    }

    pub fn pending(&self) -> usize {
        self.pending.len() + usize::from(self.wants_clear())
    }

    /// What is pending, for an error message.
    pub fn describe(&self, cache: &str) -> Option<String> {
        let some: Vec<_> = self.pending.keys().take(10).collect();
        match self.pending.len() {
            _ if self.wants_clear() => Some(format!("all of {cache}")),
            0 => None,
            count => Some(format!("{count} of {cache}, such as {some:?}")),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.pending() == 0 && self.recent.is_empty()
    }
}
