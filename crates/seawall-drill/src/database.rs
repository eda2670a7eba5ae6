//! The origin: a model of a database, which also knows the truth and logs every query.

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::{collections::HashMap, io, sync::Arc, time::Duration};
use tokio::{
    sync::{Semaphore, oneshot},
    time::{Instant, sleep, timeout},
};

/// Queries past this many wait for a connection.
pub(crate) const CONNECTIONS: usize = 100;
/// With more queries than this running, each slows down in proportion.
pub(crate) const FULL_SPEED: usize = 32;
/// How long a query waits for a connection before it fails.
pub(crate) const POOL_TIMEOUT: Duration = Duration::from_secs(2);

/// A row. Its id is below [`Model::rows`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Product {
    pub(crate) id: u64,
    /// How often the price had been changed when the row was read.
    pub(crate) price: usize,
    description: String,
}

/// A database's size and speed.
#[derive(Clone, Copy, Debug)]
pub struct Model {
    /// The ids below this exist.
    pub rows: u64,
    /// About the size of a row.
    pub row_bytes: usize,
    /// What a query for one key takes on an idle database.
    pub latency: Duration,
    /// What each further key in a query adds, as a share of `latency`.
    pub key_cost: f64,
}

/// One query, from when it was sent.
#[derive(Clone, Copy, Debug)]
pub struct Query {
    /// When it was sent.
    pub sent: Instant,
    /// How many were then in progress, with itself and those that wait for a connection.
    pub at_once: usize,
}

/// A table of products behind a pool of connections.
#[derive(Debug)]
pub struct Database {
    model: Model,
    pool: Semaphore,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    slowdown: f64,
    down: bool,
    in_progress: usize,
    log: Vec<Query>,
    /// The work done, as the time that it would have taken at full speed.
    work: Duration,
    changes: HashMap<u64, Vec<Change>>,
    stalls: HashMap<u64, (Duration, oneshot::Sender<()>)>,
}

#[derive(Debug)]
struct Change {
    committed: Instant,
    /// When it reaches the replica that queries read.
    visible: Instant,
}

impl Database {
    /// A healthy database in which no price has changed.
    pub fn new(model: Model) -> Arc<Self> {
        Arc::new(Self {
            model,
            pool: Semaphore::new(CONNECTIONS),
            state: Mutex::new(State {
                slowdown: 1.0,
                ..State::default()
            }),
        })
    }

    /// `SELECT * FROM products WHERE id IN (...)`. It sees the rows as they are when it starts.
    pub async fn select(&self, ids: &[u64]) -> io::Result<Vec<Product>> {
        let _in_progress = self.log_query();
        let _connection = timeout(POOL_TIMEOUT, self.pool.acquire()).await?;
        let existing = ids.iter().filter(|&&id| self.has(id));
        let rows = existing.map(|&id| self.read(id)).collect();
        let further_keys = ids.len().saturating_sub(1) as f64;
        let took = self.run(1.0 + self.model.key_cost * further_keys)?;
        sleep(took + self.take_stall(ids)).await;
        Ok(rows)
    }

    /// `SELECT id FROM products WHERE id > ? ORDER BY id LIMIT ?`, for a key filter.
    pub async fn page(&self, after: Option<u64>, limit: usize) -> io::Result<Vec<u64>> {
        let _in_progress = self.log_query();
        let _connection = timeout(POOL_TIMEOUT, self.pool.acquire()).await?;
        let took = self.run(1.0)?;
        if !took.is_zero() {
            sleep(took).await;
        }
        let first = after.map_or(0, |id| id + 1);
        Ok((first..self.model.rows).take(limit).collect())
    }

    fn log_query(&self) -> InProgress<'_> {
        let mut state = self.state.lock();
        state.in_progress += 1;
        let query = Query {
            sent: Instant::now(),
            at_once: state.in_progress,
        };
        state.log.push(query);
        InProgress(self)
    }

    fn read(&self, id: u64) -> Product {
        let (state, now) = (self.state.lock(), Instant::now());
        let changes = state.changes.get(&id).into_iter().flatten();
        Product {
            id,
            price: changes.take_while(|change| change.visible <= now).count(),
            description: "x".repeat(self.model.row_bytes),
        }
    }

    /// How long a query of this `size` takes if it starts now.
    fn run(&self, size: f64) -> io::Result<Duration> {
        let mut state = self.state.lock();
        if state.down {
            return Err(io::Error::other("the database is down"));
        }
        let work = self.model.latency.mul_f64(size * state.slowdown);
        state.work += work;
        let running = CONNECTIONS - self.pool.available_permits();
        Ok(work.mul_f64((running as f64 / FULL_SPEED as f64).max(1.0)))
    }

    fn take_stall(&self, ids: &[u64]) -> Duration {
        let stalls = &mut self.state.lock().stalls;
        let begin = |(stall, begun): (Duration, oneshot::Sender<()>)| {
            begun.send(()).ok();
            stall
        };
        let due = ids.iter().filter_map(|id| stalls.remove(id));
        due.map(begin).max().unwrap_or_default()
    }

    /// Holds up the answer of the next query for `id`. The receiver ends once that query has read.
    pub fn stall(&self, id: u64, stall: Duration) -> oneshot::Receiver<()> {
        let (begun, receiver) = oneshot::channel();
        self.state.lock().stalls.insert(id, (stall, begun));
        receiver
    }

    /// Commits a new price, which queries see after `lag`. It takes no connection.
    pub fn change_price(&self, id: u64, lag: Duration) {
        let committed = Instant::now();
        let change = Change {
            committed,
            visible: committed + lag,
        };
        self.state
            .lock()
            .changes
            .entry(id)
            .or_default()
            .push(change);
    }

    /// Multiplies the time that queries take from now on.
    pub fn set_slowdown(&self, factor: f64) {
        self.state.lock().slowdown = factor;
    }

    /// Fails every query from now on.
    pub fn go_down(&self) {
        self.state.lock().down = true;
    }

    /// Whether the row exists.
    pub fn has(&self, id: u64) -> bool {
        id < self.model.rows
    }

    /// When a commit made `row` out of date, if one has.
    pub fn outdated_since(&self, row: &Product) -> Option<Instant> {
        Some(
            self.state
                .lock()
                .changes
                .get(&row.id)?
                .get(row.price)?
                .committed,
        )
    }

    /// The queries sent since `start`, in order.
    pub fn queries_since(&self, start: Instant) -> Vec<Query> {
        let log = &self.state.lock().log;
        log[log.partition_point(|query| query.sent < start)..].to_vec()
    }

    /// How long the work done so far would take at full capacity.
    pub(crate) fn busy_time(&self) -> Duration {
        self.state.lock().work / FULL_SPEED as u32
    }
}

struct InProgress<'a>(&'a Database);

impl Drop for InProgress<'_> {
    fn drop(&mut self) {
        self.0.state.lock().in_progress -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures_util::future::join_all;

    const MS: Duration = Duration::from_millis(1);

    fn database() -> Arc<Database> {
        Database::new(Model {
            rows: 1000,
            row_bytes: 0,
            latency: 20 * MS,
            key_cost: 0.01,
        })
    }

    #[tokio::test(start_paused = true)]
    async fn a_batch_costs_more_than_one_key_and_leaves_out_absent_rows() {
        let (database, start) = (database(), Instant::now());
        let rows = database.select(&Vec::from_iter(950..1051)).await.unwrap();
        assert_eq!((rows.len(), start.elapsed()), (50, 40 * MS));
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_is_served_at_capacity_until_the_pool_times_out() {
        let (database, start) = (database(), Instant::now());
        let queries = (0..5000).map(|_| database.select(&[1]));
        let answered = join_all(queries).await.iter().flatten().count();
        // Two seconds at 1,600 a second, and those that were running when the time ran out.
        assert!((3100..=3400).contains(&answered), "{answered}");
        assert_eq!(database.queries_since(start).last().unwrap().at_once, 5000);
    }

    #[tokio::test(start_paused = true)]
    async fn a_lagging_replica_returns_a_row_that_is_out_of_date() {
        let (database, start) = (database(), Instant::now());
        database.change_price(1, 500 * MS);
        let outdated = async || database.outdated_since(&database.select(&[1]).await.unwrap()[0]);
        assert_eq!(outdated().await, Some(start));
        sleep(500 * MS).await;
        assert_eq!(outdated().await, None);
    }
}
