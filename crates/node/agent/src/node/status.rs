//! The Node's status, as a pure function of what the agent knows.

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{
        ContainerImage, DaemonEndpoint, NodeAddress, NodeCondition, NodeDaemonEndpoints,
        NodeFeatures, NodeRuntimeHandler, NodeRuntimeHandlerFeatures, NodeStatus, NodeSystemInfo,
    },
    apimachinery::pkg::apis::meta::v1::Time,
};
use plimsoll_cri::v1::Image;
use plimsoll_model::{Resources, items};
use plimsoll_node_config::NodeSettings;
use plimsoll_node_eviction::NodePressure;
use plimsoll_node_host::machine;
use serde_json::{Value, json};

use super::Facts;
use crate::runtime::Health;

/// The release of Kubernetes whose kubelet we behave as. Tools check skew against it.
const VERSION: &str = concat!("v1.34.0+plimsoll.", env!("CARGO_PKG_VERSION"));
const NAMES_PER_IMAGE: usize = 5;

pub struct Inputs<'a> {
    pub settings: &'a NodeSettings,
    pub facts: &'a Facts,
    pub health: &'a Health,
    pub system: &'a NodeSystemInfo,
    pub images: &'a [ContainerImage],
    pub pressure: NodePressure,
    /// Why the node isn't Ready. None means that it is.
    pub problems: &'a [String],
}

pub fn system() -> NodeSystemInfo {
    NodeSystemInfo {
        architecture: machine::architecture().into(),
        boot_id: machine::boot_id(),
        kernel_version: machine::kernel_version(),
        kubelet_version: VERSION.into(),
        machine_id: machine::machine_id(),
        operating_system: "linux".into(),
        os_image: machine::os_image(),
        system_uuid: machine::system_uuid(),
        ..NodeSystemInfo::default()
    }
}

pub fn addresses(settings: &NodeSettings, facts: &Facts) -> Vec<NodeAddress> {
    let ips = facts.ips.iter().map(|ip| ("InternalIP", ip.to_string()));
    let all = ips.chain([("Hostname", settings.node_name.clone())]);
    all.map(|(kind, address)| NodeAddress {
        type_: kind.into(),
        address,
    })
    .collect()
}

/// The largest images, which the scheduler weighs.
pub fn images(mut images: Vec<Image>, most: Option<usize>) -> Vec<ContainerImage> {
    images.sort_by(|a, b| (b.size, &a.id).cmp(&(a.size, &b.id)));
    let shown = images
        .into_iter()
        .take(most.unwrap_or(usize::MAX))
        .map(|mut image| {
            image.repo_digests.sort();
            image.repo_tags.sort();
            let names: Vec<_> = image
                .repo_digests
                .into_iter()
                .chain(image.repo_tags)
                .take(NAMES_PER_IMAGE)
                .collect();
            ContainerImage {
                names: (!names.is_empty()).then_some(names),
                size_bytes: Some(image.size as i64),
            }
        });
    shown.collect()
}

/// Its conditions carry no times.
pub fn build(inputs: &Inputs) -> NodeStatus {
    let Inputs {
        settings,
        facts,
        health,
        pressure,
        problems,
        ..
    } = inputs;
    let condition = |kind: &str, holds: bool, (reason, message): (&str, &str)| NodeCondition {
        type_: kind.into(),
        status: if holds { "True" } else { "False" }.into(),
        reason: Some(reason.into()),
        message: Some(message.into()),
        ..NodeCondition::default()
    };
    let either = |kind, holds, yes, no| condition(kind, holds, if holds { yes } else { no });
    let problems = problems.join(", ");
    let conditions = vec![
        either(
            "MemoryPressure",
            pressure.memory,
            (
                "KubeletHasInsufficientMemory",
                "kubelet has insufficient memory available",
            ),
            (
                "KubeletHasSufficientMemory",
                "kubelet has sufficient memory available",
            ),
        ),
        either(
            "DiskPressure",
            pressure.disk,
            ("KubeletHasDiskPressure", "kubelet has disk pressure"),
            ("KubeletHasNoDiskPressure", "kubelet has no disk pressure"),
        ),
        either(
            "PIDPressure",
            pressure.pids,
            (
                "KubeletHasInsufficientPID",
                "kubelet has insufficient PID available",
            ),
            (
                "KubeletHasSufficientPID",
                "kubelet has sufficient PID available",
            ),
        ),
        either(
            "Ready",
            problems.is_empty(),
            ("KubeletReady", "kubelet is posting ready status"),
            ("KubeletNotReady", &problems),
        ),
    ];
    let handlers = health.handlers.iter().map(|handler| NodeRuntimeHandler {
        name: Some(handler.name.clone()),
        features: Some(NodeRuntimeHandlerFeatures {
            recursive_read_only_mounts: Some(health.has_recursive_read_only(&handler.name)),
            user_namespaces: Some(false),
        }),
    });
    let container_runtime_version = format!("{}://{}", health.name, health.version);
    NodeStatus {
        addresses: Some(addresses(settings, facts)),
        capacity: Some(facts.capacity.to_list()),
        allocatable: Some(facts.allocatable.to_list()),
        conditions: Some(conditions),
        daemon_endpoints: Some(NodeDaemonEndpoints {
            kubelet_endpoint: Some(DaemonEndpoint {
                port: settings.port.into(),
            }),
        }),
        features: health.strict_groups.map(|has| NodeFeatures {
            supplemental_groups_policy: Some(has),
        }),
        images: Some(inputs.images.into()),
        node_info: Some(NodeSystemInfo {
            container_runtime_version,
            ..inputs.system.clone()
        }),
        runtime_handlers: Some(handlers.collect()),
        ..NodeStatus::default()
    }
}

pub fn condition<'a>(status: &'a NodeStatus, kind: &str) -> Option<&'a NodeCondition> {
    items(&status.conditions)
        .iter()
        .find(|condition| condition.type_ == kind)
}

/// Whether the API shows all that we would write. Others' conditions and resources don't count.
pub fn is_shown(ours: &NodeStatus, shown: &NodeStatus) -> bool {
    let covers = |ours: &Option<_>, shown: &Option<_>| {
        let shown = Resources::of(shown.as_ref());
        Resources::of(ours.as_ref())
            .iter()
            .all(|(name, amount)| shown.get(name) == amount)
    };
    let same = |own: &NodeCondition| {
        condition(shown, &own.type_).is_some_and(|seen| {
            (&seen.status, &seen.reason, &seen.message) == (&own.status, &own.reason, &own.message)
        })
    };
    let system = |status: &NodeStatus| {
        status
            .node_info
            .clone()
            .map(|info| NodeSystemInfo { swap: None, ..info })
    };
    items(&ours.conditions).iter().all(same)
        && covers(&ours.capacity, &shown.capacity)
        && covers(&ours.allocatable, &shown.allocatable)
        && (&ours.addresses, &ours.daemon_endpoints, system(ours))
            == (&shown.addresses, &shown.daemon_endpoints, system(shown))
        && (items(&ours.images), items(&ours.runtime_handlers))
            == (items(&shown.images), items(&shown.runtime_handlers))
}

/// A strategic merge patch that makes the API show `ours`.
pub fn patch(mut ours: NodeStatus, shown: &NodeStatus, now: Timestamp) -> Value {
    for own in ours.conditions.iter_mut().flatten() {
        let since = condition(shown, &own.type_).filter(|seen| seen.status == own.status);
        own.last_transition_time = since
            .and_then(|seen| seen.last_transition_time.clone())
            .or(Some(Time(now)));
        own.last_heartbeat_time = Some(Time(now));
    }
    let mut status = json!(ours);
    // Addresses would be merged by their type, which two of them may share.
    if let Some(addresses) = status["addresses"].as_array_mut() {
        addresses.push(json!({"$patch": "replace"}));
    }
    // Such as extended resources that were withdrawn.
    for name in shown.allocatable.iter().flat_map(|list| list.keys()) {
        if status["allocatable"].get(name).is_none() {
            status["allocatable"][name] = Value::Null;
        }
    }
    json!({"status": status})
}
