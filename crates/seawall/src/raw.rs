//! An instance's own Redis connections, for tools that inspect Redis.

pub use crate::store::record::is_record;

use crate::store::link::Link;
use redis::aio::MultiplexedConnection;
use std::sync::Arc;

/// From [`Seawall::redis`](crate::Seawall::redis).
#[derive(Clone)]
pub struct Redis(pub(crate) Arc<Link>);

impl Redis {
    /// The address and connection of each primary that is up.
    ///
    /// The caches use these same connections, which have no timeout of their own. Do not block them,
    /// and do not write records through them: Redis does not tell a connection of its own writes.
    pub fn primaries(&self) -> Vec<(String, MultiplexedConnection)> {
        self.0
            .connections()
            .into_iter()
            .filter_map(|(address, connection)| Some((address, connection?)))
            .collect()
    }
}
