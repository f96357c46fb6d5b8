//! Computes a pod's hostname and its `/etc/hosts`.

use std::path::Path;

use k8s_openapi::api::core::v1::Pod;
use plimsoll_model::items;
use plimsoll_node_pod::PodExt;

use super::host_files::{self, HostFileError};

/// The length of a DNS label.
const MAX_HOSTNAME: usize = 63;
/// The kernel's limit on a hostname.
const MAX_FQDN: usize = 64;

/// Programs recognise the file by its first line, so these are kubelet's.
const HEADER: &str = "# Kubernetes-managed hosts file.\n";
const HOST_NETWORK_HEADER: &str = "# Kubernetes-managed hosts file (host network).\n";
const STANDARD_ENTRIES: &str = "\
127.0.0.1\tlocalhost
::1\tlocalhost ip6-localhost ip6-loopback
fe00::0\tip6-localnet
fe00::0\tip6-mcastprefix
fe00::1\tip6-allnodes
fe00::2\tip6-allrouters
";

/// The pod has `setHostnameAsFQDN`, and that name is too long for the kernel.
#[derive(Debug, thiserror::Error)]
#[error(
    "failed to construct FQDN from pod hostname and cluster domain, FQDN {fqdn} is too long \
     ({MAX_FQDN} characters is the max, {} characters requested)",
    fqdn.len()
)]
pub struct FqdnTooLong {
    fqdn: String,
}

/// Returns the hostname that the pod's processes see.
pub fn hostname(pod: &Pod, cluster_domain: &str) -> Result<String, FqdnTooLong> {
    let wants_fqdn = pod.spec().set_hostname_as_fqdn == Some(true);
    match fqdn(pod, cluster_domain).filter(|_| wants_fqdn) {
        Some(fqdn) if fqdn.len() > MAX_FQDN => Err(FqdnTooLong { fqdn }),
        Some(fqdn) => Ok(fqdn),
        None => Ok(short_name(pod).into()),
    }
}

/// Returns the content of the pod's `/etc/hosts`. On the host's network, that starts with the
/// host's own file, and so it blocks.
pub fn hosts_file(
    pod: &Pod,
    ips: &[String],
    cluster_domain: &str,
) -> Result<Vec<u8>, HostFileError> {
    let mut content = Vec::new();
    if pod.on_host_network() {
        content.extend(HOST_NETWORK_HEADER.bytes());
        content.extend(host_files::read(
            Path::new("/etc/hosts"),
            host_files::MAX_HOSTS,
        )?);
    } else {
        content.extend(HEADER.bytes().chain(STANDARD_ENTRIES.bytes()));
        let short_name = short_name(pod);
        let names = match fqdn(pod, cluster_domain) {
            Some(fqdn) => format!("{fqdn}\t{short_name}"),
            None => short_name.into(),
        };
        for ip in ips {
            content.extend(format!("{ip}\t{names}\n").bytes());
        }
    }
    let aliases = items(&pod.spec().host_aliases);
    if !aliases.is_empty() {
        content.extend(b"\n# Entries added by HostAliases.\n");
    }
    for alias in aliases {
        let names = items(&alias.hostnames).join("\t");
        content.extend(format!("{}\t{names}\n", alias.ip).bytes());
    }
    Ok(content)
}

fn non_empty(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|name| !name.is_empty())
}

/// Returns `hostnameOverride`, `hostname` or else the pod's name, cut down to a valid DNS label's
/// length.
fn short_name(pod: &Pod) -> &str {
    let name = non_empty(&pod.spec().hostname_override)
        .or(non_empty(&pod.spec().hostname))
        .unwrap_or(pod.name());
    let (kept, _) = name.split_at(name.floor_char_boundary(MAX_HOSTNAME));
    kept.trim_end_matches(['-', '.'])
}

/// Only a pod with a `subdomain` and no `hostnameOverride` has a fully qualified name.
fn fqdn(pod: &Pod, cluster_domain: &str) -> Option<String> {
    let is_overridden = non_empty(&pod.spec().hostname_override).is_some();
    let subdomain = non_empty(&pod.spec().subdomain).filter(|_| !is_overridden)?;
    let short_name = short_name(pod);
    let namespace = pod.namespace();
    Some(format!(
        "{short_name}.{subdomain}.{namespace}.svc.{cluster_domain}"
    ))
}
