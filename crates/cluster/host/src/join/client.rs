//! The new node's side of a join. It sends its token only to a server whose authority has the hash
//! that it was given.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use plimsoll_api::{Client, Error};
use plimsoll_model::Version;
use plimsoll_pki::CertificateInfo;
use serde_json::{Value, json};

use super::protocol::{AUTHORITY_PATH, JOIN_PATH, JoinRequest, JoinResponse};
use super::token::JoinToken;
use crate::config::{FolderLayout, JOIN_PORT, NodeRole, url};
use crate::pki::{authorities, kubeconfig};
use crate::util::{random_hex, read_text, retry_for};

/// How long to retry a control plane that is still starting, or failing over.
const JOIN_TIMEOUT: Duration = Duration::from_secs(20);
/// The file in the data folder that keeps [`JoinRequest::claim`] until the join has succeeded.
pub const CLAIM_FILE: &str = "join-claim";

/// The arguments of `plimsoll join` that say where and how to join.
pub struct JoinClient {
    pub server: IpAddr,
    pub token: JoinToken,
    pub ca_hash: String,
    pub kubernetes: Version,
}

#[derive(Debug, thiserror::Error)]
#[error("the hash is malformed: it is \"sha256:\" and 64 hexadecimal digits")]
pub struct MalformedHash;

/// Parses `--ca-hash` into the form that [`authorities::hash`] returns.
pub fn parse_ca_hash(text: &str) -> Result<String, MalformedHash> {
    let digits = text.strip_prefix("sha256:").ok_or(MalformedHash)?;
    if digits.len() == 64 && digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        Ok(text.to_lowercase())
    } else {
        Err(MalformedHash)
    }
}

impl JoinClient {
    /// Asks to join, and returns what goes into the data folder.
    pub async fn join(
        &self,
        layout: &FolderLayout,
        name: &str,
        role: NodeRole,
        addresses: &[IpAddr],
    ) -> Result<JoinResponse> {
        let server = url(self.server, JOIN_PORT);
        let authority = self.discover_authority(layout, &server).await?;

        let claim = read_text(&layout.file(CLAIM_FILE)).or_else(|_| random_hex(32))?;
        layout.write(&layout.file(CLAIM_FILE), &claim)?;
        let request = JoinRequest {
            token: self.token.to_string(),
            name: name.into(),
            role,
            addresses: addresses.into(),
            claim,
            keeps_a_key_ring: true,
            kubernetes: Some(self.kubernetes),
        };
        let client = connect(layout, &kubeconfig::server_entry(&server, &authority.pem())).await?;
        // The outer result is retried, and the inner one is final.
        let attempt = || async {
            match client.post(JOIN_PATH, &request).await {
                Err(Error::Status {
                    code: ..500,
                    message,
                    ..
                }) => {
                    let reason = message.trim_start_matches("HTTP 403: ");
                    Ok(Err(anyhow!("{} refused: {reason}", self.server)))
                }
                answer => Ok(Ok(answer?)),
            }
        };
        retry_for(JOIN_TIMEOUT, attempt)
            .await
            .with_context(|| format!("cannot join through {}", self.server))?
    }

    /// Fetches the server's authorities without verifying the connection, and returns the one with
    /// our hash.
    async fn discover_authority(
        &self,
        layout: &FolderLayout,
        server: &str,
    ) -> Result<CertificateInfo> {
        let unverified = json!({"server": server, "insecure-skip-tls-verify": true});
        let client = connect(layout, &unverified).await?;
        let fetch = || async { Ok(client.get_text(AUTHORITY_PATH).await?) };
        let pem = retry_for(JOIN_TIMEOUT / 4, fetch)
            .await
            .with_context(|| format!("no control-plane node answers at {server}"))?;
        let offered = CertificateInfo::parse_all(&pem)
            .map_err(|cause| anyhow!("{server} offers no authority: {cause}"))?;
        let matching = offered
            .into_iter()
            .find(|authority| authorities::hash(authority) == self.ca_hash);
        matching.with_context(|| {
            format!(
                "the authority at {} doesn't have that --ca-hash, so the token wasn't sent: it is \
                 another cluster, or its authority was replaced",
                self.server
            )
        })
    }
}

/// A client without credentials. `server` is a kubeconfig's `cluster` entry.
async fn connect(layout: &FolderLayout, server: &Value) -> Result<Client> {
    let contents = kubeconfig::render("joining", server, &json!({}));
    layout.write(&layout.kubeconfig("joining"), &contents)?;
    kubeconfig::client(layout, "joining").await
}
