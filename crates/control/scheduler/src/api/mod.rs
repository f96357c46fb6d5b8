//! The scheduler's writes to the API server. Each names the UID or the resource version that it was
//! decided on, so a write that arrives late does no harm.

mod events;
mod reference;
mod retry;

use jiff::Timestamp;
use plimsoll_api::{Client, Error, Patch, escape};
use plimsoll_base::Limiter;
use plimsoll_model::storage::SELECTED_NODE;
use plimsoll_placement::VolumeBinding;
use plimsoll_placement::objects::{PodInfo, UnscheduledCondition};
use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use self::events::EventWriter;
pub(crate) use self::events::{EventKind, PodEvent};
use self::reference::Reference;
use self::retry::with_retries;
pub(crate) use self::retry::{is_transient, may_have_succeeded};

pub(crate) struct ApiWriter {
    client: Client,
    pub events: EventWriter,
}

/// What a pod's status is to say about why the pod has no node.
pub(crate) struct StatusUpdate {
    /// The version of the pod that the update is for.
    pub resource_version: Box<str>,
    pub condition: UnscheduledCondition,
    pub nominated_node: Option<Box<str>>,
    /// Whether `PodScheduled` turns false with this update.
    pub is_transition: bool,
}

#[derive(Serialize)]
struct Binding<'a> {
    metadata: Reference<'a>,
    target: Reference<'a>,
}

impl ApiWriter {
    pub fn new(client: &Client, event_limiter: Limiter) -> Self {
        Self {
            client: client.clone(),
            events: EventWriter::new(client, event_limiter),
        }
    }

    pub async fn bind(&self, pod: &PodInfo, node: &str) -> Result<(), Error> {
        let binding = Binding {
            metadata: Reference {
                name: &pod.name,
                uid: pod.uid.as_str(),
                ..Reference::default()
            },
            target: Reference {
                kind: "Node",
                name: node,
                ..Reference::default()
            },
        };
        let path = pod_path(pod, "/binding");
        self.client.post::<IgnoredAny>(&path, &binding).await?;
        Ok(())
    }

    /// Points a volume at its claim or, if a volume is to be provisioned, puts the node's name on
    /// the claim. The volume controller or the provisioner does the rest.
    pub async fn bind_volume(&self, binding: &VolumeBinding, node: &str) -> Result<(), Error> {
        let Some(version) = &binding.resource_version else {
            return Ok(());
        };
        let mut patch = json!({"metadata": {"resourceVersion": version}});
        let annotations = &mut patch["metadata"]["annotations"];
        let path = if let Some(volume) = &binding.volume {
            annotations["pv.kubernetes.io/bound-by-controller"] = json!("yes");
            patch["spec"]["claimRef"] = json!(Reference {
                api_version: "v1",
                kind: "PersistentVolumeClaim",
                namespace: &binding.namespace,
                name: &binding.claim,
                uid: &binding.claim_uid,
            });
            format!("/api/v1/persistentvolumes/{}", escape(volume))
        } else {
            annotations[SELECTED_NODE] = json!(node);
            let namespace = escape(&binding.namespace);
            let claim = escape(&binding.claim);
            format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims/{claim}")
        };
        self.client
            .patch::<IgnoredAny>(&path, Patch::Merge, &patch)
            .await?;
        Ok(())
    }

    /// Sets `PodScheduled` to false. This meets a conflict if the pod has changed, since it might
    /// have been bound.
    pub async fn set_unscheduled(&self, pod: &PodInfo, update: &StatusUpdate) -> Result<(), Error> {
        let mut condition = json!({
            "type": "PodScheduled",
            "status": "False",
            "reason": update.condition.reason,
            "message": update.condition.message,
        });
        if update.is_transition {
            condition["lastTransitionTime"] = json!(format!("{:.0}", Timestamp::now()));
        }
        let patch = json!({
            "metadata": {"resourceVersion": update.resource_version},
            "status": {"conditions": [condition], "nominatedNodeName": update.nominated_node},
        });
        self.patch_status(pod, &patch).await
    }

    /// Gives a victim the condition `DisruptionTarget`, deletes it, and records an event.
    pub async fn preempt(
        &self,
        scheduler_name: &str,
        victim: &PodInfo,
        preemptor: &PodInfo,
        node: &str,
    ) -> Result<(), Error> {
        let condition = json!({
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "PreemptionByScheduler",
            "message": format!("{scheduler_name}: preempting to accommodate a higher priority pod"),
            "lastTransitionTime": format!("{:.0}", Timestamp::now()),
        });
        let uid = victim.uid.as_str();
        let patch = json!({"metadata": {"uid": uid}, "status": {"conditions": [condition]}});
        with_retries(async || self.patch_status(victim, &patch).await).await?;

        let path = pod_path(victim, "");
        let options = json!({"preconditions": {"uid": uid}});
        with_retries(async || self.client.delete(&path, &options).await).await?;

        let event = PodEvent {
            scheduler_name,
            pod: victim,
            time: Timestamp::now(),
            message: &format!("Preempted by pod {} on node {node}", preemptor.uid),
        };
        self.events.record(EventKind::PREEMPTED, event).await;
        Ok(())
    }

    async fn patch_status(&self, pod: &PodInfo, patch: &Value) -> Result<(), Error> {
        let path = pod_path(pod, "/status");
        self.client
            .patch::<IgnoredAny>(&path, Patch::Strategic, patch)
            .await?;
        Ok(())
    }
}

fn pod_path(pod: &PodInfo, subresource: &str) -> String {
    let namespace = escape(pod.namespace());
    format!(
        "/api/v1/namespaces/{namespace}/pods/{}{subresource}",
        escape(&pod.name)
    )
}
