//! The kinds of object that the twin writes or compares, and their paths in the API.

pub struct Kind {
    pub name: &'static str,
    pub api_version: &'static str,
    pub plural: &'static str,
    pub is_namespaced: bool,
}

macro_rules! kinds {
    ($($name:ident $api_version:literal $plural:literal $is_namespaced:literal;)*) => {
        &[$(Kind {
            name: stringify!($name),
            api_version: $api_version,
            plural: $plural,
            is_namespaced: $is_namespaced,
        }),*]
    };
}

pub const ALL: &[Kind] = kinds! {
    Pod "v1" "pods" true;
    Deployment "apps/v1" "deployments" true;
    ReplicaSet "apps/v1" "replicasets" true;
    ReplicationController "v1" "replicationcontrollers" true;
    StatefulSet "apps/v1" "statefulsets" true;
    DaemonSet "apps/v1" "daemonsets" true;
    ControllerRevision "apps/v1" "controllerrevisions" true;
    Job "batch/v1" "jobs" true;
    CronJob "batch/v1" "cronjobs" true;
    PodDisruptionBudget "policy/v1" "poddisruptionbudgets" true;
    ResourceQuota "v1" "resourcequotas" true;
    Service "v1" "services" true;
    Endpoints "v1" "endpoints" true;
    EndpointSlice "discovery.k8s.io/v1" "endpointslices" true;
    PersistentVolumeClaim "v1" "persistentvolumeclaims" true;
    ConfigMap "v1" "configmaps" true;
    Secret "v1" "secrets" true;
    ServiceAccount "v1" "serviceaccounts" true;
    Widget "example.com/v1" "widgets" true;
    Namespace "v1" "namespaces" false;
    Node "v1" "nodes" false;
    PersistentVolume "v1" "persistentvolumes" false;
    StorageClass "storage.k8s.io/v1" "storageclasses" false;
    ClusterRole "rbac.authorization.k8s.io/v1" "clusterroles" false;
    CertificateSigningRequest "certificates.k8s.io/v1" "certificatesigningrequests" false;
};

pub fn named(name: &str) -> &'static Kind {
    let kind = ALL.iter().find(|kind| kind.name == name);
    kind.unwrap_or_else(|| panic!("the twin doesn't know the kind {name:?}"))
}

impl Kind {
    /// The path of its objects in a namespace, or with an empty one of all its objects.
    pub fn collection(&self, namespace: &str) -> String {
        let Self {
            api_version,
            plural,
            ..
        } = self;
        let root = if *api_version == "v1" { "api" } else { "apis" };
        if self.is_namespaced && !namespace.is_empty() {
            format!("/{root}/{api_version}/namespaces/{namespace}/{plural}")
        } else {
            format!("/{root}/{api_version}/{plural}")
        }
    }
}
