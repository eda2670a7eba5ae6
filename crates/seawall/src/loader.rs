//! The user's way to the origin, and how its rows are matched to keys.

use crate::{BoxError, Error, Key, Result, key::spell};
use futures_util::{FutureExt, future::BoxFuture};
use std::{collections::HashMap, panic::AssertUnwindSafe, sync::Arc};

/// The keys of one origin query.
#[derive(Clone, Debug)]
pub struct Batch<K> {
    /// Never empty, and no key twice.
    pub keys: Vec<K>,
    /// One of the keys was written within `settle`, so a replica may not have it yet.
    pub held: bool,
}

/// The general form of [`load_many`](crate::CacheBuilder::load_many): it learns whether a key was
/// just written, and can fail one row without failing the others.
pub trait Loader<K, V>: Send + Sync + 'static {
    /// The rows that exist, in any order. A key without a row is absent.
    fn load(&self, batch: Batch<K>) -> impl Future<Output = Result<Rows<K, V>, BoxError>> + Send;
}

/// What a [`Loader`] found: each key with its value, or with why that row cannot be read.
pub type Rows<K, V> = Vec<(K, Result<V, BoxError>)>;

/// Any of the three kinds of loader.
pub(crate) type Load<K, V> =
    Box<dyn Fn(Batch<K>) -> BoxFuture<'static, Result<Rows<K, V>, BoxError>> + Send + Sync>;

/// What the origin said of one key.
pub(crate) type Row<V> = Result<Option<Arc<V>>>;

/// Runs the user's code, and turns its error or its panic into ours.
pub(crate) async fn guarded<T>(call: impl Future<Output = Result<T, BoxError>>) -> Result<T> {
    match AssertUnwindSafe(call).catch_unwind().await {
        Ok(result) => result.map_err(Error::origin),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text
                .or(panic.downcast_ref::<&str>().copied())
                .unwrap_or("no message");
            Err(Error::origin(format!("the loader panicked: {text}")))
        }
    }
}

/// Gives each of `keys` its row, in order.
pub(crate) fn match_rows<K: Key, V>(keys: &[K], rows: Rows<K, V>) -> Vec<Row<V>> {
    let places: HashMap<_, _, foldhash::fast::RandomState> = keys.iter().zip(0..).collect();
    let mut matched: Vec<Row<V>> = keys.iter().map(|_| Ok(None)).collect();
    let mut stray = None;
    for (key, row) in rows {
        match places.get(&key).map(|&place: &usize| &mut matched[place]) {
            Some(place @ Ok(None)) => {
                *place = row.map(|row| Some(Arc::new(row))).map_err(Error::origin)
            }
            Some(place) => {
                *place = Err(Error::origin(format!(
                    "several rows have the key {:?}",
                    spell(&key)
                )))
            }
            None => stray = Some(key),
        }
    }
    // A stray row may be a requested key under another spelling, so no key is proven absent.
    if let Some(key) = stray {
        let error = Error::origin(format!(
            "a row came back for {:?}, which was not asked for",
            spell(&key)
        ));
        for row in matched.iter_mut().filter(|row| matches!(row, Ok(None))) {
            *row = Err(error.clone());
        }
    }
    matched
}
