//! One controller's place in the whole: what wakes it, and the loop that runs it.

use std::borrow::Cow;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use plimsoll_api::events::{EventType, InvolvedObject, Recorder};
use plimsoll_api::{Client, Error};
use plimsoll_base::Limiter;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::identity::Identity;
use super::queue::Queue;
use super::{Change, Key, Object, Resource, Store};
use crate::Args;
use crate::metrics::Metrics;
use crate::roster::Controller;

/// How many keys a controller works on at once, unless they depend on each other.
const WIDTH: usize = 8;
/// Failures are logged from this many in a row. Before that, most are races that the next try wins.
const LOGGED_FROM: u32 = 6;
const EVENTS_WAITING: usize = 10_000;
/// A later alarm rings after this long, and the look sets it again.
const LONGEST_ALARM: Duration = Duration::from_secs(24 * 3600);
/// A look at fewer objects than this needs no [rest](Context::rest).
const RESTS_FROM: usize = 100;
const REST_PER_OBJECT: Duration = Duration::from_micros(500);
const LONGEST_REST: Duration = Duration::from_secs(2);

/// After an error, the key is tried again with back-off.
pub(crate) type Outcome = Result<(), Error>;
type Notice = Box<dyn Fn(&Context, &Change)>;
type Reconcile = Box<dyn Fn(Rc<Context>, Key) -> LocalBoxFuture<'static, Outcome>>;

pub(crate) struct Context {
    pub store: Rc<Store>,
    pub args: Rc<Args>,
    pub(super) identity: Identity,
    name: &'static str,
    queue: RefCell<Queue>,
    stirred: Notify,
    needs: RefCell<Vec<&'static Resource>>,
    recorder: Recorder,
    metrics: Arc<Metrics>,
}

impl Context {
    pub fn new(
        controller: &Controller,
        store: &Rc<Store>,
        args: &Rc<Args>,
        anonymous: &Client,
        metrics: &Arc<Metrics>,
    ) -> Rc<Self> {
        let (rate_factor, burst_factor) = controller.request_factors();
        let (rate, burst) = (
            args.kube_api_qps.max(0.0) * rate_factor,
            args.kube_api_burst.saturating_mul(burst_factor),
        );
        let limiter = || Limiter::new(rate, burst);
        let (recorder, writer) = Recorder::detached(
            &store.client,
            controller.name,
            "",
            limiter(),
            store.urgent_work.clone(),
            EVENTS_WAITING,
        );
        tokio::task::spawn_local(writer);
        let account = Some(controller.account)
            .filter(|it| !it.is_empty() && args.use_service_account_credentials == Some(true));
        Rc::new(Self {
            store: store.clone(),
            args: args.clone(),
            identity: Identity::new(&store.client, anonymous, account, limiter()),
            name: controller.name,
            queue: RefCell::default(),
            stirred: Notify::new(),
            needs: RefCell::default(),
            recorder,
            metrics: metrics.clone(),
        })
    }

    /// The controller starts only once these are listed.
    pub fn read(&self, resource: &'static Resource) {
        self.store.watch(resource);
        self.needs.borrow_mut().push(resource);
    }

    pub fn on(
        self: &Rc<Self>,
        resource: &'static Resource,
        notice: impl Fn(&Self, &Change) + 'static,
    ) {
        self.read(resource);
        self.listen(Some(resource), Box::new(notice));
    }

    /// For every kind that any controller watches.
    pub fn on_any(self: &Rc<Self>, notice: impl Fn(&Self, &Change) + 'static) {
        self.listen(None, Box::new(notice));
    }

    fn listen(self: &Rc<Self>, resource: Option<&Resource>, notice: Notice) {
        let this = Rc::downgrade(self);
        self.store.listen(
            resource,
            Rc::new(move |change| drop(this.upgrade().inspect(|this| notice(this, change)))),
        );
    }

    /// Each of these wakes its own key.
    pub fn follow(self: &Rc<Self>, resource: &'static Resource) {
        self.on(resource, |cx, change| cx.wake(change.object.key.clone()));
    }

    /// Each of `owned` wakes its controller among `owners`, or without one those that might adopt
    /// it.
    pub fn follow_owned(self: &Rc<Self>, owned: &'static Resource, owners: &'static Resource) {
        self.on(owned, move |cx, change| {
            for object in change.versions() {
                match object.controller() {
                    Some(owner) if owner.kind == owners.kind => {
                        cx.wake(object.key.beside(&owner.name))
                    }
                    None if change.alters(|it| (it.labels.clone(), it.owners.clone())) => {
                        cx.wake_selecting(owners, object)
                    }
                    _ => {}
                }
            }
        });
    }

    pub fn wake_selecting(&self, resource: &Resource, object: &Object) {
        let candidates = self.store.within(resource, &object.key.namespace);
        candidates
            .iter()
            .filter(|it| it.selects(object))
            .for_each(|it| self.wake(it.key.clone()));
    }

    pub fn wake_all(&self, objects: Vec<Rc<Object>>) {
        objects
            .iter()
            .for_each(|object| self.wake(object.key.clone()));
    }

    pub fn wake(&self, key: Key) {
        self.queue.borrow_mut().add(key);
        self.stirred.notify_one();
    }

    /// Unless something wakes it sooner.
    pub fn wake_in(&self, key: &Key, pause: Duration) {
        self.queue
            .borrow_mut()
            .add_at(key.clone(), Instant::now() + pause.min(LONGEST_ALARM));
        self.stirred.notify_one();
    }

    /// `time` is in seconds since 1970.
    pub fn wake_at(&self, key: &Key, time: i64) {
        let now = jiff::Timestamp::now();
        let whole_seconds =
            Duration::from_secs(time.saturating_sub(now.as_second()).max(1).unsigned_abs());
        let passed = Duration::from_millis(now.subsec_millisecond().unsigned_abs().into());
        self.wake_in(key, whole_seconds - passed + Duration::from_millis(1));
    }

    /// For a look that has gone through this many objects. A look for each one's change would cost
    /// the square of their number, so the key's next look waits for a time that grows with it, and
    /// serves all the changes that came meanwhile.
    pub fn rest(&self, key: &Key, objects: usize) {
        if objects >= RESTS_FROM {
            let pause = REST_PER_OBJECT
                .saturating_mul(objects.try_into().unwrap_or(u32::MAX))
                .min(LONGEST_REST);
            self.queue
                .borrow_mut()
                .rest(key.clone(), Instant::now() + pause);
        }
    }

    pub fn note(&self, about: &Object, reason: &'static str, message: String) {
        self.record(about, EventType::Normal, reason, message);
    }

    pub fn warn(&self, about: &Object, reason: &'static str, message: String) {
        self.record(about, EventType::Warning, reason, message);
    }

    fn record(&self, about: &Object, severity: EventType, reason: &'static str, message: String) {
        let (Cow::Borrowed(api_version), Cow::Borrowed(kind)) =
            (&about.resource.api_version, &about.resource.kind)
        else {
            return;
        };
        let (namespace, name, uid) = (
            about.key.namespace.to_string(),
            about.name().into(),
            about.uid.to_string(),
        );
        let subject = InvolvedObject {
            api_version,
            kind,
            namespace,
            name,
            uid,
            field_path: String::new(),
        };
        self.recorder
            .record(subject, severity, reason.into(), message);
    }

    /// Runs `reconcile` for each of these that is woken and still exists.
    pub fn reconcile(
        self: &Rc<Self>,
        resource: &'static Resource,
        reconcile: impl AsyncFn(&Self, &Rc<Object>) -> Outcome + 'static,
    ) {
        self.run(async move |cx, key| match cx.store.get(resource, key) {
            Some(object) => match object.unreadable() {
                None => reconcile(cx, &object).await,
                Some(why) => Err(Error::Malformed(why.into())),
            },
            None => Ok(()),
        });
    }

    pub fn run(self: &Rc<Self>, reconcile: impl AsyncFn(&Self, &Key) -> Outcome + 'static) {
        self.spawn(WIDTH, reconcile);
    }

    /// For keys that compete for the same things.
    pub fn run_in_turn(self: &Rc<Self>, reconcile: impl AsyncFn(&Self, &Key) -> Outcome + 'static) {
        self.spawn(1, reconcile);
    }

    fn spawn(
        self: &Rc<Self>,
        width: usize,
        reconcile: impl AsyncFn(&Self, &Key) -> Outcome + 'static,
    ) {
        let reconcile = Rc::new(reconcile);
        let boxed = move |cx: Rc<Self>, key: Key| {
            let reconcile = reconcile.clone();
            async move { reconcile(&cx, &key).await }.boxed_local()
        };
        self.spawn_boxed(width, Box::new(boxed));
    }

    fn spawn_boxed(self: &Rc<Self>, width: usize, reconcile: Reconcile) {
        tokio::task::spawn_local(self.clone().work(width, reconcile));
    }

    async fn work(self: Rc<Self>, width: usize, reconcile: Reconcile) {
        for resource in self.needs.take() {
            self.store.listed(resource).await;
        }
        let (mut running, mut urgency) = (FuturesUnordered::new(), None);
        loop {
            while running.len() < width {
                let Some(key) = self.queue.borrow_mut().take(Instant::now()) else {
                    break;
                };
                running
                    .push(reconcile(self.clone(), key.clone()).map(move |outcome| (key, outcome)));
            }
            let depth = self.queue.borrow().depth();
            self.metrics.count(self.name, |tally| tally.depth = depth);
            urgency = (depth > 0).then(|| {
                urgency
                    .take()
                    .unwrap_or_else(|| self.store.urgent_work.begin())
            });
            let alarm = self
                .queue
                .borrow()
                .next_alarm()
                .filter(|_| running.len() < width);
            tokio::select! {
                Some((key, outcome)) = running.next() => self.finish(key, outcome),
                () = self.stirred.notified() => {}
                () = tokio::time::sleep_until(alarm.unwrap_or_else(Instant::now)), if alarm.is_some() => {}
            }
            // Most looks find nothing to do and never wait, and a long queue of them must not hold
            // up the watches.
            tokio::task::coop::consume_budget().await;
        }
    }

    fn finish(&self, key: Key, outcome: Outcome) {
        let failures =
            self.queue
                .borrow_mut()
                .finish(key.clone(), outcome.is_err(), Instant::now());
        self.queue.borrow_mut().shrink();
        self.metrics.count(self.name, |tally| {
            tally.done += 1;
            tally.retries += u64::from(failures > 0);
        });
        match outcome {
            // The same words from every key, so that the log folds them into one line.
            Err(error @ Error::Unreachable(_)) => tracing::warn!("{error}"),
            Err(error) if failures == LOGGED_FROM => {
                tracing::warn!("{}: {key}: {error}", self.name)
            }
            Err(error) => tracing::debug!("{}: {key}: {error}", self.name),
            Ok(()) => {}
        }
    }
}
