//! The loop that runs while this process leads. One task owns all state, and has many writes in
//! flight at once.
//!
//! A pod goes through these files in order:
//!
//! 1. `event_handlers.rs` adds it to the queue when the watch shows it without a node.
//! 2. `scheduling_cycle.rs` chooses a node for it, or else preempts, or marks it unschedulable.
//! 3. `binding_cycle.rs` assumes it on that node, binds its volumes, and binds it.
//! 4. `event_handlers.rs` forgets it as pending when the watch shows it bound.
//!
//! If step 2 or 3 fails, `failure_reports.rs` writes the reason to the pod's status.

mod binding_cycle;
mod event_handlers;
mod failure_reports;
mod scheduling_cycle;
mod writes;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use futures::StreamExt;
use plimsoll_api::Client;
use plimsoll_base::Limiter;
use plimsoll_model::Uid;
use plimsoll_placement::objects::{PodDecoder, PodInfo, UnboundState};
use plimsoll_placement::{EquivalenceClass, Placer, QueueingHints, SchedulerCache};
use tokio::time::Instant;

use self::binding_cycle::{Assumption, ScheduledEvent};
use self::failure_reports::ReportState;
use self::writes::{InFlightWrites, WriteKind};
use crate::api::ApiWriter;
use crate::config::{ProfileSettings, SchedulerSettings};
use crate::informers;
use crate::metrics::{LeaderPhase, Metrics};
use crate::queue::{QueueKey, SchedulingQueue};

/// Pods are scheduled for at most this long before the watches are read again.
const MAX_SCHEDULING_BURST: Duration = Duration::from_millis(10);
/// At most this many updates are taken from the watches before pods are scheduled again.
const MAX_UPDATE_BATCH: usize = 256;
/// Scheduling pauses while this many Scheduled events wait to be written.
const MAX_UNSENT_EVENTS: usize = 20_000;

/// A pod for one of our profiles that the API shows without a node.
///
/// What it waits for isn't recorded here. It is in the queue, or in
/// [`Scheduler::awaiting_volumes`], or else a write of its binding cycle is in flight or has
/// succeeded.
struct PendingPod<'a> {
    pod: Rc<PodInfo>,
    unbound: UnboundState,
    profile: &'a ProfileSettings,
    /// When the pod first became active, which is where its scheduling duration starts.
    queued_at: Instant,
    /// The node that was chosen for it, for as long as the cache counts it there.
    assumption: Option<Box<Assumption>>,
    failed_bindings: u32,
    report: ReportState,
}

impl PendingPod<'_> {
    fn class(&self, cache: &SchedulerCache) -> Rc<EquivalenceClass> {
        let constraints = &self.unbound.constraints;
        Rc::new(EquivalenceClass::new(
            cache,
            &self.pod,
            constraints,
            &self.profile.plugins,
        ))
    }
}

/// What to do for a pod at a certain time. A timer is never cancelled, so each action first checks
/// that it is still needed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    CheckVolumes(QueueKey),
    RetryReport(QueueKey),
}

struct Scheduler<'a> {
    profiles: &'a [ProfileSettings],
    metrics: &'a Metrics,
    api: &'a ApiWriter,
    cache: SchedulerCache,
    placer: Placer,
    queue: SchedulingQueue<EquivalenceClass>,
    /// The values are boxed, so that the table is cheap to grow.
    pending: HashMap<QueueKey, Box<PendingPod<'a>>>,
    pending_keys: HashMap<Uid, QueueKey>,
    /// How many pending pods there have ever been.
    arrivals: u64,
    /// The assumed pods whose claims aren't bound yet, each with the time at which it gives up.
    awaiting_volumes: BTreeMap<QueueKey, Instant>,
    timers: BTreeSet<(Instant, Timer)>,
    unsent_reports: VecDeque<QueueKey>,
    unsent_events: VecDeque<ScheduledEvent<'a>>,
    writes: InFlightWrites<'a, Self>,
}

/// Schedules pods until the future is dropped, which happens when leadership is lost.
pub(crate) async fn run(client: &Client, settings: &SchedulerSettings, metrics: &Metrics) {
    metrics.set_phase(LeaderPhase::Syncing);
    let api = ApiWriter::new(client, Limiter::new(settings.qps, settings.burst));
    let mut scheduler = Scheduler::new(settings, metrics, &api);
    let informers = informers::open(client, PodDecoder::default());
    let (lists, updates) = informers::wait_for_sync(informers).await;
    for list in lists {
        scheduler.handle_update(list);
    }
    metrics.set_phase(LeaderPhase::Scheduling);
    tracing::info!("scheduling: {} pods are waiting", scheduler.pending.len());

    let mut batches = updates.ready_chunks(MAX_UPDATE_BATCH);
    loop {
        let next_work_at = scheduler.do_due_work();
        tokio::select! {
            Some(batch) = batches.next() => {
                for update in batch.into_iter().flatten() {
                    scheduler.handle_update(update);
                }
            }
            Some(completion) = scheduler.writes.next() => completion(&mut scheduler),
            () = wait_until(next_work_at) => {}
        }
    }
}

async fn wait_until(time: Option<Instant>) {
    match time {
        Some(time) if time <= Instant::now() => tokio::task::yield_now().await,
        Some(time) => tokio::time::sleep_until(time).await,
        None => std::future::pending().await,
    }
}

impl<'a> Scheduler<'a> {
    fn new(settings: &'a SchedulerSettings, metrics: &'a Metrics, api: &'a ApiWriter) -> Self {
        Self {
            profiles: &settings.profiles,
            metrics,
            api,
            cache: SchedulerCache::default(),
            placer: Placer::default(),
            queue: SchedulingQueue::new(settings.queue),
            pending: HashMap::new(),
            pending_keys: HashMap::new(),
            arrivals: 0,
            awaiting_volumes: BTreeMap::new(),
            timers: BTreeSet::new(),
            unsent_reports: VecDeque::new(),
            unsent_events: VecDeque::new(),
            writes: InFlightWrites::new(),
        }
    }

    /// Does all that can be done now. Returns when there will be more to do, unless that depends on
    /// an update or on the end of a write.
    fn do_due_work(&mut self) -> Option<Instant> {
        let now = Instant::now();
        self.fire_timers(now);
        self.apply_hints(now);
        while self.can_schedule()
            && now.elapsed() < MAX_SCHEDULING_BURST
            && let Some(key) = self.queue.pop()
        {
            self.schedule_one(key);
            self.apply_hints(now);
        }
        self.send_reports();
        self.send_scheduled_events();

        let mut values = self.metrics.values();
        values.pending_pods = self.queue.lengths();
        values.writes_in_flight = self.writes.len();

        if self.can_schedule() && self.queue.has_active() {
            return Some(now);
        }
        let next_timer = self.timers.first().map(|(at, _)| *at);
        next_timer
            .into_iter()
            .chain(self.queue.next_deadline())
            .min()
    }

    fn fire_timers(&mut self, now: Instant) {
        while let Some(key) = self.queue.pop_backoff(now) {
            self.retry_after_backoff(key);
        }
        while let Some(&(at, timer)) = self.timers.first()
            && at <= now
        {
            self.timers.pop_first();
            match timer {
                Timer::CheckVolumes(key) => self.check_volumes(key),
                Timer::RetryReport(key) => self.unsent_reports.push_back(key),
            }
        }
    }

    /// Passes the cache's latest changes on to the pods that wait for them.
    fn apply_hints(&mut self, now: Instant) {
        let changes = self.cache.take_hints();
        self.queue.flush_unschedulable(changes, now);
        if changes.intersects(QueueingHints::STORAGE_CHANGED.union(QueueingHints::NODE_CHANGED)) {
            let waiting: Vec<_> = self.awaiting_volumes.keys().copied().collect();
            for key in waiting {
                self.check_volumes(key);
            }
        }
    }

    fn can_schedule(&self) -> bool {
        self.writes.has_capacity(WriteKind::Binding) && self.unsent_events.len() < MAX_UNSENT_EVENTS
    }
}
