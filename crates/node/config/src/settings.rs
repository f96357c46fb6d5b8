//! The agent's settings, typed and with every default applied.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use k8s_openapi::api::core::v1::Taint;
use plimsoll_model::{CgroupDriver, Quantity};
use plimsoll_topology::AllocationPolicy;
use serde::Deserialize;

use crate::{CredentialProvider, ImageVerificationPolicy};

/// What the agent runs with. Fields are named as in `KubeletConfiguration`, or as the flag where
/// there is no field.
#[derive(Clone, Debug)]
pub struct NodeSettings {
    /// Without one the agent is standalone, and runs only static pods.
    pub kubeconfig: Option<PathBuf>,
    pub bootstrap_kubeconfig: Option<PathBuf>,
    pub cert_dir: PathBuf,
    pub root_dir: PathBuf,
    pub node_name: String,
    /// At most one of each family. A lone `0.0.0.0` or `::` asks for the default address of that
    /// family.
    pub node_ips: Vec<IpAddr>,
    pub node_labels: BTreeMap<String, String>,
    pub register_node: bool,
    pub register_with_taints: Vec<Taint>,
    pub provider_id: Option<String>,
    pub verbosity: u32,
    pub log_format: plimsoll_base::logging::Format,

    pub container_runtime_endpoint: String,
    /// The runtime's endpoint, unless another was given.
    pub image_service_endpoint: String,
    pub runtime_request_timeout: Duration,

    pub address: IpAddr,
    pub port: u16,
    pub read_only_port: Option<u16>,
    pub healthz_port: Option<u16>,
    pub healthz_bind_address: IpAddr,
    /// Given together with the key, or not at all.
    pub tls_cert_file: Option<PathBuf>,
    pub tls_private_key_file: Option<PathBuf>,
    pub tls_min_version: TlsVersion,
    /// IANA names. Empty leaves the choice to the server.
    pub tls_cipher_suites: Vec<String>,
    pub rotate_certificates: bool,
    pub server_tls_bootstrap: bool,
    pub authentication: Authentication,
    pub authorization: Authorization,
    pub enable_server: bool,
    pub enable_debugging_handlers: bool,

    /// A folder of manifests, or one manifest.
    pub static_pod_path: Option<PathBuf>,
    pub file_check_frequency: Duration,
    pub sync_frequency: Duration,
    pub pod_logs_dir: PathBuf,
    pub cluster_dns: Vec<IpAddr>,
    /// It may be empty.
    pub cluster_domain: String,
    /// With `None`, pods get nothing from the host's resolver configuration.
    pub resolv_conf: Option<PathBuf>,
    pub max_pods: u32,
    pub pods_per_core: Option<u32>,
    pub pod_pids_limit: Option<i64>,
    /// The size of a pod's user namespace.
    pub ids_per_pod: u32,

    /// 0 is no limit.
    pub kube_api_qps: u32,
    pub kube_api_burst: u32,
    /// 0 is no limit.
    pub event_record_qps: u32,
    pub event_burst: u32,
    pub node_status_update_frequency: Duration,
    pub node_status_report_frequency: Duration,
    pub node_lease_duration_seconds: i32,
    /// `None` reports every image.
    pub node_status_max_images: Option<usize>,

    pub cgroup_driver: CgroupDriver,
    /// `/` unless another was given.
    pub cgroup_root: String,
    pub cgroups_per_qos: bool,
    pub cpu_cfs_quota: bool,
    pub cpu_cfs_quota_period: Duration,
    /// `None` leaves it to the cgroup version: one process dies on v1, the whole container on v2.
    pub single_process_oom_kill: Option<bool>,
    /// The CPU, memory and topology managers' policies as configured. They aren't yet checked
    /// against the machine.
    pub pinning: AllocationPolicy,
    /// By resource: `cpu`, `memory`, `ephemeral-storage` and `pid`.
    pub kube_reserved: BTreeMap<String, Quantity>,
    pub system_reserved: BTreeMap<String, Quantity>,
    /// Whether `enforceNodeAllocatable` holds `pods`, the one level that is enforced here.
    pub enforce_node_allocatable: bool,
    /// By signal, such as `memory.available` or `nodefs.available`.
    pub eviction_hard: BTreeMap<String, Threshold>,
    pub eviction_soft: BTreeMap<String, Threshold>,
    /// Every soft threshold has one.
    pub eviction_soft_grace_period: BTreeMap<String, Duration>,
    /// `None` leaves each pod its own grace period.
    pub eviction_max_pod_grace_period: Option<Duration>,
    pub eviction_minimum_reclaim: BTreeMap<String, Threshold>,
    pub eviction_pressure_transition_period: Duration,
    pub local_storage_capacity_isolation: bool,
    pub fail_swap_on: bool,
    pub seccomp_default: bool,
    /// Names, or prefixes that end in `*`.
    pub allowed_unsafe_sysctls: Vec<String>,

    /// Unlike in kubelet, it is false by default.
    pub serialize_image_pulls: bool,
    pub max_parallel_image_pulls: Option<usize>,
    /// 0 is no limit.
    pub registry_pull_qps: u32,
    pub registry_burst: u32,
    pub credential_providers: Vec<CredentialProvider>,
    pub image_verification: ImageVerificationPolicy,
    /// An image that garbage collection must keep.
    pub pod_infra_container_image: Option<String>,
    pub image_gc_high_threshold_percent: u8,
    pub image_gc_low_threshold_percent: u8,
    pub image_minimum_gc_age: Duration,
    pub image_maximum_gc_age: Option<Duration>,
    /// In bytes.
    /// `None` turns the rotation of logs off.
    pub container_log_max_size: Option<u64>,
    pub container_log_max_files: usize,

    pub shutdown_grace_period: Duration,
    pub shutdown_grace_period_critical_pods: Duration,
    /// Lowest priority first. When this has entries, the two periods above are zero.
    pub shutdown_grace_period_by_pod_priority: Vec<ShutdownGracePeriod>,
    pub crash_loop_back_off: CrashLoopBackOff,
    pub oom_score_adj: i32,
    /// Keep pods and their Secrets on disk, to start them after a reboot without the API server.
    pub offline_cache: bool,
    /// Whether the working set is counted by kubelet's formula, with active cache and reclaimable
    /// slab.
    pub kubelet_working_set: bool,
    /// Whether a profile's kernel arguments go into the boot loader's configuration.
    pub write_kernel_arguments: bool,

    /// Kept as text, which takes less memory than a tree and is rarely asked for.
    pub(crate) configz: String,
}

impl NodeSettings {
    /// The JSON body of `/configz`: `{"kubeletconfig": {...}}`.
    pub fn configz(&self) -> &str {
        &self.configz
    }
}

/// How the agent's server authenticates its callers.
#[derive(Clone, Debug, PartialEq)]
pub struct Authentication {
    pub x509: X509Authentication,
    pub webhook: WebhookAuthentication,
    pub anonymous: AnonymousAuthentication,
}

#[derive(Clone, Debug, PartialEq)]
pub struct X509Authentication {
    pub client_ca_file: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct WebhookAuthentication {
    pub enabled: bool,
    pub cache_ttl: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct AnonymousAuthentication {
    pub enabled: bool,
}

/// How the agent's server decides what an authenticated caller may do.
#[derive(Clone, Debug, PartialEq)]
pub struct Authorization {
    pub mode: AuthorizationMode,
    pub webhook: WebhookAuthorization,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq)]
pub enum AuthorizationMode {
    AlwaysAllow,
    Webhook,
}

#[derive(Clone, Debug, PartialEq)]
pub struct WebhookAuthorization {
    pub cache_authorized_ttl: Duration,
    pub cache_unauthorized_ttl: Duration,
}

/// The oldest TLS version that the server accepts. Nothing older than 1.2 is ever served.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum TlsVersion {
    Tls12,
    Tls13,
}

/// An eviction threshold or a minimum reclaim: an amount, or a share of the capacity.
#[derive(Clone, Debug, PartialEq)]
pub enum Threshold {
    Quantity(Quantity),
    /// From 0 to 100.
    Percentage(f64),
}

impl Threshold {
    /// The amount that this keeps free on a node with `capacity`.
    pub fn of(&self, capacity: i64) -> i64 {
        match self {
            Self::Quantity(quantity) => quantity.value(),
            Self::Percentage(percent) => (capacity as f64 * percent / 100.0) as i64,
        }
    }
}

/// The time that pods get when the node shuts down, from this priority up to the next entry's.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ShutdownGracePeriod {
    pub priority: i32,
    pub shutdown_grace_period_seconds: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CrashLoopBackOff {
    pub max_container_restart_period: Duration,
}
