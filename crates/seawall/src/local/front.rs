//! Each thread's own copy of the entry that it reads most.
//!
//! Taking a lock is a write, even to read. When one key gets most of the traffic, every core would
//! fight over its shard's lock; the copy is checked by reads alone.

use super::Entry;

/// On average, every so many reads go to the shard regardless. They choose the key, show eviction
/// that it is in use, and are the sample in which hot keys are found.
pub(super) const SAMPLE_EVERY: u32 = 32;

#[repr(align(128))]
pub(super) struct Front<K, V> {
    until_sample: u32,
    luck: u64,
    pub copy: Option<HotCopy<K, V>>,
    last_sample: u64,
}

pub(super) struct HotCopy<K, V> {
    pub key: K,
    pub entry: Entry<V>,
    pub hash: u64,
    /// Its shard's count, from before the entry was read. The copy stands while that does.
    pub changes: u64,
    /// Since the last sample.
    pub hits: u32,
}

impl<K, V> Default for Front<K, V> {
    fn default() -> Self {
        Self {
            until_sample: SAMPLE_EVERY,
            luck: 0,
            copy: None,
            last_sample: 0,
        }
    }
}

impl<K, V> Front<K, V> {
    #[inline]
    pub fn is_sample_due(&mut self) -> bool {
        self.until_sample -= 1;
        self.until_sample == 0
    }

    /// Sets when the next sample is due, and returns a random number. The gap varies by up to 8 either
    /// way, or traffic that repeats would have the same key sampled each time.
    #[inline]
    pub fn draw(&mut self) -> u32 {
        let stray = i32::from((self.luck >> 24) as i8) + 8;
        self.until_sample = SAMPLE_EVERY.wrapping_add_signed(stray >> 4);
        // Knuth's linear congruential generator.
        self.luck = self
            .luck
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        (self.luck >> 32) as u32
    }

    /// Says whether the sampled key should be copied: it already is, or it came up twice running. A
    /// copy that serves under a quarter of the reads is dropped, as it costs the others more.
    pub fn sample(&mut self, hash: u64) -> bool {
        self.copy
            .take_if(|copy| std::mem::take(&mut copy.hits) < SAMPLE_EVERY / 4 && copy.hash != hash);
        std::mem::replace(&mut self.last_sample, hash) == hash
            || self.copy.as_ref().is_some_and(|copy| copy.hash == hash)
    }
}
