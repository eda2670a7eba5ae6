//! From a database's URL to a pool. No error here repeats the URL, which may hold a password.

use std::path::Path;

use sqlx::ConnectOptions;
use url::Url;

use crate::dialect;
use crate::error::{ErrorKind, Result};
use crate::pool::{Limits, Pool};

pub(crate) fn open(url: &str, base_dir: &Path, limits: Limits) -> Result<Pool> {
    let url = url.trim();
    match url.split_once(':').map(|(scheme, _)| scheme) {
        #[cfg(feature = "sqlite")]
        Some("sqlite") => dialect::sqlite::open(url, base_dir, limits),
        #[cfg(feature = "mysql")]
        Some("mysql" | "mariadb") => dialect::mysql::open(url, limits),
        #[cfg(feature = "postgres")]
        Some("postgres" | "postgresql") => dialect::postgres::open(url, limits),
        _ => {
            let schemes = [
                (cfg!(feature = "sqlite"), "sqlite://"),
                (cfg!(feature = "mysql"), "mysql://, mariadb://"),
                (cfg!(feature = "postgres"), "postgres://"),
            ];
            let built: Vec<_> = schemes.iter().filter(|s| s.0).map(|s| s.1).collect();
            let cause = format!("a database URL starts with one of {}", built.join(", "));
            Err(ErrorKind::Url.because(cause))
        }
    }
}

/// A server's connect options. sqlx ignores a parameter that it does not know, so a misspelled
/// `sslmode` would quietly leave the link unverified: only the `known` ones are let through.
pub(crate) fn options<O: ConnectOptions>(url: &str, known: &[&str]) -> Result<O> {
    let wrong = |cause: &dyn std::fmt::Display| {
        ErrorKind::Url.because(format_args!(
            "the database URL is wrong: {cause} (in a password, write / ? # & as %2F %3F %23 %26)"
        ))
    };
    let url = Url::parse(url).map_err(|error| wrong(&error))?;
    // Cut short by one of those characters, a password would be shown as a port or a database.
    if url.path().contains('@') || url.fragment().is_some() {
        return Err(wrong(&"it has an @ or # after its host"));
    }
    if let Some(place) = url
        .query_pairs()
        .position(|(name, _)| !known.contains(&&*name))
    {
        let (place, known) = (place + 1, known.join(", "));
        return Err(wrong(&format_args!("parameter {place} is none of {known}")));
    }
    O::from_url(&url).map_err(|error| ErrorKind::Url.because(error))
}
