//! What the controllers need to know of a pod. Pods are most of a cluster, so their text isn't
//! kept.

#![deny(clippy::arithmetic_side_effects)]

use std::borrow::Cow;
use std::collections::HashSet;

use k8s_openapi::api::core::v1::{NodeAffinity, PodSpec, ResourceRequirements};
use plimsoll_model::requests::ResourceList;
use plimsoll_model::{Interned, Interner, PodPhase, items};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::views::Time;
use crate::views::pod::PodStatus;

/// The fields of a pod that any controller reads.
#[derive(Default)]
pub struct PodSummary {
    /// Empty until the pod is bound.
    pub node_name: Box<str>,
    /// Its node, or else the one node that its affinity names, as a DaemonSet's pod's does.
    pub target_node: Box<str>,
    pub phase: PodPhase,
    pub is_ready: bool,
    /// When `is_ready` last changed.
    pub ready_transition_time: Time,
    pub start_time: Option<Time>,
    /// Whether any container has started. A failed pod without one was rejected by its node.
    pub has_run: bool,
    /// The sum over all its containers.
    pub restart_count: i64,
    pub max_restarts: MaxRestarts,
    pub ips: Vec<String>,
    pub hostname: Box<str>,
    pub subdomain: Box<str>,
    /// The PersistentVolumeClaims that its volumes name.
    pub claim_names: Vec<String>,
    /// The names of its generic ephemeral volumes, whose claims are made for the pod.
    pub ephemeral_volumes: Vec<String>,
    /// Since when it has had a `DisruptionTarget` condition that its node didn't set.
    pub disruption_target_since: Option<Time>,
    pub annotations: PodAnnotations,
    /// A part of its spec, which its replicas share: the fields that [`Spec`] serializes.
    pub spec: Interned<PodSpec>,
    /// The resources that its containers have now. They differ from `spec` during a resize.
    pub container_resources: Interned<Vec<ContainerResources>>,
    /// Its node will never grant the resources that `spec` asks for.
    pub is_resize_infeasible: bool,
    pub is_best_effort: bool,
    /// The JSON of its status, once it has terminated.
    terminal_status: Box<str>,
}

/// The highest restart counts among a pod's containers. Fields compare in their order. Other init
/// containers than sidecars don't count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct MaxRestarts {
    regular: i32,
    sidecar: i32,
}

/// The resources in a container's status.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerResources {
    pub name: String,
    pub resources: Option<ResourceRequirements>,
    pub allocated_resources: Option<ResourceList>,
}

/// The annotations that controllers read. One that holds no number reads as absent.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct PodAnnotations {
    #[serde(rename = "controller.kubernetes.io/pod-deletion-cost")]
    #[serde(deserialize_with = "number_in_text")]
    pub deletion_cost: Option<i32>,
    #[serde(rename = "batch.kubernetes.io/job-completion-index")]
    #[serde(deserialize_with = "number_in_text")]
    pub completion_index: Option<i32>,
    #[serde(rename = "batch.kubernetes.io/job-index-failure-count")]
    #[serde(deserialize_with = "number_in_text")]
    pub index_failure_count: Option<i32>,
    #[serde(rename = "batch.kubernetes.io/job-index-ignored-failure-count")]
    #[serde(deserialize_with = "number_in_text")]
    pub index_ignored_failure_count: Option<i32>,
}

fn number_in_text<'de, D: serde::Deserializer<'de>>(text: D) -> Result<Option<i32>, D::Error> {
    Ok(String::deserialize(text)?.parse().ok())
}

/// Holds the parts of summaries that replicas share.
#[derive(Default)]
pub(super) struct PodInterners {
    specs: Interner<PodSpec>,
    container_resources: Interner<Vec<ContainerResources>>,
}

impl PodInterners {
    pub fn sweep(&mut self) {
        self.specs.sweep();
        self.container_resources.sweep();
    }
}

impl PodSummary {
    /// Whether it has been Ready for more than `min_ready_seconds`.
    pub fn is_available(&self, min_ready_seconds: i64, now: Time) -> bool {
        let has_waited = self.ready_transition_time.plus_seconds(min_ready_seconds) < now;
        self.is_ready && (min_ready_seconds == 0 || has_waited)
    }

    /// The status of a pod that has terminated. Any other pod's is empty.
    pub fn terminal_status(&self) -> PodStatus {
        serde_json::from_str(&self.terminal_status).unwrap_or_default()
    }

    /// The arguments are the JSON of those parts of a pod.
    pub(super) fn decode(
        annotations: &str,
        spec: &str,
        status_text: &str,
        interners: &mut PodInterners,
    ) -> serde_json::Result<Self> {
        let spec: Spec = serde_json::from_str(spec)?;
        let status: Status = serde_json::from_str(status_text)?;
        let ready = status.condition("Ready");
        let disruption = status.condition("DisruptionTarget").filter(|condition| {
            condition.status == "True" && condition.reason != "TerminationByKubelet"
        });
        let resize_pending = status.condition("PodResizePending");
        let with_resources: Vec<_> = status
            .containers()
            .filter(|container| container.resources.is_some())
            .collect();
        let has_container_id = status.containers().any(|container| container.id.is_some());
        let terminal_status = if status.phase.is_terminal() {
            status_text
        } else {
            ""
        };
        Ok(Self {
            node_name: spec.node_name.as_ref().into(),
            target_node: spec.target_node().unwrap_or_default(),
            phase: status.phase,
            is_ready: ready.is_some_and(|ready| ready.status == "True"),
            ready_transition_time: ready.map(Condition::transition_time).unwrap_or_default(),
            start_time: status.start_time,
            has_run: status.phase == PodPhase::Running || has_container_id,
            restart_count: status.containers().map(|it| i64::from(it.restarts())).sum(),
            max_restarts: status.max_restarts(&spec),
            ips: status
                .ips
                .iter()
                .map(|entry| entry.ip.to_string())
                .collect(),
            hostname: spec.hostname.as_ref().into(),
            subdomain: spec.subdomain.as_ref().into(),
            claim_names: spec.claim_names(),
            ephemeral_volumes: spec.ephemeral_volumes(),
            disruption_target_since: disruption.map(Condition::transition_time),
            annotations: serde_json::from_str(annotations)?,
            spec: interners.specs.get(&spec, |spec| spec)?,
            container_resources: interners
                .container_resources
                .get(&with_resources, |all| all)?,
            is_resize_infeasible: resize_pending.is_some_and(|it| it.reason == "Infeasible"),
            is_best_effort: status.qos_class == "BestEffort",
            terminal_status: terminal_status.into(),
        })
    }
}

/// A field that is copied into a shared part without being parsed.
type Raw<'a> = Option<&'a RawValue>;

plimsoll_model::borrowed! {
    /// The fields that it serializes become [`PodSummary::spec`].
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
        #[serde(skip_serializing)]
        node_name: Cow<'a, str>,
        #[serde(skip_serializing)]
        hostname: Cow<'a, str>,
        #[serde(skip_serializing)]
        subdomain: Cow<'a, str>,
        #[serde(skip_serializing)]
        volumes: Vec<Volume<'a>>,
    }

    #[derive(Serialize)]
    struct Container {
        name: Cow<'a, str>,
        resources: Raw<'a>,
        ports: Raw<'a>,
        restart_policy: Option<Cow<'a, str>>,
    }

    #[derive(Serialize)]
    struct Affinity {
        pod_affinity: Raw<'a>,
        pod_anti_affinity: Raw<'a>,
        #[serde(skip_serializing)]
        node_affinity: Raw<'a>,
    }

    struct Volume {
        name: Cow<'a, str>,
        persistent_volume_claim: Option<ClaimSource<'a>>,
        ephemeral: Raw<'a>,
    }

    struct ClaimSource {
        claim_name: Cow<'a, str>,
    }

    struct Status {
        conditions: Vec<Condition<'a>>,
        container_statuses: Vec<ContainerStatus<'a>>,
        init_container_statuses: Vec<ContainerStatus<'a>>,
        qos_class: Cow<'a, str>,
        #[serde(rename = "podIPs")]
        ips: Vec<PodIp<'a>>,
        ;
        phase: PodPhase,
        start_time: Option<Time>,
    }

    struct Condition {
        r#type: Cow<'a, str>,
        status: Cow<'a, str>,
        reason: Cow<'a, str>,
        ;
        last_transition_time: Option<Time>,
    }

    /// The fields that it serializes become a [`ContainerResources`].
    #[derive(Serialize)]
    struct ContainerStatus {
        name: Cow<'a, str>,
        resources: Raw<'a>,
        allocated_resources: Raw<'a>,
        #[serde(rename = "containerID", skip_serializing)]
        id: Raw<'a>,
        #[serde(skip_serializing)]
        restart_count: Raw<'a>,
    }

    struct PodIp {
        ip: Cow<'a, str>,
    }
}

impl Spec<'_> {
    fn target_node(&self) -> Option<Box<str>> {
        if !self.node_name.is_empty() {
            return Some(self.node_name.as_ref().into());
        }
        let affinity = self.affinity.node_affinity?;
        let affinity: NodeAffinity = serde_json::from_str(affinity.get()).ok()?;
        let required = affinity.required_during_scheduling_ignored_during_execution?;
        let terms = required.node_selector_terms.iter();
        let by_name = terms
            .flat_map(|term| items(&term.match_fields))
            .find(|rule| rule.key == "metadata.name" && rule.operator == "In")?;
        match items(&by_name.values) {
            [name] => Some(name.as_str().into()),
            _ => None,
        }
    }

    fn claim_names(&self) -> Vec<String> {
        let volumes = self.volumes.iter();
        let claims = volumes.filter_map(|volume| volume.persistent_volume_claim.as_ref());
        claims.map(|claim| claim.claim_name.to_string()).collect()
    }

    fn ephemeral_volumes(&self) -> Vec<String> {
        let volumes = self.volumes.iter();
        let ephemeral = volumes.filter(|volume| volume.ephemeral.is_some());
        ephemeral.map(|volume| volume.name.to_string()).collect()
    }
}

impl<'a> Status<'a> {
    fn condition(&self, r#type: &str) -> Option<&Condition<'a>> {
        let mut conditions = self.conditions.iter();
        conditions.find(|condition| condition.r#type == r#type)
    }

    fn containers(&self) -> impl Iterator<Item = &ContainerStatus<'a>> {
        let regular = self.container_statuses.iter();
        regular.chain(&self.init_container_statuses)
    }

    fn max_restarts(&self, spec: &Spec) -> MaxRestarts {
        let sidecar_names: HashSet<_> = spec
            .init_containers
            .iter()
            .filter(|container| container.restart_policy.as_deref() == Some("Always"))
            .map(|container| &*container.name)
            .collect();
        let regular = self.container_statuses.iter();
        let sidecars = self.init_container_statuses.iter();
        let sidecars = sidecars.filter(|status| sidecar_names.contains(&*status.name));
        MaxRestarts {
            regular: regular.map(ContainerStatus::restarts).fold(0, i32::max),
            sidecar: sidecars.map(ContainerStatus::restarts).fold(0, i32::max),
        }
    }
}

impl Condition<'_> {
    fn transition_time(&self) -> Time {
        self.last_transition_time.unwrap_or_default()
    }
}

impl ContainerStatus<'_> {
    fn restarts(&self) -> i32 {
        let count = self
            .restart_count
            .and_then(|it| it.get().parse::<i32>().ok());
        count.unwrap_or_default()
    }
}
