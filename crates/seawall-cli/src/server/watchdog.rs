//! Decides when a client has been slow or idle for too long.

use std::time::Duration;

use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

use super::{Refusal, Shared};

/// Whose move it is on a connection.
#[derive(Clone, Copy, PartialEq)]
pub enum Waiting {
    /// Nobody's: the client has its answers.
    Idle,
    /// The client has yet to give the token, finish a request or read an answer.
    ForClient,
    /// A read is in progress, under its own deadline.
    ForGateway,
}

/// Looks at a connection now and then, so that requests pay for no timer and no clock.
pub struct Watchdog {
    /// To be raised whenever bytes go out to a client that was admitted.
    pub progress: u64,
    client_timeout: Duration,
    idle_timeout: Duration,
    ticks: Interval,
    seen: (Waiting, u64),
    since: Instant,
}

impl Watchdog {
    pub fn new(shared: &Shared) -> Self {
        let server = &shared.gateway.load().config.server;
        let (client_timeout, idle_timeout) = (server.client_timeout.0, server.idle_timeout.0);
        let (since, period) = (Instant::now(), client_timeout.min(idle_timeout) / 10);
        let mut ticks = interval_at(since + period, period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self {
            progress: 0,
            client_timeout,
            idle_timeout,
            ticks,
            seen: (Waiting::ForClient, 0),
            since,
        }
    }

    pub async fn tick(&mut self) {
        self.ticks.tick().await;
    }

    /// Call after each tick. Says why to close the connection, if it is time.
    pub fn verdict(&mut self, waiting: Waiting) -> Option<Refusal> {
        if self.seen != (waiting, self.progress) {
            (self.seen, self.since) = ((waiting, self.progress), Instant::now());
        }
        match (waiting, self.since.elapsed()) {
            (Waiting::Idle, waited) if waited >= self.idle_timeout => Some(Refusal::Idle),
            (Waiting::ForClient, waited) if waited >= self.client_timeout => Some(Refusal::Slow),
            _ => None,
        }
    }
}
