//! Since when the controllers have been in unbroken contact with the API server.
//!
//! A node's silence, or a toleration that runs out, means something only if the node could have
//! been heard all the while. Each event of a watch shows that the server works. When none has come
//! for a while, the server is probed.

use std::cell::Cell;
use std::rc::{Rc, Weak};
use std::time::Duration;

use plimsoll_api::Client;
use tokio::time::Instant;

/// A little more than the 10 seconds between a node's heartbeats, so that the API server of a
/// cluster with a live node is never probed.
const LONGEST_QUIET: Duration = Duration::from_millis(12_500);
/// The least time that the server gets to answer a probe.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// A list without a resource version, which the server can't give while etcd is away.
const PROBE_PATH: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases?limit=1";

pub struct Connectivity {
    /// After this long without an event, the server is probed.
    probe_after: Duration,
    /// A longer time without contact is an outage: of the server, the network or this process.
    longest_gap: Duration,
    connected_since: Cell<Instant>,
    last_contact: Cell<Instant>,
}

impl Connectivity {
    /// The limits are such that an unnoticed outage is too short to use up a node's `grace_period`.
    pub(super) fn new(grace_period: Duration, now: Instant) -> Rc<Self> {
        let probe_after = (grace_period / 4).min(LONGEST_QUIET);
        Rc::new(Self {
            probe_after,
            longest_gap: probe_after + (probe_after / 2).max(SHORTEST_TIMEOUT),
            connected_since: Cell::new(now),
            last_contact: Cell::new(now),
        })
    }

    /// When the last outage ended. During an outage, this is `now`.
    pub fn connected_since(&self, now: Instant) -> Instant {
        if now.duration_since(self.last_contact.get()) > self.longest_gap {
            now
        } else {
            self.connected_since.get()
        }
    }

    pub(super) fn record_contact(&self, now: Instant) {
        self.connected_since.set(self.connected_since(now));
        self.last_contact.set(now);
    }

    /// Records an outage that the watches don't show, such as a full etcd that refuses every write.
    pub fn record_outage(&self, now: Instant) {
        self.connected_since.set(now);
    }

    /// Runs until `this` is dropped.
    pub(super) async fn probe_when_quiet(this: Weak<Self>, client: Client) {
        while let Some(this) = this.upgrade() {
            let due = this.last_contact.get() + this.probe_after;
            if Instant::now() < due {
                tokio::time::sleep_until(due).await;
                continue;
            }
            match client.get::<serde::de::IgnoredAny>(PROBE_PATH).await {
                Err(error) if error.code() != Some(403) => tokio::time::sleep(RETRY_DELAY).await,
                _ => this.record_contact(Instant::now()),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn contact_starts_anew_after_a_gap_and_does_not_count_during_one() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let connectivity = Connectivity::new(Duration::from_secs(50), start);
        for seconds in [10, 20, 33] {
            connectivity.record_contact(at(seconds));
        }
        assert_eq!(connectivity.connected_since(at(45)), start);
        assert_eq!(connectivity.connected_since(at(60)), at(60));
        for seconds in [91, 100] {
            connectivity.record_contact(at(seconds));
        }
        assert_eq!(connectivity.connected_since(at(105)), at(91));
    }
}
