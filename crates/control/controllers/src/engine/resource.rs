//! The kinds of object, and how much of each the cache keeps.

use std::borrow::Cow;

use plimsoll_api::escape;

use super::Key;

#[derive(Clone, Debug, PartialEq)]
pub struct Resource {
    /// Such as `v1` or `apps/v1`.
    pub api_version: Cow<'static, str>,
    pub plural: Cow<'static, str>,
    pub kind: Cow<'static, str>,
    pub is_namespaced: bool,
    pub keep: Keep,
    /// A field selector, escaped. A table with one is a second view, and stays out of the indexes.
    pub filter: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Keep {
    Metadata,
    Pod,
    Whole,
    /// With `spec.selector` parsed, which is a LabelSelector.
    Selecting,
    /// The same where it is a plain map.
    SelectingByLabels,
}

macro_rules! resources {
    ($($name:ident $api_version:literal $plural:literal $kind:literal $is_namespaced:literal $keep:ident $($filter:literal)?;)*) => {
        $(pub static $name: &Resource = &Resource {
            api_version: Cow::Borrowed($api_version),
            plural: Cow::Borrowed($plural),
            kind: Cow::Borrowed($kind),
            is_namespaced: $is_namespaced,
            keep: Keep::$keep,
            filter: concat!("" $(, $filter)?),
        };)*
        pub(super) static KNOWN: &[&Resource] = &[$($name),*];
    };
}

resources! {
    PODS "v1" "pods" "Pod" true Pod;
    NODES "v1" "nodes" "Node" false Whole;
    NAMESPACES "v1" "namespaces" "Namespace" false Whole;
    SERVICES "v1" "services" "Service" true SelectingByLabels;
    ENDPOINTS "v1" "endpoints" "Endpoints" true Whole;
    ACCOUNTS "v1" "serviceaccounts" "ServiceAccount" true Metadata;
    QUOTAS "v1" "resourcequotas" "ResourceQuota" true Whole;
    CLAIMS "v1" "persistentvolumeclaims" "PersistentVolumeClaim" true Whole;
    VOLUMES "v1" "persistentvolumes" "PersistentVolume" false Whole;
    REPLICATION_CONTROLLERS "v1" "replicationcontrollers" "ReplicationController" true SelectingByLabels;
    ROOT_CAS "v1" "configmaps" "ConfigMap" true Whole "metadata.name%3Dkube-root-ca.crt";
    CLUSTER_INFO "v1" "configmaps" "ConfigMap" true Whole "metadata.name%3Dcluster-info,metadata.namespace%3Dkube-public";
    ACCOUNT_TOKENS "v1" "secrets" "Secret" true Whole "type%3Dkubernetes.io/service-account-token";
    BOOTSTRAP_TOKENS "v1" "secrets" "Secret" true Whole "type%3Dbootstrap.kubernetes.io/token,metadata.namespace%3Dkube-system";
    DEPLOYMENTS "apps/v1" "deployments" "Deployment" true Selecting;
    REPLICA_SETS "apps/v1" "replicasets" "ReplicaSet" true Selecting;
    STATEFUL_SETS "apps/v1" "statefulsets" "StatefulSet" true Selecting;
    DAEMON_SETS "apps/v1" "daemonsets" "DaemonSet" true Selecting;
    REVISIONS "apps/v1" "controllerrevisions" "ControllerRevision" true Whole;
    DEPLOYMENT_CONFIGS "apps.openshift.io/v1" "deploymentconfigs" "DeploymentConfig" true Whole;
    JOBS "batch/v1" "jobs" "Job" true Selecting;
    CRON_JOBS "batch/v1" "cronjobs" "CronJob" true Whole;
    BUDGETS "policy/v1" "poddisruptionbudgets" "PodDisruptionBudget" true Selecting;
    AUTOSCALERS "autoscaling/v2" "horizontalpodautoscalers" "HorizontalPodAutoscaler" true Whole;
    SLICES "discovery.k8s.io/v1" "endpointslices" "EndpointSlice" true Whole;
    LEASES "coordination.k8s.io/v1" "leases" "Lease" true Metadata;
    CLUSTER_ROLES "rbac.authorization.k8s.io/v1" "clusterroles" "ClusterRole" false Whole;
    SIGNING_REQUESTS "certificates.k8s.io/v1" "certificatesigningrequests" "CertificateSigningRequest" false Whole;
    CLASSES "storage.k8s.io/v1" "storageclasses" "StorageClass" false Whole;
    RESOURCE_CLAIMS "resource.k8s.io/v1" "resourceclaims" "ResourceClaim" true Whole;
    RUNTIME_CLASSES "node.k8s.io/v1" "runtimeclasses" "RuntimeClass" false Whole;
    PROFILES "performance.openshift.io/v2" "performanceprofiles" "PerformanceProfile" false Whole;
    DEFINITIONS "apiextensions.k8s.io/v1" "customresourcedefinitions" "CustomResourceDefinition" false Metadata;
    API_SERVICES "apiregistration.k8s.io/v1" "apiservices" "APIService" false Metadata;
}

pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

impl Resource {
    pub fn group(&self) -> &str {
        group_of(&self.api_version)
    }

    /// In any version.
    pub fn is(&self, other: &Self) -> bool {
        self.plural == other.plural && self.filter == other.filter && self.group() == other.group()
    }

    /// Events are too many to watch, and are neither collected nor counted. A custom kind may have
    /// the same name.
    pub fn is_event(&self) -> bool {
        self.plural == "events" && ["", "events.k8s.io"].contains(&self.group())
    }

    /// An empty namespace means all.
    pub fn collection(&self, namespace: &str) -> String {
        let root = if self.group().is_empty() {
            "api"
        } else {
            "apis"
        };
        match namespace {
            _ if namespace.is_empty() || !self.is_namespaced => {
                format!("/{root}/{}/{}", self.api_version, self.plural)
            }
            _ => format!(
                "/{root}/{}/namespaces/{}/{}",
                self.api_version,
                escape(namespace),
                self.plural
            ),
        }
    }

    pub fn path(&self, key: &Key) -> String {
        format!("{}/{}", self.collection(&key.namespace), escape(&key.name))
    }
}
