//! The origin's budget, shared by the caches on one database.

mod budget;
mod builder;
mod loan;
mod questions;
mod queue;
mod write;

pub(crate) use budget::{Class, Lane, Outcome, QUERY};
pub use builder::OriginBuilder;
pub(crate) use loan::Loan;
pub(crate) use questions::Questions;
pub(crate) use queue::{Job, Queue};
pub(crate) use write::no_room_to_write;

use crate::{
    Event, Result,
    clock::{Clock, Time},
    event::Audience,
    stats::OriginStats,
};
use budget::{Budget, Denied};
use parking_lot::Mutex;
use std::{
    fmt,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};
use tokio::sync::Notify;

/// The budget of one database: how many queries may run, how fast they may start, and how many keys
/// may wait. Give the same `Origin` to every cache on that database; caches that name none share
/// their [`Seawall`](crate::Seawall)'s, which has the defaults.
///
/// A loader may read another cache. While it waits for that, in its own task, it lends its place in
/// the budget to the load that it waits for.
#[derive(Clone)]
pub struct Origin(Arc<Shared>);

struct Shared {
    name: String,
    audience: Audience,
    batch_size: usize,
    /// What a query for one key costs, in quarters.
    single_cost: u32,
    budget: Mutex<Budget>,
    /// A permit came back, or something else changed that a waiter depends on.
    changed: Notify,
    /// One per lane. They are fair, so no cache starves another.
    turnstiles: [tokio::sync::Mutex<()>; 2],
}

impl Origin {
    /// Starts from the defaults. Processes that use the same `name` share the fleet's limits.
    pub fn builder(name: impl Into<String>) -> OriginBuilder {
        OriginBuilder::new(name.into())
    }

    /// How full the budget is.
    pub fn stats(&self) -> OriginStats {
        self.0.budget.lock().stats(&self.0.name)
    }

    pub(crate) fn audience(&self) -> &Audience {
        &self.0.audience
    }

    pub(crate) fn name(&self) -> &str {
        &self.0.name
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn set_instances_seen(&self, instances: u32) {
        self.0.budget.lock().instances_seen = instances.max(1);
        self.0.changed.notify_waiters();
    }

    /// Tells the breaker how a query that `began` then has ended.
    pub(crate) fn report(&self, outcome: Outcome, began: Time, now: Time) {
        if self.0.budget.lock().report(outcome, now - began, now) {
            tracing::warn!(
                origin = self.0.name,
                "the origin keeps failing; loads are refused until it answers"
            );
            self.0.audience.tell(|| Event::BreakerOpened {
                origin: self.0.name.clone(),
            });
            self.0.changed.notify_waiters();
        }
    }

    /// Waits for a permit. Fails only if the breaker is open.
    pub(crate) async fn permit(&self, class: Class, clock: &Clock) -> Result<Permit> {
        let _waiting = (class.lane == Lane::Fast).then(|| FastWaiter::new(self));
        let _turn = self.0.turnstiles[class.lane as usize].lock().await;
        self.take_permit(class, false, clock).await
    }

    /// The same, out of turn, from what is lent while `may_borrow`.
    async fn borrowed_permit(
        &self,
        class: Class,
        may_borrow: &AtomicBool,
        clock: &Clock,
    ) -> Result<Permit> {
        self.until(|budget| budget.lent > 0 && may_borrow.load(SeqCst))
            .await;
        self.take_permit(class, true, clock).await
    }

    /// Runs `done` at each change of the budget, until it says so.
    async fn until(&self, mut done: impl FnMut(&mut Budget) -> bool) {
        loop {
            let changed = self.0.changed.notified();
            if done(&mut self.0.budget.lock()) {
                return;
            }
            changed.await;
        }
    }

    async fn take_permit(&self, class: Class, borrow: bool, clock: &Clock) -> Result<Permit> {
        loop {
            let changed = pin!(self.0.changed.notified());
            let taken = self.0.budget.lock().take_permit(class, borrow, clock.now());
            match taken {
                Ok(()) => {
                    return Ok(Permit {
                        origin: self.clone(),
                        class,
                        queried: false,
                    });
                }
                Err(Denied::Refused(error)) => return Err(error),
                Err(Denied::Until(time)) => drop(clock.before(time, changed).await),
                Err(Denied::Busy) => changed.await,
            }
        }
    }
}

impl fmt::Debug for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Origin").field(&self.0.name).finish()
    }
}

struct FastWaiter<'a>(&'a Origin);

impl<'a> FastWaiter<'a> {
    fn new(origin: &'a Origin) -> Self {
        origin.0.budget.lock().fast_waiting += 1;
        Self(origin)
    }
}

impl Drop for FastWaiter<'_> {
    fn drop(&mut self) {
        self.0.0.budget.lock().fast_waiting -= 1;
        self.0.0.changed.notify_waiters();
    }
}

/// The right to have one query in progress.
pub(crate) struct Permit {
    origin: Origin,
    class: Class,
    queried: bool,
}

impl Permit {
    /// Call before each query. The first is paid for; any more wait for the rate.
    pub async fn begin_query(&mut self, clock: &Clock) {
        let budget = &self.origin.0.budget;
        let take_token = || budget.lock().take_token(self.class.lane, clock.now());
        if std::mem::replace(&mut self.queried, true) {
            while let Err(later) = take_token() {
                clock.sleep_until(later).await;
            }
        }
        budget.lock().queries += 1;
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.origin
            .0
            .budget
            .lock()
            .return_permit(self.class, self.queried);
        self.origin.0.changed.notify_waiters();
    }
}
