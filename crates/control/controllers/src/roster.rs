//! The controllers that there are, by upstream's names.

use std::rc::Rc;

use crate::engine::Context;
use crate::{certificates, housekeeping, network, nodes, storage, workloads};

pub(crate) struct Controller {
    pub name: &'static str,
    /// Its older name, which upstream still takes.
    alias: &'static str,
    /// The service account in kube-system that the default roles are bound to. Empty for the
    /// process's own identity.
    pub account: &'static str,
    pub start: fn(&Rc<Context>),
}

impl Controller {
    /// Its multiples of `--kube-api-qps` and `--kube-api-burst`. Even an empty namespace takes a
    /// request for each kind.
    pub fn request_factors(&self) -> (f64, u32) {
        if self.alias == "namespace" {
            (20.0, 100)
        } else {
            (1.0, 1)
        }
    }
}

macro_rules! controllers {
    ($($name:literal $alias:literal $account:literal $start:path;)*) => {
        &[$(Controller { name: concat!($name, "-controller"), alias: $alias, account: $account, start: $start },)*]
    };
}

const ALL: &[Controller] = controllers! {
    "deployment" "deployment" "deployment-controller" workloads::deployment::start;
    "replicaset" "replicaset" "replicaset-controller" workloads::replica_set::start;
    "replicationcontroller" "replicationcontroller" "replication-controller" workloads::replica_set::start_legacy;
    "statefulset" "statefulset" "statefulset-controller" workloads::stateful_set::start;
    "daemonset" "daemonset" "daemon-set-controller" workloads::daemon_set::start;
    "job" "job" "job-controller" workloads::job::start;
    "ttl-after-finished" "ttl-after-finished" "ttl-after-finished-controller" workloads::job::start_expiry;
    "cronjob" "cronjob" "cronjob-controller" workloads::cron::start;
    "disruption" "disruption" "disruption-controller" workloads::budget::start;
    "horizontal-pod-autoscaler" "horizontalpodautoscaling" "horizontal-pod-autoscaler" workloads::autoscaler::start;
    "deploymentconfig" "deploymentconfig" "plimsoll-deploymentconfig" workloads::deployment_config::start;
    "namespace" "namespace" "namespace-controller" housekeeping::namespaces::start;
    "garbage-collector" "garbagecollector" "generic-garbage-collector" housekeeping::garbage::start;
    "serviceaccount" "serviceaccount" "service-account-controller" housekeeping::accounts::start;
    "serviceaccount-token" "serviceaccount-token" "" housekeeping::accounts::start_tokens;
    "root-ca-certificate-publisher" "root-ca-cert-publisher" "root-ca-cert-publisher" housekeeping::accounts::start_root_ca;
    "pod-garbage-collector" "podgc" "pod-garbage-collector" housekeeping::pods::start;
    "resourcequota" "resourcequota" "resourcequota-controller" housekeeping::quota::start;
    "clusterrole-aggregation" "clusterrole-aggregation" "clusterrole-aggregation-controller" housekeeping::roles::start;
    "endpoints" "endpoint" "endpoint-controller" network::endpoints::start;
    "endpointslice" "endpointslice" "endpointslice-controller" network::services::start;
    "endpointslice-mirroring" "endpointslicemirroring" "endpointslicemirroring-controller" network::mirroring::start;
    "node-ipam" "nodeipam" "node-controller" network::cidrs::start;
    "node-lifecycle" "nodelifecycle" "node-controller" nodes::health::start;
    "taint-eviction" "taint-eviction" "node-controller" nodes::eviction::start;
    "performanceprofile" "performanceprofile" "plimsoll-profiles" nodes::profiles::start;
    "certificatesigningrequest-approving" "csrapproving" "certificate-controller" certificates::requests::start_approving;
    "certificatesigningrequest-signing" "csrsigning" "certificate-controller" certificates::requests::start_signing;
    "certificatesigningrequest-cleaner" "csrcleaner" "certificate-controller" certificates::cleaner::start;
    "bootstrap-signer" "bootstrapsigner" "bootstrap-signer" certificates::bootstrap::start_signing;
    "token-cleaner" "tokencleaner" "token-cleaner" certificates::bootstrap::start_cleaning;
    "persistentvolume-binder" "persistentvolume-binder" "persistent-volume-binder" storage::binder::start;
    "persistentvolume-protection" "pv-protection" "pv-protection-controller" storage::protection::start_for_volumes;
    "persistentvolumeclaim-protection" "pvc-protection" "pvc-protection-controller" storage::protection::start_for_claims;
    "ephemeral-volume" "ephemeral-volume" "ephemeral-volume-controller" storage::ephemeral::start;
    "local-volume" "local-volume" "plimsoll-local-volumes" storage::local::start;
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
const LACKING: &str = "cloud-node-lifecycle device-taint-eviction \
     kube-apiserver-serving-clustertrustbundle-publisher legacy-serviceaccount-token-cleaner \
     legacy-service-account-token-cleaner node-route route persistentvolume-attach-detach \
     attachdetach persistentvolume-expander podcertificaterequest-cleaner resourceclaim \
     resource-claim selinux-warning service-cidr service-lb service storage-version-migrator \
     storageversion-garbage-collector storage-version-gc ttl validatingadmissionpolicy-status \
     volumeattributesclass-protection";

/// As upstream, the first mention of a controller decides.
pub(crate) fn choose(list: &[String]) -> Result<Vec<&'static Controller>, String> {
    let names = |entry: &str, controller: &Controller| {
        [controller.name, controller.alias].contains(&entry.trim_start_matches('-'))
    };
    for entry in list
        .iter()
        .filter(|entry| *entry != "*" && !ALL.iter().any(|controller| names(entry, controller)))
    {
        let stem = entry
            .trim_start_matches('-')
            .trim_end_matches("-controller");
        match (
            LACKING.split(' ').any(|known| known == stem),
            entry.starts_with('-'),
        ) {
            (true, true) => {}
            (true, false) => {
                return Err(format!(
                    "--controllers: Plimsoll lacks {entry}: leave it to kube-controller-manager"
                ));
            }
            (false, _) => return Err(format!("--controllers: there is no controller {entry:?}")),
        }
    }
    let is_on = |controller: &&Controller| match list.iter().find(|entry| names(entry, controller))
    {
        Some(entry) => !entry.starts_with('-'),
        None => {
            list.iter().any(|entry| entry == "*") && !OFF_BY_DEFAULT.contains(&controller.alias)
        }
    };
    Ok(ALL.iter().filter(is_on).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(list: &str) -> Result<Vec<&'static str>, String> {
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
                .contains("lacks attachdetach")
        );
        assert!(
            chosen("-jobs")
                .unwrap_err()
                .contains("no controller \"-jobs\"")
        );
    }

    #[test]
    fn the_manual_lists_every_one() {
        let manual = include_str!("../../../../docs/controllers.md");
        ALL.iter().for_each(|controller| {
            assert!(
                manual.contains(&format!("`{}`", controller.name)),
                "{}",
                controller.name
            )
        });
    }
}
