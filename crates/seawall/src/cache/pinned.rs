//! Keeps pinned keys fresh in L1, whether or not they are read.

use super::core::Core;
use crate::Key;
use std::{sync::Arc, time::Duration};

/// The least time between two passes, however often pinned keys change.
const REST: Duration = Duration::from_millis(5);

impl<K: Key, V: Send + Sync + 'static> Core<K, V> {
    pub async fn keep_pinned(self: Arc<Self>) {
        // An entry is due for the last tenth of its time, and a pass must fall early in that.
        let shortest = self.settings.ttl.min(self.settings.local_ttl);
        let every = (shortest / 50).clamp(Duration::from_millis(20), Duration::from_secs(1));
        self.keyspace.ready().await;
        loop {
            if self.keyspace.mode().reads_cache() {
                self.renew_pinned().await;
            }
            tokio::time::sleep(REST).await;
            self.clock
                .before(self.clock.now() + every, self.pinned_voided.notified())
                .await;
        }
    }

    async fn renew_pinned(self: &Arc<Self>) {
        let now = self.clock.now();
        for key in self.pinned.iter() {
            let entry = self.local.get(key);
            match entry.filter(|entry| self.is_current(key, entry.loaded.version)) {
                Some(entry) if now < entry.renew_at => {}
                Some(entry) if now < entry.trusted_until => self.renew_if_due(key, now),
                _ => self.fly_ahead(key),
            }
            tokio::task::coop::consume_budget().await;
        }
    }
}
