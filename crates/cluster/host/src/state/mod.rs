//! What hosts store, and in which formats.
//!
//! | Where | What | Module |
//! |---|---|---|
//! | The data folder | Its lock, and the order in which it is filled | [`data_folder`] |
//! | The data folder | What a host must know before it can reach the API | [`host_state`] |
//! | A snapshot | etcd's data, with the settings and keys | [`snapshot`] |
//! | etcd and a ConfigMap | What the control plane tells every host | [`cluster_info`] |
//! | etcd and ConfigMaps | Each node's name, UID and addresses | [`node_records`] |
//! | etcd | The progress of a rotation of the authorities | [`ca_progress`] |
//! | etcd | Which keys to use, and how far each node is | [`key_plan`], [`key_state`] |

pub mod ca_progress;
pub mod cluster_info;
pub mod data_folder;
pub mod host_state;
pub mod key_plan;
pub mod key_state;
pub mod node_records;
pub mod snapshot;
mod stage;

pub use self::stage::RotationStage;
