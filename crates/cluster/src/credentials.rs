//! A cluster's authorities, and one identity for each part.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use plimsoll_pki::{Authority, Request, SigningKey, Usage, write_public, write_secret};
use serde_json::{Value, json};

use crate::cluster::{API_PORT, Cluster};
use crate::layout::Layout;
use crate::parts::metrics;

const LIFETIME: Duration = Duration::from_secs(365 * 24 * 3600);
/// The users that have no role built into Kubernetes.
pub const NODE_CLIENT_USER: &str = "kube-apiserver-node-client";
pub const DNS_USER: &str = "system:coredns";
pub const METRICS_USER: &str = "plimsoll:metrics";
pub const FRONT_PROXY_USER: &str = "front-proxy-client";

/// Writes every key, certificate and kubeconfig. etcd and the front proxy get authorities of their own, because they
/// trust any certificate from theirs.
pub fn generate(cluster: &Cluster) -> Result<()> {
    let layout = &cluster.layout;
    let (ca, etcd_ca) = (authority(layout, "ca")?, authority(layout, "etcd-ca")?);
    let front_proxy_ca = authority(layout, "front-proxy-ca")?;
    let issue = |authority: &Authority, name: &str, request: Request| {
        let bundle = authority.issue(request, LIFETIME)?.bundle();
        write_secret(layout.pki(&format!("{name}.pem")).as_ref(), &bundle)
    };
    let client = |user, group| Request { user, group, hosts: &[], usage: Usage::Client };

    let node_user = format!("system:node:{}", cluster.node_name);
    let mut hosts = vec![cluster.node_name.as_str(), "localhost", "127.0.0.1", "::1"];
    hosts.extend(cluster.families().map(|family| family.node.as_str()));
    let node = client(&node_user, Some("system:nodes"));
    issue(&ca, "node-serving", Request { hosts: &hosts, usage: Usage::Server, ..node })?;
    issue(&etcd_ca, "etcd", Request { user: "etcd", group: None, hosts: &hosts, usage: Usage::Both })?;
    hosts.extend([
        "kubernetes",
        "kubernetes.default",
        "kubernetes.default.svc",
        "kubernetes.default.svc.cluster.local",
    ]);
    hosts.extend(cluster.families().map(|family| family.api_service.as_str()));
    issue(&ca, "apiserver", Request { user: "kube-apiserver", group: None, hosts: &hosts, usage: Usage::Server })?;
    issue(&ca, "apiserver-node-client", client(NODE_CLIENT_USER, None))?;
    issue(
        &ca,
        "metrics-serving",
        Request { hosts: &[&metrics::host()], usage: Usage::Server, ..client("metrics", None) },
    )?;
    issue(&etcd_ca, "apiserver-etcd-client", client("kube-apiserver", None))?;
    issue(&front_proxy_ca, "front-proxy-client", client(FRONT_PROXY_USER, None))?;

    for (name, request) in [
        ("admin", client("admin", Some("system:masters"))),
        ("node", node),
        ("controllers", client("system:kube-controller-manager", None)),
        ("scheduler", client("system:kube-scheduler", None)),
        ("proxy", client("system:kube-proxy", None)),
        ("dns", client(DNS_USER, None)),
        ("metrics", client(METRICS_USER, None)),
    ] {
        issue(&ca, name, request)?;
        // References rather than copies, so that a renewed certificate reaches its reader.
        let bundle = layout.pki(&format!("{name}.pem"));
        let server =
            json!({"server": format!("https://127.0.0.1:{API_PORT}"), "certificate-authority": layout.pki("ca.crt")});
        let user = json!({"client-certificate": bundle, "client-key": bundle});
        write_kubeconfig(layout.kubeconfig(name).as_ref(), "plimsoll", server, user)?;
    }

    let tokens = SigningKey::generate()?;
    write_secret(layout.pki("service-accounts.key").as_ref(), &tokens.private)?;
    Ok(write_public(layout.pki("service-accounts.pub").as_ref(), &tokens.public)?)
}

/// Writes a self-contained administrator's kubeconfig, for someone who can't read the cluster's own files.
pub fn export_admin(layout: &Layout, path: &Path, name: &str, server: &str) -> Result<()> {
    let ca =
        Authority::from_pem(&fs::read_to_string(layout.pki("ca.crt"))?, &fs::read_to_string(layout.pki("ca.key"))?)?;
    let request = Request { user: "admin", group: Some("system:masters"), hosts: &[], usage: Usage::Client };
    let leaf = ca.issue(request, LIFETIME)?;
    let data = |pem: &str| BASE64_STANDARD.encode(pem);
    let server = json!({"server": server, "certificate-authority-data": data(ca.certificate())});
    let user = json!({"client-certificate-data": data(&leaf.certificate), "client-key-data": data(&leaf.key)});
    write_kubeconfig(path, name, server, user)
}

fn authority(layout: &Layout, name: &str) -> Result<Authority> {
    let authority = Authority::generate(&format!("plimsoll-{name}"), LIFETIME * 10)?;
    write_public(layout.pki(&format!("{name}.crt")).as_ref(), authority.certificate())?;
    write_secret(layout.pki(&format!("{name}.key")).as_ref(), &authority.key())?;
    Ok(authority)
}

fn write_kubeconfig(path: &Path, name: &str, cluster: Value, user: Value) -> Result<()> {
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": name,
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
    });
    Ok(write_secret(path, &format!("{config:#}\n"))?)
}
