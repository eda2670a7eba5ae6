//! Waiting on a condition.

use std::io;
use std::time::Duration;

use tokio::time::{sleep, timeout};

/// Long enough for a failover on a loaded machine. Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// Polls `condition` until it holds.
///
/// # Panics
/// After a minute, naming `what`.
pub async fn until<F: Future<Output = bool>>(what: &str, condition: impl FnMut() -> F) {
    if let Err(error) = try_until(what, condition).await {
        panic!("{error}");
    }
}

pub(crate) async fn try_until<F: Future<Output = bool>>(
    what: &str,
    mut condition: impl FnMut() -> F,
) -> io::Result<()> {
    let poll = async {
        let mut pause = Duration::from_millis(1);
        while !condition().await {
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(20));
        }
    };
    within_patience(what, poll).await
}

pub(crate) async fn within_patience<T>(
    what: &str,
    event: impl Future<Output = T>,
) -> io::Result<T> {
    timeout(PATIENCE, event).await.map_err(|_| {
        let message = format!("gave up after {PATIENCE:?} waiting until {what}");
        io::Error::new(io::ErrorKind::TimedOut, message)
    })
}
