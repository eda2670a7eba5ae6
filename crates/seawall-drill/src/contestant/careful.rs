//! The careful recipe: cache-aside with a `SET NX` lock and a double check, a null marker, jitter,
//! and a delayed double delete. Where seawall has a like setting, it takes seawall's default.

use super::{
    Answer, Delete, Instance,
    plain::{Plain, set},
};
use redis::{Cmd, ExistenceCheck, SetExpiry, SetOptions};
use seawall::{BoxError, Settings};
use std::{ops::Range, time::Duration};
use tokio::time::{Instant, sleep};

/// Outlasts a query that waits its longest for a connection.
const LOCK_MS: u64 = 3000;
const POLL_MS: Range<u64> = 20..40;
/// Only the lock's owner may release it.
const UNLOCK: &str = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end";

#[derive(Clone)]
pub(crate) struct Careful(pub Plain);

impl Careful {
    fn ttl(&self, exists: bool) -> Duration {
        let Settings {
            absent_ttl, jitter, ..
        } = Settings::default();
        let ttl = if exists {
            self.0.ttl
        } else {
            self.0.ttl.min(absent_ttl)
        };
        ttl.mul_f64(1.0 - jitter * fastrand::f64())
    }

    /// `None` if someone else has the lock.
    async fn load_under_lock(&self, id: u64) -> Option<Result<Answer, BoxError>> {
        let (lock, token) = (format!("lock:product:{id}"), fastrand::u64(..));
        let options = SetOptions::default()
            .conditional_set(ExistenceCheck::NX)
            .with_expiration(SetExpiry::PX(LOCK_MS));
        match self
            .0
            .redis
            .run(&Cmd::set_options(&lock, token, options))
            .await
        {
            Ok(true) => {}
            Ok(false) => return None,
            Err(_) => return Some(self.0.query(id).await),
        }
        let answer = self.check_again_and_load(id).await;
        let mut unlock = redis::cmd("EVAL");
        unlock.arg((UNLOCK, 1, lock, token));
        self.0.redis.run::<()>(&unlock).await.ok();
        Some(answer)
    }

    async fn check_again_and_load(&self, id: u64) -> Result<Answer, BoxError> {
        if let Ok(Some(answer)) = self.0.cached(id).await {
            return Ok(answer);
        }
        let answer = self.0.query(id).await?;
        let row = answer.row.as_deref();
        self.0
            .redis
            .run::<()>(&set(id, row, self.ttl(row.is_some())))
            .await
            .ok();
        Ok(answer)
    }
}

impl Instance for Careful {
    async fn read(&self, id: u64) -> Result<Answer, BoxError> {
        let deadline = Instant::now() + Settings::default().deadline;
        while Instant::now() < deadline {
            match self.0.cached(id).await {
                Ok(Some(answer)) => return Ok(answer),
                Ok(None) => {}
                Err(_) => return self.0.query(id).await,
            }
            if let Some(answer) = self.load_under_lock(id).await {
                return answer;
            }
            sleep(Duration::from_millis(fastrand::u64(POLL_MS))).await;
        }
        Err("another reader kept the lock past the deadline".into())
    }

    async fn write(&self, id: u64, delete: Delete, commit: impl Future<Output = ()>) {
        self.0.write(id, delete, commit).await;
        sleep(Settings::default().settle).await;
        self.0.delete(id).await;
    }

    async fn preload(&self, ids: &[u64]) -> Result<(), BoxError> {
        self.0.preload_with(ids, || self.ttl(true)).await
    }
}
