//! Looking a row up by a second unique key.

use crate::{Cache, Error, Key, Result, key::spell};
use std::{borrow::Borrow, fmt, hash::Hash, sync::Arc};

/// Finds a cache's rows by another unique column `U`, such as a SKU. Clones share it.
///
/// Each row is cached once, under its own key. What leads to it is only a hint: it is checked against
/// the row at every read, and loaded again when they disagree. So when the column changes,
/// invalidating the row is enough for its old value to stop finding it.
pub struct Index<U: Send, K: Send + Sync, V: Send + Sync> {
    keys: Cache<U, K>,
    rows: Cache<K, V>,
    column: fn(&V) -> U,
}

impl<U: Key, K: Key, V: Send + Sync + 'static> Index<U, K, V> {
    /// `keys` gives the key of the row that has a value, and `column` gives a row's value.
    pub fn new(keys: &Cache<U, K>, rows: &Cache<K, V>, column: fn(&V) -> U) -> Self {
        Self {
            keys: keys.clone(),
            rows: rows.clone(),
            column,
        }
    }

    /// The row whose column equals `value`, and never another.
    ///
    /// That no row has it is cached like any absent key. So after a write gives a row a value that
    /// none had, invalidate that value in `keys`, or it is found only when `absent_ttl` ends.
    pub async fn get<Q>(&self, value: &Q) -> Result<Option<Arc<V>>>
    where
        U: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = U> + ?Sized,
    {
        let fits = |row: &Arc<V>| (self.column)(row).borrow() == value;
        let Some(key) = self.keys.get(value).await? else {
            return Ok(None);
        };
        if let Some(row) = self.rows.get(&*key).await?.filter(fits) {
            return Ok(Some(row));
        }
        let Some(key) = self.keys.refresh(value).await?.value else {
            return Ok(None);
        };
        let row = match self.rows.get(&*key).await?.filter(fits) {
            None => self.rows.refresh(&*key).await?.value.filter(fits),
            row => row,
        };
        row.map(Some).ok_or_else(|| {
            Error::origin(format!(
                "{:?} leads to the row {:?}, which does not have that value",
                spell(&value.to_owned()),
                spell(&*key)
            ))
        })
    }
}

impl<U: Send, K: Send + Sync, V: Send + Sync> Clone for Index<U, K, V> {
    fn clone(&self) -> Self {
        Self {
            keys: self.keys.clone(),
            rows: self.rows.clone(),
            column: self.column,
        }
    }
}

impl<U: Send, K: Send + Sync, V: Send + Sync> fmt::Debug for Index<U, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut tuple = f.debug_tuple("Index");
        tuple.field(&self.keys).field(&self.rows).finish()
    }
}
