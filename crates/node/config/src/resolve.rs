//! Converts the merged values to typed [`NodeSettings`].

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use plimsoll_config::duration;
use plimsoll_model::Quantity;
use serde_json::{Value, json};

use crate::error::InvalidValue;
use crate::layers::Layers;
use crate::settings::*;
use crate::{CredentialProvider, Error, fields, image_verification, pinning, syntax};

pub(crate) fn settings(
    from: &Layers,
    host_name: &str,
    credential_providers: Vec<CredentialProvider>,
) -> Result<NodeSettings, Error> {
    let runtime = required(from, "containerRuntimeEndpoint")?;
    let port = |key| from.get(key).map(|port: u16| (port != 0).then_some(port));
    let folder = |key| {
        from.path(key)?
            .ok_or_else(|| from.location(key).error("must not be empty"))
    };
    let mut by_priority: Vec<ShutdownGracePeriod> =
        from.or_empty("shutdownGracePeriodByPodPriority")?;
    by_priority.sort_by_key(|period| period.priority);

    Ok(NodeSettings {
        kubeconfig: from.path("kubeconfig")?,
        bootstrap_kubeconfig: from.path("bootstrap-kubeconfig")?,
        cert_dir: folder("cert-dir")?,
        root_dir: folder("root-dir")?,
        node_name: from
            .text("hostname-override")?
            .as_deref()
            .unwrap_or(host_name)
            .trim()
            .to_lowercase(),
        node_ips: from.or_empty("node-ip")?,
        node_labels: from.or_empty("node-labels")?,
        register_node: from.get("registerNode")?,
        register_with_taints: from.or_empty("registerWithTaints")?,
        provider_id: from.text("providerID")?,
        verbosity: from.get("logging.verbosity")?,
        log_format: required(from, "logging.format")?
            .parse()
            .map_err(|error| from.location("logging.format").error(error))?,

        image_service_endpoint: from
            .text("imageServiceEndpoint")?
            .unwrap_or_else(|| runtime.clone()),
        container_runtime_endpoint: runtime,
        runtime_request_timeout: period(from, "runtimeRequestTimeout")?,

        address: from.get("address")?,
        port: from.get("port")?,
        read_only_port: port("readOnlyPort")?,
        healthz_port: port("healthzPort")?,
        healthz_bind_address: from.get("healthzBindAddress")?,
        tls_cert_file: from.path("tlsCertFile")?,
        tls_private_key_file: from.path("tlsPrivateKeyFile")?,
        tls_min_version: if from.value("tlsMinVersion") == "VersionTLS13" {
            TlsVersion::Tls13
        } else {
            TlsVersion::Tls12
        },
        tls_cipher_suites: from.or_empty("tlsCipherSuites")?,
        rotate_certificates: from.get("rotateCertificates")?,
        server_tls_bootstrap: from.get("serverTLSBootstrap")?,
        authentication: authentication(from)?,
        authorization: authorization(from)?,
        enable_server: from.get("enableServer")?,
        enable_debugging_handlers: from.get("enableDebuggingHandlers")?,

        static_pod_path: from.path("staticPodPath")?,
        file_check_frequency: period(from, "fileCheckFrequency")?,
        sync_frequency: period(from, "syncFrequency")?,
        pod_logs_dir: folder("podLogsDir")?,
        cluster_dns: from.or_empty("clusterDNS")?,
        cluster_domain: from.or_empty("clusterDomain")?,
        resolv_conf: from.path("resolvConf")?,
        max_pods: from.get("maxPods")?,
        pods_per_core: Some(from.get("podsPerCore")?).filter(|&pods| pods > 0),
        ids_per_pod: from.get("userNamespaces.idsPerPod")?,
        pod_pids_limit: Some(from.get("podPidsLimit")?).filter(|&pids| pids > 0),

        kube_api_qps: from.get("kubeAPIQPS")?,
        kube_api_burst: from.get("kubeAPIBurst")?,
        event_record_qps: from.get("eventRecordQPS")?,
        event_burst: from.get("eventBurst")?,
        node_status_update_frequency: period(from, "nodeStatusUpdateFrequency")?,
        node_status_report_frequency: period(from, "nodeStatusReportFrequency")?,
        node_lease_duration_seconds: from.get("nodeLeaseDurationSeconds")?,
        node_status_max_images: from.get::<i64>("nodeStatusMaxImages")?.try_into().ok(),

        cgroup_driver: from.get("cgroupDriver")?,
        cgroup_root: from.text("cgroupRoot")?.unwrap_or_else(|| "/".to_owned()),
        cgroups_per_qos: from.get("cgroupsPerQOS")?,
        cpu_cfs_quota: from.get("cpuCFSQuota")?,
        cpu_cfs_quota_period: time(from, "cpuCFSQuotaPeriod")?,
        single_process_oom_kill: from.get("singleProcessOOMKill")?,
        pinning: pinning::policy(from)?,
        kube_reserved: reserved(from, "kubeReserved")?,
        system_reserved: reserved(from, "systemReserved")?,
        enforce_node_allocatable: from
            .or_empty::<Vec<String>>("enforceNodeAllocatable")?
            .iter()
            .any(|level| level == "pods"),
        eviction_hard: entries(from, "evictionHard", syntax::threshold)?,
        eviction_soft: entries(from, "evictionSoft", syntax::threshold)?,
        eviction_soft_grace_period: entries(from, "evictionSoftGracePeriod", |signal, text| {
            syntax::grace_period(signal, text).map(Some)
        })?,
        eviction_max_pod_grace_period: u64::try_from(from.get::<i64>("evictionMaxPodGracePeriod")?)
            .ok()
            .map(Duration::from_secs),
        eviction_minimum_reclaim: entries(from, "evictionMinimumReclaim", syntax::reclaim)?,
        eviction_pressure_transition_period: time(from, "evictionPressureTransitionPeriod")?,
        local_storage_capacity_isolation: from.get("localStorageCapacityIsolation")?,
        fail_swap_on: from.get("failSwapOn")?,
        seccomp_default: from.get("seccompDefault")?,
        allowed_unsafe_sysctls: from.or_empty("allowedUnsafeSysctls")?,

        serialize_image_pulls: from.get("serializeImagePulls")?,
        max_parallel_image_pulls: from.get("maxParallelImagePulls")?,
        registry_pull_qps: from.get("registryPullQPS")?,
        registry_burst: from.get("registryBurst")?,
        credential_providers,
        image_verification: image_verification::policy(from)?,
        pod_infra_container_image: from.text("pod-infra-container-image")?,
        image_gc_high_threshold_percent: from.get("imageGCHighThresholdPercent")?,
        image_gc_low_threshold_percent: from.get("imageGCLowThresholdPercent")?,
        image_minimum_gc_age: time(from, "imageMinimumGCAge")?,
        image_maximum_gc_age: Some(time(from, "imageMaximumGCAge")?).filter(|age| !age.is_zero()),
        container_log_max_size: size_limit(from, "containerLogMaxSize")?,
        container_log_max_files: from.get("containerLogMaxFiles")?,

        shutdown_grace_period: time(from, "shutdownGracePeriod")?,
        shutdown_grace_period_critical_pods: time(from, "shutdownGracePeriodCriticalPods")?,
        shutdown_grace_period_by_pod_priority: by_priority,
        crash_loop_back_off: CrashLoopBackOff {
            max_container_restart_period: time(from, "crashLoopBackOff.maxContainerRestartPeriod")?,
        },
        oom_score_adj: from.get("oomScoreAdj")?,
        kubelet_working_set: from.get("plimsoll.kubeletWorkingSet")?,
        write_kernel_arguments: from.get("plimsoll.writeKernelArguments")?,
        offline_cache: from.get("plimsoll.offlineCache")?,
        configz: configz(from),
    })
}

fn authentication(from: &Layers) -> Result<Authentication, Error> {
    let client_ca_file: Option<PathBuf> = from.path("authentication.x509.clientCAFile")?;
    Ok(Authentication {
        x509: X509Authentication { client_ca_file },
        webhook: WebhookAuthentication {
            enabled: from.get("authentication.webhook.enabled")?,
            cache_ttl: time(from, "authentication.webhook.cacheTTL")?,
        },
        anonymous: AnonymousAuthentication {
            enabled: from.get("authentication.anonymous.enabled")?,
        },
    })
}

fn authorization(from: &Layers) -> Result<Authorization, Error> {
    let webhook = WebhookAuthorization {
        cache_authorized_ttl: time(from, "authorization.webhook.cacheAuthorizedTTL")?,
        cache_unauthorized_ttl: time(from, "authorization.webhook.cacheUnauthorizedTTL")?,
    };
    Ok(Authorization {
        mode: from.get("authorization.mode")?,
        webhook,
    })
}

fn required(from: &Layers, key: &'static str) -> Result<String, Error> {
    from.text(key)?
        .ok_or_else(|| from.location(key).error("must not be empty"))
}

/// Reads a duration that must not be negative.
fn time(from: &Layers, key: &'static str) -> Result<Duration, Error> {
    let nanos =
        duration::parse(&required(from, key)?).map_err(|cause| from.location(key).error(cause))?;
    nanos
        .try_into()
        .map(Duration::from_nanos)
        .map_err(|_| from.location(key).error("must not be negative"))
}

/// Reads a timer's interval, which must not be zero, since the timer would spin.
fn period(from: &Layers, key: &'static str) -> Result<Duration, Error> {
    Some(time(from, key)?)
        .filter(|time| !time.is_zero())
        .ok_or_else(|| from.location(key).error("must be more than 0s"))
}

/// Reads a limit in bytes. A negative one means that there is none.
fn size_limit(from: &Layers, key: &'static str) -> Result<Option<u64>, Error> {
    let size =
        syntax::quantity(&required(from, key)?).map_err(|cause| from.location(key).error(cause))?;
    match size.value() {
        0 => Err(from.location(key).error("must not be 0")),
        bytes => Ok(u64::try_from(bytes).ok()),
    }
}

fn reserved(from: &Layers, key: &'static str) -> Result<BTreeMap<String, Quantity>, Error> {
    entries(from, key, |resource, text| {
        syntax::reservation(resource, text).map(Some)
    })
}

/// Reads a map, with `read` to convert each entry. An entry for which it gives `None` is left out.
fn entries<T>(
    from: &Layers,
    key: &'static str,
    read: fn(&str, &str) -> Result<Option<T>, InvalidValue>,
) -> Result<BTreeMap<String, T>, Error> {
    let mut entries = BTreeMap::new();
    for (name, text) in from.or_empty::<BTreeMap<String, String>>(key)? {
        let value = read(&name, &text).map_err(|cause| from.location(key).error(cause))?;
        entries.extend(value.map(|value| (name, value)));
    }
    Ok(entries)
}

/// Builds the body of `/configz`. It lists only the fields that have an effect, so that an audit
/// isn't shown a setting that isn't in force.
fn configz(from: &Layers) -> String {
    let mut config = json!({});
    for field in fields::SUPPORTED
        .iter()
        .filter(|field| !field.name.is_empty())
    {
        let value = from.value(field.name);
        if value != Value::Null {
            let mut slot = &mut config;
            for key in field.name.split('.') {
                slot = &mut slot[key];
            }
            *slot = value;
        }
    }
    json!({ "kubeletconfig": config }).to_string()
}
