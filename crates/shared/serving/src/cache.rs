//! A bounded cache of the API server's answers.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use ring::digest::{SHA256, digest};
use tokio::time::Instant;

const MAX_ENTRIES: usize = 1024;

/// Keys are kept as digests: they are of one size, and no token stays in memory.
pub(crate) struct Cache<T>(Mutex<HashMap<Digest, (Instant, T)>>);

type Digest = Box<[u8]>;

impl<T: Clone> Cache<T> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub fn get(&self, key: &str) -> Option<T> {
        let entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (expiry, value) = entries.get(digest(&SHA256, key.as_bytes()).as_ref())?;
        (Instant::now() < *expiry).then(|| value.clone())
    }

    pub fn put(&self, key: &str, value: T, lifetime: Duration) {
        let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let now = Instant::now();
        let first_to_expire = entries
            .values()
            .map(|(expiry, _)| *expiry)
            .min()
            .filter(|_| entries.len() >= MAX_ENTRIES);
        let cutoff = first_to_expire.map_or(now, |first| first.max(now));
        entries.retain(|_, (expiry, _)| *expiry > cutoff);
        entries.insert(
            digest(&SHA256, key.as_bytes()).as_ref().into(),
            (now + lifetime, value),
        );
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
