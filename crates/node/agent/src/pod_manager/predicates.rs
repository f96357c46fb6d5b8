//! Checks whether a pod can run on this node at all, however much room there is. It does no I/O.

use k8s_openapi::api::core::v1::{Pod, Taint};
use plimsoll_cri::v1::ProfileType;
use plimsoll_model::{
    items,
    requests::containers,
    selectors::{matches_node, tolerates},
};
use plimsoll_node_pod::PodExt;

use super::admission::Rejection;
use crate::{
    node::LocalNode,
    spec::{sandbox::normalize_sysctl, security},
};

/// The sysctls that affect only their own pod, each with the first kernel in which that holds.
const SAFE_SYSCTLS: [(&str, KernelVersion); 12] = [
    ("kernel.shm_rmid_forced", KernelVersion::ANY),
    ("net.ipv4.ip_local_port_range", KernelVersion::ANY),
    ("net.ipv4.tcp_syncookies", KernelVersion::ANY),
    ("net.ipv4.ping_group_range", KernelVersion::ANY),
    ("net.ipv4.ip_unprivileged_port_start", KernelVersion::ANY),
    ("net.ipv4.ip_local_reserved_ports", KernelVersion(3, 16)),
    ("net.ipv4.tcp_keepalive_time", KernelVersion(4, 5)),
    ("net.ipv4.tcp_keepalive_intvl", KernelVersion(4, 5)),
    ("net.ipv4.tcp_keepalive_probes", KernelVersion(4, 5)),
    ("net.ipv4.tcp_fin_timeout", KernelVersion(4, 6)),
    ("net.ipv4.tcp_rmem", KernelVersion(4, 15)),
    ("net.ipv4.tcp_wmem", KernelVersion(4, 15)),
];

/// A major and a minor version of Linux.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct KernelVersion(u32, u32);

impl KernelVersion {
    const ANY: Self = Self(0, 0);

    /// Reads a release such as `6.1.0-13-amd64`. A part that isn't a number counts as zero.
    pub fn parse(release: &str) -> Self {
        let mut numbers = release
            .split(['.', '-'])
            .map(|part| part.parse().unwrap_or(0));
        Self(numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
    }
}

/// What the node is and supports.
pub struct NodeTraits<'a> {
    pub name: &'a str,
    pub node: &'a LocalNode,
    pub allowed_unsafe_sysctls: &'a [String],
    pub kernel: KernelVersion,
    pub has_supplemental_groups_policy: bool,
}

impl NodeTraits<'_> {
    /// The checks' order, reasons and messages are kubelet's.
    pub fn check(&self, pod: &Pod) -> Result<(), Rejection> {
        let context = pod.spec().security_context.as_ref();
        for sysctl in context.iter().flat_map(|context| items(&context.sysctls)) {
            self.check_sysctl(pod, &normalize_sysctl(&sysctl.name))?;
        }
        check_operating_system(pod)?;
        self.check_groups_policy(pod)?;
        self.check_placement(pod)?;
        self.check_apparmor(pod)
    }

    fn check_apparmor(&self, pod: &Pod) -> Result<(), Rejection> {
        let needs_apparmor = |container| {
            let profile = security::apparmor(pod, container).and_then(Result::ok);
            profile.is_some_and(|profile| profile.profile_type() != ProfileType::Unconfined)
        };
        if !self.node.has_apparmor && containers(pod.spec()).any(needs_apparmor) {
            let message = "Cannot enforce AppArmor: AppArmor is not enabled on the host";
            return Err(Rejection::new("AppArmor", message));
        }
        Ok(())
    }

    fn check_groups_policy(&self, pod: &Pod) -> Result<(), Rejection> {
        let context = pod.spec().security_context.as_ref();
        let groups_policy =
            context.and_then(|context| context.supplemental_groups_policy.as_deref());
        if groups_policy == Some("Strict") && !self.has_supplemental_groups_policy {
            let message = "SupplementalGroupsPolicy=Strict is not supported in this node";
            return Err(Rejection::new(
                "SupplementalGroupsPolicyNotSupported",
                message,
            ));
        }
        Ok(())
    }

    fn check_sysctl(&self, pod: &Pod, sysctl: &str) -> Result<(), Rejection> {
        let forbidden = |why: &str| {
            Err(Rejection::new(
                "SysctlForbidden",
                format!("forbidden sysctl: {sysctl:?} {why}"),
            ))
        };
        let is_safe = SAFE_SYSCTLS
            .iter()
            .any(|(name, since)| *name == sysctl && self.kernel >= *since);
        let is_allowed_by = |pattern: &String| {
            let pattern = normalize_sysctl(pattern);
            match pattern.strip_suffix('*') {
                Some(prefix) => sysctl.starts_with(prefix),
                None => sysctl == pattern,
            }
        };
        if !is_safe && !self.allowed_unsafe_sysctls.iter().any(is_allowed_by) {
            return forbidden("not allowlisted");
        }
        match sysctl.starts_with("net.") {
            true if pod.on_host_network() => forbidden("not allowed with host net enabled"),
            false if pod.spec().host_ipc == Some(true) => {
                forbidden("not allowed with host ipc enabled")
            }
            _ => Ok(()),
        }
    }

    fn check_placement(&self, pod: &Pod) -> Result<(), Rejection> {
        if !matches_node(pod.spec(), self.name, &self.node.labels) {
            let message =
                "Predicate NodeAffinity failed: node(s) didn't match Pod's node affinity/selector";
            return Err(Rejection::new("NodeAffinity", message));
        }
        let tolerations = items(&pod.spec().tolerations);
        let evicts = |taint: &Taint| taint.effect == "NoExecute" && !tolerates(tolerations, taint);
        if !pod.is_static() && self.node.taints.iter().any(evicts) {
            let message = "Predicate TaintToleration failed: node(s) had taints that the pod \
                           didn't tolerate";
            return Err(Rejection::new("TaintToleration", message));
        }
        Ok(())
    }
}

fn check_operating_system(pod: &Pod) -> Result<(), Rejection> {
    let label = pod
        .metadata
        .labels
        .as_ref()
        .and_then(|labels| labels.get("kubernetes.io/os"));
    if label.is_some_and(|os| os != "linux") {
        let message =
            "Failed to admit pod as the `kubernetes.io/os` label doesn't match node label";
        return Err(Rejection::new(
            "PodOSSelectorNodeLabelDoesNotMatch",
            message,
        ));
    }
    if pod.spec().os.as_ref().is_some_and(|os| os.name != "linux") {
        let message = "Failed to admit pod as the OS field doesn't match node OS";
        return Err(Rejection::new("PodOSNotSupported", message));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_several_reasons_kubelets_first_is_given() {
        let traits = NodeTraits {
            name: "node",
            node: &LocalNode::default(),
            allowed_unsafe_sysctls: &[],
            kernel: KernelVersion::ANY,
            has_supplemental_groups_policy: false,
        };
        let mut spec = serde_json::json!({
            "containers": [{"name": "c"}],
            "os": {"name": "windows"},
            "nodeSelector": {"absent": ""},
            "securityContext": {
                "sysctls": [{"name": "kernel.msgmax", "value": "1"}],
                "supplementalGroupsPolicy": "Strict",
                "appArmorProfile": {"type": "RuntimeDefault"},
            },
        });
        for (field, reason) in [
            ("/securityContext/sysctls", "SysctlForbidden"),
            ("/os", "PodOSNotSupported"),
            (
                "/securityContext/supplementalGroupsPolicy",
                "SupplementalGroupsPolicyNotSupported",
            ),
            ("/nodeSelector", "NodeAffinity"),
            ("/securityContext", "AppArmor"),
        ] {
            let pod = serde_json::from_value(serde_json::json!({"spec": spec})).unwrap();
            assert_eq!(traits.check(&pod).unwrap_err().reason, reason);
            spec.pointer_mut(field).unwrap().take();
        }
    }
}
