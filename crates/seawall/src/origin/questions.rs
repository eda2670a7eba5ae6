//! Uncached reads of the origin, merged and batched like misses.

use super::{Job, Lane, Origin, Outcome, Permit, Queue};
use crate::{
    BoxError, Error, ErrorKind, Key, Result, Rows,
    clock::{Clock, Time},
    loader::{Row, guarded, match_rows},
};
use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use std::{collections::HashMap, sync::Arc, time::Duration};
use tokio::sync::SetOnce;

/// A query keeps its permit long after its readers have gone, since the origin may still be at work.
const ABANDON_AFTER: Duration = Duration::from_secs(100);

type Query<K, T> =
    Box<dyn Fn(Vec<K>) -> BoxFuture<'static, Result<Rows<K, T>, BoxError>> + Send + Sync>;

/// Answers each question from a query that starts after it was asked.
pub(crate) struct Questions<K, T> {
    queue: Arc<Queue<Question<K, T>>>,
    desk: Arc<Desk<K, T>>,
    deadline: Duration,
}

struct Desk<K, T> {
    origin: Origin,
    clock: Clock,
    query: Query<K, T>,
    /// Invariant: the query of a key in here has not started, so a new question may share it.
    unsent: Mutex<HashMap<K, Arc<SetOnce<Row<T>>>>>,
}

struct Question<K, T> {
    desk: Arc<Desk<K, T>>,
    key: K,
    deadline: Time,
    answer: Arc<SetOnce<Row<T>>>,
}

impl<K: Key, T: Send + Sync + 'static> Questions<K, T> {
    pub fn new<F, E>(
        origin: &Origin,
        clock: &Clock,
        deadline: Duration,
        query: impl Fn(Vec<K>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Rows<K, T>, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let desk = Desk {
            origin: origin.clone(),
            clock: clock.clone(),
            query: Box::new(move |keys| query(keys).map(|rows| rows.map_err(Into::into)).boxed()),
            unsent: Mutex::default(),
        };
        Self {
            queue: Queue::new(origin, clock, Lane::Fast, false),
            desk: Arc::new(desk),
            deadline,
        }
    }

    pub async fn ask(&self, key: &K) -> Row<T> {
        let (desk, mut questions) = (&self.desk, Vec::new());
        let deadline = desk.clock.now() + self.deadline;
        let new = || {
            let answer = Arc::new(SetOnce::new());
            questions.push(Question {
                desk: desk.clone(),
                key: key.clone(),
                deadline,
                answer: answer.clone(),
            });
            answer
        };
        let answer = (desk.unsent.lock().entry(key.clone()))
            .or_insert_with(new)
            .clone();
        self.queue.push(questions);
        match desk.clock.before(deadline, answer.wait()).await {
            Some(answer) => answer.clone(),
            None => Err(late(self.deadline)),
        }
    }
}

fn late(limit: Duration) -> Error {
    let message = format!("the origin did not answer within {limit:?}");
    Error::new(ErrorKind::Timeout, message)
}

impl<K: Key, T> Desk<K, T> {
    fn close(&self, keys: &[K]) {
        let mut unsent = self.unsent.lock();
        keys.iter().for_each(|key| _ = unsent.remove(key));
    }
}

impl<K: Key, T: Send + Sync + 'static> Job for Question<K, T> {
    fn deadline(&self) -> Time {
        self.deadline
    }

    fn awaited(&self) -> bool {
        true
    }

    fn paced(&self) -> bool {
        false
    }

    fn refuse(self, error: Error) {
        self.desk.close(&[self.key]);
        self.answer.set(Err(error)).ok();
    }

    async fn run(batch: Vec<Self>, mut permit: Permit) {
        let Some(Self { desk, .. }) = batch.first() else {
            return;
        };
        let keys: Vec<_> = batch.iter().map(|it| it.key.clone()).collect();
        let (clock, began) = (&desk.clock, desk.clock.now());
        permit.begin_query(clock).await;
        desk.close(&keys);
        let query = guarded(async { (desk.query)(keys.clone()).await });
        let found = clock.before(began + ABANDON_AFTER, query).await;
        let (outcome, rows) = match found.unwrap_or_else(|| Err(late(ABANDON_AFTER))) {
            Ok(found) => (Outcome::Answered, match_rows(keys.iter(), found).rows),
            Err(error) => (Outcome::Failed, vec![Err(error); keys.len()]),
        };
        desk.origin.report(outcome, began, clock.now());
        for (question, row) in batch.iter().zip(rows) {
            question.answer.set(row).ok();
        }
    }
}
