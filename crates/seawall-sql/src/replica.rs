//! Whether a replica is recent enough to load from.
//!
//! A replica's own figure for its lag cannot be trusted: it is zero when the link is cut, and grows
//! while the primary is idle. So the primary's position is noted now and then, and the replica is
//! asked whether it has reached it. If so, it has every commit made before the note was taken.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::dialect::ReplicationQueries;
use crate::driver::Param;
use crate::error::{ErrorKind, Result};
use crate::pool::Pool;

/// A healthy replica is confirmed at most two periods late, which leaves half of `settle` spare.
const PERIODS_PER_SETTLE: u32 = 4;
const SHORTEST_PERIOD: Duration = Duration::from_millis(20);
const LONGEST_PERIOD: Duration = Duration::from_millis(250);
/// A replica further behind than this many notes is judged by the newest ones alone.
const MOST_NOTES: usize = 64;
/// How long `check` gives a replica to catch up.
const CHECK_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Replica {
    pub(crate) pool: Pool,
    primary: Pool,
    queries: ReplicationQueries,
    state: Mutex<State>,
}

struct State {
    /// The replica has every commit made before this.
    complete_until: Option<Instant>,
    /// The time between notes; `None` once closed.
    period: Option<Duration>,
}

/// The primary's position, at some moment after `taken`.
struct Note {
    taken: Instant,
    database: String,
    position: String,
}

impl Replica {
    /// Measures the replica in the background until it is closed or dropped.
    pub(crate) fn watch(primary: Pool, pool: Pool) -> Result<Arc<Replica>> {
        let (Some(queries), Some(other)) =
            (primary.dialect.replication(), pool.dialect.replication())
        else {
            return Err(ErrorKind::Url.because("SQLite has no replicas: leave read_url out"));
        };
        if queries.position != other.position {
            return Err(ErrorKind::Url.because("url and read_url are different kinds of database"));
        }
        let state = Mutex::new(State {
            complete_until: None,
            period: Some(LONGEST_PERIOD),
        });
        let replica = Arc::new(Replica {
            pool,
            primary,
            queries,
            state,
        });
        tokio::spawn(keep_measuring(Arc::downgrade(&replica)));
        Ok(replica)
    }

    /// Measures often enough from now on for a cache with this `settle`.
    pub(crate) fn serve(&self, settle: Duration) {
        if !settle.is_zero() {
            let needed = SHORTEST_PERIOD.max(settle / PERIODS_PER_SETTLE);
            let period = &mut self.state.lock().period;
            *period = period.map(|period| period.min(needed));
        }
    }

    /// Whether it has every commit that is older than `settle`. Younger ones are covered by holds.
    pub(crate) fn is_within(&self, settle: Duration) -> bool {
        self.state
            .lock()
            .complete_until
            .is_some_and(|until| until.elapsed() < settle)
    }

    /// Sends loads to the primary until the next measurement succeeds.
    pub(crate) fn distrust(&self) {
        self.state.lock().complete_until = None;
    }

    pub(crate) async fn check(&self) -> Result<()> {
        let note = self.note().await?;
        while !self.has_reached(&note).await? {
            if note.taken.elapsed() > CHECK_PATIENCE {
                return Err(ErrorKind::Timeout.because(format_args!(
                    "read_url is more than {CHECK_PATIENCE:?} behind url, or does not follow it"
                )));
            }
            tokio::time::sleep(SHORTEST_PERIOD).await;
        }
        Ok(())
    }

    pub(crate) async fn close(&self) {
        self.state.lock().period = None;
        self.pool.close().await;
    }

    async fn note(&self) -> Result<Note> {
        let taken = Instant::now();
        let [database, position] = self
            .primary
            .texts(self.queries.position.clone(), &[])
            .await?;
        if position.is_empty() {
            let needs = self.queries.needs;
            return Err(
                ErrorKind::Url.because(format_args!("measuring read_url's lag needs {needs}"))
            );
        }
        Ok(Note {
            taken,
            database,
            position,
        })
    }

    async fn has_reached(&self, note: &Note) -> Result<bool> {
        let position = [Param::Text(note.position.clone())];
        let [database, reached] = self
            .pool
            .texts(self.queries.reached.clone(), &position)
            .await?;
        if database != note.database {
            return Err(ErrorKind::Url.because("read_url is not a replica of url's database"));
        }
        Ok(reached == "1")
    }

    /// Takes a note, and strikes off those that the replica has reached.
    async fn measure(&self, notes: &mut VecDeque<Note>) -> Result<()> {
        if notes.len() == MOST_NOTES {
            notes.pop_front();
        }
        notes.push_back(self.note().await?);
        while let Some(note) = notes.front()
            && self.has_reached(note).await?
        {
            self.state.lock().complete_until = notes.pop_front().map(|note| note.taken);
        }
        Ok(())
    }
}

async fn keep_measuring(replica: Weak<Replica>) {
    let mut notes = VecDeque::new();
    let mut failing = false;
    while let Some(replica) = replica.upgrade() {
        let measured = replica.measure(&mut notes).await;
        let Some(period) = replica.state.lock().period else {
            return;
        };
        match &measured {
            Err(error) if !failing => tracing::warn!(%error, "loads use the primary, not read_url"),
            Ok(()) if failing => tracing::info!("read_url's lag is known again"),
            _ => {}
        }
        failing = measured.is_err();
        drop(replica);
        tokio::time::sleep(period).await;
    }
}
