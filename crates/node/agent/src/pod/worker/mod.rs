//! The task that runs one pod, like kubelet's pod worker.
//!
//! The worker is a shell around the plan, which decides what happens to the pod. The worker's parts
//! decide only when to observe, to retry and to write the status. It wakes on any hint of a change,
//! observes the runtime if it must, asks for a plan, starts what the plan asks for, and publishes
//! the status. Actions, volumes, probes and status writes run in other tasks, which report back
//! with a [`Message`].

mod actions;
mod events;
mod message;
mod monitors;
mod publisher;
mod refresh;
mod volumes;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use plimsoll_api::events::Recorder;
use plimsoll_base::task::until;
use plimsoll_node_objects::{ObjectKey, ObjectKind};
use plimsoll_node_pod::{PodExt, downward::Addresses};
use plimsoll_node_server::PodView;
use plimsoll_node_stats::PodStartTimer;
use plimsoll_node_volumes::PodVolumeStatus;
use tokio::{
    sync::{mpsc, watch},
    time::Instant,
};

use self::{
    actions::ActionRunner,
    events::WorkerEvents,
    message::{Inbox, Message},
    monitors::Monitors,
    publisher::StatusPublisher,
    refresh::Refresher,
    volumes::VolumeTask,
};
pub use self::{
    monitors::MonitorStarter,
    publisher::{StatusSinks, cached_pods},
    volumes::VolumeSources,
};
use super::{
    action::{Action, ActionOutcome},
    desired::DesiredPod,
    execute::Executor,
    observe::PodObserver,
    plan::{PlanInputs, plan, plan_volumes},
    state::{PodState, TerminationStage, VolumeState},
    status::{self, StatusInputs, build_status, waiting::waiting_reasons},
    wake_up::WakeUp,
};
use crate::{node::LocalNode, pinning::ResourceManager, runtime::RuntimeHealth};

/// All pods share one thread. A worker whose sync took longer than this, as with thousands of
/// containers, sleeps for as long again so that the others get their share.
const LONG_SYNC: Duration = Duration::from_millis(50);

/// What a worker tells the pod manager.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WorkerProgress {
    /// The pod has ended, and its resources are free.
    Released,
    /// Nothing of the pod is left, and the worker has ended.
    Finished,
}

/// Receives a worker's progress.
pub type ProgressCallback = Box<dyn Fn(WorkerProgress) + Send + Sync>;

/// The state of the node, as far as a pod's plan and status depend on it.
#[derive(Clone)]
pub struct NodeWatch {
    pub local: watch::Receiver<LocalNode>,
    pub runtime: watch::Receiver<RuntimeHealth>,
    /// The longest `CrashLoopBackOff` on this node.
    pub max_back_off: Duration,
}

/// Makes workers. It holds the parts that all of them share, and gives each part of a new worker
/// the one that it uses.
pub struct WorkerFactory {
    pub observer: Arc<PodObserver>,
    pub executor: Arc<Executor>,
    pub volumes: Arc<VolumeSources>,
    pub monitors: Arc<MonitorStarter>,
    pub status: Arc<StatusSinks>,
    pub resources: Arc<ResourceManager>,
    pub recorder: Recorder,
    pub node: NodeWatch,
}

impl WorkerFactory {
    /// Starts a worker, which ends once its pod is removed and nothing of it is left. Returns the
    /// pod and its status as the worker knows them.
    pub fn spawn(
        &self,
        desired: watch::Receiver<DesiredPod>,
        on_progress: ProgressCallback,
    ) -> watch::Receiver<PodView> {
        let state = PodState::new(desired.borrow().clone());
        if state.pod().has_user_namespace() {
            // A pod that only goes on running needs this too, in case kubelet takes it over.
            let executor = self.executor.clone();
            tokio::spawn(async move { executor.launcher.user_namespaces.recover().await });
        }
        let (inbox, messages) = mpsc::unbounded_channel();
        if state
            .pod()
            .spec()
            .runtime_class_name
            .as_deref()
            .is_some_and(|it| !it.is_empty())
        {
            self.look_up_handler(state.pod().clone(), inbox.clone());
        }
        let worker = Box::new(PodWorker {
            events: WorkerEvents::new(&self.recorder, state.pod()),
            refresher: Refresher::new(&self.observer, &self.resources),
            actions: ActionRunner::new(&self.executor, &inbox),
            volumes: VolumeTask::new(&self.volumes, &inbox),
            monitors: Monitors::new(&self.monitors, &inbox),
            status: StatusPublisher::new(&self.status, &inbox, &state.desired),
            node: self.node.clone(),
            start_timer: PodStartTimer::start(),
            on_progress,
            state,
        });
        let view = worker.status.subscribe();
        tokio::spawn(worker.run(desired, messages));
        view
    }

    /// The pod's status depends on what its handler can do, and must not wait for the API server.
    fn look_up_handler(&self, pod: Arc<Pod>, inbox: Inbox) {
        let executor = self.executor.clone();
        tokio::spawn(async move {
            let configs = &executor.launcher.configs;
            let class = pod.spec().runtime_class_name.as_deref().unwrap_or_default();
            // When an object's last watch ends, the offline cache forgets the object. So this one
            // lasts as long as the worker.
            let _class =
                (configs.objects).watch(ObjectKey::new(ObjectKind::RuntimeClass, "", class));
            if let Ok(name) = configs.runtime_handler(&pod).await {
                let _ = inbox.send(Message::RuntimeHandler(name));
            }
            inbox.closed().await;
        });
    }
}

struct PodWorker {
    state: PodState,
    node: NodeWatch,
    refresher: Refresher,
    actions: ActionRunner,
    volumes: VolumeTask,
    monitors: Monitors,
    status: StatusPublisher,
    events: WorkerEvents,
    start_timer: PodStartTimer,
    on_progress: ProgressCallback,
}

impl PodWorker {
    async fn run(
        mut self: Box<Self>,
        mut desired: watch::Receiver<DesiredPod>,
        mut messages: mpsc::UnboundedReceiver<Message>,
    ) {
        let mut health = self.node.runtime.clone();
        let mut allocations = self.refresher.watch_allocations();
        let api_status = self.status.api_status();
        if !self.state.desired.is_termination_requested(api_status) {
            self.events.warn_if_unsupported(&self.state);
            self.events.warn_of_ignored_fields(None);
        }
        while !self.state.has_reached(TerminationStage::Removed) {
            let mut wake_up = WakeUp::default();
            self.sync_volumes();
            self.refresh_if_stale(&mut health, &mut wake_up).await;
            let began = Instant::now();
            if self.state.has_observed {
                self.sync(&mut wake_up);
            }
            if began.elapsed() > LONG_SYNC {
                tokio::time::sleep(began.elapsed()).await;
            }
            wake_up.no_later_than(self.refresher.schedule.recheck_at());

            let has_failures = self.actions.tracker.failures().next().is_some();
            tokio::select! {
                biased;
                Some(message) = messages.recv() => self.receive(message),
                Ok(()) = desired.changed() => self.set_desired(desired.borrow_and_update().clone()),
                Ok(()) = health.changed() => {
                    self.refresher.schedule.mark_stale();
                    self.actions.tracker.allow_retries();
                }
                // CPUs or devices that a start lacked may have come free.
                Ok(()) = allocations.changed(), if has_failures => {
                    self.actions.tracker.allow_retries();
                }
                () = until(wake_up.time()) => {}
            }
            while let Ok(message) = messages.try_recv() {
                self.receive(message);
            }
        }
        self.status.forget(&self.state.pod().uid());
        (self.on_progress)(WorkerProgress::Finished);
    }

    /// Observes the pod if anything may have changed in the runtime, and the runtime can be asked.
    async fn refresh_if_stale(
        &mut self,
        health: &mut watch::Receiver<RuntimeHealth>,
        wake_up: &mut WakeUp,
    ) {
        self.refresher.schedule.advance_to(Instant::now());
        if !self.refresher.schedule.is_stale() || !health.borrow_and_update().has_connected() {
            return;
        }
        let api_status = self.status.api_status();
        let events = self.events.pod_events();
        // Boxed, so that a worker at rest doesn't carry the large state of an observation.
        let refreshed = Box::pin(self.refresher.refresh(&mut self.state, api_status, events)).await;
        if let Err(retry_at) = refreshed {
            wake_up.no_later_than(retry_at);
        }
    }

    /// Plans, acts and reports. It never waits.
    fn sync(&mut self, wake_up: &mut WakeUp) {
        let now = Instant::now();
        let wall_time = Timestamp::now();
        if let Some(api_status) = self.status.api_status() {
            self.state.record_late_api_status(api_status);
        }
        let addresses = status::addresses(
            self.state.pod(),
            &self.state.observed,
            &self.node.local.borrow().ips,
        );
        // While the runtime is away nothing can be done, but probes over the network still count.
        if !self.refresher.schedule.is_stale() {
            self.plan_and_act(&addresses, now, wall_time, wake_up);
        }
        self.monitors
            .sync(&self.state, self.events.pod_events(), &addresses);
        self.publish_status(addresses, now, wall_time, wake_up);
    }

    fn sync_volumes(&mut self) {
        let is_terminating = self.state.termination.is_some();
        if let Some(action) = plan_volumes(&self.state, self.status.api_status(), is_terminating) {
            action.record_in(&mut self.state);
            self.volumes.apply(action, &self.state);
        }
    }

    fn plan_and_act(
        &mut self,
        addresses: &Addresses,
        now: Instant,
        wall_time: Timestamp,
        wake_up: &mut WakeUp,
    ) {
        let network_problem = self.node.runtime.borrow().network_problem.clone();
        let plan = plan(&PlanInputs {
            state: &self.state,
            api_status: self.status.api_status(),
            start_time: self.status.current().start_time.as_ref().map(|time| time.0),
            is_network_ready: network_problem.is_none(),
            failing_starts: &self.actions.failing_starts(),
            max_back_off: self.node.max_back_off,
            now,
            wall_time,
        });
        plan.record_in(&mut self.state, now);
        self.events.announce_plan(&plan, network_problem.as_deref());
        if let Some(action) = plan.volumes {
            self.volumes.apply(action, &self.state);
        }
        let events = self.events.pod_events();
        self.actions.begin(
            plan.actions,
            &self.state,
            events,
            addresses,
            &self.start_timer,
            now,
        );
        wake_up.no_later_than(plan.wake_up.time());
        wake_up.no_later_than(self.actions.tracker.next_retry(now));
    }

    fn publish_status(
        &mut self,
        addresses: Addresses,
        now: Instant,
        wall_time: Timestamp,
        wake_up: &mut WakeUp,
    ) {
        let waiting = waiting_reasons(&self.state, &self.actions.tracker, now);
        self.events.announce_pull_back_offs(&waiting.pull_back_offs);
        let health = self.node.runtime.borrow();
        let status = build_status(&StatusInputs {
            state: &self.state,
            previous: &self.status.current(),
            api_status: self.status.api_status(),
            waiting: &waiting.reasons,
            resize_error: self.actions.resize_error(),
            addresses,
            runtime_name: &health.name,
            has_recursive_read_only: health.has_recursive_read_only(&self.state.runtime_handler),
            now: wall_time,
        });
        wake_up.no_later_than(waiting.wake_up.time());
        wake_up.no_later_than(
            self.status
                .publish(&self.state, status, &mut self.start_timer, now),
        );
    }

    fn set_desired(&mut self, desired: DesiredPod) {
        // The periodic relist has found something in the runtime that no event told of.
        if desired.relisted != self.state.desired.relisted
            && desired.relisted != self.state.observed.fingerprint
        {
            self.refresher.schedule.mark_stale();
        }
        let earlier = self.state.pod().clone();
        if !Arc::ptr_eq(&desired.pod, &earlier) {
            self.actions.tracker.allow_retries();
            self.events.set_pod(&desired.pod);
            self.events.warn_of_ignored_fields(Some(&earlier));
        }
        self.status.manager.observe(desired.api_status.as_ref());
        let was_supported = self.state.unsupported.is_none();
        self.state.set_desired(desired);
        if was_supported {
            self.events.warn_if_unsupported(&self.state);
        }
    }

    fn receive(&mut self, message: Message) {
        match message {
            Message::MayHaveExited(id) => self.refresher.schedule.expect_exit(id, Instant::now()),
            Message::Probed { id, kind, passed } => {
                self.state.record_probe_result(&id, kind, passed)
            }
            Message::Volumes(status @ PodVolumeStatus::Unsupported(_)) => {
                self.state.record_volume_status(status);
                self.events.warn_if_unsupported(&self.state);
            }
            Message::Volumes(status) => {
                self.state.record_volume_status(status);
                self.start_timer.volumes_ready();
            }
            Message::RuntimeHandler(name) => self.state.runtime_handler = name,
            Message::VolumeTaskEnded => self.state.volumes = VolumeState::default(),
            Message::ActionEnded(ended) => self.action_ended(&ended.0, &ended.1),
            Message::StatusWritten(result) => self.status.manager.finish(result, Instant::now()),
        }
    }

    fn action_ended(&mut self, action: &Action, outcome: &ActionOutcome) {
        self.state.record_action(action, outcome);
        self.actions
            .tracker
            .finish(action, outcome.failure().cloned(), Instant::now());
        if action.needs_new_observation() {
            self.refresher.schedule.mark_stale();
        }
        match action {
            _ if outcome.result.is_err() => {}
            Action::RunSandbox { attempt: 0, .. } => self.start_timer.sandbox_ready(),
            Action::ReleaseResources | Action::RemoveFiles if self.state.termination.is_some() => {
                (self.on_progress)(WorkerProgress::Released);
            }
            _ => {}
        }
    }
}
