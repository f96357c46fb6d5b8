//! The names by which the local volume controller and the node agent provision and reclaim folders
//! on a node. They talk through annotations.

/// The provisioner's name, in a StorageClass and in a volume's `pv.kubernetes.io/provisioned-by`.
pub const PROVISIONER: &str = "plimsoll.io/local";
/// The parent of the volumes' folders. Each has its volume's name: `pvc-` and the claim's UID.
pub const FOLDER: &str = "/var/lib/plimsoll-volumes";
/// The agent annotates its Node with this prefix and a volume's name once it has made the folder.
pub const CREATED_PREFIX: &str = "created.volumes.plimsoll.io/";
/// An annotation on the volume. The controller changes it from `false` to `true` when the agent
/// has reported the folder, which is then never made again. Volumes from version 0.1 lack it.
pub const CREATED: &str = "plimsoll.io/folder-created";
/// The controller annotates a Node with this prefix and a volume's name to have the folder removed.
pub const RELEASED_PREFIX: &str = "released.volumes.plimsoll.io/";
/// The value that the controller gives the [`RELEASED_PREFIX`] annotation.
pub const REQUESTED: &str = "requested";
/// The value that the agent gives that annotation once it has removed the folder.
pub const REMOVED: &str = "removed";
