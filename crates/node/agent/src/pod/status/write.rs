//! Sends a pod's status, or its final deletion, to the API server.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Pod, PodStatus};
use plimsoll_api::{Client, Error};
use plimsoll_model::Uid;
use plimsoll_node_pod::PodExt;
use serde::Deserialize;
use serde_json::json;

use super::patch;
use crate::pod::api_status::ApiStatus;

#[derive(Debug)]
pub enum StatusWrite {
    Patch {
        old: Arc<ApiStatus>,
        new: Arc<PodStatus>,
    },
    /// Completes a graceful deletion.
    Delete { uid: Uid },
}

#[derive(Debug)]
pub enum WriteResult {
    Stored {
        sent: Arc<PodStatus>,
        stored: Arc<ApiStatus>,
    },
    /// Someone else wrote first. This is what the server holds now.
    Conflict(Arc<ApiStatus>),
    /// The object with this UID no longer exists.
    Gone(Uid),
    Failed,
}

impl StatusWrite {
    pub async fn send(self, client: &Client, pod: &Pod) -> WriteResult {
        let path = pod.api_path();
        let uid = match &self {
            Self::Patch { old, .. } => old.uid.clone(),
            Self::Delete { uid } => uid.clone(),
        };
        let result = match self.send_once(client, &path).await {
            Err(error) if error.code() == Some(409) => {
                read_after_conflict(client, &path, &uid).await
            }
            other => other,
        };
        match result {
            Ok(result) => return result,
            Err(error) if error.is_not_found() => return WriteResult::Gone(uid),
            // Without the pod's name, the log folds this line into one for all pods.
            Err(error @ Error::Unreachable(_)) => tracing::warn!("{error}"),
            Err(error) => {
                tracing::warn!("pod {}: can't report its status: {error}", pod.full_name())
            }
        }
        WriteResult::Failed
    }

    async fn send_once(self, client: &Client, path: &str) -> Result<WriteResult, Error> {
        match self {
            Self::Patch { old, new } => {
                let (kind, patch) = patch::build(&old, &new);
                let stored: PodWithoutSpec = client
                    .patch(&format!("{path}/status"), kind, &patch)
                    .await?;
                Ok(WriteResult::Stored {
                    sent: new,
                    stored: stored.into_api_status(),
                })
            }
            Self::Delete { uid } => {
                let options = json!({
                    "gracePeriodSeconds": 0,
                    "preconditions": {"uid": uid.as_str()},
                });
                client.delete(path, &options).await?;
                Ok(WriteResult::Gone(uid))
            }
        }
    }
}

/// Finds out whether the pod has changed, or another pod has taken its name.
async fn read_after_conflict(client: &Client, path: &str, uid: &Uid) -> Result<WriteResult, Error> {
    let current = client.get::<PodWithoutSpec>(path).await?.into_api_status();
    Ok(if current.uid == *uid {
        WriteResult::Conflict(current)
    } else {
        WriteResult::Gone(uid.clone())
    })
}

/// The parts of the server's response that are worth decoding.
#[derive(Deserialize)]
struct PodWithoutSpec {
    metadata: Metadata,
    status: PodStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    uid: String,
    resource_version: String,
}

impl PodWithoutSpec {
    fn into_api_status(self) -> Arc<ApiStatus> {
        Arc::new(ApiStatus {
            uid: self.metadata.uid.into(),
            resource_version: self.metadata.resource_version,
            status: self.status,
        })
    }
}
