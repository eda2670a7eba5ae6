//! What the scan has seen, in a size that does not grow with the number of keys.

use std::collections::HashMap;

use crate::expiry::Expiry;

pub(crate) const BIG_BYTES: u64 = 100_000;
pub(crate) const HUGE_BYTES: u64 = 1_000_000;
pub(crate) const MANY_ELEMENTS: u64 = 1000;
/// The most keys that a finding names.
pub(crate) const NAMED: usize = 20;
const MOST_NAME_BYTES: usize = 1024;
const MOST_FAMILIES: usize = 100;
/// One program writes a family's values, so a few show the format of all.
const TASTES_PER_FAMILY: u8 = 2;

pub(crate) struct Census {
    pub examined: u64,
    /// Keys that were past their TTL and still in memory.
    pub expired: u64,
    pub expiry: Expiry,
    /// By bytes. The keys that are big by their bytes, and those that only have many elements.
    pub heavy: Top<BigKey>,
    pub long: Top<BigKey>,
    /// By bytes.
    pub no_ttl: Top<String>,
    pub no_ttl_bytes: u64,
    /// By LFU counter.
    pub hot: Top<String>,
    /// How many keys have each LFU counter.
    pub frequencies: [u64; 256],
    pub java: Top<String>,
    tasted: HashMap<Vec<u8>, u8>,
    pub refused: Refused,
}

/// Why a question about keys went unanswered, for some keys or all.
#[derive(Default)]
pub(crate) struct Refused {
    pub scan: Option<String>,
    pub size: Option<String>,
    pub ttl: Option<String>,
    pub frequency: Option<String>,
    pub kind: Option<String>,
    pub value: Option<String>,
    pub expired: Option<String>,
}

pub(crate) struct BigKey {
    pub name: String,
    pub database: i64,
    pub kind: String,
    pub elements: Option<i64>,
}

/// A count, and the highest-ranked few of what was counted, highest first.
pub(crate) struct Top<T> {
    pub count: u64,
    pub best: Vec<(u64, T)>,
}

impl<T> Top<T> {
    const EMPTY: Self = Self {
        count: 0,
        best: Vec::new(),
    };

    pub fn offer(&mut self, rank: u64, item: impl FnOnce() -> T) {
        self.count += 1;
        let place = self.best.partition_point(|(other, _)| *other >= rank);
        if place < NAMED {
            self.best.insert(place, (rank, item()));
            self.best.truncate(NAMED);
        }
    }

    pub fn items(&self) -> impl Iterator<Item = &T> {
        self.best.iter().map(|(_, item)| item)
    }
}

impl Census {
    pub fn new() -> Self {
        Self {
            examined: 0,
            expired: 0,
            expiry: Expiry::new(),
            heavy: Top::EMPTY,
            long: Top::EMPTY,
            no_ttl: Top::EMPTY,
            no_ttl_bytes: 0,
            hot: Top::EMPTY,
            frequencies: [0; 256],
            java: Top::EMPTY,
            tasted: HashMap::new(),
            refused: Refused::default(),
        }
    }

    pub fn note_no_ttl(&mut self, key: &[u8], bytes: u64) {
        self.no_ttl.offer(bytes, || name(key));
        self.no_ttl_bytes += bytes;
    }

    pub fn note_frequency(&mut self, key: &[u8], counter: u8) {
        self.hot.offer(counter.into(), || name(key));
        self.frequencies[usize::from(counter)] += 1;
    }

    pub fn note_big(
        &mut self,
        key: &[u8],
        database: i64,
        kind: String,
        bytes: u64,
        elements: Option<i64>,
    ) {
        let top = match bytes >= BIG_BYTES {
            true => &mut self.heavy,
            false => &mut self.long,
        };
        top.offer(bytes, || BigKey {
            name: name(key),
            database,
            kind,
            elements,
        });
    }

    /// Whether the key is among the first of its family: those alike up to the first colon. Keys
    /// with no colon are one family.
    pub fn wants_taste_of(&mut self, key: &[u8]) -> bool {
        let colon = key.iter().take(64).position(|&byte| byte == b':');
        let family = &key[..colon.unwrap_or(0)];
        let room = self.tasted.len() < MOST_FAMILIES;
        match self.tasted.get_mut(family) {
            Some(&mut TASTES_PER_FAMILY) => return false,
            Some(tastes) => *tastes += 1,
            None if room => _ = self.tasted.insert(family.to_vec(), 1),
            None => return false,
        }
        true
    }
}

/// A key as text that is safe to print: itself if it is plain text, else with `\xNN` escapes.
pub(crate) fn name(key: &[u8]) -> String {
    let key = &key[..key.len().min(MOST_NAME_BYTES)];
    match str::from_utf8(key) {
        Ok(text) if !text.contains(char::is_control) => text.into(),
        _ => key.escape_ascii().to_string(),
    }
}
