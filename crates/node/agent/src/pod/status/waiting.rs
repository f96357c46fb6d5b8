//! Works out why a pod's containers aren't starting, such as `CrashLoopBackOff` or
//! `ImagePullBackOff`. It does no I/O.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use plimsoll_node_pod::{PodExt, after};
use tokio::time::Instant;

use crate::{
    images::ERR_IMAGE_PULL,
    pinning::WAITING_FOR_RESOURCES,
    pod::{
        action::{Action, ActionFailure},
        execute::tracker::ActionTracker,
        lifecycle::CrashBackOff,
        state::PodState,
        wake_up::WakeUp,
    },
    spec::support,
};

/// A failed pull shows as `ErrImagePull` for this long, and then as `ImagePullBackOff`.
const PULL_ERROR_SHOWN_FOR: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct WaitingReasons {
    /// By the container's name. If a container has several, the first counts.
    pub reasons: Vec<(String, ActionFailure)>,
    pub pull_back_offs: Vec<PullBackOff>,
    /// When a reason changes by itself.
    pub wake_up: WakeUp,
}

/// A container that shows as `ImagePullBackOff`.
pub struct PullBackOff {
    pub container: String,
    /// The message of its `BackOff` event.
    pub message: String,
    pub failed_at: Instant,
}

pub fn waiting_reasons(state: &PodState, actions: &ActionTracker, now: Instant) -> WaitingReasons {
    let pod = state.pod();
    let mut waiting = WaitingReasons::default();
    for (name, back_off) in &state.back_offs {
        waiting
            .reasons
            .push((name.clone(), crash_loop(pod, name, back_off)));
    }

    // All containers wait for a sandbox that lacks the pod's devices, or that the runtime can't
    // make as the pod asks.
    let sandbox = actions
        .failures()
        .find(|failed| matches!(failed.action, Action::RunSandbox { .. }));
    let shown = [WAITING_FOR_RESOURCES, support::REASON];
    if let Some(sandbox) = sandbox.filter(|failed| shown.contains(&failed.failure.reason)) {
        for name in pod.container_names() {
            waiting.reasons.push((name.into(), sandbox.failure.clone()));
        }
    }

    for failed in actions.failures() {
        let Some(start) = failed.as_start() else {
            continue;
        };
        let mut failure = failed.failure.clone();
        let shown_until = after(failed.failed_at, PULL_ERROR_SHOWN_FOR);
        if failure.reason == ERR_IMAGE_PULL && now < shown_until {
            waiting.wake_up.no_later_than(shown_until);
        } else if failure.reason == ERR_IMAGE_PULL {
            let image = failure.volume_image.as_ref().unwrap_or(&start.image);
            let message = format!("Back-off pulling image {image:?}");
            failure = ActionFailure::new(
                "ImagePullBackOff",
                format!("{message}: {ERR_IMAGE_PULL}: {}", failure.message),
            );
            waiting.pull_back_offs.push(PullBackOff {
                container: start.name.clone(),
                message,
                failed_at: failed.failed_at,
            });
        }
        waiting.reasons.push((start.name.clone(), failure));
    }
    waiting
}

fn crash_loop(pod: &Pod, container: &str, back_off: &CrashBackOff) -> ActionFailure {
    let seconds = back_off.length.as_secs();
    // This is how Go prints a duration.
    let length = match seconds / 60 {
        0 => format!("{seconds}s"),
        minutes => format!("{minutes}m{}s", seconds % 60),
    };
    let message = format!(
        "back-off {length} restarting failed container={container} pod={}; next try at {:.0}",
        pod.long_name(),
        back_off.until
    );
    ActionFailure::new("CrashLoopBackOff", message)
}
