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

/// MessagePack: smaller than JSON, above all for numbers, but not readable in `redis-cli`. Fields
/// keep their names, so reordering them is safe.
#[cfg(feature = "msgpack")]
#[derive(Clone, Copy, Debug, Default)]
pub struct MessagePack;

#[cfg(feature = "msgpack")]
impl MessagePack {
    /// Neither MessagePack nor UTF-8 uses this byte. Without it the JSON `7` would decode as 55.
    const MARK: u8 = 0xc1;
}

#[cfg(feature = "msgpack")]
impl<V: Serialize + DeserializeOwned> Codec<V> for MessagePack {
    fn encode(&self, value: &V, out: &mut Vec<u8>) -> Result<(), BoxError> {
        out.push(Self::MARK);
        Ok(rmp_serde::encode::write_named(out, value)?)
    }

    fn decode(&self, bytes: &[u8]) -> Result<V, BoxError> {
        let bytes = bytes.strip_prefix(&[Self::MARK]).ok_or("not MessagePack")?;
        Ok(rmp_serde::from_slice(bytes)?)
    }
}
