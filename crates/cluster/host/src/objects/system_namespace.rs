//! The labels that let `kube-system` hold privileged pods, such as the quorum guard, whatever the
//! cluster's default is.

use std::time::Duration;

use anyhow::Result;
use plimsoll_api::{Client, Patch};
use serde_json::{Map, Value, json};

use crate::config::{HostConfig, Part, PodSecurity};
use crate::parts::health;
use crate::util::retry_forever;

const PATH: &str = "/api/v1/namespaces/kube-system";
const RESYNC: Duration = Duration::from_secs(300);

/// Keeps the labels in place. This is a duty of its own, because an admission webhook may refuse
/// them indefinitely.
pub async fn keep_labels(config: &HostConfig, admin: &Client) -> Result<()> {
    health::wait_until_healthy(config, Part::Apiserver).await?;
    loop {
        retry_forever("label kube-system", || allow_privileged_pods(config, admin)).await;
        tokio::time::sleep(RESYNC).await;
    }
}

/// Adds the labels that are missing. Those that the user has set stay as they are.
pub async fn allow_privileged_pods(config: &HostConfig, admin: &Client) -> Result<()> {
    if config.node.pod_security == PodSecurity::Open {
        return Ok(());
    }
    let namespace: Value = admin.get(PATH).await?;
    let metadata = &namespace["metadata"];
    let mut missing = Map::new();
    for mode in ["enforce", "warn", "audit"] {
        let label = format!("pod-security.kubernetes.io/{mode}");
        if metadata["labels"].get(&label).is_none() {
            missing.insert(label, json!("privileged"));
        }
    }
    if !missing.is_empty() {
        let version = &metadata["resourceVersion"];
        let patch = json!({"metadata": {"resourceVersion": version, "labels": missing}});
        admin.patch::<Value>(PATH, Patch::Merge, &patch).await?;
    }
    Ok(())
}
