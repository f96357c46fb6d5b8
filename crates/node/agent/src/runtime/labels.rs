//! The labels and annotations on sandboxes and containers. Running containers outlive the agent, so
//! these are a stored format: add keys, and never change what one means.

use std::collections::BTreeMap;

use plimsoll_model::Uid;

// kubelet's labels, on sandboxes and containers.
pub const POD_NAME: &str = "io.kubernetes.pod.name";
pub const POD_NAMESPACE: &str = "io.kubernetes.pod.namespace";
pub const POD_UID: &str = "io.kubernetes.pod.uid";
pub const CONTAINER_NAME: &str = "io.kubernetes.container.name";

// kubelet's annotations, on containers.
pub const TERMINATION_GRACE_PERIOD: &str = "io.kubernetes.pod.terminationGracePeriod";
pub const HASH: &str = "io.kubernetes.container.hash";
pub const RESTART_COUNT: &str = "io.kubernetes.container.restartCount";
pub const TERMINATION_MESSAGE_PATH: &str = "io.kubernetes.container.terminationMessagePath";
pub const TERMINATION_MESSAGE_POLICY: &str = "io.kubernetes.container.terminationMessagePolicy";
pub const PRE_STOP: &str = "io.kubernetes.container.preStopHandler";
pub const PORTS: &str = "io.kubernetes.container.ports";

/// On a sandbox that Plimsoll made: the version of this format.
pub const FORMAT: &str = "io.plimsoll.format";
/// On a static pod's sandbox: the digest of its manifest.
pub const MANIFEST: &str = "io.plimsoll.manifest";
/// On a container: its image, as the pod named it.
pub const IMAGE: &str = "io.plimsoll.image";
/// On a container: how many short runs came straight before this one. It sets the back-off.
pub const CRASHES: &str = "io.plimsoll.crashes";
/// On a sandbox: its containers' devices, as JSON, by container and then by resource.
pub const DEVICES: &str = "io.plimsoll.devices";

/// The UID of the pod that a sandbox or a container with these labels belongs to.
pub fn pod_uid(labels: &BTreeMap<String, String>) -> Option<Uid> {
    labels.get(POD_UID).map(Uid::new)
}

/// The value that kubelet 1.31 and later expects under [`HASH`]. It restarts a container that has
/// another. The value is the 32-bit FNV-1a hash of Go's debug print of the name and image as JSON.
pub fn kubelet_hash(name: &str, image: &str) -> String {
    let json = serde_json::json!({"image": image, "name": name}).to_string();
    let bytes: Vec<_> = json.bytes().map(|byte| byte.to_string()).collect();
    let printed = format!("([]uint8)[{}]", bytes.join(" "));
    let hash = printed.bytes().fold(0x811c_9dc5_u32, |hash, byte| {
        (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    });
    format!("{hash:x}")
}
