//! What the controllers need to know of a pod. Pods are most of a cluster, so their text isn't
//! kept.

#![deny(clippy::arithmetic_side_effects)]

use std::borrow::Cow;

use k8s_openapi::api::core::v1::{PodSpec, ResourceRequirements};
use plimsoll_model::requests::ResourceList;
use plimsoll_model::{Interned, Interner};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::Json;
use super::time::Time;

/// In the order in which a set gives its pods up.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    #[serde(other)]
    Unknown,
}

impl Phase {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

#[derive(Default)]
pub struct Pod {
    pub node: Box<str>,
    /// Its node, or else the one node that its affinity names.
    pub target: Box<str>,
    pub phase: Phase,
    pub is_ready: bool,
    /// When `is_ready` last changed.
    pub ready_since: i64,
    pub started: Option<i64>,
    /// Whether any container has started. A failed pod without one was rejected by its node.
    pub has_run: bool,
    pub restarts: i64,
    pub ips: Vec<String>,
    pub hostname: Box<str>,
    pub subdomain: Box<str>,
    /// The names of claims, and of the volumes whose claims are made for the pod.
    pub claims: Vec<String>,
    pub ephemeral: Vec<String>,
    /// Since when someone other than its node has meant to delete it.
    pub disrupted_since: Option<i64>,
    pub notes: Notes,
    /// Its containers' names, resources and ports, and what says where it may be.
    pub shape: Interned<PodSpec>,
    /// What its containers have at present, which differs from `shape` during a resize.
    pub in_force: Interned<Vec<ContainerResources>>,
    /// Its node will never grant the resources that `shape` asks for.
    pub is_resize_infeasible: bool,
    pub is_best_effort: bool,
    /// The status of a pod that has ended, as text.
    ending: Box<str>,
}

/// From a container's status.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ContainerResources {
    pub name: String,
    pub resources: Option<ResourceRequirements>,
    pub allocated: Option<ResourceList>,
}

/// The parts that replicas share.
#[derive(Default)]
pub(super) struct PodParts {
    shapes: Interner<PodSpec>,
    in_force: Interner<Vec<ContainerResources>>,
}

impl PodParts {
    pub fn sweep(&mut self) {
        self.shapes.sweep();
        self.in_force.sweep();
    }
}

/// Annotations that hold numbers.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Notes {
    #[serde(
        rename = "controller.kubernetes.io/pod-deletion-cost",
        deserialize_with = "number"
    )]
    pub deletion_cost: Option<i32>,
    #[serde(
        rename = "batch.kubernetes.io/job-completion-index",
        deserialize_with = "number"
    )]
    pub index: Option<i32>,
    #[serde(
        rename = "batch.kubernetes.io/job-index-failure-count",
        deserialize_with = "number"
    )]
    pub index_failures: Option<i32>,
    #[serde(
        rename = "batch.kubernetes.io/job-index-ignored-failure-count",
        deserialize_with = "number"
    )]
    pub index_ignored_failures: Option<i32>,
}

fn number<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<i32>, D::Error> {
    Ok(String::deserialize(deserializer)?.parse().ok())
}

impl Pod {
    pub fn is_available(&self, min_ready: i64, now: i64) -> bool {
        self.is_ready && (min_ready == 0 || self.ready_since.saturating_add(min_ready) < now)
    }

    /// Null unless it has ended.
    pub fn ending(&self) -> Value {
        serde_json::from_slice(self.ending.as_bytes()).unwrap_or_default()
    }

    pub(super) fn decode(
        annotations: Option<&RawValue>,
        spec: &[u8],
        status_text: &[u8],
        shared: &mut PodParts,
    ) -> serde_json::Result<Self> {
        let (spec, status): (Spec, Status) = (
            serde_json::from_slice(spec)?,
            serde_json::from_slice(status_text)?,
        );
        let condition = |kind| {
            status
                .conditions
                .iter()
                .find(|condition| condition.r#type == kind)
        };
        let since = |condition: &Condition| condition.last_transition_time.map_or(0, |time| time.0);
        let containers = || {
            status
                .container_statuses
                .iter()
                .chain(&status.init_container_statuses)
        };
        let named = || {
            let affinity: Value =
                serde_json::from_slice(spec.affinity.node_affinity?.get().as_bytes()).ok()?;
            let terms =
                affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
                    .items();
            let mut rules = terms.iter().flat_map(|term| term["matchFields"].items());
            match rules.find(|rule| rule["key"] == "metadata.name" && rule["operator"] == "In")?
                ["values"]
                .items()
            {
                [name] => Some(name.text().into()),
                _ => None,
            }
        };
        let volumes = || spec.volumes.iter();
        let in_force: Vec<_> = containers()
            .filter(|container| container.resources.is_some())
            .collect();
        Ok(Self {
            node: spec.node_name.as_ref().into(),
            target: if spec.node_name.is_empty() {
                named().unwrap_or_default()
            } else {
                spec.node_name.as_ref().into()
            },
            phase: status.phase,
            is_ready: condition("Ready").is_some_and(|ready| ready.status == "True"),
            ready_since: condition("Ready").map_or(0, since),
            started: status.start_time.map(|time| time.0),
            has_run: status.phase == Phase::Running
                || containers().any(|container| container.id.is_some()),
            restarts: containers().map(ContainerStatus::restarts).sum(),
            ips: status
                .ips
                .iter()
                .map(|entry| entry.ip.to_string())
                .collect(),
            hostname: spec.hostname.as_ref().into(),
            subdomain: spec.subdomain.as_ref().into(),
            claims: volumes()
                .filter_map(|it| Some(it.persistent_volume_claim.as_ref()?.claim_name.to_string()))
                .collect(),
            ephemeral: volumes()
                .filter(|it| it.ephemeral.is_some())
                .map(|it| it.name.to_string())
                .collect(),
            disrupted_since: condition("DisruptionTarget")
                .filter(|it| it.status == "True" && it.reason != "TerminationByKubelet")
                .map(since),
            notes: serde_json::from_slice(annotations.map_or("{}", RawValue::get).as_bytes())?,
            shape: shared.shapes.get(&spec, |shape| shape)?,
            in_force: shared.in_force.get(&in_force, |in_force| in_force)?,
            is_resize_infeasible: condition("PodResizePending")
                .is_some_and(|it| it.reason == "Infeasible"),
            is_best_effort: status.qos_class == "BestEffort",
            ending: if status.phase.has_ended() {
                String::from_utf8_lossy(status_text).into()
            } else {
                "".into()
            },
        })
    }
}

type Raw<'a> = Option<&'a RawValue>;

impl ContainerStatus<'_> {
    fn restarts(&self) -> i64 {
        self.restart_count
            .and_then(|count| count.get().parse::<i32>().ok())
            .unwrap_or_default()
            .into()
    }
}

// What is serialised of a spec is its shape, and of a container's status its `ContainerResources`.
plimsoll_model::borrowed! {
    #[derive(Serialize)]
    struct Spec {
        containers: Vec<Container<'a>>,
        init_containers: Vec<Container<'a>>,
        affinity: Affinity<'a>,
        overhead: Raw<'a>,
        resources: Raw<'a>,
        tolerations: Raw<'a>,
        priority_class_name: Raw<'a>,
        active_deadline_seconds: Raw<'a>,
        topology_spread_constraints: Raw<'a>,
        #[serde(skip_serializing)] node_name: Cow<'a, str>,
        #[serde(skip_serializing)] hostname: Cow<'a, str>,
        #[serde(skip_serializing)] subdomain: Cow<'a, str>,
        #[serde(skip_serializing)] volumes: Vec<Volume<'a>>,
    }
    #[derive(Serialize)]
    struct Container { name: Raw<'a>, resources: Raw<'a>, ports: Raw<'a>, restart_policy: Raw<'a>, }
    #[derive(Serialize)]
    struct Affinity { pod_affinity: Raw<'a>, pod_anti_affinity: Raw<'a>, #[serde(skip_serializing)] node_affinity: Raw<'a>, }
    struct Volume { name: Cow<'a, str>, persistent_volume_claim: Option<ClaimUse<'a>>, ephemeral: Raw<'a>, }
    struct ClaimUse { claim_name: Cow<'a, str>, }
    struct Status {
        conditions: Vec<Condition<'a>>,
        container_statuses: Vec<ContainerStatus<'a>>,
        init_container_statuses: Vec<ContainerStatus<'a>>,
        qos_class: Cow<'a, str>,
        #[serde(rename = "podIPs")] ips: Vec<Address<'a>>,;
        phase: Phase,
        start_time: Option<Time>,
    }
    struct Condition { r#type: Cow<'a, str>, status: Cow<'a, str>, reason: Cow<'a, str>,; last_transition_time: Option<Time>, }
    #[derive(Serialize)]
    struct ContainerStatus {
        name: Cow<'a, str>,
        resources: Raw<'a>,
        #[serde(rename(serialize = "allocated"))] allocated_resources: Raw<'a>,
        #[serde(rename = "containerID", skip_serializing)] id: Raw<'a>,
        #[serde(skip_serializing)] restart_count: Raw<'a>,
    }
    struct Address { ip: Cow<'a, str>, }
}
