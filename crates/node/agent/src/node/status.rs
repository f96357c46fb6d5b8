//! Computes the Node's status, and the patch that makes the API show it. The reasons and messages
//! are kubelet's.

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{
        ContainerImage, DaemonEndpoint, NodeAddress, NodeCondition, NodeDaemonEndpoints,
        NodeFeatures, NodeRuntimeHandler, NodeRuntimeHandlerFeatures, NodeStatus, NodeSystemInfo,
    },
    apimachinery::pkg::apis::meta::v1::Time,
};
use plimsoll_cri::v1::Image;
use plimsoll_model::version::KUBERNETES;
use plimsoll_model::{Resources, items};
use plimsoll_node_config::NodeSettings;
use plimsoll_node_eviction::NodePressure;
use plimsoll_node_host::machine;
use serde_json::{Value, json};

use super::local::LocalNode;
use crate::runtime::RuntimeHealth;

/// The release of Kubernetes whose kubelet we behave as. Tools check version skew against it.
fn kubelet_version() -> String {
    format!("v{KUBERNETES}.0+plimsoll.{}", env!("CARGO_PKG_VERSION"))
}

const MAX_NAMES_PER_IMAGE: usize = 5;

/// All that the Node's status depends on.
pub struct NodeStatusInputs<'a> {
    pub settings: &'a NodeSettings,
    pub node: &'a LocalNode,
    pub runtime: &'a RuntimeHealth,
    pub system: &'a NodeSystemInfo,
    pub images: &'a [ContainerImage],
    pub pressure: NodePressure,
    /// Why the node isn't Ready. It is Ready if there are none.
    pub problems: &'a [String],
}

/// Reads what doesn't change while the agent runs.
pub fn system_info() -> NodeSystemInfo {
    NodeSystemInfo {
        architecture: machine::architecture().into(),
        boot_id: machine::boot_id(),
        kernel_version: machine::kernel_version(),
        kubelet_version: kubelet_version(),
        machine_id: machine::machine_id(),
        operating_system: "linux".into(),
        os_image: machine::os_image(),
        system_uuid: machine::system_uuid(),
        ..NodeSystemInfo::default()
    }
}

pub fn addresses(settings: &NodeSettings, node: &LocalNode) -> Vec<NodeAddress> {
    let address = |kind: &str, address| NodeAddress {
        type_: kind.into(),
        address,
    };
    let ips = node
        .ips
        .iter()
        .map(|ip| address("InternalIP", ip.to_string()));
    ips.chain([address("Hostname", settings.node_name.clone())])
        .collect()
}

/// The status lists the largest images, since those matter most to the scheduler.
pub fn largest_images(mut images: Vec<Image>, limit: Option<usize>) -> Vec<ContainerImage> {
    images.sort_by(|a, b| b.size.cmp(&a.size).then(a.id.cmp(&b.id)));
    images.truncate(limit.unwrap_or(usize::MAX));
    let describe = |mut image: Image| {
        image.repo_digests.sort();
        image.repo_tags.sort();
        let names = image.repo_digests.into_iter().chain(image.repo_tags);
        let names: Vec<_> = names.take(MAX_NAMES_PER_IMAGE).collect();
        ContainerImage {
            names: (!names.is_empty()).then_some(names),
            size_bytes: Some(image.size as i64),
        }
    };
    let mut shown: Vec<_> = images.into_iter().map(describe).collect();
    shown.shrink_to_fit();
    shown
}

/// The conditions of the result have no times yet. [`patch`] adds them.
pub fn build(inputs: &NodeStatusInputs) -> NodeStatus {
    let NodeStatusInputs {
        settings,
        node,
        runtime,
        ..
    } = inputs;
    let handlers = runtime.handlers.iter().map(|handler| NodeRuntimeHandler {
        name: Some(handler.name.clone()),
        features: Some(NodeRuntimeHandlerFeatures {
            recursive_read_only_mounts: Some(runtime.has_recursive_read_only(&handler.name)),
            user_namespaces: Some(runtime.has_user_namespaces(&handler.name)),
        }),
    });
    NodeStatus {
        addresses: Some(addresses(settings, node)),
        capacity: Some(node.capacity.to_list()),
        allocatable: Some(node.allocatable.to_list()),
        conditions: Some(conditions(inputs.pressure, inputs.problems)),
        daemon_endpoints: Some(NodeDaemonEndpoints {
            kubelet_endpoint: Some(DaemonEndpoint {
                port: settings.port.into(),
            }),
        }),
        features: runtime
            .supplemental_groups_policy
            .map(|is_supported| NodeFeatures {
                supplemental_groups_policy: Some(is_supported),
            }),
        images: Some(inputs.images.into()),
        node_info: Some(NodeSystemInfo {
            container_runtime_version: format!("{}://{}", runtime.name, runtime.version),
            ..inputs.system.clone()
        }),
        runtime_handlers: Some(handlers.collect()),
        ..NodeStatus::default()
    }
}

fn conditions(pressure: NodePressure, problems: &[String]) -> Vec<NodeCondition> {
    let condition = |kind: &str, is_true: bool, (reason, message): (&str, &str)| NodeCondition {
        type_: kind.into(),
        status: if is_true { "True" } else { "False" }.into(),
        reason: Some(reason.into()),
        message: Some(message.into()),
        ..NodeCondition::default()
    };
    let memory = match pressure.memory {
        true => (
            "KubeletHasInsufficientMemory",
            "kubelet has insufficient memory available",
        ),
        false => (
            "KubeletHasSufficientMemory",
            "kubelet has sufficient memory available",
        ),
    };
    let disk = match pressure.disk {
        true => ("KubeletHasDiskPressure", "kubelet has disk pressure"),
        false => ("KubeletHasNoDiskPressure", "kubelet has no disk pressure"),
    };
    let pids = match pressure.pids {
        true => (
            "KubeletHasInsufficientPID",
            "kubelet has insufficient PID available",
        ),
        false => (
            "KubeletHasSufficientPID",
            "kubelet has sufficient PID available",
        ),
    };
    let all_problems = problems.join(", ");
    let is_ready = all_problems.is_empty();
    let ready = match is_ready {
        true => ("KubeletReady", "kubelet is posting ready status"),
        false => ("KubeletNotReady", all_problems.as_str()),
    };
    vec![
        condition("MemoryPressure", pressure.memory, memory),
        condition("DiskPressure", pressure.disk, disk),
        condition("PIDPressure", pressure.pids, pids),
        condition("Ready", is_ready, ready),
    ]
}

fn condition<'a>(status: &'a NodeStatus, kind: &str) -> Option<&'a NodeCondition> {
    items(&status.conditions)
        .iter()
        .find(|condition| condition.type_ == kind)
}

/// Whether the condition of this type is `True`.
pub fn is_true(status: &NodeStatus, kind: &str) -> bool {
    condition(status, kind).is_some_and(|condition| condition.status == "True")
}

/// The reason of an event for each condition whose status has changed.
pub fn transitions(before: &NodeStatus, now: &NodeStatus) -> Vec<&'static str> {
    let mut reasons = Vec::new();
    for (kind, if_true, if_false) in [
        (
            "MemoryPressure",
            "NodeHasInsufficientMemory",
            "NodeHasSufficientMemory",
        ),
        (
            "DiskPressure",
            "NodeHasDiskPressure",
            "NodeHasNoDiskPressure",
        ),
        (
            "PIDPressure",
            "NodeHasInsufficientPID",
            "NodeHasSufficientPID",
        ),
        ("Ready", "NodeReady", "NodeNotReady"),
    ] {
        let value = |status| condition(status, kind).map(|condition| &condition.status);
        if value(before) != value(now) {
            reasons.push(if is_true(now, kind) {
                if_true
            } else {
                if_false
            });
        }
    }
    reasons
}

/// Whether the API shows all that we would write. Others' conditions and resources don't count.
pub fn is_shown(ours: &NodeStatus, shown: &NodeStatus) -> bool {
    let has_amounts = |ours: &Option<_>, shown: &Option<_>| {
        let shown = Resources::of(shown.as_ref());
        Resources::of(ours.as_ref())
            .iter()
            .all(|(name, amount)| shown.get(name) == amount)
    };
    let has_condition = |own: &NodeCondition| {
        condition(shown, &own.type_).is_some_and(|other| {
            other.status == own.status && other.reason == own.reason && other.message == own.message
        })
    };
    // kubelet reports swap, which we neither write nor remove.
    let system = |status: &NodeStatus| {
        status
            .node_info
            .clone()
            .map(|info| NodeSystemInfo { swap: None, ..info })
    };
    items(&ours.conditions).iter().all(has_condition)
        && has_amounts(&ours.capacity, &shown.capacity)
        && has_amounts(&ours.allocatable, &shown.allocatable)
        && ours.addresses == shown.addresses
        && ours.daemon_endpoints == shown.daemon_endpoints
        && system(ours) == system(shown)
        && items(&ours.images) == items(&shown.images)
        && items(&ours.runtime_handlers) == items(&shown.runtime_handlers)
}

/// A strategic merge patch that makes the API show `ours`.
pub fn patch(mut ours: NodeStatus, shown: &NodeStatus, now: Timestamp) -> Value {
    for own in ours.conditions.iter_mut().flatten() {
        let unchanged = condition(shown, &own.type_).filter(|other| other.status == own.status);
        let since = unchanged.and_then(|other| other.last_transition_time.clone());
        own.last_transition_time = since.or(Some(Time(now)));
        own.last_heartbeat_time = Some(Time(now));
    }
    let mut status = json!(ours);
    // Addresses would otherwise be merged by their type, which two of them may share.
    if let Some(addresses) = status["addresses"].as_array_mut() {
        addresses.push(json!({"$patch": "replace"}));
    }
    // This removes, for one, the extended resources that were withdrawn.
    for name in shown.allocatable.iter().flat_map(|list| list.keys()) {
        if status["allocatable"].get(name).is_none() {
            status["allocatable"][name] = Value::Null;
        }
    }
    json!({"status": status})
}
