//! How a value becomes the payload of a record.

use crate::BoxError;
use serde::{Serialize, de::DeserializeOwned};

/// Turns values into bytes for Redis and back. The default is JSON; pass another to
/// [`Seawall::cache_with`](crate::Seawall::cache_with).
pub trait Codec<V>: Send + Sync + 'static {
    /// Appends `value` to `out`. A value that fails here is returned to its readers, not cached.
    fn encode(&self, value: &V, out: &mut Vec<u8>) -> Result<(), BoxError>;

    /// Reads what `encode` wrote. A payload that fails here is a miss.
    fn decode(&self, bytes: &[u8]) -> Result<V, BoxError>;
}

pub(crate) struct Json;

impl<V: Serialize + DeserializeOwned> Codec<V> for Json {
    fn encode(&self, value: &V, out: &mut Vec<u8>) -> Result<(), BoxError> {
        Ok(serde_json::to_writer(out, value)?)
    }

    fn decode(&self, bytes: &[u8]) -> Result<V, BoxError> {
        // Checking the text once is quicker than letting the parser check each string.
        Ok(serde_json::from_str(str::from_utf8(bytes)?)?)
    }
}
