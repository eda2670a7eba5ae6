//! seawall as a contestant.

use super::{Answer, Delete, Instance};
use crate::{Database, Product};
use seawall::{BoxError, Cache, CacheBuilder, SeawallBuilder};
use std::{convert::Infallible, sync::Arc};

/// One instance's cache.
pub type Products = Cache<u64, Product>;

/// Connects an instance for each of `walls`, and waits until they have counted each other.
pub async fn start_fleet(
    walls: impl IntoIterator<Item = SeawallBuilder>,
    database: &Arc<Database>,
    set_up: impl Fn(CacheBuilder<u64, Product>) -> CacheBuilder<u64, Product>,
) -> seawall::Result<Vec<Products>> {
    let (mut connected, mut fleet) = (Vec::new(), Vec::new());
    for wall in walls {
        let (wall, database) = (wall.connect().await?, database.clone());
        let products = set_up(wall.cache("product")).load_many(move |ids| {
            let database = database.clone();
            async move {
                let rows = database.select(&ids).await;
                rows.map(|rows| rows.into_iter().map(|row| (row.id, row)))
            }
        });
        products.ready().await;
        fleet.push(products);
        connected.push(wall);
    }
    let counted = || async {
        let mut origins = connected.iter().flat_map(|wall| wall.stats().origins);
        origins.all(|origin| origin.instances >= fleet.len() as u64)
    };
    seawall_rig::until("the instances have counted each other", counted).await;
    Ok(fleet)
}

impl Instance for Products {
    async fn read(&self, id: u64) -> Result<Answer, BoxError> {
        let found = self.lookup(&id).await?;
        Ok(Answer {
            row: found.value,
            source: found.source,
        })
    }

    async fn write(&self, id: u64, delete: Delete, commit: impl Future<Output = ()>) {
        if delete == Delete::First {
            let commit = async {
                commit.await;
                Ok::<_, Infallible>(())
            };
            let Ok(()) = self.update(&id, commit).await;
        } else {
            commit.await;
            self.invalidate(&id).await;
        }
    }

    async fn preload(&self, ids: &[u64]) -> Result<(), BoxError> {
        self.warm(ids.iter().copied()).await?;
        Ok(())
    }
}
