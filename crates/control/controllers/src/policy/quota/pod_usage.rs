//! What a pod uses of a quota.
//!
//! This is not the sum by which a pod fits a node. A quota counts the limits that are set even if
//! another container has none, and during a resize the larger of what a container has and what it
//! asks for.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::{Container, ResourceRequirements};
use plimsoll_model::requests::is_sidecar;
use plimsoll_model::{Quantity, items};

use super::amounts::Amounts;
use crate::cache::{ContainerResources, Object, PodSummary};
use crate::views::Time;

const COMPUTE: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];
const HUGE_PAGES: &str = "hugepages-";

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Requests,
    Limits,
}

impl Side {
    fn of(self, resources: Option<&ResourceRequirements>) -> Amounts {
        Amounts::of(resources.and_then(|it| {
            if self == Self::Requests {
                &it.requests
            } else {
                &it.limits
            }
            .as_ref()
        }))
    }
}

/// Whether pods are what uses the quota's resource of this name.
pub fn is_used_by_pods(name: &str) -> bool {
    let is_plain = |resource: &str| COMPUTE.contains(&resource) || resource.starts_with(HUGE_PAGES);
    let is_extended =
        |resource: &str| resource.contains('/') && !resource.contains("kubernetes.io/");
    ["pods", "count/pods"].contains(&name)
        || is_plain(name)
        || name
            .strip_prefix("requests.")
            .is_some_and(|resource| is_plain(resource) || is_extended(resource))
        || name
            .strip_prefix("limits.")
            .is_some_and(|resource| COMPUTE.contains(&resource))
}

/// The last second in which a deleted pod counts. One on a lost node stays for ever, and mustn't
/// keep its replacement out. Like upstream, this allows the grace period a second time.
pub fn counts_until(pod: &Object) -> Option<Time> {
    Some(
        pod.deletion_timestamp?
            .plus_seconds(pod.deletion_grace_period_seconds?),
    )
}

/// A pod that has terminated, or is past [`counts_until`], counts only as an object.
pub fn total_usage<'a>(pods: impl Iterator<Item = &'a Object>, now: Time) -> Amounts {
    let mut total = Amounts::default();
    let mut by_resources = HashMap::new();
    for object in pods {
        total.count("count/pods", 1);
        let pod = object.pod();
        if !pod.phase.is_terminal() && counts_until(object).is_none_or(|end| now <= end) {
            // Replicas use the same resources, so their usage is worked out once.
            let alike = (
                &pod.spec,
                &pod.container_resources,
                pod.is_resize_infeasible,
            );
            total.add_all(by_resources.entry(alike).or_insert_with(|| usage(pod)));
        }
    }
    total
}

fn usage(pod: &PodSummary) -> Amounts {
    let mut usage = Amounts::default();
    usage.count("pods", 1);
    for (name, amount) in pod_total(pod, Side::Requests).iter() {
        usage.set(&format!("requests.{name}"), amount);
        if COMPUTE.contains(&name) || name.starts_with(HUGE_PAGES) {
            usage.set(name, amount);
        }
    }
    for (name, amount) in pod_total(pod, Side::Limits).iter() {
        usage.set(&format!("limits.{name}"), amount);
    }
    usage
}

fn pod_total(pod: &PodSummary, side: Side) -> Amounts {
    let statuses: HashMap<_, _> = pod
        .container_resources
        .iter()
        .map(|status| (&status.name, status))
        .collect();
    let resizable = |container: &Container| {
        container_total(pod, container, statuses.get(&container.name).copied(), side)
    };
    let mut running = Amounts::default();
    let mut total = Amounts::default();
    for container in items(&pod.spec.init_containers) {
        if is_sidecar(container) {
            running.add_all(&resizable(container));
            continue;
        }
        // An init container runs beside the sidecars before it.
        for (name, amount) in resizable(container).iter() {
            total.raise(name, amount.saturating_add(running.get(name)));
        }
    }
    for container in &pod.spec.containers {
        running.add_all(&resizable(container));
    }
    total.raise_all(&running);
    // What is set for the pod as a whole stands in for the sum.
    for (name, amount) in side.of(pod.spec.resources.as_ref()).iter() {
        total.set(name, amount);
    }
    for (name, overhead) in Amounts::of(pod.spec.overhead.as_ref()).iter() {
        if side == Side::Requests || total.get(name) != Quantity::default() {
            total.add(name, overhead);
        }
    }
    total
}

fn container_total(
    pod: &PodSummary,
    container: &Container,
    status: Option<&ContainerResources>,
    side: Side,
) -> Amounts {
    let wanted = side.of(container.resources.as_ref());
    let Some(status) = status else { return wanted };
    let mut most = side.of(status.resources.as_ref());
    if side == Side::Requests {
        most.raise_all(&Amounts::of(status.allocated_resources.as_ref()));
    }
    if !pod.is_resize_infeasible {
        most.raise_all(&wanted);
    }
    most
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::cache::resource::PODS;
    use crate::testing::{self, NOW, odd_quantity, odd_time};

    fn cpu(name: &str, amount: &str) -> Value {
        json!({"name": name, "resources": {"requests": {"cpu": amount}, "limits": {"cpu": amount}}})
    }

    fn used<const N: usize>(mut pod: Value, names: [&str; N]) -> [String; N] {
        pod["metadata"]["name"] = json!("p");
        let total = total_usage([&*testing::object(PODS, &pod)].into_iter(), NOW);
        names.map(|name| total.get(name).to_string())
    }

    #[test]
    fn an_init_container_that_shrinks_counts_with_what_it_still_has() {
        let pod = json!({
            "spec": {"initContainers": [cpu("init", "1")], "containers": [cpu("main", "1")]},
            "status": {"initContainerStatuses": [cpu("init", "3")]},
        });
        assert_eq!(used(pod, ["requests.cpu", "limits.cpu"]), ["3", "3"]);
    }

    #[test]
    fn limits_count_even_beside_a_container_without_any_and_overhead_only_beside_a_limit() {
        let mut sidecar = cpu("side", "1");
        sidecar["restartPolicy"] = json!("Always");
        let spec = json!({
            "initContainers": [sidecar, cpu("init", "2")],
            "containers": [cpu("a", "500m"), {"name": "free"}],
            "overhead": {"cpu": "10m", "memory": "1Mi"},
        });
        let names = ["cpu", "limits.cpu", "requests.memory", "limits.memory"];
        assert_eq!(
            used(json!({"spec": spec}), names),
            ["3010m", "3010m", "1Mi", "0"]
        );
        let spec = json!({
            "containers": [cpu("a", "1")],
            "resources": {"requests": {"cpu": "2", "memory": "1500m"}},
        });
        assert_eq!(used(json!({"spec": spec}), names), ["2", "1", "1500m", "0"]);
    }

    #[test]
    fn a_resize_counts_the_larger_amount_unless_it_is_infeasible() {
        let during = |wanted: &str, reason: &str| {
            let mut status = cpu("a", "2");
            status["allocatedResources"] = json!({"cpu": "3"});
            let status = json!({
                "containerStatuses": [status],
                "conditions": [{"type": "PodResizePending", "reason": reason}],
            });
            used(
                json!({"spec": {"containers": [cpu("a", wanted)]}, "status": status}),
                ["cpu", "limits.cpu"],
            )
        };
        assert_eq!(during("1", "Deferred"), ["3", "2"]);
        assert_eq!(during("9", "Deferred"), ["9", "9"]);
        assert_eq!(during("9", "Infeasible"), ["3", "2"]);
    }

    #[test]
    fn a_deleted_pod_counts_for_a_second_grace_period() {
        let overdue_by = |seconds: i64| {
            let metadata = json!({
                "deletionTimestamp": NOW.plus_seconds(-seconds),
                "deletionGracePeriodSeconds": 1000,
            });
            used(json!({"metadata": metadata}), ["pods", "count/pods"])
        };
        assert_eq!(
            [overdue_by(500), overdue_by(1500)],
            [["1", "1"], ["0", "1"]]
        );
    }

    #[test]
    fn only_the_names_that_upstream_counts_are_counted() {
        let counted = [
            "hugepages-2Mi",
            "requests.hugepages-2Mi",
            "requests.example.com/gpu",
            "limits.ephemeral-storage",
        ];
        let not = [
            "limits.example.com/gpu",
            "example.com/gpu",
            "requests.storage",
            "requests.kubernetes.io/x",
        ];
        assert_eq!(
            (counted.map(is_used_by_pods), not.map(is_used_by_pods)),
            ([true; 4], [false; 4])
        );
    }

    proptest! {
        #![proptest_config(testing::seeded(32))]

        #[test]
        fn extreme_pods_never_use_less_than_one_of_their_containers(
            amounts in prop::collection::vec(odd_quantity(), 1..200),
            (time, _) in odd_time(),
        ) {
            let container = |(index, amount): (usize, &&str)| cpu(&index.to_string(), amount);
            let containers: Vec<_> = amounts.iter().enumerate().map(container).collect();
            let pod = testing::object(PODS, &json!({
                "metadata": {"deletionTimestamp": time, "deletionGracePeriodSeconds": i64::MAX},
                "spec": {
                    "initContainers": containers,
                    "containers": containers,
                    "overhead": {"cpu": amounts[0]},
                },
                "status": {"containerStatuses": containers},
            }));
            let total = total_usage([&*pod; 3].into_iter(), NOW);
            let most = amounts.iter().map(|it| it.parse::<Quantity>().unwrap()).max().unwrap();
            prop_assert!(total.get("cpu") >= most && total.get("limits.cpu") >= most);
        }
    }
}
