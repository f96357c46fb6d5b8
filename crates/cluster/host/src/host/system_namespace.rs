//! The labels that let `kube-system` hold privileged pods, such as the quorum guard, whatever the
//! cluster's default.

use std::time::Duration;

use anyhow::Result;
use plimsoll_api::{Client, Patch};
use serde_json::{Map, Value, json};

use crate::cluster::Cluster;
use crate::parts::apiserver::PodSecurity;
use crate::parts::{Part, health};
use crate::util::persist;

const PATH: &str = "/api/v1/namespaces/kube-system";
const RESYNC: Duration = Duration::from_secs(300);

/// A duty of its own, since an admission webhook may refuse the labels for good.
pub async fn keep_labels(cluster: &Cluster, admin: &Client) -> Result<()> {
    health::answers(cluster, Part::Apiserver).await?;
    loop {
        persist("label kube-system", || {
            allow_privileged_pods(cluster, admin)
        })
        .await;
        tokio::time::sleep(RESYNC).await;
    }
}

/// Labels that the user has set stay as they are.
pub async fn allow_privileged_pods(cluster: &Cluster, admin: &Client) -> Result<()> {
    if cluster.node.pod_security == PodSecurity::Open {
        return Ok(());
    }
    let namespace: Value = admin.get(PATH).await?;
    let metadata = &namespace["metadata"];
    let labels =
        ["enforce", "warn", "audit"].map(|mode| format!("pod-security.kubernetes.io/{mode}"));
    let missing = labels
        .into_iter()
        .filter(|label| metadata["labels"].get(label).is_none());
    let missing: Map<_, _> = missing.map(|label| (label, json!("privileged"))).collect();
    if !missing.is_empty() {
        let patch = json!({"metadata": {"resourceVersion": metadata["resourceVersion"], "labels": missing}});
        admin.patch::<Value>(PATH, Patch::Merge, &patch).await?;
    }
    Ok(())
}
