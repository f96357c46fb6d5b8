//! A cluster's authorities, one identity for each part, and the kubeconfigs that name them.

pub mod authorities;
pub mod leaves;
pub mod renewal;
pub mod signature;
pub mod tokens;

use std::time::Duration;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use plimsoll_api::{Client, ClientOptions};
use plimsoll_pki::{CertificateSpec, CertificateUsage};
use serde_json::{Value, json};

use crate::cluster::{Cluster, LOOPBACK, YEAR};
use crate::etcd;
use crate::layout::{Layout, read};

/// The users that have no role built into Kubernetes.
pub const NODE_CLIENT_USER: &str = "kube-apiserver-node-client";
pub const METRICS_USER: &str = "plimsoll:metrics";
pub const FRONT_PROXY_USER: &str = "front-proxy-client";
/// The kubeconfig that trusts the cluster, and shows no credential.
pub const ANONYMOUS: &str = "anonymous";
/// The kubeconfig by which one control-plane node shows another that it is one.
pub const PEER: &str = "peer";

/// They hold references rather than copies, so that a renewed certificate reaches its reader.
pub fn write_kubeconfigs(cluster: &Cluster) -> Result<()> {
    let layout = &cluster.layout;
    let server =
        |url: String, trust| json!({"server": url, "certificate-authority": layout.pki(trust)});
    let write = |name: &str, server, user| {
        layout.write(
            &layout.kubeconfig(name),
            &kubeconfig("plimsoll", server, user),
        )
    };
    let api = server(cluster.api_url(), "ca.crt");
    let holder = |name: &str| {
        let bundle = layout.pki(&format!("{name}.pem"));
        json!({"client-certificate": bundle, "client-key": bundle})
    };
    let mut holders = vec!["node"];
    let mut bearers = vec![tokens::PROXY, tokens::DNS];
    if cluster.is_control_plane() {
        holders.extend(["admin", "controllers", "scheduler", "metrics"]);
        write(
            "etcd",
            server(etcd::client_url(LOOPBACK), "etcd-ca.crt"),
            holder("apiserver-etcd-client"),
        )?;
        write(PEER, api.clone(), holder("apiserver-etcd-client"))?;
    } else {
        bearers.push(tokens::RECOVERY);
    }
    holders
        .into_iter()
        .try_for_each(|name| write(name, api.clone(), holder(name)))?;
    bearers.into_iter().try_for_each(|it| {
        write(
            it.identity,
            api.clone(),
            json!({"tokenFile": layout.pki(&it.file())}),
        )
    })?;
    write(ANONYMOUS, api, json!({}))
}

pub async fn client(layout: &Layout, identity: &str) -> Result<Client> {
    client_within(layout, identity, Duration::from_secs(20)).await
}

pub async fn client_within(layout: &Layout, identity: &str, timeout: Duration) -> Result<Client> {
    Ok(Client::connect(
        Some(layout.kubeconfig(identity).as_ref()),
        ClientOptions {
            timeout,
            bypass_proxy: true,
            ..ClientOptions::default()
        },
    )
    .await?)
}

/// A self-contained administrator's kubeconfig, for someone who can't read the cluster's own files.
pub fn export_admin(layout: &Layout, name: &str, server: &str) -> Result<String> {
    let request = CertificateSpec {
        user: "admin",
        group: Some("system:masters"),
        hosts: &[],
        usage: CertificateUsage::Client,
    };
    let leaf = authorities::signer(layout, authorities::CLUSTER)?.issue(request, YEAR)?;
    let user = json!({"client-certificate-data": data(&leaf.certificate), "client-key-data": data(&leaf.key)});
    Ok(kubeconfig(
        name,
        trusting(server, &read(&layout.pki("ca.crt"))?),
        user,
    ))
}

/// A kubeconfig's entry for a server.
pub fn trusting(server: &str, authorities: &str) -> Value {
    json!({"server": server, "certificate-authority-data": data(authorities)})
}

fn data(pem: &str) -> String {
    BASE64_STANDARD.encode(pem)
}

pub fn kubeconfig(name: &str, cluster: Value, user: Value) -> String {
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": name,
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
    });
    format!("{config:#}\n")
}
