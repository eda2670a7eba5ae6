//! The user's way to a counter's counts, within the origin's budget.

use super::Tally;
use crate::{
    BoxError, Error, Key, Result, Rows, Seawall,
    clock::Clock,
    loader::guarded,
    origin::{Permit, Questions},
};
use futures_util::future::BoxFuture;
use std::{collections::HashMap, fmt, sync::Arc, time::Duration};

/// Keys in one transaction.
pub(super) const MOST_KEYS: usize = 10_000;
/// A flush that takes longer is dropped, so that one that never ends cannot stop the counter.
const ABANDON_AFTER: Duration = Duration::from_secs(60);

/// Increments to apply in one transaction.
#[derive(Clone, Debug)]
pub struct Flush<K> {
    /// What to add to each key. Never empty, and no key twice.
    pub deltas: Vec<(K, i64)>,
    /// Set if this flush may be sent more than once, which is so of all that gathered in Redis.
    pub id: Option<FlushId>,
}

/// Makes a [`Flush`] safe to repeat. Keep the highest `number` of each `stream` in the database, and
/// raise it in the flush's transaction. If it is that high already, add nothing, and return the
/// counts as they are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FlushId {
    /// 32 hexadecimal digits. A new stream starts when Redis fails over or restarts.
    pub stream: String,
    /// From 1, rising within a stream.
    pub number: i64,
}

/// A flush's error that is known to have left the database unchanged. Its increments then fail with
/// the kind `Origin`, not `Unknown`, and can be sent again.
#[derive(Debug)]
pub struct RolledBack(pub BoxError);

impl fmt::Display for RolledBack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for RolledBack {}

type Apply<K> =
    Box<dyn Fn(Flush<K>) -> BoxFuture<'static, Result<Rows<K, i64>, BoxError>> + Send + Sync>;

/// The new count of each key that exists, or why the origin refused to change it.
pub(super) type Applied<K> = HashMap<K, Result<i64>>;

pub(super) struct Ledger<K> {
    pub counts: Questions<K, i64>,
    pub apply: Apply<K>,
    pub tally: Arc<Tally>,
    pub clock: Clock,
    pub deadline: Duration,
    pub flush_every: Duration,
    /// Keeps the connections open for as long as the counter is in use.
    pub wall: Seawall,
}

impl<K: Key> Ledger<K> {
    pub async fn count(&self, key: &K) -> Result<Option<i64>> {
        Ok(self.counts.ask(key).await?.map(|count| *count))
    }

    pub async fn permit(&self) -> Result<Permit> {
        let origin = &self.tally.origin;
        origin.write_permit(&self.clock, self.deadline).await
    }

    pub async fn apply(&self, permit: Permit, flush: Flush<K>) -> Result<Applied<K>> {
        let call = guarded(async { Ok((self.apply)(flush).await) });
        let call = async {
            let until = self.clock.now() + ABANDON_AFTER;
            match self.clock.before(until, call).await {
                Some(Ok(Ok(rows))) => Ok(rows),
                Some(Ok(Err(error))) => Err(match error.downcast::<RolledBack>() {
                    Ok(certain) => Error::origin(certain.0),
                    Err(error) => Error::unknown(error),
                }),
                Some(Err(panic)) => Err(Error::unknown(panic)),
                None => Err(Error::unknown(format!("it took over {ABANDON_AFTER:?}"))),
            }
        };
        let rows = permit.write(&self.clock, call).await;
        let rows = rows.inspect_err(|_| self.tally.failed_flushes.add(1))?;
        self.tally.flushes.add(1);
        let applied = |(key, count): (K, Result<_, _>)| (key, count.map_err(Error::origin));
        Ok(rows.into_iter().map(applied).collect())
    }
}
