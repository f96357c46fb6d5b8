//! Records the events that follow from a pod's plan and status. These come out the same on every
//! sync, so each is recorded only when it is new.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use plimsoll_api::events::Recorder;
use plimsoll_node_pod::{PodEvents, PodExt};
use tokio::time::Instant;

use crate::{
    pod::{
        plan::{DEADLINE_EXCEEDED, DEADLINE_EXCEEDED_MESSAGE, PodPlan},
        state::PodState,
        status::waiting::PullBackOff,
    },
    spec::{fields::unknown, support},
};

pub struct WorkerEvents {
    recorder: Recorder,
    events: PodEvents,
    has_announced_network: bool,
    /// The end of the last crash back-off that had an event, by container.
    crash_back_offs: HashMap<String, Timestamp>,
    /// The time of the last failed pull that had an event, by container.
    failed_pulls: HashMap<String, Instant>,
}

impl WorkerEvents {
    pub fn new(recorder: &Recorder, pod: &Arc<Pod>) -> Self {
        Self {
            recorder: recorder.clone(),
            events: PodEvents::new(recorder, pod),
            has_announced_network: false,
            crash_back_offs: HashMap::new(),
            failed_pulls: HashMap::new(),
        }
    }

    /// Records any other event about the pod's latest version.
    pub fn pod_events(&self) -> &PodEvents {
        &self.events
    }

    pub fn set_pod(&mut self, pod: &Arc<Pod>) {
        self.events = PodEvents::new(&self.recorder, pod);
    }

    pub fn warn_if_unsupported(&self, state: &PodState) {
        if let Some(message) = &state.unsupported {
            self.events.warning(support::REASON, message.clone());
        }
    }

    /// Names the unknown fields that the pod runs without, except those of its `earlier` version.
    pub fn warn_of_ignored_fields(&self, earlier: Option<&Pod>) {
        let named: HashSet<_> = earlier.into_iter().flat_map(unknown::ignored).collect();
        let new = unknown::ignored(self.events.pod()).filter(|path| !named.contains(path));
        if let Some(list) = support::list(&Vec::from_iter(new.map(String::from))) {
            let message = format!("Plimsoll's node agent doesn't know, and so ignores, {list}");
            self.events.warning("UnknownField", message);
        }
    }

    pub fn announce_plan(&mut self, plan: &PodPlan, network_problem: Option<&str>) {
        if plan.deadline_exceeded {
            self.events
                .normal(DEADLINE_EXCEEDED, DEADLINE_EXCEEDED_MESSAGE.into());
        }
        if let Some(problem) = network_problem
            && plan.waits_for_network
            && !self.has_announced_network
        {
            self.has_announced_network = true;
            self.events.warning(
                "NetworkNotReady",
                format!("network is not ready: {problem}"),
            );
        }
        for stop in &plan.new_stops {
            self.events
                .for_container(&stop.name)
                .normal("Killing", stop.message.clone());
        }
        for (name, back_off) in &plan.back_offs {
            let announced = self.crash_back_offs.insert(name.clone(), back_off.until);
            if announced != Some(back_off.until) {
                let pod = self.events.pod().long_name();
                let message = format!("Back-off restarting failed container {name} in pod {pod}");
                self.events.for_container(name).warning("BackOff", message);
            }
        }
    }

    pub fn announce_pull_back_offs(&mut self, back_offs: &[PullBackOff]) {
        for PullBackOff {
            container,
            message,
            failed_at,
        } in back_offs
        {
            let announced = self.failed_pulls.insert(container.clone(), *failed_at);
            if announced != Some(*failed_at) {
                let events = self.events.for_container(container);
                events.normal("BackOff", message.clone());
                events.warning("Failed", "Error: ImagePullBackOff".into());
            }
        }
    }
}
