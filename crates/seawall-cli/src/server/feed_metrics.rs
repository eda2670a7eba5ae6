//! The change feed's metrics.

use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use seawall_feed::Status;

/// `status` as it is at one scrape.
pub fn registry(status: &Status) -> Registry {
    let mut registry = Registry::with_prefix("seawall_feed");
    let (lag, stalled) = (status.lag.as_secs_f64(), status.stalled.is_some());
    for (name, help, value) in [
        (
            "lag_seconds",
            "Every commit older than this has been invalidated",
            lag,
        ),
        ("stalled", "Whether the lag is past max_lag", stalled.into()),
        (
            "reading",
            "Whether this gateway reads the feed",
            status.reading.into(),
        ),
    ] {
        registry.register(name, help, ConstGauge::new(value));
    }
    for (name, help, value) in [
        ("rows", "Changed rows read", status.rows),
        ("keys", "Keys invalidated for them", status.keys),
        ("clears", "Clears of a cache", status.clears),
    ] {
        registry.register(name, help, ConstCounter::new(value));
    }
    registry
}
