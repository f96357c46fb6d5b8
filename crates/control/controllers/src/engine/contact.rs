//! Since when the controllers have been in unbroken contact with the API server.
//!
//! A node's silence, or a toleration that runs out, means something only if the node could have
//! been heard all the while. Each event of a watch shows that the server works. When none has come
//! for a while, the server is asked.

use std::cell::Cell;
use std::rc::{Rc, Weak};
use std::time::Duration;

use plimsoll_api::Client;
use tokio::time::Instant;

/// A little more than the 10 seconds between a node's heartbeats, so that a cluster with a live
/// node is never asked.
const LONGEST_QUIET: Duration = Duration::from_millis(12_500);
/// The least time that the server gets for its answer.
const SHORTEST_PATIENCE: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// A list without a version, which the server can't give while etcd is away.
const QUESTION: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases?limit=1";

pub struct Contact {
    /// After this long without an event, the server is asked.
    quiet: Duration,
    /// A longer time between two signs is an outage, be it the server's, the network's or this
    /// process's own.
    longest_gap: Duration,
    since: Cell<Instant>,
    last_sign: Cell<Instant>,
}

impl Contact {
    /// An outage that goes unnoticed is too short to use up a node's `grace_period`.
    pub(super) fn new(grace_period: Duration, now: Instant) -> Rc<Self> {
        let quiet = (grace_period / 4).min(LONGEST_QUIET);
        let longest_gap = quiet + (quiet / 2).max(SHORTEST_PATIENCE);
        Rc::new(Self {
            quiet,
            longest_gap,
            since: Cell::new(now),
            last_sign: Cell::new(now),
        })
    }

    /// During an outage, this is `now`.
    pub fn since(&self, now: Instant) -> Instant {
        if now.duration_since(self.last_sign.get()) > self.longest_gap {
            now
        } else {
            self.since.get()
        }
    }

    pub(super) fn note_sign(&self, now: Instant) {
        self.since.set(self.since(now));
        self.last_sign.set(now);
    }

    /// For an outage that the watches don't show, such as a full etcd that refuses every write.
    pub fn note_outage(&self, now: Instant) {
        self.since.set(now);
    }

    /// Runs for as long as the contact exists.
    pub(super) async fn ask_when_quiet(this: Weak<Self>, client: Client) {
        while let Some(contact) = this.upgrade() {
            let due = contact.last_sign.get() + contact.quiet;
            if Instant::now() < due {
                tokio::time::sleep_until(due).await;
                continue;
            }
            match client.get::<serde::de::IgnoredAny>(QUESTION).await {
                Err(error) if error.code() != Some(403) => tokio::time::sleep(RETRY_PAUSE).await,
                _ => contact.note_sign(Instant::now()),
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
        let contact = Contact::new(Duration::from_secs(50), start);
        [10, 20, 33]
            .into_iter()
            .for_each(|seconds| contact.note_sign(at(seconds)));
        assert_eq!(
            [contact.since(at(45)), contact.since(at(60))],
            [start, at(60)]
        );
        [91, 100]
            .into_iter()
            .for_each(|seconds| contact.note_sign(at(seconds)));
        assert_eq!(contact.since(at(105)), at(91));
    }
}
