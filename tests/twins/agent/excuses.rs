//! Recognises the single differences that we intend. Each rule names its row in [`intended`], and
//! matches as little as it can.

use plimsoll_harness::{ObjectExt, Value};
use plimsoll_twins::compare::Difference;
use plimsoll_twins::intended::{Intended, agent as intended};

use crate::case::{containers, is_projection, name_of};
use crate::inside::plain_path;
use crate::rest::SLOW_ANSWERS;
use crate::snapshot::{ENDED_UNPROBED, warnings};

const PULL_SECRET: &str = "FailedToRetrieveImagePullSecret";

/// What the runtime says to a probe of a container that has just ended.
const ENDED_UNDER_PROBE: [&str; 8] = [
    "container not created",
    "container is in CONTAINER_EXITED state",
    "no running task found",
    "cannot exec in a stopped",
    "cannot exec in a deleted state",
    "ttrpc: closed",
    "task ID not found",
    "failed to load task",
];

/// The row that allows for one difference. The snapshots are ours and then kubelet's.
pub fn excuse(spec: &Value, sides: [&Value; 2], difference: &Difference) -> Option<Intended> {
    let (section, place) = difference.path[1..].split_once('.')?;
    let (row, applies) = match section {
        "runtime" => in_runtime(spec, place, difference)?,
        "warnings" => in_warnings(spec, sides, place, difference)?,
        "status" => in_status(spec, sides, place, difference)?,
        "inside" => in_container(spec, sides, place, difference)?,
        "leftBehind" => in_leftovers(spec, place, difference)?,
        _ => return None,
    };
    applies.then_some(row)
}

/// The one row that could allow for a difference at some place, and whether it does.
type Candidate = Option<(Intended, bool)>;

fn in_runtime(spec: &Value, place: &str, difference: &Difference) -> Candidate {
    let (ours, theirs) = (&difference.ours, &difference.upstream);
    let of_sandbox = place.starts_with("Sandbox#") || place.contains(".sandbox_config.");
    Some(if place.contains(".annotations.io.plimsoll.") {
        (intended::OWN_ANNOTATIONS, theirs.is_null())
    } else if of_sandbox && place.ends_with(".seccomp.profile_type") {
        let is_seen = spec["hostPID"] == true || spec["shareProcessNamespace"] == true;
        let asks = |own: &Value| !own["securityContext"]["seccompProfile"].is_null();
        let init = spec["initContainers"].items().iter();
        let is_asked = init
            .chain(spec["containers"].items())
            .chain([spec])
            .any(asks);
        (intended::PAUSE_SECCOMP, !is_seen && !is_asked)
    } else if of_sandbox && place.ends_with(".run_as_group") {
        let has_no_user = spec["securityContext"]["runAsUser"].is_null();
        (intended::GROUP_WITHOUT_USER, has_no_user)
    } else if of_sandbox && place.ends_with(".port_mappings") {
        // Sidecars come first, and only the first has a port of the node.
        let has_port = spec["initContainers"][0]["ports"][0]["hostPort"].as_u64() > Some(0);
        let has_one_more = ours.items().get(1..) == Some(theirs.items());
        (intended::SIDECAR_PORTS, has_port && has_one_more)
    } else if place.ends_with(".StopContainer.timeout") {
        let (name, _) = place.split_once('#')?;
        let container = containers(spec).find(|own| name_of(own) == name)?;
        let period = |probe| container[probe]["terminationGracePeriodSeconds"].as_u64();
        let period = period("livenessProbe").max(period("startupProbe"))?;
        let applies = spec["restartPolicy"] == "Never" && ours.as_u64()? <= period.max(2);
        (intended::PROBE_GRACE_PERIOD, applies)
    } else {
        return None;
    })
}

fn in_warnings(
    spec: &Value,
    [our_side, upstream]: [&Value; 2],
    text: &str,
    difference: &Difference,
) -> Candidate {
    let is_only_ours = difference.upstream.is_null();
    let has_any = |words: &[&str]| words.iter().any(|own| text.contains(own));
    Some(
        if text.starts_with("ResizeInfeasible") || text.starts_with("ResizeDeferred") {
            (intended::RESIZE_WARNINGS, is_only_ours)
        } else if has_any(&SLOW_ANSWERS) {
            (intended::SLOW_OBJECTS, !is_only_ours)
        } else if text.starts_with(PULL_SECRET) {
            let warns = |side| warnings(side).any(|text| text.starts_with(PULL_SECRET));
            let has_pulled = our_side["repeated"].to_string().contains("Pull ");
            let applies = match is_only_ours {
                true => warns(upstream) || text.contains("it has no key"),
                false => warns(our_side) || !has_pulled,
            };
            (intended::PULL_SECRETS, applies)
        } else if !is_only_ours && let Some(row) = ended_unprobed(spec, our_side, text) {
            (row, true)
        } else if text.starts_with("Unhealthy") {
            // Only the container's own server comes and goes, and its port has five digits.
            let address = text.strip_suffix(": connect: connection refused");
            let port = address.and_then(|text| text.rsplit(':').next());
            let is_not_up = port.is_some_and(|port| port.len() == 5);
            // A probe that is killed with its container fails without a word.
            let status = &upstream["status"]["containers"][text.split(['{', '}']).nth(1)?];
            let may_be_killed = upstream["isGone"] == true
                || (has_ended_once(status) && text.contains("Readiness"));
            let was_killed = may_be_killed && text.ends_with("probe failed: ");
            let applies = is_not_up || was_killed || has_any(&ENDED_UNDER_PROBE);
            (intended::PROBE_TIMES, applies)
        } else {
            return None;
        },
    )
}

/// The row for a warning of a readiness probe whose container ended too soon under our agent.
fn ended_unprobed(spec: &Value, our_side: &Value, text: &str) -> Option<Intended> {
    let container = containers(spec).find(|own| {
        our_side[ENDED_UNPROBED].items().contains(&own["name"])
            && text.contains(&format!("{{{}}}: Readiness probe failed", name_of(own)))
    })?;
    let delay = container["readinessProbe"].get("initialDelaySeconds");
    Some(delay.map_or(intended::FIRST_PROBE, |_| intended::PROBE_TIMES))
}

fn has_ended_once(status: &Value) -> bool {
    status["restartCount"] != 0 || !status["state"]["terminated"].is_null()
}

fn in_status(spec: &Value, sides: [&Value; 2], place: &str, difference: &Difference) -> Candidate {
    let [_, upstream] = sides;
    Some(
        if place.contains("PodResizeInProgress") || place.ends_with(".resources.requests.memory") {
            // Steps resize only this container.
            let request = spec["containers"][0]["resources"]["requests"]["memory"].text();
            (intended::FRACTIONAL_BYTES, request.ends_with('m'))
        } else if waits_for_no_restart(spec, sides, place) {
            (intended::EPHEMERAL_START_ERROR, true)
        } else if place.contains(".terminated") && shows_no_last_exit(upstream, place) {
            (intended::LAST_EXIT, true)
        } else if place.ends_with(".lastState.terminated") {
            // kubelet may forget a run together with its container, which it removes sooner.
            let status = &upstream["status"]["containers"][place.split('.').nth(1)?];
            let is_forgotten = has_ended_once(status) && difference.upstream.is_null();
            (intended::DEAD_CONTAINERS, is_forgotten)
        } else {
            return None;
        },
    )
}

fn in_leftovers(spec: &Value, place: &str, difference: &Difference) -> Candidate {
    let has_nested_mount = containers(spec).any(|container| {
        let mounts = container["volumeMounts"].items();
        let mut shared = mounts
            .iter()
            .filter(|own| own["mountPropagation"] == "Bidirectional");
        shared.any(|outer| {
            let inside = format!("{}/", outer["mountPath"].text());
            mounts
                .iter()
                .any(|own| own["mountPath"].text().starts_with(&inside))
        })
    });
    let is_clean = match place {
        "mounts" => difference.ours == 0,
        "podFolder" => difference.ours == false,
        _ => return None,
    };
    Some((intended::PROPAGATED_MOUNTS, has_nested_mount && is_clean))
}

fn in_container(
    spec: &Value,
    [_, upstream]: [&Value; 2],
    place: &str,
    difference: &Difference,
) -> Candidate {
    let number = |value: &Value| value.text().parse::<u64>().ok();
    let is_lower =
        number(&difference.ours).is_some_and(|own| Some(own) < number(&difference.upstream));
    Some(if place.ends_with(".content.0") && is_lower {
        let asks_for_limit = spec["volumes"]
            .to_string()
            .contains(r#""resource":"limits."#);
        let applies = asks_for_limit && !spec["resources"]["limits"].is_null();
        (intended::POD_LIMITS_IN_VOLUMES, applies)
    } else if follows_from_a_missing_limit(spec, place) {
        (intended::UNLIMITED_AFTER_SIDECAR, true)
    } else if place.contains(".podCgroup.") {
        // Steps resize only this container.
        let status = &upstream["status"];
        let is_stopped = status["containers"]["main"]["state"]["running"].is_null();
        (
            intended::RESIZE_OF_STOPPED,
            is_stopped && status["observedGeneration"] != 1,
        )
    } else {
        (in_projection(spec, place, difference)?, true)
    })
}

/// Whether `place` shows the pod's limit of a resource, which a sidecar limits and a later init
/// container doesn't. The size of a volume in memory follows from the pod's limit too.
fn follows_from_a_missing_limit(spec: &Value, place: &str) -> bool {
    let resource = if place.contains(".podCgroup.cpu.cfs") || place.ends_with(".podCgroup.cpu.max")
    {
        "cpu"
    } else if place.contains(".podCgroup.memory.") || place.ends_with(".options") {
        "memory"
    } else {
        return false;
    };
    let is_limited =
        |own: &Value| !["", "0"].contains(&own["resources"]["limits"][resource].text());
    let init = spec["initContainers"].items();
    init.first().is_some_and(is_limited)
        && init
            .iter()
            .skip_while(|own| own["restartPolicy"] != "Always")
            .any(|own| !is_limited(own))
        && spec["containers"].items().iter().all(is_limited)
}

/// Whether `place` is in the state of an ephemeral container that kubelet shows as waiting, after
/// the same end that we show.
fn waits_for_no_restart(spec: &Value, sides: [&Value; 2], place: &str) -> bool {
    let name = name_of(&spec["ephemeralContainers"][0]);
    let [ours, theirs] = sides.map(|side| &side["status"]["containers"][name]);
    let field = place.strip_prefix(&format!("containers.{name}."));
    field.is_some_and(|field| field.starts_with("state.") || field.starts_with("lastState."))
        && theirs["state"]["waiting"]["reason"] == "RunContainerError"
        && ours["state"] == theirs["lastState"]
}

/// Whether kubelet ended the pod while the container at `place` was waiting to run again.
fn shows_no_last_exit(upstream: &Value, place: &str) -> bool {
    let status = &upstream["status"]["containers"][place.split('.').nth(1).unwrap_or_default()];
    upstream["status"]["reason"] == "DeadlineExceeded"
        && status["state"]["terminated"]["reason"] == "ContainerStatusUnknown"
        && !status["lastState"]["terminated"].is_null()
}

/// `place` is a container's name, and then the rest of the difference's path.
fn in_projection(spec: &Value, place: &str, difference: &Difference) -> Option<Intended> {
    let (name, place) = place.split_once('.')?;
    let container = containers(spec).find(|own| name_of(own) == name)?;
    let is_folder_of_theirs =
        difference.ours.is_null() && difference.upstream["mode"].text().starts_with('4');
    for mount in container["volumeMounts"]
        .items()
        .iter()
        .filter(|own| is_projection(spec, own))
    {
        let point = plain_path(mount["mountPath"].text());
        let is_below = place.starts_with(&format!("files.{point}/"));
        if has_sub_path(mount) {
            let of_mount = place.strip_prefix(&format!("mounts.{}.", point.replace(' ', "\\040")));
            if matches!(of_mount, Some("kind" | "options")) {
                return Some(intended::SUB_PATH_COPY);
            } else if is_below && difference.upstream.is_null() {
                return Some(intended::SUB_PATH_UPDATES);
            }
        }
        // kubelet makes a missing subPath in the volume itself, where other containers see it.
        let all_mounts = containers(spec).flat_map(|own| own["volumeMounts"].items());
        let mut of_volume = all_mounts.filter(|own| name_of(own) == name_of(mount));
        if is_below && is_folder_of_theirs && of_volume.any(has_sub_path) {
            return Some(intended::SUB_PATH_COPY);
        }
        let mut all_mounts = containers(spec).flat_map(|own| own["volumeMounts"].items());
        let is_mount_point =
            |own: &Value| place == format!("files.{}", plain_path(own["mountPath"].text()));
        if is_below && is_folder_of_theirs && all_mounts.any(is_mount_point) {
            return Some(intended::NESTED_MOUNT_POINTS);
        }
    }
    None
}

fn has_sub_path(mount: &Value) -> bool {
    !mount["subPath"].is_null() || !mount["subPathExpr"].is_null()
}
