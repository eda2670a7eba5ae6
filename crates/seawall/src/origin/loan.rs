//! A loader that waits for another cache lends its permit, or the two would wait for each other.
//!
//! ```text
//! querying -- waits for a cache --> lent -- has its answer --> recalled -- there is room --> querying
//! ```
//!
//! Only caches that loaders wait for may borrow. So a loan starts no further outer loader, which
//! might hold a connection or have a query running beside its wait.

use super::{Class, Origin, Permit, budget::Budget};
use parking_lot::Mutex;
use std::sync::Arc;

tokio::task_local! {
    static LENDER: Arc<Lender>;
}

/// One call of a loader, which may wait for several keys at once.
struct Lender {
    origin: Origin,
    class: Class,
    /// Its loans by [`Stage`]. Locked after the budget.
    loans: Mutex<[u32; 2]>,
}

#[derive(Clone, Copy)]
enum Stage {
    Lent,
    Recalled,
}

/// One wait of a loader. Dropping it takes the permit back at once, room or not.
pub(crate) struct Loan {
    lender: Arc<Lender>,
    stage: Option<Stage>,
}

impl Permit {
    /// Runs a loader, whose reads can then find this permit.
    pub fn lendable_in<F: Future>(&self, loader: F) -> impl Future<Output = F::Output> + use<F> {
        let lender = Lender {
            origin: self.origin.clone(),
            class: self.class,
            loans: Mutex::default(),
        };
        LENDER.scope(Arc::new(lender), loader)
    }
}

impl Loan {
    /// `None` outside a loader.
    pub fn of_this_task() -> Option<Self> {
        let lender = LENDER.try_with(Arc::clone).ok()?;
        let mut loan = Self {
            lender,
            stage: None,
        };
        loan.enter(Some(Stage::Lent));
        Some(loan)
    }

    /// Waits until the loader may query again. If it has other waits, the last of them does that.
    pub async fn recall(mut self) {
        self.enter(Some(Stage::Recalled));
        let lender = self.lender.clone();
        let resumed = |budget: &mut Budget| {
            let last = lender.loans.lock().iter().sum::<u32>() == 1;
            let resumes = !last || budget.has_room(lender.class, budget.idle);
            if resumes {
                self.enter_in(budget, None);
            }
            resumes
        };
        lender.origin.until(resumed).await;
    }

    fn enter(&mut self, stage: Option<Stage>) {
        let origin = self.lender.origin.clone();
        self.enter_in(&mut origin.0.budget.lock(), stage);
        origin.0.changed.notify_waiters();
    }

    /// Invariant: a lender's permit is in `idle` while it has any loan, and in `lent` while one of
    /// them is [`Stage::Lent`].
    fn enter_in(&mut self, budget: &mut Budget, stage: Option<Stage>) {
        let (mut loans, cost) = (self.lender.loans.lock(), self.lender.class.cost);
        let shares = |[lent, recalled]: [u32; 2]| [lent + recalled, lent].map(|n| n.min(1) * cost);
        let before = shares(*loans);
        if let Some(left) = std::mem::replace(&mut self.stage, stage) {
            loans[left as usize] -= 1;
        }
        if let Some(entered) = stage {
            loans[entered as usize] += 1;
        }
        let after = shares(*loans);
        budget.idle = budget.idle + after[0] - before[0];
        budget.lent = budget.lent + after[1] - before[1];
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if self.stage.is_some() {
            self.enter(None);
        }
    }
}
