//! Decides whether a pod has come to rest, from what one agent has shown of it.
//!
//! This knows nothing of what the right outcome is. It only tells the states that an agent passes
//! through from those in which it may stay.

use plimsoll_harness::{ObjectExt, Value};

use crate::calls::SANDBOX;
use crate::case::name_of;
use crate::record::{Record, container_statuses, has_ended};

/// A pod with one of these warnings may never get as far as its containers.
const BLOCKING_WARNINGS: [&str; 2] = ["FailedMount", "FailedCreatePodSandBox"];
/// kubelet's words when it doesn't watch an object yet, or the API server took over a second,
/// didn't know of the pod yet, or didn't show yet that the pod's own claim is bound.
pub const SLOW_ANSWERS: [&str; 4] = [
    "\" not registered",
    "cache: timed out waiting",
    "no relationship found between",
    "PVC is not bound",
];
pub const PULL_FAILURES: [&str; 2] = ["ErrImagePull", "ImagePullBackOff"];
pub const BACK_OFF: &str = "CrashLoopBackOff";

/// What the steps so far have changed for good.
#[derive(Default)]
pub struct Progress {
    pub steps_taken: usize,
    pub is_deleted: bool,
    /// For each object that a step has made, the words with which an agent had missed it.
    made: Vec<String>,
}

impl Progress {
    pub fn add(&mut self, index: usize, step: &Value) {
        self.steps_taken = index + 1;
        self.is_deleted |= step.get("delete").is_some();
        if let Some(object) = step.get("apply") {
            let kind = object["kind"].text().to_lowercase();
            self.made
                .push(format!("{kind} {:?} not found", object.name()));
        }
    }

    /// Whether the cause that a message names is still there.
    fn still_holds(&self, message: &str) -> bool {
        let mut passing = self.made.iter().map(String::as_str).chain(SLOW_ANSWERS);
        !passing.any(|words| message.contains(words))
    }

    /// Whether the pod has a warning with this reason, about something that is still there.
    pub fn is_blocked_by(&self, record: &Record, reason: &str) -> bool {
        record
            .warnings
            .iter()
            .any(|text| text.starts_with(reason) && self.still_holds(text))
    }
}

pub fn is_at_rest(record: &Record, progress: &Progress) -> bool {
    let is_deleted = progress.is_deleted;
    let pod = &record.pod;
    if record.calls_under_way > 0 || is_deleted != record.is_gone {
        return false;
    }
    if is_deleted || has_ended(pod) {
        let mut sandboxes = record.names.values().filter(|run| run.starts_with(SANDBOX));
        return sandboxes.all(|run| !record.runs[run]["StopPodSandbox"].is_null());
    }
    let mut waits = container_statuses(pod).map(|own| own["state"]["waiting"]["message"].text());
    if !waits.all(|message| progress.still_holds(message)) {
        return false;
    }
    let mut is_blocked = BLOCKING_WARNINGS
        .iter()
        .any(|own| progress.is_blocked_by(record, own));
    let spec = &pod["spec"];
    for container in spec["initContainers"].items() {
        if !container_is_at_rest(record, container, is_blocked) {
            return false;
        }
        let is_sidecar = container["restartPolicy"] == "Always";
        let done = if is_sidecar { "started" } else { "ready" };
        is_blocked |= pod.container(name_of(container))[done] != true;
    }
    let mut others = spec["containers"]
        .items()
        .iter()
        .chain(spec["ephemeralContainers"].items());
    !pod["status"]["startTime"].is_null()
        && others.all(|container| container_is_at_rest(record, container, is_blocked))
}

fn container_is_at_rest(record: &Record, container: &Value, is_blocked: bool) -> bool {
    let name = name_of(container);
    let status = record.pod.container(name);
    let has_waited = |reason| {
        record
            .waits
            .get(name)
            .is_some_and(|all| all.contains_key(reason))
    };
    // A sidecar shows no back-off where an init container would be done.
    let is_done = status["state"]["terminated"]["exitCode"] == 0
        || record.pod["spec"]["restartPolicy"] == "Never";
    let hides_back_off = is_done && container["restartPolicy"] == "Always";
    let is_looping = record.looping.contains(name) && (has_waited(BACK_OFF) || hides_back_off);
    if let Some(exit) = status["state"].get("terminated") {
        return is_looping || is_final(&record.pod["spec"], container, exit["exitCode"] == 0);
    }
    match record.pod.waiting(name) {
        "" => record.pod.is_running(name),
        "ContainerCreating" | "PodInitializing" => is_blocked,
        BACK_OFF | "RunContainerError" | "PostStartHookError" => is_looping,
        reason if PULL_FAILURES.contains(&reason) => has_backed_off_from_last_pull(record, name),
        _ => true,
    }
}

/// A back-off that was seen before a step may be for the image that the step has replaced.
fn has_backed_off_from_last_pull(record: &Record, name: &str) -> bool {
    let [error, back_off] = PULL_FAILURES.map(|reason| {
        let status = record.waits.get(name)?.get(reason)?;
        Some(status["state"]["waiting"]["message"].text())
    });
    error.zip(back_off).is_some_and(|(error, back_off)| {
        let image = error.split('"').nth(1);
        image.is_none_or(|image| back_off.contains(image))
    })
}

/// Whether a container that has exited stays so.
fn is_final(spec: &Value, container: &Value, has_succeeded: bool) -> bool {
    let is_in = |list: &str| spec[list].items().contains(container);
    match spec["restartPolicy"].text() {
        _ if is_in("ephemeralContainers") => true,
        _ if container["restartPolicy"] == "Always" => false,
        "Never" => true,
        "OnFailure" => has_succeeded,
        _ => has_succeeded && is_in("initContainers"),
    }
}
