//! Whether a container's exit calls for a restart, by its own policy and rules and by its pod's.

use k8s_openapi::api::core::v1::{Container, ContainerRestartRule, Pod};
use plimsoll_model::items;
use plimsoll_node_pod::PodExt;

/// The `restartPolicy` of a pod or of a container.
#[derive(Clone, Copy, PartialEq)]
pub enum RestartPolicy {
    Always,
    OnFailure,
    Never,
}

impl RestartPolicy {
    pub fn of_pod(pod: &Pod) -> Self {
        Self::parse(&pod.spec().restart_policy).unwrap_or(Self::Always)
    }

    /// The container's own policy, or else its pod's.
    pub fn of_container(pod: &Pod, container: &Container) -> Self {
        Self::parse(&container.restart_policy).unwrap_or_else(|| Self::of_pod(pod))
    }

    fn parse(field: &Option<String>) -> Option<Self> {
        match field.as_deref()? {
            "Always" => Some(Self::Always),
            "OnFailure" => Some(Self::OnFailure),
            "Never" => Some(Self::Never),
            _ => None,
        }
    }
}

/// Whether the first of the container's `restartPolicyRules` that matches `exit_code` restarts it.
/// If none does, its policy decides.
pub fn rule_restarts(container: &Container, exit_code: i32) -> bool {
    let matches = |rule: &&ContainerRestartRule| {
        rule.exit_codes.as_ref().is_some_and(|codes| {
            items(&codes.values).contains(&exit_code) == (codes.operator == "In")
        })
    };
    let rule = items(&container.restart_policy_rules).iter().find(matches);
    rule.is_some_and(|rule| rule.action == "Restart")
}
