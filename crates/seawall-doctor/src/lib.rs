//! Examines a live Redis or Redis Cluster for what makes a cache slow or fragile, and writes nothing.
//!
//! `node` asks each primary about itself, `scan` walks a sample of its keys into a `census` of
//! bounded size, and `checks` turn both into a [`Report`] with no further I/O.

mod census;
mod checks;
mod expiry;
mod node;
mod report;
mod scan;

use std::time::Duration;

use redis::ConnectionInfo;

pub use report::{Band, Finding, Report, Severity, Status};

/// How to examine.
#[derive(Clone, Debug)]
pub struct Options {
    /// About how many keys to look at, over all shards and databases.
    pub sample: u64,
    /// Whether to rest after each page of keys for twice as long as the page took.
    pub paced: bool,
    /// A pause of the server this long is a finding, whatever caused it.
    pub stall: Duration,
    /// How long to wait for a connection or a reply.
    pub timeout: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            sample: 1_000_000,
            paced: true,
            stall: Duration::from_millis(100),
            timeout: Duration::from_secs(10),
        }
    }
}

/// Why there is no report.
#[derive(Debug, thiserror::Error)]
#[error("cannot examine {address}: {cause}")]
pub struct Error {
    address: String,
    cause: String,
}

/// Examines the server, or every primary of the Cluster that it belongs to. `progress` is told how
/// many keys have been looked at, and how many will be.
pub async fn examine(
    server: ConnectionInfo,
    options: &Options,
    mut progress: impl FnMut(u64, u64),
) -> Result<Report, Error> {
    // Statistics are read from every node first, because the scan adds to them.
    let (mut nodes, unreached) = node::discover(server, options.timeout).await?;
    let keys: u64 = nodes.iter().map(node::Node::keys).sum();
    let mut census = census::Census::new();
    let mut progress = |examined: u64| progress(examined, keys.min(options.sample).max(examined));
    for node in &mut nodes {
        for (database, size) in node.databases.clone() {
            let quota = match keys > options.sample {
                true => (size as f64 / keys as f64 * options.sample as f64).ceil() as u64,
                false => options.sample,
            };
            let scan = scan::Scan {
                node,
                database,
                census: &mut census,
            };
            scan.run(quota, options.paced, &mut progress).await?;
        }
    }
    let report = checks::run(&nodes, &unreached, &census, options);
    match (&nodes[0].info, &census.refused.scan) {
        (Err(cause), Some(_)) => Err(nodes[0].link.error(cause)),
        _ => Ok(report),
    }
}
