//! The settings of the metrics.k8s.io server, and its place in the API server's aggregation layer.

use std::fs;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use plimsoll_api::Client;
use serde_json::json;

use super::{Part, flags, health};
use crate::cluster::Cluster;
use crate::objects::ensure;
use crate::util::{persist, until};

/// Only the API server calls it, and that runs on the same host.
pub const ADDRESS: (&str, u16) = ("127.0.0.1", 10261);
const SERVICE: &str = "plimsoll-metrics";

/// The name that the API server looks for in the serving certificate.
pub fn host() -> String {
    format!("{SERVICE}.kube-system.svc")
}

pub fn args(cluster: &Cluster) -> Vec<String> {
    let bundle = cluster.layout.pki("metrics-serving.pem");
    flags(&[
        ("kubeconfig", &cluster.layout.kubeconfig("metrics")),
        ("listen", &format!("{}:{}", ADDRESS.0, ADDRESS.1)),
        ("tls-cert-file", &bundle),
        ("tls-private-key-file", &bundle),
        (
            "requestheader-client-ca-file",
            &cluster.layout.pki("front-proxy-ca.crt"),
        ),
    ])
}

/// Registers the group only once its server answers, since discovery fails while a registered one
/// doesn't. Returns when the API server passes requests on.
pub async fn register(cluster: &Cluster, client: &Client) -> Result<()> {
    // An ExternalName needs neither endpoints nor kube-proxy.
    let service = json!({"metadata": {"name": SERVICE}, "spec": {"type": "ExternalName", "externalName": "localhost"}});
    persist("create the Service of metrics.k8s.io", || {
        ensure(client, "/api/v1/namespaces/kube-system/services", &service)
    })
    .await;
    health::answers(cluster, Part::Metrics).await?;
    let registration = json!({"metadata": {"name": "v1beta1.metrics.k8s.io"}, "spec": {
        "group": "metrics.k8s.io", "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100,
        "service": {"namespace": "kube-system", "name": SERVICE, "port": ADDRESS.1},
        "caBundle": BASE64_STANDARD.encode(fs::read(cluster.layout.pki("ca.crt"))?),
    }});
    persist("register metrics.k8s.io", || {
        ensure(
            client,
            "/apis/apiregistration.k8s.io/v1/apiservices",
            &registration,
        )
    })
    .await;
    until(|| async {
        client
            .get_text("/apis/metrics.k8s.io/v1beta1")
            .await
            .is_ok()
    })
    .await;
    Ok(())
}
