//! What the scheduler keeps of a pod. All but its name is shared with its replicas.

use std::collections::{BTreeMap, HashMap};

use k8s_openapi::api::core::v1::{
    ContainerStatus, PodAffinityTerm, PodSpec, Volume, WeightedPodAffinityTerm,
};

use k8s_openapi::apimachinery::pkg::api::resource::Quantity as Text;
use plimsoll_model::fit::PodDemand;
use plimsoll_model::requests::pod_requests;
use plimsoll_model::selectors::{Labels, Selector};
use plimsoll_model::{Resources, Uid, items};
use plimsoll_topology::ExclusiveRequest;
use serde::Deserialize;

use crate::node::ImageId;
use plimsoll_model::Interned;

/// What a container without a request is taken to use, in scores only.
const ASSUMED: [(&str, &str); 2] = [("cpu", "100m"), ("memory", "200Mi")];

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub uid: Uid,
    pub name: Box<str>,
    pub(crate) kin: Interned<Kin>,
    pub(crate) footprint: Interned<Footprint>,
    /// In seconds since 1970, like all times here. The end of time until it starts.
    pub(crate) started: i64,
    /// For a deleted pod, the seconds that it was given to stop.
    pub grace: Option<i64>,
}

impl Pod {
    pub fn namespace(&self) -> &str {
        &self.kin.namespace
    }

    pub fn priority(&self) -> i32 {
        self.footprint.priority
    }

    /// Whether the two count the same wherever they are.
    pub fn is_like(&self, other: &Self) -> bool {
        (&self.kin, &self.footprint, self.grace) == (&other.kin, &other.footprint, other.grace)
    }
}

/// What selectors see of a pod.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Kin {
    pub namespace: String,
    pub labels: Labels,
    /// The kind and name of its controller, if that spreads its pods by default.
    pub owner: Option<(String, String)>,
}

impl Kin {
    pub fn new(
        (namespace, labels, owner): (String, Option<Labels>, Option<(String, String)>),
    ) -> Self {
        Self {
            namespace,
            labels: labels.unwrap_or_default(),
            owner,
        }
    }
}

/// What a pod takes from its node, and demands of its neighbours.
#[derive(Debug)]
pub(crate) struct Footprint {
    pub namespace: String,
    pub demand: PodDemand,
    /// What a node that pins would give it for itself.
    pub needs: Vec<ExclusiveRequest>,
    /// CPU and memory with [`ASSUMED`] filled in.
    pub weight: [i64; 2],
    pub priority: i32,
    pub affinity: Vec<Term>,
    pub anti_affinity: Vec<Term>,
    /// Those of anti-affinity have a negative weight.
    pub preferences: Vec<Term>,
    pub claims: Vec<ClaimUse>,
    /// The network disks that it names directly, and whether it only reads each. One node can't
    /// attach a disk twice, unless only to read.
    pub disks: BTreeMap<String, bool>,
}

#[derive(Debug)]
pub(crate) struct ClaimUse {
    pub name: String,
    /// Made for this pod alone, from a template.
    pub ephemeral: bool,
}

#[derive(Deserialize)]
pub(crate) struct FootprintSource {
    namespace: String,
    /// Only where a claim is named after the pod.
    name: Option<String>,
    spec: PodSpec,
    /// Only of a pod that may have been resized.
    statuses: Vec<ContainerStatus>,
    infeasible: bool,
}

impl Footprint {
    pub fn new(
        FootprintSource {
            namespace,
            name,
            mut spec,
            statuses,
            infeasible,
        }: FootprintSource,
    ) -> Self {
        let sized = statuses.iter().filter(|status| status.resources.is_some());
        let statuses: HashMap<_, _> = sized.map(|status| (&status.name, status)).collect();
        // While a resize is under way, the pod holds the larger of what it has and what it wants.
        for container in spec
            .init_containers
            .iter_mut()
            .flatten()
            .chain(&mut spec.containers)
        {
            let Some(status) = statuses.get(&container.name) else {
                continue;
            };
            let mut held = Resources::requests(&status.resources);
            held.raise(&Resources::of(status.allocated_resources.as_ref()));
            if !infeasible {
                held.raise(&Resources::requests(&container.resources));
            }
            let mut list = held.to_list();
            list.retain(|name, _| held.get(name) > 0);
            container.resources.get_or_insert_default().requests = Some(list);
        }
        let (demand, needs) = (PodDemand::of(&spec), ExclusiveRequest::for_pod(&spec));
        for container in spec
            .init_containers
            .iter_mut()
            .flatten()
            .chain(&mut spec.containers)
        {
            let requests = container
                .resources
                .get_or_insert_default()
                .requests
                .get_or_insert_default();
            for (resource, amount) in ASSUMED {
                requests
                    .entry(resource.into())
                    .or_insert_with(|| Text(amount.into()));
            }
        }
        let weight = pod_requests(&spec);
        let affinity = spec.affinity.unwrap_or_default();
        let (near, far) = (
            affinity.pod_affinity.unwrap_or_default(),
            affinity.pod_anti_affinity.unwrap_or_default(),
        );
        let required = |terms| {
            items(terms)
                .iter()
                .map(|term| Term::new(term, &namespace, 1))
                .collect()
        };
        let preferred = |terms, sign: i32| -> Vec<_> {
            let term = |term: &WeightedPodAffinityTerm| {
                Term::new(&term.pod_affinity_term, &namespace, sign * term.weight)
            };
            items(terms).iter().map(term).collect()
        };
        let mut preferences = preferred(
            &near.preferred_during_scheduling_ignored_during_execution,
            1,
        );
        preferences.extend(preferred(
            &far.preferred_during_scheduling_ignored_during_execution,
            -1,
        ));
        let mut attached = BTreeMap::new();
        for (id, read_only) in items(&spec.volumes).iter().flat_map(disks) {
            *attached.entry(id).or_insert(true) &= read_only;
        }
        Self {
            demand,
            needs,
            weight: [weight.cpu, weight.memory],
            priority: spec.priority.unwrap_or_default(),
            affinity: required(&near.required_during_scheduling_ignored_during_execution),
            anti_affinity: required(&far.required_during_scheduling_ignored_during_execution),
            preferences,
            claims: items(&spec.volumes)
                .iter()
                .filter_map(|volume| claim(volume, name.as_deref()))
                .collect(),
            disks: attached,
            namespace,
        }
    }

    pub fn terms(&self) -> impl Iterator<Item = &Term> {
        self.affinity
            .iter()
            .chain(&self.anti_affinity)
            .chain(&self.preferences)
    }

    /// The label keys that its terms look at.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.terms()
            .flat_map(|term| &term.selector)
            .flat_map(Selector::keys)
    }
}

fn claim(volume: &Volume, pod: Option<&str>) -> Option<ClaimUse> {
    if volume.ephemeral.is_some() {
        return Some(ClaimUse {
            name: format!("{}-{}", pod?, volume.name),
            ephemeral: true,
        });
    }
    Some(ClaimUse {
        name: volume.persistent_volume_claim.as_ref()?.claim_name.clone(),
        ephemeral: false,
    })
}

fn disks(volume: &Volume) -> Vec<(String, bool)> {
    let disk = |id, read_only: Option<bool>| (id, read_only == Some(true));
    let mut disks = Vec::new();
    disks.extend(
        volume
            .gce_persistent_disk
            .iter()
            .map(|pd| disk(format!("gce/{}", pd.pd_name), pd.read_only)),
    );
    disks.extend(
        volume
            .aws_elastic_block_store
            .iter()
            .map(|ebs| disk(format!("aws/{}", ebs.volume_id), None)),
    );
    disks.extend(
        volume
            .iscsi
            .iter()
            .map(|target| disk(format!("iscsi/{}", target.iqn), target.read_only)),
    );
    if let Some(rbd) = &volume.rbd {
        let id = |monitor| format!("rbd/{monitor}/{:?}/{}", rbd.pool, rbd.image);
        disks.extend(
            rbd.monitors
                .iter()
                .map(|monitor| disk(id(monitor), rbd.read_only)),
        );
    }
    disks
}

/// Some pods, and the node label whose value says what is near them.
#[derive(Debug)]
pub(crate) struct Term {
    /// `None` selects nothing.
    selector: Option<Selector>,
    namespaces: Vec<String>,
    namespace_selector: Option<Selector>,
    pub topology: String,
    pub weight: i64,
}

impl Term {
    fn new(term: &PodAffinityTerm, own_namespace: &str, weight: i32) -> Self {
        let mut namespaces = items(&term.namespaces).to_vec();
        if namespaces.is_empty() && term.namespace_selector.is_none() {
            namespaces.push(own_namespace.into());
        }
        Self {
            selector: term.label_selector.clone().map(Selector::from),
            namespaces,
            namespace_selector: term.namespace_selector.clone().map(Selector::from),
            topology: term.topology_key.clone(),
            weight: weight.into(),
        }
    }

    pub fn covers(&self, namespace: &str, catalog: &crate::catalog::Catalog) -> bool {
        self.namespaces.iter().any(|listed| listed == namespace)
            || self
                .namespace_selector
                .as_ref()
                .is_some_and(|selector| selector.matches(catalog.labels_of(namespace)))
    }

    pub fn matches(&self, kin: &Kin, catalog: &crate::catalog::Catalog) -> bool {
        self.selector
            .as_ref()
            .is_some_and(|selector| selector.matches(&kin.labels))
            && self.covers(&kin.namespace, catalog)
    }
}

/// What matters only until the pod is bound.
#[derive(Debug)]
pub struct Wishes {
    /// With no more than the fields that choose a node.
    pub(crate) spec: PodSpec,
    pub(crate) images: Vec<ImageId>,
    /// The nodes that its affinity lists by name, as a DaemonSet's does, if it can be on no other.
    pub(crate) named: Option<Vec<String>>,
}

impl Wishes {
    pub(crate) fn new((spec, images): (PodSpec, Vec<String>)) -> Self {
        let tagged = |image: &String| match image
            .rsplit('/')
            .next()
            .is_some_and(|last| last.contains(':'))
        {
            true => ImageId::of(image),
            false => ImageId::of(&format!("{image}:latest")),
        };
        Self {
            named: named_nodes(&spec),
            images: images.iter().map(tagged).collect(),
            spec,
        }
    }

    pub fn scheduler(&self) -> &str {
        self.spec
            .scheduler_name
            .as_deref()
            .unwrap_or("default-scheduler")
    }

    pub fn gates(&self) -> impl Iterator<Item = &str> {
        items(&self.spec.scheduling_gates)
            .iter()
            .map(|gate| gate.name.as_str())
    }
}

fn named_nodes(spec: &PodSpec) -> Option<Vec<String>> {
    let required = spec.affinity.as_ref()?.node_affinity.as_ref()?;
    let mut names = Vec::new();
    for term in &required
        .required_during_scheduling_ignored_during_execution
        .as_ref()?
        .node_selector_terms
    {
        let rule = items(&term.match_fields)
            .iter()
            .find(|rule| rule.key == "metadata.name" && rule.operator == "In")?;
        names.extend_from_slice(items(&rule.values));
    }
    names.sort();
    names.dedup();
    Some(names)
}
