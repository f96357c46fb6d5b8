//! What a pod takes from its node, and what it demands of the pods near it. Both still count after
//! the pod is bound.

use std::collections::{BTreeMap, HashMap};

use k8s_openapi::api::core::v1::{
    Container, PodAffinityTerm, PodSpec, ResourceRequirements, Volume, WeightedPodAffinityTerm,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use plimsoll_model::fit::PodDemand;
use plimsoll_model::requests::{ResourceList, pod_requests};
use plimsoll_model::{Resources, items};
use plimsoll_topology::ExclusiveRequest;
use serde::Deserialize;

use super::AffinityTerm;

/// What scoring assumes that a container uses if it has no request.
const DEFAULT_REQUESTS: [(&str, &str); 2] = [("cpu", "100m"), ("memory", "200Mi")];

#[derive(Debug)]
pub(crate) struct PodRequirements {
    pub namespace: String,
    pub demand: PodDemand,
    /// What the pod would have for itself on a node that pins CPUs, memory or devices.
    pub exclusive_requests: Vec<ExclusiveRequest>,
    pub non_zero_requests: NonZeroRequests,
    pub priority: i32,
    pub required_affinity: Vec<AffinityTerm>,
    pub required_anti_affinity: Vec<AffinityTerm>,
    /// The preferred terms of both affinity and anti-affinity.
    pub preferred_terms: Vec<AffinityTerm>,
    pub claims: Vec<PodClaim>,
    /// The network disks that the pod names directly, each with whether it is mounted read-only.
    /// Two pods on a node can share such a disk only if both just read it.
    pub disks: BTreeMap<String, bool>,
}

/// Requests with [`DEFAULT_REQUESTS`] filled in. Only scoring uses them, so that pods without
/// requests don't all land on one node.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct NonZeroRequests {
    pub cpu: i64,
    pub memory: i64,
}

/// A PersistentVolumeClaim that a pod uses.
#[derive(Debug)]
pub(crate) struct PodClaim {
    pub name: String,
    /// Whether the claim is made for this pod alone, from a template in its spec.
    pub is_ephemeral: bool,
}

/// The fields that [`PodRequirements`] are made from. `decode.rs` writes them.
#[derive(Deserialize)]
pub(super) struct RequirementFields {
    namespace: String,
    /// The pod's name, but only if a claim is named after it.
    name: Option<String>,
    spec: PodSpec,
    /// The containers' statuses, but only if the pod may have been resized.
    statuses: Vec<ResourceStatus>,
    /// The same for the resources of the pod as a whole, if it has any.
    own_status: Option<ResourceStatus>,
    /// Whether the node has refused a resize for good.
    infeasible: bool,
}

/// What a container or a whole pod has now.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ResourceStatus {
    name: Option<String>,
    resources: Option<ResourceRequirements>,
    allocated_resources: Option<ResourceList>,
}

impl ResourceStatus {
    /// While a resize is under way, the requests are the larger of what is had and what is wanted.
    /// If the resize is infeasible, they are only what is had.
    fn apply_to(&self, wanted: &mut Option<ResourceRequirements>, is_infeasible: bool) {
        if self.resources.is_none() {
            return;
        }
        let mut held = Resources::requests(&self.resources);
        held.raise(&Resources::of(self.allocated_resources.as_ref()));
        if !is_infeasible {
            held.raise(&Resources::requests(wanted));
        }
        let mut requests = held.to_list();
        requests.retain(|name, _| held.get(name) > 0);
        wanted.get_or_insert_default().requests = Some(requests);
    }
}

impl PodRequirements {
    pub(super) fn new(fields: RequirementFields) -> Self {
        let namespace = fields.namespace;
        let mut spec = fields.spec;
        account_for_resize(&mut spec, &fields.statuses, fields.infeasible);
        if let Some(status) = &fields.own_status {
            account_for_own_resize(&mut spec, status, fields.infeasible);
        }
        let demand = PodDemand::of(&spec);
        let exclusive_requests = ExclusiveRequest::for_pod(&spec);
        fill_default_requests(&mut spec);
        let non_zero = pod_requests(&spec);

        let all_affinity = spec.affinity.unwrap_or_default();
        let affinity = all_affinity.pod_affinity.unwrap_or_default();
        let anti_affinity = all_affinity.pod_anti_affinity.unwrap_or_default();
        let required = |terms: Option<Vec<PodAffinityTerm>>| {
            let terms = items(&terms).iter();
            terms
                .map(|it| AffinityTerm::new(it, &namespace, 1))
                .collect()
        };
        let mut preferred_terms = Vec::new();
        let mut add_preferred = |terms: Option<Vec<WeightedPodAffinityTerm>>, sign: i32| {
            for term in items(&terms) {
                let weight = sign * term.weight;
                preferred_terms.push(AffinityTerm::new(
                    &term.pod_affinity_term,
                    &namespace,
                    weight,
                ));
            }
        };
        add_preferred(
            affinity.preferred_during_scheduling_ignored_during_execution,
            1,
        );
        add_preferred(
            anti_affinity.preferred_during_scheduling_ignored_during_execution,
            -1,
        );

        let volumes = items(&spec.volumes);
        let pod_name = fields.name.as_deref();
        Self {
            demand,
            exclusive_requests,
            non_zero_requests: NonZeroRequests {
                cpu: non_zero.cpu,
                memory: non_zero.memory,
            },
            priority: spec.priority.unwrap_or_default(),
            required_affinity: required(
                affinity.required_during_scheduling_ignored_during_execution,
            ),
            required_anti_affinity: required(
                anti_affinity.required_during_scheduling_ignored_during_execution,
            ),
            preferred_terms,
            claims: volumes
                .iter()
                .filter_map(|it| claim_of(it, pod_name))
                .collect(),
            disks: network_disks(volumes),
            namespace,
        }
    }

    /// All terms of inter-pod affinity and anti-affinity.
    pub fn terms(&self) -> impl Iterator<Item = &AffinityTerm> {
        self.required_affinity
            .iter()
            .chain(&self.required_anti_affinity)
            .chain(&self.preferred_terms)
    }

    pub fn has_terms(&self) -> bool {
        self.terms().next().is_some()
    }

    /// The keys of the pod labels that the terms read.
    pub fn label_keys(&self) -> impl Iterator<Item = &str> {
        self.terms().flat_map(AffinityTerm::label_keys)
    }
}

fn all_containers(spec: &mut PodSpec) -> impl Iterator<Item = &mut Container> {
    let init_containers = spec.init_containers.iter_mut().flatten();
    init_containers.chain(&mut spec.containers)
}

fn account_for_resize(spec: &mut PodSpec, statuses: &[ResourceStatus], is_infeasible: bool) {
    let statuses: HashMap<_, _> = statuses.iter().map(|it| (it.name.as_ref(), it)).collect();
    for container in all_containers(spec) {
        if let Some(status) = statuses.get(&Some(&container.name)) {
            status.apply_to(&mut container.resources, is_infeasible);
        }
    }
}

/// The status has the containers' sums for what the pod as a whole doesn't request. Those are left
/// to the containers, and so are its other resources, such as devices.
fn account_for_own_resize(spec: &mut PodSpec, status: &ResourceStatus, is_infeasible: bool) {
    let mut held = spec.resources.clone();
    status.apply_to(&mut held, is_infeasible);
    let mut held = held.and_then(|it| it.requests).unwrap_or_default();
    let requests = spec.resources.iter_mut().flat_map(|it| &mut it.requests);
    for (name, amount) in requests.flatten() {
        if let Some(held) = held.remove(name) {
            *amount = held;
        }
    }
}

fn fill_default_requests(spec: &mut PodSpec) {
    for container in all_containers(spec) {
        let resources = container.resources.get_or_insert_default();
        let requests = resources.requests.get_or_insert_default();
        for (resource, amount) in DEFAULT_REQUESTS {
            requests
                .entry(resource.into())
                .or_insert_with(|| Quantity(amount.into()));
        }
    }
}

fn claim_of(volume: &Volume, pod_name: Option<&str>) -> Option<PodClaim> {
    if volume.ephemeral.is_some() {
        return Some(PodClaim {
            name: format!("{}-{}", pod_name?, volume.name),
            is_ephemeral: true,
        });
    }
    Some(PodClaim {
        name: volume.persistent_volume_claim.as_ref()?.claim_name.clone(),
        is_ephemeral: false,
    })
}

/// See [`PodRequirements::disks`].
fn network_disks(volumes: &[Volume]) -> BTreeMap<String, bool> {
    let mut disks = BTreeMap::new();
    let mut add = |id: String, read_only: Option<bool>| {
        *disks.entry(id).or_insert(true) &= read_only == Some(true);
    };
    for volume in volumes {
        if let Some(disk) = &volume.gce_persistent_disk {
            add(format!("gce/{}", disk.pd_name), disk.read_only);
        }
        if let Some(disk) = &volume.aws_elastic_block_store {
            // An EBS volume can't be shared even for reading.
            add(format!("aws/{}", disk.volume_id), Some(false));
        }
        if let Some(target) = &volume.iscsi {
            add(format!("iscsi/{}", target.iqn), target.read_only);
        }
        if let Some(rbd) = &volume.rbd {
            for monitor in &rbd.monitors {
                add(
                    format!("rbd/{monitor}/{:?}/{}", rbd.pool, rbd.image),
                    rbd.read_only,
                );
            }
        }
    }
    disks
}
