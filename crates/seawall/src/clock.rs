//! The process's monotonic clock, which tests can move forward.

use std::{
    ops::{Add, Sub},
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::SeqCst},
    },
    time::Duration,
};
use tokio::sync::Notify;

/// Nanoseconds on the monotonic clock. Signed, because a record can be older than this machine's
/// uptime.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Time(pub i64);

impl Time {
    pub const LONG_AGO: Self = Self(i64::MIN);

    pub fn from_millis(millis: i64) -> Self {
        Self(millis.saturating_mul(1_000_000))
    }

    /// Rounded down.
    pub fn millis(self) -> i64 {
        self.0.div_euclid(1_000_000)
    }
}

fn nanos(duration: Duration) -> i64 {
    duration.as_nanos().try_into().unwrap_or(i64::MAX)
}

impl Add<Duration> for Time {
    type Output = Self;
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos(duration)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;
    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(nanos(duration)))
    }
}

/// Zero if `earlier` is later.
impl Sub for Time {
    type Output = Duration;
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0).max(0).unsigned_abs())
    }
}

/// How far a test has moved its clock ahead of the system's.
#[derive(Debug, Default)]
pub(crate) struct Lead {
    nanos: AtomicI64,
    moved: Notify,
}

impl Lead {
    pub fn advance(&self, by: Duration) {
        self.nanos.fetch_add(nanos(by), SeqCst);
        self.moved.notify_waiters();
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Clock {
    lead: Option<Arc<Lead>>,
    /// The most by which the coarse clock trails the precise one.
    coarse_lag: i64,
}

impl Clock {
    pub fn new(lead: Option<Arc<Lead>>) -> Self {
        Self {
            lead,
            coarse_lag: system::coarse_lag(),
        }
    }

    pub fn now(&self) -> Time {
        Time(system::precise() + self.lead().0)
    }

    /// A time no earlier than now and a few milliseconds later at most, at a fraction of the cost.
    #[inline]
    pub fn now_at_most(&self) -> Time {
        Time(system::coarse() + self.coarse_lag + self.lead().0)
    }

    /// Zero outside tests. Scripts add it to Redis's time, so that records age with the test.
    #[inline]
    pub fn lead(&self) -> Time {
        Time(self.lead.as_ref().map_or(0, |lead| lead.nanos.load(SeqCst)))
    }

    pub async fn sleep_until(&self, time: Time) {
        let Some(lead) = &self.lead else {
            return tokio::time::sleep(time - self.now()).await;
        };
        loop {
            let moved = pin!(lead.moved.notified());
            if tokio::time::timeout(time - self.now(), moved)
                .await
                .is_err()
            {
                return;
            }
        }
    }

    pub async fn sleep(&self, duration: Duration) {
        self.sleep_until(self.now() + duration).await;
    }

    /// `work`'s output, or `None` if `time` comes first.
    pub async fn before<T>(&self, time: Time, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            output = work => Some(output),
            () = self.sleep_until(time) => None,
        }
    }
}

#[cfg(target_os = "linux")]
mod system {
    use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};

    #[inline]
    fn nanos(time: Timespec) -> i64 {
        time.tv_sec * 1_000_000_000 + time.tv_nsec
    }

    pub fn precise() -> i64 {
        nanos(clock_gettime(ClockId::Monotonic))
    }

    #[inline]
    pub fn coarse() -> i64 {
        nanos(clock_gettime(ClockId::MonotonicCoarse))
    }

    /// The kernel adds whole steps only, and only at a tick, so it can trail by nearly two.
    pub fn coarse_lag() -> i64 {
        2 * nanos(clock_getres(ClockId::MonotonicCoarse))
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::{sync::LazyLock, time::Instant};

    pub fn precise() -> i64 {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        super::nanos(START.elapsed())
    }

    pub use precise as coarse;

    pub fn coarse_lag() -> i64 {
        0
    }
}
