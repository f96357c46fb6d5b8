//! A client of a part's own port, which usually has a certificate that it signed itself.

use std::{fs::File, io::Write, os::fd::AsRawFd, path::Path, time::Duration};

use anyhow::Result;
use kube::config::Config;
use plimsoll_api::{Client, ClientOptions, Error};
use rustix::fs::{MemfdFlags, memfd_create};
use serde_json::{Value, json};

const PATIENCE: Duration = Duration::from_secs(10);

/// A port that the cluster's authority vouches for gets our credentials. Any other gets at most our
/// client certificate, of which it can make no use, as it could of a token.
pub async fn connect(cluster: &Client, kubeconfig: Option<&Path>, url: &str) -> Result<Client> {
    if !url.starts_with("https:") {
        return with(json!({"server": url}), json!({})).await;
    }
    let config = plimsoll_api::kubeconfig::load(kubeconfig).await?;
    if has_own_authority(&config) {
        let verified = cluster.at(url).await?;
        let answer = tokio::time::timeout(PATIENCE, verified.get_text("/healthz")).await;
        if !matches!(answer, Ok(Err(Error::Unreachable(_)))) {
            return Ok(verified);
        }
    }
    let mut user = serde_json::to_value(config.auth_info)?;
    if let Some(fields) = user.as_object_mut() {
        fields.retain(|name, _| name.starts_with("client-"));
    }
    with(
        json!({"server": url, "insecure-skip-tls-verify": true}),
        user,
    )
    .await
}

/// Otherwise it trusts any certificate, or all that a public authority signed.
fn has_own_authority(config: &Config) -> bool {
    !config.accept_invalid_certs
        && config
            .root_cert
            .as_ref()
            .is_some_and(|authorities| !authorities.is_empty())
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
    Ok(Client::connect(Some(path.as_ref()), ClientOptions::default()).await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_kubeconfig_that_verifies_by_its_own_authority_vouches_for_a_port() {
        for (authorities, skips_check, vouches) in [
            (Some(vec![vec![1]]), false, true),
            (Some(vec![vec![1]]), true, false),
            (Some(vec![]), false, false),
            (None, false, false),
            (None, true, false),
        ] {
            let mut config = Config::new("https://127.0.0.1:6443".parse().unwrap());
            (config.root_cert, config.accept_invalid_certs) = (authorities, skips_check);
            assert_eq!(
                has_own_authority(&config),
                vouches,
                "{:?} {skips_check}",
                config.root_cert
            );
        }
    }
}
