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

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const LIMIT: usize = 4;
    const KEYS: usize = 6;

    #[derive(Clone, Copy, Debug)]
    enum Step {
        /// A key is written, and its invalidation is sent at once or queued.
        Write {
            key: usize,
            queued: bool,
        },
        Retry,
        /// Of the requests on their way, this one is confirmed.
        Confirm(usize),
        /// Loses everything confirmed within the replay window.
        Failover,
        Wait(u64),
    }

    fn step() -> impl Strategy<Value = Step> {
        prop_oneof![
            5 => (0..KEYS, any::<bool>()).prop_map(|(key, queued)| Step::Write { key, queued }),
            2 => Just(Step::Retry),
            6 => (0..4usize).prop_map(Step::Confirm),
            1 => Just(Step::Failover),
            1 => (0..40u64).prop_map(Step::Wait),
        ]
    }

    /// An invalidation of one key, or with `None` a clear.
    #[derive(Clone, Copy)]
    struct Request {
        key: Option<usize>,
        sent: Position,
        /// How many writes of each key came before it.
        covers: [u32; KEYS],
        era: u32,
    }

    /// The log, used as `invalidate.rs` uses it, beside what is really so.
    struct Model {
        log: Log,
        now: Time,
        era: u32,
        writes: [u32; KEYS],
        on_the_way: Vec<Request>,
        applied: Vec<(Request, Time)>,
    }

    impl Model {
        fn send(&mut self, key: Option<usize>) {
            let (sent, covers, era) = (self.log.position(), self.writes, self.era);
            self.on_the_way.push(Request {
                key,
                sent,
                covers,
                era,
            });
        }

        fn take(&mut self, step: Step) {
            let name = |key: usize| Arc::from(key.to_string());
            match step {
                Step::Write { key, queued } => {
                    self.writes[key] += 1;
                    match queued {
                        true => self.log.queue(name(key)),
                        false => self.send(Some(key)),
                    }
                }
                Step::Retry if self.log.wants_clear() => self.send(None),
                Step::Retry => {
                    for key in self.log.next_keys(2) {
                        self.send(key.parse().ok());
                    }
                }
                Step::Confirm(place) if place < self.on_the_way.len() => {
                    let request = self.on_the_way.remove(place);
                    match request.key {
                        None => self.log.confirm_clear(request.sent),
                        Some(key) if self.log.confirm(&name(key), request.sent, self.now) => {}
                        Some(key) => self.log.queue(name(key)),
                    }
                    if request.era == self.era || request.key.is_none() {
                        self.applied.push((request, self.now));
                    }
                }
                Step::Confirm(_) => {}
                Step::Failover => {
                    self.era += 1;
                    // A clear is never lost: whoever remembers it makes it again.
                    self.applied
                        .retain(|(it, at)| it.key.is_none() || *at + REPLAY_WINDOW < self.now);
                    self.log.begin_era(self.now);
                }
                Step::Wait(seconds) => self.now = self.now + Duration::from_secs(seconds),
            }
        }

        /// Whether Redis has, or is being sent, an invalidation that follows the key's last write.
        fn is_covered(&self, key: usize) -> bool {
            let mut requests = self.applied.iter().map(|it| &it.0).chain(&self.on_the_way);
            let last = self.writes[key];
            last == 0
                || requests.any(|it| it.key.is_none_or(|its| its == key) && it.covers[key] == last)
        }
    }

    proptest! {
        #![proptest_config(crate::seeded::cases(1000))]

        #[test]
        fn no_invalidation_is_lost_and_the_log_stays_bounded_and_drains(
            steps in prop::collection::vec(step(), 0..60),
        ) {
            let mut model = Model {
                log: Log::new(LIMIT),
                now: Time(0),
                era: 0,
                writes: [0; KEYS],
                on_the_way: Vec::new(),
                applied: Vec::new(),
            };
            for step in steps {
                model.take(step);
                let log = &model.log;
                prop_assert!((0..KEYS).all(|key| model.is_covered(key) || log.blocks(&key.to_string())));
                prop_assert!(log.pending() <= LIMIT && log.recent.len() <= LIMIT);
                prop_assert!(log.turns.len() <= 2 * LIMIT);
            }
            for _ in 0..KEYS {
                model.take(Step::Retry);
                while !model.on_the_way.is_empty() {
                    model.take(Step::Confirm(0));
                }
            }
            prop_assert_eq!(model.log.pending(), 0);
            prop_assert!((0..KEYS).all(|key| model.is_covered(key)));
        }
    }
}
