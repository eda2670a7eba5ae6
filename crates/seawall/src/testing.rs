//! Help for testing code that uses seawall.

mod fleet;

pub use fleet::Fleet;

use crate::clock::Lead;
use std::{sync::Arc, time::Duration};

/// A clock that runs like the real one and can also jump ahead, so that a test of expiry need not
/// wait.
///
/// It governs lifetimes, holds, leases and deadlines, in Redis's records too. Give the same clock
/// to every instance that shares a Redis.
///
/// ```
/// use seawall::{Seawall, Source, testing::Clock};
/// use std::{convert::Infallible, time::Duration};
///
/// # #[tokio::main] async fn main() -> Result<(), seawall::Error> {
/// let clock = Clock::new();
/// let wall = Seawall::builder().clock(clock.clone()).connect().await?;
/// let doubles = wall.cache::<u32, u32>("double").load(|n| async move { Ok::<_, Infallible>(Some(n * 2)) });
///
/// doubles.get(&21).await?;
/// assert_eq!(doubles.lookup(&21).await?.source, Source::Local);
/// clock.advance(Duration::from_secs(300));
/// assert_eq!(doubles.lookup(&21).await?.source, Source::Origin);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
pub struct Clock(pub(crate) Arc<Lead>);

impl Clock {
    /// A clock that starts at the real time.
    pub fn new() -> Self {
        Self::default()
    }

    /// Jumps ahead, and fires the timers that fall due.
    pub fn advance(&self, by: Duration) {
        self.0.advance(by);
    }
}
