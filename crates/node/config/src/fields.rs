//! The table of every flag and `KubeletConfiguration` field of kubelet 1.34, with its names, its
//! type and its default.

use plimsoll_topology::{AllocationPolicy, TopologyPolicy};

use crate::image_verification::{check_allowlist_entry, check_policy};
use crate::syntax::{
    address, grace_period, node_label, one_of, quantity, reclaim, reservation, sysctl_pattern,
    threshold,
};
use crate::value_type::ValueType::{
    self, Any, Bool, Duration, FeatureGates, Int, Joined, LastList, List, Map, Path, Taints, Text,
};

/// One setting, which may be a field of the file, a flag, or both.
#[derive(Debug)]
pub(crate) struct Field {
    /// Its path in the file, such as `logging.format`. Empty if it is only a flag.
    pub name: &'static str,
    /// Its flag, without the dashes. Empty if it is only in the file.
    pub flag: &'static str,
    pub kind: ValueType,
    /// Its default, spelled as for a flag. Empty if it has none.
    pub default: &'static str,
    /// Whether a zero in a file is a real value. In other fields a zero asks for the default, and
    /// kubeadm writes many such zeros.
    pub zero_is_value: bool,
}

impl Field {
    /// The name by which the code looks it up: the field's path, or else the flag.
    pub fn key(&self) -> &'static str {
        if self.name.is_empty() {
            self.flag
        } else {
            self.name
        }
    }

    /// Marks a field in which a zero is a real value.
    const fn or_zero(self) -> Self {
        Self {
            zero_is_value: true,
            ..self
        }
    }
}

const fn field(
    name: &'static str,
    flag: &'static str,
    kind: ValueType,
    default: &'static str,
) -> Field {
    Field {
        name,
        flag,
        kind,
        default,
        zero_is_value: false,
    }
}

pub(crate) fn all() -> impl Iterator<Item = &'static Field> {
    SUPPORTED.iter().chain(IGNORED)
}

pub(crate) fn find(key: &str) -> Option<&'static Field> {
    all().find(|field| field.key() == key)
}

const TEXT: ValueType = Text(|_| Ok(()));
const LIST: ValueType = List(|_| Ok(()));
const MAP: ValueType = Map('=', |_, _| Ok(()));
const NUMBER: ValueType = Int(i64::MIN, i64::MAX);
const COUNT: ValueType = Int(0, i32::MAX as i64);
const PORT: ValueType = Int(0, 65535);
const ADDRESS: ValueType = Text(|text| address(text).map(drop));
const ADDRESSES: ValueType = List(|text| address(text).map(drop));
const RESERVED: ValueType = Map('=', |resource, text| reservation(resource, text).map(drop));
const THRESHOLDS: ValueType = Map('<', |signal, text| threshold(signal, text).map(drop));
const GRACE_PERIODS: ValueType = Map('=', |signal, text| grace_period(signal, text).map(drop));
const RECLAIMS: ValueType = Map('=', |signal, text| reclaim(signal, text).map(drop));
const CPU_OPTIONS: ValueType = Map('=', |name, text| {
    AllocationPolicy::default().set_option(name, text)?;
    Ok(())
});
const MODE: ValueType = Text(|text| one_of(text, &["Webhook", "AlwaysAllow"]));
const TLS: ValueType = Text(|text| {
    one_of(
        text,
        &[
            "",
            "VersionTLS10",
            "VersionTLS11",
            "VersionTLS12",
            "VersionTLS13",
        ],
    )
});
const ENFORCEMENT_LEVELS: ValueType = List(|text| {
    let reserved = [
        "system-reserved",
        "kube-reserved",
        "system-reserved-compressible",
        "kube-reserved-compressible",
    ];
    one_of(text, &[&["pods", "none"][..], &reserved].concat())
});
const DEFAULT_EVICTION_HARD: &str = "memory.available<100Mi,\
    nodefs.available<10%,nodefs.inodesFree<5%,imagefs.available<15%,imagefs.inodesFree<5%";
const CGROUP_DRIVER: ValueType = Text(|text| one_of(text, &["cgroupfs", "systemd"]));
const CPU_POLICY: ValueType = Text(|text| one_of(text, &["none", "static"]));
const MEMORY_POLICY: ValueType = Text(|text| one_of(text, &["None", "Static"]));
const TOPOLOGY_POLICY: ValueType = Text(|text| one_of(text, &TopologyPolicy::NAMES));
const TOPOLOGY_SCOPE: ValueType = Text(|text| one_of(text, &["container", "pod"]));
const SIZE: ValueType = Text(|text| quantity(text).map(drop));

/// The settings that have an effect.
#[rustfmt::skip]
pub(crate) static SUPPORTED: &[Field] = &[
    field("", "config", Path, ""),
    field("", "config-dir", Path, ""),
    field("", "kubeconfig", Path, ""),
    field("", "bootstrap-kubeconfig", Path, ""),
    field("", "cert-dir", Path, "/var/lib/kubelet/pki"),
    field("", "root-dir", Path, "/var/lib/kubelet"),
    field("", "hostname-override", TEXT, ""),
    field("", "node-ip", LastList(|text| address(text).map(drop)), ""),
    field("", "node-labels", Map('=', node_label), ""),
    field("", "pod-infra-container-image", TEXT, ""),
    field("registerNode", "register-node", Bool, "true"),
    field("registerWithTaints", "register-with-taints", Taints, ""),
    field("providerID", "provider-id", TEXT, ""),
    field("logging.verbosity", "v", COUNT, "0"),
    field("logging.format", "logging-format", TEXT, "text"),
    field("containerRuntimeEndpoint", "container-runtime-endpoint",
        TEXT, "unix:///run/containerd/containerd.sock"),
    field("imageServiceEndpoint", "image-service-endpoint", TEXT, ""),
    field("runtimeRequestTimeout", "runtime-request-timeout", Duration, "2m"),
    field("address", "address", ADDRESS, "0.0.0.0"),
    field("port", "port", Int(1, 65535), "10250"),
    field("readOnlyPort", "read-only-port", PORT, "0"),
    field("healthzPort", "healthz-port", PORT, "10248").or_zero(),
    field("healthzBindAddress", "healthz-bind-address", ADDRESS, "127.0.0.1"),
    field("tlsCertFile", "tls-cert-file", Path, ""),
    field("tlsPrivateKeyFile", "tls-private-key-file", Path, ""),
    field("tlsMinVersion", "tls-min-version", TLS, ""),
    field("tlsCipherSuites", "tls-cipher-suites", LIST, ""),
    field("rotateCertificates", "rotate-certificates", Bool, "false"),
    field("serverTLSBootstrap", "rotate-server-certificates", Bool, "false"),
    field("authentication.x509.clientCAFile", "client-ca-file", Path, ""),
    field("authentication.webhook.enabled", "authentication-token-webhook", Bool, "true"),
    field("authentication.webhook.cacheTTL", "authentication-token-webhook-cache-ttl",
        Duration, "2m"),
    field("authentication.anonymous.enabled", "anonymous-auth", Bool, "false"),
    field("authorization.mode", "authorization-mode", MODE, "Webhook"),
    field("authorization.webhook.cacheAuthorizedTTL", "authorization-webhook-cache-authorized-ttl",
        Duration, "5m"),
    field("authorization.webhook.cacheUnauthorizedTTL",
        "authorization-webhook-cache-unauthorized-ttl", Duration, "30s"),
    field("enableServer", "enable-server", Bool, "true"),
    field("enableDebuggingHandlers", "enable-debugging-handlers", Bool, "true"),
    field("staticPodPath", "pod-manifest-path", Path, ""),
    field("fileCheckFrequency", "file-check-frequency", Duration, "20s"),
    field("syncFrequency", "sync-frequency", Duration, "1m"),
    field("podLogsDir", "", Path, "/var/log/pods"),
    field("clusterDNS", "cluster-dns", ADDRESSES, ""),
    field("clusterDomain", "cluster-domain", TEXT, ""),
    field("resolvConf", "resolv-conf", Path, "/etc/resolv.conf").or_zero(),
    field("maxPods", "max-pods", COUNT, "110"),
    field("podsPerCore", "pods-per-core", COUNT, "0"),
    field("userNamespaces.idsPerPod", "", Int(0, u32::MAX as i64), "65536"),
    field("podPidsLimit", "pod-max-pids", NUMBER, "-1").or_zero(),
    field("kubeAPIQPS", "kube-api-qps", COUNT, "50").or_zero(),
    field("kubeAPIBurst", "kube-api-burst", COUNT, "100"),
    field("eventRecordQPS", "event-qps", COUNT, "50").or_zero(),
    field("eventBurst", "event-burst", COUNT, "100"),
    field("nodeStatusUpdateFrequency", "node-status-update-frequency", Duration, "10s"),
    field("nodeStatusReportFrequency", "", Duration, "5m"),
    field("nodeLeaseDurationSeconds", "", Int(1, i32::MAX as i64), "40"),
    field("nodeStatusMaxImages", "node-status-max-images",
        Int(-1, i32::MAX as i64), "50").or_zero(),
    field("cgroupDriver", "cgroup-driver", CGROUP_DRIVER, "cgroupfs"),
    field("cgroupRoot", "cgroup-root", TEXT, ""),
    field("cgroupsPerQOS", "cgroups-per-qos", Bool, "true"),
    field("cpuCFSQuota", "cpu-cfs-quota", Bool, "true"),
    field("cpuCFSQuotaPeriod", "cpu-cfs-quota-period", Duration, "100ms").or_zero(),
    field("singleProcessOOMKill", "", Bool, ""),
    field("cpuManagerPolicy", "cpu-manager-policy", CPU_POLICY, "none"),
    field("cpuManagerPolicyOptions", "cpu-manager-policy-options", CPU_OPTIONS, ""),
    field("reservedSystemCPUs", "reserved-cpus", Any, "").or_zero(),
    field("memoryManagerPolicy", "memory-manager-policy", MEMORY_POLICY, "None"),
    field("reservedMemory", "reserved-memory", Joined, ""),
    field("topologyManagerPolicy", "topology-manager-policy", TOPOLOGY_POLICY, "none"),
    field("topologyManagerScope", "topology-manager-scope", TOPOLOGY_SCOPE, "container"),
    field("kubeReserved", "kube-reserved", RESERVED, ""),
    field("systemReserved", "system-reserved", RESERVED, ""),
    field("enforceNodeAllocatable", "enforce-node-allocatable", ENFORCEMENT_LEVELS, "pods"),
    field("evictionHard", "eviction-hard", THRESHOLDS, DEFAULT_EVICTION_HARD),
    field("evictionSoft", "eviction-soft", THRESHOLDS, ""),
    field("evictionSoftGracePeriod", "eviction-soft-grace-period", GRACE_PERIODS, ""),
    field("evictionMaxPodGracePeriod", "eviction-max-pod-grace-period",
        Int(i32::MIN as i64, i32::MAX as i64), "0"),
    field("evictionMinimumReclaim", "eviction-minimum-reclaim", RECLAIMS, ""),
    field("evictionPressureTransitionPeriod", "eviction-pressure-transition-period",
        Duration, "5m"),
    field("mergeDefaultEvictionSettings", "", Bool, "false"),
    field("localStorageCapacityIsolation", "local-storage-capacity-isolation", Bool, "true"),
    field("failSwapOn", "fail-swap-on", Bool, "true"),
    field("seccompDefault", "seccomp-default", Bool, "false"),
    field("allowedUnsafeSysctls", "allowed-unsafe-sysctls", List(sysctl_pattern), ""),
    field("serializeImagePulls", "serialize-image-pulls", Bool, "false"),
    field("maxParallelImagePulls", "", Int(1, i32::MAX as i64), "").or_zero(),
    field("registryPullQPS", "registry-qps", COUNT, "5").or_zero(),
    field("registryBurst", "registry-burst", COUNT, "10"),
    field("", "image-credential-provider-config", Path, ""),
    field("", "image-credential-provider-bin-dir", Path, ""),
    field("imagePullCredentialsVerificationPolicy", "",
        Text(check_policy), "NeverVerifyPreloadedImages"),
    field("preloadedImagesVerificationAllowlist", "", List(check_allowlist_entry), ""),
    field("imageGCHighThresholdPercent", "image-gc-high-threshold", Int(0, 100), "85").or_zero(),
    field("imageGCLowThresholdPercent", "image-gc-low-threshold", Int(0, 100), "80").or_zero(),
    field("imageMinimumGCAge", "minimum-image-ttl-duration", Duration, "2m"),
    field("imageMaximumGCAge", "", Duration, "0s"),
    field("containerLogMaxSize", "container-log-max-size", SIZE, "10Mi"),
    field("containerLogMaxFiles", "container-log-max-files",
        Int(2, i32::MAX as i64), "5").or_zero(),
    field("shutdownGracePeriod", "", Duration, "0s"),
    field("shutdownGracePeriodCriticalPods", "", Duration, "0s"),
    field("shutdownGracePeriodByPodPriority", "", Any, ""),
    field("crashLoopBackOff.maxContainerRestartPeriod", "", Duration, "5m").or_zero(),
    field("oomScoreAdj", "oom-score-adj", Int(-1000, 1000), "-999").or_zero(),
    field("plimsoll.offlineCache", "offline-cache", Bool, "false"),
    field("plimsoll.kubeletWorkingSet", "kubelet-working-set", Bool, "false"),
    field("plimsoll.writeKernelArguments", "write-kernel-arguments", Bool, "false"),
];

/// The settings that are accepted and have no effect. One that differs from its default gets a
/// warning.
#[rustfmt::skip]
pub(crate) static IGNORED: &[Field] = &[
    field("configMapAndSecretChangeDetectionStrategy", "", TEXT, "Watch"),
    field("containerLogMaxWorkers", "", NUMBER, "1"),
    field("containerLogMonitorInterval", "", Duration, "10s"),
    field("contentType", "kube-api-content-type", TEXT, "application/vnd.kubernetes.protobuf"),
    field("cpuManagerReconcilePeriod", "cpu-manager-reconcile-period", Duration, "10s"),
    field("enableContentionProfiling", "contention-profiling", Bool, "false"),
    field("enableControllerAttachDetach", "enable-controller-attach-detach", Bool, "true"),
    field("enableDebugFlagsHandler", "", Bool, "true"),
    field("enableProfilingHandler", "", Bool, "true"),
    field("enableSystemLogHandler", "", Bool, "true"),
    field("enableSystemLogQuery", "", Bool, "false"),
    field("failCgroupV1", "fail-cgroupv1", Bool, "false"),
    field("featureGates", "feature-gates", FeatureGates, ""),
    field("hairpinMode", "hairpin-mode", TEXT, "promiscuous-bridge"),
    field("httpCheckFrequency", "http-check-frequency", Duration, "20s"),
    field("iptablesDropBit", "", NUMBER, "15"),
    field("iptablesMasqueradeBit", "", NUMBER, "14"),
    field("kernelMemcgNotification", "kernel-memcg-notification", Bool, "false"),
    field("kubeReservedCgroup", "kube-reserved-cgroup", TEXT, ""),
    field("kubeletCgroups", "kubelet-cgroups", TEXT, ""),
    field("logging.flushFrequency", "log-flush-frequency", Any, "5s"),
    field("logging.options.json.infoBufferSize", "log-json-info-buffer-size", Any, "0"),
    field("logging.options.json.splitStream", "log-json-split-stream", Bool, "false"),
    field("logging.options.text.infoBufferSize", "log-text-info-buffer-size", Any, "0"),
    field("logging.options.text.splitStream", "log-text-split-stream", Bool, "false"),
    field("logging.vmodule", "vmodule", Any, ""),
    field("makeIPTablesUtilChains", "make-iptables-util-chains", Bool, "true"),
    field("maxOpenFiles", "max-open-files", NUMBER, "1000000"),
    field("memorySwap.swapBehavior", "", TEXT, "NoSwap"),
    field("memoryThrottlingFactor", "", Any, "0.9"),
    field("podCIDR", "pod-cidr", TEXT, ""),
    field("protectKernelDefaults", "protect-kernel-defaults", Bool, "false"),
    field("qosReserved", "qos-reserved", MAP, ""),
    field("runOnce", "runonce", Bool, "false"),
    field("showHiddenMetricsForVersion", "", Any, ""),
    field("staticPodURL", "manifest-url", TEXT, ""),
    field("staticPodURLHeader", "manifest-url-header", Any, ""),
    field("streamingConnectionIdleTimeout", "streaming-connection-idle-timeout", Duration, "4h"),
    field("systemCgroups", "system-cgroups", TEXT, ""),
    field("systemReservedCgroup", "system-reserved-cgroup", TEXT, ""),
    field("topologyManagerPolicyOptions", "topology-manager-policy-options", MAP, ""),
    field("tracing", "", Any, ""),
    field("volumePluginDir", "volume-plugin-dir",
        TEXT, "/usr/libexec/kubernetes/kubelet-plugins/volume/exec/"),
    field("volumeStatsAggPeriod", "volume-stats-agg-period", Duration, "1m"),
    field("", "cloud-provider", TEXT, ""),
    field("", "exit-on-lock-contention", Bool, "false"),
    field("", "experimental-allocatable-ignore-eviction", Bool, "false"),
    field("", "experimental-mounter-path", TEXT, ""),
    field("", "lock-file", TEXT, ""),
    field("", "maximum-dead-containers", NUMBER, "-1"),
    field("", "maximum-dead-containers-per-container", NUMBER, "1"),
    field("", "minimum-container-ttl-duration", Duration, "0s"),
    field("", "runtime-cgroups", TEXT, ""),
    // The rest belong to cAdvisor, which is built into kubelet.
    field("", "application-metrics-count-limit", NUMBER, "100"),
    field("", "boot-id-file", TEXT, "/proc/sys/kernel/random/boot_id"),
    field("", "container-hints", TEXT, "/etc/cadvisor/container_hints.json"),
    field("", "containerd", TEXT, "/run/containerd/containerd.sock"),
    field("", "containerd-namespace", TEXT, "k8s.io"),
    field("", "enable-load-reader", Bool, "false"),
    field("", "event-storage-age-limit", TEXT, "default=0"),
    field("", "event-storage-event-limit", TEXT, "default=0"),
    field("", "global-housekeeping-interval", Duration, "1m"),
    field("", "housekeeping-interval", Duration, "10s"),
    field("", "log-cadvisor-usage", Bool, "false"),
    field("", "machine-id-file", TEXT, "/etc/machine-id,/var/lib/dbus/machine-id"),
    field("", "storage-driver-buffer-duration", Duration, "1m"),
    field("", "storage-driver-db", TEXT, "cadvisor"),
    field("", "storage-driver-host", TEXT, "localhost:8086"),
    field("", "storage-driver-password", TEXT, "root"),
    field("", "storage-driver-secure", Bool, "false"),
    field("", "storage-driver-table", TEXT, "stats"),
    field("", "storage-driver-user", TEXT, "root"),
];
