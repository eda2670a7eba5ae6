//! What eviction goes by: how much each key is used, remembered for a while after it has left.

/// A shard's time. It passes as values are inserted, [`TICKS_PER_TURNOVER`] ticks for as many as
/// the shard holds, and wraps.
pub(super) type Tick = u16;

pub(super) const TICKS_PER_TURNOVER: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Usage {
    /// In how many ticks it was used, so that a burst counts once. Halved now and then.
    pub count: u8,
    pub last: Tick,
}

impl Usage {
    const MOST: u8 = 15;

    pub fn first(now: Tick) -> Self {
        Self {
            count: 1,
            last: now,
        }
    }

    pub fn again(self, now: Tick) -> Self {
        Self {
            count: Self::MOST.min(self.count + 1),
            last: now,
        }
    }

    pub fn halved(self) -> Self {
        Self {
            count: self.count / 2,
            ..self
        }
    }

    pub fn idle(self, now: Tick) -> Tick {
        now.wrapping_sub(self.last)
    }

    /// An estimate of how often it will be used. The least of a sample is evicted.
    pub fn worth(self, now: Tick) -> f32 {
        (f32::from(self.count) + 0.5)
            / (f32::from(self.idle(now)) + TICKS_PER_TURNOVER as f32 / 2.0)
    }

    /// Whether a newcomer, whose use before last was at `previous`, should take `victim`'s place:
    /// if it is clearly used more, or as much and twice since the victim was. The second case
    /// follows a shift in popularity, and still keeps part of a loop that is too long for the cache.
    pub fn beats(self, previous: Option<Tick>, victim: Self, now: Tick) -> bool {
        let twice_since = previous.is_some_and(|tick| now.wrapping_sub(tick) < victim.idle(now));
        self.count > victim.count + 1 || (self.count >= victim.count && twice_since)
    }

    /// In the low 20 bits.
    #[inline]
    pub fn pack(self) -> u32 {
        u32::from(self.count) << 16 | u32::from(self.last)
    }

    #[inline]
    pub fn unpack(bits: u32) -> Self {
        Self {
            count: (bits >> 16) as u8 & Self::MOST,
            last: bits as Tick,
        }
    }
}

/// Where an evicted key was.
#[derive(Clone, Copy, Debug)]
pub(super) enum Side {
    Window,
    Main,
}

/// Fingerprints of keys that have left: four for each resident one, in 16 bytes. It is empty until
/// the first eviction.
#[derive(Default)]
pub(super) struct History {
    /// A fingerprint in the high 12 bits, over a packed [`Usage`]; zero is free.
    buckets: Vec<[u32; 4]>,
    /// By [`Side`], about the last tenth of a turnover of evictions. A miss on one of these keys
    /// would have been a hit had that side been a little larger.
    near_misses: [Vec<u16>; 2],
}

fn fingerprint(hash: u64) -> u32 {
    ((hash >> 40) as u32 & 0xfff).max(1)
}

fn index(hash: u64, len: usize) -> usize {
    ((u64::from(hash as u32) * len as u64) >> 32) as usize
}

fn place<T>(items: &mut [T], hash: u64) -> Option<&mut T> {
    items.get_mut(index(hash, items.len()))
}

impl History {
    /// Starts again if the shard now holds far more or fewer entries than this was made for.
    pub fn fit(&mut self, entries: usize) {
        if !(entries / 2..=entries * 2).contains(&self.buckets.len()) {
            self.buckets = vec![[0; 4]; entries];
            self.near_misses = [(); 2].map(|()| vec![0; entries / 10 + 1]);
        }
    }

    pub fn remember(&mut self, hash: u64, usage: Usage, evicted_from: Option<Side>, now: Tick) {
        let keep = |bits: &&mut u32| {
            (
                **bits != 0,
                Usage::unpack(**bits).count,
                Tick::MAX - Usage::unpack(**bits).idle(now),
            )
        };
        if let Some(bits) =
            place(&mut self.buckets, hash).and_then(|bucket| bucket.iter_mut().min_by_key(keep))
        {
            *bits = fingerprint(hash) << 20 | usage.pack();
        }
        if let Some(mark) =
            evicted_from.and_then(|side| place(&mut self.near_misses[side as usize], hash))
        {
            *mark = fingerprint(hash) as u16;
        }
    }

    pub fn knows(&self, hash: u64) -> bool {
        let bucket = self.buckets.get(index(hash, self.buckets.len()));
        bucket.is_some_and(|bucket| bucket.iter().any(|bits| bits >> 20 == fingerprint(hash)))
    }

    /// Forgets a key that has come back, and returns its usage and which side only just lost it.
    pub fn recall(&mut self, hash: u64) -> Option<(Usage, Option<Side>)> {
        let bits = place(&mut self.buckets, hash)?
            .iter_mut()
            .find(|bits| **bits >> 20 == fingerprint(hash))?;
        let usage = Usage::unpack(std::mem::take(bits));
        let side = [Side::Window, Side::Main].into_iter().find(|&side| {
            let mark = place(&mut self.near_misses[side as usize], hash);
            mark.filter(|mark| u32::from(**mark) == fingerprint(hash))
                .map(std::mem::take)
                .is_some()
        });
        Some((usage, side))
    }

    pub fn halve(&mut self) {
        for bits in self.buckets.as_flattened_mut() {
            *bits = *bits >> 20 << 20 | Usage::unpack(*bits).halved().pack();
        }
    }
}
