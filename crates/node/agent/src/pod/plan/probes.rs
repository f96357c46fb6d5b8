//! Decides which of a running container's probes are to run.

use plimsoll_node_pod::PodContainer;

use crate::pod::{lifecycle::Lifecycle, observed::ContainerRun, probes::ProbeKind};

/// No probe runs before the postStart hook has ended, and the startup probe runs alone until it
/// passes. A container that is stopping keeps only its readiness probe.
pub fn plan_probes(
    lifecycle: Lifecycle,
    container: &PodContainer,
    run: &ContainerRun,
) -> Vec<ProbeKind> {
    if !lifecycle.is_past_post_start(container, run) {
        return Vec::new();
    }
    let mut kinds = match (lifecycle.has_started(container, run), run.is_stopping()) {
        (false, false) => vec![ProbeKind::Startup],
        (false, true) => vec![],
        (true, false) => vec![ProbeKind::Readiness, ProbeKind::Liveness],
        (true, true) => vec![ProbeKind::Readiness],
    };
    kinds.retain(|kind| kind.of(&container.container).is_some());
    kinds
}
