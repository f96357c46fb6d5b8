//! A client of a part's own port, which usually has a certificate that it signed itself.

use std::{fs::File, io::Write, os::fd::AsRawFd, path::Path, time::Duration};

use anyhow::Result;
use kube::config::{KubeConfigOptions, Kubeconfig};
use plimsoll_api::{Client, Error, Options};
use rustix::fs::{MemfdFlags, memfd_create};
use serde_json::{Value, json};

const PATIENCE: Duration = Duration::from_secs(10);

/// A port that the cluster's authority vouches for gets our credentials. Any other gets at most our client
/// certificate, of which it can make no use, as it could of a token.
pub async fn connect(cluster: &Client, kubeconfig: Option<&Path>, url: &str) -> Result<Client> {
    if !url.starts_with("https:") {
        return with(json!({"server": url}), json!({})).await;
    }
    let verified = cluster.at(url).await?;
    let answer = tokio::time::timeout(PATIENCE, verified.get_text("/healthz")).await;
    if !matches!(answer, Ok(Err(Error::Unreachable(_)))) {
        return Ok(verified);
    }
    let file = kubeconfig.map_or_else(Kubeconfig::read, Kubeconfig::read_from)?;
    let config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
    let mut user = serde_json::to_value(config.auth_info)?;
    if let Some(fields) = user.as_object_mut() {
        fields.retain(|name, _| name.starts_with("client-"));
    }
    with(json!({"server": url, "insecure-skip-tls-verify": true}), user).await
}

/// The kubeconfig stays in memory, as it may hold a key.
async fn with(cluster: Value, user: Value) -> Result<Client> {
    let config = json!({
        "current-context": "it", "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": cluster}], "users": [{"name": "it", "user": user}],
    });
    let mut file = File::from(memfd_create("kubeconfig", MemfdFlags::CLOEXEC)?);
    file.write_all(config.to_string().as_bytes())?;
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    Ok(Client::connect(Some(path.as_ref()), Options::default()).await?)
}
