//! Compares two snapshots, and overlooks the differences that we intend. Each rule names its row in
//! [`intended`], and matches as little as it can.

use plimsoll_harness::{ObjectExt, Value};
use plimsoll_twins::compare::{Difference, differences};
use plimsoll_twins::intended::{Intended, agent as intended};

use crate::case::name_of;
use crate::inside::plain_path;
use crate::parting::parting;
use crate::rest::SLOW_ANSWERS;

/// Messages that say the same from these words on: ours, and kubelet's.
const WORDINGS: [(Intended, &str, &[&str]); 6] = [
    (intended::CRASH_LOOP, "; next try at ", &[]),
    (
        intended::PROBE_WARNING,
        " with statuscode: 3",
        &[", Response body: "],
    ),
    (
        intended::WORDING,
        "failed to prepare subPath for volumeMount",
        &[
            "failed to prepare subPath for",
            "failed to create subPath directory for",
            "stat /run/",
        ],
    ),
    (intended::WORDING, " : /run/", &[" : open /run/"]),
    (intended::WORDING, "invalid user id", &["invalid user id"]),
    (
        intended::WORDING,
        "the container has no port named",
        &["strconv.Atoi: parsing"],
    ),
];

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

pub struct Comparison {
    pub differences: Vec<Difference>,
    pub overlooked: Vec<Intended>,
    /// Whether the pod runs on one side and not on the other, so that little can be compared.
    pub have_parted: bool,
}

/// `pod` is kubelet's, and the snapshots are ours and then kubelet's.
pub fn compare(pod: &Value, snapshots: &[Value; 2]) -> Comparison {
    let mut overlooked = Vec::new();
    let [mut ours, mut upstream] = snapshots.clone();
    for (row, our_words, their_words) in WORDINGS {
        if cut_messages(&mut ours, our_words) {
            overlooked.push(row);
        }
        for words in their_words {
            cut_messages(&mut upstream, words);
        }
    }
    if keep_first_causes(&mut upstream) {
        overlooked.push(intended::WORDING);
    }
    let mut differences = differences(&ours, &upstream);
    differences.retain(|difference| {
        let lacking_side = if difference.ours.is_null() {
            &ours
        } else {
            &upstream
        };
        !is_only_time(&pod["spec"], difference)
            && !is_race_with_target(&pod["spec"], difference)
            && !is_beyond_event_limit(lacking_side, difference)
    });
    differences.retain(|difference| {
        let row = excuse(&pod["spec"], [&ours, &upstream], difference);
        overlooked.extend(row);
        row.is_none()
    });
    let parting = parting(&pod["spec"], &ours, &upstream);
    if parting.is_some() {
        let is_of_sandbox = |own: &Difference| own.path.starts_with(".runtime.Sandbox#0.request.");
        differences.retain(is_of_sandbox);
        overlooked.extend(parting);
    }
    Comparison {
        differences,
        overlooked,
        have_parted: parting.is_some(),
    }
}

/// Ends each warning and each waiting message where `words` begin. Returns whether any had them.
fn cut_messages(snapshot: &mut Value, words: &str) -> bool {
    let mut is_found = false;
    let mut cut = |text: &str| {
        let start = text.split_once(words).map(|(start, _)| start);
        is_found |= start.is_some();
        start.unwrap_or(text).to_owned()
    };
    let kept = warnings(snapshot).map(|text| (cut(text), true)).collect();
    snapshot["warnings"] = kept;
    let statuses = snapshot
        .pointer_mut("/status/containers")
        .and_then(Value::as_object_mut);
    for status in statuses.into_iter().flat_map(|all| all.values_mut()) {
        if let Some(message) = status.pointer_mut("/state/waiting/message") {
            *message = cut(message.text()).into();
        }
    }
    is_found
}

/// Of a list of causes for which a volume failed, keeps the first. Returns whether there was one.
fn keep_first_causes(snapshot: &mut Value) -> bool {
    let first_cause = |text: &String| {
        let (start, list) = text
            .split_once("\" : [")
            .filter(|_| text.starts_with("FailedMount"))?;
        Some(format!("{start}\" : {}", list.split(", ").next()?))
    };
    let is_found = warnings(snapshot).any(|text| first_cause(text).is_some());
    let kept = warnings(snapshot).map(|text| (first_cause(text).unwrap_or(text.clone()), true));
    snapshot["warnings"] = kept.collect();
    is_found
}

pub fn warnings(snapshot: &Value) -> impl Iterator<Item = &String> {
    snapshot["warnings"]
        .as_object()
        .into_iter()
        .flat_map(|all| all.keys())
}

pub fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    let lists = ["initContainers", "containers", "ephemeralContainers"];
    lists.into_iter().flat_map(|list| spec[list].items())
}

/// What is left of a grace period depends on how long hooks and other containers have taken.
fn is_only_time(spec: &Value, difference: &Difference) -> bool {
    let delays =
        |own: &Value| own["restartPolicy"] == "Always" || !own["lifecycle"]["preStop"].is_null();
    let seconds = difference.ours.as_i64().zip(difference.upstream.as_i64());
    difference.path.ends_with(".StopContainer.timeout")
        && containers(spec).any(delays)
        && seconds.is_some_and(|(ours, theirs)| ours.abs_diff(theirs) <= 2)
}

/// An ephemeral container is killed with its target's processes, unless its own signal is quicker.
fn is_race_with_target(spec: &Value, difference: &Difference) -> bool {
    let debugger = &spec["ephemeralContainers"][0];
    let end = format!(".status.containers.{}.state.terminated.", name_of(debugger));
    let field = difference.path.strip_prefix(&end);
    !debugger["targetContainerName"].is_null()
        && matches!(field, Some("exitCode" | "reason" | "message"))
}

/// When an agent reaches its limit of events for a pod depends on how often things were tried.
fn is_beyond_event_limit(lacking_side: &Value, difference: &Difference) -> bool {
    difference.path == ".mayLackWarnings"
        || (difference.path.starts_with(".warnings.") && lacking_side["mayLackWarnings"] == true)
}

/// The row that allows for one difference.
fn excuse(
    spec: &Value,
    [our_side, upstream]: [&Value; 2],
    difference: &Difference,
) -> Option<Intended> {
    let Difference {
        path,
        ours,
        upstream: theirs,
    } = difference;
    let (section, rest) = path[1..].split_once('.')?;
    let has_any = |words: &[&str]| words.iter().any(|own| rest.contains(own));
    let of_sandbox = rest.starts_with("Sandbox#") || rest.contains(".sandbox_config.");
    let (row, applies) = match section {
        "runtime" if rest.contains(".annotations.io.plimsoll.") => {
            (intended::OWN_ANNOTATIONS, theirs.is_null())
        }
        "runtime" if of_sandbox && rest.ends_with(".seccomp.profile_type") => {
            let is_seen = spec["hostPID"] == true || spec["shareProcessNamespace"] == true;
            let asks = |own: &Value| !own["securityContext"]["seccompProfile"].is_null();
            (
                intended::PAUSE_SECCOMP,
                !is_seen
                    && !spec["initContainers"]
                        .items()
                        .iter()
                        .chain(spec["containers"].items())
                        .chain([spec])
                        .any(asks),
            )
        }
        "runtime" if of_sandbox && rest.ends_with(".run_as_group") => (
            intended::GROUP_WITHOUT_USER,
            spec["securityContext"]["runAsUser"].is_null(),
        ),
        "runtime" if of_sandbox && rest.ends_with(".port_mappings") => {
            // Sidecars come first, and only the first has a port of the node.
            let has_port = spec["initContainers"][0]["ports"][0]["hostPort"].as_u64() > Some(0);
            (
                intended::SIDECAR_PORTS,
                has_port && ours.items().get(1..) == Some(theirs.items()),
            )
        }
        "runtime" if rest.ends_with(".StopContainer.timeout") => {
            let (name, _) = rest.split_once('#')?;
            let container = containers(spec).find(|own| name_of(own) == name)?;
            let period = |probe| container[probe]["terminationGracePeriodSeconds"].as_u64();
            let period = period("livenessProbe").max(period("startupProbe"))?;
            (
                intended::PROBE_GRACE_PERIOD,
                spec["restartPolicy"] == "Never" && ours.as_u64()? <= period.max(2),
            )
        }
        "warnings"
            if rest.starts_with("ResizeInfeasible") || rest.starts_with("ResizeDeferred") =>
        {
            (intended::RESIZE_WARNINGS, theirs.is_null())
        }
        "warnings" if has_any(&SLOW_ANSWERS) => (intended::SLOW_OBJECTS, ours.is_null()),
        "warnings" if rest.starts_with(PULL_SECRET) => {
            let warns = |side| warnings(side).any(|text| text.starts_with(PULL_SECRET));
            let has_pulled = our_side["repeated"].to_string().contains("Pull ");
            let applies = match ours.is_null() {
                true => warns(our_side) || !has_pulled,
                false => warns(upstream) || rest.contains("it has no key"),
            };
            (intended::PULL_SECRETS, applies)
        }
        "warnings" if rest.starts_with("Unhealthy") => {
            // Only the container's own server comes and goes, and its port has five digits.
            let address = rest.strip_suffix(": connect: connection refused");
            let port = address.and_then(|text| text.rsplit(':').next());
            let is_not_up = port.is_some_and(|port| port.len() == 5);
            // A probe that is killed with its container fails without a word.
            let name = rest.split(['{', '}']).nth(1)?;
            let status = &upstream["status"]["containers"][name];
            let has_ended = status["restartCount"] != 0 || status["state"]["running"].is_null();
            let was_killed = has_ended && rest.ends_with("Readiness probe failed: ");
            (
                intended::PROBE_TIMES,
                is_not_up || was_killed || has_any(&ENDED_UNDER_PROBE),
            )
        }
        "status" if rest.contains(".terminated") && shows_no_last_exit(upstream, rest) => {
            (intended::LAST_EXIT, true)
        }
        // kubelet may forget a run together with its container, which it removes sooner.
        "status" if rest.ends_with(".lastState.terminated") => {
            let name = rest.split('.').nth(1)?;
            let has_restarted = upstream["status"]["containers"][name]["restartCount"] != 0;
            let has_ended =
                !upstream["status"]["containers"][name]["state"]["terminated"].is_null();
            (
                intended::DEAD_CONTAINERS,
                (has_restarted || has_ended) && theirs.is_null(),
            )
        }
        "inside" if rest.ends_with(".content.0") => {
            let number = |value: &Value| value.text().parse::<u64>().ok();
            let asks_for_limit = spec["volumes"]
                .to_string()
                .contains(r#""resource":"limits."#);
            let is_pods_limit = asks_for_limit
                && !spec["resources"]["limits"].is_null()
                && number(ours).is_some_and(|own| Some(own) < number(theirs));
            if !is_pods_limit {
                return excuse_inside(spec, rest, difference);
            }
            (intended::POD_LIMITS_IN_VOLUMES, true)
        }
        "inside" if follows_from_a_missing_limit(spec, rest) => {
            (intended::UNLIMITED_AFTER_SIDECAR, true)
        }
        "inside" if rest.contains(".podCgroup.") => {
            // Steps resize only this container.
            let status = &upstream["status"];
            let is_stopped = status["containers"]["main"]["state"]["running"].is_null();
            (
                intended::RESIZE_OF_STOPPED,
                is_stopped && status["observedGeneration"] != 1,
            )
        }
        "inside" => return excuse_inside(spec, rest, difference),
        _ => return None,
    };
    applies.then_some(row)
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

/// Whether kubelet ended the pod while the container at `place` was waiting to run again.
fn shows_no_last_exit(upstream: &Value, place: &str) -> bool {
    let status = &upstream["status"]["containers"][place.split('.').nth(1).unwrap_or_default()];
    upstream["status"]["reason"] == "DeadlineExceeded"
        && status["state"]["terminated"]["reason"] == "ContainerStatusUnknown"
        && !status["lastState"]["terminated"].is_null()
}

/// `place` is a container's name, and then the rest of the difference's path.
fn excuse_inside(spec: &Value, place: &str, difference: &Difference) -> Option<Intended> {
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
    }
    None
}

fn has_sub_path(mount: &Value) -> bool {
    !mount["subPath"].is_null() || !mount["subPathExpr"].is_null()
}

pub fn is_projection(spec: &Value, mount: &Value) -> bool {
    let mut volumes = spec["volumes"].items().iter();
    let volume = volumes
        .find(|own| name_of(own) == name_of(mount))
        .unwrap_or_default();
    let kinds = ["configMap", "secret", "downwardAPI", "projected"];
    kinds.iter().any(|kind| !volume[kind].is_null())
}
