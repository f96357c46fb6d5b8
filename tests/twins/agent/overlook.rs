//! Compares two snapshots, and overlooks what is only wording or timing, and what we intend.

use plimsoll_harness::{ObjectExt, Value};
use plimsoll_twins::compare::{Difference, differences};
use plimsoll_twins::intended::{Intended, agent as intended};

use crate::case::{containers, name_of};
use crate::excuses::excuse;
use crate::parting::parting;
use crate::snapshot::{ENDED_UNPROBED, warnings};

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
        !difference.path[1..].starts_with(ENDED_UNPROBED)
            && !is_only_time(&pod["spec"], difference)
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
