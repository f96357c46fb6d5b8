//! A pod's host name and its /etc/hosts.

use std::io::{self, Write};

use k8s_openapi::api::core::v1::Pod;
use plimsoll_model::items;

use super::host_files;
use crate::manifest::Manifest;

/// The short name, and the full one if the pod has a subdomain.
fn names(pod: &Pod, cluster_domain: &str) -> (String, Option<String>) {
    let spec = pod.spec();
    let name = spec
        .hostname
        .as_deref()
        .filter(|name| !name.is_empty())
        .unwrap_or(pod.name());
    let short = name
        .split_at(name.floor_char_boundary(63))
        .0
        .trim_end_matches(['-', '.']);
    let subdomain = spec
        .subdomain
        .as_deref()
        .filter(|subdomain| !subdomain.is_empty());
    (
        short.into(),
        subdomain.map(|subdomain| {
            format!(
                "{short}.{subdomain}.{}.svc.{cluster_domain}",
                pod.namespace()
            )
        }),
    )
}

/// What the kernel is told.
pub fn hostname(pod: &Pod, cluster_domain: &str) -> Result<String, String> {
    match names(pod, cluster_domain) {
        (_, Some(full)) if pod.spec().set_hostname_as_fqdn == Some(true) => match full.len() {
            ..=64 => Ok(full),
            length => Err(format!(
                "FQDN {full} is too long (64 characters is the max, {length} characters requested)"
            )),
        },
        (short, _) => Ok(short),
    }
}

/// Programs know the file by its first line, so that is kubelet's.
pub fn file(pod: &Pod, ips: &[String], cluster_domain: &str) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    if pod.on_host_network() {
        writeln!(text, "# Kubernetes-managed hosts file (host network).")?;
        text.extend(host_files::read(
            "/etc/hosts".as_ref(),
            host_files::MAX_HOSTS,
        )?);
    } else {
        writeln!(text, "# Kubernetes-managed hosts file.")?;
        writeln!(
            text,
            "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback"
        )?;
        writeln!(
            text,
            "fe00::0\tip6-localnet\nfe00::0\tip6-mcastprefix\nfe00::1\tip6-allnodes\n\
             fe00::2\tip6-allrouters"
        )?;
        let (short, full) = names(pod, cluster_domain);
        let names = full.map_or(short.clone(), |full| format!("{full}\t{short}"));
        ips.iter()
            .try_for_each(|ip| writeln!(text, "{ip}\t{names}"))?;
    }
    for (index, alias) in items(&pod.spec().host_aliases).iter().enumerate() {
        let heading = if index == 0 {
            "\n# Entries added by HostAliases.\n"
        } else {
            ""
        };
        writeln!(
            text,
            "{heading}{}\t{}",
            alias.ip,
            items(&alias.hostnames).join("\t")
        )?;
    }
    Ok(text)
}
