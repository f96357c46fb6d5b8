//! Limits the connections that have shown no credentials, without letting them shut others out.
//!
//! Every connection begins as unauthenticated. When a port has too many of those, it closes the
//! oldest to make room for a new one. An authenticated connection is never closed this way.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use plimsoll_base::lock;
use tokio::sync::Notify;
use tokio::time::Instant;

const MAX_UNAUTHENTICATED: usize = 128;
/// Each connection gets at least this long to authenticate. Meanwhile, new ones wait in the
/// kernel's accept queue.
const GRACE_PERIOD: Duration = Duration::from_secs(1);

/// The unauthenticated connections of one port.
#[derive(Clone, Default)]
pub(crate) struct Unauthenticated(Arc<State>);

#[derive(Default)]
struct State {
    /// The connections by their number, so the oldest is first.
    connections: Mutex<BTreeMap<u64, Entry>>,
    slot_released: Notify,
}

struct Entry {
    accepted: Instant,
    eviction: Arc<Notify>,
}

/// Counts one connection as unauthenticated, until it is released or dropped.
pub(crate) struct Slot {
    port: Unauthenticated,
    number: u64,
    eviction: Arc<Notify>,
}

impl Unauthenticated {
    /// Waits until there is room for another connection. `number` must rise from call to call.
    pub async fn admit(&self, number: u64) -> Slot {
        while let Some(retry_at) = self.make_room() {
            _ = tokio::time::timeout_at(retry_at, self.0.slot_released.notified()).await;
        }
        let eviction = Arc::new(Notify::new());
        let entry = Entry {
            accepted: Instant::now(),
            eviction: eviction.clone(),
        };
        lock(&self.0.connections).insert(number, entry);
        Slot {
            port: self.clone(),
            number,
            eviction,
        }
    }

    /// Evicts the oldest connection if the port is full. If that one's grace period hasn't ended,
    /// it evicts nothing and returns the time at which it will end.
    fn make_room(&self) -> Option<Instant> {
        let mut connections = lock(&self.0.connections);
        if connections.len() < MAX_UNAUTHENTICATED {
            return None;
        }
        let oldest = connections.first_entry()?;
        let grace_end = oldest.get().accepted + GRACE_PERIOD;
        if Instant::now() < grace_end {
            return Some(grace_end);
        }
        oldest.remove().eviction.notify_one();
        None
    }
}

impl Slot {
    /// Stops counting the connection, which then can't be evicted.
    pub fn release(&self) {
        let state = &self.port.0;
        if lock(&state.connections).remove(&self.number).is_some() {
            state.slot_released.notify_one();
        }
    }

    /// Completes when the connection must close.
    pub async fn evicted(&self) {
        self.eviction.notified().await;
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.release();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_oldest_is_evicted_after_its_grace_period_and_an_authenticated_one_never() {
        let port = Unauthenticated::default();
        let start = Instant::now();
        let mut slots = Vec::new();
        for number in 0..MAX_UNAUTHENTICATED as u64 {
            slots.push(port.admit(number).await);
        }
        slots[0].release();
        slots.push(port.admit(1000).await);
        assert_eq!(start.elapsed(), Duration::ZERO);

        slots.push(port.admit(1001).await);
        assert_eq!(start.elapsed(), GRACE_PERIOD);
        let evicted = slots
            .iter()
            .filter(|slot| slot.evicted().now_or_never().is_some());
        assert_eq!(Vec::from_iter(evicted.map(|slot| slot.number)), [1]);
    }
}
