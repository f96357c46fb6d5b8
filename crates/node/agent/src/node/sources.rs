//! The other parts of the agent that the Node's status and annotations depend on.

use std::sync::Arc;

use plimsoll_node_eviction::{NodePressure, PressureConditions};
use plimsoll_topology::NodeAllocations;
use tokio::sync::watch;

use super::metadata::ProfileState;
use crate::{images::ImageManager, runtime::RuntimeHealth};

pub struct StatusSources {
    pub readiness: Readiness,
    pub pressure: PressureConditions,
    pub allocations: watch::Receiver<NodeAllocations>,
    pub profile: watch::Receiver<ProfileState>,
    pub images: Arc<ImageManager>,
}

/// All that can keep the node from being Ready.
pub struct Readiness {
    pub runtime: watch::Receiver<RuntimeHealth>,
    /// What is wrong with the pods' cgroups, if anything.
    pub cgroup_problem: watch::Receiver<Option<String>>,
    /// Whether the static pods have their mirror pods, so that the scheduler counts them.
    pub mirrors_created: watch::Receiver<bool>,
    pub shutting_down: watch::Receiver<bool>,
}

/// Which of the sources has changed.
#[derive(PartialEq)]
pub enum SourceChange {
    Images,
    Other,
}

impl StatusSources {
    /// Waits for a change. `pressure` is the last that the caller has seen.
    pub(super) async fn changed(&mut self, pressure: NodePressure) -> SourceChange {
        tokio::select! {
            () = self.images.changed() => return SourceChange::Images,
            () = self.pressure.changed_from(pressure) => {}
            Ok(()) = self.allocations.changed() => {}
            Ok(()) = self.profile.changed() => {}
            Ok(()) = self.readiness.runtime.changed() => {}
            Ok(()) = self.readiness.cgroup_problem.changed() => {}
            Ok(()) = self.readiness.mirrors_created.changed() => {}
            Ok(()) = self.readiness.shutting_down.changed() => {}
        }
        SourceChange::Other
    }
}

impl Readiness {
    /// Why the node isn't Ready. `was_ready` is what its Node shows.
    pub(super) fn problems(&self, was_ready: bool) -> Vec<String> {
        let runtime = self.runtime.borrow();
        let mut problems = Vec::new();
        problems.extend(runtime.runtime_problem.clone());
        problems.extend(runtime.network_problem.clone());
        problems.extend(self.cgroup_problem.borrow().clone());
        // A restart of the agent must not take a Ready node out of service.
        if !was_ready && !*self.mirrors_created.borrow() {
            problems.push("static pods have no mirror pods yet".into());
        }
        if *self.shutting_down.borrow() {
            problems.push("node is shutting down".into());
        }
        problems
    }
}
