//! How one pod counts for its Job: as a success, or as a failure that `podFailurePolicy` rules on.

use plimsoll_model::PodPhase;

use crate::cache::{Key, Object};
use crate::views::Condition;
use crate::views::job::{
    ExitCodesOperator, JobSpec, OnExitCodes, OnPodCondition, PodFailurePolicy,
    PodFailurePolicyAction,
};
use crate::views::pod::PodStatus;

#[derive(Debug, PartialEq)]
pub enum PodOutcome {
    Succeeded,
    /// It failed, and counts towards the back-off limit.
    Failed,
    /// It failed, and is replaced without being counted.
    Ignored,
    /// It failed, and its index gets no further pod.
    FailsIndex,
    /// It failed, and so does the Job, with this message.
    FailsJob(String),
    /// It was still alive when its Job failed. It counts as a failure, but fails no index.
    Aborted,
}

/// How a Job will end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JobResult {
    Success,
    Failure,
}

impl PodOutcome {
    /// `None` while the pod has no outcome. A pod that is being deleted has failed already, unless
    /// the Job waits for such pods to terminate. Once the Job has a `result`, no pod is waited for:
    /// how it exits when it is stopped says nothing of its work, and its node may never answer.
    pub fn of(spec: &JobSpec, pod: &Object, result: Option<JobResult>) -> Option<Self> {
        match (pod.pod().phase, &spec.pod_failure_policy) {
            (PodPhase::Succeeded, _) => Some(Self::Succeeded),
            (PodPhase::Failed, None) => Some(Self::Failed),
            (PodPhase::Failed, Some(policy)) => {
                let status = pod.pod().terminal_status();
                Some(match_policy(policy, &pod.key, &status))
            }
            _ if pod.is_being_deleted() && !spec.replaces_only_failed_pods() => Some(Self::Failed),
            (_, policy) => Some(match result? {
                JobResult::Success => Self::Ignored,
                JobResult::Failure if is_ignored_disruption(policy.as_ref(), pod) => Self::Ignored,
                JobResult::Failure => Self::Aborted,
            }),
        }
    }
}

/// Whether a pod that is still alive is the target of a disruption, and the policy ignores those.
fn is_ignored_disruption(policy: Option<&PodFailurePolicy>, pod: &Object) -> bool {
    let (Some(policy), Some(since)) = (policy, pod.pod().disruption_target_since) else {
        return false;
    };
    let mut status = PodStatus::default();
    let condition = Condition::new("DisruptionTarget", true, "", "");
    status.conditions.set(condition, since);
    match_policy(policy, &pod.key, &status) == PodOutcome::Ignored
}

/// The outcome of a failed pod by the first rule that matches it.
fn match_policy(policy: &PodFailurePolicy, pod: &Key, status: &PodStatus) -> PodOutcome {
    for (index, rule) in policy.rules.iter().enumerate() {
        let on_exit_codes = rule.on_exit_codes.as_ref();
        let cause = on_exit_codes
            .and_then(|requirement| match_exit_codes(requirement, pod, status))
            .or_else(|| match_conditions(&rule.on_pod_conditions, pod, status));
        let Some(cause) = cause else { continue };
        return match rule.action {
            PodFailurePolicyAction::Count => PodOutcome::Failed,
            PodFailurePolicyAction::Ignore => PodOutcome::Ignored,
            PodFailurePolicyAction::FailIndex => PodOutcome::FailsIndex,
            PodFailurePolicyAction::FailJob => {
                PodOutcome::FailsJob(format!("{cause} matching FailJob rule at index {index}"))
            }
        };
    }
    PodOutcome::Failed
}

/// Describes the first container that matches, if any does. An exit code of 0 never matches.
fn match_exit_codes(requirement: &OnExitCodes, pod: &Key, status: &PodStatus) -> Option<String> {
    let must_be_listed = requirement.operator == ExitCodesOperator::In;
    let only_container = requirement.container_name.as_ref();
    status.all_containers().find_map(|container| {
        let name = &container.name;
        let code = container.state.terminated.as_ref()?.exit_code;
        let matches = only_container.is_none_or(|only| only == name)
            && code != 0
            && requirement.values.contains(&code) == must_be_listed;
        matches.then(|| format!("Container {name} for pod {pod} failed with exit code {code}"))
    })
}

/// Describes the first of `patterns` that the pod has, if any.
fn match_conditions(patterns: &[OnPodCondition], pod: &Key, status: &PodStatus) -> Option<String> {
    let matched = patterns
        .iter()
        .find(|pattern| status.conditions.status(&pattern.r#type) == Some(pattern.status))?;
    Some(format!("Pod {pod} has condition {}", matched.r#type))
}

/// The pod's completion index, if it has one that the Job has too.
pub fn completion_index(spec: &JobSpec, pod: &Object) -> Option<i64> {
    let index = i64::from(pod.pod().annotations.completion_index?);
    (0..spec.index_limit()).contains(&index).then_some(index)
}

/// How often an index has failed. Each pod carries the numbers of the pods before it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct IndexFailures {
    pub counted: i64,
    /// Those that the policy ignores. They only lengthen the back-off.
    pub ignored: i64,
}

impl IndexFailures {
    /// The failures of a pod's index, including that of the pod itself.
    pub fn including(pod: &Object, outcome: &PodOutcome) -> Self {
        let annotations = &pod.pod().annotations;
        let is_ignored = *outcome == PodOutcome::Ignored;
        let sum = |earlier: Option<i32>, own: bool| {
            i64::from(earlier.unwrap_or(0).max(0)).saturating_add(own.into())
        };
        Self {
            counted: sum(annotations.index_failure_count, !is_ignored),
            ignored: sum(annotations.index_ignored_failure_count, is_ignored),
        }
    }

    pub fn total(self) -> i64 {
        self.counted.saturating_add(self.ignored)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::view;

    #[test]
    fn the_first_rule_that_matches_decides() {
        let disrupted = json!([{"type": "DisruptionTarget", "status": "True"}]);
        let of_sidecar = json!({"containerName": "sidecar", "operator": "In", "values": [2]});
        let policy = view(&json!({"rules": [
            {"action": "Ignore", "onPodConditions": disrupted},
            {"action": "FailJob", "onExitCodes": of_sidecar},
            {"action": "FailIndex", "onExitCodes": {"operator": "NotIn", "values": [1]}},
        ]}));
        let exited = |name: &str, code: i32| {
            let state = json!({"terminated": {"exitCode": code}});
            json!({"containerStatuses": [{"name": name, "state": state}]})
        };
        let message = "Container sidecar for pod ns/p failed with exit code 2 \
                       matching FailJob rule at index 1";
        for (status, expected) in [
            (exited("main", 0), PodOutcome::Failed),
            (exited("main", 1), PodOutcome::Failed),
            (exited("main", 2), PodOutcome::FailsIndex),
            (exited("sidecar", 2), PodOutcome::FailsJob(message.into())),
            (json!({"conditions": disrupted}), PodOutcome::Ignored),
        ] {
            let outcome = match_policy(&policy, &Key::new("ns", "p"), &view(&status));
            assert_eq!(outcome, expected, "{status}");
        }
    }
}
