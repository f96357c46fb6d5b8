//! Bounds the connections of callers who have shown no credentials, without letting them shut
//! others out.
//!
//! Every connection begins as a stranger's. When there are too many, the oldest is closed to make
//! room for a new one.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use plimsoll_base::lock;
use tokio::sync::Notify;
use tokio::time::Instant;

const MAX_STRANGERS: usize = 128;
/// Each caller gets this long to show who it is. Meanwhile new ones wait in the kernel's queue.
const GRACE: Duration = Duration::from_secs(1);

/// The strangers on one port.
#[derive(Clone, Default)]
pub(crate) struct Strangers(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// By order of arrival: when each came, and how to dismiss it.
    present: Mutex<BTreeMap<u64, (Instant, Arc<Notify>)>>,
    one_left: Notify,
}

/// One connection's place among the strangers, which it gives up when it is dropped.
pub(crate) struct Visit {
    strangers: Strangers,
    number: u64,
    dismissal: Arc<Notify>,
}

impl Strangers {
    /// Waits until there is room. `number` must rise from call to call.
    pub async fn admit(&self, number: u64) -> Visit {
        while let Some(until) = self.make_room() {
            _ = tokio::time::timeout_at(until, self.0.one_left.notified()).await;
        }
        let dismissal = Arc::new(Notify::new());
        lock(&self.0.present).insert(number, (Instant::now(), dismissal.clone()));
        Visit {
            strangers: self.clone(),
            number,
            dismissal,
        }
    }

    /// `None` if there is room now. Otherwise the time at which the oldest has had its grace.
    fn make_room(&self) -> Option<Instant> {
        let mut present = lock(&self.0.present);
        if present.len() < MAX_STRANGERS {
            return None;
        }
        let oldest = present.first_entry()?;
        let until = oldest.get().0 + GRACE;
        if Instant::now() < until {
            return Some(until);
        }
        oldest.remove().1.notify_one();
        None
    }
}

impl Visit {
    /// The caller is a stranger no longer, and won't be dismissed.
    pub fn end(&self) {
        if lock(&self.strangers.0.present)
            .remove(&self.number)
            .is_some()
        {
            self.strangers.0.one_left.notify_one();
        }
    }

    /// Completes when the connection must close.
    pub async fn dismissed(&self) {
        self.dismissal.notified().await;
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.end();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_oldest_stranger_makes_room_after_its_grace_and_a_known_caller_never_does() {
        let (strangers, start, mut visits) = (Strangers::default(), Instant::now(), Vec::new());
        for number in 0..MAX_STRANGERS as u64 {
            visits.push(strangers.admit(number).await);
        }
        visits[0].end();
        visits.push(strangers.admit(1000).await);
        assert_eq!(start.elapsed(), Duration::ZERO);

        visits.push(strangers.admit(1001).await);
        assert_eq!(start.elapsed(), GRACE);
        let dismissed = visits
            .iter()
            .filter(|visit| visit.dismissed().now_or_never().is_some());
        assert_eq!(Vec::from_iter(dismissed.map(|visit| visit.number)), [1]);
    }
}
