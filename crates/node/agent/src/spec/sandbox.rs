//! Builds the runtime's configuration for a pod's sandbox, and finds the handler that runs it.

use std::{
    collections::{BTreeMap, HashSet},
    net::IpAddr,
};

use k8s_openapi::api::core::v1::{ContainerPort, Pod};
use plimsoll_cri::v1::{
    DnsConfig, LinuxPodSandboxConfig, PodSandboxConfig, PodSandboxMetadata, PortMapping, Protocol,
};
use plimsoll_model::{
    Qos, Resources, items,
    requests::{declared_limits, pod_requests},
};
use plimsoll_node_config::NodeSettings;
use plimsoll_node_host::cgroups::CgroupManager;
use plimsoll_node_objects::{ObjectError, ObjectKey, ObjectKind, ObjectManager};
use plimsoll_node_pod::{ContainerKind, Paths, PodExt, annotations::UNKNOWN_FIELDS};
use plimsoll_node_volumes::supplemental_groups;
use tokio::sync::watch;

use super::{
    dns::{self, DnsHost, DnsWarning},
    host_files::{self, HostFileError},
    hosts::{self, FqdnTooLong},
    resources::ResourceAllocation,
    security,
};
use crate::runtime::{RuntimeHealth, labels};

#[derive(Debug, thiserror::Error)]
pub enum SandboxConfigError {
    #[error(transparent)]
    ResolvConf(#[from] HostFileError),
    #[error(transparent)]
    Hostname(#[from] FqdnTooLong),
}

/// What a sandbox's configuration takes from the node.
pub struct SandboxHost<'a> {
    pub settings: &'a NodeSettings,
    pub paths: &'a Paths,
    pub node_ips: &'a [IpAddr],
    /// `None` if `cgroupsPerQOS` is off.
    pub cgroups: Option<&'a CgroupManager>,
}

/// Returns the labels that tie a sandbox or a container to its pod.
pub fn pod_labels(pod: &Pod) -> BTreeMap<String, String> {
    BTreeMap::from([
        (labels::POD_NAME.into(), pod.name().into()),
        (labels::POD_NAMESPACE.into(), pod.namespace().into()),
        (labels::POD_UID.into(), pod.uid().to_string()),
    ])
}

/// Returns the handler that the pod's RuntimeClass names. An empty name is the default handler.
pub async fn runtime_handler(
    pod: &Pod,
    objects: &ObjectManager,
    health: &watch::Receiver<RuntimeHealth>,
) -> Result<String, ObjectError> {
    let class = pod.spec().runtime_class_name.as_deref().unwrap_or_default();
    if class.is_empty() {
        return Ok(String::new());
    }
    let key = ObjectKey::new(ObjectKind::RuntimeClass, "", class);
    let data = objects.watch(key).get(false).await?.unwrap_or_default();
    let handler = match data.get("handler") {
        Some(handler) => String::from_utf8_lossy(&handler.0).into_owned(),
        None => String::new(),
    };
    // A PerformanceProfile's class names a handler that only OpenShift's CRI-O is configured with.
    // That handler runs the default OCI runtime, so the default handler can stand in for it.
    let is_of_profile =
        class.starts_with("performance-") && handler == plimsoll_profile::RUNTIME_HANDLER;
    let is_configured = health
        .borrow()
        .handlers
        .iter()
        .any(|known| known.name == handler);
    if is_of_profile && !is_configured {
        return Ok(String::new());
    }
    Ok(handler)
}

/// Builds a sandbox's configuration. `warn` gets the warnings, even if it then fails.
pub fn config(
    pod: &Pod,
    attempt: u32,
    host: &SandboxHost,
    warn: impl FnMut(DnsWarning),
) -> Result<PodSandboxConfig, SandboxConfigError> {
    let (dns, warnings) = dns_config(pod, host)?;
    warnings.into_iter().for_each(warn);
    let hostname = if pod.on_host_network() {
        String::new()
    } else {
        hosts::hostname(pod, &host.settings.cluster_domain)?
    };
    let mut labels = pod.metadata.labels.clone().unwrap_or_default();
    labels.extend(pod_labels(pod));
    let mut annotations = pod.metadata.annotations.clone().unwrap_or_default();
    // A restarted agent trusts this annotation, so a pod must not be able to set it.
    annotations.remove(labels::DEVICES);
    annotations.remove(UNKNOWN_FIELDS);
    annotations.insert(labels::FORMAT.into(), "1".into());

    Ok(PodSandboxConfig {
        metadata: Some(PodSandboxMetadata {
            name: pod.name().into(),
            uid: pod.uid().to_string(),
            namespace: pod.namespace().into(),
            attempt,
        }),
        hostname,
        log_directory: host.paths.pod_log_dir(pod).to_string_lossy().into(),
        dns_config: Some(dns),
        port_mappings: port_mappings(pod),
        labels,
        annotations,
        linux: Some(linux_config(pod, host)),
    })
}

fn dns_config(
    pod: &Pod,
    host: &SandboxHost,
) -> Result<(DnsConfig, Vec<DnsWarning>), HostFileError> {
    let settings = host.settings;
    let bytes = match &settings.resolv_conf {
        Some(path) => Some(host_files::read(path, host_files::MAX_RESOLV_CONF)?),
        None => None,
    };
    // The host's resolver reads this file as bytes. A comment that isn't UTF-8 does no harm there,
    // so it must not keep every pod from starting here.
    let resolv_conf = bytes.as_deref().map(String::from_utf8_lossy);
    let dns_host = DnsHost {
        ips: host.node_ips,
        cluster_dns: &settings.cluster_dns,
        cluster_domain: &settings.cluster_domain,
        resolv_conf: resolv_conf.as_deref(),
    };
    Ok(dns::config(pod, &dns_host))
}

fn linux_config(pod: &Pod, host: &SandboxHost) -> LinuxPodSandboxConfig {
    let spec = pod.spec();
    let settings = host.settings;
    let cgroup_parent = host
        .cgroups
        .map(|cgroups| cgroups.pod_cgroup_parent(Qos::of(spec), &pod.uid()));
    let sysctls = spec
        .security_context
        .iter()
        .flat_map(|security| items(&security.sysctls))
        .map(|sysctl| (normalize_sysctl(&sysctl.name), sysctl.value.clone()));

    // The runtime takes the pod's overhead apart from what its containers need.
    let overhead = Resources::of(spec.overhead.as_ref());
    let mut requests = pod_requests(spec);
    requests.cpu = requests.cpu.saturating_sub(overhead.cpu);
    let of_containers = ResourceAllocation::new(&requests, &declared_limits(spec));
    let of_overhead = ResourceAllocation::new(&overhead, &overhead).to_runtime(settings);

    let of_volumes = supplemental_groups(&host.paths.pod_dir(&pod.uid()), pod);
    let security = security::for_sandbox(pod, &of_volumes, settings.seccomp_default);
    LinuxPodSandboxConfig {
        cgroup_parent: cgroup_parent.unwrap_or_default(),
        security_context: Some(security),
        sysctls: sysctls.collect(),
        overhead: Some(
            spec.overhead
                .as_ref()
                .map(|_| of_overhead)
                .unwrap_or_default(),
        ),
        resources: Some(of_containers.to_runtime(settings)),
    }
}

/// Returns a sysctl's name with dots between its parts.
///
/// A name may be written with slashes instead, and a dot is then part of a name. So
/// `net/ipv4/conf/eth0.1/rp_filter` becomes `net.ipv4.conf.eth0/1.rp_filter`.
pub fn normalize_sysctl(name: &str) -> String {
    let first_separator = name.chars().find(|c| matches!(c, '.' | '/'));
    if first_separator != Some('/') {
        return name.into();
    }
    let parts: Vec<_> = name.split('/').map(|part| part.replace('.', "/")).collect();
    parts.join(".")
}

/// Lists each regular container's distinct ports, and those of sidecars that are on the node.
fn port_mappings(pod: &Pod) -> Vec<PortMapping> {
    let mut mappings = Vec::new();
    let mut seen = HashSet::new();
    for container in pod.all_containers() {
        let is_listed = |port: &&ContainerPort| match container.kind {
            ContainerKind::Regular => true,
            ContainerKind::Sidecar => port.host_port > Some(0),
            ContainerKind::Init | ContainerKind::Ephemeral => false,
        };
        for port in items(&container.container.ports).iter().filter(is_listed) {
            let protocol = port.protocol.as_deref().and_then(Protocol::from_str_name);
            let mapping = PortMapping {
                protocol: protocol.unwrap_or_default().into(),
                container_port: port.container_port,
                host_port: port.host_port.unwrap_or_default(),
                host_ip: port.host_ip.clone().unwrap_or_default(),
            };
            if seen.insert((
                container.name().to_owned(),
                port.name.clone(),
                mapping.clone(),
            )) {
                mappings.push(mapping);
            }
        }
    }
    mappings
}

#[cfg(test)]
mod tests {
    use plimsoll_cri::v1::NamespaceMode;
    use serde_json::{Value, from_value, json};

    use super::*;

    fn config_of(spec: Value) -> PodSandboxConfig {
        try_config(spec, drop).unwrap()
    }

    fn try_config(
        spec: Value,
        warn: impl FnMut(DnsWarning),
    ) -> Result<PodSandboxConfig, SandboxConfigError> {
        let mut settings = plimsoll_node_config::load(&Default::default())
            .unwrap()
            .settings;
        settings.resolv_conf = None;
        let host = SandboxHost {
            settings: &settings,
            paths: &Paths {
                root: "/nonexistent".into(),
                pod_logs: "/nonexistent".into(),
            },
            node_ips: &[],
            cgroups: None,
        };
        config(&from_value(json!({"spec": spec})).unwrap(), 0, &host, warn)
    }

    #[test]
    fn a_sandbox_is_sized_by_the_limits_that_its_containers_have() {
        let limited = json!({"name": "a", "resources": {"limits": {"cpu": "2", "memory": "1k"}}});
        let linux = config_of(json!({"containers": [limited, {"name": "free"}]}))
            .linux
            .unwrap();
        let resources = linux.resources.unwrap();
        assert_eq!(
            (resources.cpu_quota, resources.memory_limit_in_bytes),
            (200_000, 1000)
        );
        assert_eq!(linux.overhead, Some(Default::default()));
        let namespaces = linux.security_context.unwrap().namespace_options.unwrap();
        assert_eq!(
            namespaces.userns_options.unwrap().mode(),
            NamespaceMode::Node
        );
    }

    #[test]
    fn a_sidecars_port_is_mapped_only_if_it_is_on_the_node() {
        let ports = json!([{"containerPort": 1}, {"containerPort": 2, "hostPort": 2}]);
        let sidecar = json!({"name": "side", "restartPolicy": "Always", "ports": ports});
        let regular =
            |name| json!({"name": name, "ports": [{"containerPort": 3}, {"containerPort": 3}]});
        let config = config_of(
            json!({"initContainers": [sidecar], "containers": [regular("a"), regular("b")]}),
        );
        let ports: Vec<_> = config
            .port_mappings
            .iter()
            .map(|port| port.container_port)
            .collect();
        assert_eq!(ports, [2, 3, 3]);
    }

    #[test]
    fn a_pod_whose_name_is_too_long_still_gets_its_dns_warning() {
        let spec = json!({
            "containers": [], "hostname": "h".repeat(60), "subdomain": "s", "setHostnameAsFQDN": true,
        });
        let mut reasons = Vec::new();
        assert!(try_config(spec, |warning| reasons.push(warning.reason)).is_err());
        assert_eq!(reasons, ["MissingClusterDNS"]);
    }
}
