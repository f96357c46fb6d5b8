//! A pod's sandbox, as the runtime is asked for it.

use std::collections::{BTreeMap, HashSet};

use k8s_openapi::api::core::v1::Pod;
use plimsoll_cri::v1::{
    LinuxPodSandboxConfig, PodSandboxConfig, PodSandboxMetadata, PortMapping, Protocol,
};
use plimsoll_model::{Qos, Resources, items};

use super::{dns, host_files, hosts, resources::Size, security};
use crate::{
    context::Scope,
    manifest::{Manifest, Role},
    runtime::labels,
    sources::{Key, Kind},
};

/// The labels that tie a sandbox or container to its pod.
pub fn identity(pod: &Pod) -> BTreeMap<String, String> {
    let uid = pod.uid();
    let labels = [
        (labels::POD_NAME, pod.name()),
        (labels::POD_NAMESPACE, pod.namespace()),
        (labels::POD_UID, uid.as_str()),
    ];
    labels.map(|(key, value)| (key.into(), value.into())).into()
}

/// The runtime handler of the pod's RuntimeClass. Empty is the default one.
pub async fn handler(scope: &Scope) -> Result<String, String> {
    let Some(class) = scope
        .pod
        .spec()
        .runtime_class_name
        .as_deref()
        .filter(|name| !name.is_empty())
    else {
        return Ok(String::new());
    };
    let data = scope
        .context
        .objects
        .hold(Key::new(Kind::RuntimeClass, "", class))
        .get(false)
        .await?;
    let handler = data.as_ref().and_then(|data| data.get("handler"));
    let handler: String = handler
        .map(|handler| String::from_utf8_lossy(&handler.0).into())
        .unwrap_or_default();
    // A profile's class names a handler that only OpenShift's CRI-O is set up with. It runs the
    // default runtime too.
    let is_listed = scope
        .context
        .health
        .borrow()
        .handlers
        .iter()
        .any(|known| known.name == handler);
    Ok(
        if class.starts_with("performance-")
            && handler == plimsoll_profile::RUNTIME_HANDLER
            && !is_listed
        {
            String::new()
        } else {
            handler
        },
    )
}

/// The configuration, and the warnings about it.
pub fn config(
    scope: &Scope,
    attempt: u32,
) -> Result<(PodSandboxConfig, Vec<dns::Warning>), String> {
    let (pod, context, settings) = (&*scope.pod, &scope.context, &scope.context.settings);
    let spec = pod.spec();
    let read = |path| {
        host_files::read(path, host_files::MAX_RESOLV_CONF).map_err(|error| error.to_string())
    };
    let resolv_conf = settings.resolv_conf.as_deref().map(read).transpose()?;
    let resolv_conf = resolv_conf.as_deref().map(String::from_utf8_lossy);
    let ips = context.facts.borrow().ips.clone();
    let node = dns::Node {
        ips: &ips,
        cluster_dns: &settings.cluster_dns,
        cluster_domain: &settings.cluster_domain,
        resolv_conf: resolv_conf.as_deref(),
    };
    let (dns, warnings) = dns::config(pod, &node);

    let mut annotations = pod.metadata.annotations.clone().unwrap_or_default();
    annotations.remove(labels::DEVICES);
    annotations.insert(labels::FORMAT.into(), "1".into());
    let sysctls = spec
        .security_context
        .iter()
        .flat_map(|security| items(&security.sysctls));
    let overhead = Resources::of(spec.overhead.as_ref());
    let bare = Size::of_pod(pod);
    let bare = Size {
        cpu_request: bare.cpu_request.saturating_sub(overhead.cpu),
        cpu_limit: bare.cpu_limit.saturating_sub(overhead.cpu).max(0),
        memory_limit: bare.memory_limit.saturating_sub(overhead.memory).max(0),
        ..bare
    };
    let linux = LinuxPodSandboxConfig {
        cgroup_parent: context
            .cgroups
            .iter()
            .map(|cgroups| cgroups.pod_cgroup_parent(Qos::of(spec), &pod.uid()))
            .collect(),
        security_context: Some(security::for_sandbox(pod, settings.seccomp_default)),
        sysctls: sysctls
            .map(|sysctl| (dotted(&sysctl.name), sysctl.value.clone()))
            .collect(),
        overhead: spec
            .overhead
            .as_ref()
            .map(|_| Size::new(&overhead, &overhead).to_runtime(settings)),
        resources: Some(bare.to_runtime(settings)),
    };
    let metadata = PodSandboxMetadata {
        name: pod.name().into(),
        uid: pod.uid().to_string(),
        namespace: pod.namespace().into(),
        attempt,
    };
    let config = PodSandboxConfig {
        metadata: Some(metadata),
        hostname: if pod.on_host_network() {
            String::new()
        } else {
            hosts::hostname(pod, &settings.cluster_domain)?
        },
        log_directory: context.paths.logs(pod).to_string_lossy().into(),
        dns_config: Some(dns),
        port_mappings: ports(pod),
        labels: pod
            .metadata
            .labels
            .clone()
            .into_iter()
            .flatten()
            .chain(identity(pod))
            .collect(),
        annotations,
        linux: Some(linux),
    };
    Ok((config, warnings))
}

/// A sysctl's name with dots between its parts. It may be written with slashes, and then a dot is
/// part of a name.
pub fn dotted(sysctl: &str) -> String {
    if sysctl.chars().find(|c| matches!(c, '.' | '/')) != Some('/') {
        return sysctl.into();
    }
    Vec::from_iter(sysctl.split('/').map(|part| part.replace('.', "/"))).join(".")
}

fn ports(pod: &Pod) -> Vec<PortMapping> {
    let (mut mappings, mut seen) = (Vec::new(), HashSet::new());
    for member in pod
        .members()
        .filter(|member| matches!(member.role, Role::Sidecar | Role::Main))
    {
        for port in items(&member.container.ports) {
            let mapping = PortMapping {
                protocol: port
                    .protocol
                    .as_deref()
                    .and_then(Protocol::from_str_name)
                    .unwrap_or_default()
                    .into(),
                container_port: port.container_port,
                host_port: port.host_port.unwrap_or_default(),
                host_ip: port.host_ip.clone().unwrap_or_default(),
            };
            if seen.insert(mapping.clone()) {
                mappings.push(mapping);
            }
        }
    }
    mappings
}
