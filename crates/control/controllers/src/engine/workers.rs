//! The loop that takes keys from a controller's queue and reconciles them.

use std::rc::Rc;

use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::time::Instant;

use super::Context;
use crate::cache::{Key, Object, Resource};
use crate::error::{Error, Result};

/// How many keys a controller reconciles at once, unless they depend on each other.
const WORKERS: usize = 8;
/// A failure is logged when it is this many in a row. Most earlier ones are races, which the next
/// try wins.
const LOGGED_FAILURE: u32 = 6;

type Reconcile = Box<dyn Fn(Rc<Context>, Key) -> LocalBoxFuture<'static, Result>>;

impl Context {
    /// Runs `reconcile` for each enqueued object of this kind that still exists.
    pub fn run(
        self: &Rc<Self>,
        resource: &'static Resource,
        reconcile: impl AsyncFn(&Self, &Rc<Object>) -> Result + 'static,
    ) {
        self.run_keys(async move |cx, key| {
            let Some(object) = cx.cache.get(resource, key) else {
                return Ok(());
            };
            match object.unreadable() {
                None => reconcile(cx, &object).await,
                Some(why) => Err(object.unreadable_error(why)),
            }
        });
    }

    /// Runs `reconcile` for each enqueued key, whether or not an object has that key.
    pub fn run_keys(self: &Rc<Self>, reconcile: impl AsyncFn(&Self, &Key) -> Result + 'static) {
        self.spawn(WORKERS, boxed(reconcile));
    }

    /// Like [`Self::run_keys`], one key at a time. It is for keys that compete for the same things.
    pub fn run_keys_serially(
        self: &Rc<Self>,
        reconcile: impl AsyncFn(&Self, &Key) -> Result + 'static,
    ) {
        self.spawn(1, boxed(reconcile));
    }

    fn spawn(self: &Rc<Self>, workers: usize, reconcile: Reconcile) {
        tokio::task::spawn_local(self.clone().work(workers, reconcile));
    }

    async fn work(self: Rc<Self>, workers: usize, reconcile: Reconcile) {
        for resource in self.watched.take() {
            self.cache.wait_for_sync(resource).await;
        }
        let mut running = FuturesUnordered::new();
        let mut urgency = None;
        loop {
            while running.len() < workers {
                let Some(key) = self.queue.borrow_mut().pop(Instant::now()) else {
                    break;
                };
                let reconciling = reconcile(self.clone(), key.clone());
                running.push(reconciling.map(move |result| (key, result)));
            }
            let depth = self.queue.borrow().depth();
            let manager = &self.manager;
            manager
                .metrics
                .update_queue(self.name, |queue| queue.depth = depth);
            if depth == 0 {
                urgency = None;
            } else if urgency.is_none() {
                urgency = Some(manager.urgent_work.begin());
            }
            let due = self.queue.borrow().next_due();
            let is_waiting = due.is_some() && running.len() < workers;
            tokio::select! {
                Some((key, result)) = running.next() => self.finish(key, result),
                () = self.queue_changed.notified() => {}
                () = tokio::time::sleep_until(due.unwrap_or_else(Instant::now)), if is_waiting => {}
            }
            // Most reconciles find nothing to do and never wait. A long queue of them must not
            // hold up the watches.
            tokio::task::coop::consume_budget().await;
        }
    }

    fn finish(&self, key: Key, result: Result) {
        let mut queue = self.queue.borrow_mut();
        let failures = queue.finish(key.clone(), result.is_err(), Instant::now());
        queue.shrink();
        self.manager.metrics.update_queue(self.name, |queue| {
            queue.adds += 1;
            queue.retries += u64::from(failures > 0);
        });
        let name = self.name;
        match result {
            // Every key logs the same words, so that the log folds them into one line.
            Err(Error::Api(error @ plimsoll_api::Error::Unreachable(_))) => {
                tracing::warn!("{error}");
            }
            Err(error) if failures == LOGGED_FAILURE => tracing::warn!("{name}: {key}: {error}"),
            Err(error) => tracing::debug!("{name}: {key}: {error}"),
            Ok(()) => {}
        }
    }
}

/// Erases the controller's type, so that the binary has the loop only once.
fn boxed(reconcile: impl AsyncFn(&Context, &Key) -> Result + 'static) -> Reconcile {
    let reconcile = Rc::new(reconcile);
    Box::new(move |cx, key| {
        let reconcile = reconcile.clone();
        async move { reconcile(&cx, &key).await }.boxed_local()
    })
}
