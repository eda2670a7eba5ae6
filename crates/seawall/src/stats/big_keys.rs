//! The names of a cache's largest values.

use crate::clock::Time;
use parking_lot::Mutex;
use serde::Serialize;

/// A tenth of the size that is warned of, so that a value is seen while it grows.
const LEAST_BYTES: usize = 10_000;
const MOST_KEYS: usize = 16;

/// A key whose value is large.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct BigKey {
    /// Spelled as in Redis, without the cache's name.
    pub key: String,
    /// The size of its encoded value; with a weigher and no Redis, its weight.
    pub bytes: u64,
}

/// Largest first, each with the time at which it is forgotten.
#[derive(Default)]
pub(crate) struct BigKeys(Mutex<Vec<(BigKey, Time)>>);

impl BigKeys {
    pub fn is_big(bytes: usize) -> bool {
        bytes >= LEAST_BYTES
    }

    /// The key's value has this size, from `now` at least `until` then.
    pub fn note(&self, key: &str, bytes: usize, now: Time, until: Time) {
        let mut keys = self.0.lock();
        keys.retain(|(big, until)| big.key != key && now < *until);
        let place = keys.partition_point(|(big, _)| big.bytes >= bytes as u64);
        if Self::is_big(bytes) && place < MOST_KEYS {
            let (key, bytes) = (key.to_owned(), bytes as u64);
            keys.insert(place, (BigKey { key, bytes }, until));
            keys.truncate(MOST_KEYS);
        }
    }

    pub fn list(&self, now: Time) -> Vec<BigKey> {
        let keys = self.0.lock();
        let current = keys.iter().filter(|(_, until)| now < *until);
        current.map(|(big, _)| big.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_are_kept_until_they_shrink_or_expire() {
        let big = BigKeys::default();
        let names = |now| Vec::from_iter(big.list(Time(now)).into_iter().map(|big| big.key));
        for n in 0..100 {
            big.note(&n.to_string(), LEAST_BYTES + n, Time(0), Time(n as i64));
        }
        assert_eq!(names(0).len(), MOST_KEYS);
        assert_eq!(names(96), ["99", "98", "97"]);
        big.note("98", LEAST_BYTES - 1, Time(96), Time(200));
        big.note("97", 2 * LEAST_BYTES, Time(96), Time(200));
        assert_eq!(names(96), ["97", "99"]);
    }
}
