//! Renewing a node's certificates: from the authority's key on the control plane, and by request on
//! a worker.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use plimsoll_api::{Client, escape};
use plimsoll_base::Backoff;
use plimsoll_pki::CertificateUsage;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::leaves::{self, Leaf};
use super::{authorities, client, tokens};
use crate::cluster::{Cluster, YEAR};
use crate::layout::Layout;
use crate::objects::{items, text};
use crate::util::now;

pub const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
pub const CLIENT_SIGNER: &str = "kubernetes.io/kube-apiserver-client-kubelet";
pub const SERVING_SIGNER: &str = "kubernetes.io/kubelet-serving";
/// Long enough for the signer to fail over.
const PATIENCE: Duration = Duration::from_secs(60);

pub fn issue(layout: &Layout, leaf: &Leaf) -> Result<()> {
    let signer = authorities::signer(layout, leaf.authority)?;
    let issued =
        leaf.with_request(|request| signer.issue(request, leaf.lifetime.unwrap_or(YEAR)))?;
    layout.write(&leaf.path(layout), &issued.bundle())
}

/// On the control plane: issues those that are due, which needs no API server.
pub fn issue_due(cluster: &Cluster) -> Result<()> {
    for leaf in leaves::of(cluster) {
        if leaf.due(&cluster.layout, now())? <= now() {
            // With a full disk, one that is still valid will do, and `keep` tries again.
            let is_valid = leaf
                .held(&cluster.layout)
                .is_some_and(|held| held.facts.not_after > now());
            issue(&cluster.layout, &leaf).or_else(|error| is_valid.then_some(()).ok_or(error))?;
        }
    }
    Ok(())
}

pub async fn renew(cluster: &Cluster, leaf: &Leaf) -> Result<()> {
    let renewed = match cluster.is_control_plane() {
        true => issue(&cluster.layout, leaf),
        false => request(cluster, leaf).await,
    };
    renewed.with_context(|| format!("cannot renew the certificate {}", leaf.name))
}

/// Renews one leaf for as long as it is polled. `turn` is held throughout each renewal.
pub async fn keep(cluster: &Cluster, leaf: Leaf, turn: &tokio::sync::RwLock<()>) {
    let mut pauses = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));
    loop {
        let step = async {
            let left = leaf.due(&cluster.layout, now())? - now();
            if left <= 0 {
                let _turn = turn.read().await;
                renew(cluster, &leaf).await?;
            }
            anyhow::Ok(left)
        };
        match step.await {
            Ok(left @ 1..) => {
                pauses.reset();
                // Timers don't follow the wall clock when it is set, or through a suspend.
                sleep(Duration::from_secs(left.unsigned_abs().min(60))).await;
            }
            // By a wrong clock, every new certificate is due at once.
            Ok(_) => pauses.wait().await,
            Err(error) => {
                tracing::warn!("{error:#}");
                pauses.wait().await;
            }
        }
    }
}

async fn request(cluster: &Cluster, leaf: &Leaf) -> Result<()> {
    let layout = &cluster.layout;
    let plimsoll_pki::NewSigningRequest {
        request: wanted,
        key,
    } = leaf.with_request(|request| request.to_signing_request(&cluster.node.uid))?;
    let (signer, usage) = if matches!(leaf.usage, CertificateUsage::Client) {
        (CLIENT_SIGNER, "client auth")
    } else {
        (SERVING_SIGNER, "server auth")
    };
    let object = json!({
        "metadata": {"generateName": format!("{}-", cluster.node.name)},
        "spec": {"request": BASE64_STANDARD.encode(wanted), "signerName": signer, "usages": ["digital signature", usage]},
    });
    let ask = async |identity| submit(&client(layout, identity).await?, &object).await;
    // Upstream's signer leaves the UID out, and without that the approver can't tell which Node
    // asks.
    let own = leaves::of(cluster)[0].held(layout);
    let chain =
        match own.is_some_and(|held| held.facts.not_after > now() && held.facts.uid.is_some()) {
            true => match ask("node").await {
                Err(error) if is_unauthorized(&error) => None,
                outcome => Some(outcome?),
            },
            false => None,
        };
    let chain =
        match chain {
            Some(chain) => chain,
            None => ask(tokens::RECOVERY.identity)
                .await
                .map_err(|error| match is_unauthorized(&error) {
                    true => error.context(
                        "this node's Node was deleted: run `plimsoll down --purge`, and join again",
                    ),
                    false => error,
                })?,
        };
    layout.write(&leaf.path(layout), &format!("{}\n{key}", chain.trim_end()))
}

fn is_unauthorized(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<plimsoll_api::Error>()
        .is_some_and(|error| error.code() == Some(401))
}

async fn submit(client: &Client, object: &Value) -> Result<String> {
    // While no API server answers, nothing is left behind, so this goes on at a brisk pace.
    let created: Value = loop {
        match client.post(REQUESTS, object).await {
            Err(error @ plimsoll_api::Error::Unreachable(_)) => {
                tracing::warn!("cannot ask for a certificate: {error}")
            }
            answer => break answer?,
        }
        sleep(Duration::from_secs(1)).await;
    };
    let name = text(&created["metadata"]["name"]);
    let issued = async {
        let mut pauses = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));
        loop {
            pauses.wait().await;
            let found: Value = match client.get(&format!("{REQUESTS}/{}", escape(name))).await {
                Err(error) if error.code().is_none_or(|code| code >= 429) => continue,
                answer => answer?,
            };
            let has_ended =
                |condition: &&Value| matches!(text(&condition["type"]), "Denied" | "Failed");
            if let Some(condition) = items(&found["status"]["conditions"]).iter().find(has_ended) {
                bail!("the request was refused: {}", text(&condition["message"]));
            } else if let Some(chain) = found["status"]["certificate"].as_str() {
                return Ok(String::from_utf8(BASE64_STANDARD.decode(chain)?)?);
            }
        }
    };
    timeout(PATIENCE, issued)
        .await
        .with_context(|| format!("no one signed the CertificateSigningRequest {name}"))?
}
