//! Limiting the balancer's connections, without knowing who the callers are.
#![cfg_attr(
    not(test),
    deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)
)]

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::task::AbortHandle;
use tokio::time::Instant;

/// A new connection gets this long for its first answers, before it is compared with the others.
const GRACE: Duration = Duration::from_secs(2);

/// A limited set of connections on this thread.
///
/// If it refused new connections when full, any local user could lock the node's parts out. So it
/// closes the connection to which the server has sent least: a caller without credentials gets only
/// short answers.
pub struct ConnectionLimiter {
    limit: usize,
    open: RefCell<Vec<Weak<Relay>>>,
}

/// One connection. It counts as open for as long as its task holds this.
pub struct Relay {
    /// How many bytes the server has sent.
    pub server_bytes: AtomicU64,
    opened: Instant,
    task: Cell<Option<AbortHandle>>,
}

impl ConnectionLimiter {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            open: RefCell::default(),
        }
    }

    /// Runs a connection's work as a local task.
    pub fn spawn<F: Future<Output = ()> + 'static>(&self, work: impl FnOnce(Rc<Relay>) -> F) {
        let mut open = self.open.borrow_mut();
        open.retain(|relay| relay.strong_count() > 0);
        if open.len() >= self.limit {
            tracing::warn!(
                "{} connections are open at the balancer: ending the one that is least used",
                self.limit
            );
            if let Some(index) = self.least_used(&open)
                && let Some(relay) = open.swap_remove(index).upgrade()
                && let Some(task) = relay.task.take()
            {
                task.abort();
            }
        }
        let relay = Rc::new(Relay {
            server_bytes: AtomicU64::new(0),
            opened: Instant::now(),
            task: Cell::new(None),
        });
        let task = tokio::task::spawn_local(work(relay.clone()));
        relay.task.set(Some(task.abort_handle()));
        open.push(Rc::downgrade(&relay));
    }

    /// The index of the connection to close.
    fn least_used(&self, open: &[Weak<Relay>]) -> Option<usize> {
        let relays = || {
            open.iter()
                .enumerate()
                .filter_map(|(index, relay)| Some((index, relay.upgrade()?)))
        };
        // New connections are normally spared. In a flood they aren't, or the flood would push out
        // all the older ones.
        let is_flood = relays().filter(|(_, relay)| relay.is_new()).count() > self.limit / 2;
        let candidates = relays().filter(|(_, relay)| !is_flood || relay.is_new());
        let least = candidates.min_by_key(|(_, relay)| {
            let server_bytes = relay.server_bytes.load(Ordering::Relaxed);
            (relay.is_new(), server_bytes, relay.opened)
        });
        least.map(|(index, _)| index)
    }
}

impl Relay {
    fn is_new(&self) -> bool {
        self.opened.elapsed() < GRACE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn strangers_push_out_only_each_other() {
        let test = async {
            let limiter = ConnectionLimiter::new(8);
            let open = |server_bytes: u64| {
                let mut handle = Weak::new();
                limiter.spawn(|relay| {
                    relay.server_bytes.store(server_bytes, Ordering::Relaxed);
                    handle = Rc::downgrade(&relay);
                    async move {
                        let _kept = relay;
                        std::future::pending().await
                    }
                });
                handle
            };
            let alive =
                |all: &[Weak<Relay>]| all.iter().filter(|relay| relay.strong_count() > 0).count();
            let parts = [open(50_000), open(90_000)];
            tokio::time::sleep(GRACE).await;
            let strangers: Vec<_> = (0..1000).map(|_| open(2000)).collect();
            tokio::time::sleep(GRACE).await;
            let newcomers = [open(0), open(0)];
            tokio::time::sleep(GRACE).await;
            assert_eq!(
                (alive(&parts), alive(&strangers), alive(&newcomers)),
                (2, 4, 2)
            );
        };
        tokio::task::LocalSet::new().run_until(test).await;
    }
}
