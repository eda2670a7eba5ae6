//! Plain cache-aside: `GET`, else query and `SET`; `DEL` on a write. A Redis error is a miss.

use super::{Answer, Client, Delete, Instance};
use crate::{Database, Product};
use redis::{Cmd, RedisResult};
use seawall::{BoxError, Source};
use std::{sync::Arc, time::Duration};

#[derive(Clone)]
pub(crate) struct Plain {
    pub redis: Client,
    pub database: Arc<Database>,
    pub ttl: Duration,
}

fn key(id: u64) -> String {
    format!("product:{id}")
}

/// No row is stored as `null`.
pub(super) fn set(id: u64, row: Option<&Product>, ttl: Duration) -> Cmd {
    let json = serde_json::to_string(&row).expect("a product is plain data");
    Cmd::pset_ex(key(id), json, ttl.as_millis() as u64)
}

impl Plain {
    pub(super) async fn cached(&self, id: u64) -> RedisResult<Option<Answer>> {
        let json: Option<String> = self.redis.run(&Cmd::get(key(id))).await?;
        let row = json.and_then(|json| serde_json::from_str::<Option<Product>>(&json).ok());
        Ok(row.map(|row| Answer {
            row: row.map(Arc::new),
            source: Source::Redis,
        }))
    }

    pub(super) async fn query(&self, id: u64) -> Result<Answer, BoxError> {
        let row = self.database.select(&[id]).await?.pop().map(Arc::new);
        Ok(Answer {
            row,
            source: Source::Origin,
        })
    }

    pub(super) async fn delete(&self, id: u64) {
        self.redis.run::<()>(&Cmd::del(key(id))).await.ok();
    }

    pub(super) async fn preload_with(
        &self,
        ids: &[u64],
        ttl: impl Fn() -> Duration,
    ) -> Result<(), BoxError> {
        for rows in self.database.select(ids).await?.chunks(100) {
            let commands = Vec::from_iter(rows.iter().map(|row| set(row.id, Some(row), ttl())));
            let replies = commands
                .iter()
                .map(|command| self.redis.run_patiently::<()>(command));
            futures_util::future::try_join_all(replies).await?;
        }
        Ok(())
    }
}

impl Instance for Plain {
    async fn read(&self, id: u64) -> Result<Answer, BoxError> {
        let cached = self.cached(id).await;
        if let Ok(Some(answer)) = cached {
            return Ok(answer);
        }
        let answer = self.query(id).await?;
        // A Redis that has just failed is not waited for twice.
        if let (Ok(_), Some(row)) = (cached, &answer.row) {
            self.redis
                .run::<()>(&set(id, Some(row), self.ttl))
                .await
                .ok();
        }
        Ok(answer)
    }

    async fn write(&self, id: u64, delete: Delete, commit: impl Future<Output = ()>) {
        if delete == Delete::First {
            self.delete(id).await;
            commit.await;
        } else {
            commit.await;
            self.delete(id).await;
        }
    }

    async fn preload(&self, ids: &[u64]) -> Result<(), BoxError> {
        self.preload_with(ids, || self.ttl).await
    }
}
