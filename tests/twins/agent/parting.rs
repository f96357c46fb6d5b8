//! Recognises the pods that we intend to start differently than kubelet does. Past that point, the
//! two sides have little in common to compare.

use plimsoll_harness::{ObjectExt, Value};
use plimsoll_twins::intended::{Intended, agent as intended};

use crate::case::{containers, is_projection, name_of};
use crate::snapshot::warnings;

/// The row by which a pod or a container doesn't start on one side as it does on the other.
pub fn parting(spec: &Value, ours: &Value, upstream: &Value) -> Option<Intended> {
    let theirs_has =
        |words: &[&str]| warnings(upstream).any(|text| words.iter().all(|own| text.contains(own)));
    // For the rows by which we run what kubelet fails.
    let only_theirs_has = |words: &[&str]| {
        let last = words.last().unwrap_or(&"");
        theirs_has(words)
            && !warnings(ours).any(|text| text.contains(words[0]) && text.contains(last))
    };
    if only_theirs_has(&["FailedCreatePodSandBox", "is specified without user"]) {
        return Some(intended::GROUP_WITHOUT_USER);
    }
    let not_text = warnings(ours).filter(|text| text.contains("has a zero byte or is not UTF-8"));
    let mut failed_containers = not_text.filter_map(|text| Some(text.split_once(": Error")?.0));
    if failed_containers.any(|container| theirs_has(&[container])) {
        return Some(intended::NOT_TEXT);
    }
    for container in containers(spec) {
        if lacks_init_limit(container, ours, upstream) {
            return Some(intended::INIT_LIMITS);
        }
        if let Some(row) = by_end(spec, name_of(container), ours, upstream) {
            return Some(row);
        }
        let first_run = format!("{}#0", name_of(container));
        let sandbox =
            |side: &Value| side["runtime"][&first_run]["request"]["pod_sandbox_id"].clone();
        if spec["initContainers"].items().contains(container)
            && sandbox(ours) == "Sandbox#0"
            && sandbox(upstream) == "Sandbox#1"
        {
            return Some(intended::INIT_RESTART_COUNTS);
        }
        let text = container.to_string();
        let cuts_a_character = text
            .split('$')
            .skip(1)
            .any(|rest| rest.starts_with(|c: char| !c.is_ascii()));
        let failed = format!("{{{}}}: Error: ", name_of(container));
        if cuts_a_character && only_theirs_has(&[&failed, "string field contains invalid UTF-8"]) {
            return Some(intended::DOLLAR_BEFORE_NON_ASCII);
        }
        for mount in container["volumeMounts"]
            .items()
            .iter()
            .filter(|own| is_projection(spec, own))
        {
            let inside = format!("to rootfs at \"{}/", mount["mountPath"].text());
            let source = format!("/volume-subpaths/{}/", name_of(mount));
            if only_theirs_has(&[&failed, &inside, "not a directory"]) {
                return Some(intended::FILE_IN_PROJECTION);
            } else if only_theirs_has(&[&failed, &source, "no such file or directory"]) {
                return Some(intended::SUB_PATH_COPY);
            }
        }
    }
    None
}

/// The row by which a container has ended for good on one side only.
fn by_end(spec: &Value, name: &str, ours: &Value, upstream: &Value) -> Option<Intended> {
    let [own, theirs] = [ours, upstream].map(|side| &side["status"]["containers"][name]);
    let their_warnings = || warnings(upstream).filter(|text| text.contains(&format!("{{{name}}}")));
    let has_warning = |reason: &str| their_warnings().any(|text| text.starts_with(reason));
    let has_lost_sandbox = !upstream["runtime"]["Sandbox#0"]["StopPodSandbox"].is_null();
    if spec["restartPolicy"] == "Never" {
        let is_stranded = has_lost_sandbox
            && [ours.phase(), upstream.phase()] == ["Failed", "Pending"]
            && theirs["containerID"].is_null()
            && their_warnings().next().is_some();
        return is_stranded.then_some(intended::STRANDED_CONTAINER);
    }
    if spec["restartPolicy"] != "OnFailure" || theirs["state"]["terminated"]["exitCode"] != 0 {
        return None;
    }
    // A count that isn't a number stands for a container that keeps restarting.
    let restarts = |status: &Value| status["restartCount"].as_u64().unwrap_or(u64::MAX);
    let has_run_again = restarts(own) > restarts(theirs);
    let their_last_run = &upstream["runtime"][format!("{name}#{}", restarts(theirs))];
    let was_stopped_for_sandbox = !upstream["runtime"]["Sandbox#1"].is_null()
        && !their_last_run["StopContainer"].is_null()
        && spec["containers"]
            .items()
            .iter()
            .any(|own| name_of(own) == name);
    if has_run_again && restarts(theirs) == 0 && has_warning("FailedPostStartHook") {
        Some(intended::FAILED_POST_START)
    } else if has_run_again && was_stopped_for_sandbox && has_warning("BackOff") {
        Some(intended::STOPPED_FOR_SANDBOX)
    } else {
        let lacks_image = own["state"].to_string().contains("ImagePull");
        lacks_image.then_some(intended::STOPPED_FOR_IMAGE)
    }
}

/// Whether kubelet gave the container a 0 for an init container's limit, and our agent didn't.
fn lacks_init_limit(container: &Value, ours: &Value, upstream: &Value) -> bool {
    container["env"].items().iter().any(|variable| {
        let selector = &variable["valueFrom"]["resourceFieldRef"];
        let run = format!("{}#0", name_of(container));
        let value = |side: &Value| {
            side["runtime"][&run]["request"]["config"]["envs"][name_of(variable)]["value"].clone()
        };
        selector["containerName"].text().starts_with("init-")
            && selector["resource"].text().starts_with("limits.")
            && value(upstream) == "0"
            && value(ours).as_str().is_some_and(|own| own != "0")
    })
}
