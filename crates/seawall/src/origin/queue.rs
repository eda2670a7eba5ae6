//! Gathers one cache's misses into batches, and sends each off when it is due and has a permit.

use super::{Class, Lane, Origin, Permit, QUERY};
use crate::{
    Error,
    clock::{Clock, Time},
};
use parking_lot::Mutex;
use std::{
    collections::VecDeque,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

/// The longest that a part-full batch waits for company while another query runs.
const LINGER: Duration = Duration::from_millis(20);
/// The same in the slow lane, where it waits even if the origin is idle.
const SLOW_LINGER: Duration = Duration::from_millis(150);
/// The least time between part-full batches while Redis shields nothing.
const PACE: Duration = Duration::from_millis(50);

/// One key that waits for the origin.
pub(crate) trait Job: Sized + Send + 'static {
    /// When its readers stop waiting.
    fn deadline(&self) -> Time;
    /// Whether a reader waits for it. If not, it is a refresh ahead of time.
    fn awaited(&self) -> bool;
    /// Whether it is here because Redis is away, or has just come back without its records.
    fn paced(&self) -> bool;
    fn refuse(self, error: Error);
    fn run(batch: Vec<Self>, permit: Permit) -> impl Future<Output = ()> + Send;
}

pub(crate) struct Queue<J> {
    origin: Origin,
    clock: Clock,
    class: Class,
    batch_size: usize,
    /// Whether some loader has had to wait for this cache.
    may_borrow: AtomicBool,
    state: Mutex<State<J>>,
}

struct Waiting<J> {
    job: J,
    since: Time,
    /// Past this, a query could no longer answer in time.
    expires: Time,
}

struct State<J> {
    waiting: VecDeque<Waiting<J>>,
    /// Invariant: true while `waiting` is not empty. The task ends when there is nothing to do.
    dispatching: bool,
    last_departure: Time,
}

impl<J: Job> Queue<J> {
    pub fn new(origin: &Origin, clock: &Clock, lane: Lane, single_key: bool) -> Arc<Self> {
        let (batch_size, cost) = if single_key {
            (1, origin.0.single_cost)
        } else {
            (origin.0.batch_size, QUERY)
        };
        let state = Mutex::new(State {
            waiting: VecDeque::new(),
            dispatching: false,
            last_departure: Time::LONG_AGO,
        });
        Arc::new(Self {
            origin: origin.clone(),
            clock: clock.clone(),
            class: Class { lane, cost },
            batch_size,
            may_borrow: AtomicBool::new(false),
            state,
        })
    }

    /// Lets its batches leave on the permits that waiting loaders have lent.
    pub fn let_borrow(&self) {
        if !self.may_borrow.swap(true, SeqCst) {
            self.origin.0.changed.notify_waiters();
        }
    }

    pub fn batch_size(&self) -> usize {
        self.batch_size
    }

    /// A permit like those of its batches, for a query that does not go through it.
    pub async fn permit(&self) -> crate::Result<Permit> {
        self.origin.permit(self.class, &self.clock).await
    }

    /// How many keys keep half of this process's permits busy, and leave most of the queue free.
    pub fn half_load(&self) -> usize {
        let stats = self.origin.stats();
        let queries = (stats.max_queries * u64::from(QUERY / self.class.cost)).div_ceil(2);
        (self.batch_size * queries as usize).min(stats.queue.div_ceil(4) as usize)
    }

    /// Queues `jobs` in one step, so that they can share a query. Refuses at once those that the
    /// budget has no room or time for.
    pub fn push(self: &Arc<Self>, jobs: Vec<J>) {
        if jobs.is_empty() {
            return;
        }
        let now = self.clock.now();
        let mut refused = Vec::new();
        let mut state = self.state.lock();
        let mut budget = self.origin.0.budget.lock();
        let was_full = state.waiting.len() >= self.batch_size;
        for job in jobs {
            // Even a query that is slower than the deadline is worth sending, for later readers.
            let left = job.deadline() - now;
            let patience = left - budget.latency.min(left / 2);
            let ahead = (state.waiting.len() / self.batch_size) as u32;
            match budget.admit(self.class, job.awaited(), ahead, patience, now) {
                Ok(()) => state.waiting.push_back(Waiting {
                    job,
                    since: now,
                    expires: now + patience,
                }),
                Err(error) => refused.push((job, error)),
            }
        }
        budget.refused += refused.len() as u64;
        let start = !state.waiting.is_empty() && !std::mem::replace(&mut state.dispatching, true);
        let filled = !was_full && state.waiting.len() >= self.batch_size;
        drop((budget, state));

        if start {
            tokio::spawn(self.clone().dispatch());
        } else if filled {
            self.origin.0.changed.notify_waiters();
        }
        refused
            .into_iter()
            .for_each(|(job, error)| job.refuse(error));
    }

    async fn dispatch(self: Arc<Self>) {
        // Lets in the readers whose misses came back in the same reply from Redis.
        tokio::task::yield_now().await;
        loop {
            let changed = pin!(self.origin.0.changed.notified());
            let Some(due) = self.due() else { return };
            if self.clock.now() < due {
                self.clock.before(due, changed).await;
            } else {
                self.depart().await;
            }
        }
    }

    /// When the next batch should leave; `None`, and the dispatcher's end, if there is none.
    fn due(&self) -> Option<Time> {
        let mut state = self.state.lock();
        let Some(first) = state.waiting.front() else {
            state.dispatching = false;
            return None;
        };
        if state.waiting.len() >= self.batch_size {
            return Some(Time::LONG_AGO);
        }
        let budget = self.origin.0.budget.lock();
        let due = match self.class.lane {
            Lane::Slow => first.since + SLOW_LINGER,
            Lane::Fast if first.job.paced() => state.last_departure + PACE,
            Lane::Fast if budget.running == 0 => Time::LONG_AGO,
            Lane::Fast => first.since + budget.latency.min(LINGER),
        };
        // A short deadline is not spent on waiting for company.
        Some(due.min(first.since + (first.expires - first.since) / 2))
    }

    /// Waits for a permit, refusing keys as they run out of time, and starts a batch with it.
    async fn depart(&self) {
        let (origin, class, clock) = (&self.origin, self.class, &self.clock);
        let mut permit = pin!(async {
            tokio::select! {
                biased;
                permit = origin.permit(class, clock) => permit,
                permit = origin.borrowed_permit(class, &self.may_borrow, clock) => permit,
            }
        });
        let permit = loop {
            let Some(expires) = self.state.lock().waiting.front().map(|first| first.expires) else {
                return;
            };
            if let Some(permit) = self.clock.before(expires, &mut permit).await {
                break permit;
            }
            let now = self.clock.now();
            let late = self
                .state
                .lock()
                .waiting
                .iter()
                .take_while(|job| job.expires <= now)
                .count();
            self.refuse(
                late,
                &Error::overloaded("the origin had no room for this key within the deadline"),
            );
        };
        match permit {
            Ok(permit) => {
                self.note_departure();
                tokio::spawn(J::run(self.take(self.batch_size), permit));
            }
            Err(error) => self.refuse(usize::MAX, &error),
        }
    }

    fn note_departure(&self) {
        let (mut state, now) = (self.state.lock(), self.clock.now());
        state.last_departure = now;
        if let Some(first) = state.waiting.front() {
            let mut budget = self.origin.0.budget.lock();
            budget.waits.record(now - first.since, 1);
        }
    }

    fn take(&self, most: usize) -> Vec<J> {
        let mut state = self.state.lock();
        let count = most.min(state.waiting.len());
        self.origin.0.budget.lock().queued -= count;
        state
            .waiting
            .drain(..count)
            .map(|waiting| waiting.job)
            .collect()
    }

    fn refuse(&self, most: usize, error: &Error) {
        let jobs = self.take(most);
        self.origin.0.budget.lock().refused += jobs.len() as u64;
        jobs.into_iter().for_each(|job| job.refuse(error.clone()));
    }
}
