//! Write-through: a write within the origin's budget, after which the new value is cached.

use super::Cache;
use crate::{BoxError, Error, Key, Lookup, Result};

/// What [`Cache::write_through`] returns for a write that committed.
#[derive(Debug)]
#[non_exhaustive]
pub struct Written<T, V> {
    /// What the write returned.
    pub output: T,
    /// The key's value after this write, or after a later one. An error here leaves the write
    /// committed and the key invalidated.
    pub value: Result<Lookup<V>>,
}

impl<K: Key, V: Send + Sync + 'static> Cache<K, V> {
    /// Runs `write` as [`update`](Self::update) does, within the origin's budget, and then loads the
    /// key, so that the new value is cached when this returns.
    ///
    /// The value is loaded, not taken from the writer, because two writers can reach the cache in
    /// another order than they committed in.
    ///
    /// On `Overloaded` or `Closed`, `write` was not started. On `Origin`, its error is the source.
    pub async fn write_through<T, E: Into<BoxError>>(
        &self,
        key: &K,
        write: impl Future<Output = Result<T, E>>,
    ) -> Result<Written<T, V>> {
        let core = &self.core;
        if core.is_closed() {
            return Err(Error::closed());
        }
        let (clock, patience) = (&core.clock, core.settings.deadline);
        let permit = core.origin.write_permit(clock, patience).await?;
        let output = self.update(key, permit.write(clock, write)).await;
        let output = output.map_err(Error::origin)?;
        let value = self.refresh(key).await;
        Ok(Written { output, value })
    }
}
