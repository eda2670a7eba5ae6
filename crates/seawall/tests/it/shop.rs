//! The fixture: a table of prices whose queries a test can count, stall and fail, and a fleet.

use parking_lot::Mutex;
use seawall::{Cache, CacheBuilder, Seawall, SeawallBuilder, testing::Clock};
use seawall_rig::Redis;
use std::{collections::HashMap, sync::Arc, time::Duration};
use tokio::sync::oneshot;

/// Longer than any test, on however busy a machine: only the test's clock gets there.
pub const LONG: Duration = Duration::from_secs(600);

pub type Prices = Cache<u32, u32>;

#[derive(Clone, Default)]
pub struct Shop(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    prices: HashMap<u32, u32>,
    queries: Vec<Vec<u32>>,
    down: bool,
    stall: Option<(oneshot::Sender<()>, oneshot::Receiver<()>)>,
}

/// A query that has read its rows and not yet returned them. Dropping it lets the query go.
pub struct Stall {
    reached: oneshot::Receiver<()>,
    _release: oneshot::Sender<()>,
}

impl Stall {
    pub async fn reached(&mut self) {
        (&mut self.reached).await.unwrap();
    }
}

impl Shop {
    /// Each of `ids` costs ten times its id.
    pub fn with(ids: impl IntoIterator<Item = u32>) -> Self {
        let shop = Self::default();
        ids.into_iter().for_each(|id| shop.set(id, id * 10));
        shop
    }

    pub fn set(&self, id: u32, price: u32) {
        self.0.lock().prices.insert(id, price);
    }

    pub fn remove(&self, id: u32) {
        self.0.lock().prices.remove(&id);
    }

    /// A page of keys, for a filter.
    pub fn ids(&self, after: Option<u32>, limit: usize) -> Vec<u32> {
        let mut ids: Vec<_> = self.0.lock().prices.keys().copied().collect();
        ids.retain(|id| Some(*id) > after);
        ids.sort_unstable();
        ids.truncate(limit);
        ids
    }

    /// While down, queries fail as they return.
    pub fn set_down(&self, down: bool) {
        self.0.lock().down = down;
    }

    /// The keys of each query so far.
    pub fn queries(&self) -> Vec<Vec<u32>> {
        self.0.lock().queries.clone()
    }

    pub fn stall_next_query(&self) -> Stall {
        let ((tell, reached), (_release, released)) = (oneshot::channel(), oneshot::channel());
        self.0.lock().stall = Some((tell, released));
        Stall { reached, _release }
    }

    pub async fn query(self, ids: Vec<u32>) -> Result<Vec<(u32, u32)>, &'static str> {
        let (rows, stall) = {
            let mut table = self.0.lock();
            let rows = ids
                .iter()
                .filter_map(|id| Some((*id, *table.prices.get(id)?)))
                .collect();
            table.queries.push(ids);
            (rows, table.stall.take())
        };
        if let Some((tell, released)) = stall {
            tell.send(()).ok();
            released.await.ok();
        }
        if self.0.lock().down {
            Err("the shop is down")
        } else {
            Ok(rows)
        }
    }

    pub fn finish(&self, builder: CacheBuilder<u32, u32>) -> Prices {
        let shop = self.clone();
        builder.load_many(move |ids| shop.clone().query(ids))
    }

    /// The cache `price`, on [`patient`] settings.
    pub fn cache(&self, wall: &Seawall) -> Prices {
        self.finish(patient(wall))
    }
}

/// Settings under which nothing ends because the machine is slow.
pub fn patient(wall: &Seawall) -> CacheBuilder<u32, u32> {
    let builder = wall
        .cache("price")
        .jitter(0.0)
        .ttl(LONG * 100)
        .local_ttl(LONG * 10)
        .absent_ttl(LONG * 10);
    builder
        .settle(LONG)
        .hold(LONG * 3)
        .lease(LONG)
        .deadline(LONG * 1000)
        .load_timeout(LONG * 1000)
}

/// A Redis, and a clock for the instances on it.
pub struct Fleet {
    pub redis: Redis,
    pub clock: Clock,
}

impl Fleet {
    pub async fn start() -> Self {
        Self {
            redis: Redis::start().await.unwrap(),
            clock: Clock::new(),
        }
    }

    pub fn builder(&self) -> SeawallBuilder {
        Seawall::builder()
            .redis(self.redis.url())
            .redis_timeout(LONG)
            .clock(self.clock.clone())
    }

    pub async fn instance(&self) -> Seawall {
        self.builder().connect().await.unwrap()
    }
}

/// An instance with no Redis.
pub async fn alone(clock: &Clock) -> Seawall {
    Seawall::builder()
        .clock(clock.clone())
        .connect()
        .await
        .unwrap()
}

pub async fn price(prices: &Prices, id: u32) -> Option<u32> {
    prices.get(&id).await.unwrap().map(|price| *price)
}
