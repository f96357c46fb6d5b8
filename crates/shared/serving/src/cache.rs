//! A bounded cache of the API server's answers to reviews.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use plimsoll_base::lock;
use ring::digest::{SHA256, digest};
use tokio::time::Instant;

const MAX_ENTRIES: usize = 1024;

/// Keys are kept as digests, so that they have a fixed size and no token stays in memory.
pub(crate) struct Cache<T>(Mutex<HashMap<Digest, Entry<T>>>);

type Digest = Box<[u8]>;

struct Entry<T> {
    expires: Instant,
    value: T,
}

impl<T: Clone> Cache<T> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub fn get(&self, key: &str) -> Option<T> {
        let entries = lock(&self.0);
        let entry = entries.get(digest(&SHA256, key.as_bytes()).as_ref())?;
        (Instant::now() < entry.expires).then(|| entry.value.clone())
    }

    /// Also drops the entries that have expired and, if the cache is full, the next to expire.
    pub fn put(&self, key: &str, value: T, ttl: Duration) {
        let mut entries = lock(&self.0);
        let now = Instant::now();
        let mut cutoff = now;
        if entries.len() >= MAX_ENTRIES {
            let next_expiry = entries.values().map(|entry| entry.expires).min();
            cutoff = cutoff.max(next_expiry.unwrap_or(now));
        }
        entries.retain(|_, entry| entry.expires > cutoff);

        let key = digest(&SHA256, key.as_bytes()).as_ref().into();
        let expires = now + ttl;
        entries.insert(key, Entry { expires, value });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn entries_expire_and_their_number_is_bounded() {
        let cache = Cache::new();
        for number in 0..MAX_ENTRIES + 10 {
            cache.put(
                &number.to_string(),
                number,
                Duration::from_secs(1 + number as u64),
            );
        }
        assert_eq!(cache.0.lock().unwrap().len(), MAX_ENTRIES);
        assert_eq!((cache.get("9"), cache.get("10")), (None, Some(10)));
        tokio::time::advance(Duration::from_secs(11)).await;
        assert_eq!((cache.get("10"), cache.get("11")), (None, Some(11)));
    }
}
