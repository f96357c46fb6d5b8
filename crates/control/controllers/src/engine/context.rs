//! One controller's handle on the cache, its work queue, its events and the clock.

use std::borrow::Cow;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_api::events::{EventType, InvolvedObject, Recorder};
use plimsoll_api::{Client, UrgentWork};
use plimsoll_base::Limiter;
use plimsoll_model::Uid;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::credentials::ControllerClient;
use super::event::Event;
use super::queue::WorkQueue;
use crate::args::Args;
use crate::cache::{Cache, Change, Key, Object, Resource};
use crate::metrics::Metrics;
use crate::views::Time;

const MAX_QUEUED_EVENTS: usize = 10_000;
/// A key that is due later is reconciled after this long, and then asks for the rest of its delay.
const LONGEST_DELAY: Duration = Duration::from_secs(24 * 3600);
/// A reconcile of fewer objects than this isn't [throttled](Context::throttle).
const THROTTLED_FROM: usize = 100;
const THROTTLE_PER_OBJECT: Duration = Duration::from_micros(500);
const LONGEST_THROTTLE: Duration = Duration::from_secs(2);

/// What all controllers share while this process is the leader.
pub struct Manager {
    pub cache: Rc<Cache>,
    pub args: Rc<Args>,
    /// A client without credentials, to which a service account's token is added.
    pub anonymous: Client,
    pub metrics: Arc<Metrics>,
    /// Under way while any controller has keys waiting. Normal events wait for its end.
    pub urgent_work: UrgentWork,
    /// The owner of each object that is being created at this moment.
    pub owners_creating: RefCell<Vec<Uid>>,
}

/// How a controller appears to the API server.
#[derive(Clone, Copy)]
pub struct ControllerInfo {
    pub name: &'static str,
    /// Its service account in kube-system, to which its default role is bound. With `None` it acts
    /// as the process itself.
    pub service_account: Option<&'static str>,
}

impl ControllerInfo {
    /// Its requests a second, and at once. As upstream, the namespace controller gets far more,
    /// because even an empty namespace takes a request for each kind.
    fn rate_limit(self, args: &Args) -> (f64, u32) {
        let qps = args.kube_api_qps.max(0.0);
        match self.name {
            "namespace-controller" => (qps * 20.0, args.kube_api_burst.saturating_mul(100)),
            _ => (qps, args.kube_api_burst),
        }
    }
}

/// One controller's context. Its requests are in `requests.rs`, and its loop in `workers.rs`.
pub struct Context {
    pub cache: Rc<Cache>,
    pub args: Rc<Args>,
    pub(super) manager: Rc<Manager>,
    pub(super) name: &'static str,
    pub(super) client: ControllerClient,
    pub(super) queue: RefCell<WorkQueue>,
    pub(super) queue_changed: Notify,
    /// The kinds that must be in the cache before the first reconcile.
    pub(super) watched: RefCell<Vec<&'static Resource>>,
    recorder: Recorder,
}

impl Context {
    /// Call this where local tasks can be spawned.
    pub fn new(manager: &Rc<Manager>, controller: ControllerInfo) -> Rc<Self> {
        let Manager { cache, args, .. } = &**manager;
        let (qps, burst) = controller.rate_limit(args);
        let (recorder, event_writer) = Recorder::detached(
            &cache.client,
            controller.name,
            "",
            Limiter::new(qps, burst),
            manager.urgent_work.clone(),
            MAX_QUEUED_EVENTS,
        );
        tokio::task::spawn_local(event_writer);
        let uses_accounts = args.use_service_account_credentials == Some(true);
        let client = ControllerClient::new(
            cache.client.clone(),
            manager.anonymous.clone(),
            controller.service_account.filter(|_| uses_accounts),
            Limiter::new(qps, burst),
        );
        Rc::new(Self {
            cache: cache.clone(),
            args: args.clone(),
            manager: manager.clone(),
            name: controller.name,
            client,
            queue: RefCell::default(),
            queue_changed: Notify::new(),
            watched: RefCell::default(),
            recorder,
        })
    }

    /// The time by the wall clock, to pass to a plan.
    pub fn now(&self) -> Time {
        Time::from_unix_seconds(jiff::Timestamp::now().as_second())
    }

    /// Keeps a kind in the cache. The controller starts only once the kind has been listed.
    pub fn watch(&self, resource: &'static Resource) {
        self.cache.watch(resource);
        self.watched.borrow_mut().push(resource);
    }

    /// Watches a kind, and calls `handler` for each change to one of its objects.
    pub fn on_change(
        self: &Rc<Self>,
        resource: &'static Resource,
        handler: impl Fn(&Self, &Change) + 'static,
    ) {
        self.watch(resource);
        self.cache
            .add_handler(resource, self.bind(Box::new(handler)));
    }

    /// Calls `handler` for each change to an object of any kind that any controller watches.
    pub fn on_any_change(self: &Rc<Self>, handler: impl Fn(&Self, &Change) + 'static) {
        self.cache.add_handler_for_all(self.bind(Box::new(handler)));
    }

    pub(super) fn bind(self: &Rc<Self>, handler: Box<Handler>) -> Rc<dyn Fn(&Change)> {
        let this = Rc::downgrade(self);
        Rc::new(move |change| {
            if let Some(this) = this.upgrade() {
                handler(&this, change);
            }
        })
    }

    /// Watches a kind, and enqueues each of its objects when that changes.
    pub fn enqueue_on_change(self: &Rc<Self>, resource: &'static Resource) {
        self.on_change(resource, |cx, change| cx.enqueue(change.object.key.clone()));
    }

    /// Watches `owned`. When one changes, its controller among `owners` is enqueued, or for an
    /// orphan the owners that might adopt it.
    pub fn enqueue_owner_on_change(
        self: &Rc<Self>,
        owned: &'static Resource,
        owners: &'static Resource,
    ) {
        self.on_change(owned, move |cx, change| {
            cx.enqueue_owners(change, owners, |owner| cx.enqueue(owner));
        });
    }

    /// Gives the key of the changed object's controller to `enqueue_controller`, if that is one of
    /// `owners`. For an orphan, it enqueues the owners that might adopt it.
    pub fn enqueue_owners(
        &self,
        change: &Change,
        owners: &Resource,
        enqueue_controller: impl Fn(Key),
    ) {
        let adoption = |it: &Object| (it.labels.clone(), it.owner_references.clone());
        for object in change.versions() {
            match object.controller() {
                Some(owner) if owner.kind == owners.kind => {
                    enqueue_controller(object.key.with_name(&owner.name));
                }
                None if change.alters(adoption) => self.enqueue_selecting(owners, object),
                _ => {}
            }
        }
    }

    /// Enqueues the objects of a kind whose selectors match `object`.
    pub fn enqueue_selecting(&self, resource: &Resource, object: &Object) {
        for candidate in self.cache.list_in(resource, object.namespace()) {
            if candidate.selects(object) {
                self.enqueue(candidate.key.clone());
            }
        }
    }

    pub fn enqueue_all(&self, objects: Vec<Rc<Object>>) {
        for object in objects {
            self.enqueue(object.key.clone());
        }
    }

    pub fn enqueue(&self, key: Key) {
        self.queue.borrow_mut().add(key);
        self.queue_changed.notify_one();
    }

    /// Enqueues the key after a delay. A reconcile of the key before then cancels this, so each
    /// reconcile must ask for the next one that it needs.
    pub fn enqueue_after(&self, key: &Key, delay: Duration) {
        let due = Instant::now() + delay.min(LONGEST_DELAY);
        self.queue.borrow_mut().add_at(key.clone(), due);
        self.queue_changed.notify_one();
    }

    /// Like [`Self::enqueue_after`], but this delay replaces a shorter one.
    pub fn postpone(&self, key: &Key, delay: Duration) {
        self.queue.borrow_mut().cancel_delay(key);
        self.enqueue_after(key, delay);
    }

    /// Like [`Self::enqueue_after`], until the wall clock shows `time`. If that has passed, it is
    /// until the next second begins.
    pub fn enqueue_at(&self, key: &Key, time: Time) {
        let now = jiff::Timestamp::now();
        let seconds = time.seconds_since(Time::from_unix_seconds(now.as_second()));
        let whole_seconds = Duration::from_secs(seconds.max(1).unsigned_abs());
        let passed = Duration::from_millis(now.subsec_millisecond().unsigned_abs().into());
        self.enqueue_after(key, whole_seconds - passed + Duration::from_millis(1));
    }

    /// Delays the key's next reconcile, after one that went through this many objects.
    ///
    /// One reconcile for each object's change would cost the square of their number. So the next
    /// one waits for a time that grows with that number, and serves all changes that came
    /// meanwhile.
    pub fn throttle(&self, key: &Key, objects: usize) {
        if objects >= THROTTLED_FROM {
            let delay = THROTTLE_PER_OBJECT.saturating_mul(objects.try_into().unwrap_or(u32::MAX));
            let until = Instant::now() + delay.min(LONGEST_THROTTLE);
            self.queue.borrow_mut().hold_until(key.clone(), until);
        }
    }

    /// Records an event about an object. Objects of kinds that only discovery knows get none.
    pub fn record(&self, about: &Object, event: Event) {
        let (Cow::Borrowed(api_version), Cow::Borrowed(kind)) =
            (&about.resource.api_version, &about.resource.kind)
        else {
            return;
        };
        let subject = InvolvedObject {
            api_version,
            kind,
            namespace: about.namespace().into(),
            name: about.name().into(),
            uid: about.uid.to_string(),
            field_path: String::new(),
        };
        let r#type = if event.is_warning {
            EventType::Warning
        } else {
            EventType::Normal
        };
        self.recorder
            .record(subject, r#type, event.reason.into(), event.message);
    }
}

type Handler = dyn Fn(&Context, &Change);
