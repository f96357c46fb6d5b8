//! The pod manager's state, and its reaction to each event. No method here waits for anything.

use std::{collections::HashSet, sync::Arc};

use k8s_openapi::api::core::v1::{Node, Pod};
use plimsoll_api::{Unreadable, WatchEvent, events::Recorder};
use plimsoll_base::task::publish;
use plimsoll_model::Uid;
use plimsoll_node_pod::{PodEvents, PodExt};
use tokio::sync::watch;

use super::{
    admitter::Admitter,
    config::PodConfig,
    handle::Message,
    orphans::{self, Inherited},
    queue::AdmissionQueue,
    takeover::{self, TakeoverError},
    workers::Workers,
};
use crate::{
    pinning::ResourceManager,
    pod::worker::WorkerProgress,
    runtime::relist::{PodFinder, RuntimePods},
    statics::{StaticPods, mirrors::MirrorState},
};

pub struct PodManager {
    pub(super) config: PodConfig,
    pub(super) workers: Workers,
    pub(super) admitter: Admitter,
    pub(super) resources: Arc<ResourceManager>,
    /// The pods that wait for room on the node, to start or to grow.
    pub(super) waiting: HashSet<Uid>,
    pub(super) queue: AdmissionQueue,
    pub(super) inherited: Inherited,
    pub(super) finder: PodFinder,
    recorder: Recorder,
    mirror_state: watch::Sender<MirrorState>,
}

impl PodManager {
    pub fn new(
        workers: Workers,
        admitter: Admitter,
        resources: Arc<ResourceManager>,
        finder: PodFinder,
        recorder: Recorder,
    ) -> Self {
        Self {
            config: PodConfig::new(admitter.is_standalone),
            workers,
            admitter,
            resources,
            waiting: HashSet::new(),
            queue: AdmissionQueue::default(),
            inherited: Inherited::default(),
            finder,
            recorder,
            mirror_state: Default::default(),
        }
    }

    pub(super) fn events(&self, pod: &Arc<Pod>) -> PodEvents {
        PodEvents::new(&self.recorder, pod)
    }

    pub(super) fn watch_mirror_state(&self) -> watch::Receiver<MirrorState> {
        self.mirror_state.subscribe()
    }

    /// Takes in what was found at start. No worker starts until the API's pods are known too, from
    /// [`Self::handle_api_event`] or [`Self::start_offline`].
    pub(super) fn initialise(&mut self, in_runtime: RuntimePods, statics: StaticPods) {
        self.inherited = Inherited::new(in_runtime);
        self.config.set_static_pods(statics);
        self.publish_mirror_state();
    }

    /// Starts the static pods and those of the offline cache, without a list from the API server.
    pub(super) fn start_offline(&mut self, cached: Vec<Pod>) {
        for mut pod in cached {
            self.config.update_api_pod(&mut pod);
        }
        self.sync_with_inherited();
    }

    /// `unreadable` holds the pods that the watch can't decode at present. It fails only if a first
    /// list shows that kubelet's pods can't be taken over.
    pub(super) fn handle_api_event(
        &mut self,
        event: WatchEvent<Box<Pod>>,
        unreadable: &[Unreadable],
    ) -> Result<(), TakeoverError> {
        self.set_unreadable(unreadable);
        match event {
            WatchEvent::Listed(pods) => {
                let specs = pods.iter().map(Box::as_ref);
                takeover::check(&self.finder.paths, &self.inherited.in_runtime, specs)?;
                self.config.replace_api_pods(pods);
                self.sync_with_inherited();
            }
            WatchEvent::Changed(mut pod) => {
                let uid = self.config.update_api_pod(&mut pod);
                self.sync(vec![uid]);
            }
            WatchEvent::Deleted(mut pod) => {
                let uid = self.config.update_api_pod(&mut pod);
                self.remove_api_pod(&pod.uid());
                self.sync(vec![uid]);
            }
        }
        self.publish_mirror_state();
        Ok(())
    }

    fn remove_api_pod(&mut self, uid: &Uid) {
        // The pod's last version holds the grace period that the user asked for.
        if let Some(last) = self.config.remove_api_pod(uid)
            && let Some(entry) = self.workers.get(uid)
        {
            entry.desired.send_modify(|desired| {
                desired.pod = Arc::new(Pod {
                    metadata: last.metadata.clone(),
                    ..Pod::clone(&desired.pod)
                });
            });
        }
    }

    /// A pod that has just become unreadable gets a warning, since it won't start or change.
    fn set_unreadable(&mut self, pods: &[Unreadable]) {
        let uid_of = |pod: &Unreadable| Uid::new(&*pod.uid);
        let known = self
            .config
            .replace_unreadable(pods.iter().map(uid_of).collect());
        for pod in pods.iter().filter(|pod| !known.contains(&uid_of(pod))) {
            let stand_in = Arc::new(orphans::pod_named(&uid_of(pod), &pod.namespace, &pod.name));
            let message = format!(
                "The node can't read this pod, and leaves it as it is: {}",
                pod.reason
            );
            self.events(&stand_in).warning("FailedValidation", message);
        }
    }

    pub(super) fn handle_message(&mut self, message: Message) {
        match message {
            Message::StaticPodsChanged(statics) => {
                self.config.set_static_pods(statics);
                self.sync_all();
                self.remove_orphans_on_disk();
                self.publish_mirror_state();
            }
            Message::Relisted(in_runtime) => {
                self.pass_on_relist(&in_runtime);
                orphans::remove_from_runtime(&in_runtime, &self.config, &mut self.workers);
                self.publish_mirror_state();
            }
            Message::Progress(uid, progress) => {
                self.release(&uid, progress);
                self.sync(self.waiting.iter().cloned().chain([uid]).collect());
                self.publish_mirror_state();
            }
            Message::Kill(uid, request) => self.workers.kill(&uid, request),
            Message::ShuttingDown(is_shutting_down) => {
                self.admitter.is_shutting_down = is_shutting_down;
                if !is_shutting_down {
                    self.revive_static_pods();
                }
                self.sync_all();
            }
            Message::NodeRead(node) => self.resume_admissions(node.as_deref()),
        }
    }

    /// Lets each worker see whether the runtime has something other than it knows.
    fn pass_on_relist(&self, in_runtime: &RuntimePods) {
        for (uid, entry) in self.workers.iter() {
            let found = in_runtime
                .get(uid)
                .map(|pod| pod.fingerprint)
                .unwrap_or_default();
            entry.desired.send_if_modified(|desired| {
                std::mem::replace(&mut desired.relisted, found) != found
            });
        }
    }

    /// Frees all that a pod held of the node.
    fn release(&mut self, uid: &Uid, progress: WorkerProgress) {
        self.resources.release(uid);
        if progress == WorkerProgress::Finished {
            self.workers.remove(uid);
        } else if let Some(entry) = self.workers.get_mut(uid) {
            entry.demand = None;
            entry.is_released = true;
        }
    }

    /// Lets the static pods run again after a shutdown was called off.
    fn revive_static_pods(&mut self) {
        for entry in self.workers.entries_mut() {
            let pod = entry.desired.borrow().pod.clone();
            if !pod.is_static() {
                continue;
            }
            entry.desired.send_modify(|desired| {
                desired.kill.take_if(|kill| kill.is_disruption);
            });
            if std::mem::take(&mut entry.is_released) {
                self.resources.adopt(&pod);
            }
        }
    }

    /// Goes on with the postponed admissions, until they are done or need another read.
    fn resume_admissions(&mut self, node: Option<&Node>) {
        self.queue.unblock();
        // Room may have come free during the read. The pods that were waiting for it go with the
        // first batch, so that no later pod takes it.
        let mut first = Vec::from_iter(self.waiting.iter().cloned());
        let postponed = self.queue.pop().into_iter().flatten();
        first.extend(postponed.filter(|uid| !self.waiting.contains(uid)));
        // The read began after these pods came, and says nothing about later ones.
        let fresh = self.admitter.node_updated_with(node);
        self.sync_batch(first, Some(&fresh));
        while let Some(batch) = self.queue.pop() {
            self.sync(batch);
        }
    }

    fn publish_mirror_state(&self) {
        let state = self
            .config
            .mirror_state(|uid| self.workers.is_being_removed(uid));
        publish(&self.mirror_state, state);
    }
}
