//! Adds up a pod's requests and limits, and derives its quality-of-service class.

#![cfg_attr(
    not(test),
    deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)
)]

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{Container, PodSpec, ResourceRequirements},
    apimachinery::pkg::api::resource::Quantity as ApiQuantity,
};

use crate::{Quantity, items};

/// The API's form of a list of amounts.
pub type ResourceList = BTreeMap<String, ApiQuantity>;

/// An amount of each resource. CPU is in millicores and all else in whole units. A resource that is
/// absent counts as zero.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resources {
    pub cpu: i64,
    pub memory: i64,
    /// Ephemeral storage, huge pages and extended resources.
    pub other: BTreeMap<String, i64>,
}

impl Resources {
    pub fn of(list: Option<&ResourceList>) -> Self {
        let mut resources = Self::default();
        for (name, text) in list.into_iter().flatten() {
            let amount = Quantity::of(text);
            *resources.entry(name) = if name == "cpu" {
                amount.milli()
            } else {
                amount.value()
            };
        }
        resources
    }

    /// The requests in a container's or a pod's `resources`.
    pub fn requests(of: &Option<ResourceRequirements>) -> Self {
        Self::of(
            of.as_ref()
                .and_then(|resources| resources.requests.as_ref()),
        )
    }

    /// The limits in a container's or a pod's `resources`.
    pub fn limits(of: &Option<ResourceRequirements>) -> Self {
        Self::of(of.as_ref().and_then(|resources| resources.limits.as_ref()))
    }

    pub fn get(&self, name: &str) -> i64 {
        match name {
            "cpu" => self.cpu,
            "memory" => self.memory,
            _ => self.other.get(name).copied().unwrap_or_default(),
        }
    }

    pub fn entry(&mut self, name: &str) -> &mut i64 {
        match name {
            "cpu" => &mut self.cpu,
            "memory" => &mut self.memory,
            _ => self.other.entry(name.into()).or_default(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, i64)> {
        let other = self
            .other
            .iter()
            .map(|(name, amount)| (name.as_str(), *amount));
        [("cpu", self.cpu), ("memory", self.memory)]
            .into_iter()
            .chain(other)
    }

    pub fn add(&mut self, more: &Self) {
        self.combine(more, i64::saturating_add);
    }

    /// Raises each amount to at least `floor`'s.
    pub fn raise(&mut self, floor: &Self) {
        self.combine(floor, i64::max);
    }

    fn combine(&mut self, with: &Self, operation: fn(i64, i64) -> i64) {
        for (name, amount) in with.iter() {
            let own = self.entry(name);
            *own = operation(*own, amount);
        }
    }

    pub fn to_list(&self) -> ResourceList {
        let quantity = |name: &str, amount| {
            if name == "cpu" {
                Quantity::from_milli(amount)
            } else {
                Quantity::from_value(amount)
            }
        };
        self.iter()
            .map(|(name, amount)| (name.into(), quantity(name, amount).into()))
            .collect()
    }
}

/// Whether an init container keeps running beside the others.
pub fn is_sidecar(container: &Container) -> bool {
    container.restart_policy.as_deref() == Some("Always")
}

/// The most that the pod requests at any moment of its life, with its overhead.
pub fn pod_requests(spec: &PodSpec) -> Resources {
    let mut total = peak(spec, Resources::requests);
    total.add(&Resources::of(spec.overhead.as_ref()));
    total
}

/// The limits of the pod as a whole, with its overhead. CPU or memory is zero, which means
/// unlimited, if any container is unlimited in it, or the pod is BestEffort.
pub fn pod_limits(spec: &PodSpec) -> Resources {
    let mut total = declared_limits(spec);
    let is_best_effort = Qos::of(spec) == Qos::BestEffort;
    let pod_level = Resources::limits(&spec.resources);
    let overhead = Resources::of(spec.overhead.as_ref());
    for name in ["cpu", "memory"] {
        let is_limited = pod_level.get(name) > 0
            || containers(spec).all(|c| Resources::limits(&c.resources).get(name) > 0);
        *total.entry(name) = if is_limited && !is_best_effort {
            total.get(name).saturating_add(overhead.get(name))
        } else {
            0
        };
    }
    total
}

/// The most that the pod's limits add up to, where a container without one adds nothing.
pub fn declared_limits(spec: &PodSpec) -> Resources {
    peak(spec, Resources::limits)
}

/// The most that the pod's containers request at once, whatever the pod itself requests.
pub fn container_requests(spec: &PodSpec) -> Resources {
    peak_of_containers(spec, Resources::requests)
}

/// Pod-level resources replace the containers' sum.
fn peak(spec: &PodSpec, of: fn(&Option<ResourceRequirements>) -> Resources) -> Resources {
    let mut peak = peak_of_containers(spec, of);
    for (name, amount) in of(&spec.resources).iter().filter(|(_, amount)| *amount > 0) {
        *peak.entry(name) = amount;
    }
    peak
}

/// The highest sum of requests or of limits over the stages of the pod's life: each init container
/// beside the sidecars that started before it, and then the regular containers beside all sidecars.
fn peak_of_containers(
    spec: &PodSpec,
    of: fn(&Option<ResourceRequirements>) -> Resources,
) -> Resources {
    let mut running = Resources::default();
    let mut peak = Resources::default();
    for container in items(&spec.init_containers) {
        let own = of(&container.resources);
        // Only the resources that it names can peak here. The sidecars' others are counted below.
        for (name, amount) in own.iter() {
            let most = peak.entry(name);
            *most = amount.saturating_add(running.get(name)).max(*most);
        }
        if is_sidecar(container) {
            running.add(&own);
        }
    }
    for container in &spec.containers {
        running.add(&of(&container.resources));
    }
    peak.raise(&running);
    peak
}

/// The pod's init containers, and then its regular ones.
pub fn containers(spec: &PodSpec) -> impl Iterator<Item = &Container> {
    items(&spec.init_containers).iter().chain(&spec.containers)
}

/// A pod's quality-of-service class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Qos {
    Guaranteed,
    Burstable,
    BestEffort,
}

impl Qos {
    pub fn of(spec: &PodSpec) -> Self {
        // The request and the limit, for CPU and for memory.
        let pair = |of| {
            let requests = Resources::requests(of);
            let limits = Resources::limits(of);
            [(requests.cpu, limits.cpu), (requests.memory, limits.memory)]
        };
        // Unlike for the API server, the containers decide if the pod's own resources are empty.
        // The cgroups of running pods are named after this class, so it must not change.
        let pairs: Vec<_> = match pair(&spec.resources) {
            [(0, 0), (0, 0)] => containers(spec)
                .flat_map(|container| pair(&container.resources))
                .collect(),
            pod_level => pod_level.into(),
        };
        if pairs.iter().all(|pair| *pair == (0, 0)) {
            Self::BestEffort
        } else if pairs
            .iter()
            .all(|(request, limit)| *limit > 0 && request == limit)
        {
            Self::Guaranteed
        } else {
            Self::Burstable
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Guaranteed => "Guaranteed",
            Self::Burstable => "Burstable",
            Self::BestEffort => "BestEffort",
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn cpu(amount: &str) -> Value {
        json!({"name": "c", "resources": {"requests": {"cpu": amount}, "limits": {"cpu": amount}}})
    }

    #[test]
    fn an_init_container_runs_beside_the_sidecars_before_it() {
        let mut sidecar = cpu("1");
        sidecar["restartPolicy"] = json!("Always");
        let total = |init: Value| {
            let spec = json!({
                "initContainers": init,
                "containers": [cpu("500m")],
                "overhead": {"cpu": "10m"},
            });
            pod_requests(&from_value(spec).unwrap()).cpu
        };
        assert_eq!(total(json!([sidecar, cpu("2")])), 3010);
        assert_eq!(total(json!([cpu("2"), sidecar])), 2010);
        assert_eq!(total(json!([sidecar])), 1510);
    }

    #[test]
    fn one_unlimited_container_leaves_the_pod_unlimited() {
        let limit = |spec: Value| pod_limits(&from_value(spec).unwrap()).cpu;
        assert_eq!(limit(json!({"containers": [cpu("1"), cpu("2")]})), 3000);
        assert_eq!(
            limit(json!({"containers": [cpu("1"), {"name": "free"}]})),
            0
        );
        assert_eq!(
            limit(json!({"containers": [{"name": "free"}], "resources": {"limits": {"cpu": "4"}}})),
            4000
        );
    }

    #[test]
    fn classes() {
        let class = |spec: Value| Qos::of(&from_value(spec).unwrap());
        let whole = json!({
            "requests": {"cpu": "1", "memory": "1Gi"},
            "limits": {"cpu": "1000m", "memory": "1024Mi"},
        });
        assert_eq!(
            class(json!({"containers": [{"name": "c"}]})),
            Qos::BestEffort
        );
        assert_eq!(class(json!({"containers": [cpu("1")]})), Qos::Burstable);
        assert_eq!(
            class(json!({"containers": [{"name": "c", "resources": whole}]})),
            Qos::Guaranteed
        );
        assert_eq!(
            class(json!({"containers": [{"name": "c"}], "resources": whole})),
            Qos::Guaranteed
        );
    }

    #[test]
    fn empty_resources_of_its_own_leave_a_pods_class_to_its_containers() {
        let spec = from_value(json!({"containers": [cpu("1")], "resources": {}})).unwrap();
        assert_eq!(Qos::of(&spec), Qos::Burstable);
    }
}
