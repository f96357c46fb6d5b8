//! Connects to a component's own port, which usually has a self-signed certificate.

use std::{path::Path, time::Duration};

use anyhow::Result;
use kube::config::Config;
use plimsoll_api::{Client, ClientOptions, Error};
use serde_json::{Value, json};

const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

/// Only a port whose certificate comes from the cluster's authority gets our full credentials. Any
/// other gets at most our client certificate. It can't reuse that, as it could a token.
pub async fn connect(cluster: &Client, kubeconfig: Option<&Path>, url: &str) -> Result<Client> {
    if !url.starts_with("https:") {
        return connect_with(json!({"server": url}), json!({})).await;
    }
    let config = plimsoll_api::kubeconfig::load(kubeconfig).await?;
    if has_own_authority(&config) {
        let verified = cluster.at(url).await?;
        let answer = tokio::time::timeout(PROBE_TIMEOUT, verified.get_text("/healthz")).await;
        if !matches!(answer, Ok(Err(Error::Unreachable(_)))) {
            return Ok(verified);
        }
    }
    let mut user = serde_json::to_value(config.auth_info)?;
    if let Some(fields) = user.as_object_mut() {
        fields.retain(|name, _| name.starts_with("client-"));
    }
    let cluster = json!({"server": url, "insecure-skip-tls-verify": true});
    connect_with(cluster, user).await
}

/// Whether the kubeconfig verifies servers by an authority that it names. If not, it trusts any
/// certificate, or any that a public authority has signed.
fn has_own_authority(config: &Config) -> bool {
    !config.accept_invalid_certs
        && config
            .root_cert
            .as_ref()
            .is_some_and(|authorities| !authorities.is_empty())
}

/// Connects with a kubeconfig of this cluster and user. It is kept in memory, since it may hold a
/// key.
pub async fn connect_with(cluster: Value, user: Value) -> Result<Client> {
    let config = json!({
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": cluster}],
        "users": [{"name": "it", "user": user}],
    });
    let config = serde_json::from_value(config)?;
    Ok(Client::connect_with(config, ClientOptions::default()).await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_kubeconfig_that_verifies_by_its_own_authority_can_verify_a_port() {
        for (authorities, skips_check, is_trusted) in [
            (Some(vec![vec![1]]), false, true),
            (Some(vec![vec![1]]), true, false),
            (Some(vec![]), false, false),
            (None, false, false),
            (None, true, false),
        ] {
            let mut config = Config::new("https://127.0.0.1:6443".parse().unwrap());
            config.root_cert = authorities;
            config.accept_invalid_certs = skips_check;
            assert_eq!(
                has_own_authority(&config),
                is_trusted,
                "{:?} {skips_check}",
                config.root_cert
            );
        }
    }

    #[tokio::test]
    async fn each_client_keeps_its_own_server_when_it_reloads() {
        let servers = ["http://127.0.0.1:1", "http://127.0.0.1:2"];
        let mut clients = Vec::new();
        for server in servers {
            clients.push(
                connect_with(json!({"server": server}), json!({}))
                    .await
                    .unwrap(),
            );
        }
        for (client, server) in clients.iter().zip(servers) {
            client.reload().await.unwrap();
            assert_eq!(client.server().unwrap().trim_end_matches('/'), server);
        }
    }
}
