//! For code that has no async runtime. Nothing here may be called from async code.
//!
//! One thread runs the instance's connections and flights, and loaders get threads of their own.

use crate::{BoxError, Invalidation, Key, Result, SeawallBuilder};
use futures_util::future::BoxFuture;
use std::{
    borrow::Borrow,
    hash::Hash,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::Arc,
};
use tokio::runtime::{self, Runtime};

/// A [`crate::Seawall`] with a runtime of its own. Clones share it. When the last of them and of its
/// caches is dropped, it is closed, which waits for queued invalidations.
#[derive(Clone, Debug)]
pub struct Seawall(Arc<Instance>);

#[derive(Debug)]
struct Instance {
    wall: crate::Seawall,
    runtime: Option<Runtime>,
}

impl Drop for Instance {
    fn drop(&mut self) {
        let (wall, runtime) = (self.wall.clone(), self.runtime.take());
        let close = move || {
            let Some(runtime) = runtime else { return };
            if let Err(error) = runtime.block_on(wall.close()) {
                tracing::error!(%error, "a Seawall was dropped");
            }
            runtime.shutdown_background();
        };
        // A loader that holds the last clone drops it on the runtime's own thread.
        match runtime::Handle::try_current() {
            Ok(_) => drop(std::thread::spawn(close)),
            Err(_) => close(),
        }
    }
}

impl Seawall {
    /// As [`SeawallBuilder::connect`].
    ///
    /// # Panics
    /// If the system has no thread to give.
    pub fn connect(builder: SeawallBuilder) -> Result<Self> {
        let mut runtime = runtime::Builder::new_multi_thread();
        let runtime = runtime
            .worker_threads(1)
            .thread_name("seawall")
            .enable_all();
        let runtime = runtime.build().expect("a thread can be started");
        let (wall, runtime) = (runtime.block_on(builder.connect())?, Some(runtime));
        Ok(Self(Arc::new(Instance { wall, runtime })))
    }

    /// The cache that `build` makes in the usual way, with its loader wrapped in [`loader`].
    pub fn cache<K: Key, V: Send + Sync>(
        &self,
        build: impl FnOnce(&crate::Seawall) -> crate::Cache<K, V>,
    ) -> Cache<K, V> {
        Cache {
            cache: self.wait(async |wall| build(wall)),
            wall: self.clone(),
        }
    }

    /// Makes any call of the async instance, and waits for it.
    pub fn wait<T>(&self, call: impl AsyncFnOnce(&crate::Seawall) -> T) -> T {
        let runtime = self.0.runtime.as_ref().expect("only `drop` takes it");
        runtime.block_on(call(&self.0.wall))
    }
}

/// Makes a function that blocks fit for `load` or `load_many`.
pub fn loader<A: Send + 'static, T: Send + 'static, E: Into<BoxError>>(
    load: impl Fn(A) -> Result<T, E> + Send + Sync + 'static,
) -> impl Fn(A) -> BoxFuture<'static, Result<T, BoxError>> + Send + Sync + 'static {
    let load = Arc::new(load);
    move |keys| {
        let load = load.clone();
        Box::pin(async {
            tokio::task::spawn_blocking(move || load(keys).map_err(Into::into)).await?
        })
    }
}

/// A [`crate::Cache`] whose calls block. Clones share it.
#[derive(Debug)]
pub struct Cache<K: Send, V: Send + Sync> {
    cache: crate::Cache<K, V>,
    wall: Seawall,
}

impl<K: Key, V: Send + Sync + 'static> Cache<K, V> {
    /// As [`crate::Cache::get`].
    pub fn get<Q>(&self, key: &Q) -> Result<Option<Arc<V>>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        self.wait(async |cache| cache.get(key).await)
    }

    /// As [`crate::Cache::get_many`].
    pub fn get_many(&self, keys: impl IntoIterator<Item = K>) -> Result<Vec<Option<Arc<V>>>> {
        self.wait(async |cache| cache.get_many(keys).await)
    }

    /// As [`crate::Cache::invalidate`].
    pub fn invalidate<Q>(&self, key: &Q) -> Invalidation
    where
        K: Borrow<Q>,
        Q: ToOwned<Owned = K> + ?Sized,
    {
        self.wait(async |cache| cache.invalidate(key).await)
    }

    /// As [`crate::Cache::update`]. `write` runs on the caller's thread, and may use any cache.
    pub fn update<Q, T, E>(&self, key: &Q, write: impl FnOnce() -> Result<T, E>) -> Result<T, E>
    where
        K: Borrow<Q>,
        Q: ToOwned<Owned = K> + ?Sized,
    {
        let (held, is_held) = tokio::sync::oneshot::channel();
        let (ended, has_ended) = tokio::sync::oneshot::channel();
        let (cache, key) = (self.cache.clone(), key.to_owned());
        // A task renews the hold meanwhile. If `write` fails or panics, `ended` is dropped unused.
        let update = async move {
            let write = async {
                held.send(()).ok();
                has_ended.await
            };
            cache.update::<K, _, _>(&key, write).await
        };
        let update = self.wall.wait(async |_| Some(tokio::spawn(update)));
        is_held.blocking_recv().ok();
        // A panic too must wait for the invalidation, or this thread's next read could overtake it.
        let result = catch_unwind(AssertUnwindSafe(write));
        match result {
            Ok(Ok(_)) => _ = ended.send(()),
            _ => drop(ended),
        }
        self.wall.wait(async |_| update?.await.ok());
        result.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// Makes any other call of the async cache, and waits for it.
    pub fn wait<T>(&self, call: impl AsyncFnOnce(&crate::Cache<K, V>) -> T) -> T {
        self.wall.wait(async |_| call(&self.cache).await)
    }
}

impl<K: Send, V: Send + Sync> Clone for Cache<K, V> {
    fn clone(&self) -> Self {
        Self {
            cache: self.cache.clone(),
            wall: self.wall.clone(),
        }
    }
}
