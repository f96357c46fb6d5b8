//! The task that runs one pod: it wakes on any hint, looks, plans, acts and reports.

mod acting;
mod showing;

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use plimsoll_base::{
    Backoff,
    task::{publish, until},
};
use plimsoll_node_objects::WatchedObject;
use plimsoll_node_pod::{PodExt, after, seconds};
use plimsoll_node_server::PodView;
use plimsoll_node_stats::PodStartTimer;
use plimsoll_node_volumes::PodVolumeStatus;
use tokio::{
    sync::{mpsc, watch},
    time::Instant,
};

use super::{
    Desired, Verdict,
    act::Done,
    adopt,
    lifecycle::{BackOff, Lifecycle},
    observe::observe,
    observed::{Observed, State, Unhealthy},
    plan::Action,
    probes::Kind,
    recheck::Recheck,
    report::{Reporter, Written},
    slots::Slots,
    watchers::Watchers,
};
use crate::{
    context::{Context, Scope},
    pinning::Sighting,
    spec::{referenced_objects, resources::ResourceAllocation, support},
};

/// The offline cache's name for pods.
const CACHED: &str = "pod";
/// All pods share one thread. After a step that takes longer, as with thousands of containers,
/// others get their turn.
const LONG_STEP: Duration = Duration::from_millis(50);
/// Even a pod that is deleted by force has this long for its preStop hooks, as under kubelet.
const SHORTEST_GRACE: Duration = Duration::from_secs(1);

pub enum Message {
    /// The process of this sandbox or container has ended, or there is none to watch.
    MayHaveEnded(String),
    Probed(String, Kind, bool),
    Mounted(PodVolumeStatus),
    /// The volumes' task has ended, so they can be removed.
    Unattended,
    Acted(Box<(Action, Done)>),
    Reported(Written),
}

/// What a worker tells the roster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Milestone {
    /// The pod has ended, and its resources are free.
    Released,
    /// Nothing of it is left.
    Gone,
}

/// How far a pod that is ending has come.
struct Ending {
    by: Instant,
    /// Set if the node ended it.
    verdict: Option<Verdict>,
    released: bool,
    purged: bool,
}

enum Volumes {
    Unneeded,
    /// Dropping the sender ends the task.
    Kept(Option<watch::Sender<Arc<Pod>>>, Option<PodVolumeStatus>),
}

pub struct Worker {
    scope: Scope,
    desired: Desired,
    view: watch::Sender<PodView>,
    tell: Box<dyn Fn(Milestone) + Send + Sync>,
    inbox: mpsc::UnboundedSender<Message>,
    observed: Observed,
    /// Whether the runtime must be asked before the next plan.
    stale: bool,
    recheck: Recheck,
    /// Whether the runtime has been asked yet, and whether the API's status has been read into what
    /// it said.
    looked: bool,
    recalled: bool,
    unsupported: Option<String>,
    volumes: Volumes,
    objects: Vec<WatchedObject>,
    cgroup: Option<ResourceAllocation>,
    ending: Option<Ending>,
    slots: Slots,
    /// The containers whose start the runtime has answered, until the next look finds them.
    answered: Vec<String>,
    /// By container, from the last plan.
    back_offs: Vec<(String, BackOff)>,
    /// Whether the offline cache has the pod.
    cached: bool,
    watchers: Watchers,
    reporter: Reporter,
    stopwatch: PodStartTimer,
    /// The back-offs and pull failures that last had an event, by what they are about.
    announced: HashMap<String, String>,
    /// The next time at which something is due.
    alarm: Option<Instant>,
}

impl Worker {
    /// The worker ends once the pod is removed and gone.
    pub fn spawn(
        context: &Arc<Context>,
        desired: watch::Receiver<Desired>,
        tell: impl Fn(Milestone) + Send + Sync + 'static,
    ) -> watch::Receiver<PodView> {
        let first = desired.borrow().clone();
        let status = Arc::new(
            first
                .remote
                .as_ref()
                .map(|remote| remote.status.clone())
                .unwrap_or_default(),
        );
        let (view, viewer) = watch::channel(PodView {
            pod: first.pod.clone(),
            status,
            sandbox_id: None,
        });
        let (inbox, messages) = mpsc::unbounded_channel();
        let worker = Self {
            scope: Scope::of(context, &first.pod),
            unsupported: support::message(&support::unsupported_fields(&first.pod)),
            desired: first,
            view,
            tell: Box::new(tell),
            inbox,
            observed: Observed::default(),
            stale: true,
            recheck: Recheck::default(),
            looked: false,
            recalled: false,
            volumes: Volumes::Unneeded,
            objects: Vec::new(),
            cgroup: None,
            ending: None,
            slots: Slots::default(),
            answered: Vec::new(),
            back_offs: Vec::new(),
            cached: false,
            watchers: Watchers::default(),
            reporter: Reporter::default(),
            stopwatch: PodStartTimer::start(),
            announced: HashMap::new(),
            alarm: None,
        };
        tokio::spawn(Box::new(worker).run(desired, messages));
        viewer
    }

    /// The pods that an earlier run left in the offline cache, each with its last status.
    pub fn cached(context: &Context) -> Vec<Pod> {
        context.cache.all(CACHED)
    }

    async fn run(
        mut self: Box<Self>,
        mut desired: watch::Receiver<Desired>,
        mut messages: mpsc::UnboundedReceiver<Message>,
    ) {
        let (mut health, mut ledger) = (
            self.scope.context.health.clone(),
            self.scope.context.pins.ledger(),
        );
        let mut pauses = Backoff::new(Duration::from_millis(100), Duration::from_secs(5));
        self.reporter.see(self.desired.remote.as_ref());
        if let Some(fields) = self.unsupported.clone().filter(|_| !self.is_to_end()) {
            self.scope.warn(support::REASON, fields);
        }
        while !self.ending.as_ref().is_some_and(|ending| ending.purged) {
            self.alarm = None;
            self.attend_volumes();
            self.stale |= self.recheck.take_due(Instant::now());
            if self.stale && health.borrow_and_update().connections > 0 {
                match Box::pin(observe(&self.scope, &self.observed)).await {
                    Ok(observed) => {
                        pauses.reset();
                        self.take_in(observed);
                    }
                    Err(error) => {
                        tracing::warn!("can't ask the runtime about a pod: {error}");
                        self.wake_at(after(Instant::now(), pauses.step()));
                    }
                }
            }
            let began = Instant::now();
            if self.looked {
                self.step();
            }
            if began.elapsed() > LONG_STEP {
                tokio::time::sleep(began.elapsed()).await;
            }
            if let Some(due) = self.recheck.due() {
                self.wake_at(due);
            }
            tokio::select! {
                biased;
                Some(message) = messages.recv() => self.receive(message),
                Ok(()) = desired.changed() => self.want(desired.borrow_and_update().clone()),
                Ok(()) = health.changed() => {
                    self.stale = true;
                    self.slots.hurry();
                }
                Ok(()) = ledger.changed(), if self.slots.failures().next().is_some() => self.slots.hurry(),
                () = until(self.alarm) => {}
            }
            while let Ok(message) = messages.try_recv() {
                self.receive(message);
            }
        }
        self.scope
            .context
            .cache
            .remove(CACHED, self.scope.pod.uid().as_str());
        self.scope
            .context
            .stats
            .metrics
            .remove_pod(&self.scope.pod.uid());
        (self.tell)(Milestone::Gone);
    }

    fn take_in(&mut self, observed: Observed) {
        (self.observed, self.stale) = (observed, false);
        self.recheck.looked(&self.observed, Instant::now());
        let started = self
            .observed
            .instances
            .iter()
            .filter(|run| run.state != State::Created);
        let sightings = started.map(|run| Sighting {
            id: &run.id,
            container: &run.name,
            runs: run.is_live(),
        });
        self.scope
            .context
            .pins
            .see(&self.scope.pod, &self.scope.context.settings, sightings);
        if !self.looked {
            adopt::claim(&mut self.observed);
            self.recall();
            self.looked = true;
        }
    }

    fn recall(&mut self) {
        if let Some(remote) = self.reporter.remote().filter(|_| !self.recalled) {
            adopt::recall(
                &mut self.observed,
                &self.scope.pod,
                &remote.status,
                !self.looked,
            );
            self.recalled = true;
        }
    }

    fn step(&mut self) {
        let (now, wall) = (Instant::now(), Timestamp::now());
        self.recall();
        // With the runtime away nothing can be done, but probes over the network still count.
        if !self.stale {
            self.consider_ending(now, wall);
            self.attend_volumes();
            self.act(now, wall);
        }
        let ip = self.addresses().pod.into_iter().next().unwrap_or_default();
        self.watchers
            .follow(&self.scope, &self.observed, &ip, &self.inbox);
        self.show(now, wall);
    }

    fn want(&mut self, desired: Desired) {
        self.stale |= desired.surveyed != self.desired.surveyed
            && desired.surveyed != self.observed.fingerprint;
        if !Arc::ptr_eq(&desired.pod, &self.desired.pod) {
            self.slots.hurry();
        }
        self.reporter.see(desired.remote.as_ref());
        (self.scope.pod, self.desired) = (desired.pod.clone(), desired);
    }

    fn receive(&mut self, message: Message) {
        match message {
            Message::MayHaveEnded(id) => self.recheck.doubt(id, Instant::now()),
            Message::Probed(id, kind, passed) => {
                let Some(notes) = self.observed.notes(&id) else {
                    return;
                };
                match (kind, passed) {
                    (Kind::Readiness, _) => notes.ready = Some(passed),
                    (Kind::Startup, true) => notes.started = Some(true),
                    (Kind::Liveness, true) => {}
                    (_, false) => notes.unhealthy = Some(Unhealthy::Probe(kind)),
                }
            }
            Message::Mounted(PodVolumeStatus::Unsupported(field)) => {
                self.unsupported = support::message(&[field]);
                self.scope.warn(
                    support::REASON,
                    self.unsupported.clone().unwrap_or_default(),
                );
            }
            Message::Mounted(readiness) => {
                if let Volumes::Kept(_, served) = &mut self.volumes {
                    *served = Some(readiness);
                    self.stopwatch.volumes_ready();
                }
            }
            Message::Unattended => self.volumes = Volumes::Unneeded,
            Message::Acted(outcome) => self.acted(outcome.0, outcome.1),
            Message::Reported(written) => self.reporter.finish(written, Instant::now()),
        }
    }

    fn wake_at(&mut self, at: Instant) {
        self.alarm = Some(self.alarm.map_or(at, |alarm| alarm.min(at)));
    }

    fn life(&self) -> Lifecycle<'_> {
        Lifecycle {
            pod: &self.scope.pod,
            observed: &self.observed,
        }
    }

    /// Whether someone has ended the pod. A static pod's mirror has no say in that.
    fn is_to_end(&self) -> bool {
        let (desired, pod) = (&self.desired, &self.scope.pod);
        let reported = !pod.is_static()
            && self
                .reporter
                .remote()
                .is_some_and(|remote| remote.is_final());
        desired.removed
            || desired.verdict.is_some()
            || pod.metadata.deletion_timestamp.is_some()
            || reported
    }

    fn consider_ending(&mut self, now: Instant, wall: Timestamp) {
        let pod = self.scope.pod.clone();
        let mut verdict = self.desired.verdict.clone();
        // A shutdown that was called off lets static pods run again.
        let reprieved = |ending: &Ending| {
            ending.released
                && ending
                    .verdict
                    .as_ref()
                    .is_some_and(|verdict| verdict.disruption)
        };
        if pod.is_static() && !self.is_to_end() && self.ending.as_ref().is_some_and(reprieved) {
            self.ending = None;
        }
        let finished = self.life().outcome().is_some() && pod.all_containers().next().is_some();
        let began = self
            .view
            .borrow()
            .status
            .start_time
            .as_ref()
            .map(|start| start.0);
        if let Some((limit, began)) = pod
            .spec()
            .active_deadline_seconds
            .zip(began)
            .filter(|_| self.ending.is_none() && !finished)
        {
            let age = Duration::try_from(wall.duration_since(began)).unwrap_or_default();
            match seconds(limit).checked_sub(age) {
                Some(left) => self.wake_at(after(now, left)),
                None if self.is_to_end() => {}
                None => {
                    let message = "Pod was active on the node longer than the specified deadline";
                    self.scope.note("DeadlineExceeded", message.into());
                    verdict = Some(Verdict {
                        reason: "DeadlineExceeded".into(),
                        message: message.into(),
                        grace: None,
                        disruption: false,
                    });
                }
            }
        }
        if self.ending.is_some() || finished || verdict.is_some() || self.is_to_end() {
            let own = pod.grace_period().max(SHORTEST_GRACE);
            let by = after(
                now,
                verdict
                    .as_ref()
                    .and_then(|verdict| verdict.grace)
                    .map_or(own, |grace| grace.min(own)),
            );
            let first = || Ending {
                by,
                verdict: verdict.filter(|_| !finished),
                released: false,
                purged: false,
            };
            let ending = self.ending.get_or_insert_with(first);
            ending.by = ending.by.min(by);
            let by = ending.by;
            if by > now && self.observed.instances.iter().any(|run| run.is_live()) {
                self.wake_at(by);
            }
        }
    }

    /// Keeps the volumes and the objects behind variables for as long as a container may still need
    /// them.
    fn attend_volumes(&mut self) {
        let pod = &self.scope.pod;
        let running = self.observed.instances.iter().any(|run| run.is_live());
        let wanted = self.desired.admitted
            && self.unsupported.is_none()
            && (running || !(self.ending.is_some() || self.is_to_end()));
        // A pod that has run before may have finished, and must not get its volumes back.
        let known = self.looked
            || self
                .reporter
                .remote()
                .is_some_and(|remote| remote.status.start_time.is_none());
        match &mut self.volumes {
            Volumes::Unneeded if wanted && known => {
                let (sender, pods) = watch::channel(pod.clone());
                let (scope, inbox) = (self.scope.clone(), self.inbox.clone());
                tokio::spawn(async move {
                    scope
                        .context
                        .volumes
                        .sync_pod(pods, |readiness| {
                            drop(inbox.send(Message::Mounted(readiness)))
                        })
                        .await;
                    let _ = inbox.send(Message::Unattended);
                });
                self.volumes = Volumes::Kept(Some(sender), None);
                self.objects = referenced_objects(pod)
                    .into_iter()
                    .map(|key| self.scope.context.objects.watch(key))
                    .collect();
            }
            Volumes::Kept(Some(sender), _) if wanted => drop(publish(sender, pod.clone())),
            Volumes::Kept(sender, _) => (*sender, self.objects) = (None, Vec::new()),
            Volumes::Unneeded => {}
        }
    }

    fn previous_status(&self) -> Arc<PodStatus> {
        self.view.borrow().status.clone()
    }
}
