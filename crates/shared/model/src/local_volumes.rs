//! What the controller and the node agent agree on to provision and reclaim node-local folders.

/// The provisioner's name, in a StorageClass and in a volume's `pv.kubernetes.io/provisioned-by`.
pub const PROVISIONER: &str = "plimsoll.io/local";
/// Holds a folder for each volume, named as the volume is: `pvc-` and its claim's UID.
pub const FOLDER: &str = "/var/lib/plimsoll-volumes";
/// With a volume's name after it, an annotation by which an agent reports on its Node that the
/// volume's folder exists.
pub const CREATED_PREFIX: &str = "created.volumes.plimsoll.io/";
/// An annotation on the volume. It starts as `false`, and the controller sets it to `true` for that
/// report. The folder is then never made again. Volumes of version 0.1 start without it.
pub const CREATED: &str = "plimsoll.io/folder-created";
/// With a volume's name after it, an annotation on the Node that has the volume's folder.
pub const RELEASED_PREFIX: &str = "released.volumes.plimsoll.io/";
/// That annotation's value when the controller asks for the folder's removal.
pub const REQUESTED: &str = "requested";
/// Its value once the agent has removed the folder.
pub const REMOVED: &str = "removed";
