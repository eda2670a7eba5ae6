//! A write's place in the budget.

use super::{Class, Lane, Origin, Outcome, Permit, QUERY};
use crate::{Error, Result, clock::Clock};
use std::time::Duration;

impl Origin {
    /// Waits up to `patience` for the right to run one transaction.
    pub(crate) async fn write_permit(&self, clock: &Clock, patience: Duration) -> Result<Permit> {
        let class = Class {
            lane: Lane::Fast,
            cost: QUERY,
        };
        let permit = clock.before(clock.now() + patience, self.permit(class, clock));
        permit.await.unwrap_or_else(|| Err(no_room_to_write()))
    }
}

impl Permit {
    /// Runs `write`, and gives the permit back.
    ///
    /// A write that fails or is slow says little about reads, so the breaker hears only of one that
    /// succeeds as its probe.
    pub async fn write<T, E>(
        mut self,
        clock: &Clock,
        write: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        self.begin_query(clock).await;
        let (began, result) = (clock.now(), self.lendable_in(write).await);
        if result.is_ok() && self.origin.stats().breaker_open {
            self.origin.report(Outcome::Answered, began, clock.now());
        }
        result
    }
}

pub(crate) fn no_room_to_write() -> Error {
    Error::overloaded("the origin had no room for this write within the deadline")
}
