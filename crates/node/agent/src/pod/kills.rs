//! Finds the kills for lack of memory that the runtime missed.
//!
//! On cgroup v2 the runtime reads a container's count after the kill, and systemd may have removed
//! the empty cgroup by then. The pod's cgroup still has the count.

use plimsoll_base::files;
use plimsoll_model::Qos;
use plimsoll_node_pod::PodExt;

use super::observed::{Instance, Observed, State};
use crate::context::Scope;

pub const REASON: &str = "OOMKilled";
const SIGKILL_STATUS: i32 = 137;

/// Reads the count when a pod is taken over and when a container has ended, so never for a pod's
/// start.
pub async fn explain(scope: &Scope, before: &Observed, now: &mut Observed) {
    now.past_kills = before.past_kills.or(now.sandboxes.is_empty().then_some(0));
    if now.past_kills.is_none() || now.instances.iter().any(|run| has_just_ended(run, before)) {
        let group = scope
            .context
            .stats
            .reader
            .pod(Qos::of(scope.pod.spec()), &scope.pod.uid());
        let count =
            files::blocking(move || Ok(group.and_then(|group| group.oom_kills_in_removed()))).await;
        attribute(count.unwrap_or_default().unwrap_or_default(), before, now);
    }
}

fn has_just_ended(run: &Instance, before: &Observed) -> bool {
    run.exit().is_some()
        && !before
            .named(&run.name)
            .any(|old| old.id == run.id && old.exit().is_some())
}

/// If `count` has risen, the runs that have just died of a SIGKILL that we didn't ask for were the
/// kernel's victims.
fn attribute(count: u64, before: &Observed, now: &mut Observed) {
    if now
        .past_kills
        .replace(count)
        .is_none_or(|known| count <= known)
    {
        return;
    }
    for run in now
        .instances
        .iter_mut()
        .filter(|run| has_just_ended(run, before) && !run.gone)
    {
        if let State::Exited(exit) = &mut run.state
            && exit.code == SIGKILL_STATUS
            && run.notes.stopping_since.is_none()
        {
            exit.reason = REASON.into();
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::{Pod, PodStatus};
    use serde_json::json;

    use super::*;
    use crate::pod::{adopt, observed::Exit};

    fn ended(id: &str, code: i32) -> Instance {
        let state = State::Exited(Exit {
            code,
            reason: "Error".into(),
            ..Exit::default()
        });
        Instance {
            id: id.into(),
            name: "main".into(),
            state,
            ..Instance::default()
        }
    }

    fn reasons(observed: &Observed) -> Vec<&str> {
        observed
            .instances
            .iter()
            .map(|run| &*run.exit().unwrap().reason)
            .collect()
    }

    #[test]
    fn only_a_new_kill_explains_only_a_new_sigkill_that_we_did_not_send() {
        let before = Observed {
            instances: vec![ended("earlier", 137)],
            ..Observed::default()
        };
        let mut stopped = ended("stopped", 137);
        stopped.notes.stopping_since = Some(tokio::time::Instant::now());
        let instances = vec![
            ended("victim", 137),
            ended("earlier", 137),
            ended("failed", 1),
            stopped,
        ];
        for (past_kills, victim) in [(Some(1), REASON), (Some(3), "Error"), (None, "Error")] {
            let mut now = Observed {
                instances: instances.clone(),
                past_kills,
                ..Observed::default()
            };
            attribute(3, &before, &mut now);
            assert_eq!(
                (reasons(&now), now.past_kills),
                (vec![victim, "Error", "Error", "Error"], Some(3))
            );
        }
    }

    #[test]
    fn the_reason_outlasts_a_restart_of_the_agent() {
        let end = |id, reason| json!({"terminated": {"containerID": id, "exitCode": 137, "reason": reason}});
        let status = json!({"containerStatuses": [{
            "name": "main", "image": "", "imageID": "", "ready": false, "restartCount": 1,
            "state": end("containerd://new", "Error"), "lastState": end("containerd://old", REASON),
        }]});
        let status: PodStatus = serde_json::from_value(status).unwrap();
        let instances = vec![
            Instance {
                attempt: 1,
                ..ended("new", 137)
            },
            ended("old", 137),
        ];
        let mut observed = Observed {
            instances,
            ..Observed::default()
        };
        adopt::recall(&mut observed, &Pod::default(), &status, true);
        assert_eq!(reasons(&observed), ["Error", REASON]);
    }
}
