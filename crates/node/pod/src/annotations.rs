//! kubelet's annotations that tell static pods, mirror pods and ordinary pods apart, and one of
//! our own.

/// Where the node got the pod from: `api`, or `file` for a static pod.
pub const CONFIG_SOURCE: &str = "kubernetes.io/config.source";
/// When this run of the agent first saw the pod.
pub const CONFIG_SEEN: &str = "kubernetes.io/config.seen";
/// A static pod's UID. Both the static pod and its mirror pod have it.
pub const CONFIG_HASH: &str = "kubernetes.io/config.hash";
/// Marks a mirror pod. The value is the UID of the static pod that it stands for.
pub const CONFIG_MIRROR: &str = "kubernetes.io/config.mirror";
/// The paths of the spec's fields that this agent doesn't know, one to a line. It is the agent's
/// own note, and only its copy of the pod has it.
pub const UNKNOWN_FIELDS: &str = "io.plimsoll.unknown-fields";
