//! The new node's side of a join. It shows its token only to a server of the authority whose hash
//! it was given.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use plimsoll_api::{Client, Error};
use plimsoll_pki::CertificateInfo;
use serde_json::{Value, json};

use super::token::Token;
use super::{Application, Welcome};
use crate::cluster::{JOIN_PORT, Role, url};
use crate::credentials::{self, authorities};
use crate::layout::{Layout, read};
use crate::util::{random_hex, try_for};

/// For a control plane that is still starting, or failing over.
const PATIENCE: Duration = Duration::from_secs(20);

pub struct Invitation {
    pub server: IpAddr,
    pub token: Token,
    pub ca_hash: String,
}

pub fn ca_hash(text: &str) -> Result<String, &'static str> {
    let digits = text
        .strip_prefix("sha256:")
        .filter(|it| it.len() == 64 && it.bytes().all(|byte| byte.is_ascii_hexdigit()));
    digits
        .map(|_| text.to_lowercase())
        .ok_or("the hash is malformed: it is \"sha256:\" and 64 hexadecimal digits")
}

impl Invitation {
    pub async fn accept(
        &self,
        layout: &Layout,
        name: &str,
        role: Role,
        addresses: &[IpAddr],
    ) -> Result<Welcome> {
        let server = url(self.server, JOIN_PORT);
        let stranger = connect(
            layout,
            json!({"server": server, "insecure-skip-tls-verify": true}),
        )
        .await?;
        let offered = try_for(PATIENCE / 4, || async {
            Ok(stranger.get_text("/v1/authority").await?)
        })
        .await;
        let offered =
            offered.with_context(|| format!("no control-plane node answers at {server}"))?;
        let offered = CertificateInfo::parse_all(&offered)
            .map_err(|cause| anyhow!("{server} offers no authority: {cause}"))?;
        let authority = offered
            .iter()
            .find(|authority| authorities::hash(authority) == self.ca_hash)
            .with_context(|| {
                format!(
                    "the authority at {} doesn't have that --ca-hash, so the token wasn't sent: \
                     it is another cluster, or its authority was replaced",
                    self.server
                )
            })?;

        let claim = read(&layout.file("join-claim")).or_else(|_| random_hex(32))?;
        layout.write(&layout.file("join-claim"), &claim)?;
        let application = Application {
            token: self.token.to_string(),
            name: name.into(),
            role,
            addresses: addresses.into(),
            claim,
            keeps_a_key_ring: true,
        };
        let client = connect(layout, credentials::trusting(&server, &authority.pem())).await?;
        let apply = || async {
            match client.post("/v1/join", &application).await {
                Err(Error::Status {
                    code: ..500,
                    message,
                    ..
                }) => Ok(Err(anyhow!(
                    "{} refused: {}",
                    self.server,
                    message.trim_start_matches("HTTP 403: ")
                ))),
                answer => Ok(Ok(answer?)),
            }
        };
        try_for(PATIENCE, apply)
            .await
            .with_context(|| format!("cannot join through {}", self.server))?
    }
}

async fn connect(layout: &Layout, server: Value) -> Result<Client> {
    layout.write(
        &layout.kubeconfig("joining"),
        &credentials::kubeconfig("joining", server, json!({})),
    )?;
    credentials::client(layout, "joining").await
}
