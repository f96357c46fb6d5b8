//! Renewing a node's certificates. A control-plane node signs its own with the authority's key, and
//! a worker sends a CertificateSigningRequest.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use plimsoll_api::{Client, escape};
use plimsoll_base::Backoff;
use plimsoll_pki::CertificateUsage;
use serde_json::{Value, json};
use tokio::sync::RwLock;
use tokio::time::{sleep, timeout};

use super::certificates::{self, ManagedCertificate};
use super::{authorities, kubeconfig, tokens};
use crate::api::{items, text};
use crate::config::{FolderLayout, HostConfig, YEAR};
use crate::util::now;

pub const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
pub const CLIENT_SIGNER: &str = "kubernetes.io/kube-apiserver-client-kubelet";
pub const SERVING_SIGNER: &str = "kubernetes.io/kubelet-serving";
/// How long to wait for a signature. It is long enough for the signer to fail over.
const SIGNING_TIMEOUT: Duration = Duration::from_secs(60);

/// Signs a certificate with the authority's key, and writes it.
pub fn issue(layout: &FolderLayout, spec: &ManagedCertificate) -> Result<()> {
    let signer = authorities::signer(layout, spec.authority)?;
    let issued =
        spec.with_request(|request| signer.issue(request, spec.lifetime.unwrap_or(YEAR)))?;
    layout.write(&spec.path(layout), &issued.bundle())
}

/// Issues a control-plane node's certificates that are due. It needs no API server.
pub fn issue_due(config: &HostConfig) -> Result<()> {
    let layout = &config.layout;
    for spec in certificates::for_node(config) {
        if spec.due(layout, now())? > now() {
            continue;
        }
        let is_valid = spec
            .stored(layout)
            .is_some_and(|stored| stored.info.not_after > now());
        // The disk may be full. A certificate that is still valid will do until `keep_renewed`
        // tries again.
        if let Err(error) = issue(layout, &spec)
            && !is_valid
        {
            return Err(error);
        }
    }
    Ok(())
}

/// Renews a certificate now, whether or not it is due.
pub async fn renew(config: &HostConfig, spec: &ManagedCertificate) -> Result<()> {
    let renewed = if config.is_control_plane() {
        issue(&config.layout, spec)
    } else {
        request(config, spec).await
    };
    renewed.with_context(|| format!("cannot renew the certificate {}", spec.name))
}

/// Renews a certificate whenever it is due. It holds `renewal_lock` for reading during each
/// renewal.
pub async fn keep_renewed(
    config: &HostConfig,
    spec: ManagedCertificate,
    renewal_lock: &RwLock<()>,
) {
    let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));
    loop {
        let renew_if_due = async {
            let seconds_left = spec.due(&config.layout, now())? - now();
            if seconds_left <= 0 {
                let _no_rotation = renewal_lock.read().await;
                renew(config, &spec).await?;
            }
            anyhow::Ok(seconds_left)
        };
        match renew_if_due.await {
            Ok(seconds_left @ 1..) => {
                backoff.reset();
                // Timers ignore changes of the wall clock and time spent suspended, so the deadline
                // is checked at least once a minute.
                sleep(Duration::from_secs(seconds_left.unsigned_abs().min(60))).await;
            }
            // If the clock is wrong, every new certificate is due at once.
            Ok(_) => backoff.wait().await,
            Err(error) => {
                tracing::warn!("{error:#}");
                backoff.wait().await;
            }
        }
    }
}

/// Gets a worker's certificate through the API, and writes it.
async fn request(config: &HostConfig, spec: &ManagedCertificate) -> Result<()> {
    let plimsoll_pki::NewSigningRequest { request, key } =
        spec.with_request(|request| request.to_signing_request(&config.node.uid))?;
    let (signer, usage) = match spec.usage {
        CertificateUsage::Client => (CLIENT_SIGNER, "client auth"),
        _ => (SERVING_SIGNER, "server auth"),
    };
    let csr = json!({
        "metadata": {"generateName": format!("{}-", config.node.name)},
        "spec": {
            "request": BASE64_STANDARD.encode(request),
            "signerName": signer,
            "usages": ["digital signature", usage],
        },
    });
    let chain = submit_as_this_node(config, &csr).await?;
    let bundle = format!("{}\n{key}", chain.trim_end());
    config.layout.write(&spec.path(&config.layout), &bundle)
}

/// Submits the request with the node's certificate if that works, and otherwise with its recovery
/// token.
async fn submit_as_this_node(config: &HostConfig, csr: &Value) -> Result<String> {
    let layout = &config.layout;
    let submit_as =
        async |identity| submit(&kubeconfig::client(layout, identity).await?, csr).await;
    // Upstream's signer leaves the UID out, and without it the approver can't tell which Node is
    // asking.
    let certificate = certificates::node_client(config).stored(layout);
    if certificate.is_some_and(|own| own.info.not_after > now() && own.info.uid.is_some()) {
        match submit_as("node").await {
            Err(error) if is_unauthorized(&error) => {}
            outcome => return outcome,
        }
    }
    match submit_as(tokens::RECOVERY.identity).await {
        Err(error) if is_unauthorized(&error) => Err(error
            .context("this node's Node was deleted: run `plimsoll down --purge`, and join again")),
        outcome => outcome,
    }
}

fn is_unauthorized(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<plimsoll_api::Error>()
        .is_some_and(|error| error.code() == Some(401))
}

/// Creates a CertificateSigningRequest, and returns the certificate chain once it is signed.
async fn submit(client: &Client, csr: &Value) -> Result<String> {
    // An attempt that reaches no API server leaves no object behind, so it needs no back-off.
    let created: Value = loop {
        match client.post(REQUESTS, csr).await {
            Err(error @ plimsoll_api::Error::Unreachable(_)) => {
                tracing::warn!("cannot ask for a certificate: {error}")
            }
            answer => break answer?,
        }
        sleep(Duration::from_secs(1)).await;
    };
    let name = text(&created["metadata"]["name"]);
    timeout(SIGNING_TIMEOUT, wait_for_certificate(client, name))
        .await
        .with_context(|| format!("no one signed the CertificateSigningRequest {name}"))?
}

async fn wait_for_certificate(client: &Client, name: &str) -> Result<String> {
    let path = format!("{REQUESTS}/{}", escape(name));
    let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));
    loop {
        backoff.wait().await;
        let csr: Value = match client.get(&path).await {
            Err(error) if error.code().is_none_or(|code| code >= 429) => continue,
            answer => answer?,
        };
        for condition in items(&csr["status"]["conditions"]) {
            if matches!(text(&condition["type"]), "Denied" | "Failed") {
                bail!("the request was refused: {}", text(&condition["message"]));
            }
        }
        if let Some(chain) = csr["status"]["certificate"].as_str() {
            return Ok(String::from_utf8(BASE64_STANDARD.decode(chain)?)?);
        }
    }
}
