//! From a pod's JSON to what the scheduler keeps of it, skipping over the rest.

#![cfg_attr(
    not(test),
    deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)
)]

use std::borrow::Cow;
use std::rc::Rc;

use jiff::Timestamp;
use plimsoll_model::Uid;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::pod::{Footprint, Kin};
use crate::{Pod, Wishes};
use plimsoll_model::Interned;
use plimsoll_model::Interner;

/// One version of a pod.
#[derive(Debug)]
pub struct Sighting {
    pub pod: Rc<Pod>,
    pub standing: Standing,
}

#[derive(Debug)]
pub enum Standing {
    Bound(Box<str>),
    Unbound(Unbound),
}

#[derive(Debug)]
pub struct Unbound {
    pub wishes: Interned<Wishes>,
    pub created: i64,
    pub version: Box<str>,
    pub nominated: Option<Box<str>>,
    /// `PodScheduled`, if it is false.
    pub condition: Option<Box<Condition>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub reason: Cow<'static, str>,
    pub message: Rc<str>,
}

#[derive(Default)]
pub struct Reader {
    kins: Interner<Kin>,
    footprints: Interner<Footprint>,
    wishes: Interner<Wishes>,
}

impl Reader {
    pub fn pod(&mut self, json: &[u8]) -> serde_json::Result<Sighting> {
        let Object {
            metadata,
            mut spec,
            status,
        } = serde_json::from_slice(json)?;
        let standing = match spec.node_name.is_empty() {
            true => Standing::Unbound(self.unbound(&metadata, &spec, &status)?),
            false => Standing::Bound(spec.node_name.as_ref().into()),
        };
        let spreads = |owner: &&Owner| {
            owner.controller
                && ["ReplicaSet", "StatefulSet", "ReplicationController"].contains(&&*owner.kind)
        };
        let owner = metadata
            .owner_references
            .iter()
            .find(spreads)
            .map(|owner| (&owner.kind, &owner.name));
        // The token's volume has a random name, which would make every pod one of a kind.
        spec.volumes.retain(Volume::matters);
        let statuses = status
            .container_statuses
            .iter()
            .chain(&status.init_container_statuses);
        let footprint = FootprintSource {
            namespace: &metadata.namespace,
            name: spec
                .volumes
                .iter()
                .any(|volume| volume.ephemeral.is_some())
                .then_some(&metadata.name),
            spec: &spec,
            statuses: statuses.filter(|_| metadata.generation != 1).collect(),
            infeasible: status
                .conditions
                .iter()
                .any(|it| it.kind == "PodResizePending" && it.reason == "Infeasible"),
        };
        let pod = Pod {
            uid: Uid::new(&metadata.uid),
            name: metadata.name.as_ref().into(),
            kin: self
                .kins
                .get(&(&metadata.namespace, metadata.labels, owner), Kin::new)?,
            footprint: self.footprints.get(&footprint, Footprint::new)?,
            started: status.start_time.map_or(i64::MAX, Timestamp::as_second),
            grace: metadata
                .deletion_timestamp
                .map(|_| metadata.deletion_grace_period_seconds),
        };
        Ok(Sighting {
            pod: Rc::new(pod),
            standing,
        })
    }

    fn unbound(
        &mut self,
        metadata: &Metadata,
        spec: &Spec,
        status: &Status,
    ) -> serde_json::Result<Unbound> {
        let images: Vec<_> = spec
            .init_containers
            .iter()
            .chain(&spec.containers)
            .map(|it| &it.image)
            .collect();
        let wishes = WishesSource {
            scheduler_name: spec.scheduler_name,
            scheduling_gates: spec.scheduling_gates,
            node_selector: spec.node_selector,
            affinity: NodeAffinity {
                node_affinity: spec.affinity.node_affinity,
            },
            tolerations: spec.tolerations,
            topology_spread_constraints: spec.topology_spread_constraints,
            preemption_policy: spec.preemption_policy,
            resource_claims: spec.resource_claims,
        };
        let condition = status
            .conditions
            .iter()
            .find(|it| it.kind == "PodScheduled" && it.status == "False");
        Ok(Unbound {
            wishes: self.wishes.get(&(wishes, images), Wishes::new)?,
            created: metadata.creation_timestamp.map_or(0, Timestamp::as_second),
            version: metadata.resource_version.as_ref().into(),
            nominated: Some(status.nominated_node_name.as_ref())
                .filter(|name| !name.is_empty())
                .map(Into::into),
            condition: condition.map(|it| {
                Condition {
                    reason: it.reason.to_string().into(),
                    message: it.message.as_ref().into(),
                }
                .into()
            }),
        })
    }
}

type Raw<'a> = Option<&'a RawValue>;

// What is serialised of a spec is what its footprint is made from.
plimsoll_model::borrowed! {
    struct Object {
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
        #[serde(skip_serializing)] resource_claims: Raw<'a>,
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
        init_container_statuses: Vec<ContainerStatus<'a>>,;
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

impl Volume<'_> {
    fn matters(&self) -> bool {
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

#[derive(Serialize)]
struct FootprintSource<'a> {
    namespace: &'a str,
    name: Option<&'a str>,
    spec: &'a Spec<'a>,
    statuses: Vec<&'a ContainerStatus<'a>>,
    infeasible: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct WishesSource<'a> {
    scheduler_name: Raw<'a>,
    scheduling_gates: Raw<'a>,
    node_selector: Raw<'a>,
    affinity: NodeAffinity<'a>,
    tolerations: Raw<'a>,
    topology_spread_constraints: Raw<'a>,
    preemption_policy: Raw<'a>,
    resource_claims: Raw<'a>,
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

    fn read(reader: &mut Reader, pod: Value) -> Rc<Pod> {
        reader.pod(pod.to_string().as_bytes()).unwrap().pod
    }

    #[test]
    fn replicas_share_all_but_their_names() {
        let mut reader = Reader::default();
        let [a, b] = ["a", "b"].map(|name| {
            let main = json!({"name": "main", "volumeMounts": [{"name": name}]});
            let spec = json!({"containers": [main], "volumes": [{"name": name, "projected": {}}]});
            read(
                &mut reader,
                json!({"metadata": {"name": name, "labels": {"app": "web"}}, "spec": spec}),
            )
        });
        assert!(a.is_like(&b));
        assert_eq!(
            (a.footprint.weight, a.footprint.demand.requests.cpu),
            ([100, 200 << 20], 0)
        );
    }

    #[test]
    fn a_pod_in_a_resize_holds_the_larger_size_unless_it_can_never_have_it() {
        let held = |wanted, reason| {
            let main = |cpu| json!([{"name": "main", "resources": {"requests": {"cpu": cpu}}}]);
            let conditions = json!([{"type": "PodResizePending", "reason": reason}]);
            let status = json!({"containerStatuses": main("2"), "conditions": conditions});
            let pod = json!({"metadata": {"generation": 2}, "spec": {"containers": main(wanted)}, "status": status});
            read(&mut Reader::default(), pod)
                .footprint
                .demand
                .requests
                .cpu
        };
        assert_eq!(
            [
                held("1", ""),
                held("3", "Deferred"),
                held("3", "Infeasible")
            ],
            [2000, 3000, 2000]
        );
    }
}
