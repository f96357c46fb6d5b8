//! What the agent does with each field of a pod's spec. A test holds this table to the API's types,
//! so it fails when an update of `k8s-openapi` brings a new field.

use self::Treatment::{Elsewhere, Handled, Object, OneOf, Refused, Where};
use crate::spec::stop_signal::StopSignal;

/// The fields of one of the API's types, by their names in JSON.
pub type Fields = &'static [(&'static str, Treatment)];

#[derive(Clone, Copy)]
pub enum Treatment {
    /// The agent acts on any value. The field has none of its own below it.
    Handled,
    /// The agent acts on these values, and refuses a pod that has another.
    OneOf(&'static [&'static str]),
    /// The agent acts on the values that pass this test, and refuses a pod that has another.
    Where(fn(&str) -> bool),
    /// An object, or a list of objects, with these fields.
    Object(Fields),
    /// The agent refuses a pod that has the field.
    Refused,
    /// The field is none of the node's business, for this reason.
    Elsewhere(#[allow(dead_code, reason = "it is for the reader")] &'static str),
}

const OF_SCHEDULER: Treatment = Elsewhere("only the scheduler reads it");
const OF_ADMISSION: Treatment = Elsewhere("the API server turns it into other fields");
const OF_EVICTION: Treatment = Elsewhere("it is for a controller, which asks before it evicts");
const OF_CLAIM: Treatment = Elsewhere("a controller copies it to the claim");
const OF_WINDOWS: Treatment = Elsewhere("it has no meaning on Linux");

pub const POD_SPEC: Fields = &[
    ("activeDeadlineSeconds", Handled),
    ("affinity", AFFINITY),
    ("automountServiceAccountToken", OF_ADMISSION),
    ("containers", Object(CONTAINER)),
    ("dnsConfig", DNS_CONFIG),
    (
        "dnsPolicy",
        OneOf(&["ClusterFirst", "ClusterFirstWithHostNet", "Default", "None"]),
    ),
    ("enableServiceLinks", Handled),
    ("ephemeralContainers", Object(EPHEMERAL_CONTAINER)),
    (
        "evictionResponders",
        Object(&[("name", OF_EVICTION), ("priority", OF_EVICTION)]),
    ),
    (
        "hostAliases",
        Object(&[("hostnames", Handled), ("ip", Handled)]),
    ),
    ("hostIPC", Handled),
    ("hostNetwork", Handled),
    ("hostPID", Handled),
    ("hostUsers", Handled),
    ("hostname", Handled),
    ("hostnameOverride", Handled),
    ("imagePullSecrets", Object(&[("name", Handled)])),
    ("initContainers", Object(CONTAINER)),
    ("nodeName", Handled),
    ("nodeSelector", Handled),
    ("os", Object(&[("name", Handled)])),
    ("overhead", Handled),
    ("preemptionPolicy", OF_SCHEDULER),
    ("priority", Handled),
    ("priorityClassName", OF_ADMISSION),
    ("readinessGates", Object(&[("conditionType", Handled)])),
    ("resourceClaims", Refused),
    ("resources", RESOURCES),
    ("restartPolicy", RESTART_POLICY),
    ("runtimeClassName", Handled),
    ("schedulerName", OF_SCHEDULER),
    ("schedulingGates", Object(&[("name", OF_SCHEDULER)])),
    ("schedulingGroup", Object(&[("podGroupName", OF_SCHEDULER)])),
    ("securityContext", POD_SECURITY_CONTEXT),
    ("serviceAccount", OF_ADMISSION),
    ("serviceAccountName", Handled),
    ("setHostnameAsFQDN", Handled),
    ("shareProcessNamespace", Handled),
    ("subdomain", Handled),
    ("terminationGracePeriodSeconds", Handled),
    ("tolerations", TOLERATION),
    ("topologySpreadConstraints", TOPOLOGY_SPREAD),
    ("volumes", VOLUME),
];

const RESTART_POLICY: Treatment = OneOf(&["Always", "OnFailure", "Never"]);
const PULL_POLICY: Treatment = OneOf(&["Always", "IfNotPresent", "Never"]);
const NAME_AND_VALUE: Treatment = Object(&[("name", Handled), ("value", Handled)]);
const RESOURCES: Treatment = Object(&[
    ("claims", Refused),
    ("limits", Handled),
    ("requests", Handled),
]);
const DNS_CONFIG: Treatment = Object(&[
    ("nameservers", Handled),
    ("options", NAME_AND_VALUE),
    ("searches", Handled),
]);

// ---- Containers ----

/// All but the first of an ephemeral container's fields.
const CONTAINER: Fields = EPHEMERAL_CONTAINER.split_at(1).1;
const EPHEMERAL_CONTAINER: Fields = &[
    ("targetContainerName", Handled),
    ("args", Handled),
    ("command", Handled),
    ("env", ENV),
    ("envFrom", ENV_FROM),
    ("image", Handled),
    ("imagePullPolicy", PULL_POLICY),
    ("lifecycle", LIFECYCLE),
    ("livenessProbe", PROBE),
    ("name", Handled),
    ("ports", PORT),
    ("readinessProbe", PROBE),
    ("resizePolicy", RESIZE_POLICY),
    ("resources", RESOURCES),
    ("restartPolicy", RESTART_POLICY),
    ("restartPolicyRules", RESTART_RULE),
    ("securityContext", SECURITY_CONTEXT),
    ("startupProbe", PROBE),
    ("stdin", Handled),
    ("stdinOnce", Handled),
    ("terminationMessagePath", Handled),
    (
        "terminationMessagePolicy",
        OneOf(&["File", "FallbackToLogsOnError"]),
    ),
    ("tty", Handled),
    ("volumeDevices", Refused),
    ("volumeMounts", VOLUME_MOUNT),
    ("workingDir", Handled),
];
const PORT: Treatment = Object(&[
    ("containerPort", Handled),
    ("hostIP", Handled),
    ("hostPort", Handled),
    ("name", Handled),
    ("protocol", OneOf(&["TCP", "UDP", "SCTP"])),
]);
const RESIZE_POLICY: Treatment = Object(&[
    ("resourceName", OneOf(&["cpu", "memory"])),
    ("restartPolicy", OneOf(&["NotRequired", "RestartContainer"])),
]);
const RESTART_RULE: Treatment = Object(&[
    ("action", OneOf(&["Restart"])),
    (
        "exitCodes",
        Object(&[("operator", OneOf(&["In", "NotIn"])), ("values", Handled)]),
    ),
]);
const VOLUME_MOUNT: Treatment = Object(&[
    ("bindMountOptions", Refused),
    ("mountPath", Handled),
    (
        "mountPropagation",
        OneOf(&["None", "HostToContainer", "Bidirectional"]),
    ),
    ("name", Handled),
    ("readOnly", Handled),
    (
        "recursiveReadOnly",
        OneOf(&["Disabled", "IfPossible", "Enabled"]),
    ),
    ("subPath", Handled),
    ("subPathExpr", Handled),
]);

// ---- Variables ----

const ENV: Treatment = Object(&[
    ("name", Handled),
    ("value", Handled),
    ("valueFrom", ENV_SOURCE),
]);
const ENV_SOURCE: Treatment = Object(&[
    ("configMapKeyRef", KEY_REF),
    ("fieldRef", FIELD_REF),
    ("fileKeyRef", FILE_KEY_REF),
    ("resourceFieldRef", RESOURCE_FIELD_REF),
    ("secretKeyRef", KEY_REF),
]);
const ENV_FROM: Treatment = Object(&[
    ("configMapRef", OBJECT_REF),
    ("prefix", Handled),
    ("secretRef", OBJECT_REF),
]);
const OBJECT_REF: Treatment = Object(&[("name", Handled), ("optional", Handled)]);
const KEY_REF: Treatment = Object(&[("key", Handled), ("name", Handled), ("optional", Handled)]);
const FIELD_REF: Treatment = Object(&[("apiVersion", OneOf(&["v1"])), ("fieldPath", Handled)]);
const FILE_KEY_REF: Treatment = Object(&[
    ("key", Handled),
    ("optional", Handled),
    ("path", Handled),
    ("volumeName", Handled),
]);
const RESOURCE_FIELD_REF: Treatment = Object(&[
    ("containerName", Handled),
    ("divisor", Handled),
    ("resource", Handled),
]);

// ---- Probes and hooks ----

const PROBE: Treatment = Object(&[
    ("exec", EXEC),
    ("failureThreshold", Handled),
    ("grpc", GRPC),
    ("httpGet", HTTP_GET),
    ("initialDelaySeconds", Handled),
    ("periodSeconds", Handled),
    ("successThreshold", Handled),
    ("tcpSocket", TCP_SOCKET),
    ("terminationGracePeriodSeconds", Handled),
    ("timeoutSeconds", Handled),
]);
const LIFECYCLE: Treatment = Object(&[
    ("postStart", HOOK),
    ("preStop", HOOK),
    (
        "stopSignal",
        Where(|name| StopSignal::named(name).is_some()),
    ),
]);
const HOOK: Treatment = Object(&[
    ("exec", EXEC),
    ("httpGet", HTTP_GET),
    ("sleep", Object(&[("seconds", Handled)])),
    ("tcpSocket", TCP_SOCKET),
]);
const EXEC: Treatment = Object(&[("command", Handled)]);
const TCP_SOCKET: Treatment = Object(&[("host", Handled), ("port", Handled)]);
const GRPC: Treatment = Object(&[
    ("mode", OneOf(&["Plaintext"])),
    ("port", Handled),
    ("service", Handled),
]);
const HTTP_GET: Treatment = Object(&[
    ("host", Handled),
    ("httpHeaders", NAME_AND_VALUE),
    ("path", Handled),
    ("port", Handled),
    ("protocol", OneOf(&["HTTP1"])),
    ("scheme", OneOf(&["HTTP", "HTTPS"])),
]);

// ---- Security contexts ----

const POD_SECURITY_CONTEXT: Treatment = Object(&[
    ("appArmorProfile", PROFILE),
    ("fsGroup", Handled),
    ("fsGroupChangePolicy", OneOf(&["Always", "OnRootMismatch"])),
    ("runAsGroup", Handled),
    ("runAsNonRoot", Handled),
    ("runAsUser", Handled),
    // `MountOption` applies only to kinds of volume that the agent refuses.
    ("seLinuxChangePolicy", OneOf(&["MountOption", "Recursive"])),
    ("seLinuxOptions", SELINUX),
    ("seccompProfile", PROFILE),
    ("supplementalGroups", Handled),
    ("supplementalGroupsPolicy", OneOf(&["Merge", "Strict"])),
    ("sysctls", NAME_AND_VALUE),
    ("windowsOptions", WINDOWS),
]);
const SECURITY_CONTEXT: Treatment = Object(&[
    ("allowPrivilegeEscalation", Handled),
    ("appArmorProfile", PROFILE),
    (
        "capabilities",
        Object(&[("add", Handled), ("drop", Handled)]),
    ),
    ("privileged", Handled),
    ("procMount", OneOf(&["Default", "Unmasked"])),
    ("readOnlyRootFilesystem", Handled),
    ("runAsGroup", Handled),
    ("runAsNonRoot", Handled),
    ("runAsUser", Handled),
    ("seLinuxOptions", SELINUX),
    ("seccompProfile", PROFILE),
    ("windowsOptions", WINDOWS),
]);
const PROFILE: Treatment = Object(&[
    ("localhostProfile", Handled),
    (
        "type",
        OneOf(&["Localhost", "RuntimeDefault", "Unconfined"]),
    ),
]);
const SELINUX: Treatment = Object(&[
    ("level", Handled),
    ("role", Handled),
    ("type", Handled),
    ("user", Handled),
]);
const WINDOWS: Treatment = Object(&[
    ("gmsaCredentialSpec", OF_WINDOWS),
    ("gmsaCredentialSpecName", OF_WINDOWS),
    ("hostProcess", OF_WINDOWS),
    ("runAsUserName", OF_WINDOWS),
]);

// ---- Volumes ----

const VOLUME: Treatment = Object(&[
    ("name", Handled),
    ("configMap", CONFIG_MAP),
    ("downwardAPI", DOWNWARD_API),
    ("emptyDir", EMPTY_DIR),
    (
        "ephemeral",
        Object(&[("volumeClaimTemplate", CLAIM_TEMPLATE)]),
    ),
    ("hostPath", HOST_PATH),
    (
        "image",
        Object(&[("pullPolicy", PULL_POLICY), ("reference", Handled)]),
    ),
    (
        "persistentVolumeClaim",
        Object(&[("claimName", Handled), ("readOnly", Handled)]),
    ),
    ("projected", PROJECTED),
    ("secret", SECRET),
    ("awsElasticBlockStore", Refused),
    ("azureDisk", Refused),
    ("azureFile", Refused),
    ("cephfs", Refused),
    ("cinder", Refused),
    ("csi", Refused),
    ("fc", Refused),
    ("flexVolume", Refused),
    ("flocker", Refused),
    ("gcePersistentDisk", Refused),
    ("gitRepo", Refused),
    ("glusterfs", Refused),
    ("iscsi", Refused),
    ("nfs", Refused),
    ("photonPersistentDisk", Refused),
    ("portworxVolume", Refused),
    ("quobyte", Refused),
    ("rbd", Refused),
    ("scaleIO", Refused),
    ("storageos", Refused),
    ("vsphereVolume", Refused),
]);
const EMPTY_DIR: Treatment = Object(&[
    ("medium", Where(plimsoll_node_volumes::is_known_medium)),
    ("mode", Refused),
    ("sizeLimit", Handled),
]);
const HOST_PATH: Treatment = Object(&[
    ("path", Handled),
    (
        "type",
        OneOf(&[
            "BlockDevice",
            "CharDevice",
            "Directory",
            "DirectoryOrCreate",
            "File",
            "FileOrCreate",
            "Socket",
        ]),
    ),
]);
const CONFIG_MAP: Treatment = Object(&[
    ("defaultMode", Handled),
    ("defaultUser", Refused),
    ("items", KEY_TO_PATH),
    ("name", Handled),
    ("optional", Handled),
]);
const SECRET: Treatment = Object(&[
    ("defaultMode", Handled),
    ("defaultUser", Refused),
    ("items", KEY_TO_PATH),
    ("optional", Handled),
    ("secretName", Handled),
]);
const KEY_TO_PATH: Treatment = Object(&[
    ("key", Handled),
    ("mode", Handled),
    ("path", Handled),
    ("user", Refused),
]);
const DOWNWARD_API: Treatment = Object(&[
    ("defaultMode", Handled),
    ("defaultUser", Refused),
    ("items", DOWNWARD_API_FILE),
]);
const DOWNWARD_API_FILE: Treatment = Object(&[
    ("fieldRef", FIELD_REF),
    ("mode", Handled),
    ("path", Handled),
    ("resourceFieldRef", RESOURCE_FIELD_REF),
    ("user", Refused),
]);
const PROJECTED: Treatment = Object(&[
    ("defaultMode", Handled),
    ("defaultUser", Refused),
    ("sources", PROJECTED_SOURCE),
]);
const PROJECTED_SOURCE: Treatment = Object(&[
    ("clusterTrustBundle", TRUST_BUNDLE),
    ("configMap", PROJECTED_OBJECT),
    ("downwardAPI", Object(&[("items", DOWNWARD_API_FILE)])),
    ("podCertificate", POD_CERTIFICATE),
    ("secret", PROJECTED_OBJECT),
    ("serviceAccountToken", TOKEN),
]);
const PROJECTED_OBJECT: Treatment = Object(&[
    ("items", KEY_TO_PATH),
    ("name", Handled),
    ("optional", Handled),
]);
const TOKEN: Treatment = Object(&[
    ("audience", Handled),
    ("expirationSeconds", Handled),
    ("path", Handled),
    ("user", Refused),
]);
const TRUST_BUNDLE: Treatment = Object(&[
    ("labelSelector", LABEL_SELECTOR),
    ("name", Handled),
    ("optional", Handled),
    ("path", Handled),
    ("signerName", Handled),
    ("user", Refused),
]);
const POD_CERTIFICATE: Treatment = Object(&[
    ("certificateChainPath", Handled),
    ("credentialBundlePath", Handled),
    ("keyPath", Handled),
    ("keyType", Handled),
    ("maxExpirationSeconds", Handled),
    ("signerName", Handled),
    ("user", Refused),
    ("userAnnotations", Handled),
]);
const CLAIM_TEMPLATE: Treatment = Object(&[("metadata", OF_CLAIM), ("spec", OF_CLAIM)]);

// ---- Placement ----

const AFFINITY: Treatment = Object(&[
    ("nodeAffinity", NODE_AFFINITY),
    ("podAffinity", POD_AFFINITY),
    ("podAntiAffinity", POD_AFFINITY),
]);
const NODE_AFFINITY: Treatment = Object(&[
    (
        "preferredDuringSchedulingIgnoredDuringExecution",
        OF_SCHEDULER,
    ),
    (
        "requiredDuringSchedulingIgnoredDuringExecution",
        Object(&[("nodeSelectorTerms", NODE_SELECTOR_TERM)]),
    ),
]);
const NODE_SELECTOR_TERM: Treatment = Object(&[
    ("matchExpressions", REQUIREMENT),
    ("matchFields", REQUIREMENT),
]);
const LABEL_SELECTOR: Treatment =
    Object(&[("matchExpressions", REQUIREMENT), ("matchLabels", Handled)]);
const REQUIREMENT: Treatment = Object(&[
    ("key", Handled),
    (
        "operator",
        OneOf(&["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]),
    ),
    ("values", Handled),
]);
const POD_AFFINITY: Treatment = Object(&[
    (
        "preferredDuringSchedulingIgnoredDuringExecution",
        Object(&[
            ("podAffinityTerm", POD_AFFINITY_TERM),
            ("weight", OF_SCHEDULER),
        ]),
    ),
    (
        "requiredDuringSchedulingIgnoredDuringExecution",
        POD_AFFINITY_TERM,
    ),
]);
const POD_AFFINITY_TERM: Treatment = Object(&[
    ("labelSelector", OF_SCHEDULER),
    ("matchLabelKeys", OF_SCHEDULER),
    ("mismatchLabelKeys", OF_SCHEDULER),
    ("namespaceSelector", OF_SCHEDULER),
    ("namespaces", OF_SCHEDULER),
    ("topologyKey", OF_SCHEDULER),
]);
const TOLERATION: Treatment = Object(&[
    (
        "effect",
        OneOf(&["NoSchedule", "PreferNoSchedule", "NoExecute"]),
    ),
    ("key", Handled),
    ("operator", OneOf(&["Equal", "Exists", "Gt", "Lt"])),
    (
        "tolerationSeconds",
        Elsewhere("a controller evicts the pod when the time is up"),
    ),
    ("value", Handled),
]);
const TOPOLOGY_SPREAD: Treatment = Object(&[
    ("labelSelector", OF_SCHEDULER),
    ("matchLabelKeys", OF_SCHEDULER),
    ("maxSkew", OF_SCHEDULER),
    ("minDomains", OF_SCHEDULER),
    ("nodeAffinityPolicy", OF_SCHEDULER),
    ("nodeTaintsPolicy", OF_SCHEDULER),
    ("topologyKey", OF_SCHEDULER),
    ("whenUnsatisfiable", OF_SCHEDULER),
]);
