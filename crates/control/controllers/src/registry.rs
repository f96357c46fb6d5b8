//! Every controller, by upstream's names, and the choice among them by `--controllers`.

use std::rc::Rc;

use crate::engine::{Context, ControllerInfo};

pub struct Controller {
    pub info: ControllerInfo,
    /// Its older name, which upstream still accepts. For a controller without one, its name.
    alias: &'static str,
    /// Sets up its watches and starts its workers.
    pub start: fn(&Rc<Context>),
}

macro_rules! controllers {
    ($($name:literal => $start:path
        $(, alias $alias:literal)? $(, account $account:literal)?;)*) => {
        &[$(Controller {
            info: ControllerInfo {
                name: $name,
                service_account: <[&str]>::first(&[$($account)?]).copied(),
            },
            alias: [$($alias,)? $name][0],
            start: $start,
        },)*]
    };
}

/// Each with the service account that its default role is bound to.
const ALL: &[Controller] = controllers! {
    // Workloads that keep pods running.
    "deployment-controller" => crate::workloads::deployment::start,
        alias "deployment", account "deployment-controller";
    "replicaset-controller" => crate::workloads::replica_set::start,
        alias "replicaset", account "replicaset-controller";
    "replicationcontroller-controller" =>
        crate::workloads::replica_set::start_replication_controllers,
        alias "replicationcontroller", account "replication-controller";
    "statefulset-controller" => crate::workloads::stateful_set::start,
        alias "statefulset", account "statefulset-controller";
    "daemonset-controller" => crate::workloads::daemon_set::start,
        alias "daemonset", account "daemon-set-controller";

    // Jobs, and the controllers that watch over workloads.
    "job-controller" => crate::batch::job::start,
        alias "job", account "job-controller";
    "ttl-after-finished-controller" => crate::batch::ttl_after_finished::start,
        alias "ttl-after-finished", account "ttl-after-finished-controller";
    "cronjob-controller" => crate::batch::cron_job::start,
        alias "cronjob", account "cronjob-controller";
    "disruption-controller" => crate::policy::disruption::start,
        alias "disruption", account "disruption-controller";
    "horizontal-pod-autoscaler-controller" => crate::policy::autoscaler::start,
        alias "horizontalpodautoscaling", account "horizontal-pod-autoscaler";

    // OpenShift's workload.
    "deploymentconfig-controller" => crate::workloads::deployment_config::start,
        alias "deploymentconfig", account "plimsoll-deploymentconfig";

    // Namespaces and their contents.
    "namespace-controller" => crate::housekeeping::namespace::start,
        alias "namespace", account "namespace-controller";
    "garbage-collector-controller" => crate::housekeeping::garbage_collector::start,
        alias "garbagecollector", account "generic-garbage-collector";
    "serviceaccount-controller" => crate::auth::service_account::start,
        alias "serviceaccount", account "service-account-controller";
    "serviceaccount-token-controller" => crate::auth::token::start,
        alias "serviceaccount-token";
    "legacy-serviceaccount-token-cleaner-controller" => crate::auth::legacy_token_cleaner::start,
        alias "legacy-service-account-token-cleaner",
        account "legacy-service-account-token-cleaner";
    "root-ca-certificate-publisher-controller" => crate::auth::root_ca::start,
        alias "root-ca-cert-publisher", account "root-ca-cert-publisher";
    "pod-garbage-collector-controller" => crate::housekeeping::pod_gc::start,
        alias "podgc", account "pod-garbage-collector";
    "resourcequota-controller" => crate::policy::quota::start,
        alias "resourcequota", account "resourcequota-controller";
    "clusterrole-aggregation-controller" => crate::auth::cluster_role_aggregation::start,
        alias "clusterrole-aggregation", account "clusterrole-aggregation-controller";
    "validatingadmissionpolicy-status-controller" => crate::policy::admission_status::start,
        alias "validatingadmissionpolicy-status",
        account "validatingadmissionpolicy-status-controller";

    // Services and addresses.
    "endpoints-controller" => crate::network::endpoints::start,
        alias "endpoint", account "endpoint-controller";
    "endpointslice-controller" => crate::network::endpoint_slice::start,
        alias "endpointslice", account "endpointslice-controller";
    "endpointslice-mirroring-controller" => crate::network::mirroring::start,
        alias "endpointslicemirroring", account "endpointslicemirroring-controller";
    "node-ipam-controller" => crate::network::node_ipam::start,
        alias "nodeipam", account "node-controller";
    "service-cidr-controller" => crate::network::service_cidr::start,
        alias "service-cidr", account "service-cidrs-controller";

    // Nodes.
    "node-lifecycle-controller" => crate::nodes::lifecycle::start,
        alias "nodelifecycle", account "node-controller";
    "taint-eviction-controller" => crate::nodes::taint_eviction::start,
        alias "taint-eviction", account "node-controller";
    "ttl-controller" => crate::nodes::ttl::start,
        alias "ttl", account "ttl-controller";
    "performanceprofile-controller" => crate::nodes::performance_profile::start,
        alias "performanceprofile", account "plimsoll-profiles";

    // Certificates and bootstrap tokens.
    "certificatesigningrequest-approving-controller" => crate::auth::csr_approver::start,
        alias "csrapproving", account "certificate-controller";
    "certificatesigningrequest-signing-controller" => crate::auth::csr_signer::start,
        alias "csrsigning", account "certificate-controller";
    "certificatesigningrequest-cleaner-controller" => crate::auth::csr_cleaner::start,
        alias "csrcleaner", account "certificate-controller";
    "podcertificaterequest-cleaner-controller" => crate::auth::pod_certificate_cleaner::start,
        account "podcertificaterequestcleaner";
    "kube-apiserver-serving-clustertrustbundle-publisher-controller" =>
        crate::auth::trust_bundle_publisher::start,
        account "kube-apiserver-serving-clustertrustbundle-publisher";
    "bootstrap-signer-controller" => crate::auth::bootstrap_signer::start,
        alias "bootstrapsigner", account "bootstrap-signer";
    "token-cleaner-controller" => crate::auth::token_cleaner::start,
        alias "tokencleaner", account "token-cleaner";

    // Storage.
    "persistentvolume-binder-controller" => crate::storage::binder::start,
        alias "persistentvolume-binder", account "persistent-volume-binder";
    "persistentvolume-protection-controller" => crate::storage::protection::start_for_volumes,
        alias "pv-protection", account "pv-protection-controller";
    "persistentvolumeclaim-protection-controller" => crate::storage::protection::start_for_claims,
        alias "pvc-protection", account "pvc-protection-controller";
    "ephemeral-volume-controller" => crate::storage::ephemeral::start,
        alias "ephemeral-volume", account "ephemeral-volume-controller";
    "local-volume-controller" => crate::storage::local::start,
        alias "local-volume", account "plimsoll-local-volumes";
};

/// The first two are off upstream too. The others need their objects from `deploy/`.
const OFF_BY_DEFAULT: [&str; 5] = [
    "bootstrapsigner",
    "tokencleaner",
    "deploymentconfig",
    "local-volume",
    "performanceprofile",
];

/// Upstream's other controllers, without the `-controller` at the end, and their older names.
const NOT_IMPLEMENTED: &[&str] = &[
    "cloud-node-lifecycle",
    "device-taint-eviction",
    "node-route",
    "route",
    "persistentvolume-attach-detach",
    "attachdetach",
    "persistentvolume-expander",
    "podgroup-protection",
    "resourceclaim",
    "resource-claim",
    "resourcepoolstatusrequest",
    "selinux-warning",
    "service-lb",
    "service",
    "storage-version-migrator",
    "storageversion-garbage-collector",
    "storage-version-gc",
    "volumeattributesclass-protection",
];

#[derive(Debug, thiserror::Error)]
pub enum ChoiceError {
    #[error("--controllers: Plimsoll lacks {0}: leave it to kube-controller-manager")]
    NotImplemented(String),
    #[error("--controllers: there is no controller {0:?}")]
    Unknown(String),
}

impl Controller {
    /// `entry` is an item of `--controllers`, with or without its minus.
    fn is_named_by(&self, entry: &str) -> bool {
        [self.info.name, self.alias].contains(&entry.trim_start_matches('-'))
    }

    /// As upstream, the first mention of a controller decides.
    fn is_enabled_by(&self, list: &[String]) -> bool {
        match list.iter().find(|entry| self.is_named_by(entry)) {
            Some(entry) => !entry.starts_with('-'),
            None => list.iter().any(|entry| entry == "*") && !OFF_BY_DEFAULT.contains(&self.alias),
        }
    }
}

/// The controllers that `--controllers` turns on.
pub fn choose(list: &[String]) -> Result<Vec<&'static Controller>, ChoiceError> {
    for entry in list {
        if entry == "*" || ALL.iter().any(|controller| controller.is_named_by(entry)) {
            continue;
        }
        let stem = entry
            .trim_start_matches('-')
            .trim_end_matches("-controller");
        if !NOT_IMPLEMENTED.contains(&stem) {
            return Err(ChoiceError::Unknown(entry.clone()));
        }
        if !entry.starts_with('-') {
            return Err(ChoiceError::NotImplemented(entry.clone()));
        }
    }
    Ok(ALL
        .iter()
        .filter(|controller| controller.is_enabled_by(list))
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(list: &str) -> Result<Vec<&'static str>, ChoiceError> {
        let list: Vec<_> = list.split(',').map(String::from).collect();
        Ok(choose(&list)?
            .iter()
            .map(|controller| controller.alias)
            .collect())
    }

    #[test]
    fn both_of_upstreams_names_choose_and_what_is_lacking_is_refused() {
        assert_eq!(chosen("job-controller,podgc").unwrap(), ["job", "podgc"]);
        let most = chosen("*,-job,tokencleaner,-ttl,-attachdetach").unwrap();
        assert!(
            most.contains(&"tokencleaner")
                && !most.contains(&"job")
                && !most.contains(&"bootstrapsigner")
        );
        assert!(
            chosen("*,attachdetach")
                .unwrap_err()
                .to_string()
                .contains("lacks attachdetach")
        );
        assert!(
            chosen("-jobs")
                .unwrap_err()
                .to_string()
                .contains("no controller \"-jobs\"")
        );
    }

    #[test]
    fn the_manual_lists_every_one() {
        let manual = include_str!("../../../../docs/controllers.md");
        ALL.iter().for_each(|controller| {
            assert!(
                manual.contains(&format!("`{}`", controller.info.name)),
                "{}",
                controller.info.name
            )
        });
    }
}
