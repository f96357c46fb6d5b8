//! Whether the node takes a pod, or a pod's new size. It does no I/O.

use k8s_openapi::api::core::v1::Pod;
use plimsoll_cri::v1::ProfileType;
use plimsoll_model::{
    Uid,
    fit::{FitError, NodeUsage, PodDemand},
    items,
    requests::containers,
    selectors::{matches_node, tolerates},
};
use plimsoll_node_pod::PodExt;

use super::preemption;
use crate::{
    node::Facts,
    spec::{sandbox::normalize_sysctl, security},
};

/// Sysctls that touch only their own pod, with the kernel that made them so.
const SAFE_SYSCTLS: [(&str, (u32, u32)); 12] = [
    ("kernel.shm_rmid_forced", (0, 0)),
    ("net.ipv4.ip_local_port_range", (0, 0)),
    ("net.ipv4.tcp_syncookies", (0, 0)),
    ("net.ipv4.ping_group_range", (0, 0)),
    ("net.ipv4.ip_unprivileged_port_start", (0, 0)),
    ("net.ipv4.ip_local_reserved_ports", (3, 16)),
    ("net.ipv4.tcp_keepalive_time", (4, 5)),
    ("net.ipv4.tcp_keepalive_intvl", (4, 5)),
    ("net.ipv4.tcp_keepalive_probes", (4, 5)),
    ("net.ipv4.tcp_fin_timeout", (4, 6)),
    ("net.ipv4.tcp_rmem", (4, 15)),
    ("net.ipv4.tcp_wmem", (4, 15)),
];

/// A pod that holds part of the node.
pub struct Holder<'a> {
    pub pod: &'a Pod,
    pub demand: &'a PodDemand,
    /// Whether it is already being ended.
    pub leaving: bool,
}

pub struct Node<'a> {
    pub name: &'a str,
    pub facts: &'a Facts,
    pub holders: &'a [Holder<'a>],
    pub unsafe_sysctls: &'a [String],
    pub kernel: (u32, u32),
    pub strict_groups: bool,
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    Admit,
    /// It fits once the pods that are leaving, and these too, have gone.
    Wait(Vec<Uid>),
    Reject {
        reason: String,
        message: String,
    },
}

impl Node<'_> {
    pub fn decide(&self, pod: &Pod) -> Decision {
        let reject = |reason: &str, message| Decision::Reject {
            reason: reason.into(),
            message,
        };
        if let Some((reason, message)) = self.objection(pod) {
            return reject(reason, message);
        }
        let mut demand = PodDemand::of(pod.spec());
        // An extended resource that the node doesn't know is someone else's to count, and devices
        // are the ledger's.
        let is_known =
            |name: &String| !name.contains('/') || self.facts.allocatable.other.contains_key(name);
        let counts_storage = self
            .facts
            .allocatable
            .other
            .contains_key("ephemeral-storage");
        demand
            .requests
            .other
            .retain(|name, _| is_known(name) && !self.facts.devices.contains(name));
        demand
            .requests
            .other
            .retain(|name, _| counts_storage || name != "ephemeral-storage");
        let misfits = |counts: &dyn Fn(&Holder) -> bool| {
            let usage: NodeUsage = self
                .holders
                .iter()
                .filter(|holder| counts(holder))
                .map(|holder| holder.demand)
                .collect();
            usage.fit_errors(&demand, &self.facts.allocatable)
        };
        // A static pod's new version waits for the old, whose files and ports it may share.
        let namesake = pod.is_static()
            && self
                .holders
                .iter()
                .any(|holder| holder.pod.full_name() == pod.full_name());
        if misfits(&|_| true).is_empty() && !namesake {
            return Decision::Admit;
        }
        let misfits = misfits(&|holder| !holder.leaving);
        let Some(misfit) = misfits.first() else {
            return Decision::Wait(Vec::new());
        };
        if let Some(victims) = preemption::victims(pod, &misfits, self.holders) {
            return Decision::Wait(victims);
        }
        match misfit {
            FitError::PortConflict => reject(
                "NodePorts",
                "Predicate NodePorts failed: node(s) didn't have free ports for the requested pod \
                 ports"
                    .into(),
            ),
            FitError::Insufficient { resource, .. } => {
                reject(&format!("OutOf{resource}"), shortage(misfit))
            }
        }
    }

    /// The reason and message if a pod can't have the size that it now asks for. `holders` must
    /// leave it out.
    pub fn resize(&self, pod: &Pod) -> Option<(&'static str, String)> {
        let demand = PodDemand {
            ports: Vec::new(),
            ..PodDemand::of(pod.spec())
        };
        let resizable = |misfit: &FitError| matches!(misfit, FitError::Insufficient { resource, .. } if resource == "cpu" || resource == "memory");
        let first = |usage: NodeUsage| {
            usage
                .fit_errors(&demand, &self.facts.allocatable)
                .into_iter()
                .find(resizable)
        };
        if let Some(FitError::Insufficient {
            resource,
            requested,
            capacity,
            ..
        }) = first(NodeUsage::default())
        {
            let message = format!(
                "Node didn't have enough capacity: {resource}, requested: {requested}, capacity: \
                 {capacity}"
            );
            return Some(("Infeasible", message));
        }
        first(self.holders.iter().map(|holder| holder.demand).collect())
            .map(|misfit| ("Deferred", shortage(&misfit)))
    }

    fn objection(&self, pod: &Pod) -> Option<(&'static str, String)> {
        let (spec, facts) = (pod.spec(), self.facts);
        let shared = spec.security_context.as_ref();
        let confined = |container| {
            let profile = security::apparmor(pod, container).and_then(Result::ok);
            profile.is_some_and(|profile| profile.profile_type() != ProfileType::Unconfined)
        };
        let intolerable = |taint: &k8s_openapi::api::core::v1::Taint| {
            taint.effect == "NoExecute" && !tolerates(items(&spec.tolerations), taint)
        };
        let mut sysctls = shared.iter().flat_map(|shared| items(&shared.sysctls));
        let os_label = pod
            .metadata
            .labels
            .as_ref()
            .and_then(|labels| labels.get("kubernetes.io/os"));
        Some(if os_label.is_some_and(|os| os != "linux") {
            let message =
                "Failed to admit pod as the `kubernetes.io/os` label doesn't match node label";
            ("PodOSSelectorNodeLabelDoesNotMatch", message.into())
        } else if spec.os.as_ref().is_some_and(|os| os.name != "linux") {
            (
                "PodOSNotSupported",
                "Failed to admit pod as the OS field doesn't match node OS".into(),
            )
        } else if let Some(message) =
            sysctls.find_map(|sysctl| self.forbidden(pod, &normalize_sysctl(&sysctl.name)))
        {
            ("SysctlForbidden", format!("forbidden sysctl: {message}"))
        } else if !facts.apparmor && containers(spec).any(confined) {
            (
                "AppArmor",
                "Cannot enforce AppArmor: AppArmor is not enabled on the host".into(),
            )
        } else if !self.strict_groups
            && shared.is_some_and(|shared| {
                shared.supplemental_groups_policy.as_deref() == Some("Strict")
            })
        {
            (
                "SupplementalGroupsPolicyNotSupported",
                "SupplementalGroupsPolicy=Strict is not supported in this node".into(),
            )
        } else if !matches_node(spec, self.name, &facts.labels) {
            (
                "NodeAffinity",
                "Predicate NodeAffinity failed: node(s) didn't match Pod's node affinity/selector"
                    .into(),
            )
        } else if !pod.is_static() && facts.taints.iter().any(intolerable) {
            (
                "TaintToleration",
                "Predicate TaintToleration failed: node(s) had taints that the pod didn't tolerate"
                    .into(),
            )
        } else {
            return None;
        })
    }

    fn forbidden(&self, pod: &Pod, sysctl: &str) -> Option<String> {
        let safe = SAFE_SYSCTLS
            .iter()
            .any(|(name, since)| *name == sysctl && self.kernel >= *since);
        let matches = |pattern: String| {
            pattern
                .strip_suffix('*')
                .map_or(pattern == sysctl, |prefix| sysctl.starts_with(prefix))
        };
        let of_network = sysctl.starts_with("net.");
        if !safe
            && !self
                .unsafe_sysctls
                .iter()
                .any(|pattern| matches(normalize_sysctl(pattern)))
        {
            Some(format!("{sysctl:?} not allowlisted"))
        } else if if of_network {
            pod.on_host_network()
        } else {
            pod.spec().host_ipc == Some(true)
        } {
            Some(format!(
                "{sysctl:?} not allowed with host {} enabled",
                if of_network { "net" } else { "ipc" }
            ))
        } else {
            None
        }
    }
}

fn shortage(misfit: &FitError) -> String {
    match misfit {
        FitError::Insufficient {
            resource,
            requested,
            used,
            capacity,
        } => {
            format!(
                "Node didn't have enough resource: {resource}, requested: {requested}, used: \
                 {used}, capacity: {capacity}"
            )
        }
        FitError::PortConflict => "A host port is taken".into(),
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_model::Resources;
    use serde_json::{from_value, json};

    use super::*;

    fn pod(uid: &str, cpu: &str, priority: i32) -> Pod {
        let container = json!({"name": "c", "resources": {"requests": {"cpu": cpu}}});
        from_value(json!({"metadata": {"uid": uid}, "spec": {"priority": priority, "containers": [container]}}))
            .unwrap()
    }

    fn with_node<T>(pods: &[(Pod, bool)], ask: impl FnOnce(&Node) -> T) -> T {
        let mut facts = Facts::default();
        facts.allocatable = Resources {
            cpu: 2000,
            memory: 0,
            other: [("pods".into(), 9)].into(),
        };
        let demands: Vec<_> = pods
            .iter()
            .map(|(pod, _)| PodDemand::of(pod.spec()))
            .collect();
        let holders =
            Vec::from_iter(
                pods.iter()
                    .zip(&demands)
                    .map(|((pod, leaving), demand)| Holder {
                        pod,
                        demand,
                        leaving: *leaving,
                    }),
            );
        ask(&Node {
            name: "n",
            facts: &facts,
            holders: &holders,
            unsafe_sysctls: &[],
            kernel: (6, 0),
            strict_groups: false,
        })
    }

    #[test]
    fn a_pod_waits_for_room_that_is_being_freed() {
        let new = pod("new", "1", 0);
        assert_eq!(
            with_node(&[(pod("old", "1500m", 0), true)], |node| node.decide(&new)),
            Decision::Wait(vec![])
        );
        let decision = with_node(&[(pod("old", "1500m", 0), false)], |node| node.decide(&new));
        assert!(matches!(decision, Decision::Reject { reason, .. } if reason == "OutOfcpu"));
    }

    #[test]
    fn a_critical_pod_evicts_no_more_than_it_must() {
        let pods = [
            (pod("small", "100m", 0), false),
            (pod("large", "1500m", 0), false),
            (pod("idle", "0", 0), false),
        ];
        assert_eq!(
            with_node(&pods, |node| node.decide(&pod("new", "1", i32::MAX))),
            Decision::Wait(vec!["large".into()])
        );
    }

    #[test]
    fn a_resize_is_deferred_by_others_and_infeasible_by_the_node() {
        let reasons = with_node(&[(pod("other", "1", 0), false)], |node| {
            ["1", "2", "3"].map(|cpu| node.resize(&pod("own", cpu, 0)).map(|(reason, _)| reason))
        });
        assert_eq!(reasons, [None, Some("Deferred"), Some("Infeasible")]);
    }

    fn victims(pods: &[Pod], new: &Pod) -> Option<Vec<Uid>> {
        match with_node(
            &Vec::from_iter(pods.iter().map(|pod| (pod.clone(), false))),
            |node| node.decide(new),
        ) {
            Decision::Wait(victims) => Some(victims),
            _ => None,
        }
    }

    #[test]
    fn a_critical_pod_evicts_the_smallest_pod_that_suffices() {
        let pods = [
            pod("tiny", "100m", 0),
            pod("enough", "400m", 0),
            pod("large", "1500m", 0),
        ];
        assert_eq!(
            victims(&pods, &pod("new", "300m", i32::MAX)),
            Some(vec!["enough".into()])
        );
    }

    #[test]
    fn a_critical_pod_evicts_another_only_if_that_ranks_lower() {
        let pods = [pod("critical", "2", 2_000_000_000)];
        assert_eq!(victims(&pods, &pod("new", "1", 2_000_000_000)), None);
        assert_eq!(
            victims(&pods, &pod("new", "1", 2_000_001_000)),
            Some(vec!["critical".into()])
        );
    }

    #[test]
    fn a_critical_pod_whose_host_port_is_taken_evicts_no_one() {
        let [old, new] = [pod("old", "2", 0), pod("new", "1", i32::MAX)].map(|mut pod| {
            pod.spec.as_mut().unwrap().containers[0].ports =
                from_value(json!([{"hostPort": 80}])).unwrap();
            pod
        });
        assert_eq!(victims(&[old], &new), None);
    }

    #[test]
    fn among_extreme_pods_only_a_critical_one_evicts_and_only_those_below_it() {
        let mut rng = fastrand::Rng::with_seed(1);
        let pods = Vec::from_iter((0..40).map(|_| crate::pod::extremes::pod(&mut rng)));
        for pods in pods.windows(4) {
            let (new, others) = pods.split_first().unwrap();
            for victim in victims(others, new).unwrap_or_default() {
                let victim = others.iter().find(|other| other.uid() == victim).unwrap();
                assert!(new.is_critical() && victim.priority() < new.priority());
            }
            assert!(
                with_node(&[], |node| node.resize(new))
                    .is_none_or(|(reason, _)| reason == "Infeasible")
            );
        }
    }
}
