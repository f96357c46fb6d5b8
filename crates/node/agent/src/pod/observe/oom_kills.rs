//! Finds the OOM kills that the runtime missed.
//!
//! On cgroup v2 the runtime reads a container's count of kills only after the kill, and systemd may
//! have removed the empty cgroup by then. The pod's cgroup still has the count.

use k8s_openapi::api::core::v1::Pod;
use plimsoll_base::task::blocking;
use plimsoll_model::Qos;
use plimsoll_node_pod::PodExt;
use plimsoll_node_stats::StatsReader;

use crate::pod::observed::{
    ContainerRun, ContainerRunState, OOM_KILLED, ObservedPod, SIGKILL_EXIT_CODE,
};

/// Gives the runs that the OOM killer has just ended their reason. The count is read only when a
/// pod is adopted and when a container has ended, so never during a pod's start.
pub async fn find_missed(
    stats: &StatsReader,
    pod: &Pod,
    before: &ObservedPod,
    now: &mut ObservedPod,
) {
    now.past_oom_kills = before
        .past_oom_kills
        .or(now.sandboxes.is_empty().then_some(0));
    if now.past_oom_kills.is_none() || now.runs.iter().any(|run| has_just_ended(run, before)) {
        let cgroup = stats.pod(Qos::of(pod.spec()), &pod.uid());
        let read = move || cgroup.and_then(|cgroup| cgroup.oom_kills_in_removed());
        let count = blocking(read).await.unwrap_or(0);
        attribute(count, before, now);
    }
}

fn has_just_ended(run: &ContainerRun, before: &ObservedPod) -> bool {
    let mut earlier = before.all_runs_of(&run.name);
    run.exit().is_some() && !earlier.any(|old| old.id == run.id && old.exit().is_some())
}

/// If `count` has risen, the OOM killer's victims were the runs that have just died of a SIGKILL
/// that we didn't ask for.
fn attribute(count: u64, before: &ObservedPod, now: &mut ObservedPod) {
    let known = now.past_oom_kills.replace(count);
    if known.is_none_or(|known| count <= known) {
        return;
    }
    for run in &mut now.runs {
        let is_candidate = has_just_ended(run, before) && !run.removed && !run.is_stopping();
        if is_candidate
            && let ContainerRunState::Exited(exit) = &mut run.state
            && exit.code == SIGKILL_EXIT_CODE
        {
            exit.reason = OOM_KILLED.into();
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::pod::{adopt, observed::Exit};

    fn ended(id: &str, code: i32) -> ContainerRun {
        let state = ContainerRunState::Exited(Exit {
            code,
            reason: "Error".into(),
            ..Exit::default()
        });
        ContainerRun {
            id: id.into(),
            name: "main".into(),
            state,
            ..ContainerRun::default()
        }
    }

    fn reasons(observed: &ObservedPod) -> Vec<&str> {
        observed
            .runs
            .iter()
            .map(|run| &*run.exit().unwrap().reason)
            .collect()
    }

    #[test]
    fn only_a_new_kill_explains_only_a_new_sigkill_that_we_did_not_send() {
        let before = ObservedPod {
            runs: vec![ended("earlier", 137)],
            ..ObservedPod::default()
        };
        let mut stopped = ended("stopped", 137);
        stopped.tracked.stopping_since = Some(tokio::time::Instant::now());
        let runs = vec![
            ended("victim", 137),
            ended("earlier", 137),
            ended("failed", 1),
            stopped,
        ];
        for (past_oom_kills, victim) in [(Some(1), OOM_KILLED), (Some(3), "Error"), (None, "Error")]
        {
            let mut now = ObservedPod {
                runs: runs.clone(),
                past_oom_kills,
                ..ObservedPod::default()
            };
            attribute(3, &before, &mut now);
            assert_eq!(reasons(&now), [victim, "Error", "Error", "Error"]);
            assert_eq!(now.past_oom_kills, Some(3));
        }
    }

    #[test]
    fn the_reason_outlasts_a_restart_of_the_agent() {
        let end = |id, reason| {
            let terminated = json!({"containerID": id, "exitCode": 137, "reason": reason});
            json!({"terminated": terminated})
        };
        let status = json!({"containerStatuses": [{
            "name": "main",
            "restartCount": 1,
            "state": end("containerd://new", "Error"),
            "lastState": end("containerd://old", OOM_KILLED),
        }]});
        let new = ContainerRun {
            attempt: 1,
            ..ended("new", 137)
        };
        let mut observed = ObservedPod {
            runs: vec![new, ended("old", 137)],
            ..ObservedPod::default()
        };
        adopt::restore(&mut observed, &Pod::default(), &from_value(status).unwrap());
        assert_eq!(reasons(&observed), ["Error", OOM_KILLED]);
    }
}
