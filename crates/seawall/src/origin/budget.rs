//! An origin's arithmetic: who may query now, who may queue, and who is refused. No I/O, and the
//! time is an argument.

#[cfg(test)]
mod tests;

use crate::{
    Error, Result,
    breaker::Failures,
    clock::Time,
    stats::{Histogram, OriginStats},
};
use std::time::Duration;

/// Permits are counted in quarters, because by default a query for one key takes only one.
pub(crate) const QUERY: u32 = 4;
const FAILURES_IN_A_ROW: u32 = 5;
/// How often an open breaker lets one query through.
const PROBE_EVERY: Duration = Duration::from_millis(500);
/// The slow lane gets one part in this many of the permits and of the rate.
const SLOW_SHARE: u32 = 4;

/// The Lanes rule: keys that the filter does not know wait apart, so they cannot crowd out the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    Fast,
    Slow,
}

/// The kind of query that a permit is for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Class {
    pub lane: Lane,
    /// In quarters of a query.
    pub cost: u32,
}

#[derive(Clone, Debug)]
pub(super) struct Limits {
    pub max_queries: u32,
    pub fleet_max_queries: u32,
    pub rate: Option<f64>,
    pub instances: u32,
    pub queue: usize,
}

pub(super) enum Denied {
    /// Until a permit comes back.
    Busy,
    /// Until the bucket has a token.
    Until(Time),
    Refused(Error),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Answered,
    Failed,
}

#[derive(Debug)]
pub(super) struct Budget {
    limits: Limits,
    pub instances_seen: u32,
    /// Quarters in use, by lane.
    used: [u32; 2],
    /// Of those, the quarters of loaders that wait for another cache, and the part of these that may
    /// be borrowed. See [`loan`](super::loan).
    pub idle: u32,
    pub lent: u32,
    pub running: u32,
    /// Fast-lane batches that wait for a permit. The slow lane yields to them.
    pub fast_waiting: u32,
    pub queued: usize,
    /// For all queries, and for the slow lane's.
    buckets: [Bucket; 2],
    /// A moving average of how long a query takes.
    pub latency: Duration,
    failures: Failures,
    /// While the breaker is open: when the next probe may leave.
    probe_at: Option<Time>,
    pub queries: u64,
    pub refused: u64,
    pub waits: Histogram,
}

impl Budget {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            instances_seen: 1,
            used: [0; 2],
            idle: 0,
            lent: 0,
            running: 0,
            fast_waiting: 0,
            queued: 0,
            buckets: [Bucket {
                empty_at: Time::LONG_AGO,
            }; 2],
            // Until one is measured; it errs towards fuller batches.
            latency: Duration::from_millis(20),
            failures: Failures::default(),
            probe_at: None,
            queries: 0,
            refused: 0,
            waits: Histogram::default(),
        }
    }

    fn instances(&self) -> u32 {
        self.limits.instances.max(self.instances_seen)
    }

    /// The quarters that queries of this class may hold together: always enough for one.
    fn capacity(&self, class: Class) -> u32 {
        let share = self.limits.fleet_max_queries * QUERY / self.instances();
        let all = share.min(self.limits.max_queries * QUERY);
        class.cost.max(if class.lane == Lane::Slow {
            all / SLOW_SHARE
        } else {
            all
        })
    }

    /// The time between two queries at this process's share of the rate.
    fn interval(&self, lane: Lane) -> Duration {
        let Some(rate) = self.limits.rate else {
            return Duration::ZERO;
        };
        let all = Duration::from_secs_f64(f64::from(self.instances()) / rate);
        if lane == Lane::Slow {
            all * SLOW_SHARE
        } else {
            all
        }
    }

    /// Whether a query of this class fits, with `extra` quarters to spare.
    pub fn has_room(&self, class: Class, extra: u32) -> bool {
        let all = self.capacity(Class {
            lane: Lane::Fast,
            ..class
        });
        let full = self.used[0] + self.used[1] + class.cost > all + extra
            || self.used[class.lane as usize] + class.cost > self.capacity(class) + extra;
        !full
    }

    /// While hung queries have all the permits no probe can leave, so nobody waits to be one.
    fn breaker(&self, class: Class, now: Time) -> Result<()> {
        match self.probe_at {
            Some(probe_at) if now < probe_at || !self.has_room(class, self.lent) => {
                Err(Error::overloaded("the origin's breaker is open"))
            }
            _ => Ok(()),
        }
    }

    /// Queues one key behind `batches_ahead` full batches, if it can leave within `patience`.
    pub fn admit(
        &mut self,
        class: Class,
        awaited: bool,
        batches_ahead: u32,
        patience: Duration,
        now: Time,
    ) -> Result<()> {
        self.breaker(class, now)?;
        // Shed first are the slow lane and the keys that nobody waits for. They never take the
        // second half of the queue, nor do the latter use up the time of the readers behind them.
        let patience = if awaited { patience } else { patience / 2 };
        let room = if class.lane == Lane::Slow || !awaited {
            self.limits.queue.div_ceil(2)
        } else {
            self.limits.queue
        };
        if self.queued >= room {
            return Err(Error::overloaded("the origin's queue is full"));
        }
        let by_permits = self.latency * (batches_ahead / (self.capacity(class) / class.cost));
        let interval = self.interval(class.lane);
        let first_token = self.buckets[class.lane as usize].next_token(interval, now);
        let by_rate = (first_token + interval.saturating_mul(batches_ahead)) - now;
        if by_permits.max(by_rate) > patience {
            return Err(Error::overloaded(
                "the origin cannot reach this key within the deadline",
            ));
        }
        self.queued += 1;
        Ok(())
    }

    pub fn take_permit(&mut self, class: Class, borrow: bool, now: Time) -> Result<(), Denied> {
        self.breaker(class, now).map_err(Denied::Refused)?;
        let yields = class.lane == Lane::Slow && self.fast_waiting > 0 && !borrow;
        if yields || !self.has_room(class, if borrow { self.lent } else { 0 }) {
            return Err(Denied::Busy);
        }
        self.take_token(class.lane, now).map_err(Denied::Until)?;
        self.used[class.lane as usize] += class.cost;
        self.running += 1;
        self.probe_at = self.probe_at.map(|_| now + PROBE_EVERY);
        Ok(())
    }

    /// Spends one query of the rate, or says when there will be one.
    pub fn take_token(&mut self, lane: Lane, now: Time) -> Result<(), Time> {
        let lanes = &[Lane::Fast, Lane::Slow][..=lane as usize];
        let next = |lane: Lane| self.buckets[lane as usize].next_token(self.interval(lane), now);
        let tokens = [next(Lane::Fast), next(Lane::Slow)];
        if let Some(&later) = tokens[..lanes.len()]
            .iter()
            .filter(|&&token| token > now)
            .max()
        {
            return Err(later);
        }
        for &lane in lanes {
            self.buckets[lane as usize].empty_at = tokens[lane as usize];
        }
        Ok(())
    }

    /// A permit that made no query, because other processes had claimed all its keys, also gives
    /// back its token and its turn as the breaker's probe.
    pub fn return_permit(&mut self, class: Class, queried: bool) {
        self.used[class.lane as usize] -= class.cost;
        self.running -= 1;
        if !queried {
            for &lane in &[Lane::Fast, Lane::Slow][..=class.lane as usize] {
                self.buckets[lane as usize].empty_at =
                    self.buckets[lane as usize].empty_at - self.interval(lane);
            }
            self.probe_at = self.probe_at.map(|_| Time::LONG_AGO);
        }
    }

    /// Says whether this outcome opened the breaker.
    pub fn report(&mut self, outcome: Outcome, took: Duration, now: Time) -> bool {
        let trips = self
            .failures
            .trips(outcome == Outcome::Failed, FAILURES_IN_A_ROW);
        if outcome == Outcome::Answered {
            self.latency = (self.latency * 3 + took) / 4;
            if self.probe_at.take().is_some() {
                self.failures = Failures::default();
            }
        }
        trips && self.probe_at.replace(now + PROBE_EVERY).is_none()
    }

    pub fn stats(&self, name: &str) -> OriginStats {
        OriginStats {
            name: name.to_owned(),
            queries: self.queries,
            running: self.running.into(),
            max_queries: (self.capacity(Class {
                lane: Lane::Fast,
                cost: QUERY,
            }) / QUERY)
                .into(),
            rate: self
                .limits
                .rate
                .map(|rate| rate / f64::from(self.instances())),
            queued: self.queued as u64,
            queue: self.limits.queue as u64,
            refused: self.refused,
            waits: self.waits.clone(),
            instances: self.instances().into(),
            breaker_open: self.probe_at.is_some(),
        }
    }
}

/// A token bucket, kept as the time at which it was last empty.
#[derive(Clone, Copy, Debug)]
struct Bucket {
    empty_at: Time,
}

impl Bucket {
    /// It holds a tenth of a second's tokens, or one, so that no second sees much over the rate.
    const DEPTH: Duration = Duration::from_millis(100);

    /// When the next token was or will be ready.
    fn next_token(self, interval: Duration, now: Time) -> Time {
        self.empty_at.max(now - Self::DEPTH.max(interval)) + interval
    }
}
