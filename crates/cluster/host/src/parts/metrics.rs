//! The flags of the `metrics.k8s.io` server, and its registration in the API server's aggregation
//! layer.

use std::fs;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use plimsoll_api::Client;
use serde_json::json;

use super::{flags, health};
use crate::api::ensure_object;
use crate::config::{HostConfig, LOOPBACK, METRICS_PORT, METRICS_SERVICE, Part};
use crate::util::{retry_forever, wait_until};

/// It listens on the loopback, since only this node's API server calls it.
pub fn args(config: &HostConfig) -> Vec<String> {
    let bundle = config.layout.pki("metrics-serving.pem");
    flags(&[
        ("kubeconfig", &config.layout.kubeconfig("metrics")),
        ("listen", &format!("{LOOPBACK}:{METRICS_PORT}")),
        ("tls-cert-file", &bundle),
        ("tls-private-key-file", &bundle),
        (
            "requestheader-client-ca-file",
            &config.layout.pki("front-proxy-ca.crt"),
        ),
    ])
}

/// Registers the API group, and returns once the API server passes its requests on.
///
/// It first waits for the server, because discovery fails while a registered server doesn't answer.
pub async fn register(config: &HostConfig, client: &Client) -> Result<()> {
    // An ExternalName needs neither endpoints nor kube-proxy.
    let service = json!({
        "metadata": {"name": METRICS_SERVICE},
        "spec": {"type": "ExternalName", "externalName": "localhost"},
    });
    let create_service =
        || ensure_object(client, "/api/v1/namespaces/kube-system/services", &service);
    retry_forever("create the Service of metrics.k8s.io", create_service).await;
    health::wait_until_healthy(config, Part::Metrics).await?;

    let api_service = json!({
        "metadata": {"name": "v1beta1.metrics.k8s.io"},
        "spec": {
            "group": "metrics.k8s.io",
            "version": "v1beta1",
            "groupPriorityMinimum": 100,
            "versionPriority": 100,
            "service": {"namespace": "kube-system", "name": METRICS_SERVICE, "port": METRICS_PORT},
            "caBundle": BASE64_STANDARD.encode(fs::read(config.layout.pki("ca.crt"))?),
        },
    });
    let collection = "/apis/apiregistration.k8s.io/v1/apiservices";
    retry_forever("register metrics.k8s.io", || {
        ensure_object(client, collection, &api_service)
    })
    .await;

    let group = "/apis/metrics.k8s.io/v1beta1";
    wait_until(|| async { client.get_text(group).await.is_ok() }).await;
    Ok(())
}
