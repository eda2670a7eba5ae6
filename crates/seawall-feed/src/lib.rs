//! Invalidates [`seawall`]'s caches from a database's change feed, so that anyone may write to the
//! database by any means.
//!
//! The feed is MySQL's or MariaDB's binlog, PostgreSQL's logical replication, or Debezium or Canal
//! events in a Redis stream. Every process starts a [`Feed`]; one of them at a time reads it.
//!
//! Where a change cannot be traced to its keys, the cache is cleared: a gap in what the feed says
//! costs hits, and never a wrong answer.

// log (binlog | wal | stream) -> events -> apply -> the caches
//                  ^                         |
//                  +-- reading <- position <-+-> lease (Redis) -> the other processes' lag

mod apply;
mod binlog;
mod builder;
mod catalog;
mod error;
mod feed;
mod lease;
mod log;
mod plan;
mod reading;
mod routes;
mod stall;
mod stream;
mod wal;

pub use builder::FeedBuilder;
pub use error::{Error, ErrorKind};
pub use feed::{Feed, Status};
pub use plan::{Dependency, Finding};
pub use wal::{Slot, drop_slot, idle_slots};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/feeds.md")]
struct Manual;
