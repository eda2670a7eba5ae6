//! When the keys will expire, and whether many will do so together.

use std::ops::Range;
use std::time::Instant;

use crate::Band;
use crate::census::{NAMED, name};

const HOUR: usize = 3600;
const DAY: usize = 24 * HOUR;
/// Expiries are counted by the second up to here, which takes 12 MB at most.
const HORIZON: usize = 35 * DAY;
/// Keys with a TTL of seconds always look as if they were about to expire together.
const TOO_SOON: usize = 5;
const EXAMPLES: usize = 1000;
const BANDS: [(&str, usize); 7] = [
    ("under 1 min", 60),
    ("1 to 10 min", 600),
    ("10 to 60 min", HOUR),
    ("1 to 6 hours", 6 * HOUR),
    ("6 to 24 hours", DAY),
    ("1 to 7 days", 7 * DAY),
    ("over 7 days", usize::MAX),
];

/// Times count from the start of the scan.
pub(crate) struct Expiry {
    began: Instant,
    by_second: Vec<u32>,
    bands: [u64; BANDS.len()],
    count: u64,
    /// A uniform sample of the keys, each with its second.
    examples: Vec<(usize, String)>,
}

pub(crate) struct Cliff {
    pub seconds: Range<usize>,
    pub keys: u64,
    pub examples: Vec<String>,
}

impl Expiry {
    pub fn new() -> Self {
        Self {
            began: Instant::now(),
            by_second: Vec::new(),
            bands: [0; BANDS.len()],
            count: 0,
            examples: Vec::new(),
        }
    }

    /// In milliseconds.
    pub fn now(&self) -> u64 {
        self.began.elapsed().as_millis() as u64
    }

    pub fn note(&mut self, key: &[u8], at_millis: u64) {
        let second = (at_millis / 1000) as usize;
        self.bands[BANDS.partition_point(|&(_, end)| end <= second)] += 1;
        if second < HORIZON {
            self.by_second
                .resize(self.by_second.len().max(second + 1), 0);
            self.by_second[second] += 1;
        }
        self.count += 1;
        if self.examples.len() < EXAMPLES {
            self.examples.push((second, name(key)));
        } else if let Some(old) = self.examples.get_mut(fastrand::u64(..self.count) as usize) {
            *old = (second, name(key));
        }
    }

    pub fn histogram(&self, never: u64) -> Vec<Band> {
        let bands = BANDS.iter().map(|&(name, _)| name).zip(self.bands);
        let bands = bands.chain([("never", never)]);
        bands
            .map(|(expires, keys)| Band { expires, keys })
            .collect()
    }

    /// The fullest window that has `least` keys, and three times as many as the two windows on each
    /// side of it have together.
    ///
    /// A window is 2 % of the time that is left, from 2 to 30 seconds. So keys that were loaded at
    /// once with one TTL fall in one window, while jitter or steady traffic fills its neighbours too.
    pub fn cliff(&self, least: u64) -> Option<Cliff> {
        let within = |seconds: Range<usize>| -> u64 {
            let counts = &self.by_second[seconds.start.min(self.by_second.len())..];
            let counts = counts.iter().take(seconds.len());
            counts.map(|&keys| u64::from(keys)).sum()
        };
        let (keys, seconds) = (TOO_SOON..self.by_second.len())
            .filter(|&start| self.by_second[start] > 0)
            .filter_map(|start| {
                let width = (start / 50).clamp(2, 30);
                let keys = Some(within(start..start + width)).filter(|&keys| keys >= least)?;
                let around = within(start - 2 * width..start + 3 * width) - keys;
                (keys >= 3 * around).then_some((keys, start..start + width))
            })
            .max_by_key(|(keys, _)| *keys)?;
        let examples = self.examples.iter().filter(|(at, _)| seconds.contains(at));
        Some(Cliff {
            examples: examples.take(NAMED).map(|(_, key)| key.clone()).collect(),
            seconds,
            keys,
        })
    }
}
