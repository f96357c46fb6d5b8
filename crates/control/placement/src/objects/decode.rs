//! Decodes a pod's JSON into what the scheduler keeps of it, and skips over the rest.
//!
//! Most fields are first borrowed as raw text. That text is looked up in an [`Interner`], so the
//! labels, requirements and constraints of a thousand replicas are decoded and stored once.

#![cfg_attr(
    not(test),
    deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)
)]

use std::borrow::Cow;
use std::rc::Rc;

use jiff::Timestamp;
use plimsoll_model::{Interned, Interner, Uid, items};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::pod::ControllerKind;
use super::{PodInfo, PodMeta, PodRequirements, SchedulingConstraints};

/// One version of a pod, as the API has sent it.
#[derive(Debug)]
pub struct DecodedPod {
    pub pod: Rc<PodInfo>,
    pub assignment: Assignment,
}

/// Whether a pod has a node.
#[derive(Debug)]
pub enum Assignment {
    /// The pod is bound to the node of this name.
    Bound(Box<str>),
    Unbound(UnboundState),
}

/// What the scheduler keeps of a pod only until the pod is bound.
#[derive(Debug)]
pub struct UnboundState {
    pub constraints: Interned<SchedulingConstraints>,
    /// In seconds since 1970.
    pub creation_time: i64,
    pub resource_version: Box<str>,
    pub nominated_node: Option<Box<str>>,
    pub condition: Option<Box<UnscheduledCondition>>,
}

/// A `PodScheduled` condition whose status is false.
#[derive(Clone, Debug, PartialEq)]
pub struct UnscheduledCondition {
    pub reason: Cow<'static, str>,
    pub message: Rc<str>,
}

/// Decodes pods. Only pods from the same decoder can be found to be equivalent.
#[derive(Default)]
pub struct PodDecoder {
    metas: Interner<PodMeta>,
    requirements: Interner<PodRequirements>,
    constraints: Interner<SchedulingConstraints>,
}

impl PodDecoder {
    pub fn decode(&mut self, json: &[u8]) -> serde_json::Result<DecodedPod> {
        let mut object: PodJson = serde_json::from_slice(json)?;
        // The token's volume has a random name, which would make every pod one of a kind.
        object.spec.volumes.retain(Volume::affects_scheduling);
        let assignment = if object.spec.node_name.is_empty() {
            Assignment::Unbound(self.unbound_state(&object)?)
        } else {
            Assignment::Bound(object.spec.node_name.as_ref().into())
        };
        let metadata = &object.metadata;
        let is_terminating = metadata.deletion_timestamp.is_some();
        let pod = PodInfo {
            uid: Uid::new(&metadata.uid),
            name: metadata.name.as_ref().into(),
            meta: self.meta(metadata)?,
            requirements: self.requirements(&object)?,
            start_time: object
                .status
                .start_time
                .map_or(i64::MAX, Timestamp::as_second),
            deletion_grace_period: is_terminating.then_some(metadata.deletion_grace_period_seconds),
        };
        Ok(DecodedPod {
            pod: Rc::new(pod),
            assignment,
        })
    }

    fn meta(&mut self, metadata: &Metadata) -> serde_json::Result<Interned<PodMeta>> {
        let controller = metadata
            .owner_references
            .iter()
            .find(|owner| owner.controller && ControllerKind::NAMES.contains(&&*owner.kind))
            .map(|owner| (&owner.kind, &owner.name));
        let fields = (&metadata.namespace, metadata.labels, controller);
        self.metas.get(&fields, PodMeta::new)
    }

    fn requirements(&mut self, pod: &PodJson) -> serde_json::Result<Interned<PodRequirements>> {
        let has_ephemeral_volume = pod.spec.volumes.iter().any(|it| it.ephemeral.is_some());
        let may_be_resized = pod.metadata.generation != 1;
        let statuses = pod.status.container_statuses.iter();
        let statuses = statuses.chain(&pod.status.init_container_statuses);
        let is_infeasible_resize = |condition: &PodCondition| {
            condition.kind == "PodResizePending" && condition.reason == "Infeasible"
        };
        let own_status = ContainerStatus {
            name: None,
            resources: pod.status.resources,
            allocated_resources: pod.status.allocated_resources,
        };
        let fields = RequirementFields {
            namespace: &pod.metadata.namespace,
            name: has_ephemeral_volume.then_some(&pod.metadata.name),
            spec: &pod.spec,
            statuses: statuses.filter(|_| may_be_resized).collect(),
            own_status: (may_be_resized && pod.spec.resources.is_some()).then_some(own_status),
            infeasible: pod.status.conditions.iter().any(is_infeasible_resize),
        };
        self.requirements.get(&fields, PodRequirements::new)
    }

    fn unbound_state(&mut self, pod: &PodJson) -> serde_json::Result<UnboundState> {
        let spec = &pod.spec;
        let containers = spec.init_containers.iter().chain(&spec.containers);
        let images: Vec<_> = containers.map(|container| &container.image).collect();
        let fields = ConstraintFields {
            scheduler_name: spec.scheduler_name,
            scheduling_gates: spec.scheduling_gates,
            node_selector: spec.node_selector,
            affinity: NodeAffinity {
                node_affinity: spec.affinity.node_affinity,
            },
            tolerations: spec.tolerations,
            topology_spread_constraints: spec.topology_spread_constraints,
            preemption_policy: spec.preemption_policy,
        };
        let mut conditions = pod.status.conditions.iter();
        let unscheduled = conditions.find(|it| it.kind == "PodScheduled" && it.status == "False");
        let nominated_node = pod.status.nominated_node_name.as_ref();
        Ok(UnboundState {
            constraints: self.constraints.get(
                &(fields, images, spec.unsupported_field()),
                SchedulingConstraints::new,
            )?,
            creation_time: pod
                .metadata
                .creation_timestamp
                .map_or(0, Timestamp::as_second),
            resource_version: pod.metadata.resource_version.as_ref().into(),
            nominated_node: (!nominated_node.is_empty()).then(|| nominated_node.into()),
            condition: unscheduled.map(|condition| {
                Box::new(UnscheduledCondition {
                    reason: condition.reason.to_string().into(),
                    message: condition.message.as_ref().into(),
                })
            }),
        })
    }
}

/// A field that is kept as text, and decoded only if no other pod has the same.
type Raw<'a> = Option<&'a RawValue>;

// The fields of a pod that are read. `Spec` is serialised again as part of `RequirementFields`, so
// the fields that don't belong there are skipped.
plimsoll_model::borrowed! {
    struct PodJson {
        metadata: Metadata<'a>,
        spec: Spec<'a>,
        status: Status<'a>,
    }
    struct Metadata {
        uid: Cow<'a, str>,
        name: Cow<'a, str>,
        namespace: Cow<'a, str>,
        resource_version: Cow<'a, str>,
        labels: Raw<'a>,
        owner_references: Vec<Owner<'a>>,;
        generation: i64,
        creation_timestamp: Option<Timestamp>,
        deletion_timestamp: Option<serde::de::IgnoredAny>,
        deletion_grace_period_seconds: i64,
    }
    struct Owner {
        kind: Cow<'a, str>,
        name: Cow<'a, str>,;
        controller: bool,
    }
    #[derive(Serialize)]
    struct Spec {
        containers: Vec<Container<'a>>,
        init_containers: Vec<Container<'a>>,
        volumes: Vec<Volume<'a>>,
        affinity: Affinity<'a>,
        overhead: Raw<'a>,
        resources: Raw<'a>,
        priority: Raw<'a>,
        #[serde(skip_serializing)] node_name: Cow<'a, str>,
        #[serde(skip_serializing)] scheduler_name: Raw<'a>,
        #[serde(skip_serializing)] scheduling_gates: Raw<'a>,
        #[serde(skip_serializing)] node_selector: Raw<'a>,
        #[serde(skip_serializing)] tolerations: Raw<'a>,
        #[serde(skip_serializing)] topology_spread_constraints: Raw<'a>,
        #[serde(skip_serializing)] preemption_policy: Raw<'a>,
        #[serde(skip_serializing)] resource_claims: Option<Vec<&'a RawValue>>,
        #[serde(skip_serializing)] scheduling_group: Raw<'a>,
        #[serde(skip_serializing)] workload_ref: Raw<'a>,
    }
    #[derive(Serialize)]
    struct Container {
        name: Raw<'a>,
        resources: Raw<'a>,
        ports: Raw<'a>,
        restart_policy: Raw<'a>,
        #[serde(skip_serializing)] image: Cow<'a, str>,
    }
    #[derive(Serialize)]
    struct Affinity {
        pod_affinity: Raw<'a>,
        pod_anti_affinity: Raw<'a>,
        #[serde(skip_serializing)] node_affinity: Raw<'a>,
    }
    #[derive(Serialize)]
    struct Volume {
        name: Raw<'a>,
        persistent_volume_claim: Raw<'a>,
        ephemeral: Raw<'a>,
        gce_persistent_disk: Raw<'a>,
        aws_elastic_block_store: Raw<'a>,
        iscsi: Raw<'a>,
        rbd: Raw<'a>,
    }
    struct Status {
        nominated_node_name: Cow<'a, str>,
        conditions: Vec<PodCondition<'a>>,
        container_statuses: Vec<ContainerStatus<'a>>,
        init_container_statuses: Vec<ContainerStatus<'a>>,
        resources: Raw<'a>,
        allocated_resources: Raw<'a>,;
        start_time: Option<Timestamp>,
    }
    struct PodCondition {
        #[serde(rename = "type")] kind: Cow<'a, str>,
        status: Cow<'a, str>,
        reason: Cow<'a, str>,
        message: Cow<'a, str>,
    }
    #[derive(Serialize)]
    struct ContainerStatus {
        name: Raw<'a>,
        resources: Raw<'a>,
        allocated_resources: Raw<'a>,
    }
}

impl Spec<'_> {
    /// `workloadRef` is what 1.35 has in place of `schedulingGroup`.
    fn unsupported_field(&self) -> Option<&'static str> {
        let fields = [
            (
                "spec.resourceClaims",
                !items(&self.resource_claims).is_empty(),
            ),
            ("spec.schedulingGroup", self.scheduling_group.is_some()),
            ("spec.workloadRef", self.workload_ref.is_some()),
        ];
        let mut fields = fields.into_iter();
        fields.find_map(|(path, is_set)| is_set.then_some(path))
    }
}

impl Volume<'_> {
    fn affects_scheduling(&self) -> bool {
        let disks = [
            self.gce_persistent_disk,
            self.aws_elastic_block_store,
            self.iscsi,
            self.rbd,
        ];
        self.persistent_volume_claim.is_some()
            || self.ephemeral.is_some()
            || disks.iter().any(Option::is_some)
    }
}

/// The borrowed form of [`super::requirements::RequirementFields`].
#[derive(Serialize)]
struct RequirementFields<'a> {
    namespace: &'a str,
    name: Option<&'a str>,
    spec: &'a Spec<'a>,
    statuses: Vec<&'a ContainerStatus<'a>>,
    own_status: Option<ContainerStatus<'a>>,
    infeasible: bool,
}

/// The part of a `PodSpec` that [`SchedulingConstraints`] keeps.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ConstraintFields<'a> {
    scheduler_name: Raw<'a>,
    scheduling_gates: Raw<'a>,
    node_selector: Raw<'a>,
    affinity: NodeAffinity<'a>,
    tolerations: Raw<'a>,
    topology_spread_constraints: Raw<'a>,
    preemption_policy: Raw<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct NodeAffinity<'a> {
    node_affinity: Raw<'a>,
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn decode(decoder: &mut PodDecoder, pod: Value) -> Rc<PodInfo> {
        decoder.decode(pod.to_string().as_bytes()).unwrap().pod
    }

    #[test]
    fn replicas_share_all_but_their_names() {
        let mut decoder = PodDecoder::default();
        let [a, b] = ["a", "b"].map(|name| {
            let main = json!({"name": "main", "volumeMounts": [{"name": name}]});
            let spec = json!({"containers": [main], "volumes": [{"name": name, "projected": {}}]});
            let metadata = json!({"name": name, "labels": {"app": "web"}});
            decode(&mut decoder, json!({"metadata": metadata, "spec": spec}))
        });
        assert!(a.is_equivalent(&b));
        assert_eq!(a.requirements.non_zero_requests.cpu, 100);
        assert_eq!(a.requirements.non_zero_requests.memory, 200 << 20);
        assert_eq!(a.requirements.demand.requests.cpu, 0);
    }

    #[test]
    fn a_pod_in_a_resize_holds_the_larger_size_unless_it_can_never_have_it() {
        let held_cpu = |wanted, reason| {
            let main = |cpu| json!([{"name": "main", "resources": {"requests": {"cpu": cpu}}}]);
            let conditions = json!([{"type": "PodResizePending", "reason": reason}]);
            let pod = json!({
                "metadata": {"generation": 2},
                "spec": {"containers": main(wanted)},
                "status": {"containerStatuses": main("2"), "conditions": conditions},
            });
            let pod = decode(&mut PodDecoder::default(), pod);
            pod.requirements.demand.requests.cpu
        };
        assert_eq!(held_cpu("1", ""), 2000);
        assert_eq!(held_cpu("3", "Deferred"), 3000);
        assert_eq!(held_cpu("3", "Infeasible"), 2000);
    }

    #[test]
    fn so_does_a_pod_whose_own_resources_are_resized() {
        let held_cpu = |wanted, allocated, reason| {
            let requests = |cpu| json!({"requests": {"cpu": cpu}});
            let pod = json!({
                "metadata": {"generation": 2},
                "spec": {"containers": [], "resources": requests(wanted)},
                "status": {
                    "resources": requests("2"),
                    "allocatedResources": {"cpu": allocated},
                    "conditions": [{"type": "PodResizePending", "reason": reason}],
                },
            });
            let pod = decode(&mut PodDecoder::default(), pod);
            pod.requirements.demand.requests.cpu
        };
        assert_eq!(held_cpu("1", "1", ""), 2000);
        assert_eq!(held_cpu("1", "4", "Deferred"), 4000);
        assert_eq!(held_cpu("3", "2", "Deferred"), 3000);
        assert_eq!(held_cpu("3", "2", "Infeasible"), 2000);
    }
}
