//! The API's resources that controllers name, and how much of each the cache keeps.

use std::borrow::Cow;

use plimsoll_api::escape;

use super::Key;

/// A resource of the API, such as `apps/v1` `deployments`.
#[derive(Clone, Debug, PartialEq)]
pub struct Resource {
    /// Such as `v1` or `apps/v1`.
    pub api_version: Cow<'static, str>,
    pub plural: Cow<'static, str>,
    pub kind: Cow<'static, str>,
    pub is_namespaced: bool,
    pub keep: Keep,
    /// If not empty, only the objects that match are watched. It is escaped for a URL.
    pub field_selector: &'static str,
}

/// How much of an object the cache keeps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Keep {
    Metadata,
    PodSummary,
    Whole,
    /// The whole object, and its `spec.selector` parsed as a LabelSelector.
    WithLabelSelector,
    /// The whole object, and its `spec.selector` parsed as a map of labels.
    WithMapSelector,
}

pub static PODS: &Resource = &namespaced("v1", "pods", "Pod", Keep::PodSummary);
pub static NODES: &Resource = &cluster_scoped("v1", "nodes", "Node", Keep::Whole);
pub static NAMESPACES: &Resource = &cluster_scoped("v1", "namespaces", "Namespace", Keep::Whole);
pub static SERVICES: &Resource = &namespaced("v1", "services", "Service", Keep::WithMapSelector);
pub static ENDPOINTS: &Resource = &namespaced("v1", "endpoints", "Endpoints", Keep::Whole);
pub static SERVICE_ACCOUNTS: &Resource =
    &namespaced("v1", "serviceaccounts", "ServiceAccount", Keep::Metadata);
pub static RESOURCE_QUOTAS: &Resource =
    &namespaced("v1", "resourcequotas", "ResourceQuota", Keep::Whole);
pub static PERSISTENT_VOLUME_CLAIMS: &Resource = &namespaced(
    "v1",
    "persistentvolumeclaims",
    "PersistentVolumeClaim",
    Keep::Whole,
);
pub static PERSISTENT_VOLUMES: &Resource =
    &cluster_scoped("v1", "persistentvolumes", "PersistentVolume", Keep::Whole);
pub static REPLICATION_CONTROLLERS: &Resource = &namespaced(
    "v1",
    "replicationcontrollers",
    "ReplicationController",
    Keep::WithMapSelector,
);
pub static ROOT_CA_CONFIG_MAPS: &Resource =
    &namespaced("v1", "configmaps", "ConfigMap", Keep::Whole)
        .selecting("metadata.name%3Dkube-root-ca.crt");
pub static CLUSTER_INFO: &Resource = &namespaced("v1", "configmaps", "ConfigMap", Keep::Whole)
    .selecting("metadata.name%3Dcluster-info,metadata.namespace%3Dkube-public");
pub static SERVICE_ACCOUNT_TOKENS: &Resource = &namespaced("v1", "secrets", "Secret", Keep::Whole)
    .selecting("type%3Dkubernetes.io/service-account-token");
pub static BOOTSTRAP_TOKENS: &Resource = &namespaced("v1", "secrets", "Secret", Keep::Whole)
    .selecting("type%3Dbootstrap.kubernetes.io/token,metadata.namespace%3Dkube-system");
pub static DEPLOYMENTS: &Resource = &namespaced(
    "apps/v1",
    "deployments",
    "Deployment",
    Keep::WithLabelSelector,
);
pub static REPLICA_SETS: &Resource = &namespaced(
    "apps/v1",
    "replicasets",
    "ReplicaSet",
    Keep::WithLabelSelector,
);
pub static STATEFUL_SETS: &Resource = &namespaced(
    "apps/v1",
    "statefulsets",
    "StatefulSet",
    Keep::WithLabelSelector,
);
pub static DAEMON_SETS: &Resource = &namespaced(
    "apps/v1",
    "daemonsets",
    "DaemonSet",
    Keep::WithLabelSelector,
);
pub static CONTROLLER_REVISIONS: &Resource = &namespaced(
    "apps/v1",
    "controllerrevisions",
    "ControllerRevision",
    Keep::Whole,
);
pub static DEPLOYMENT_CONFIGS: &Resource = &namespaced(
    "apps.openshift.io/v1",
    "deploymentconfigs",
    "DeploymentConfig",
    Keep::Whole,
);
pub static JOBS: &Resource = &namespaced("batch/v1", "jobs", "Job", Keep::WithLabelSelector);
pub static CRON_JOBS: &Resource = &namespaced("batch/v1", "cronjobs", "CronJob", Keep::Whole);
pub static POD_DISRUPTION_BUDGETS: &Resource = &namespaced(
    "policy/v1",
    "poddisruptionbudgets",
    "PodDisruptionBudget",
    Keep::WithLabelSelector,
);
pub static HORIZONTAL_POD_AUTOSCALERS: &Resource = &namespaced(
    "autoscaling/v2",
    "horizontalpodautoscalers",
    "HorizontalPodAutoscaler",
    Keep::Whole,
);
pub static ENDPOINT_SLICES: &Resource = &namespaced(
    "discovery.k8s.io/v1",
    "endpointslices",
    "EndpointSlice",
    Keep::Whole,
);
pub static SERVICE_CIDRS: &Resource = &cluster_scoped(
    "networking.k8s.io/v1",
    "servicecidrs",
    "ServiceCIDR",
    Keep::Whole,
);
pub static IP_ADDRESSES: &Resource = &cluster_scoped(
    "networking.k8s.io/v1",
    "ipaddresses",
    "IPAddress",
    Keep::Metadata,
);
pub static VALIDATING_ADMISSION_POLICIES: &Resource = &cluster_scoped(
    "admissionregistration.k8s.io/v1",
    "validatingadmissionpolicies",
    "ValidatingAdmissionPolicy",
    Keep::Whole,
);
pub static LEASES: &Resource =
    &namespaced("coordination.k8s.io/v1", "leases", "Lease", Keep::Metadata);
pub static CLUSTER_ROLES: &Resource = &cluster_scoped(
    "rbac.authorization.k8s.io/v1",
    "clusterroles",
    "ClusterRole",
    Keep::Whole,
);
pub static CERTIFICATE_SIGNING_REQUESTS: &Resource = &cluster_scoped(
    "certificates.k8s.io/v1",
    "certificatesigningrequests",
    "CertificateSigningRequest",
    Keep::Whole,
);
pub static STORAGE_CLASSES: &Resource = &cluster_scoped(
    "storage.k8s.io/v1",
    "storageclasses",
    "StorageClass",
    Keep::Whole,
);
pub static RESOURCE_CLAIMS: &Resource = &namespaced(
    "resource.k8s.io/v1",
    "resourceclaims",
    "ResourceClaim",
    Keep::Whole,
);
pub static RUNTIME_CLASSES: &Resource = &cluster_scoped(
    "node.k8s.io/v1",
    "runtimeclasses",
    "RuntimeClass",
    Keep::Whole,
);
pub static PERFORMANCE_PROFILES: &Resource = &cluster_scoped(
    "performance.openshift.io/v2",
    "performanceprofiles",
    "PerformanceProfile",
    Keep::Whole,
);
pub static CUSTOM_RESOURCE_DEFINITIONS: &Resource = &cluster_scoped(
    "apiextensions.k8s.io/v1",
    "customresourcedefinitions",
    "CustomResourceDefinition",
    Keep::Metadata,
);
pub static API_SERVICES: &Resource = &cluster_scoped(
    "apiregistration.k8s.io/v1",
    "apiservices",
    "APIService",
    Keep::Metadata,
);

/// An API server may lack these two, or serve them in another version. See
/// [`Context::find_optional`](crate::engine::Context::find_optional).
pub static POD_CERTIFICATE_REQUESTS: &Resource = &namespaced(
    "certificates.k8s.io/v1",
    "podcertificaterequests",
    "PodCertificateRequest",
    Keep::Metadata,
);
pub static API_SERVER_TRUST_BUNDLES: &Resource = &cluster_scoped(
    "certificates.k8s.io/v1",
    "clustertrustbundles",
    "ClusterTrustBundle",
    Keep::Whole,
)
.selecting("spec.signerName%3Dkubernetes.io/kube-apiserver-serving");

/// Those above whose version is fixed. The garbage collector finds all others by discovery.
pub(super) static KNOWN: &[&Resource] = &[
    PODS,
    NODES,
    NAMESPACES,
    SERVICES,
    ENDPOINTS,
    SERVICE_ACCOUNTS,
    RESOURCE_QUOTAS,
    PERSISTENT_VOLUME_CLAIMS,
    PERSISTENT_VOLUMES,
    REPLICATION_CONTROLLERS,
    ROOT_CA_CONFIG_MAPS,
    CLUSTER_INFO,
    SERVICE_ACCOUNT_TOKENS,
    BOOTSTRAP_TOKENS,
    DEPLOYMENTS,
    REPLICA_SETS,
    STATEFUL_SETS,
    DAEMON_SETS,
    CONTROLLER_REVISIONS,
    DEPLOYMENT_CONFIGS,
    JOBS,
    CRON_JOBS,
    POD_DISRUPTION_BUDGETS,
    HORIZONTAL_POD_AUTOSCALERS,
    ENDPOINT_SLICES,
    SERVICE_CIDRS,
    IP_ADDRESSES,
    VALIDATING_ADMISSION_POLICIES,
    LEASES,
    CLUSTER_ROLES,
    CERTIFICATE_SIGNING_REQUESTS,
    STORAGE_CLASSES,
    RESOURCE_CLAIMS,
    RUNTIME_CLASSES,
    PERFORMANCE_PROFILES,
    CUSTOM_RESOURCE_DEFINITIONS,
    API_SERVICES,
];

const fn namespaced(
    api_version: &'static str,
    plural: &'static str,
    kind: &'static str,
    keep: Keep,
) -> Resource {
    Resource {
        api_version: Cow::Borrowed(api_version),
        plural: Cow::Borrowed(plural),
        kind: Cow::Borrowed(kind),
        is_namespaced: true,
        keep,
        field_selector: "",
    }
}

const fn cluster_scoped(
    api_version: &'static str,
    plural: &'static str,
    kind: &'static str,
    keep: Keep,
) -> Resource {
    let mut resource = namespaced(api_version, plural, kind, keep);
    resource.is_namespaced = false;
    resource
}

/// The group of an API version, which is empty for `v1`.
pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

impl Resource {
    const fn selecting(mut self, field_selector: &'static str) -> Self {
        self.field_selector = field_selector;
        self
    }

    pub fn group(&self) -> &str {
        group_of(&self.api_version)
    }

    /// Whether it is the same resource, in whichever version.
    pub fn is(&self, other: &Self) -> bool {
        self.plural == other.plural
            && self.field_selector == other.field_selector
            && self.group() == other.group()
    }

    /// Events are too many to watch, so they are neither collected nor counted. A custom resource
    /// may be named `events` too.
    pub fn is_event(&self) -> bool {
        self.plural == "events" && ["", "events.k8s.io"].contains(&self.group())
    }

    /// The path of its objects in a namespace, or in all namespaces if that is empty.
    pub fn collection(&self, namespace: &str) -> String {
        let root = if self.group().is_empty() {
            "api"
        } else {
            "apis"
        };
        let Self {
            api_version,
            plural,
            ..
        } = self;
        if namespace.is_empty() || !self.is_namespaced {
            format!("/{root}/{api_version}/{plural}")
        } else {
            let namespace = escape(namespace);
            format!("/{root}/{api_version}/namespaces/{namespace}/{plural}")
        }
    }

    /// The path of one object.
    pub fn path(&self, key: &Key) -> String {
        format!("{}/{}", self.collection(&key.namespace), escape(&key.name))
    }
}
